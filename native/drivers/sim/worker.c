/* Runs one group of nodes through one window. Start at fg_worker_run, at the end.
 *
 * The wheel holds only the events of this window. Anything later stays in the node's own state
 * (a busy port, a deadline, frames in flight), from which `resume` makes events in a later
 * window. */
#include <assert.h>

#include "native/drivers/sim/state.h"

#define BIT(port) (UINT64_C(1) << (port) % 64)
#define PREFETCH_BATCH 64

FG_ALWAYS_INLINE void add(fg_worker *worker, fg_event event)
{
    if (!fg_wheel_add(&worker->wheel, event))
        worker->out_of_memory = true;
}

/* An event beyond this window is not stored. `resume` recreates it from the node's state. */
FG_ALWAYS_INLINE void schedule(fg_worker *worker, const fg_sim_node *sim_node,
                               enum fg_event_kind kind, unsigned port, fg_time at)
{
    if (at < worker->end)
        add(worker, (fg_event){.at = at, .sim_node = sim_node->index, .port = port, .kind = kind});
    else
        worker->group_due = fg_min(worker->group_due, at);
}

FG_ALWAYS_INLINE void schedule_arrival(fg_worker *worker, fg_event arrival)
{
    fg_prefetch_packet(arrival.packet);
    add(worker, arrival);
}

FG_ALWAYS_INLINE void schedule_or_defer(fg_worker *worker, fg_event arrival)
{
    if (arrival.at < worker->end) {
        schedule_arrival(worker, arrival);
        return;
    }
    fg_sim_node *sim_node = &worker->sim_nodes[arrival.sim_node];
    arrival.packet->time = arrival.at;
    fg_queue_push(&sim_node->link_ends[arrival.port].in_flight, arrival.packet);
    sim_node->ports[arrival.port / 64].has_in_flight |= BIT(arrival.port);
    worker->group_due = fg_min(worker->group_due, arrival.at);
}

FG_ALWAYS_INLINE void send_mail(fg_worker *worker, uint32_t group, fg_event arrival)
{
    assert(arrival.at - worker->now >= worker->sim->lookahead);
    if (!fg_events_append(&worker->outbox[group], arrival))
        worker->out_of_memory = true;
    worker->mail_due = fg_min(worker->mail_due, arrival.at);
}

/* Delivers a frame over a link that takes no time, without an event. */
FG_ALWAYS_INLINE void deliver_now(fg_worker *worker, const fg_link_end *link_end, fg_packet *packet)
{
    fg_sim_node *peer = &worker->sim_nodes[link_end->peer];
    fg_node_receive(peer->node, link_end->peer_port, packet, worker->now);
    if (!peer->needs_service) {
        peer->needs_service = true;
        peer->next_needing_service = worker->needs_service;
        worker->needs_service = peer;
    }
}

FG_ALWAYS_INLINE void send_on_link(fg_worker *worker, fg_sim_node *sim_node, unsigned number,
                                   fg_packet *packet)
{
    fg_node *node = sim_node->node;
    fg_port *port = &node->ports[number];
    fg_link_end *link_end = &sim_node->link_ends[number];
    fg_node_sent(node, number, fg_link_occupy(port, packet->length, worker->now));
    if (link_end->peer == FG_NO_INDEX || fg_link_loses(port, &link_end->random)) {
        fg_pool_give(node->pool, packet);
        return;
    }
    fg_time at = fg_link_arrival(port, worker->now);
    if (at == worker->now && link_end->last_arrival < at) {
        deliver_now(worker, link_end, packet);
        return;
    }
    /* Keep the link's frames in order, even if its delay has just been reduced. */
    link_end->last_arrival = at = fg_max(at, link_end->last_arrival);
    fg_event arrival = {at, packet, link_end->peer, link_end->peer_port, FG_ARRIVAL, 0};
    if (link_end->peer_group == worker->group)
        schedule_or_defer(worker, arrival);
    else
        send_mail(worker, link_end->peer_group, arrival);
}

FG_ALWAYS_INLINE void serve_port(fg_worker *worker, fg_sim_node *sim_node, unsigned port)
{
    fg_node *node = sim_node->node;
    if (node->ports[port].free_at > worker->now) {
        sim_node->ports[port / 64].busy |= BIT(port);
        schedule(worker, sim_node, FG_LINK_FREE, port, node->ports[port].free_at);
        return;
    }
    fg_packet *packet = fg_node_transmit(node, port, worker->now);
    if (packet)
        send_on_link(worker, sim_node, port, packet);
}

/* The first port that is ready and not waiting for its link, or -1. */
FG_ALWAYS_INLINE int next_unserved(const fg_sim_node *sim_node)
{
    const fg_node *node = sim_node->node;
    uint64_t unserved = node->ready[0] & ~sim_node->ports[0].busy;
    if (unserved)
        return __builtin_ctzll(unserved);
    for (unsigned word = 1; __builtin_expect(64 * word < sim_node->port_count, 0); word++)
        if ((unserved = node->ready[word] & ~sim_node->ports[word].busy))
            return (int)(64 * word) + __builtin_ctzll(unserved);
    return -1;
}

/* Only an earlier deadline needs a new event. If it has moved later, the old event finds that
 * out. */
FG_ALWAYS_INLINE void note_deadline(fg_worker *worker, fg_sim_node *sim_node)
{
    if (sim_node->node->deadline < sim_node->wakes_at) {
        sim_node->wakes_at = fg_max(sim_node->node->deadline, worker->now);
        schedule(worker, sim_node, FG_DEADLINE, 0, sim_node->wakes_at);
    }
}

/* Sends all that the node can send now, and then does the same for the nodes that it handed
 * frames. */
FG_ALWAYS_INLINE void serve_ready_ports(fg_worker *worker, fg_sim_node *sim_node)
{
    for (;;) {
        /* Sending on one port can make any other ready. */
        for (int port; (port = next_unserved(sim_node)) >= 0;)
            serve_port(worker, sim_node, (unsigned)port);
        note_deadline(worker, sim_node);
        if (!(sim_node = worker->needs_service))
            return;
        worker->needs_service = sim_node->next_needing_service;
        sim_node->needs_service = false;
    }
}

FG_ALWAYS_INLINE fg_sim_node *handle(fg_worker *worker, const fg_event *event)
{
    fg_sim_node *sim_node = &worker->sim_nodes[event->sim_node];
    fg_node *node = sim_node->node;
    assert(event->at >= worker->now && event->at < worker->end);
    fg_time now = worker->now = event->at;
    if (event->kind == FG_ARRIVAL) {
        fg_node_receive(node, event->port, event->packet, now);
    } else if (event->kind == FG_LINK_FREE) {
        sim_node->ports[event->port / 64].busy &= ~BIT(event->port);
    } else if (sim_node->wakes_at == now) {
        sim_node->wakes_at = FG_NEVER;
        if (node->deadline <= now)
            node->ops->advance(node, now);
    }
    return sim_node;
}

static void schedule_in_flight(fg_worker *worker, fg_sim_node *sim_node, unsigned port)
{
    fg_queue *in_flight = &sim_node->link_ends[port].in_flight;
    while (in_flight->head && in_flight->head->time < worker->end) {
        fg_packet *packet = fg_queue_pop(in_flight);
        schedule_arrival(worker,
                         (fg_event){packet->time, packet, sim_node->index, port, FG_ARRIVAL, 0});
    }
    if (in_flight->head)
        worker->group_due = fg_min(worker->group_due, in_flight->head->time);
    else
        sim_node->ports[port / 64].has_in_flight &= ~BIT(port);
}

/* Schedules the events that the node deferred from earlier windows. */
static void resume(fg_worker *worker, fg_sim_node *sim_node)
{
    fg_node *node = sim_node->node;
    node->pool = worker->pool;
    for (unsigned first = 0; first < sim_node->port_count; first += 64) {
        for (uint64_t left = sim_node->ports[first / 64].has_in_flight; left; left &= left - 1)
            schedule_in_flight(worker, sim_node, first + (unsigned)__builtin_ctzll(left));
        /* A change between runs may have made a port ready. */
        sim_node->ports[first / 64].busy |= node->ready[first / 64];
        for (uint64_t left = sim_node->ports[first / 64].busy; left; left &= left - 1) {
            unsigned port = first + (unsigned)__builtin_ctzll(left);
            schedule(worker, sim_node, FG_LINK_FREE, port,
                     fg_max(node->ports[port].free_at, worker->now));
        }
    }
    sim_node->wakes_at = FG_NEVER;
    note_deadline(worker, sim_node);
}

void fg_worker_read_mail(fg_worker *worker, uint32_t group)
{
    const fg_sim *sim = worker->sim;
    for (uint32_t from = 0; from < sim->worker_count; from++) {
        fg_events *mailbox = &sim->workers[from].mailboxes[sim->unread_mailbox][group];
        for (uint32_t at = 0; at < mailbox->count; at++)
            schedule_or_defer(worker, mailbox->items[at]);
        mailbox->count = 0;
    }
}

bool fg_sim_node_has_new_work(const fg_sim_node *sim_node)
{
    return next_unserved(sim_node) >= 0 || sim_node->node->deadline < sim_node->wakes_at;
}

void fg_worker_begin_window(fg_worker *worker, fg_time start, fg_time end)
{
    worker->now = worker->wheel.start = start;
    worker->end = end;
    worker->outbox =
        worker->mailboxes[worker->sim->unread_mailbox ^ (worker->sim->partition_count == 1)];
    worker->mail_due = FG_NEVER;
}

/* A node with two ports, such as an agent, hands most frames on to the node behind it. */
static void prefetch_batch(const fg_worker *worker, const fg_event *first,
                           fg_packet *const *packets, unsigned count)
{
    const fg_sim_node *sim_node = &worker->sim_nodes[first->sim_node];
    fg_node_prefetch(sim_node->node, first->port, packets, count);
    const fg_link_end *onward =
        sim_node->port_count == 2 ? &sim_node->link_ends[!first->port] : NULL;
    if (onward && onward->peer != FG_NO_INDEX && onward->peer_group == worker->group)
        fg_node_prefetch(worker->sim_nodes[onward->peer].node, onward->peer_port, packets, count);
}

static bool share_a_link(const fg_event *one, const fg_event *other)
{
    return one->sim_node == other->sim_node && one->port == other->port;
}

/* Mail is known before it is delivered, so the state of its flows can be prefetched in batches.
 * It is the wheel's events from `next` on, where each link's frames are consecutive. */
static void prefetch_flows(const fg_worker *worker, uint32_t next)
{
    const fg_events *events = &worker->wheel.events;
    while (next < events->count) {
        const fg_event *first = &events->items[next];
        fg_packet *packets[PREFETCH_BATCH];
        unsigned count = 0, most = (unsigned)fg_min(events->count - next, PREFETCH_BATCH);
        for (; count < most && share_a_link(first, first + count); count++)
            packets[count] = first[count].packet;
        prefetch_batch(worker, first, packets, count);
        next += count;
    }
}

void fg_worker_run(fg_worker *worker, uint32_t number)
{
    fg_node_group *group = &worker->sim->groups[number];
    worker->now = worker->wheel.start;
    worker->group = number;
    worker->group_due = FG_NEVER;

    for (fg_sim_node *sim_node = group->first; sim_node; sim_node = sim_node->next)
        resume(worker, sim_node);
    uint32_t resumed = worker->wheel.events.count;
    fg_worker_read_mail(worker, number);
    prefetch_flows(worker, resumed);
    for (const fg_event *event; (event = fg_wheel_take(&worker->wheel)); worker->events++)
        serve_ready_ports(worker, handle(worker, event));
    group->due = worker->group_due;
    if (worker->now < worker->end)
        worker->latest = fg_max(worker->latest, worker->now);
}
