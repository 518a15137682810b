/* The endpoint as a node. Each link sends replies (ACKs, NAKs and CNPs) first and then data, and
 * obeys PFC. */
#include <math.h>

#include "native/packet/memory.h"
#include "native/packet/table.h"
#include "testbed/nic/core/state.h"

enum {
    POOL_RETRY_DELAY = 10000, /* nanoseconds to wait before trying an empty packet pool again */
};

/* A congestion control starts from this on a link with no rate. It is what a veth reports. */
#define UNKNOWN_LINE_RATE UINT64_C(10000000000)

static fg_time data_paused_until(const fg_endpoint *endpoint, const fg_egress *egress)
{
    return egress->pauses.until[endpoint->settings.pfc_priority];
}

/* These three return the earliest time at which each kind of packet may use the link, or
 * FG_NEVER if none is waiting. They are listed in order of priority. */
static inline fg_time replies_at(const fg_egress *egress)
{
    return egress->replies.head ? egress->pauses.until[FG_REPLY_PRIORITY] : FG_NEVER;
}

static fg_time data_priority_acks_at(const fg_endpoint *endpoint, const fg_egress *egress)
{
    return egress->data_priority_acks.head ? data_paused_until(endpoint, egress) : FG_NEVER;
}

static fg_time data_at(const fg_endpoint *endpoint, const fg_egress *egress)
{
    return fg_scheduler_is_empty(&egress->scheduler)
               ? FG_NEVER
               : fg_max(data_paused_until(endpoint, egress), endpoint->pool_retry_at);
}

/* Marks the port ready if it can send now. Otherwise returns when it will be able to. */
static inline fg_time update_port_ready(fg_endpoint *endpoint, unsigned port, fg_time now)
{
    const fg_egress *egress = &endpoint->egress[port];
    fg_time send_at = fg_min(fg_min(replies_at(egress), data_priority_acks_at(endpoint, egress)),
                             data_at(endpoint, egress));
    fg_node_set_ready(&endpoint->node, port, send_at <= now);
    return send_at > now ? send_at : FG_NEVER;
}

static void run_tasks(fg_endpoint *endpoint, fg_time now)
{
    for (int32_t qp; (qp = fg_tasks_run(&endpoint->tasks, now)) >= 0;)
        if (endpoint->qps[qp].sender)
            fg_sender_reschedule(endpoint, endpoint->qps[qp].sender, now);
}

/* Runs the tasks that a packet has woken. Then tells the driver which ports are ready, and when to
 * call `advance` next. */
static inline void update_deadline(fg_endpoint *endpoint, fg_time now)
{
    if (endpoint->tasks.woken)
        run_tasks(endpoint, now);
    fg_time send_at = update_port_ready(endpoint, 0, now);
    if (endpoint->settings.bonded)
        send_at = fg_min(send_at, update_port_ready(endpoint, 1, now));
    fg_time timer = fg_min(endpoint->timers.next, endpoint->ack_timers.next);
    timer = fg_min(timer, endpoint->tasks.timers.next);
    endpoint->node.deadline = fg_min(fg_min(endpoint->start_at, timer), send_at);
}

static void obey_pfc(fg_endpoint *endpoint, unsigned port, const fg_packet *packet, fg_time now)
{
    fg_egress *egress = &endpoint->egress[port];
    bool was_paused = now < data_paused_until(endpoint, egress);
    fg_pauses_count(&egress->pauses, now);
    fg_pfc_obey(packet, &endpoint->node.ports[port], now, &egress->pauses);
    endpoint->stats.pauses += !was_paused && now < data_paused_until(endpoint, egress);
}

static void obey_agent(fg_endpoint *endpoint, const fg_packet *signal, fg_time now)
{
    fg_sender *sender = endpoint->qps[signal->own_qp].sender;
    if (sender)
        fg_sender_set_stopped(endpoint, sender, signal->headers.kind == FG_KIND_STOP, now);
}

static void receive(fg_node *node, unsigned port, fg_packet *packet, fg_time now)
{
    fg_endpoint *endpoint = (fg_endpoint *)node;
    enum fg_drop reason = FG_DROP_REASONS;
    if (packet->headers.kind == FG_KIND_PFC)
        obey_pfc(endpoint, port, packet, now);
    else if (packet->headers.kind == FG_KIND_STOP || packet->headers.kind == FG_KIND_GO)
        obey_agent(endpoint, packet, now);
    else
        reason = fg_endpoint_dispatch(endpoint, packet, now);
    if (reason == FG_DROP_REASONS)
        fg_node_consume(node, packet);
    else
        fg_node_drop(node, packet, reason);
    update_deadline(endpoint, now);
}

static fg_packet *next_data(fg_endpoint *endpoint, fg_egress *egress, fg_time now)
{
    fg_packet *packet = fg_node_make(&endpoint->node);
    if (!packet) {
        endpoint->pool_retry_at = now + POOL_RETRY_DELAY;
        return NULL;
    }
    fg_turn *turn = fg_scheduler_next(&egress->scheduler);
    fg_sender_transmit(endpoint, FG_CONTAINER(turn, fg_sender, turn), packet, now);
    return packet;
}

static fg_packet *transmit(fg_node *node, unsigned port, fg_time now)
{
    fg_endpoint *endpoint = (fg_endpoint *)node;
    fg_egress *egress = &endpoint->egress[port];
    fg_packet *packet = NULL;
    if (replies_at(egress) <= now)
        packet = fg_queue_pop(&egress->replies);
    else if (data_priority_acks_at(endpoint, egress) <= now)
        packet = fg_queue_pop(&egress->data_priority_acks);
    else if (data_at(endpoint, egress) <= now)
        packet = next_data(endpoint, egress, now);
    update_deadline(endpoint, now);
    return packet;
}

static void schedule_next_stream(fg_endpoint *endpoint)
{
    const fg_endpoint_plan *plan = &endpoint->plan;
    endpoint->start_at =
        endpoint->started < plan->stream_count ? plan->streams[endpoint->started].start : FG_NEVER;
}

static void advance(fg_node *node, fg_time now)
{
    fg_endpoint *endpoint = (fg_endpoint *)node;
    run_tasks(endpoint, now);
    for (; endpoint->start_at <= now; schedule_next_stream(endpoint))
        fg_requester_start(endpoint, endpoint->started++, now);
    for (fg_timer *timer; (timer = fg_timers_pop(&endpoint->timers, now));)
        fg_sender_reschedule(endpoint, FG_CONTAINER(timer, fg_sender, timer), now);
    fg_responder_send_delayed_acks(endpoint, now);
    update_deadline(endpoint, now);
}

static void move_qp(fg_endpoint *endpoint, fg_qp *qp, unsigned port, fg_time now)
{
    if (qp->sender)
        fg_scheduler_remove(fg_scheduler_of(endpoint, qp->sender), &qp->sender->turn);
    qp->port = (uint8_t)port;
    if (qp->sender)
        fg_sender_reschedule(endpoint, qp->sender, now);
}

static uint64_t bond_hash(const fg_endpoint *endpoint, uint32_t index)
{
    const fg_endpoint_plan *plan = &endpoint->plan;
    if (endpoint->settings.bond_by_qp)
        return fg_mix(plan->first_qp + index);
    const fg_connection *connection = &endpoint->qps[index].connection;
    return fg_bond_hash(&plan->hosts[plan->host].address, &plan->hosts[connection->peer].address,
                        connection->source_port);
}

static void link_changed(fg_node *node, unsigned port, fg_time now)
{
    (void)port;
    fg_endpoint *endpoint = (fg_endpoint *)node;
    uint64_t rate = fg_max(node->ports[0].link.rate, node->ports[node->port_count - 1].link.rate);
    endpoint->line_rate = rate ? rate : UNKNOWN_LINE_RATE;
    if (!endpoint->settings.bonded)
        return;
    for (uint32_t index = 0; index < endpoint->plan.connection_count; index++) {
        unsigned link = fg_bond_link(node->ports, bond_hash(endpoint, index));
        if (link != endpoint->qps[index].port)
            move_qp(endpoint, &endpoint->qps[index], link, now);
    }
    update_deadline(endpoint, now);
}

static uint64_t count_held_packets(const fg_node *node)
{
    const fg_egress *egress = ((const fg_endpoint *)node)->egress;
    uint64_t packets = 0;
    for (unsigned port = 0; port < node->port_count; port++)
        packets += egress[port].replies.packets + egress[port].data_priority_acks.packets;
    return packets;
}

static void destroy(fg_node *node)
{
    fg_endpoint *endpoint = (fg_endpoint *)node;
    for (unsigned port = 0; port < FG_BOND_LINKS; port++)
        fg_scheduler_destroy(&endpoint->egress[port].scheduler);
    fg_timers_destroy(&endpoint->timers);
    fg_timers_destroy(&endpoint->ack_timers);
    fg_tasks_destroy(&endpoint->tasks);
    fg_slab_destroy(&endpoint->senders);
    fg_slab_destroy(&endpoint->selective_slab);
    fg_slab_destroy(&endpoint->feedback_slab);
    fg_slab_destroy(&endpoint->reads_slab);
    fg_slab_destroy(&endpoint->out_of_order_slab);
    fg_release(endpoint->qps);
    fg_release(endpoint->echoes);
    fg_release(endpoint);
}

/* Prefetches the state that most events touch. */
static void warm(const fg_node *node)
{
    const fg_endpoint *endpoint = (const fg_endpoint *)node;
    fg_prefetch_between(&endpoint->settings, &endpoint->reordering);
    fg_prefetch(endpoint->timers.heap, 2 * FG_CACHE_LINE);
    __builtin_prefetch(endpoint->egress->scheduler.groups);
    __builtin_prefetch(&endpoint->plan.streams[endpoint->started]);
    __builtin_prefetch(&endpoint->plan.results[endpoint->started]);
    fg_tasks_warm(&endpoint->tasks);
}

static const fg_node_ops OPS = {
    .prefetch = fg_endpoint_prefetch,
    .warm = warm,
    .receive = receive,
    .transmit = transmit,
    .advance = advance,
    .link_changed = link_changed,
    .held = count_held_packets,
    .destroy = destroy,
};

bool fg_congestion_acks_each(const fg_algorithm *cc)
{
    /* A window of one round trip would stall if only its last packet were acknowledged. */
    return cc->congestion_control->acks_each || cc->congestion_control->rate_window;
}

/* Without the part of `state` that the congestion control says it does not use. */
static size_t sender_size(const fg_congestion_control *cc)
{
    int64_t used = cc->state_bytes ? cc->state_bytes : FG_CONGESTION_STATE_BYTES;
    size_t unused = (size_t)fg_max(FG_CONGESTION_STATE_BYTES - used, 0);
    return sizeof(fg_sender) - unused / _Alignof(fg_sender) * _Alignof(fg_sender);
}

static double planned_bytes(const fg_endpoint_plan *plan)
{
    double bytes = 0;
    for (const fg_stream *at = plan->streams; at < plan->streams + plan->stream_count; at++)
        if (at->stop == FG_NEVER && !fg_read_turns(at))
            bytes += (double)at->count * at->size;
    return bytes;
}

static void clear_results(const fg_endpoint_plan *plan)
{
    for (uint32_t index = 0; index < plan->task_count; index++)
        plan->task_results[index] = (fg_task_result){0};
    for (uint32_t index = 0; index < plan->stream_count; index++) {
        const fg_stream *stream = &plan->streams[index];
        plan->results[index] = (fg_stream_result){.finish = -1};
        for (uint32_t message = 0; message < stream->log; message++)
            plan->log[stream->log_offset + message] = (fg_message_times){-1, -1};
    }
}

fg_endpoint *fg_endpoint_new(fg_pool *pool, const fg_endpoint_settings *settings,
                             const fg_endpoint_plan *plan)
{
    fg_endpoint *endpoint = fg_allocate(sizeof *endpoint);
    if (!endpoint)
        return NULL;
    size_t count = plan->connection_count;
    const fg_congestion_control *cc = settings->cc.algorithm->congestion_control;
    *endpoint = (fg_endpoint){
        .settings = *settings,
        .cc = cc,
        .round_trip = fg_max(1, settings->base_rtt + settings->ack_delay + settings->ack_jitter),
        .acks_each = settings->rate_window || fg_congestion_acks_each(settings->cc.algorithm),
        .rate_window = settings->rate_window || cc->rate_window,
        .plan = *plan,
        .planned_bytes = planned_bytes(plan),
        .random = plan->seed,
        .line_rate = UNKNOWN_LINE_RATE,
        .qps = fg_allocate(count * sizeof(fg_qp)),
        .echoes = cc->telemetry ? fg_allocate(count * sizeof(fg_telemetry)) : NULL,
    };
    bool allocated =
        fg_node_init(&endpoint->node, &OPS, pool, settings->bonded ? FG_BOND_LINKS : 1);
    for (unsigned port = 0; port < endpoint->node.port_count; port++)
        allocated &= fg_scheduler_init(&endpoint->egress[port].scheduler,
                                       settings->palos ? settings->chunk : 0, plan->group_count);
    if (!allocated || !endpoint->qps || (cc->telemetry && !endpoint->echoes) ||
        !fg_timers_init(&endpoint->timers, count) ||
        !fg_timers_init(&endpoint->ack_timers, count) ||
        !fg_tasks_init(&endpoint->tasks, &endpoint->plan, &endpoint->stats.tasks_left) ||
        !fg_slab_init(&endpoint->senders, count, sender_size(cc)) ||
        !fg_slab_init(&endpoint->selective_slab, settings->selective ? count : 0,
                      sizeof(fg_selective)) ||
        !fg_slab_init(&endpoint->feedback_slab, cc->on_ack ? count : 0, sizeof(fg_feedback)) ||
        !fg_slab_init(&endpoint->reads_slab, count, sizeof(fg_reads)) ||
        !fg_slab_init(&endpoint->out_of_order_slab, settings->selective ? count : 0,
                      sizeof(fg_out_of_order))) {
        fg_node_free(&endpoint->node);
        return NULL;
    }
    fg_node_choose(&endpoint->node, &settings->cc);
    if (endpoint->acks_each)
        endpoint->settings.ack_request_every = 1;
    endpoint->cnp_interval = !cc->on_cnp        ? FG_NEVER
                             : cc->cnp_interval ? cc->cnp_interval(endpoint)
                                                : 0;
    for (size_t index = 0; index < count; index++) {
        fg_qp *qp = &endpoint->qps[index];
        qp->connection = plan->connections[index];
        qp->expected_psn = qp->highest_psn[false] = qp->connection.peer_psn;
        qp->highest_psn[true] = qp->connection.psn;
    }
    clear_results(plan);
    schedule_next_stream(endpoint);
    update_deadline(endpoint, FG_LONG_AGO);
    return endpoint;
}

const fg_endpoint_stats *fg_endpoint_get_stats(const fg_endpoint *endpoint)
{
    return &endpoint->stats;
}

fg_time fg_endpoint_least_time_left(const fg_endpoint *endpoint)
{
    const fg_node *node = &endpoint->node;
    double bytes = endpoint->planned_bytes;
    for (unsigned port = 0; port < node->port_count; port++)
        bytes -= (double)node->ports[port].bytes;
    double time = bytes * 8e9 / (double)endpoint->line_rate / node->port_count;
    return (fg_time)fmax(0, fmin(time, 0x1p62));
}

uint64_t fg_endpoint_paused_ns(const fg_endpoint *endpoint, fg_time now)
{
    uint64_t paused = 0;
    for (unsigned port = 0; port < endpoint->node.port_count; port++)
        paused += fg_pauses_time(&endpoint->egress[port].pauses, now);
    return paused;
}

const uint64_t *fg_endpoint_get_reordering(const fg_endpoint *endpoint)
{
    return endpoint->reordering;
}

void fg_endpoint_set_group_weight(fg_endpoint *endpoint, uint16_t group, uint16_t weight)
{
    for (unsigned port = 0; port < endpoint->node.port_count; port++)
        fg_scheduler_set_group_weight(&endpoint->egress[port].scheduler, group, weight);
}
