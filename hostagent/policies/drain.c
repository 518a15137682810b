/* Drain: move a flow that meets a queue, but only once nothing of it is in flight to overtake.
 *
 * controller.h decides when. This file takes its samples, and carries out its decisions. */
#include "hostagent/policies/drain.h"

#include "hostagent/core/flow.h"

enum {
    NO_ACK_PACKETS = FG_DRAIN_COUNTER_COUNT,
    SMALL_MESSAGE_PACKETS,
    UNPAIRED_PACKETS,
    RESTING_PACKETS,
};

#define SURE_NOISE 3     /* a rise of the RTT by this many times the noise needs no second sample */
#define LOST_ACK_RTTS 16 /* after which an ACK that was asked for is taken as lost */
#define LOSSY_RTTS 32    /* for which a flow is not held after a loss */

static const char *const activities[] = {
    [FG_WATCHING] = "watching",
    [FG_CONTAINING] = "containing",
    [FG_MOVING] = "moving",
    [FG_RESTING] = "resting",
};

static fg_time gap_to_move(const fg_agent *agent)
{
    return agent->settings.repath == FG_REPATH_GAP ? fg_flowlet_gap(agent) : 0;
}

static const char *const reasons[] = {
    [FG_WATCHING] = "The agent lets the flow send freely again, and only watches its RTT",
    [FG_CONTAINING] =
        "The agent limits the flow's packets in flight, because its path is congested",
    [FG_MOVING] = "The agent holds the flow in order to move it, because its path has cost more "
                  "time than a move will",
    [FG_RESTING] = "The agent leaves the congestion to the NIC for a while, because it has found "
                   "no better path",
};

/* Without a probe, this is for a CNP. */
void fg_drain_measured(fg_agent *agent, fg_flow *flow, const fg_probe *probe, fg_time now)
{
    fg_drain_state *state = FG_STATE(fg_drain_state, flow);
    const fg_flow_acks *acks = fg_acks_of(flow);
    if (!fg_is_tracked(flow, now) || !fg_base_rtt(flow) || !state->burst.packet_bytes)
        return;
    fg_time rtt = acks->rtt.latest;
    if (!probe && acks->probes.count) /* the next sample will be at least the oldest probe's age */
        rtt = fg_max(rtt, now - acks->probes.ring[acks->probes.oldest].left);
    double noise = fg_rtt_noise_of(agent);
    fg_time least = fg_min(acks->rtt.latest, fg_min(acks->rtt.earlier[0], acks->rtt.earlier[1]));
    double sent = (double)state->burst.sent, size = fmax((double)state->burst.size, sent);
    bool throttles = FG_PARAMETER(agent, FG_WINDOW);
    fg_path_sample sample = {
        .now = now,
        .rtt = (double)rtt,
        .base_rtt = (double)fg_base_rtt(flow),
        .noise = noise,
        .sure_rtt = fmax(fmax((double)least, (double)rtt - SURE_NOISE * noise), 1),
        .rate = (double)acks->rtt.packets / (double)acks->rtt.latest,
        .in_flight = probe ? probe->in_flight : 0,
        .cnp = !probe,
        .has_backlog = flow->queue.head,
        .nic_is_done = flow->queue.head &&
                       fg_opcode_ends_message(flow->queue.tail->headers.opcode) &&
                       now - flow->queue.tail->time > fg_base_rtt(flow),
        .size = size / state->burst.packet_bytes,
        /* A flow that has sent much is likely to send as much again. */
        .remaining = fmax(size - sent, sent) / state->burst.packet_bytes,
        .may_hold = state->bulk && now >= state->lossy_until && !fg_was_paused(agent, now) &&
                    (throttles || !state->striped),
        .may_move = !state->striped,
        .throttles = throttles,
        .gap = (double)gap_to_move(agent),
        .byte_time = agent->node.ports[FG_AGENT_FABRIC].byte_time,
        .max_delay = (double)agent->settings.max_delay,
        .random = fg_random_unit(&agent->random),
    };
    if (!state->decision.follows_nic)
        state->backlog_limit = flow->queue.packets;
    enum fg_control_state was = state->controller.state;
    state->decision = fg_controller_update(&state->controller, &sample);
    if (state->controller.state != was)
        FG_NOTE(agent, flow,
                "%s. %s RTT is %.1f us, the base RTT is %.1f us, and the window is %.0f packets.",
                reasons[state->controller.state], probe ? "The" : "A CNP has come, the",
                sample.rtt / 1e3, sample.base_rtt / 1e3, state->decision.window);
    if (was != FG_RESTING && state->controller.state == FG_RESTING)
        fg_count_backoff(agent);
}

void fg_drain_answered(fg_agent *agent, fg_flow *flow, const fg_packet *answer, fg_time now)
{
    if (fg_is_cnp(answer))
        fg_drain_measured(agent, flow, NULL, now);
}

bool fg_drain_absorbs_cnp(const fg_agent *agent, const fg_flow *flow, fg_time now)
{
    (void)agent;
    return FG_STATE(fg_drain_state, flow)->decision.absorbs_cnp && fg_is_tracked(flow, now);
}

/* For a flow whose move is over, whether it was made or given up. */
static void end_move(const fg_flow *flow, fg_drain_state *state, fg_time now)
{
    if (state->pausing && state->controller.state == FG_MOVING)
        state->decision = fg_controller_moved(&state->controller, (double)fg_base_rtt(flow), now);
    state->pausing = false;
}

fg_time fg_drain_next_departure(const fg_agent *agent, const fg_flow *flow, const fg_packet *packet,
                                fg_time now)
{
    const fg_drain_state *state = FG_STATE(fg_drain_state, flow);
    const fg_control_decision *decision = &state->decision;
    const fg_flow_acks *acks = fg_acks_of(flow);
    /* A receiver may stay silent until asked, so the flow stops only behind a packet that asks. */
    if (!decision->window || !acks->ack_due || !fg_is_tracked(flow, now) ||
        fg_psn_ahead(packet->headers.psn, acks->pairing.acked) <= decision->window ||
        (decision->follows_nic && flow->queue.packets > state->backlog_limit))
        return now;
    /* A PFC pause adds to any silence of ours, and the two together could make a gap. */
    return fg_was_paused(agent, now) ? now : fg_keep_flowlet(agent, flow, now);
}

static void follow_burst(const fg_agent *agent, const fg_flow *flow, fg_burst *burst,
                         const fg_packet *packet)
{
    const fg_headers *headers = &packet->headers;
    if (!fg_opcode_continues_message(headers->opcode)) {
        /* READ responses draw no ACKs, and so have no RTT to go by. */
        fg_time idle = packet->time - burst->last_arrival;
        if (fg_is_acknowledged(headers->opcode) ? fg_is_drained(flow) || idle > fg_base_rtt(flow)
                                                : idle > agent->settings.timeout / 8)
            burst->sent = 0;
        burst->size = burst->sent + fg_write_bytes(packet);
        /* A response does not give its length, but a transfer is usually cut into equal READs. */
        if (headers->response && !fg_opcode_ends_message(headers->opcode))
            burst->size += burst->read_bytes;
        if (headers->response)
            burst->read_bytes = 0;
    }
    /* The payload, near enough: a message of small_message bytes must not count as larger. */
    uint32_t payload = packet->length / FG_LEAST_MTU * FG_LEAST_MTU;
    burst->sent += payload;
    burst->read_bytes += headers->response ? payload : 0;
    burst->packet_bytes = (uint16_t)fg_max(burst->packet_bytes, payload);
    burst->last_arrival = packet->time;
}

/* After a timeout nothing in flight is worth keeping, and the path may have failed. */
FG_COLD static void on_retransmission(fg_agent *agent, fg_flow *flow, uint32_t psn, fg_time now)
{
    fg_drain_state *state = FG_STATE(fg_drain_state, flow);
    const fg_flow_acks *acks = fg_acks_of(flow);
    bool timed_out = fg_is_paired(&acks->pairing) ? !acks->recovering
                                                  : psn == fg_psn_add(acks->pairing.acked, 1);
    FG_NOTE(agent, flow,
            "The agent stops holding the flow, because the NIC is resending after a %s.",
            timed_out ? "timeout" : "NAK");
    if (timed_out && agent->settings.repath == FG_REPATH_PORT)
        fg_change_port(agent, flow);
    fg_controller_lost(&state->controller);
    state->decision = (fg_control_decision){0};
    state->lossy_until = now + LOSSY_RTTS * flow->progress.rtt;
}

void fg_drain_departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    fg_drain_state *state = FG_STATE(fg_drain_state, flow);
    const fg_flow_acks *acks = fg_acks_of(flow);
    follow_burst(agent, flow, &state->burst, packet);
    state->bulk =
        fg_max(state->burst.sent, state->burst.size) > FG_PARAMETER(agent, FG_SMALL_MESSAGE);
    end_move(flow, state, now);
    flow->activity = activities[state->controller.state];
    if (!fg_is_acknowledged(packet->headers.opcode))
        return;
    if (acks->peer && fg_psn_ahead(packet->headers.psn, acks->last_sent) <= 0)
        on_retransmission(agent, flow, packet->headers.psn, now);
    if (state->decision.follows_nic)
        state->backlog_limit = (uint32_t)fg_min(state->backlog_limit, flow->queue.packets);
    /* Four ACKs for each window keep it moving. */
    if (state->decision.moves ||
        (state->decision.window && 4 * ++state->since_request > state->decision.window))
        fg_roce_request_ack(packet);
    if (packet->headers.ack_request)
        state->since_request = 0;
    flow->cutting = state->pausing = state->decision.moves;
    FG_COUNTER(agent, FG_MOVES) += state->pausing;
}

fg_time fg_drain_pause_ends(fg_agent *agent, fg_flow *flow, fg_time now)
{
    if (fg_is_tracked(flow, now) && fg_is_drained(flow))
        return fg_silent_for(flow, gap_to_move(agent), now);
    fg_time ack_lost = fg_silent_for(flow, LOST_ACK_RTTS * flow->progress.rtt, now);
    fg_time until = fg_min(ack_lost, fg_hold_deadline(agent, flow));
    if (until > now && fg_is_tracked(flow, now))
        return until;
    fg_give_up_cut(agent, flow);
    return now;
}

static void departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    fg_drain_departs(agent, flow, packet, now);
    const fg_drain_state *state = FG_STATE(fg_drain_state, flow);
    if (!fg_is_acknowledged(packet->headers.opcode) || now < fg_record_of(flow)->untracked_until)
        fg_stand_aside(agent, flow, NO_ACK_PACKETS);
    else if (!state->bulk)
        fg_stand_aside(agent, flow, SMALL_MESSAGE_PACKETS);
    else if (!fg_is_paired(&fg_acks_of(flow)->pairing))
        fg_stand_aside(agent, flow, UNPAIRED_PACKETS);
    else if (state->controller.state == FG_RESTING)
        FG_COUNTER(agent, RESTING_PACKETS)++;
}

FG_ALGORITHM(drain) = {
    .name = "drain",
    .about =
        "Moves a flow that meets a queue, after waiting until all of its packets are acknowledged.",
    .parameters = {FG_DRAIN_PARAMETERS},
    .counters =
        {
            FG_DRAIN_COUNTERS,
            [NO_ACK_PACKETS] = {"no_ack_packets", FG_INTEGER, FG_STOOD_ASIDE,
                                "The QP has just carried a READ, or is UC or UD, so no ACK says "
                                "when its path is empty."},
            [SMALL_MESSAGE_PACKETS] =
                {"small_message_packets", FG_INTEGER, FG_STOOD_ASIDE,
                 "The QP sends too little at a time (small_message), and would "
                 "finish before a move could pay."},
            [UNPAIRED_PACKETS] = {"unpaired_packets", FG_INTEGER, FG_STOOD_ASIDE,
                                  "The agent is waiting for the QP's first ACK, or cannot tell its "
                                  "ACKs from those of other QPs at the same PSNs, as under NCCL."},
            [RESTING_PACKETS] =
                {"resting_packets", FG_INTEGER, FG_STOOD_ASIDE,
                 "The policy found no better path, and left the congestion to the NICs."},
        },
    .policy =
        &(const fg_policy){
            .reads_acks = true,
            .asks_for_acks = true,
            .shares_link = true,
            .pause_ends = fg_drain_pause_ends,
            .next_departure = fg_drain_next_departure,
            .departs = departs,
            .answered = fg_drain_answered,
            .absorbs_cnp = fg_drain_absorbs_cnp,
            .measured = fg_drain_measured,
        },
};
