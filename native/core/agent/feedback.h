/* What ACKs say about the flows that the host sends. */
#pragma once
#include "core/agent/agent.h"

bool fg_feedback_init(fg_agent *agent, uint32_t flows, fg_time keep);
void fg_feedback_departs(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now);
/* A frame came from the fabric. ACKs, NAKs and CNPs are of interest. */
void fg_feedback_receive(fg_agent *agent, const fg_headers *headers, fg_time now);
void fg_feedback_forget(void *flow);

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
