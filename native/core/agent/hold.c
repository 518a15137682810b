/* The flows' queues.
 *
 * A data packet from the host joins its flow's queue, which keeps the flow in order.
 * Flows with packets take turns on the link. When its turn comes a flow either
 * sends or is parked, until a timer or an ACK wakes it. A flow that was parked is `behind`, and
 * catches up only in the time that the other flows leave free, so its pause costs them nothing. */
#include "core/agent/policy.h"

/* Linux draws RoCEv2 source ports from the dynamic range, and so do we. */
enum {
    FIRST_DYNAMIC_PORT = 0xc000,
    DYNAMIC_PORTS = 0x4000,
};

static bool is_crowded(const fg_agent *agent)
{
    const fg_pool *pool = agent->node.pool;
    return agent->stats.held_bytes > agent->settings.max_held ||
           pool->in_use > pool->capacity - pool->capacity / 4;
}

static bool must_leave(const fg_agent *agent, const fg_flow *flow, fg_time now)
{
    return now >= fg_hold_bound(agent, flow) || is_crowded(agent) || agent->releasing;
}

/* A timer that is already set for sooner stays: waking early only means looking again. */
static void wake_by(fg_agent *agent, fg_flow *flow, fg_time at)
{
    if (at < fg_timers_when(&agent->timers, &flow->timer))
        fg_timers_set(&agent->timers, &flow->timer, at);
}

static void await_turn(fg_agent *agent, fg_flow *flow, fg_time now)
{
    if (flow->behind && !must_leave(agent, flow, now)) {
        if (!fg_list_is_linked(&flow->turn))
            fg_list_append(&agent->late, &flow->turn);
        wake_by(agent, flow, fg_hold_bound(agent, flow));
    } else {
        fg_list_remove(&flow->turn);
        fg_list_append(&agent->prompt, &flow->turn);
    }
}

void fg_hold_wake(fg_agent *agent, fg_flow *flow, fg_time now)
{
    if (flow->behind)
        await_turn(agent, flow, now);
}

void fg_hold_give_up(fg_agent *agent, fg_flow *flow)
{
    agent->stats.gaps_given_up += flow->cutting;
    flow->cutting = false;
}

void fg_hold_enqueue(fg_agent *agent, fg_flow *flow, fg_packet *packet, bool cut, fg_time now)
{
    fg_agent_stats *stats = &agent->stats;
    if (fg_overflows(agent, stats->held_bytes)) {
        fg_node_drop(&agent->node, packet, FG_DROP_QUEUE_FULL);
        return;
    }
    packet->time = now;
    packet->cut = cut;
    fg_queue_push(&flow->queue, packet);
    flow->entry.pins++;
    agent->held_packets++;
    stats->held_bytes += packet->length;
    if (stats->held_bytes > stats->held_bytes_max)
        stats->held_bytes_max = stats->held_bytes;
    if (flow->queue.packets == 1)
        fg_list_append(&agent->prompt, &flow->turn);
    else if (flow->behind && !fg_list_is_linked(&flow->turn) && is_crowded(agent))
        await_turn(agent, flow, now);
}

static bool tuples_matter(const fg_agent *agent)
{
    return agent->settings.repath != FG_REPATH_PORT &&
           (agent->policy->cuts_before || agent->policy->departs);
}

void fg_hold_use_tuple(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now)
{
    if (!tuples_matter(agent))
        return;
    fg_key key = fg_tuple_key(&packet->headers);
    fg_tuple *tuple = flow ? flow->tuple : NULL;
    if (!tuple || !fg_key_equal(&tuple->entry.key, &key))
        tuple = fg_table_find(&agent->tuples, &key);
    if (!tuple && (tuple = fg_table_add(&agent->tuples, &key, now))) {
        tuple->user = flow;
        tuple->shared_last = FG_LONG_AGO;
    }
    if (flow)
        flow->tuple = tuple;
    if (!tuple)
        return;
    if (tuple->user != flow) {
        if (tuple->user)
            fg_hold_wake(agent, tuple->user, now);
        tuple->user = flow;
        /* Of the two that shared it, the newcomer may learn only of the other's last packet. */
        tuple->shared_last = tuple->entry.used;
    }
    tuple->entry.used = now;
}

/* Whether others have filled the flow's gap, or sent so lately that they are likely to. */
static bool is_masked(const fg_agent *agent, const fg_flow *flow, fg_time now)
{
    const fg_tuple *tuple = flow->tuple;
    return tuples_matter(agent) && tuple &&
           (tuple->user != flow || now - tuple->shared_last <= agent->settings.timeout);
}

static void complete_cut(fg_agent *agent, fg_flow *flow, fg_time now)
{
    const fg_packet *packet = flow->queue.head;
    flow->cutting = false;
    if (agent->settings.repath == FG_REPATH_PORT) {
        flow->source_port =
            (uint16_t)(FIRST_DYNAMIC_PORT + fg_random_below(&agent->random, DYNAMIC_PORTS));
        agent->stats.ports_changed++;
    }
    flow->gaps_injected++;
    fg_cut cut = {
        .src = packet->headers.src,
        .dst = packet->headers.dst,
        .qp = packet->headers.qp,
        .psn = packet->headers.psn,
        .time = now,
        .gap = now - fg_min(flow->left, now),
        .delay = now - packet->time,
        .source_port = flow->source_port ? flow->source_port : packet->headers.source_port,
    };
    fg_agent_log_cut(agent, &cut);
}

/* When a flow that is cutting may go on. If that is now, the cut has been made or abandoned. */
static fg_time pause_end(fg_agent *agent, fg_flow *flow, fg_time now)
{
    if (is_masked(agent, flow, now)) {
        flow->cutting = false;
        agent->stats.gaps_masked++;
        return now;
    }
    fg_time end = agent->policy->pause_ends ? agent->policy->pause_ends(agent, flow, now)
                                            : fg_silent_for(flow, fg_flowlet_gap(agent), now);
    if (end > now && end <= fg_hold_bound(agent, flow) && !must_leave(agent, flow, now))
        return end;
    if (end <= now && flow->cutting)
        complete_cut(agent, flow, now);
    fg_hold_give_up(agent, flow);
    return now;
}

static fg_time departure_time(fg_agent *agent, fg_flow *flow, fg_time now)
{
    fg_packet *packet = flow->queue.head;
    flow->cutting |= packet->cut && agent->policy->cuts_before; /* the policy may have changed */
    packet->cut = false;
    if (flow->cutting)
        return pause_end(agent, flow, now);
    const fg_policy *policy = agent->policy;
    fg_time at = policy->next_departure ? policy->next_departure(agent, flow, packet, now) : now;
    return at <= now || must_leave(agent, flow, now) ? now : fg_min(at, fg_hold_bound(agent, flow));
}

static void count_delay(fg_agent_stats *stats, fg_time delay)
{
    stats->packets_delayed++;
    stats->delay_total += delay;
    stats->delay_max = fg_max(stats->delay_max, delay);
}

static void send(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    if (agent->policy->departs)
        agent->policy->departs(agent, flow, packet, now);
    flow->own_port = packet->headers.source_port;
    if (flow->source_port)
        fg_roce_set_source_port(packet, flow->source_port);
    if (agent->policy->reads_acks)
        fg_feedback_departs(agent, flow, packet, now);
    flow->flowlets += now - flow->left > agent->settings.timeout;
    fg_hold_use_tuple(agent, flow, packet, now);
    if (flow->left != FG_NEVER) {
        flow->left = FG_NEVER;
        flow->entry.pins++; /* until the driver confirms that it left */
        flow->unconfirmed = agent->unconfirmed;
        agent->unconfirmed = flow;
    }
}

static fg_packet *depart(fg_agent *agent, fg_flow *flow, fg_time now)
{
    fg_packet *packet = fg_queue_pop(&flow->queue);
    flow->entry.pins--;
    agent->held_packets--;
    agent->stats.held_bytes -= packet->length;
    if (flow->behind)
        count_delay(&agent->stats, now - packet->time);
    send(agent, flow, packet, now);
    if (flow->queue.head) {
        await_turn(agent, flow, now);
    } else if (flow->behind) {
        flow->behind = false;
        fg_timers_set(&agent->timers, &flow->timer, FG_NEVER);
    }
    return packet;
}

fg_packet *fg_hold_dequeue(fg_agent *agent, fg_time now)
{
    for (;;) {
        fg_list *turns = fg_list_is_empty(&agent->prompt) ? &agent->late : &agent->prompt;
        if (fg_list_is_empty(turns))
            return NULL;
        fg_flow *flow = FG_CONTAINER(turns->next, fg_flow, turn);
        fg_list_remove(&flow->turn);
        fg_time at = departure_time(agent, flow, now);
        if (at <= now)
            return depart(agent, flow, now);
        flow->behind = true;
        wake_by(agent, flow, at);
    }
}

void fg_hold_confirm(fg_agent *agent, fg_time left)
{
    for (fg_flow *flow = agent->unconfirmed; flow; flow = flow->unconfirmed) {
        flow->left = left;
        flow->entry.pins--;
    }
    agent->unconfirmed = NULL;
}
