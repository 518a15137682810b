/* Follows what the ACKs say of each flow, and times round trips. */
#include "core/agent/policy.h"

enum {
    EPOCH_RTTS = 4096,
};

/* Five hours, past any QP's timeout. A longer one is a jump in a capture's clock. */
#define LONGEST_RTT (INT64_C(1) << 44)

void fg_feedback_forget(void *flow)
{
    fg_progress *progress = &((fg_flow *)flow)->progress;
    fg_pairing_end(&progress->pairing);
    *progress = (fg_progress){.blind_until = progress->blind_until};
}

bool fg_feedback_init(fg_agent *agent, uint32_t flows, fg_time keep)
{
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

void fg_feedback_departs(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now)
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
    progress->sent = psn;
    progress->ack_due = headers->ack_request;
    if (fg_psn_ahead(psn, progress->pairing.highest) <= 0) {
        progress->probes.count = 0;
        progress->recovering = false;
        return;
    }
    progress->pairing.highest = psn;
    fg_probe probe = {now, psn, (uint32_t)fg_psn_ahead(psn, progress->pairing.acked)};
    if (headers->ack_request &&
        fg_probes_start(&progress->probes, probe, fg_max(progress->rtt, fg_base_rtt(flow))))
        progress->ecn_capable = fg_ecn(packet);
}

static bool awaits(const fg_progress *progress, uint32_t psn)
{
    return fg_psn_ahead(psn, progress->pairing.acked) > 0 &&
           fg_psn_ahead(psn, progress->pairing.highest) <= 0;
}

/* The least RTT is forgotten after two epochs, since a route can grow longer for good. */
static void note_rtt(fg_peer *peer, fg_time rtt, fg_time now)
{
    if (now >= peer->epoch_ends) {
        peer->base_rtt = peer->epoch_rtt ? peer->epoch_rtt : rtt;
        peer->epoch_rtt = rtt;
        peer->epoch_ends = now + EPOCH_RTTS * fg_min(peer->base_rtt, rtt);
    }
    peer->epoch_rtt = fg_min(peer->epoch_rtt, rtt);
    peer->base_rtt = fg_min(peer->base_rtt, rtt);
}

/* Returns the newest probe that the ACK ends, if any. */
static const fg_probe *acknowledge(fg_flow *flow, const fg_headers *headers, fg_time now)
{
    fg_progress *progress = &flow->progress;
    bool refused = headers->syndrome & FG_SYNDROME_TYPE;
    uint32_t psn = fg_confirmed_psn(headers);
    if (awaits(progress, psn))
        progress->pairing.acked = psn;
    if (refused)
        progress->refused = progress->pairing.highest;
    /* A switch's NAK can be followed by ACKs for packets ahead of the loss, which end nothing. */
    progress->recovering = (progress->recovering || refused) && awaits(progress, progress->refused);

    const fg_probe *probe = fg_probes_end(&progress->probes, progress->pairing.acked);
    if (!probe || refused || now - probe->left > LONGEST_RTT)
        return NULL;
    progress->rtt = fg_max(1, now - probe->left);
    note_rtt(progress->peer, progress->rtt, now);
    return probe;
}

void fg_feedback_receive(fg_agent *agent, const fg_headers *headers, fg_time now)
{
    agent->stats.cnps += headers->kind == FG_KIND_CNP;
    if (headers->kind != FG_KIND_ACK)
        return;
    agent->stats.naks += fg_is_nak(headers);
    const fg_policy *policy = agent->policy;
    fg_pairing *pairing =
        policy->reads_acks ? fg_pairing_find(&agent->pairings, headers, now) : NULL;
    if (!pairing)
        return;
    fg_flow *flow = FG_CONTAINER(pairing, fg_flow, progress.pairing);
    const fg_probe *probe = acknowledge(flow, headers, now);
    if (probe && policy->measured)
        policy->measured(agent, flow, probe, now);
    fg_hold_wake(agent, flow, now);
}
