/* The virtual-time driver.
 *
 * Events are not allocated. Each direction of a link has one for the first of its frames in
 * flight, and one for when it is free again, queued only while its port has more to send. Each
 * node has one for its deadline. */
#include "flowgap/sim.h"

#include <stdlib.h>

#include "core/driver.h"
#include "core/memory.h"
#include "sim/wheel.h"

enum {
    ARRIVAL,
    LINK_FREE,
    DEADLINE
};

typedef struct member member;

typedef struct {
    fg_event arrival, link_free;
    fg_queue in_flight; /* each frame's `time` is when the next one arrives, which spares a read */
    member *from, *to;
    unsigned from_port, to_port;
} wire;

struct member {
    fg_node *node;
    wire *wires; /* one for each port */
    fg_event deadline;
    fg_time wakes_at;
    uint64_t waiting[FG_PORT_WORDS]; /* ports whose `link_free` is queued */
};

struct fg_sim {
    fg_wheel wheel;
    uint64_t random, events;
    unsigned count;
    member members[];
};

static void launch(fg_sim *sim, wire *wire, fg_node *node, unsigned number, fg_packet *packet)
{
    fg_port *port = &node->ports[number];
    fg_node_sent(node, number, fg_link_occupy(port, packet->length, sim->wheel.now));
    if (!wire->to || fg_link_loses(port, &sim->random)) {
        fg_pool_give(node->pool, packet);
        return;
    }
    fg_time arrival = fg_link_arrival(port, sim->wheel.now);
    if (wire->in_flight.head)
        wire->in_flight.tail->time = arrival;
    else
        fg_wheel_add(&sim->wheel, &wire->arrival, arrival);
    fg_queue_push(&wire->in_flight, packet);
}

static void serve_port(fg_sim *sim, member *member, unsigned port)
{
    fg_node *node = member->node;
    wire *wire = &member->wires[port];
    fg_prefetch(wire, sizeof *wire);
    if (node->ports[port].free_at > sim->wheel.now) {
        member->waiting[port / 64] |= UINT64_C(1) << port % 64;
        fg_wheel_add(&sim->wheel, &wire->link_free, node->ports[port].free_at);
        return;
    }
    __builtin_prefetch(wire->in_flight.tail);
    fg_packet *packet = fg_node_transmit(node, port, sim->wheel.now);
    if (packet)
        launch(sim, wire, node, port, packet);
}

/* The first port that is ready and not waiting for its link, or -1. */
static int next_unserved(const member *member)
{
    const fg_node *node = member->node;
    unsigned word = 0;
    do {
        uint64_t unserved = node->ready[word] & ~member->waiting[word];
        if (unserved)
            return (int)(64 * word) + __builtin_ctzll(unserved);
    } while (64 * ++word < node->port_count);
    return -1;
}

/* Does what a node has asked for since it was last looked at. */
static void attend(fg_sim *sim, member *member)
{
    fg_node *node = member->node;
    /* Sending on one port can make any other ready. */
    for (int port; (port = next_unserved(member)) >= 0;)
        serve_port(sim, member, (unsigned)port);
    /* Deadlines move, so they stay in the heap. One that moves later is noticed when it fires. */
    if (node->deadline < member->wakes_at) {
        member->wakes_at = fg_max(node->deadline, sim->wheel.now);
        fg_timers_set(&sim->wheel.distant, &member->deadline.timer, member->wakes_at);
    }
}

/* Returns the node that the event concerned. */
static member *handle(fg_sim *sim, fg_event *event)
{
    fg_time now = sim->wheel.now;
    if (event->kind == ARRIVAL) {
        wire *link = FG_CONTAINER(event, wire, arrival);
        fg_packet *packet = fg_queue_pop(&link->in_flight);
        if (link->in_flight.head) { /* which may be overdue, if the link's delay has shrunk */
            fg_wheel_add(&sim->wheel, event, fg_max(packet->time, now));
            __builtin_prefetch(link->in_flight.head);
            __builtin_prefetch(&link->in_flight.head->headers.dst);
        }
        fg_node_receive(link->to->node, link->to_port, packet, now);
        return link->to;
    }
    if (event->kind == LINK_FREE) {
        wire *link = FG_CONTAINER(event, wire, link_free);
        link->from->waiting[link->from_port / 64] &= ~(UINT64_C(1) << link->from_port % 64);
        return link->from;
    }
    member *due = FG_CONTAINER(event, member, deadline);
    due->wakes_at = FG_NEVER;
    if (due->node->deadline <= now)
        due->node->ops->advance(due->node, now);
    return due;
}

bool fg_sim_run(fg_sim *sim, fg_time until, uint64_t budget)
{
    for (unsigned index = 0; index < sim->count; index++)
        attend(sim, &sim->members[index]);
    for (uint64_t start = sim->events; sim->events - start < budget;) {
        fg_event *event = fg_wheel_take(&sim->wheel, until);
        if (!event) {
            if (until != FG_NEVER)
                sim->wheel.now = fg_max(sim->wheel.now, until);
            break;
        }
        for (fg_event *next; event; event = next, sim->events++) {
            next = event->next;
            __builtin_prefetch(next);
            attend(sim, handle(sim, event));
        }
    }
    return !fg_wheel_is_empty(&sim->wheel);
}

static bool enrol(member *member, fg_node *node)
{
    *member = (struct member){.node = node, .deadline.kind = DEADLINE, .wakes_at = FG_NEVER};
    member->wires = fg_allocate_lines(node->port_count * sizeof *member->wires);
    for (unsigned port = 0; member->wires && port < node->port_count; port++)
        member->wires[port] = (wire){
            .arrival.kind = ARRIVAL,
            .link_free.kind = LINK_FREE,
            .from = member,
            .from_port = port,
        };
    return member->wires != NULL;
}

fg_sim *fg_sim_new(fg_node **nodes, unsigned count, uint64_t seed)
{
    fg_sim *sim = calloc(1, sizeof *sim + count * sizeof(member));
    if (!sim)
        return NULL;
    sim->random = seed;
    sim->count = count;
    if (count)
        fg_ask_for_huge_pages(nodes[0]->pool->memory,
                              nodes[0]->pool->stride * nodes[0]->pool->capacity);
    bool whole = true;
    size_t events = count;
    for (unsigned index = 0; index < count; index++) {
        whole &= enrol(&sim->members[index], nodes[index]);
        events += 2 * nodes[index]->port_count;
    }
    if (whole && fg_timers_init(&sim->wheel.distant, events))
        return sim;
    fg_sim_free(sim);
    return NULL;
}

void fg_sim_free(fg_sim *sim)
{
    for (unsigned index = 0; index < sim->count; index++)
        free(sim->members[index].wires);
    fg_timers_destroy(&sim->wheel.distant);
    free(sim);
}

void fg_sim_connect(fg_sim *sim, unsigned a, unsigned a_port, unsigned b, unsigned b_port)
{
    wire *there = &sim->members[a].wires[a_port], *back = &sim->members[b].wires[b_port];
    there->to = back->from;
    there->to_port = b_port;
    back->to = there->from;
    back->to_port = a_port;
}

fg_time fg_sim_now(const fg_sim *sim)
{
    return sim->wheel.now;
}

uint64_t fg_sim_events(const fg_sim *sim)
{
    return sim->events;
}
