/* What ACKs say about the flows that the host sends. */
#pragma once
#include "core/agent/agent.h"

bool fg_feedback_init(fg_agent *agent, uint32_t flows, fg_time keep);
/* Follows the flow afresh from this PSN. False if there is no room. */
bool fg_feedback_start(fg_agent *agent, fg_flow *flow, uint32_t psn, fg_time now);
/* Times the round trip of a packet that asks for an ACK, unless enough are being timed. */
void fg_feedback_probe(fg_flow *flow, const fg_packet *packet, fg_time now);
/* A frame came from the fabric. ACKs, NAKs and CNPs are of interest. */
void fg_feedback_receive(fg_agent *agent, const fg_headers *headers, fg_time now);
void fg_feedback_forget(void *flow);

static inline void fg_feedback_departs(fg_agent *agent, fg_flow *flow, const fg_packet *packet,
                                       fg_time now)
{
    fg_progress *progress = &flow->progress;
    const fg_headers *headers = &packet->headers;
    if (FG_UNLIKELY(!fg_is_acknowledged(headers->opcode))) {
        progress->blind_until = now + agent->settings.max_delay;
        return;
    }
    uint32_t psn = headers->psn;
    if (FG_UNLIKELY(!progress->peer || !fg_pairing_is_near(&progress->pairing, psn)) &&
        !fg_feedback_start(agent, flow, psn, now))
        return;
    progress->sent = psn;
    progress->ack_due = headers->ack_request;
    if (FG_UNLIKELY(fg_psn_ahead(psn, progress->pairing.highest) <= 0)) {
        progress->probe_count = 0; /* an ACK cannot tell which copy it answers (Karn) */
        progress->recovering = false;
        return;
    }
    progress->pairing.highest = psn;
    if (FG_UNLIKELY(headers->ack_request))
        fg_feedback_probe(flow, packet, now);
}

/* Whether ACKs can be counted on to account for all that the flow has in flight. */
static inline bool fg_is_tracked(const fg_flow *flow, fg_time now)
{
    const fg_progress *progress = &flow->progress;
    return progress->rtt && !progress->recovering && now >= progress->blind_until;
}

/* After going back, what lies beyond `sent` is lost, so no ACK for it will come. */
static inline bool fg_is_drained(const fg_flow *flow)
{
    return fg_psn_ahead(flow->progress.pairing.acked, flow->progress.sent) >= 0;
}
