/* HF2T, plus a cut when a flow's gaps climb like a staircase (after Chen et al., IWQoS 2025).
 *
 * Each DCQCN rate cut widens the pacing gap by a step, so several rises with no fall between them
 * mean congestion that lasts. The paper's detector is not public; this one is ours. */
#include "hostagent/policies/hf2t.h"

enum {
    STEPS = FG_HF2T_PARAMETER_COUNT
};

typedef struct {
    uint64_t x;    /* packets since the flowlet began */
    fg_time level; /* the gap at the last step */
    unsigned rises;
} stepwise_state;

/* A change of less than an eighth is jitter, not a step. */
static void climb(stepwise_state *state, fg_time gap)
{
    fg_time jitter = state->level / 8;
    if (gap > state->level + jitter)
        state->rises += state->level > 0;
    else if (gap < state->level - jitter)
        state->rises = 0;
    else
        return;
    state->level = gap;
}

static bool cuts_before(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time gap)
{
    (void)packet;
    stepwise_state *state = FG_STATE(stepwise_state, flow);
    climb(state, gap);
    bool stretched = fg_hf2t_stretches(agent, flow, &state->x, gap);
    bool staircase = state->rises >= FG_PARAMETER(agent, STEPS) && gap < agent->settings.timeout;
    if (staircase) {
        FG_NOTE(agent, flow,
                "The agent pauses the flow, because the gap between its packets has grown %u "
                "times, to %.2f us.",
                state->rises, gap / 1e3);
        state->x = 0;
    }
    if (state->x == 0) /* a flowlet begins, on what may be another path */
        state->rises = 0;
    return stretched || staircase;
}

FG_ALGORITHM(stepwise) = {
    .name = "stepwise",
    .about =
        "Works like hf2t, and also opens a gap when DCQCN slows a flow several times in a row.",
    .parameters =
        {
            FG_HF2T_PARAMETERS,
            [STEPS] = {"steps", FG_INTEGER, 3, 1, 1000,
                       "How many times in a row a flow's gaps must grow before the policy acts."},
        },
    .counters = {FG_HF2T_COUNTERS},
    .top_level_keys = true,
    .policy = &(const fg_policy){.cuts_before = cuts_before},
};
