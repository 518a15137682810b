#include "core/switch/balancer.h"

#include <limits.h>

unsigned fg_cheapest_port(fg_switch *sw, const fg_transit *transit, fg_port_cost *cost)
{
    unsigned best = 0, least = UINT_MAX, ties = 0;
    for (unsigned at = 0; at < transit->group->count; at++) {
        unsigned port = transit->group->ports[at], price = cost(sw, transit, port);
        if (price < least) {
            least = price;
            ties = 0;
        }
        if (price == least && fg_random_below(&sw->path_random, ++ties) == 0)
            best = port;
    }
    return best;
}

unsigned fg_random_port(fg_switch *sw, const fg_transit *transit)
{
    return transit->group->ports[fg_random_below(&sw->path_random, transit->group->count)];
}
