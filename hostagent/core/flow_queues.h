/* Where packets are held: a queue for each flow, and the order in which flows get the link.
 *
 * Flows that have packets take turns. When its turn comes, the caller either sends a flow's first
 * packet or *parks* the flow, until a time or until something wakes it. A flow that was parked is
 * `behind`. It catches up only in the time that the other flows leave free, so its pause costs them
 * nothing, unless `shares_link`.
 *
 * Packets that have waited as long as they may leave first of all, the oldest first.
 * They came no faster than the link, so they can then all leave in time.
 *
 * Mostly just one packet waits. Its flow is then `lone`, and is put in no list or heap.
 * The inline functions here deal with that case, and flow_queues.c with all others. */
#pragma once
#include "hostagent/core/limits.h"
#include "hostagent/core/port_queue.h"
#include "native/packet/list.h"
#include "native/packet/timers.h"

/* One flow's. It starts as zeros, but for `packets`. */
typedef struct {
    fg_queue *packets;
    fg_list turn;          /* in `on_time` or `catching_up` while it may send */
    fg_timer wake, oldest; /* in `wakes` and `by_age` */
    uint8_t priority;      /* of its first packet, unless the flow is `lone` */
    bool behind;           /* it was parked, and its queue has not been empty since */
    bool sender_stopped;   /* its QP sends no more meanwhile, so it has nothing to catch up on */
} fg_flow_queue;

/* The flows of one priority that have packets. */
typedef struct {
    fg_list on_time, catching_up;
    fg_timers by_age; /* all of them, by when their first packet came */
} fg_priority_class;

typedef struct {
    const fg_agent *agent;
    const fg_port_queue *link; /* says which priorities are paused */
    bool shares_link;
    bool releasing;       /* nothing may be held any more */
    uint8_t classes_used; /* a bit for each priority that has ever had a flow */
    fg_time longest_wait; /* after which a packet goes first, so as to have left within max_delay */
    uint64_t packets, bytes;
    fg_flow_queue *lone;
    fg_timers wakes;
    fg_priority_class classes[FG_PRIORITIES];
} fg_flow_queues;

bool fg_flow_queues_init(fg_flow_queues *queues, const fg_agent *agent, const fg_port_queue *link,
                         uint32_t flows);
void fg_flow_queues_destroy(fg_flow_queues *queues);
/* Call it whenever max_delay or the link's rate has changed. */
void fg_flow_queues_set_longest_wait(fg_flow_queues *queues);

/* These four are the general cases of the inline functions below. */
void fg_flow_queues_schedule_arrival(fg_flow_queues *queues, fg_flow_queue *flow, fg_time now);
void fg_flow_queues_schedule(fg_flow_queues *queues, fg_flow_queue *flow, fg_time now);
fg_flow_queue *fg_flow_queues_choose(fg_flow_queues *queues, fg_time now);
fg_time fg_flow_queues_find_next_turn(const fg_flow_queues *queues);

/* When the flow's first packet will have waited as long as it may. */
static inline fg_time fg_flow_queue_deadline(const fg_flow_queues *queues,
                                             const fg_flow_queue *flow)
{
    return flow->packets->head->time + queues->longest_wait;
}

static inline void fg_flow_queues_push(fg_flow_queues *queues, fg_flow_queue *flow,
                                       fg_packet *packet, fg_time now)
{
    if (queues->lone) {
        assert(queues->packets == 1);
        fg_flow_queues_schedule(queues, queues->lone, now);
        queues->lone = NULL;
    }
    packet->time = now;
    fg_queue_push(flow->packets, packet);
    queues->bytes += packet->length;
    if (++queues->packets == 1)
        queues->lone = flow;
    else
        fg_flow_queues_schedule_arrival(queues, flow, now);
}

/* Begins the turn of the flow that is next, or gives NULL. A turn ends in one of two ways: with
 * `park`, or with `pop` and then `end_turn`. */
static inline fg_flow_queue *fg_flow_queues_begin_turn(fg_flow_queues *queues, fg_time now)
{
    fg_flow_queue *flow = queues->lone;
    if (!flow || queues->link->paused || now >= fg_flow_queue_deadline(queues, flow))
        return fg_flow_queues_choose(queues, now);
    queues->lone = NULL;
    return flow;
}

void fg_flow_queues_park(fg_flow_queues *queues, fg_flow_queue *flow, fg_time until);

static inline void fg_flow_queues_end_turn(fg_flow_queues *queues, fg_flow_queue *flow, fg_time now)
{
    if (flow->packets->head) {
        fg_flow_queues_schedule(queues, flow, now);
        return;
    }
    assert(!fg_list_is_linked(&flow->turn));
    flow->behind = false;
    fg_timers_cancel(&queues->wakes, &flow->wake);
    fg_timers_cancel(&queues->classes[flow->priority].by_age, &flow->oldest);
}

static inline fg_packet *fg_flow_queues_pop(fg_flow_queues *queues, fg_flow_queue *flow)
{
    fg_packet *packet = fg_queue_pop(flow->packets);
    assert(queues->packets && queues->bytes >= packet->length);
    queues->packets--;
    queues->bytes -= packet->length;
    return packet;
}

/* Gives a parked flow another turn. */
void fg_flow_queues_wake(fg_flow_queues *queues, fg_flow_queue *flow, fg_time now);
/* Wakes the flows that were parked until now. */
void fg_flow_queues_advance(fg_flow_queues *queues, fg_time now);

/* When a flow next gets a turn, ignoring parked flows' timers. The time may be in the past. */
static inline fg_time fg_flow_queues_next_turn(const fg_flow_queues *queues)
{
    if (!queues->packets)
        return FG_NEVER;
    return queues->lone && !queues->link->paused ? FG_LONG_AGO
                                                 : fg_flow_queues_find_next_turn(queues);
}

/* Whether a packet would break max_delay if it let another frame go first. */
bool fg_flow_queues_are_urgent(const fg_flow_queues *queues, fg_time now);
/* A bit for each priority that has packets. */
unsigned fg_flow_queues_priorities(const fg_flow_queues *queues);

/* Whether the flow's first packet may be held no longer. */
static inline bool fg_flow_queue_must_send(const fg_flow_queues *queues, const fg_flow_queue *flow,
                                           fg_time now)
{
    return now >= fg_flow_queue_deadline(queues, flow) ||
           fg_holds_too_much(queues->agent, queues->bytes) || queues->releasing;
}
