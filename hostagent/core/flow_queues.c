#include "hostagent/core/flow_queues.h"

/* ACKs go before data, and take up to a sixteenth of the link at the usual MTUs. */
#define ACKS_SHARE_DIVISOR 16

bool fg_flow_queues_init(fg_flow_queues *queues, const fg_agent *agent, const fg_port_queue *link,
                         uint32_t flows)
{
    queues->agent = agent;
    queues->link = link;
    for (unsigned priority = 0; priority < FG_PRIORITIES; priority++) {
        fg_priority_class *class = &queues->classes[priority];
        fg_list_init(&class->on_time);
        fg_list_init(&class->catching_up);
        if (!fg_timers_init(&class->by_age, flows))
            return false;
    }
    return fg_timers_init(&queues->wakes, flows);
}

void fg_flow_queues_destroy(fg_flow_queues *queues)
{
    fg_timers_destroy(&queues->wakes);
    for (unsigned priority = 0; priority < FG_PRIORITIES; priority++)
        fg_timers_destroy(&queues->classes[priority].by_age);
}

static double longest_frame_time(const fg_flow_queues *queues)
{
    return FG_FRAME_ROOM * queues->agent->node.ports[FG_AGENT_FABRIC].byte_time;
}

/* A packet must be on its way early enough for the frames that may still go before it. */
void fg_flow_queues_set_longest_wait(fg_flow_queues *queues)
{
    fg_time most = queues->agent->settings.max_delay;
    fg_time margin = most / ACKS_SHARE_DIVISOR + (fg_time)longest_frame_time(queues);
    bool has_rate = queues->agent->node.ports[FG_AGENT_FABRIC].link.rate;
    queues->longest_wait = has_rate ? most - fg_min(margin, most / 4) : most;
}

static void await_turn(fg_flow_queues *queues, fg_flow_queue *flow, fg_time now)
{
    fg_priority_class *class = &queues->classes[flow->priority];
    bool yields = flow->behind && !queues->shares_link && !flow->sender_stopped;
    if (yields && fg_flow_queue_must_send(queues, flow, now)) {
        fg_list_remove(&flow->turn);
        yields = false;
    }
    if (!fg_list_is_linked(&flow->turn))
        fg_list_append(yields ? &class->catching_up : &class->on_time, &flow->turn);
}

static unsigned priority_of(const fg_flow_queues *queues, const fg_flow_queue *flow)
{
    return fg_priority_of(&queues->agent->settings.priorities, flow->packets->head);
}

/* Enters the flow in the class of its first packet, by that packet's age. */
static void classify(fg_flow_queues *queues, fg_flow_queue *flow)
{
    unsigned priority = priority_of(queues, flow);
    if (priority != flow->priority)
        fg_timers_cancel(&queues->classes[flow->priority].by_age, &flow->oldest);
    flow->priority = (uint8_t)priority;
    queues->classes_used |= 1u << priority;
    fg_timers_set(&queues->classes[priority].by_age, &flow->oldest, flow->packets->head->time);
}

/* For a flow whose queue has a new first packet, or that is `lone` no more. */
void fg_flow_queues_schedule(fg_flow_queues *queues, fg_flow_queue *flow, fg_time now)
{
    fg_list_remove(&flow->turn);
    classify(queues, flow);
    await_turn(queues, flow, now);
}

/* For a flow that has just queued a packet, while others wait too. */
void fg_flow_queues_schedule_arrival(fg_flow_queues *queues, fg_flow_queue *flow, fg_time now)
{
    if (flow->packets->packets == 1)
        fg_flow_queues_schedule(queues, flow, now);
    else if (flow->behind && !fg_list_is_linked(&flow->turn) &&
             fg_holds_too_much(queues->agent, queues->bytes))
        await_turn(queues, flow, now);
}

static unsigned unpaused_classes(const fg_flow_queues *queues)
{
    return queues->classes_used & ~queues->link->paused;
}

static fg_flow_queue *lone_unless_paused(const fg_flow_queues *queues)
{
    return queues->link->paused >> priority_of(queues, queues->lone) & 1 ? NULL : queues->lone;
}

/* The flow whose first packet came first, or NULL. */
static inline fg_flow_queue *longest_waiting(const fg_flow_queues *queues)
{
    if (queues->lone)
        return lone_unless_paused(queues);
    const fg_timers *first = NULL;
    for (unsigned open = unpaused_classes(queues); open; open &= open - 1) {
        const fg_timers *by_age = &queues->classes[__builtin_ctz(open)].by_age;
        if (by_age->next < (first ? first->next : FG_NEVER))
            first = by_age;
    }
    return first ? FG_CONTAINER(first->heap[1].timer, fg_flow_queue, oldest) : NULL;
}

/* Of those that are not parked, the flow whose turn it is, or NULL. Priorities are served alike. */
static inline fg_flow_queue *next_in_turn(const fg_flow_queues *queues)
{
    if (queues->lone)
        return lone_unless_paused(queues);
    for (int catching_up = 0; catching_up < 2; catching_up++) {
        fg_flow_queue *first = NULL;
        for (unsigned open = unpaused_classes(queues); open; open &= open - 1) {
            const fg_priority_class *class = &queues->classes[__builtin_ctz(open)];
            const fg_list *turns = catching_up ? &class->catching_up : &class->on_time;
            if (fg_list_is_empty(turns))
                continue;
            fg_flow_queue *flow = FG_CONTAINER(turns->next, fg_flow_queue, turn);
            if (!first || flow->packets->head->time < first->packets->head->time)
                first = flow;
        }
        if (first)
            return first;
    }
    return NULL;
}

fg_flow_queue *fg_flow_queues_choose(fg_flow_queues *queues, fg_time now)
{
    fg_flow_queue *flow = longest_waiting(queues);
    /* After a PFC pause the overdue cannot all leave in time, and would only starve the others. */
    if (flow && now >= fg_flow_queue_deadline(queues, flow) &&
        !(fg_port_queue_was_paused(queues->link, now) && next_in_turn(queues)))
        flow->behind = true;
    else if (!(flow = next_in_turn(queues)))
        return NULL;
    assert(flow->packets->head);
    queues->lone = NULL;
    fg_list_remove(&flow->turn);
    return flow;
}

void fg_flow_queues_park(fg_flow_queues *queues, fg_flow_queue *flow, fg_time until)
{
    assert(until <= fg_flow_queue_deadline(queues, flow));
    flow->behind = true;
    if (!flow->oldest.slot)
        classify(queues, flow);
    /* A timer that is already set for sooner stays: waking early only means looking again. */
    if (until < fg_timers_when(&queues->wakes, &flow->wake))
        fg_timers_set(&queues->wakes, &flow->wake, until);
}

void fg_flow_queues_wake(fg_flow_queues *queues, fg_flow_queue *flow, fg_time now)
{
    if (flow->behind && flow->packets->head)
        await_turn(queues, flow, now);
}

void fg_flow_queues_advance(fg_flow_queues *queues, fg_time now)
{
    for (fg_timer *timer; (timer = fg_timers_pop(&queues->wakes, now));)
        fg_flow_queues_wake(queues, FG_CONTAINER(timer, fg_flow_queue, wake), now);
}

fg_time fg_flow_queues_find_next_turn(const fg_flow_queues *queues)
{
    if (next_in_turn(queues))
        return FG_LONG_AGO;
    const fg_flow_queue *flow = longest_waiting(queues);
    return flow ? fg_flow_queue_deadline(queues, flow) : FG_NEVER;
}

bool fg_flow_queues_are_urgent(const fg_flow_queues *queues, fg_time now)
{
    const fg_flow_queue *flow = longest_waiting(queues);
    return flow && now >= fg_flow_queue_deadline(queues, flow) &&
           (double)(now - flow->packets->head->time) + longest_frame_time(queues) >=
               (double)queues->agent->settings.max_delay;
}

unsigned fg_flow_queues_priorities(const fg_flow_queues *queues)
{
    unsigned priorities = queues->lone ? 1u << priority_of(queues, queues->lone) : 0;
    for (unsigned priority = 0; priority < FG_PRIORITIES; priority++)
        priorities |= (unsigned)(queues->classes[priority].by_age.count > 0) << priority;
    return priorities;
}
