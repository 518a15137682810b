/* The agent as a node: what its driver and Python call. */
#include "hostagent/core/agent.h"

#include "hostagent/core/five_tuples.h"
#include "native/packet/memory.h"

_Static_assert(FG_HOST_GAP_BUCKETS == FG_HISTOGRAM_BUCKETS(FG_HOST_GAP_BITS), "as Python reads it");
_Static_assert(FG_FLOW_GAP_BUCKETS == FG_HISTOGRAM_BUCKETS(FG_FLOW_GAP_BITS), "as Python reads it");

enum {
    MAX_WARM_FLOWS = 8,
    MAX_CACHED_FLOWS = 128, /* whose records take about a quarter of a small L2 cache */
};

static fg_agent_core *core_of(const fg_node *node)
{
    return FG_CONTAINER(node, fg_agent_core, view.node);
}

/* Tells the driver which ports have a packet, and when to call again. Every entry point ends so. */
static inline void publish(fg_agent_core *core, fg_time now)
{
    fg_time next_turn = fg_flow_queues_next_turn(&core->queues);
    bool to_fabric = next_turn <= now || fg_port_queue_is_ready(&core->to_fabric);
    bool to_host =
        fg_resequencer_has_backlog(&core->resequencer) || fg_port_queue_is_ready(&core->to_host);
    fg_time deadline = fg_min(core->queues.wakes.next, core->resequencer.timers.next);
    deadline = fg_min(deadline, core->nic.renew_pause_at);
    deadline = fg_min(deadline, fg_min(core->to_host.resume_at, core->to_fabric.resume_at));
    fg_node *node = &core->view.node;
    node->ready[0] = (uint64_t)to_fabric << FG_AGENT_FABRIC | (uint64_t)to_host << FG_AGENT_HOST;
    node->deadline = next_turn > now ? fg_min(deadline, next_turn) : deadline;
}

/* PFC from either side is obeyed, and passed on to the other. */
static void take_pause(fg_agent_core *core, unsigned port, fg_packet *frame, fg_time now)
{
    bool from_fabric = port == FG_AGENT_FABRIC;
    core->stats.pfc_relayed++;
    fg_port_queue_obey(from_fabric ? &core->to_fabric : &core->to_host,
                       &core->view.node.ports[port], frame, now);
    fg_port_queue_push_control(from_fabric ? &core->to_host : &core->to_fabric, frame);
    if (from_fabric)
        fg_nic_repeat_pause(&core->nic);
}

static void receive(fg_node *node, unsigned port, fg_packet *packet, fg_time now)
{
    fg_agent_core *core = core_of(node);
    core->stats.malformed += packet->headers.kind == FG_KIND_MALFORMED;
    if (packet->headers.kind == FG_KIND_PFC)
        take_pause(core, port, packet, now);
    else if (port == FG_AGENT_FABRIC)
        fg_inbound_receive(core, packet, now);
    else
        fg_outbound_receive(core, packet, now);
    if (core->view.settings.pause_nic_at)
        fg_nic_regulate(&core->nic, &core->queues, now);
    publish(core, now);
}

static fg_packet *transmit(fg_node *node, unsigned port, fg_time now)
{
    fg_agent_core *core = core_of(node);
    fg_packet *packet =
        port == FG_AGENT_FABRIC ? fg_outbound_transmit(core, now) : fg_inbound_transmit(core, now);
    publish(core, now);
    return packet;
}

static void sent(fg_node *node, unsigned port, fg_time left)
{
    if (port == FG_AGENT_FABRIC)
        fg_outbound_confirm(core_of(node), left);
}

static void advance(fg_node *node, fg_time now)
{
    fg_agent_core *core = core_of(node);
    fg_port_queue_advance(&core->to_host, now);
    fg_port_queue_advance(&core->to_fabric, now);
    fg_flow_queues_advance(&core->queues, now);
    fg_resequencer_advance(&core->resequencer, now);
    fg_nic_regulate(&core->nic, &core->queues, now);
    publish(core, now);
}

static void prefetch(const fg_node *node, unsigned port, fg_packet *const *packets, unsigned count)
{
    const fg_agent_core *core = core_of(node);
    bool live = fg_pool_has_payloads(node->pool);
    /* A new source port or a request for an ACK changes the ICRC, at the frame's far end. */
    if (live && port == FG_AGENT_HOST && (core->rewrites_ports || core->acks.asks_for_acks))
        for (unsigned index = 0; index < count; index++)
            fg_prefetch_to_write(packets[index]->data + packets[index]->stored - FG_ICRC_BYTES);
    /* A live agent has a core to itself, whose cache keeps a small table. */
    if (live && core->flows.count <= MAX_CACHED_FLOWS)
        return;
    if (port == FG_AGENT_HOST)
        fg_table_prefetch(&core->flows, fg_qp_key, FG_KIND_DATA, packets, count);
    else
        fg_table_prefetch(&core->acks.pairings.sending_qps, fg_qp_key, FG_KIND_ACK, packets, count);
}

static void warm(const fg_node *node)
{
    const fg_agent_core *core = core_of(node);
    fg_prefetch_between(&core->view.settings, core->to_host.responses);
    fg_prefetch_between(&core->to_fabric, core->to_fabric.responses);
    fg_prefetch_between(&core->peers, core + 1);
    for (unsigned used = core->queues.classes_used; used; used &= used - 1)
        __builtin_prefetch(core->queues.classes[__builtin_ctz(used)].by_age.heap);
    /* No batch announces the NIC's packets in virtual time. With few flows, fetch them all. */
    if (core->flows.count > MAX_WARM_FLOWS)
        return;
    fg_prefetch(core->flows.buckets, core->flows.bucket_count * sizeof *core->flows.buckets);
    for (uint32_t index = 0; index < core->flows.count; index++) {
        const fg_flow_record *flow = fg_table_at(&core->flows, index);
        fg_prefetch_between(flow, flow->view.state);
    }
}

static void link_changed(fg_node *node, unsigned port, fg_time now)
{
    (void)port;
    fg_flow_queues_set_longest_wait(&core_of(node)->queues);
    publish(core_of(node), now);
}

static uint64_t held(const fg_node *node)
{
    const fg_agent_core *core = core_of(node);
    return core->queues.packets + core->resequencer.packets + fg_port_queue_count(&core->to_host) +
           fg_port_queue_count(&core->to_fabric);
}

static void destroy(fg_node *node)
{
    fg_agent_core *core = core_of(node);
    fg_table_destroy(&core->peers);
    fg_table_destroy(&core->flows);
    fg_table_destroy(&core->five_tuples);
    fg_flow_queues_destroy(&core->queues);
    fg_pairings_destroy(&core->acks.pairings);
    fg_resequencer_destroy(&core->resequencer);
    fg_release(core->gaps.buckets);
    fg_release(core->flow_acks);
    fg_release(core->flow_gaps);
    fg_release(core->sent_log.ring);
    fg_release(core->cuts.ring);
    fg_release(core);
}

static const fg_node_ops ops = {
    .prefetch = prefetch,
    .warm = warm,
    .receive = receive,
    .transmit = transmit,
    .sent = sent,
    .advance = advance,
    .link_changed = link_changed,
    .held = held,
    .destroy = destroy,
};

static void forget_flow(void *flow)
{
    assert(!((fg_flow_record *)flow)->view.queue.head);
    fg_ack_tracker_forget(flow);
}

static bool init_parts(fg_agent_core *core, uint32_t flows, fg_time keep)
{
    fg_port_queue_init(&core->to_host, &core->view);
    fg_port_queue_init(&core->to_fabric, &core->view);
    fg_nic_control_init(&core->nic, &core->to_host, &core->stats);
    core->acks = (fg_ack_tracker){.agent = &core->view, .pairings.undo = fg_inbound_undo_pairing};
    core->resequencer = (fg_resequencer){.agent = &core->view,
                                         .stats = &core->stats,
                                         .peers = &core->peers,
                                         .to_host = &core->to_host,
                                         .to_fabric = &core->to_fabric};
    core->sent_log.ring = fg_reserve(FG_SENT_LOG_PACKETS * sizeof *core->sent_log.ring);
    core->cuts.ring = fg_reserve(FG_CUT_LOG_SLOTS * sizeof *core->cuts.ring);
    core->flow_acks = fg_reserve(flows * sizeof *core->flow_acks);
    core->flow_gaps = fg_reserve(flows * sizeof *core->flow_gaps);
    core->gaps.buckets = fg_reserve(FG_HOST_GAP_BUCKETS * sizeof *core->gaps.buckets);
    bool whole = core->gaps.buckets && core->flow_acks && core->flow_gaps && core->sent_log.ring &&
                 core->cuts.ring &&
                 fg_table_init(&core->peers, flows, sizeof(fg_peer), fg_keep_addresses(keep)) &&
                 fg_table_init(&core->flows, flows, sizeof(fg_flow_record), keep) &&
                 fg_table_init(&core->five_tuples, flows, sizeof(fg_five_tuple), keep) &&
                 fg_flow_queues_init(&core->queues, &core->view, &core->to_fabric, flows) &&
                 fg_pairings_init(&core->acks.pairings, &core->peers, flows, keep) &&
                 fg_resequencer_init(&core->resequencer, flows, keep);
    core->flows.forget = forget_flow;
    return whole;
}

fg_node *fg_agent_new(fg_pool *pool, const fg_agent_settings *settings, uint32_t flows,
                      fg_time keep, uint64_t seed)
{
    fg_agent_core *core = fg_allocate(sizeof *core);
    if (!core)
        return NULL;
    fg_node *node = &core->view.node;
    if (!fg_node_init(node, &ops, pool, 2) || !init_parts(core, flows, keep)) {
        fg_node_free(node);
        return NULL;
    }
    core->view.random = seed;
    core->least_keep = keep;
    fg_agent_configure(node, settings, 0);
    return node;
}

/* Pauses under way were begun for other settings, so they end here. */
static void end_pauses(fg_agent_core *core, fg_time now)
{
    for (uint32_t index = 0; index < core->flows.count; index++) {
        fg_flow_record *flow = fg_table_at(&core->flows, index);
        fg_give_up_cut(&core->view, &flow->view);
        flow->view.draining = false;
        fg_flow_queues_wake(&core->queues, &flow->queue, now);
    }
    fg_nic_regulate(&core->nic, &core->queues, now);
    publish(core, now);
}

static void forget_policy(fg_agent_core *core)
{
    for (uint32_t index = 0; index < core->flows.count; index++) {
        fg_flow_record *flow = fg_table_at(&core->flows, index);
        assert(core->flows.entry_size == sizeof *flow);
        memset(flow->view.state, 0, sizeof flow->view.state);
        flow->view.activity = NULL;
        fg_ack_tracker_forget(flow);
        for (fg_packet *packet = flow->view.queue.head; packet; packet = packet->next)
            packet->cut = false;
    }
    for (uint32_t index = 0; index < core->peers.count; index++) {
        fg_peer *peer = fg_table_at(&core->peers, index);
        peer->partner = (fg_partner){0};
        fg_partner_check_restart(&peer->check); /* since its round trip has just been forgotten */
    }
}

void fg_agent_configure(fg_node *node, const fg_agent_settings *settings, fg_time now)
{
    fg_agent_core *core = core_of(node);
    if (fg_node_choose(node, &settings->policy))
        forget_policy(core);
    const fg_policy *policy = core->policy = settings->policy.algorithm->policy;
    memset(core->view.state, 0, sizeof core->view.state);
    core->view.settings = *settings;
    core->view.settings.resequence |= policy->stripes;
    if (!core->view.settings.resequence)
        fg_resequencer_flush(&core->resequencer, now);

    /* This only saves work: a policy with none of these hooks has no way to ask for a pause. */
    bool can_cut = policy->cuts_before || policy->departs || policy->measured || policy->answered ||
                   policy->on_ack || policy->on_nak || policy->on_cnp || policy->on_echo;
    core->detects_masked_gaps = can_cut && settings->repath != FG_REPATH_PORT;
    core->acks.asks_for_acks = policy->asks_for_acks;
    core->resequencer.waits_at_every_hole = settings->resequence;
    core->queues.shares_link = policy->shares_link;
    core->queues.releasing = core->resequencer.releasing = false;
    fg_inbound_set_time_scale(core);
    end_pauses(core, now);
}

void fg_agent_release_all(fg_node *node, fg_time now)
{
    fg_agent_core *core = core_of(node);
    core->queues.releasing = core->resequencer.releasing = true;
    core->view.settings.pause_nic_at = 0;
    fg_resequencer_flush(&core->resequencer, now);
    end_pauses(core, now);
}

void fg_agent_share_nic(fg_node *node, fg_nic_pause *pause)
{
    core_of(node)->nic.pause = pause;
}

void fg_agent_place_in_nic(fg_node *node)
{
    core_of(node)->nic.is_part_of_nic = true;
}

void fg_agent_shrink_flows(fg_node *node)
{
    static const fg_policy NO_HOOKS;
    fg_agent_core *core = core_of(node);
    assert(!core->flows.count);
    core->omits_flow_gaps = true;
    if (!memcmp(core->policy, &NO_HOOKS, sizeof NO_HOOKS))
        core->flows.entry_size = FG_STATELESS_FLOW_BYTES;
}

void fg_agent_set_open_loop(fg_node *node)
{
    core_of(node)->is_open_loop = true;
}

const fg_agent_stats *fg_agent_get_stats(const fg_node *node)
{
    return &core_of(node)->stats;
}

void fg_agent_gaps(const fg_node *node, uint64_t *buckets)
{
    fg_gap_histogram_read(&core_of(node)->gaps, buckets);
}

bool fg_agent_cut(const fg_node *node, uint64_t number, fg_cut *copy)
{
    return fg_cut_log_copy(&core_of(node)->cuts, number, copy);
}

uint32_t fg_agent_flow_count(const fg_node *node)
{
    return core_of(node)->flows.count;
}

uint32_t fg_agent_flows_since(const fg_node *node, fg_time since, uint32_t *indexes, uint32_t room)
{
    const fg_table *flows = &core_of(node)->flows;
    uint32_t found = 0;
    for (uint32_t index = 0; index < flows->count; index++) {
        const fg_flow_record *flow = fg_table_at(flows, index);
        if (flow->entry.used < since && !flow->view.queue.head)
            continue;
        if (found < room)
            indexes[found] = index;
        found++;
    }
    return found;
}

const char *fg_agent_activity(const fg_node *node, const fg_packet *packet)
{
    fg_key key = fg_qp_key(&packet->headers);
    const fg_flow_record *flow = fg_table_find(&core_of(node)->flows, &key);
    return flow ? flow->view.activity : NULL;
}

/* Follows no pointer in the flow, which the node's own thread may be clearing for reuse. */
void fg_agent_flow(const fg_node *node, uint32_t index, fg_flow_report *report)
{
    const fg_agent_core *core = core_of(node);
    const fg_flow_record *flow = fg_table_at(&core->flows, index);
    *report = (fg_flow_report){
        .src = flow->entry.key.src,
        .dst = flow->entry.key.dst,
        .qp = (uint32_t)flow->entry.key.id,
        .packets = flow->view.packets,
        .bytes = flow->view.bytes,
        .flowlets = flow->flowlets,
        .gaps_injected = flow->gaps_injected,
        .port_changes = flow->port_changes,
        .source_port = flow->last_port,
        .activity = flow->view.activity,
        .pausing = flow->view.cutting,
        .held_bytes = flow->view.queue.bytes,
        .last_seen = flow->entry.used,
        .rtt = core->flow_acks[index].rtt.latest,
        .paired = fg_is_paired(&core->flow_acks[index].pairing),
    };
    if (core->omits_flow_gaps)
        return;
    for (unsigned bucket = 0; bucket < FG_FLOW_GAP_BUCKETS; bucket++)
        report->gaps[bucket] = core->flow_gaps[index].counts[bucket];
}
