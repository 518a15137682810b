/* What a driver uses to run a node and to emulate its links. */
#pragma once
#include "native/packet/node.h"
#include "native/packet/util.h"

/* Begins a record, and returns where its `stored` bytes go; NULL if there is no room. */
uint8_t *fg_tap_append(fg_tap *tap, fg_time time, uint32_t stored, uint32_t length);
/* Records a frame. A payload that was left out is written as zeros, under a valid ICRC. */
void fg_tap_record(fg_tap *tap, const fg_packet *packet, fg_time time);

static inline void fg_node_prefetch(const fg_node *node, unsigned port, fg_packet *const *packets,
                                    unsigned count)
{
    if (node->ops->prefetch)
        node->ops->prefetch(node, port, packets, count);
}

static inline void fg_node_receive(fg_node *node, unsigned port, fg_packet *packet, fg_time now)
{
    node->counters.received++;
    node->ops->receive(node, port, packet, now);
}

/* Asks a ready port for its next packet. Without one, the port is no longer ready. */
static inline fg_packet *fg_node_transmit(fg_node *node, unsigned port, fg_time now)
{
    fg_packet *packet = node->ops->transmit(node, port, now);
    if (!packet) {
        fg_node_set_ready(node, port, false);
        return NULL;
    }
    fg_port *out = &node->ports[port];
    node->counters.sent++;
    out->packets++;
    out->bytes += packet->length;
    if (out->tap)
        fg_tap_record(out->tap, packet, now);
    return packet;
}

static inline void fg_node_sent(fg_node *node, unsigned port, fg_time left)
{
    if (node->ops->sent)
        node->ops->sent(node, port, left);
}

void fg_port_set_link(fg_port *port, const fg_link *link);

/* Starts a frame on the link, at `free_at` or later, and returns when it ends. Frames sent back
 * to back carry the rounding over, so the rate is exact. */
static inline fg_time fg_link_occupy(fg_port *port, uint32_t length, fg_time start)
{
    const uint64_t fraction_mask = (UINT64_C(1) << FG_TICK_BITS) - 1;
    uint64_t rounding = fraction_mask - port->early * (start == port->free_at);
    unsigned __int128 ticks = (unsigned __int128)length * port->byte_ticks + rounding;
    port->early = fraction_mask - ((uint64_t)ticks & fraction_mask);
    return port->free_at = start + (fg_time)(ticks >> FG_TICK_BITS);
}

/* When the frame that the link took last, at `start`, reaches the far end. */
static inline fg_time fg_link_arrival(const fg_port *port, fg_time start)
{
    return (port->link.cut_through ? start : port->free_at) + port->link.delay;
}

/* Decides whether the link loses a frame, and counts it. */
static inline bool fg_link_loses(fg_port *port, uint64_t *random)
{
    bool lost =
        port->link.down || (port->link.loss > 0 && fg_random_unit(random) < port->link.loss);
    if (lost)
        port->lost++;
    return lost;
}
