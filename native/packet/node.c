#include <string.h>

#include "native/drivers/driver.h"
#include "native/packet/memory.h"

bool fg_node_init(fg_node *node, const fg_node_ops *ops, fg_pool *pool, unsigned port_count)
{
    *node = (fg_node){.ops = ops, .pool = pool, .port_count = port_count, .deadline = FG_NEVER};
    node->ports = port_count <= FG_MAX_PORTS ? fg_allocate(port_count * sizeof *node->ports) : NULL;
    return node->ports != NULL;
}

void fg_node_free(fg_node *node)
{
    fg_release(node->ports);
    node->ops->destroy(node);
}

bool fg_node_choose(fg_node *node, const fg_choice *choice)
{
    bool changed =
        choice->algorithm != node->choice.algorithm || choice->python != node->choice.python;
    if (changed)
        memset(node->algorithm_counters, 0, sizeof node->algorithm_counters);
    node->choice = *choice;
    return changed;
}

void fg_node_fault(fg_node *node, const char *fault, int64_t value)
{
    if (!node->fault) {
        node->fault = fault;
        node->fault_value = value;
    }
}

void fg_port_set_link(fg_port *port, const fg_link *link)
{
    port->link = *link;
    port->byte_time = link->rate ? 8e9 / (double)link->rate : 0;
    port->byte_ticks = link->rate ? (UINT64_C(8000000000) << FG_TICK_BITS) / link->rate : 0;
}

void fg_node_set_link(fg_node *node, unsigned port, const fg_link *link, fg_time now)
{
    fg_port_set_link(&node->ports[port], link);
    if (node->ops->link_changed)
        node->ops->link_changed(node, port, now);
}

void fg_node_put(fg_node *node, unsigned port, fg_packet *packet, fg_time now)
{
    fg_node_receive(node, port, packet, now);
}

fg_packet *fg_node_take(fg_node *node, unsigned port, fg_time now)
{
    if (!fg_node_is_ready(node, port) || now < node->ports[port].free_at)
        return NULL;
    fg_packet *packet = fg_node_transmit(node, port, now);
    if (packet) {
        packet->time = fg_link_occupy(&node->ports[port], packet->length, now);
        fg_node_sent(node, port, packet->time);
    }
    return packet;
}
