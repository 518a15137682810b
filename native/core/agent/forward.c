/* The short cut past the queues.
 *
 * Most packets find the link free and nothing to wait for, and queueing one costs more than
 * measuring it. Those of a `calm` flow skip the policy and the lane as well.
 *
 * Packets come out as they would have the long way, except that a calm flow's are taken to have
 * left as they came, however late the driver is. A policy begins a pause only behind a packet that
 * it has seen, so only the first pause under a new policy can be timed from that.
 *
 * A packet that wakes a held flow ends its run, as that flow is now due. */
#include "core/agent/flow.h"

static inline fg_flow *flow_of(const fg_agent *agent, const fg_packet *packet)
{
    return FG_LIKELY(packet->headers.kind == FG_KIND_DATA)
               ? fg_expected_entry(&agent->flows, packet)
               : NULL;
}

static inline void measure(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now)
{
    fg_flow_count_gap(agent, flow, now - flow->entry.used);
    fg_flow_arrives(flow, packet, now);
}

unsigned fg_forward_from_host(fg_agent *agent, fg_packet *const *packets, unsigned count)
{
    unsigned done = 0;
    for (fg_flow *flow; done < count && (flow = flow_of(agent, packets[done])); done++) {
        fg_packet *packet = packets[done];
        fg_time now = packet->time;
        if (FG_LIKELY(flow->calm && flow->own_port == packet->headers.source_port)) {
            measure(agent, flow, packet, now);
            fg_flow_departs(agent, flow, packet, now, true);
            flow->left = fg_max(flow->left, now);
            continue;
        }
        if (!fg_hold_is_open(agent, flow, packet, now))
            break;
        measure(agent, flow, packet, now);
        fg_hold_send(agent, flow, packet, now);
        if (fg_flows_may_send(agent))
            count = done + 1;
    }
    agent->stats.data_packets += done;
    fg_train(agent, done);
    return done;
}

unsigned fg_forward_from_fabric(fg_agent *agent, fg_packet *const *packets, unsigned count)
{
    unsigned done = 0;
    for (; done < count && fg_is_roce(&packets[done]->headers) && !fg_flows_may_send(agent); done++)
        fg_feedback_receive(agent, &packets[done]->headers, packets[done]->time);
    return done;
}
