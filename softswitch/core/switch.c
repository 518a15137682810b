/* The switch as a node: its timers, its links and its settings. */
#include <stdlib.h>

#include "native/packet/memory.h"
#include "softswitch/core/lightning.h"
#include "softswitch/core/responses.h"
#include "softswitch/core/switch.h"

static void advance(fg_node *node, fg_time now)
{
    fg_switch *sw = (fg_switch *)node;
    sw->now = now;
    fg_balancer_advance(sw, now);
    node->deadline = sw->balancer_timers.next;
    for (unsigned at = 0; at < node->port_count; at++) {
        const fg_switch_port *port = &sw->ports[at];
        if (port->pausing && port->pause_refresh_at <= now)
            fg_buffer_send_pauses(sw, at, now);
        else if (port->pausing)
            fg_switch_wake(sw, port->pause_refresh_at);
        if (port->paused | port->in_storm)
            fg_pauses_update(sw, at, now);
    }
}

/* Nanoseconds per byte, derived from the PFC quantum of 64 byte times (IEEE 802.1Qbb). A link
 * with no rate thus gets the rate that PFC assumes for it. */
static double byte_time(const fg_port *port)
{
    return (double)fg_pfc_duration(port, FG_PFC_MAX_QUANTA) / (64.0 * FG_PFC_MAX_QUANTA);
}

static void link_changed(fg_node *node, unsigned port, fg_time now)
{
    fg_switch *sw = (fg_switch *)node;
    sw->now = now;
    sw->ports[port].byte_time = byte_time(&node->ports[port]);
    if (node->ports[port].link.down) {
        fg_queues_drop(sw, port, (1 << FG_PRIORITIES) - 1, FG_DROP_LINK_DOWN, now);
        fg_pauses_clear(sw, port, now);
    }
    fg_routes_follow_link(&sw->routes, node, port);
    /* Repeat our pauses, since the neighbour may have lost them, or may now count quanta at
     * another rate. */
    if (sw->ports[port].pausing)
        node->deadline = sw->ports[port].pause_refresh_at = now;
}

static uint64_t count_held_packets(const fg_node *node)
{
    const fg_switch *sw = (const fg_switch *)node;
    uint64_t packets = sw->balancer_held_packets;
    for (unsigned port = 0; port < node->port_count; port++)
        for (unsigned queue_index = 0; queue_index < FG_QUEUES; queue_index++)
            packets += sw->ports[port].queues[queue_index].packets;
    return packets;
}

static void destroy(fg_node *node)
{
    fg_switch *sw = (fg_switch *)node;
    fg_routes_destroy(&sw->routes);
    fg_table_destroy(&sw->exact_flowlets);
    fg_table_destroy(&sw->response_streams);
    fg_table_destroy(&sw->balancer_flows);
    fg_timers_destroy(&sw->balancer_timers);
    free(sw->hashed_flowlets);
    free(sw->balancer_state);
    fg_lightning_free(sw->lightning);
    fg_release(sw->queue_times);
    fg_release(sw);
}

/* Prefetches the state that most packets touch. */
static void warm(const fg_node *node)
{
    const fg_switch *sw = (const fg_switch *)node;
    fg_prefetch_between(&sw->config, sw->ports);
    for (const fg_switch_port *port = sw->ports; port < sw->ports + node->port_count; port++) {
        fg_prefetch_between(port, &port->held_bytes);
        __builtin_prefetch(&port->queues[port->last_served]);
        __builtin_prefetch(&port->ingress_usage[port->last_served % FG_PRIORITIES]);
    }
}

static const fg_node_ops ops = {
    .warm = warm,
    .prefetch = fg_switch_prefetch,
    .receive = fg_switch_receive,
    .transmit = fg_queues_transmit,
    .advance = advance,
    .link_changed = link_changed,
    .held = count_held_packets,
    .destroy = destroy,
};

fg_switch *fg_switch_new(fg_pool *pool, const fg_directory *directory, uint16_t number,
                         const bool *faces_host, unsigned port_count, uint64_t seed)
{
    fg_switch *sw = fg_allocate(sizeof *sw + port_count * sizeof *sw->ports);
    if (!sw)
        return NULL;
    sw->queue_times = fg_reserve(port_count * FG_QUEUE_BUCKETS * sizeof *sw->queue_times);
    if (!fg_node_init(&sw->node, &ops, pool, port_count) || !sw->queue_times) {
        fg_node_free(&sw->node);
        return NULL;
    }
    sw->directory = directory;
    sw->number = number;
    sw->random = fg_mix(fg_mix(seed) + number);
    sw->own_hash_salt = fg_random(&sw->random);
    sw->path_random = fg_random(&sw->random);
    for (unsigned port = 0, paths = 0; port < port_count; port++) {
        sw->ports[port].faces_host = faces_host[port];
        sw->ports[port].path = faces_host[port] ? FG_NO_PATH : (uint8_t)fg_min(paths++, FG_NO_PATH);
        sw->ports[port].byte_time = byte_time(&sw->node.ports[port]);
        sw->ports[port].queue_times = sw->queue_times + port * FG_QUEUE_BUCKETS;
    }
    return sw;
}

static bool set_lightning(fg_switch *sw, bool on)
{
    if (on)
        return sw->lightning || (sw->lightning = fg_lightning_new(sw->exact_flowlets.capacity));
    fg_lightning_free(sw->lightning);
    sw->lightning = NULL;
    return true;
}

bool fg_switch_configure(fg_switch *sw, const fg_switch_config *config)
{
    sw->config = *config;
    sw->hash_salt = config->shares_hash_seed ? fg_mix(config->hash_seed) : sw->own_hash_salt;
    /* Pinning needs the exact table: flows that shared an entry could not each keep their own
     * port. */
    return fg_flowlets_resize(sw, config->pin ? 0 : config->flowlet_entries) &&
           fg_responses_configure(sw) && fg_balancer_set(sw, &config->balancer) &&
           set_lightning(sw, config->lightning);
}

bool fg_switch_set_routes(fg_switch *sw, const uint32_t *group_of, const uint16_t *sizes,
                          uint32_t group_count, const uint16_t *ports, const fg_reach *reach)
{
    fg_routes routes;
    if (!fg_routes_init(&routes, sw->directory, group_of, sizes, group_count, ports, reach))
        return false;
    fg_routes_follow_links(&routes, &sw->node);
    fg_routes_destroy(&sw->routes);
    sw->routes = routes;
    return true;
}
