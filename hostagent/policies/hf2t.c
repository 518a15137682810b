/* HF2T (Chen et al., APNet 2024): stretch a gap that is already long into a flowlet gap. */
#include "hostagent/policies/hf2t.h"

/* The paper's T, which all of a host's flows share. 0 while it is still being learned. */
static fg_time threshold_of(fg_agent *agent)
{
    fg_time *threshold = FG_STATE(fg_time, agent);
    if (*threshold)
        return *threshold;
    *threshold = (fg_time)FG_PARAMETER(agent, FG_HF2T_THRESHOLD);
    if (!*threshold && fg_gaps_measured(agent) >= FG_PARAMETER(agent, FG_HF2T_TRAINING))
        *threshold = fg_max(1, fg_gap_percentile(agent, FG_PARAMETER(agent, FG_HF2T_PERCENTILE)));
    FG_COUNTER(agent, FG_HF2T_THRESHOLD_IN_USE) = (uint64_t)*threshold;
    return *threshold;
}

/* Whether T * alpha <= gap, where alpha is 20/x up to x = 20, 80/x from x = 80, and 1 between. */
static bool is_long(fg_time threshold, bool alpha, uint64_t x, fg_time gap)
{
    uint64_t numerator = alpha ? (x < 20 ? 20 : x > 80 ? 80 : x) : x;
    return (double)threshold * (double)numerator <= (double)gap * (double)x;
}

bool fg_hf2t_stretches(fg_agent *agent, const fg_flow *flow, uint64_t *x, fg_time gap)
{
    ++*x;
    fg_time threshold = threshold_of(agent);
    bool natural = gap >= agent->settings.timeout;
    bool stretch =
        !natural && threshold && is_long(threshold, FG_PARAMETER(agent, FG_HF2T_ALPHA), *x, gap);
    if (stretch)
        FG_NOTE(agent, flow,
                "The agent stretches a gap of %.2f us, because that is long for packet %.0f of a "
                "flowlet. The threshold is %.2f us.",
                gap / 1e3, (double)*x, threshold / 1e3);
    if (natural || stretch)
        *x = 0;
    return stretch;
}

static bool cuts_before(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time gap)
{
    (void)packet;
    return fg_hf2t_stretches(agent, flow, FG_STATE(uint64_t, flow), gap);
}

FG_ALGORITHM(hf2t) = {
    .name = "hf2t",
    .about = "Lengthens any gap over agent.threshold until it ends the flowlet (HF2T).",
    .parameters = {FG_HF2T_PARAMETERS},
    .counters = {FG_HF2T_COUNTERS},
    .top_level_keys = true,
    .policy = &(const fg_policy){.cuts_before = cuts_before},
};
