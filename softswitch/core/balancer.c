/* Functions that balancers share: picking ports, source routing and messages between leaves. */
#include "softswitch/core/switch.h"

#include <limits.h>

enum {
    /* The DSCP of CNPs, so that a pause of data does not delay a message. */
    MESSAGE_DSCP = 48,
};

unsigned fg_cheapest_port(fg_switch *sw, const fg_transit *transit, fg_port_cost *cost)
{
    unsigned best = 0, least = UINT_MAX, ties = 0;
    for (unsigned at = 0; at < transit->group->count; at++) {
        unsigned port = transit->group->ports[at], port_cost = cost(sw, transit, port);
        if (port_cost < least) {
            least = port_cost;
            ties = 0;
        }
        if (port_cost == least && fg_random_below(&sw->path_random, ++ties) == 0)
            best = port;
    }
    FG_NOTE(sw, transit,
            "The switch picks port %u, which has the least cost on the balancer's scale: %u. That "
            "is the cost of %u of the %u next hops.",
            best, least, ties, transit->group->count);
    return best;
}

unsigned fg_random_port(fg_switch *sw, const fg_transit *transit)
{
    return transit->group->ports[fg_random_below(&sw->path_random, transit->group->count)];
}

fg_reach fg_reach_of(const fg_switch *sw, const fg_transit *transit)
{
    const fg_group *group = transit->group;
    fg_reach reach = sw->routes.reach[transit->destination->leaf];
    reach.paths = (uint16_t)fg_max(reach.paths, group->count);
    /* Where the routes give no figure, assume a two-tier leaf-spine. */
    if (!reach.hops)
        reach.hops = 2;
    if (!reach.rtt)
        reach.rtt = 2 * reach.hops * sw->node.ports[group->ports[0]].link.delay;
    return reach;
}

/* A path's number has one digit for each hop, in a mixed radix. This switch uses the leading
 * digit. The next switch has fewer `paths`, so its modulo removes that digit. */
unsigned fg_port_of_path(const fg_switch *sw, const fg_transit *transit, unsigned path)
{
    unsigned paths = fg_reach_of(sw, transit).paths;
    return transit->group->ports[path % paths * transit->group->count / paths];
}

void fg_balancer_reply(fg_switch *sw, const fg_transit *transit, fg_tag tag)
{
    tag.flags = FG_TAG_MESSAGE;
    fg_switch_send_back(sw, transit, transit->packet->headers.source_port, 0, MESSAGE_DSCP, tag);
}

void fg_balancer_deliver(fg_switch *sw, const fg_transit *message)
{
    fg_key reverse = fg_switch_key(sw, &message->packet->headers);
    if (sw->balancer->hears)
        sw->balancer->hears(sw, &(fg_key){reverse.dst, reverse.src, reverse.id}, message);
}

bool fg_journal_has_transit(const fg_node *node, const fg_transit *transit)
{
    return fg_journal_has_packet(node, transit->packet);
}

bool fg_journal_has_switch_flow(const fg_node *node, const fg_switch_flow *flow)
{
    return fg_journal_has_qp(node, &flow->entry.key.src, &flow->entry.key.dst, flow->qp);
}
