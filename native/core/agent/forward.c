/* The short cut past the queues.
 *
 * Most packets belong to a flow that meets no congestion, and find the link free. Queueing such a
 * packet and asking the policy about it costs several times what measuring it does. So a flow that
 * is `calm` skips both, and leaves its lane untouched too. Its packets come out as they would have
 * the long way, except that each is taken to have left as it came, unconfirmed. No pause is timed
 * from that: a policy begins one only behind a packet that it has seen. */
#include "core/agent/flow.h"

static inline fg_flow *calm_flow_of(const fg_agent *agent, const fg_packet *packet)
{
    fg_flow *flow = fg_expected_entry(&agent->flows, packet);
    return FG_LIKELY(flow && flow->calm && flow->own_port == packet->headers.source_port &&
                     packet->headers.kind == FG_KIND_DATA)
               ? flow
               : NULL;
}

unsigned fg_forward_from_host(fg_agent *agent, fg_packet *const *packets, unsigned count)
{
    unsigned done = 0;
    for (fg_flow *flow; done < count && (flow = calm_flow_of(agent, packets[done])); done++) {
        fg_packet *packet = packets[done];
        fg_time now = packet->time;
        fg_flow_count_gap(agent, flow, now - flow->entry.used);
        fg_flow_arrives(flow, packet, now);
        fg_flow_departs(agent, flow, packet, now);
        flow->left = fg_max(flow->left, now);
    }
    agent->calm_streak += done;
    agent->stats.data_packets += done;
    fg_train(agent, done);
    return done;
}

/* An ACK that lets a held flow go on is the last, as that flow is now due. */
unsigned fg_forward_from_fabric(fg_agent *agent, fg_packet *const *packets, unsigned count)
{
    unsigned done = 0;
    for (; done < count && fg_is_roce(&packets[done]->headers) && !fg_flows_may_send(agent); done++)
        fg_feedback_receive(agent, &packets[done]->headers, packets[done]->time);
    return done;
}
