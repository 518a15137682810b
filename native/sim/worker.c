/* Runs a group of nodes through a window. */
#include "sim/state.h"

#define BIT(port) (UINT64_C(1) << (port) % 64)
#define PREFETCH_BATCH 64

FG_ALWAYS_INLINE void add(fg_worker *worker, fg_event event)
{
    if (!fg_wheel_add(&worker->wheel, event))
        worker->out_of_memory = true;
}

/* What is due in a later window is not kept as an event: `resume` finds it in the member. */
FG_ALWAYS_INLINE void schedule(fg_worker *worker, const fg_member *member, enum fg_event_kind kind,
                               unsigned port, fg_time at)
{
    if (at < worker->end)
        add(worker, (fg_event){.at = at, .member = member->index, .port = port, .kind = kind});
    else
        worker->group_due = fg_min(worker->group_due, at);
}

FG_ALWAYS_INLINE void schedule_arrival(fg_worker *worker, fg_event arrival)
{
    fg_prefetch_packet(arrival.packet);
    add(worker, arrival);
}

FG_ALWAYS_INLINE void schedule_or_put_off(fg_worker *worker, fg_event arrival)
{
    if (arrival.at < worker->end) {
        schedule_arrival(worker, arrival);
        return;
    }
    fg_member *member = &worker->members[arrival.member];
    arrival.packet->time = arrival.at;
    fg_queue_push(&member->wires[arrival.port].coming, arrival.packet);
    member->ports[arrival.port / 64].has_coming |= BIT(arrival.port);
    worker->group_due = fg_min(worker->group_due, arrival.at);
}

FG_ALWAYS_INLINE void mail(fg_worker *worker, uint32_t group, fg_event arrival)
{
    if (!fg_events_append(&worker->outbox[group], arrival))
        worker->out_of_memory = true;
    worker->mail_due = fg_min(worker->mail_due, arrival.at);
}

FG_ALWAYS_INLINE void hand_over(fg_worker *worker, const fg_wire *wire, fg_packet *packet)
{
    fg_member *peer = &worker->members[wire->peer];
    fg_node_receive(peer->node, wire->peer_port, packet, worker->now);
    if (!peer->unattended) {
        peer->unattended = true;
        peer->next_unattended = worker->unattended;
        worker->unattended = peer;
    }
}

FG_ALWAYS_INLINE void launch(fg_worker *worker, fg_member *member, unsigned number,
                             fg_packet *packet)
{
    fg_node *node = member->node;
    fg_port *port = &node->ports[number];
    fg_wire *wire = &member->wires[number];
    fg_node_sent(node, number, fg_link_occupy(port, packet->length, worker->now));
    if (wire->peer == FG_NOBODY || fg_link_loses(port, &wire->random)) {
        fg_pool_give(node->pool, packet);
        return;
    }
    fg_time at = fg_link_arrival(port, worker->now);
    if (at == worker->now && wire->last_due < at) {
        hand_over(worker, wire, packet);
        return;
    }
    wire->last_due = at = fg_max(at, wire->last_due); /* the link's delay may have shrunk */
    fg_event arrival = {at, packet, wire->peer, wire->peer_port, FG_ARRIVAL, 0};
    if (wire->peer_group == worker->group)
        schedule_or_put_off(worker, arrival);
    else
        mail(worker, wire->peer_group, arrival);
}

FG_ALWAYS_INLINE void serve_port(fg_worker *worker, fg_member *member, unsigned port)
{
    fg_node *node = member->node;
    if (node->ports[port].free_at > worker->now) {
        member->ports[port / 64].busy |= BIT(port);
        schedule(worker, member, FG_LINK_FREE, port, node->ports[port].free_at);
        return;
    }
    fg_packet *packet = fg_node_transmit(node, port, worker->now);
    if (packet)
        launch(worker, member, port, packet);
}

/* The first port that is ready and not waiting for its link, or -1. */
FG_ALWAYS_INLINE int next_unserved(const fg_member *member)
{
    const fg_node *node = member->node;
    uint64_t unserved = node->ready[0] & ~member->ports[0].busy;
    if (unserved)
        return __builtin_ctzll(unserved);
    for (unsigned word = 1; __builtin_expect(64 * word < member->port_count, 0); word++)
        if ((unserved = node->ready[word] & ~member->ports[word].busy))
            return (int)(64 * word) + __builtin_ctzll(unserved);
    return -1;
}

/* A deadline that moves later is noticed when its event comes. */
FG_ALWAYS_INLINE void note_deadline(fg_worker *worker, fg_member *member)
{
    if (member->node->deadline < member->wakes_at) {
        member->wakes_at = fg_max(member->node->deadline, worker->now);
        schedule(worker, member, FG_DEADLINE, 0, member->wakes_at);
    }
}

FG_ALWAYS_INLINE void attend(fg_worker *worker, fg_member *member)
{
    for (;;) {
        /* Sending on one port can make any other ready. */
        for (int port; (port = next_unserved(member)) >= 0;)
            serve_port(worker, member, (unsigned)port);
        note_deadline(worker, member);
        if (!(member = worker->unattended))
            return;
        worker->unattended = member->next_unattended;
        member->unattended = false;
    }
}

FG_ALWAYS_INLINE fg_member *handle(fg_worker *worker, const fg_event *event)
{
    fg_member *member = &worker->members[event->member];
    fg_node *node = member->node;
    fg_time now = worker->now = event->at;
    if (event->kind == FG_ARRIVAL) {
        fg_node_receive(node, event->port, event->packet, now);
    } else if (event->kind == FG_LINK_FREE) {
        member->ports[event->port / 64].busy &= ~BIT(event->port);
    } else if (member->wakes_at == now) {
        member->wakes_at = FG_NEVER;
        if (node->deadline <= now)
            node->ops->advance(node, now);
    }
    return member;
}

static void schedule_coming(fg_worker *worker, fg_member *member, unsigned port)
{
    fg_queue *coming = &member->wires[port].coming;
    while (coming->head && coming->head->time < worker->end) {
        fg_packet *packet = fg_queue_pop(coming);
        schedule_arrival(worker,
                         (fg_event){packet->time, packet, member->index, port, FG_ARRIVAL, 0});
    }
    if (coming->head)
        worker->group_due = fg_min(worker->group_due, coming->head->time);
    else
        member->ports[port / 64].has_coming &= ~BIT(port);
}

/* Makes events of what the member has put off. */
static void resume(fg_worker *worker, fg_member *member)
{
    fg_node *node = member->node;
    node->pool = worker->pool;
    for (unsigned first = 0; first < member->port_count; first += 64) {
        for (uint64_t left = member->ports[first / 64].has_coming; left; left &= left - 1)
            schedule_coming(worker, member, first + (unsigned)__builtin_ctzll(left));
        member->ports[first / 64].busy |= node->ready[first / 64]; /* if changed between runs */
        for (uint64_t left = member->ports[first / 64].busy; left; left &= left - 1) {
            unsigned port = first + (unsigned)__builtin_ctzll(left);
            schedule(worker, member, FG_LINK_FREE, port,
                     fg_max(node->ports[port].free_at, worker->now));
        }
    }
    member->wakes_at = FG_NEVER;
    note_deadline(worker, member);
}

void fg_worker_read_mail(fg_worker *worker, uint32_t group)
{
    const fg_sim *sim = worker->sim;
    for (uint32_t from = 0; from < sim->worker_count; from++) {
        fg_events *box = &sim->workers[from].boxes[sim->unread][group];
        for (uint32_t at = 0; at < box->count; at++)
            schedule_or_put_off(worker, box->items[at]);
        box->count = 0;
    }
}

bool fg_member_has_news(const fg_member *member)
{
    return next_unserved(member) >= 0 || member->node->deadline < member->wakes_at;
}

void fg_worker_open(fg_worker *worker, fg_time start, fg_time end)
{
    worker->now = worker->wheel.start = start;
    worker->end = end;
    worker->outbox = worker->boxes[worker->sim->unread ^ (worker->sim->teams == 1)];
    worker->mail_due = FG_NEVER;
}

/* A node with two ports, such as an agent, hands most frames on to the node behind it. */
static void prefetch_batch(const fg_worker *worker, const fg_event *first,
                           fg_packet *const *packets, unsigned count)
{
    const fg_member *member = &worker->members[first->member];
    fg_node_prefetch(member->node, first->port, packets, count);
    const fg_wire *onward = member->port_count == 2 ? &member->wires[!first->port] : NULL;
    if (onward && onward->peer != FG_NOBODY && onward->peer_group == worker->group)
        fg_node_prefetch(worker->members[onward->peer].node, onward->peer_port, packets, count);
}

static bool share_a_link(const fg_event *one, const fg_event *other)
{
    return one->member == other->member && one->port == other->port;
}

/* The mail is known before it arrives, so the cache misses on its flows can overlap. It is the
 * wheel's events from `next` on, in which each link's come in a row. */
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
    for (const fg_member *member = group->first; member; member = member->next) {
        fg_prefetch(member->wires, member->port_count * sizeof *member->wires);
        fg_node_warm(member->node);
    }
    for (fg_member *member = group->first; member; member = member->next)
        resume(worker, member);
    uint32_t resumed = worker->wheel.events.count;
    fg_worker_read_mail(worker, number);
    prefetch_flows(worker, resumed);
    for (const fg_event *event; (event = fg_wheel_take(&worker->wheel)); worker->events++)
        attend(worker, handle(worker, event));
    group->due = worker->group_due;
    if (worker->now < worker->end)
        worker->latest = fg_max(worker->latest, worker->now);
}
