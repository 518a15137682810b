/* A policy's hooks, and what they may ask about a flow. */
#pragma once
#include "core/agent/agent.h"

/* A policy says when to cut a flow. Every hook is optional. */
struct fg_policy {
    bool reads_acks;    /* so the flows' `progress` is kept */
    bool asks_for_acks; /* so AckReq is set when a sample of the RTT is due */
    bool shares_link;   /* a backlog takes turns with other flows, rather than wait for them */
    /* A packet came `gap` after the one before: should a pause precede it? */
    bool (*cuts_before)(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time gap);
    /* When the pause of a flow that is `cutting` ends. By default, once the switch sees a gap. */
    fg_time (*pause_ends)(fg_agent *agent, fg_flow *flow, fg_time now);
    /* Between pauses, when the flow's next packet may leave. Asked again after each ACK. */
    fg_time (*next_departure)(const fg_agent *agent, const fg_flow *flow, const fg_packet *packet,
                              fg_time now);
    /* A packet is leaving. Setting `cutting` here starts a pause behind it. */
    void (*departs)(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now);
    /* An ACK has ended this probe, and the flow has a new `rtt`. If the ACKs prove to have been
     * another flow's, the flow's state is zeroed. */
    void (*measured)(fg_agent *agent, fg_flow *flow, const fg_probe *probe, fg_time now);
    /* An ACK, a NAK or a CNP has come for the flow, and `progress` has yet to take it in. */
    void (*answered)(fg_agent *agent, fg_flow *flow, const fg_packet *answer, fg_time now);
    /* A CNP has come for the flow. True if the policy deals with it, so the NIC need not. */
    bool (*absorbs_cnp)(const fg_agent *agent, const fg_flow *flow, fg_time now);
    /* After `departs`: a source port for this packet alone, or 0 for the flow's. */
    uint16_t (*port_of)(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now);
    /* The far agent tells of a packet that had FG_BTH_WANTS_REPORT. With this hook the agent
     * resequences, and keeps track of which partners do. */
    void (*reported)(fg_agent *agent, fg_partner *partner, fg_path_report report, fg_time now);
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

/* Until when a flow may be held with packets in flight. A longer silence could let a switch move
 * it, and what follows would then overtake them. */
static inline fg_time fg_keep_flowlet(const fg_agent *agent, const fg_flow *flow, fg_time now)
{
    return fg_silent_for(flow, agent->settings.timeout * 5 / 8, now);
}

/* Whether the flow's receiver has sent us a CNP within this time. */
static inline bool fg_had_cnp(const fg_flow *flow, fg_time within, fg_time now)
{
    const fg_peer *peer = flow->progress.peer;
    return peer && peer->last_cnp && now - peer->last_cnp < within;
}

/* Whether the fabric has paused us within the last max_delay. */
static inline bool fg_was_paused(const fg_agent *agent, fg_time now)
{
    return now - agent->sides[FG_AGENT_FABRIC].last_pause < agent->settings.max_delay;
}

static inline uint16_t fg_random_source_port(fg_agent *agent)
{
    return (uint16_t)(FG_FIRST_DYNAMIC_PORT + fg_random_below(&agent->random, FG_DYNAMIC_PORTS));
}

/* Gives the flow a random source port, from its next packet on. */
void fg_change_port(fg_agent *agent, fg_flow *flow);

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

/* The longer of the last two samples, since one alone may be short by the luck of its ACK. */
static inline fg_time fg_steady_rtt(const fg_progress *progress)
{
    return fg_max(progress->rtt, progress->earlier_rtts[0]);
}

/* The least round trip to the flow's host; 0 until one has been measured. */
static inline fg_time fg_base_rtt(const fg_flow *flow)
{
    return flow->progress.peer ? flow->progress.peer->base_rtt : 0;
}
