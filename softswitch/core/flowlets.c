/* The flowlet table. This is where a flowlet gets its path: see fg_flowlets_route, at the end.
 *
 * A flowlet is a run of one flow's packets with no gap longer than the timeout. Its packets all
 * take one port. After a longer gap a new flowlet begins, and the balancer picks a port for it.
 *
 * The table is either exact, with an entry for each 5-tuple, or hashed as in real switches,
 * where flows that share an entry fill each other's gaps. If the exact table is full, a new flow
 * falls back to ECMP. */
#include <assert.h>
#include <stdlib.h>

#include "softswitch/core/switch.h"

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

/* Flowlets are tracked where the balancer needs them, and always at a flow's first switch, which
 * counts them for the statistics. */
static bool tracks_flowlets(const fg_switch *sw, const fg_transit *transit)
{
    return transit->from_host || (transit->group->count > 1 && fg_switch_remembers_ports(sw));
}

static fg_flowlet *hashed_flowlet(fg_switch *sw, const fg_transit *transit)
{
    /* ECMP uses the top half of the hash. Use the bottom half here, so that the two are
     * independent. */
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

/* This is where the switch measures a gap: a flowlet is active until one exceeds the timeout. */
static bool is_active(const fg_switch *sw, const fg_flowlet *flowlet, fg_time now)
{
    return flowlet->valid && now - flowlet->last_packet_at <= sw->config.timeout;
}

/* Picks a port afresh. The balancer is asked only if there is a choice, and its answer is
 * checked. */
static unsigned pick_port(fg_switch *sw, const fg_transit *transit)
{
    const fg_group *group = transit->group;
    if (group->count == 1)
        return group->ports[0];
    if (transit->required_port)
        return *transit->required_port;
    /* Seed the random choice from the flow and the time, not from earlier choices. Two runs that
     * differ a little then still give most flowlets the same path, and compare with less noise. */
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
    assert(transit->group->count > 0);
    if (!tracks_flowlets(sw, transit))
        return pick_port(sw, transit);
    fg_flowlet *flowlet =
        sw->hashed_flowlets ? hashed_flowlet(sw, transit) : exact_flowlet(sw, transit);
    if (!flowlet) {
        sw->stats.table_full++;
        return fg_hashed_port(transit);
    }

    bool active = is_active(sw, flowlet, transit->now);
    /* Pinning keeps a flow's first port for good. Otherwise only a per-flowlet balancer keeps a
     * port: ECMP and the per-packet balancers are asked again for each packet. */
    bool keeps_port = sw->config.pin ? flowlet->valid : active && sw->balancer->per_flowlet;
    uint32_t owner_hash = (uint32_t)(transit->hash >> 32);
    if (!active) {
        sw->stats.flowlets += transit->from_host && transit->packet->headers.kind == FG_KIND_DATA;
        flowlet->owner_hash = owner_hash;
        flowlet->valid = true;
    }
    flowlet->last_packet_at = transit->now;
    sw->stats.collisions += flowlet->owner_hash != owner_hash;

    if (keeps_port && fg_group_has(transit->group, flowlet->port))
        return flowlet->port;
    /* The entry belongs to another flow, whose port does not lead to this packet's destination. */
    if (keeps_port && flowlet->owner_hash != owner_hash)
        return fg_hashed_port(transit);
    /* The packet needs a new path, which the rest of its flowlet will follow. */
    flowlet->port = (uint16_t)pick_port(sw, transit);
    if (FG_IS_WATCHED(sw, transit) && sw->balancer->per_flowlet && transit->group->count > 1)
        FG_NOTE(sw, transit, "The switch begins a flowlet on port %u, because %s.", flowlet->port,
                active ? "the flow's previous port has failed"
                       : "the flow is new or has been idle for the flowlet timeout");
    return flowlet->port;
}

void fg_flowlets_refresh(fg_switch *sw, const fg_transit *transit)
{
    if (!tracks_flowlets(sw, transit))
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
    /* Do not revive an expired flowlet: the next data packet must still begin a new one. */
    if (is_active(sw, flowlet, transit->now))
        flowlet->last_packet_at = transit->now;
}
