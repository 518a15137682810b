/* The egress queues and the buffer that they share.
 *
 * A lossy queue may grow until it is as large as the buffer's free part (a dynamic threshold), so
 * one congested port leaves half for the others. Under PFC, data is charged to its ingress
 * instead. An ingress over its share is paused, and what is still on its way lands in headroom,
 * which is set aside on top of the buffer. */
#include "core/pfc.h"
#include "core/switch/balancer.h"

enum {
    NO_INGRESS = FG_MAX_PORTS,
    CONTROL_PACKETS = 4096,
    RESUME_MARGIN = 3072, /* so that pause and resume do not alternate with each packet */
    /* The frame that trips the pause, the one ahead of the pause and the neighbour's last. */
    HEADROOM_FRAMES = 3,
};

/* A queue counts its bytes in 32 bits, and headroom has no other bound. */
#define MAX_QUEUE_BYTES (UINT32_MAX / 2)

static bool has_work(const fg_switch_port *port)
{
    return port->queues[FG_CLASS_CONTROL].head || port->queues[FG_CLASS_ORDINARY].head ||
           (port->queues[FG_CLASS_DATA].head && !port->paused_until) || port->pfc_due;
}

static void update_ready(fg_switch *sw, unsigned port)
{
    fg_node_set_ready(&sw->node, port, has_work(&sw->ports[port]));
}

static uint64_t free_bytes(const fg_switch *sw)
{
    return sw->config.buffer > sw->shared_bytes ? sw->config.buffer - sw->shared_bytes : 0;
}

static bool is_over_share(const fg_switch *sw, const fg_switch_port *ingress, uint64_t margin)
{
    return ingress->in_headroom ||
           (double)(ingress->held + margin) > sw->config.pfc_alpha * (double)free_bytes(sw);
}

static double headroom(const fg_switch *sw, unsigned ingress)
{
    fg_time reaction = 2 * sw->node.ports[ingress].link.delay + sw->config.extra_headroom;
    return (double)reaction / sw->ports[ingress].byte_time + HEADROOM_FRAMES * FG_FRAME_ROOM;
}

static void announce(fg_switch *sw, unsigned ingress, bool pausing, fg_time now)
{
    fg_switch_port *port = &sw->ports[ingress];
    port->pausing = pausing;
    port->pfc_due = true;
    fg_node_set_ready(&sw->node, ingress, true);
    if (pausing) {
        fg_time lasts = fg_pfc_duration(&sw->node.ports[ingress], FG_PFC_MAX_QUANTA);
        port->refresh_at = now + fg_max(lasts / 2, 1);
        sw->node.deadline = fg_min(sw->node.deadline, port->refresh_at);
    }
}

static bool charge_ingress(fg_switch *sw, unsigned ingress, uint32_t bytes, fg_time now)
{
    fg_switch_port *port = &sw->ports[ingress];
    if (!port->pausing && bytes <= free_bytes(sw))
        sw->shared_bytes += bytes;
    else if ((double)(port->in_headroom + bytes) <= headroom(sw, ingress))
        port->in_headroom += bytes;
    else if (port->held + bytes <= free_bytes(sw)) /* a neighbour that is late, or ignores PFC */
        sw->shared_bytes += bytes;
    else
        return false;
    port->held += bytes;
    if (!port->pausing && is_over_share(sw, port, 0)) {
        port->stats.pfc_pauses++;
        sw->stats.pfc_pauses++;
        announce(sw, ingress, true, now);
    }
    return true;
}

static void discharge(fg_switch *sw, const fg_packet *packet)
{
    sw->stats.buffered_bytes -= packet->length;
    if (packet->ingress == NO_INGRESS) {
        sw->shared_bytes -= packet->length;
        return;
    }
    fg_switch_port *port = &sw->ports[packet->ingress];
    uint64_t from_headroom = (uint64_t)fg_min((int64_t)port->in_headroom, packet->length);
    port->in_headroom -= from_headroom;
    sw->shared_bytes -= packet->length - from_headroom;
    port->held -= packet->length;
    if (port->pausing && (!port->held || !is_over_share(sw, port, RESUME_MARGIN)))
        announce(sw, packet->ingress, false, 0);
}

bool fg_queues_add(fg_switch *sw, unsigned ingress, unsigned egress, const fg_transit *transit)
{
    fg_packet *packet = transit->packet;
    bool data = packet->headers.kind == FG_KIND_DATA;
    fg_queue *queue = &sw->ports[egress].queues[data ? FG_CLASS_DATA : FG_CLASS_ORDINARY];
    if (data && sw->config.pfc) {
        if (queue->bytes > MAX_QUEUE_BYTES ||
            !charge_ingress(sw, ingress, packet->length, transit->now))
            return false;
        packet->ingress = (uint16_t)ingress;
    } else {
        uint64_t ahead = transit->tag.flags & FG_TAG_FIRST ? 0 : queue->bytes;
        if (ahead + packet->length > free_bytes(sw))
            return false;
        sw->shared_bytes += packet->length;
        packet->ingress = NO_INGRESS;
    }
    sw->stats.buffered_bytes += packet->length;
    if (sw->stats.buffered_bytes > sw->stats.peak_buffered_bytes)
        sw->stats.peak_buffered_bytes = sw->stats.buffered_bytes;
    fg_queue_push(queue, packet);
    if (!data || !sw->ports[egress].paused_until)
        fg_node_set_ready(&sw->node, egress, true);
    return true;
}

bool fg_queues_add_control(fg_switch *sw, unsigned egress, fg_packet *packet)
{
    fg_queue *queue = &sw->ports[egress].queues[FG_CLASS_CONTROL];
    if (queue->packets == CONTROL_PACKETS) {
        fg_node_drop(&sw->node, packet, FG_DROP_QUEUE_FULL);
        return false;
    }
    fg_queue_push(queue, packet);
    fg_node_set_ready(&sw->node, egress, true);
    return true;
}

/* RED on the queue that the packet leaves behind, as DCQCN asks. */
static void mark(fg_switch *sw, fg_packet *packet, uint64_t behind)
{
    const fg_switch_config *config = &sw->config;
    if (behind <= config->ecn_min)
        return;
    if (behind <= config->ecn_max &&
        fg_random_unit(&sw->random) * (double)(config->ecn_max - config->ecn_min) >=
            config->ecn_probability * (double)(behind - config->ecn_min))
        return;
    sw->stats.ecn_marks += fg_mark_congested(packet);
}

static fg_packet *take_buffered(fg_switch *sw, unsigned egress, fg_time now)
{
    fg_switch_port *port = &sw->ports[egress];
    bool data = port->queues[FG_CLASS_DATA].head && !port->paused_until &&
                !(port->ordinary_next && port->queues[FG_CLASS_ORDINARY].head);
    fg_queue *queue = &port->queues[data ? FG_CLASS_DATA : FG_CLASS_ORDINARY];
    fg_packet *packet = fg_queue_pop(queue);
    if (!packet)
        return NULL;
    __builtin_prefetch(queue->head); /* a packet that has had to wait is out of the cache */
    port->ordinary_next = data;
    port->stats.data_packets += data;
    port->stats.data_bytes += data ? packet->length : 0;
    discharge(sw, packet);
    mark(sw, packet, queue->bytes);
    if (sw->balancer->departs)
        sw->balancer->departs(sw, egress, packet, now);
    return packet;
}

/* PFC frames are made as they leave, so they pass every queue and tell the latest state. */
fg_packet *fg_queues_transmit(fg_node *node, unsigned egress, fg_time now)
{
    fg_switch *sw = (fg_switch *)node;
    fg_switch_port *port = &sw->ports[egress];
    fg_packet *packet = port->pfc_due ? fg_node_make(node) : NULL;
    if (packet) {
        fg_pfc_build(packet, 1u << sw->config.pfc_priority, port->pausing ? ~0u : 0);
        port->pfc_due = false;
    } else if (!(packet = fg_queue_pop(&port->queues[FG_CLASS_CONTROL]))) {
        packet = take_buffered(sw, egress, now);
    }
    update_ready(sw, egress);
    return packet;
}

static void watch_pause(fg_switch *sw, unsigned egress, fg_time now)
{
    fg_switch_port *port = &sw->ports[egress];
    if (port->paused_until <= now)
        port->paused_until = 0;
    else
        sw->node.deadline = fg_min(sw->node.deadline, port->paused_until);
    update_ready(sw, egress);
}

void fg_queues_obey(fg_switch *sw, unsigned port, const fg_packet *pfc, fg_time now)
{
    fg_pauses pauses;
    pauses.until[sw->config.pfc_priority] = sw->ports[port].paused_until;
    fg_pfc_obey(pfc, &sw->node.ports[port], now, &pauses);
    sw->ports[port].paused_until = pauses.until[sw->config.pfc_priority];
    watch_pause(sw, port, now);
}

void fg_queues_advance(fg_node *node, fg_time now)
{
    fg_switch *sw = (fg_switch *)node;
    node->deadline = FG_NEVER;
    for (unsigned at = 0; at < node->port_count; at++) {
        const fg_switch_port *port = &sw->ports[at];
        if (port->pausing && port->refresh_at <= now)
            announce(sw, at, true, now);
        else if (port->pausing)
            node->deadline = fg_min(node->deadline, port->refresh_at);
        watch_pause(sw, at, now);
    }
}

void fg_queues_flush(fg_switch *sw, unsigned egress)
{
    fg_switch_port *port = &sw->ports[egress];
    for (unsigned class = 0; class < FG_CLASSES; class++) {
        for (fg_packet *packet; (packet = fg_queue_pop(&port->queues[class]));) {
            if (class != FG_CLASS_CONTROL)
                discharge(sw, packet);
            fg_node_drop(&sw->node, packet, FG_DROP_LINK_DOWN);
        }
    }
    port->paused_until = 0;
    update_ready(sw, egress);
}
