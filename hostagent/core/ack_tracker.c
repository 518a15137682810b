#include "hostagent/core/ack_tracker.h"

enum {
    BYTES_PER_REQUEST = 16384, /* at least, so that the ACKs which we ask for take 0.4% of a link */
};

/* Five hours, past any QP's timeout. A longer RTT is a jump in a capture's clock. */
#define LONGEST_RTT (INT64_C(1) << 44)

void fg_ack_tracker_forget(fg_flow_record *flow)
{
    if (!flow->acks->peer)
        return;
    fg_pairing_end(&flow->acks->pairing);
    *flow->acks = (fg_flow_acks){0};
    flow->view.progress.rtt = 0;
}

/* Follows the flow afresh from this PSN. False if there is no room. */
FG_COLD static bool start(fg_ack_tracker *tracker, fg_flow_record *flow, uint32_t psn, fg_time now)
{
    fg_flow_acks *acks = flow->acks;
    fg_ack_tracker_forget(flow);
    if (!fg_pairing_start(&tracker->pairings, &acks->pairing, &flow->entry.key, psn, now))
        return false;
    acks->peer = FG_CONTAINER(acks->pairing.addresses, fg_peer, addresses);
    acks->flow = flow;
    return true;
}

static void ask_for_ack(fg_flow_record *flow, fg_packet *packet, fg_time now)
{
    const fg_flow_acks *acks = flow->acks;
    bool first =
        flow->last_departure == FG_LONG_AGO && fg_opcode_begins_message(packet->headers.opcode);
    if ((first || acks->bytes_since_request >= BYTES_PER_REQUEST) &&
        fg_probes_are_due(&acks->probes, now))
        fg_roce_request_ack(packet);
}

/* Before the first sample, assume an RTT that spaces probes like our ACK requests. */
static fg_time expected_rtt(const fg_agent *agent, const fg_flow_acks *acks)
{
    fg_time rtt = acks->rtt.latest ? acks->rtt.latest : acks->peer->base_rtt.least.best;
    double byte_time = agent->node.ports[FG_AGENT_FABRIC].byte_time;
    return rtt ? rtt : (fg_time)(FG_PROBES_PER_RTT * BYTES_PER_REQUEST * byte_time / 2);
}

static void on_retransmission(fg_flow_acks *acks, uint32_t psn, fg_time now)
{
    if (fg_psn_ahead(psn, acks->last_sent) <= 0 && !acks->recovering)
        acks->timed_out_at = now;
    acks->probes.count = 0;
    acks->recovering = false;
}

static void on_new_packet(fg_ack_tracker *tracker, fg_flow_record *flow, fg_packet *packet,
                          fg_time now)
{
    fg_flow_acks *acks = flow->acks;
    uint32_t psn = packet->headers.psn;
    fg_pairing_advance(&acks->pairing, psn, now);
    acks->bytes_since_request += packet->length;
    /* A sender without ECN is a software stack, for which each ACK is work. */
    if (tracker->asks_for_acks && fg_ecn(packet) && now >= flow->untracked_until)
        ask_for_ack(flow, packet, now);
    if (!packet->headers.ack_request)
        return;
    fg_probe probe = {now, psn, (uint32_t)fg_psn_ahead(psn, acks->pairing.acked), packet->length};
    fg_probes_start(&acks->probes, probe, expected_rtt(tracker->agent, acks));
}

static bool draws_ack(uint8_t opcode)
{
    unsigned operation = opcode & FG_OPERATION_MASK;
    bool atomic = operation == FG_OP_COMPARE_SWAP || operation == FG_OP_FETCH_ADD;
    return fg_is_acknowledged(opcode) || (atomic && fg_opcode_is_reliable(opcode));
}

void fg_ack_tracker_on_departure(fg_ack_tracker *tracker, fg_flow_record *flow, fg_packet *packet,
                                 fg_time now)
{
    fg_flow_acks *acks = flow->acks;
    uint32_t psn = packet->headers.psn;
    if (!draws_ack(packet->headers.opcode)) {
        if (acks->peer && !packet->headers.response)
            fg_pairing_note_read(&acks->pairing, packet);
        flow->untracked_until = now + tracker->agent->time_scale;
        return;
    }
    bool followed = acks->peer && fg_pairing_is_near(&acks->pairing, psn);
    if (!followed && !start(tracker, flow, psn, now))
        return;
    if (fg_psn_ahead(psn, acks->pairing.highest) <= 0)
        on_retransmission(acks, psn, now);
    else
        on_new_packet(tracker, flow, packet, now);
    acks->last_sent = psn;
    acks->ack_due = packet->headers.ack_request;
    if (acks->ack_due)
        acks->bytes_since_request = 0;
}

static void add_sample(fg_ack_tracker *tracker, fg_flow_record *flow, const fg_probe *probe,
                       fg_time now)
{
    fg_flow_acks *acks = flow->acks;
    uint32_t packets = (uint32_t)fg_max(fg_psn_ahead(acks->last_sent, probe->psn) + 1, 1);
    fg_rtt_add(&acks->rtt, fg_max(1, now - probe->left), packets);
    fg_rtt_noise_update(&tracker->noise, &acks->rtt);
    fg_base_rtt_update(&acks->peer->base_rtt, &acks->rtt, probe->length, now);
    flow->view.progress.rtt = acks->rtt.latest;
}

const fg_probe *fg_ack_tracker_on_ack(fg_ack_tracker *tracker, fg_flow_record *flow,
                                      const fg_headers *ack, fg_time now)
{
    fg_flow_acks *acks = flow->acks;
    bool nak = ack->syndrome & FG_SYNDROME_TYPE;
    acks->pairing.acked = fg_confirmed_psn(ack);
    assert(fg_psn_ahead(acks->pairing.acked, acks->pairing.highest) <= 0);
    if (nak)
        acks->highest_at_nak = acks->pairing.highest;
    /* A switch's NAK can be followed by ACKs for packets ahead of the loss, which end nothing. */
    acks->recovering =
        (acks->recovering || nak) && fg_psn_ahead(acks->highest_at_nak, acks->pairing.acked) > 0;
    if (acks->pairing.missed_acks) /* the probes' own may have been among them */
        acks->probes.count = 0;
    acks->pairing.missed_acks = false;

    /* A receiver that coalesces ACKs began to wait with the oldest, however many followed it. */
    const fg_probe *oldest = &acks->probes.ring[acks->probes.oldest];
    const fg_probe *newest = fg_probes_end(&acks->probes, acks->pairing.acked);
    if (!newest || nak || now - oldest->left > LONGEST_RTT)
        return NULL;
    add_sample(tracker, flow, oldest, now);
    return newest;
}
