/* Follows what the ACKs say of each flow, and times round trips. */
#include <stdlib.h>

#include "core/agent/policy.h"

enum {
    EPOCH_RTTS = 4096,
    BYTES_PER_REQUEST = 16384, /* at least, so that the ACKs which we ask for take 0.4% of a link */
    NOISE_MEMORY = 256,        /* samples */
    FIRST_GUESS_SAMPLES = 4,   /* what the first guess of the noise counts as */
    LOSSY_FOR = 32,            /* times as long as a loss took to reach the NIC's retransmission */
};

#define FIRST_GUESS 0.03 /* of the RTT */
/* Five hours, past any QP's timeout. A longer one is a jump in a capture's clock. */
#define LONGEST_RTT (INT64_C(1) << 44)

void fg_feedback_forget(void *flow)
{
    fg_progress *progress = &((fg_flow *)flow)->progress;
    fg_pairing_end(&progress->pairing);
    *progress = (fg_progress){.blind_until = progress->blind_until};
}

static void undo(fg_pairings *pairings, fg_pairing *pairing, fg_time now)
{
    fg_agent *agent = FG_CONTAINER(pairings, fg_agent, pairings);
    fg_flow *flow = FG_CONTAINER(pairing, fg_flow, progress.pairing);
    fg_peer *peer = flow->progress.peer;
    agent->stats.pairings_undone++;
    peer->base_rtt = peer->epoch_rtt = peer->epoch_ends = 0;
    if (agent->policy->measured)
        memset(flow->state, 0, sizeof flow->state);
    fg_feedback_forget(flow);
    fg_hold_wake(agent, flow, now);
}

bool fg_feedback_init(fg_agent *agent, uint32_t flows, fg_time keep)
{
    agent->pairings.undo = undo;
    agent->flows.forget = fg_feedback_forget;
    return fg_pairings_init(&agent->pairings, flows, sizeof(fg_peer), keep);
}

/* Follows the flow afresh from this PSN. False if there is no room. */
static bool start(fg_agent *agent, fg_flow *flow, uint32_t psn, fg_time now)
{
    fg_progress *progress = &flow->progress;
    if (progress->peer)
        fg_feedback_forget(flow);
    if (!fg_pairing_start(&agent->pairings, &progress->pairing, &flow->entry.key, psn, now))
        return false;
    progress->peer = FG_CONTAINER(progress->pairing.addresses, fg_peer, addresses);
    return true;
}

static void note_loss(fg_agent *agent, fg_flow *flow, fg_time now)
{
    fg_time backlog = flow->queue.head ? now - flow->queue.head->time : 0;
    agent->lossy_until =
        fg_max(agent->lossy_until, now + LOSSY_FOR * (flow->progress.rtt + backlog));
    flow->progress.lost_at = now;
}

static void ask_for_ack(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    const fg_progress *progress = &flow->progress;
    bool first = flow->left == FG_LONG_AGO && fg_opcode_begins_message(packet->headers.opcode);
    if ((first || progress->unasked_bytes >= BYTES_PER_REQUEST) &&
        fg_probes_are_due(&progress->probes, now))
        fg_roce_request_ack(packet);
    if (progress->pairing.claimed)
        fg_parting_departs(agent, flow, packet, now);
}

/* With no sample yet, what spreads the probes about as our own requests are. */
static fg_time expected_rtt(const fg_agent *agent, const fg_flow *flow)
{
    fg_time rtt = flow->progress.rtt ? flow->progress.rtt : fg_base_rtt(flow);
    double byte_time = agent->node.ports[FG_AGENT_FABRIC].byte_time;
    return rtt ? rtt : (fg_time)(FG_PROBES_PER_RTT * BYTES_PER_REQUEST * byte_time / 2);
}

void fg_feedback_departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    fg_progress *progress = &flow->progress;
    const fg_headers *headers = &packet->headers;
    if (!fg_is_acknowledged(headers->opcode)) {
        progress->blind_until = now + agent->settings.max_delay;
        return;
    }
    uint32_t psn = headers->psn;
    if ((!progress->peer || !fg_pairing_is_near(&progress->pairing, psn)) &&
        !start(agent, flow, psn, now))
        return;
    if (fg_psn_ahead(psn, progress->pairing.highest) <= 0) {
        if (fg_psn_ahead(psn, progress->sent) <= 0 && !progress->recovering) {
            note_loss(agent, flow, now);
            progress->timed_out_at = now;
        }
        progress->probes.count = 0;
        progress->recovering = false;
    } else {
        fg_pairing_advance(&progress->pairing, psn, now);
        progress->unasked_bytes += packet->length;
        /* A sender without ECN is a software stack, for which each ACK is work. */
        if (agent->policy->asks_for_acks && fg_ecn(packet) && now >= progress->blind_until)
            ask_for_ack(agent, flow, packet, now);
        fg_probe probe = {now, psn, (uint32_t)fg_psn_ahead(psn, progress->pairing.acked),
                          packet->length};
        if (headers->ack_request &&
            fg_probes_start(&progress->probes, probe, expected_rtt(agent, flow)))
            progress->ecn_capable = fg_ecn(packet);
    }
    progress->sent = psn;
    if ((progress->ack_due = headers->ack_request))
        progress->unasked_bytes = 0;
}

static void note_noise(fg_agent *agent, const fg_progress *progress)
{
    if (!agent->noise_samples) {
        agent->ack_noise = FIRST_GUESS * (double)progress->rtt;
        agent->noise_samples = FIRST_GUESS_SAMPLES;
    }
    if (!progress->earlier_rtts[1])
        return;
    fg_time step = progress->rtt - progress->earlier_rtts[0];
    fg_time before = progress->earlier_rtts[0] - progress->earlier_rtts[1];
    fg_time zigzag = (step < 0) != (before < 0) ? fg_min(llabs(step), llabs(before)) : 0;
    agent->noise_samples += agent->noise_samples < NOISE_MEMORY;
    agent->ack_noise += ((double)zigzag - agent->ack_noise) / agent->noise_samples;
}

/* The least RTT is forgotten after two epochs, since a route can grow longer for good. */
static void note_base_rtt(const fg_progress *progress, uint32_t length, fg_time now)
{
    fg_peer *peer = progress->peer;
    if (length > 2 * peer->probe_length)
        peer->base_rtt = peer->epoch_rtt = peer->epoch_ends = 0;
    if (peer->base_rtt && (2 * length < peer->probe_length || !progress->earlier_rtts[0]))
        return;
    peer->probe_length = (uint32_t)fg_max(peer->probe_length, length);
    fg_time rtt = fg_steady_rtt(progress);
    if (now >= peer->epoch_ends) {
        peer->base_rtt = peer->epoch_rtt ? peer->epoch_rtt : rtt;
        peer->epoch_rtt = rtt;
        peer->epoch_ends = now + EPOCH_RTTS * fg_min(peer->base_rtt, rtt);
    }
    peer->epoch_rtt = fg_min(peer->epoch_rtt, rtt);
    peer->base_rtt = fg_min(peer->base_rtt, rtt);
}

/* Returns the newest probe that the ACK ends, if it gives a sample. */
static const fg_probe *acknowledge(fg_agent *agent, fg_flow *flow, const fg_headers *headers,
                                   fg_time now)
{
    fg_progress *progress = &flow->progress;
    bool refused = headers->syndrome & FG_SYNDROME_TYPE;
    progress->pairing.acked = fg_confirmed_psn(headers);
    if (refused) {
        progress->refused = progress->pairing.highest;
        note_loss(agent, flow, now);
    }
    /* A switch's NAK can be followed by ACKs for packets ahead of the loss, which end nothing. */
    progress->recovering = (progress->recovering || refused) &&
                           fg_psn_ahead(progress->refused, progress->pairing.acked) > 0;
    if (progress->pairing.missed_acks) /* the probes' own may have been among them */
        progress->probes.count = 0;
    progress->pairing.missed_acks = false;

    /* A receiver that coalesces ACKs began to wait with the oldest, however many followed it. */
    const fg_probe *oldest = &progress->probes.ring[progress->probes.oldest];
    const fg_probe *newest = fg_probes_end(&progress->probes, progress->pairing.acked);
    if (!newest || refused || now - oldest->left > LONGEST_RTT)
        return NULL;
    progress->earlier_rtts[1] = progress->earlier_rtts[0];
    progress->earlier_rtts[0] = progress->rtt;
    progress->rtt = fg_max(1, now - oldest->left);
    progress->per_rtt = (uint32_t)fg_max(fg_psn_ahead(progress->sent, oldest->psn) + 1, 1);
    note_noise(agent, progress);
    note_base_rtt(progress, oldest->length, now);
    return newest;
}

/* False if the NIC is not to see it. */
static bool take_cnp(fg_agent *agent, const fg_packet *cnp, fg_time now)
{
    const fg_policy *policy = agent->policy;
    fg_pairing *pairing = fg_pairing_of_qp(&agent->pairings, &cnp->headers);
    fg_flow *flow = pairing ? FG_CONTAINER(pairing, fg_flow, progress.pairing) : NULL;
    if (flow && policy->answered)
        policy->answered(agent, flow, cnp, now);
    if (flow && policy->absorbs_cnp && policy->absorbs_cnp(agent, flow, now)) {
        agent->stats.cnps_absorbed++;
        return false;
    }
    fg_key addresses = {cnp->headers.dst, cnp->headers.src, 0};
    fg_peer *peer = fg_table_find(&agent->pairings.addresses, &addresses);
    if (peer)
        peer->last_cnp = now;
    return true;
}

static void take_ack(fg_agent *agent, const fg_packet *ack, fg_time now)
{
    const fg_policy *policy = agent->policy;
    fg_pairing *pairing = fg_pairing_find(&agent->pairings, &ack->headers, now);
    if (!pairing) {
        agent->stats.acks_unpaired++;
        return;
    }
    fg_flow *flow = FG_CONTAINER(pairing, fg_flow, progress.pairing);
    if (flow->progress.peer->parting.leader == flow)
        fg_parting_end(agent, flow->progress.peer, now);
    if (policy->answered)
        policy->answered(agent, flow, ack, now);
    const fg_probe *probe = acknowledge(agent, flow, &ack->headers, now);
    if (probe && policy->measured)
        policy->measured(agent, flow, probe, now);
    fg_hold_wake(agent, flow, now);
}

bool fg_feedback_receive(fg_agent *agent, const fg_packet *packet, fg_time now)
{
    bool ack = packet->headers.kind == FG_KIND_ACK, cnp = fg_is_cnp(packet);
    agent->stats.cnps += cnp;
    agent->stats.naks += ack && fg_is_nak(&packet->headers);
    if (agent->policy->reads_acks && ack)
        take_ack(agent, packet, now);
    return !agent->policy->reads_acks || !cnp || take_cnp(agent, packet, now);
}
