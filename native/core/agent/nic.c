/* An agent that is part of its NIC, as the papers' rules assume. For virtual time only.
 *
 * When it holds a packet it tells the endpoint to *stop* that QP, and when the flow's queue is
 * empty again to *go*. The QP's pacing then runs as if its last packet had only just left, so
 * nothing bursts. Both signals are packets of no length, which take none of the link's time. */
#include "core/agent/agent.h"

static void signal_qp(fg_agent *agent, fg_flow *flow, const fg_packet *packet, bool stop)
{
    fg_packet *signal = fg_node_make(&agent->node);
    if (!signal)
        return;
    *signal =
        (fg_packet){.own_qp = packet->own_qp, .headers.kind = stop ? FG_KIND_STOP : FG_KIND_GO};
    fg_side_push(&agent->sides[FG_AGENT_HOST], FG_LINK_CONTROL, signal);
    flow->stopped = stop;
}

void fg_nic_stop(fg_agent *agent, fg_flow *flow, const fg_packet *packet)
{
    signal_qp(agent, flow, packet, true);
}

void fg_nic_go(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now)
{
    signal_qp(agent, flow, packet, false);
    flow->entry.used = now; /* or a policy would take its own pause for a gap of the flow's */
}

void fg_agent_place_in_nic(fg_node *node)
{
    ((fg_agent *)node)->in_nic = true;
}
