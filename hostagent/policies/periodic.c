/* A cut every so many bytes (our design, after the abstract of RoCELet; Luo et al., ToN 2025). */
#include "hostagent/core/policy.h"

enum {
    PERIOD
};

typedef struct {
    uint64_t bytes; /* since the flowlet began */
    bool at_boundary;
} periodic_state;

static bool cuts_before(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time gap)
{
    periodic_state *state = FG_STATE(periodic_state, flow);
    if (flow->packets == 1)
        state->bytes = flow->bytes;
    /* Between messages a pause delays no completion, so it is taken up to a quarter early. */
    uint64_t period = (uint64_t)FG_PARAMETER(agent, PERIOD);
    bool natural = gap > agent->settings.timeout;
    bool cut = !natural && state->bytes >= (state->at_boundary ? period - period / 4 : period);
    if (cut)
        FG_NOTE(agent, flow, "The agent pauses the flow, because its flowlet has reached %.0f KiB.",
                state->bytes / 1024.0);
    state->bytes = (cut || natural ? 0 : state->bytes) + packet->length;
    state->at_boundary = fg_opcode_ends_message(packet->headers.opcode);
    return cut;
}

/* The new path's RTT is at least the base RTT, so a pause of the RTT less the base RTT lets nothing
 * be overtaken. */
static fg_time pause_ends(fg_agent *agent, fg_flow *flow, fg_time now)
{
    fg_time excess = flow->progress.rtt ? flow->progress.rtt - fg_base_rtt(flow) : 0;
    return fg_silent_for(flow, fg_max(agent->settings.timeout, excess) + agent->settings.guard,
                         now);
}

FG_ALGORITHM(periodic) = {
    .name = "periodic",
    .about = "Opens a gap in each flow after a fixed number of bytes.",
    .parameters = {[PERIOD] = {"period", FG_SIZE, 256 << 10, 1, INFINITY,
                               "The bytes that a flow sends between two gaps."}},
    .top_level_keys = true,
    .policy = &(const fg_policy){.reads_acks = true,
                                 .cuts_before = cuts_before,
                                 .pause_ends = pause_ends},
};
