/* What the switch keeps for a balancer: its state, and its flows with their timers and packets.
 *
 * A held packet is admitted to the buffer and counted at its egress port when it arrives, like
 * any other. Only joining the queue is put off, so releasing it never fails for lack of room. */
#include <assert.h>
#include <stdlib.h>

#include "softswitch/core/switch.h"

/* A held packet remembers the queue that it will join in its `time` field, which is free by
 * then. */
typedef union {
    fg_time time;
    struct {
        uint32_t egress, queue_index;
    };
} egress_queue;

/* The table must not evict a flow that holds packets or has a timer set. */
static void pin_if_busy(fg_switch_flow *flow)
{
    flow->entry.pins = flow->held.head || flow->timer.slot;
}

fg_switch_flow *fg_balancer_flow(fg_switch *sw, const fg_transit *transit, fg_time keep)
{
    fg_key key = fg_switch_key(sw, &transit->packet->headers);
    sw->balancer_flows.keep = keep;
    fg_switch_flow *flow =
        sw->balancer_flows.capacity ? fg_table_use(&sw->balancer_flows, &key, transit->now) : NULL;
    sw->stats.table_full += !flow;
    if (flow)
        flow->qp = transit->packet->headers.qp;
    return flow;
}

fg_switch_flow *fg_balancer_find(fg_switch *sw, const fg_key *key)
{
    return sw->balancer_flows.capacity ? fg_table_find(&sw->balancer_flows, key) : NULL;
}

void fg_balancer_wake(fg_switch *sw, fg_switch_flow *flow, fg_time at)
{
    fg_timers_set(&sw->balancer_timers, &flow->timer, at == FG_NEVER ? at : fg_max(at, sw->now));
    pin_if_busy(flow);
    fg_switch_wake(sw, sw->balancer_timers.next);
}

void fg_balancer_advance(fg_switch *sw, fg_time now)
{
    for (fg_timer *timer; (timer = fg_timers_pop(&sw->balancer_timers, now));) {
        fg_switch_flow *flow = FG_CONTAINER(timer, fg_switch_flow, timer);
        if (sw->balancer->wakes)
            sw->balancer->wakes(sw, flow, now);
        /* A timer set for now or earlier would keep this loop running for ever. */
        if (fg_timers_when(&sw->balancer_timers, timer) <= now)
            fg_timers_set(&sw->balancer_timers, timer, now + 1);
        pin_if_busy(flow);
    }
}

bool fg_balancer_hold(fg_switch *sw, const fg_transit *transit, unsigned egress,
                      unsigned queue_index)
{
    if (!fg_buffer_admit(sw, transit, egress, queue_index))
        return false;
    transit->packet->time = (egress_queue){.egress = egress, .queue_index = queue_index}.time;
    sw->ports[egress].held_bytes += transit->packet->length;
    sw->balancer_held_packets++;
    fg_queue_push(&transit->holding_flow->held, transit->packet);
    pin_if_busy(transit->holding_flow);
    return true;
}

void fg_balancer_release(fg_switch *sw, fg_switch_flow *flow)
{
    for (fg_packet *packet; (packet = fg_queue_pop(&flow->held));) {
        egress_queue to = {packet->time};
        fg_switch_port *port = &sw->ports[to.egress];
        assert(sw->balancer_held_packets > 0 && port->held_bytes >= packet->length);
        port->held_bytes -= packet->length;
        sw->balancer_held_packets--;
        bool down = sw->node.ports[to.egress].link.down;
        if (down || port->in_storm >> to.queue_index % FG_PRIORITIES & 1) {
            fg_buffer_release(sw, packet, to.egress, to.queue_index, sw->now);
            fg_node_drop(&sw->node, packet, down ? FG_DROP_LINK_DOWN : FG_DROP_PFC_WATCHDOG);
        } else {
            fg_queues_push(sw, packet, to.egress, to.queue_index, 0);
        }
    }
    pin_if_busy(flow);
}

/* Clears the flows for a change of balancer. Held packets are released, so none is lost. */
static void forget_flows(fg_switch *sw)
{
    for (uint32_t at = 0; at < sw->balancer_flows.count; at++)
        fg_balancer_release(sw, fg_table_at(&sw->balancer_flows, at));
    fg_table_destroy(&sw->balancer_flows);
    fg_timers_destroy(&sw->balancer_timers);
    sw->balancer_flows = (fg_table){0};
}

bool fg_balancer_set(fg_switch *sw, const fg_choice *choice)
{
    const fg_balancer *balancer = choice->algorithm->balancer;
    if (!fg_node_choose(&sw->node, choice))
        return true;
    size_t size = balancer->state_size ? balancer->state_size(sw) : 0;
    void *state = size ? calloc(1, size) : NULL;
    if (size && !state)
        return false;
    forget_flows(sw);
    free(sw->balancer_state);
    sw->balancer_state = state;
    sw->balancer = balancer;
    uint32_t flows = sw->exact_flowlets.capacity;
    if (!balancer->keeps_flows ||
        (fg_timers_init(&sw->balancer_timers, flows) &&
         fg_table_init(&sw->balancer_flows, flows, sizeof(fg_switch_flow), 0)))
        return true;
    forget_flows(sw);
    return false;
}
