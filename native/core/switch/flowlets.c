/* The flowlet table, which says when a flow may change its port.
 *
 * It is exact, with an entry for each 5-tuple, or hashed as in real switches, where flows that
 * share an entry fill each other's gaps. A packet that the table cannot serve is hashed. */
#include <stdlib.h>

#include "core/switch/balancer.h"

typedef struct {
    fg_entry entry;
    fg_flowlet flowlet;
} exact_entry;

bool fg_flowlets_resize(fg_switch *sw, uint32_t entries)
{
    if (!sw->exact_flowlets.capacity &&
        !fg_table_init(&sw->exact_flowlets, sw->config.max_flows, sizeof(exact_entry), 0))
        return false;
    if (entries == sw->hashed_count)
        return true;
    fg_flowlet *table = entries ? calloc(entries, sizeof *table) : NULL;
    if (entries && !table)
        return false;
    free(sw->hashed_flowlets);
    sw->hashed_flowlets = table;
    sw->hashed_count = entries;
    return true;
}

/* The first switch keeps flowlets under any balancer, to count them. */
static bool keeps_flowlets(const fg_switch *sw, const fg_transit *transit)
{
    return transit->from_host || (transit->group->count > 1 && fg_switch_binds_flows(sw));
}

static fg_flowlet *hashed_flowlet(fg_switch *sw, const fg_transit *transit)
{
    /* The top of the hash picks the ECMP port, so the entry comes from the bottom. */
    return &sw->hashed_flowlets[fg_scale(transit->hash << 32, sw->hashed_count)];
}

static fg_flowlet *exact_flowlet(fg_switch *sw, const fg_transit *transit)
{
    fg_table *table = &sw->exact_flowlets;
    /* A pinned flow is remembered for as long as there is room. */
    table->keep = sw->config.pin && table->count < table->capacity ? FG_NEVER : sw->config.timeout;
    fg_key key = fg_switch_key(sw, &transit->packet->headers);
    exact_entry *found = fg_table_use(table, &key, transit->now);
    return found ? &found->flowlet : NULL;
}

static bool is_alive(const fg_switch *sw, const fg_flowlet *flowlet, fg_time now)
{
    return flowlet->begun && now - flowlet->seen <= sw->config.timeout;
}

static unsigned choose(fg_switch *sw, const fg_transit *transit)
{
    const fg_group *group = transit->group;
    if (group->count == 1)
        return group->ports[0];
    if (transit->bound_to)
        return *transit->bound_to;
    /* A flowlet's luck is its own. Two runs that differ a little then place most flows alike. */
    if (sw->balancer->per_flowlet)
        sw->path_random =
            fg_mix(transit->hash + (uint64_t)(transit->now / (sw->config.timeout + 1)));
    unsigned port = sw->balancer->choose(sw, transit);
    if (port < FG_MAX_PORTS && fg_group_has(group, port))
        return port;
    fg_node_fault(&sw->node, "chose port {}, which is not one of those offered", (int)port);
    return fg_hashed_port(transit);
}

unsigned fg_flowlets_route(fg_switch *sw, const fg_transit *transit)
{
    if (!keeps_flowlets(sw, transit))
        return choose(sw, transit);
    fg_flowlet *flowlet =
        sw->hashed_flowlets ? hashed_flowlet(sw, transit) : exact_flowlet(sw, transit);
    if (!flowlet) {
        sw->stats.table_full++;
        return fg_hashed_port(transit);
    }

    bool alive = is_alive(sw, flowlet, transit->now);
    bool bound = sw->config.pin ? flowlet->begun : alive && sw->balancer->per_flowlet;
    uint32_t owner = (uint32_t)(transit->hash >> 32);
    if (!alive) {
        sw->stats.flowlets += transit->from_host && transit->packet->headers.kind == FG_KIND_DATA;
        flowlet->owner = owner;
        flowlet->begun = true;
    }
    flowlet->seen = transit->now;
    sw->stats.collisions += flowlet->owner != owner;

    if (bound && fg_group_has(transit->group, flowlet->port))
        return flowlet->port;
    if (bound && flowlet->owner != owner) /* the entry's port leads elsewhere */
        return fg_hashed_port(transit);
    return flowlet->port = (uint16_t)choose(sw, transit);
}

void fg_flowlets_refresh(fg_switch *sw, const fg_transit *transit)
{
    if (!keeps_flowlets(sw, transit))
        return;
    fg_flowlet *flowlet;
    if (sw->hashed_flowlets) {
        flowlet = hashed_flowlet(sw, transit);
    } else {
        fg_key key = fg_switch_key(sw, &transit->packet->headers);
        exact_entry *found = fg_table_find(&sw->exact_flowlets, &key);
        if (!found)
            return;
        found->entry.used = transit->now;
        flowlet = &found->flowlet;
    }
    /* A gap that has already passed stays a gap. */
    if (is_alive(sw, flowlet, transit->now))
        flowlet->seen = transit->now;
}
