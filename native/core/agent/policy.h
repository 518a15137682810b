/* A policy's hooks, and what they may ask about a flow. */
#pragma once
#include "core/agent/agent.h"

/* A policy says when to cut a flow. Every hook is optional. */
struct fg_policy {
    bool reads_acks; /* so the flows' `progress` is kept */
    /* A packet came `gap` after the one before: should a pause precede it? */
    bool (*cuts_before)(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time gap);
    /* When the pause of a flow that is `cutting` ends. By default, once the switch sees a gap. */
    fg_time (*pause_ends)(fg_agent *agent, fg_flow *flow, fg_time now);
    /* Between pauses, when the flow's next packet may leave. Asked again after each ACK. */
    fg_time (*next_departure)(const fg_agent *agent, const fg_flow *flow, const fg_packet *packet,
                              fg_time now);
    /* A packet is leaving. Setting `cutting` here starts a pause behind it. */
    void (*departs)(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now);
    /* An ACK has ended this probe, and the flow has a new `rtt`. */
    void (*measured)(fg_agent *agent, fg_flow *flow, const fg_probe *probe, fg_time now);
};

/* When the flow will have been silent for so long. */
static inline fg_time fg_silent_for(const fg_flow *flow, fg_time silence, fg_time now)
{
    return (flow->left == FG_NEVER ? now : flow->left) + silence;
}

/* The shortest pause that a switch is sure to see as a gap. */
static inline fg_time fg_flowlet_gap(const fg_agent *agent)
{
    return agent->settings.timeout + agent->settings.guard;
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

/* The least round trip to the flow's host; 0 until one has been measured. */
static inline fg_time fg_base_rtt(const fg_flow *flow)
{
    return flow->progress.peer ? flow->progress.peer->base_rtt : 0;
}
