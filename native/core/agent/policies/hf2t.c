/* HF2T (Chen et al., APNet 2024): stretch a gap that is already long into a flowlet gap. */
#include "core/agent/policies/hf2t.h"

enum {
    ALPHA
};

/* Whether T * alpha <= gap, where alpha is 20/x up to x = 20, 80/x from x = 80, and 1 between. */
static bool is_long(const fg_agent *agent, bool alpha, uint64_t x, fg_time gap)
{
    uint64_t numerator = alpha ? (x < 20 ? 20 : x > 80 ? 80 : x) : x;
    return (double)agent->stats.threshold * (double)numerator <= (double)gap * (double)x;
}

bool fg_hf2t_stretches(const fg_agent *agent, bool alpha, uint64_t *x, fg_time gap)
{
    ++*x;
    bool natural = gap >= agent->settings.timeout;
    bool stretch = !natural && agent->stats.threshold && is_long(agent, alpha, *x, gap);
    if (natural || stretch)
        *x = 0;
    return stretch;
}

static bool cuts_before(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time gap)
{
    (void)packet;
    return fg_hf2t_stretches(agent, FG_PARAMETER(agent, ALPHA), FG_STATE(uint64_t, flow), gap);
}

FG_ALGORITHM(hf2t) = {
    .name = "hf2t",
    .about = "Stretches a gap over agent.threshold into a flowlet gap.",
    .parameters = {[ALPHA] = FG_HF2T_ALPHA},
    .top_level_keys = true,
    .policy = &(const fg_policy){.cuts_before = cuts_before},
};
