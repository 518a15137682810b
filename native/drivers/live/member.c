#include "native/drivers/live/member.h"

#include "native/drivers/driver.h"

enum {
    BATCH = 128, /* frames read from a device in one turn */
    /* A port sends no more than this in a turn, so one without a rate cannot starve the rest. */
    MAX_BURST = 256,
    MAX_INGRESS_BACKLOG = 4 << 20, /* bytes */
};

/* Takes a packet over the link that is emulated on the way in. False if that loses it. */
static bool cross_ingress(fg_member *member, fg_inlet *inlet, fg_packet *packet)
{
    fg_port *link = &member->outlets[inlet->port].ingress;
    if (fg_link_loses(link, &member->random)) {
        inlet->device->losses[FG_LOSS_INGRESS_LINK]++;
        return false;
    }
    if (!link->link.rate) {
        packet->time += link->link.delay;
        return true;
    }
    fg_time start = fg_max(packet->time, link->free_at);
    if ((double)(start - packet->time) > MAX_INGRESS_BACKLOG * link->byte_time) {
        inlet->device->losses[FG_LOSS_INGRESS_BACKLOG]++;
        return false;
    }
    fg_link_occupy(link, packet->length, start);
    packet->time = fg_link_arrival(link, start);
    return true;
}

static bool is_emulated(const fg_link *link)
{
    return link->rate || link->delay || link->loss > 0 || link->down;
}

/* Frames without stamps have come by `now`, and no faster than the link. Each gets the latest time
 * that this allows, so a batch does not queue behind itself. */
static void time_arrivals(fg_packet **batch, unsigned count, const fg_port *port,
                          const fg_clock *clock, fg_time replayed, fg_time now)
{
    double byte_time = port->byte_time;
    fg_time later = now; /* when the frame after this one came */
    for (unsigned index = count; index--;) {
        fg_packet *packet = batch[index];
        /* A stamp a little past `now` came during this turn; one far past it is wrong. */
        if (packet->time && packet->time < clock->real + FG_MILLISECOND)
            later = fg_clock_to_node(clock, packet->time);
        else if (index == count - 1 || !port->link.rate)
            later = now;
        else
            later = fg_max(later - (fg_time)(packet->length * byte_time) - 1, replayed);
        packet->time = later;
    }
}

static void take_batch(fg_member *member, fg_inlet *inlet, fg_packet **batch, unsigned count)
{
    bool emulated = is_emulated(&member->outlets[inlet->port].ingress.link);
    for (unsigned index = 0; index < count; index++) {
        if (!emulated || cross_ingress(member, inlet, batch[index]))
            fg_queue_push(&inlet->arriving, batch[index]);
        else
            fg_pool_give(member->node->pool, batch[index]);
    }
}

fg_time fg_member_collect(fg_member *member, const fg_clock *clock, fg_time replayed, fg_time now)
{
    fg_time known = now;
    fg_node *node = member->node;
    for (fg_inlet *inlet = member->inlets; inlet < member->inlets + member->inlet_count; inlet++) {
        /* Its last batch has not been replayed yet. Further frames would only wait for another
         * device's older ones, and fall out of the cache. */
        if (inlet->known_until > replayed) {
            known = fg_min(known, inlet->known_until);
            continue;
        }
        fg_packet *batch[BATCH];
        unsigned count = inlet->device->ops->receive(inlet->device, node->pool, batch, BATCH);
        if (!count)
            continue;
        fg_node_prefetch(node, inlet->port, batch, count);
        time_arrivals(batch, count, &node->ports[inlet->port], clock, replayed, now);
        if (count == BATCH) {
            inlet->known_until = batch[count - 1]->time;
            known = fg_min(known, inlet->known_until);
        }
        take_batch(member, inlet, batch, count);
    }
    return known;
}

/* Of the ports that have something to send, the one whose link is free first. */
FG_ALWAYS_INLINE fg_time next_transmission(const fg_node *node, const fg_outlet *outlets,
                                           unsigned *first)
{
    fg_time at = FG_NEVER;
    unsigned base = 0;
    do {
        for (uint64_t ready = node->ready[base / 64]; ready; ready &= ready - 1) {
            unsigned port = base + (unsigned)__builtin_ctzll(ready);
            if (node->ports[port].free_at < at && outlets[port].burst < MAX_BURST) {
                at = node->ports[port].free_at;
                *first = port;
            }
        }
    } while ((base += 64) < node->port_count);
    return at;
}

static fg_time first_due(const fg_queue *queue)
{
    return queue->head ? queue->head->time : FG_NEVER;
}

/* The next frame to arrive, of all inlets. */
typedef struct {
    fg_inlet *inlet;
    fg_time at;
    fg_time others_at; /* the inlet stays first for as long as its frames come before this */
} arrival;

static arrival next_arrival(const fg_member *member)
{
    arrival first = {NULL, FG_NEVER, FG_NEVER};
    for (fg_inlet *inlet = member->inlets; inlet < member->inlets + member->inlet_count; inlet++) {
        fg_time at = first_due(&inlet->arriving);
        if (at < first.at)
            first = (arrival){inlet, at, first.at};
        else
            first.others_at = fg_min(first.others_at, at);
    }
    return first;
}

/* Loops run at different moments, so they cannot take turns on a link. Each instead waits out the
 * time that the others have used, but keeps at least an equal share. */
static void share_link(fg_outlet *outlet, fg_port *port, fg_time idle, fg_time taken)
{
    fg_time used = __atomic_fetch_add(&outlet->shared->used, taken, __ATOMIC_RELAXED);
    outlet->wait_owed = fg_max(outlet->wait_owed + used - outlet->link_used_seen - idle, 0);
    outlet->link_used_seen = used + taken;
    fg_time wait = fg_min(outlet->wait_owed, taken * (outlet->shared->loops - 1));
    outlet->wait_owed -= wait;
    port->free_at += wait;
}

/* False if the device has no room for the packet. */
static bool hand_to_device(fg_outlet *outlet, fg_pool *pool, fg_packet *packet)
{
    outlet->unflushed = true;
    return outlet->device->ops->send(outlet->device, pool, packet);
}

/* Gives the device the frames that are due by `now`. False if it has no room for them all. */
static bool hand_over_due(fg_outlet *outlet, fg_pool *pool, fg_time now)
{
    while (first_due(&outlet->leaving) <= now) {
        fg_packet *packet = fg_queue_pop(&outlet->leaving);
        /* A full device may have room again once it has been flushed. */
        if (!hand_to_device(outlet, pool, packet) &&
            !(outlet->device->ops->flush(outlet->device) && hand_to_device(outlet, pool, packet))) {
            fg_queue_insert(&outlet->leaving, &outlet->leaving.head, packet);
            return false;
        }
    }
    return true;
}

/* A frame that is due by the `end` of the turn goes to the device while it is still in the cache.
 */
static void transmit(fg_member *member, unsigned number, fg_time now, fg_time end)
{
    fg_node *node = member->node;
    fg_packet *packet = fg_node_transmit(node, number, now);
    if (!packet)
        return;
    fg_port *port = &node->ports[number];
    fg_outlet *outlet = &member->outlets[number];
    outlet->burst++;
    outlet->unreported = true;
    fg_time idle = now - port->free_at, taken = fg_link_occupy(port, packet->length, now) - now;
    packet->time = fg_link_arrival(port, now);
    if (outlet->shared)
        share_link(outlet, port, idle, taken);
    if (!outlet->device || fg_link_loses(port, &member->random))
        fg_pool_give(node->pool, packet);
    else if (outlet->leaving.head || packet->time > end ||
             !hand_to_device(outlet, node->pool, packet))
        fg_queue_push(&outlet->leaving, packet);
}

/* Gives the node the frame that is `next`, and finds the one after it. */
static void receive(fg_member *member, arrival *next, fg_time now)
{
    fg_queue *arriving = &next->inlet->arriving;
    unsigned port = next->inlet->port;
    fg_packet *packet = fg_queue_pop(arriving);
    if ((next->at = first_due(arriving)) >= next->others_at)
        *next = next_arrival(member);
    else if (arriving->head->next) /* its cache misses then overlap with the work on these two */
        fg_prefetch_packet(arriving->head->next);
    fg_tap *tap = member->outlets[port].ingress.tap;
    if (tap)
        fg_tap_record(tap, packet, now);
    fg_node_receive(member->node, port, packet, now);
}

void fg_member_replay(fg_member *member, fg_time start, fg_time end)
{
    fg_node *node = member->node;
    arrival next = next_arrival(member);
    for (unsigned port = 0; port < node->port_count; port++)
        if (!member->outlets[port].stalled)
            hand_over_due(&member->outlets[port], node->pool, end);
    for (fg_time now = start;;) {
        unsigned port = 0;
        fg_time own_event = fg_min(next_transmission(node, member->outlets, &port), node->deadline);
        if (own_event > now && own_event > next.at) {
            if (next.at > end)
                return;
            now = fg_max(now, next.at);
            receive(member, &next, now);
            continue;
        }
        if (own_event > end)
            return;
        now = fg_max(now, own_event);
        if (node->deadline <= now)
            node->ops->advance(node, now);
        else
            transmit(member, port, now, end);
    }
}

static void emit(fg_outlet *outlet, fg_pool *pool, fg_time now)
{
    fg_device *device = outlet->device;
    bool room = hand_over_due(outlet, pool, now);
    if (outlet->unflushed)
        outlet->unflushed = !device->ops->flush(device);
    outlet->stalled = !room || outlet->unflushed;
    outlet->burst = outlet->stalled ? MAX_BURST : 0;
}

bool fg_member_emit(fg_member *member, fg_time now)
{
    bool unreported = false;
    for (unsigned port = 0; port < member->node->port_count; port++) {
        fg_outlet *outlet = &member->outlets[port];
        emit(outlet, member->node->pool, now);
        unreported |= outlet->unreported;
    }
    return unreported && member->node->ops->sent;
}

void fg_member_report(fg_member *member, fg_time now)
{
    for (unsigned port = 0; port < member->node->port_count; port++) {
        fg_outlet *outlet = &member->outlets[port];
        if (outlet->unreported && !outlet->stalled) {
            outlet->unreported = false;
            fg_node_sent(member->node, port, fg_max(now, member->node->ports[port].free_at));
        }
    }
}

fg_time fg_member_next(const fg_member *member)
{
    unsigned port;
    fg_time at =
        fg_min(next_transmission(member->node, member->outlets, &port), next_arrival(member).at);
    for (port = 0; port < member->node->port_count; port++) {
        const fg_outlet *outlet = &member->outlets[port];
        if (!outlet->stalled)
            at = fg_min(at, first_due(&outlet->leaving));
    }
    return at;
}

bool fg_member_is_stalled(const fg_member *member)
{
    for (unsigned port = 0; port < member->node->port_count; port++)
        if (member->outlets[port].stalled)
            return true;
    return false;
}

bool fg_member_is_empty(const fg_member *member)
{
    return fg_member_next(member) == FG_NEVER && !fg_member_is_stalled(member) &&
           !member->node->ops->held(member->node);
}
