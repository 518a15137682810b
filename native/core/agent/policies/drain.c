/* Drain: hold a flow that meets a queue, and move it only once nothing of it is in flight.
 *
 * The signal is the round trip, which rises well before a switch marks or pauses. Three things
 * follow from it, each measured in base RTTs so that one set of constants serves every fabric:
 *
 *   window  ACKs release the backlog, no faster than keeps the path's queue short.
 *   move    When the window has cost the flow enough time, it is drained and changes path.
 *   mark    When the backlog outgrows its budget, an ECN mark has the NIC slow down.
 *
 * A sender that is not ECN-capable is only moved. It is a software stack such as Soft-RoCE, with a
 * window of its own, and its round trip is mostly the hosts' time, which holding does not shorten.
 *
 * A flow whose round trip never rises is left alone. docs/policies.md has what else was tried. */
#include "flowgap/plugin.h"

enum {
    TARGET_RTT,
    SPARE_PACKETS,
    WINDOW_GAIN,
    MOVE_AFTER,
    MARK_AT
};
enum {
    MOVES
};

#define CLEAR_RTT 1.04    /* times the base RTT, under which a path has room, */
#define CLEAR_PACKETS 18  /* and the window grows by this many more */
#define GOOD_RTT 1.15     /* times the base RTT, under which a path suits a new flow */
#define FRESH_WINDOW 0.3  /* of the flow's full window, at least, on a new path */
#define MOST_LOST 5       /* for each unit of time, so that no flow moves all the time */
#define FORGIVENESS 0.7   /* of the time lost, for each RTT without a queue */
#define PAUSES_TO_REPAY 6 /* what remains of a message must take this long for a move to pay */
#define PATIENCE 16       /* RTTs without an ACK, after which it is taken as lost */
#define MARK_EVERY 2      /* base RTTs, so that the NIC has answered one mark before the next */

/* As parts of max_delay: how long the backlog may take to leave before the window gives way;
 * and after how long a wait no pause is begun. */
#define WIDEN_AT 0.3
#define PAUSE_UNTIL 0.8

typedef struct {
    float window; /* packets; 0 until the flow has met a queue, and for a software sender */
    float rate;   /* a software sender's packets in a base RTT, smoothed */
    float full;   /* the most that it has sent in a base RTT */
    bool wants_move;
    double time_lost; /* nanoseconds, weighted, that this path has cost it */
    fg_time sampled;  /* the last RTT sample */
    fg_time checked;  /* the last look at the backlog, */
    uint32_t backlog; /* which was this long, */
    uint32_t left;    /* and how many packets have left since */
    uint32_t unasked; /* packets since one asked for an ACK */
} drain_state;

static bool is_software(const fg_flow *flow)
{
    return !FG_STATE(drain_state, flow)->window && !flow->progress.ecn_capable;
}

static fg_time gap_to_move(const fg_agent *agent)
{
    return agent->settings.repath == FG_REPATH_GAP ? fg_flowlet_gap(agent) : 0;
}

/* The window that would have met the target, as FAST TCP reckons it. */
static void adjust_window(const fg_agent *agent, drain_state *state, const fg_flow *flow,
                          const fg_probe *probe, double stretch)
{
    int32_t in_flight = fg_psn_ahead(flow->progress.sent, flow->progress.pairing.acked) + 1;
    if (in_flight > state->full && in_flight / stretch > state->full) /* seldom divides */
        state->full = (float)(in_flight / stretch);
    bool queued = stretch > FG_PARAMETER(agent, TARGET_RTT);
    if (!state->window && !queued)
        return;
    if (!state->window)
        state->window = (float)fmax(in_flight, FG_PARAMETER(agent, SPARE_PACKETS));
    double ideal = probe->in_flight * FG_PARAMETER(agent, TARGET_RTT) / stretch +
                   FG_PARAMETER(agent, SPARE_PACKETS) + (stretch < CLEAR_RTT ? CLEAR_PACKETS : 0);
    if (queued || ideal > state->window)
        state->window += (float)(FG_PARAMETER(agent, WINDOW_GAIN) * (ideal - state->window));
}

/* How many times slower than at its best the flow now is. */
static double slowdown(const fg_agent *agent, drain_state *state, const fg_flow *flow,
                       const fg_probe *probe, double stretch)
{
    if (!is_software(flow)) {
        adjust_window(agent, state, flow, probe, stretch);
        return state->window ? state->full * stretch / state->window : 1;
    }
    state->rate +=
        (float)(FG_PARAMETER(agent, WINDOW_GAIN) * (probe->in_flight / stretch - state->rate));
    state->full = fmaxf(state->full, state->rate);
    return fmin(stretch, state->full / state->rate);
}

static bool move_would_pay(const fg_agent *agent, const fg_flow *flow, fg_time now)
{
    const drain_state *state = FG_STATE(drain_state, flow);
    const fg_queue *queue = &flow->queue;
    double rtt = (double)flow->progress.rtt, pause = fmax(rtt, (double)gap_to_move(agent));
    if (state->time_lost < FG_PARAMETER(agent, MOVE_AFTER) * (double)fg_base_rtt(flow) + pause)
        return false;
    if (is_software(flow) || !queue->head)
        return is_software(flow);
    if ((double)(now - queue->head->time) + 2 * pause > PAUSE_UNTIL * agent->settings.max_delay)
        return false;
    return !fg_opcode_ends_message(queue->tail->headers.opcode) ||
           queue->packets * rtt / state->window >= PAUSES_TO_REPAY * pause;
}

static void rate_port(fg_peer *peer, uint16_t port, double stretch)
{
    if (stretch < GOOD_RTT)
        peer->good_port = port;
    else if (peer->good_port == port)
        peer->good_port = 0;
}

/* A new flow has nothing in flight, so it can take another path for free. But one that finds room
 * in a full table may have been passing untracked. */
static void start_on_good_port(fg_agent *agent, fg_flow *flow)
{
    if (agent->flows.count == agent->flows.capacity)
        return;
    fg_key addresses = {flow->entry.key.src, flow->entry.key.dst, 0};
    const fg_peer *peer = fg_table_find(&agent->pairings.addresses, &addresses);
    flow->source_port = peer ? peer->good_port : 0;
}

/* Time lost counts with the square of the slowdown: on a busy fabric, where half the rate is a fair
 * share, only the worst placed flows move. Chance keeps two that collide from moving together. */
static void measured(fg_agent *agent, fg_flow *flow, const fg_probe *probe, fg_time now)
{
    drain_state *state = FG_STATE(drain_state, flow);
    if (!fg_is_tracked(flow, now) || flow->cutting)
        return;
    fg_time rtt = flow->progress.rtt, elapsed = fg_min(now - state->sampled, rtt);
    double stretch = (double)rtt / (double)flow->progress.peer->base_rtt;
    state->sampled = now;
    rate_port(flow->progress.peer, flow->source_port ? flow->source_port : flow->own_port, stretch);
    double slower = slowdown(agent, state, flow, probe, stretch);
    if (stretch <= FG_PARAMETER(agent, TARGET_RTT)) {
        if (state->time_lost)
            state->time_lost *= 1 - FORGIVENESS * (double)elapsed / (double)rtt;
        return;
    }
    double excess = fmax(0, slower - 1);
    double weight = fmin(excess * excess, MOST_LOST) * 2 * fg_random_unit(&agent->random);
    state->time_lost += weight * (double)elapsed;
    state->wants_move = move_would_pay(agent, flow, now);
}

/* A backlog that reached max_delay would leave at the NIC's rate, so the window yields first. */
static double window_in_force(const fg_agent *agent, const fg_flow *flow)
{
    const drain_state *state = FG_STATE(drain_state, flow);
    double rtts_allowed = WIDEN_AT * agent->settings.max_delay / (double)flow->progress.rtt;
    return fmax(state->window, flow->queue.packets / rtts_allowed);
}

static fg_time ack_overdue(const fg_flow *flow, fg_time now)
{
    return fg_silent_for(flow, PATIENCE * flow->progress.rtt, now);
}

static fg_time next_departure(const fg_agent *agent, const fg_flow *flow, const fg_packet *packet,
                              fg_time now)
{
    const drain_state *state = FG_STATE(drain_state, flow);
    const fg_progress *progress = &flow->progress;
    if (!state->window || !progress->ack_due || !fg_is_tracked(flow, now) || fg_is_drained(flow))
        return now;
    /* After a stall the switch may move the flow unasked, so then too it must drain first. */
    bool stalled = now >= fg_silent_for(flow, agent->settings.timeout - agent->settings.guard, now);
    int32_t in_flight = fg_psn_ahead(packet->headers.psn, progress->pairing.acked);
    return stalled || in_flight > window_in_force(agent, flow) ? ack_overdue(flow, now) : now;
}

static void slow_the_nic(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    drain_state *state = FG_STATE(drain_state, flow);
    fg_time span = now - state->checked;
    state->left++;
    if (span <= MARK_EVERY * flow->progress.peer->base_rtt)
        return;
    uint32_t backlog = flow->queue.packets;
    double came = (double)state->left + backlog - state->backlog;
    /* What a widened window lets out beyond this only queues in the fabric. */
    double fit = fmin(state->left, state->window * (double)span / (double)flow->progress.rtt);
    double wait = (double)span * backlog / fit;
    if (state->backlog && came > fit &&
        wait > FG_PARAMETER(agent, MARK_AT) * agent->settings.max_delay)
        agent->stats.ecn_marks += fg_mark_congested(packet);
    state->checked = now;
    state->backlog = backlog;
    state->left = 0;
}

static void departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    drain_state *state = FG_STATE(drain_state, flow);
    if (!fg_is_acknowledged(packet->headers.opcode))
        return;
    if (flow->left == FG_LONG_AGO && fg_ecn(packet) && agent->settings.repath == FG_REPATH_PORT)
        start_on_good_port(agent, flow);
    if (!fg_is_tracked(flow, now))
        return;
    if (is_software(flow) && state->wants_move) {
        fg_roce_request_ack(packet);
        flow->cutting = true;
        FG_COUNTER(agent, MOVES)++;
        /* If it is the hosts that have slowed, a few moves teach it to expect less. */
        float hoped = (state->full + state->rate) / 2;
        *state = (drain_state){.rate = hoped, .full = hoped};
    }
    if (!state->window)
        return;
    slow_the_nic(agent, flow, packet, now);

    /* A receiver may stay silent until asked, and the flow stops only behind a packet that asks. */
    int32_t in_flight = fg_psn_ahead(packet->headers.psn, flow->progress.pairing.acked);
    if (state->wants_move || in_flight + 1 > state->window || 4 * ++state->unasked > state->window)
        fg_roce_request_ack(packet);
    if (packet->headers.ack_request)
        state->unasked = 0;

    if (state->wants_move) {
        flow->cutting = true;
        FG_COUNTER(agent, MOVES)++;
        *state = (drain_state){
            .window = (float)fmax(state->window, FRESH_WINDOW * state->full),
            .full = state->full,
        };
    }
}

static fg_time pause_ends(fg_agent *agent, fg_flow *flow, fg_time now)
{
    if (fg_is_tracked(flow, now) && fg_is_drained(flow))
        return fg_silent_for(flow, gap_to_move(agent), now);
    fg_time until = fg_min(ack_overdue(flow, now), fg_hold_bound(agent, flow));
    if (until > now && fg_is_tracked(flow, now))
        return until;
    fg_hold_give_up(agent, flow);
    return now;
}

FG_ALGORITHM(drain) = {
    .name = "drain",
    .about = "Holds a flow that meets a queue, and moves it once nothing of it is in flight.",
    .parameters =
        {
            [TARGET_RTT] = {"target_rtt", FG_NUMBER, 1.1, 1, 100,
                            "The RTT that the window aims at, in base RTTs."},
            [SPARE_PACKETS] = {"spare_packets", FG_NUMBER, 6, 1, 1e6,
                               "Packets that each flow may queue beyond that."},
            [WINDOW_GAIN] = {"window_gain", FG_NUMBER, 0.25, 1e-3, 1,
                             "How far each RTT sample moves the window."},
            [MOVE_AFTER] = {"move_after", FG_NUMBER, 28, 0, 1e9,
                            "Time lost on a path before a move, in base RTTs."},
            [MARK_AT] = {"mark_at", FG_NUMBER, 0.12, 0, 1e9,
                         "The backlog that slows the NIC, as a part of max_delay."},
        },
    .counters = {[MOVES] = {"moves", FG_INTEGER, FG_TOTAL, "Moves begun."}},
    .policy =
        &(const fg_policy){
            .reads_acks = true,
            .pause_ends = pause_ends,
            .next_departure = next_departure,
            .departs = departs,
            .measured = measured,
        },
};
