/* The buffer that the queues share, and the pauses that keep it from overflowing.
 *
 * A lossy queue may grow until it is as large as the buffer's free part (a dynamic threshold), so
 * one congested port leaves half for the others. Under PFC, RoCEv2 is charged to its ingress and
 * priority instead. A priority over its share is paused, and what is still on its way lands in its
 * headroom, which is set aside on top of the buffer. So is the start of each control queue. */
#include "core/histogram.h"
#include "core/switch/switch.h"

enum {
    RESUME_MARGIN = 3072, /* so that pause and resume do not alternate with each packet */
    /* The frame that trips the pause, the one ahead of the pause and the neighbour's last. */
    HEADROOM_FRAMES = 3,
};

/* A queue counts its bytes in 32 bits, and headroom has no other bound. */
#define MAX_QUEUE_BYTES (UINT32_MAX / 2)

static uint64_t free_bytes(const fg_switch *sw)
{
    return sw->config.buffer > sw->shared_bytes ? sw->config.buffer - sw->shared_bytes : 0;
}

static bool is_over_share(const fg_switch *sw, const fg_share *share, uint64_t margin)
{
    return share->in_headroom ||
           (double)(share->held + margin) > sw->config.pfc_alpha * (double)free_bytes(sw);
}

static double headroom(const fg_switch *sw, unsigned ingress)
{
    fg_time reaction = 2 * sw->node.ports[ingress].link.delay + sw->config.extra_headroom;
    return (double)reaction / sw->ports[ingress].byte_time + HEADROOM_FRAMES * FG_FRAME_ROOM;
}

static void announce(fg_switch *sw, unsigned ingress, unsigned priorities)
{
    sw->ports[ingress].pfc_due |= priorities;
    fg_node_set_ready(&sw->node, ingress, true);
}

void fg_buffer_send_pauses(fg_switch *sw, unsigned ingress, fg_time now)
{
    fg_switch_port *port = &sw->ports[ingress];
    announce(sw, ingress, port->pausing);
    fg_time lasts = fg_pfc_duration(&sw->node.ports[ingress], FG_PFC_MAX_QUANTA);
    port->refresh_at = now + fg_max(lasts / 2, 1);
    fg_switch_wake(sw, port->refresh_at);
}

static bool charge_ingress(fg_switch *sw, unsigned ingress, unsigned priority, uint32_t bytes,
                           fg_time now)
{
    fg_switch_port *port = &sw->ports[ingress];
    fg_share *share = &port->shares[priority];
    bool pausing = port->pausing >> priority & 1;
    if (!pausing && bytes <= free_bytes(sw))
        sw->shared_bytes += bytes;
    else if ((double)(share->in_headroom + bytes) <= headroom(sw, ingress))
        share->in_headroom += bytes;
    else if (share->held + bytes <= free_bytes(sw)) /* a neighbour that is late, or ignores PFC */
        sw->shared_bytes += bytes;
    else
        return false;
    share->held += bytes;
    if (!pausing && is_over_share(sw, share, 0)) {
        port->stats.pfc_pauses++;
        sw->stats.pfc_pauses++;
        port->pausing |= 1u << priority;
        fg_buffer_send_pauses(sw, ingress, now);
    }
    return true;
}

static inline void change_queue(fg_switch_port *port, int64_t bytes, fg_time now)
{
    uint64_t queued = port->stats.queued_bytes;
    if (queued && now > port->queue_changed)
        port->queue_times[fg_histogram_bucket((int64_t)queued, FG_QUEUE_BITS)] +=
            (uint64_t)(now - port->queue_changed);
    port->queue_changed = now;
    port->stats.queued_bytes = queued + (uint64_t)bytes;
}

bool fg_buffer_charge_shared(fg_switch *sw, const fg_transit *transit, unsigned egress,
                             unsigned index)
{
    fg_packet *packet = transit->packet;
    const fg_queue *queue = &sw->ports[egress].queues[index];
    bool control = index < FG_CLASS_DATA;
    if (sw->config.pfc && index < FG_CLASS_ORDINARY && transit->ingress != FG_NO_INGRESS) {
        if (queue->bytes > MAX_QUEUE_BYTES ||
            !charge_ingress(sw, transit->ingress, index % FG_PRIORITIES, packet->length,
                            transit->now))
            return false;
        packet->ingress = transit->ingress;
    } else {
        uint64_t ahead =
            transit->tag.flags & FG_TAG_FIRST ? 0 : queue->bytes + sw->ports[egress].held_bytes;
        if (control || ahead + packet->length > free_bytes(sw))
            return false;
        sw->shared_bytes += packet->length;
        packet->ingress = FG_NO_INGRESS;
    }
    change_queue(&sw->ports[egress], packet->length, transit->now);
    sw->stats.buffered_bytes += packet->length;
    if (sw->stats.buffered_bytes > sw->stats.peak_buffered_bytes)
        sw->stats.peak_buffered_bytes = sw->stats.buffered_bytes;
    return true;
}

void fg_buffer_discharge_shared(fg_switch *sw, const fg_packet *packet, unsigned egress,
                                unsigned index, fg_time now)
{
    change_queue(&sw->ports[egress], -(int64_t)packet->length, now);
    sw->stats.buffered_bytes -= packet->length;
    if (packet->ingress == FG_NO_INGRESS) {
        sw->shared_bytes -= packet->length;
        return;
    }
    unsigned priority = index % FG_PRIORITIES;
    fg_switch_port *port = &sw->ports[packet->ingress];
    fg_share *share = &port->shares[priority];
    uint64_t from_headroom = (uint64_t)fg_min((int64_t)share->in_headroom, packet->length);
    share->in_headroom -= from_headroom;
    sw->shared_bytes -= packet->length - from_headroom;
    share->held -= packet->length;
    if (port->pausing >> priority & 1 &&
        (!share->held || !is_over_share(sw, share, RESUME_MARGIN))) {
        port->pausing &= ~(1u << priority);
        announce(sw, packet->ingress, 1u << priority);
    }
}
