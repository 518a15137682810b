/* The egress queues: which is served next, ECN marks and telemetry.
 *
 * A port has a queue for each class and priority, so that a paused priority holds up no other. The
 * control queues go first, in the order of arrival. All others take turns, a packet each. */
#include <math.h>

#include "core/switch/balancer.h"
#include "core/switch/responses.h"
#include "core/telemetry.h"

enum {
    CONTROL_QUEUES = (1 << FG_CLASS_DATA) - 1,
    IN_EACH_CLASS = 1 << FG_CLASS_CONTROL | 1 << FG_CLASS_DATA | 1 << FG_CLASS_ORDINARY,
};

/* What a waiting packet keeps in its `time`. */
typedef union {
    fg_time time;
    struct {
        uint32_t number; /* in the order of arrival, wrapping round */
        fg_place stream; /* 0 for none */
    };
} ticket;

static ticket ticket_of(const fg_packet *packet)
{
    return (ticket){packet->time};
}

static uint32_t servable(const fg_switch_port *port)
{
    return port->waiting & ~(port->paused * (uint32_t)IN_EACH_CLASS);
}

inline void fg_queues_update_ready(fg_switch *sw, unsigned egress)
{
    const fg_switch_port *port = &sw->ports[egress];
    fg_node_set_ready(&sw->node, egress, servable(port) | port->pfc_due);
}

inline void fg_queues_push(fg_switch *sw, fg_packet *packet, unsigned egress, unsigned index,
                           fg_place stream)
{
    fg_switch_port *port = &sw->ports[egress];
    packet->time = (ticket){.number = port->arrivals++, .stream = stream}.time;
    fg_queue_push(&port->queues[index], packet);
    port->waiting |= 1u << index;
    if (servable(port))
        fg_node_set_ready(&sw->node, egress, true);
}

bool fg_queues_add(fg_switch *sw, const fg_transit *transit, unsigned egress, unsigned index)
{
    if (!fg_buffer_charge(sw, transit, egress, index))
        return false;
    fg_place stream = transit->stream ? fg_stream_enters(sw, transit->stream, index) : 0;
    fg_queues_push(sw, transit->packet, egress, index, stream);
    return true;
}

FG_ALWAYS_INLINE fg_packet *take(fg_switch *sw, unsigned egress, unsigned index, fg_time now)
{
    fg_switch_port *port = &sw->ports[egress];
    fg_packet *packet = fg_queue_pop(&port->queues[index]);
    port->waiting &= ~((uint32_t)!port->queues[index].head << index);
    fg_buffer_discharge(sw, packet, egress, index, now);
    if (ticket_of(packet).stream) {
        fg_time arrives =
            now + (fg_time)(packet->length * port->byte_time) + sw->node.ports[egress].link.delay;
        fg_stream_leaves(sw, ticket_of(packet).stream, index, arrives);
    }
    return packet;
}

/* RED on the queue that the packet leaves behind, as DCQCN asks. */
static void mark(fg_switch *sw, const fg_switch_port *port, fg_packet *packet, uint64_t behind)
{
    const fg_switch_config *config = &sw->config;
    if (config->ecn_rate) /* the queue that would take as long to send at that rate */
        behind = (uint64_t)fmin(
            (double)behind * port->byte_time * (double)config->ecn_rate / 8e9 + 0.5, 0x1p63);
    if (behind <= config->ecn_min)
        return;
    if (behind <= config->ecn_max &&
        fg_random_unit(&sw->random) * (double)(config->ecn_max - config->ecn_min) >=
            config->ecn_probability * (double)(behind - config->ecn_min))
        return;
    sw->stats.ecn_marks += fg_mark_congested(packet);
}

/* Of the queues with a bit in `among`, the one whose head came first. */
static unsigned longest_waiting(const fg_switch_port *port, uint32_t among)
{
    unsigned best = (unsigned)__builtin_ctz(among);
    while (among &= among - 1) {
        unsigned other = (unsigned)__builtin_ctz(among);
        if ((int32_t)(ticket_of(port->queues[other].head).number -
                      ticket_of(port->queues[best].head).number) < 0)
            best = other;
    }
    return best;
}

static fg_packet *take_in_turn(fg_switch *sw, unsigned egress, uint32_t among, fg_time now)
{
    fg_switch_port *port = &sw->ports[egress];
    uint32_t later = among & ~1u << port->last_served;
    unsigned index = port->last_served = (uint8_t)__builtin_ctz(later ? later : among);
    fg_packet *packet = take(sw, egress, index, now);
    const fg_queue *queue = &port->queues[index];
    if (queue->head) /* a packet that has had to wait is out of the cache */
        fg_prefetch_packet(queue->head);
    bool data = packet->headers.kind == FG_KIND_DATA;
    port->stats.data_packets += data;
    port->stats.data_bytes += data ? packet->length : 0;
    mark(sw, port, packet, queue->bytes);
    const fg_port *wire = &sw->node.ports[egress];
    fg_telemetry_stamp(packet, wire->link.rate, now, wire->bytes, queue->bytes);
    if (sw->balancer->departs)
        sw->balancer->departs(sw, egress, packet, now);
    return packet;
}

/* PFC frames are made as they leave, so they pass every queue and tell the latest state. */
fg_packet *fg_queues_transmit(fg_node *node, unsigned egress, fg_time now)
{
    fg_switch *sw = (fg_switch *)node;
    fg_switch_port *port = &sw->ports[egress];
    uint32_t among = servable(port);
    sw->now = now;
    fg_packet *packet = port->pfc_due ? fg_node_make(node) : NULL;
    if (packet) {
        fg_pfc_build(packet, port->pfc_due, port->pausing);
        port->pfc_due = 0;
    } else if (among & CONTROL_QUEUES) {
        packet = take(sw, egress, longest_waiting(port, among & CONTROL_QUEUES), now);
    } else if (among) {
        packet = take_in_turn(sw, egress, among, now);
    }
    fg_queues_update_ready(sw, egress);
    return packet;
}

void fg_queues_drop(fg_switch *sw, unsigned egress, unsigned priorities, enum fg_drop reason,
                    fg_time now)
{
    for (uint32_t among; (among = sw->ports[egress].waiting & priorities * IN_EACH_CLASS);)
        fg_node_drop(&sw->node, take(sw, egress, (unsigned)__builtin_ctz(among), now), reason);
}
