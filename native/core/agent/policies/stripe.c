/* Stripe: give each small flowlet a source port, and let the far agent restore the order.
 *
 * The far agent reports how late each flowlet came. A port that was on time is *credited*: it is
 * used for one more flowlet. With no credit a port is drawn at random. So each path keeps the share
 * that it can carry, and the credits come back at the pace that it delivers.
 *
 * A random port may lead to a path that has failed. So after a loss the policy is *wary* for a
 * while, and uses only ports that have lately delivered.
 *
 * The far agent has to guess where a stream begins (resequencer.h). The packets that it guesses
 * from share one port, the *anchor*, and so stay in order. */
#include "core/agent/policies/drain.h"

enum {
    FLOWLET = FG_DRAIN_PARAMETER_COUNT,
    WINDOW,
    TOLERANCE,
    WARY_FOR,
};
enum {
    FLOWLETS = FG_DRAIN_COUNTER_COUNT,
    RANDOM_PORTS,
};

enum {
    PORTS = 256,
    FRESH_RTTS = 4, /* after which a credit says nothing of its path */
};

#define LATENESS_GAIN (1.0f / 64)

typedef struct {
    uint16_t ports[PORTS];  /* a ring of those that were on time */
    uint32_t count, credit; /* how many ever were, and how many of the last are unused */
    fg_time reported, wary_until;
    float lateness; /* the mean */
} stripe_paths;

typedef struct {
    fg_drain_state drain;
    fg_partner *partner; /* the entry may since have been reused */
    fg_time sent_at, unsure_until;
    int64_t room; /* bytes left of the flowlet */
    uint16_t port, anchor;
} stripe_state;

/* The far agent's entry, if the flow is to be striped toward it. */
static fg_partner *partner_of(fg_agent *agent, fg_flow *flow, fg_time now)
{
    stripe_state *state = FG_STATE(stripe_state, flow);
    fg_key key = {flow->entry.key.src, flow->entry.key.dst, 0};
    if (!state->partner || !fg_key_equal(&state->partner->entry.key, &key))
        state->partner = fg_table_use(&agent->partners, &key, now);
    bool able = state->partner && state->partner->resequences;
    return able && agent->settings.repath != FG_REPATH_NONE ? state->partner : NULL;
}

static void reported(fg_agent *agent, fg_partner *partner, fg_path_report report, fg_time now)
{
    stripe_paths *paths = FG_STATE(stripe_paths, partner);
    double tolerated = paths->lateness + FG_PARAMETER(agent, TOLERANCE) *
                                             agent->node.ports[FG_AGENT_FABRIC].byte_time;
    paths->lateness += LATENESS_GAIN * ((float)report.lateness - paths->lateness);
    paths->reported = now;
    if (report.lateness > tolerated)
        return;
    paths->ports[paths->count++ % PORTS] = report.source_port;
    paths->credit += paths->credit < PORTS;
}

static uint16_t next_port(fg_agent *agent, const fg_flow *flow, stripe_paths *paths, fg_time now)
{
    if (now - paths->reported > FRESH_RTTS * fg_max(flow->progress.rtt, fg_base_rtt(flow)))
        paths->credit = 0;
    if (paths->credit)
        return paths->ports[(paths->count - paths->credit--) % PORTS];
    if (now < paths->wary_until && paths->count)
        return paths->ports[fg_random_below(&agent->random, (uint32_t)fg_min(paths->count, PORTS))];
    FG_COUNTER(agent, RANDOM_PORTS)++;
    return fg_random_source_port(agent);
}

static uint16_t port_of(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    stripe_state *state = FG_STATE(stripe_state, flow);
    const fg_headers *headers = &packet->headers;
    const fg_progress *progress = &flow->progress;
    fg_partner *partner = partner_of(agent, flow, now);
    if (!partner || !fg_opcode_is_reliable(headers->opcode) || fg_is_response(headers))
        return 0;
    stripe_paths *paths = FG_STATE(stripe_paths, partner);
    bool resent = progress->peer && fg_psn_ahead(headers->psn, progress->pairing.highest) <= 0;
    bool goes_back = resent && fg_psn_ahead(headers->psn, progress->sent) <= 0;
    if (goes_back)
        paths->wary_until = now + (fg_time)FG_PARAMETER(agent, WARY_FOR);
    bool afresh = !state->anchor || now - state->sent_at > agent->settings.timeout;
    if (afresh || goes_back)
        state->anchor = next_port(agent, flow, paths, now);
    if (afresh || !fg_is_acknowledged(headers->opcode))
        state->unsure_until = now + (progress->rtt ? 2 * progress->rtt : agent->settings.timeout);
    state->sent_at = partner->entry.used = now;
    if (resent || (now < state->unsure_until && !fg_opcode_continues_message(headers->opcode)))
        return state->anchor;
    if (state->room <= 0) {
        state->port = next_port(agent, flow, paths, now);
        state->room = (int64_t)FG_PARAMETER(agent, FLOWLET);
        fg_roce_set_flags(packet, fg_bth_flags(packet) | FG_BTH_WANTS_REPORT);
        FG_COUNTER(agent, FLOWLETS)++;
    }
    state->room -= packet->length;
    return state->port;
}

static void measured(fg_agent *agent, fg_flow *flow, const fg_probe *probe, fg_time now)
{
    if (!FG_PARAMETER(agent, WINDOW))
        return;
    fg_drain_measured(agent, flow, probe, now);
    if (partner_of(agent, flow, now))
        FG_STATE(fg_drain_state, flow)->wants_move = false;
}

FG_ALGORITHM(stripe) = {
    .name = "stripe",
    .about = "Spreads a flow over source ports, toward an agent that puts it back in order.",
    .parameters =
        {
            FG_DRAIN_PARAMETERS,
            [FLOWLET] = {"flowlet", FG_SIZE, 4096, 1, INFINITY,
                         "The bytes after which a flowlet ends, with its packet."},
            [WINDOW] = {"window", FG_FLAG, true, 0, 1,
                        "Keep drain's window. Without it no packet is held on its way out."},
            [TOLERANCE] = {"tolerance", FG_SIZE, 16384, 0, INFINITY,
                           "The queue that a path may have beyond the mean, and be used again."},
            [WARY_FOR] = {"wary_for", FG_TIME, 10e6, 0, INFINITY,
                          "How long no new port is tried after a loss."},
        },
    .counters =
        {
            FG_DRAIN_COUNTERS,
            [FLOWLETS] = {"flowlets", FG_INTEGER, FG_TOTAL, "Flowlets that were given a port."},
            [RANDOM_PORTS] = {"random_ports", FG_INTEGER, FG_TOTAL,
                              "Ports drawn at random, for want of one that was on time."},
        },
    .policy =
        &(const fg_policy){
            .reads_acks = true,
            .asks_for_acks = true,
            .shares_link = true,
            .pause_ends = fg_drain_pause_ends,
            .next_departure = fg_drain_next_departure,
            .departs = fg_drain_departs,
            .measured = measured,
            .port_of = port_of,
            .reported = reported,
        },
};
