/* The agent as a node. Only data from the host is ever held; all else passes straight through. */
#include <stdlib.h>

#include "core/agent/policy.h"
#include "core/memory.h"
#include "core/pfc.h"
#include "flowgap/histogram.h"

/* Tells the driver what there is to do. Every entry point ends with this. */
static inline void publish(fg_agent *agent, fg_time now)
{
    fg_time deadline = fg_min(fg_timers_next(&agent->timers), agent->renew_nic_pause);
    uint64_t ready = 0;
    for (unsigned port = 0; port < 2; port++) {
        const fg_side *side = &agent->sides[port];
        bool data = side->data.head || (port == FG_AGENT_FABRIC && fg_flows_may_send(agent));
        if (data && side->paused_until > now) {
            deadline = fg_min(deadline, side->paused_until);
            data = false;
        }
        ready |= (uint64_t)(data || side->urgent.head) << port;
    }
    agent->node.ready[0] = ready;
    agent->node.deadline = deadline;
}

static void tell_nic(fg_agent *agent, uint16_t quanta)
{
    fg_packet *frame = fg_node_make(&agent->node);
    if (!frame)
        return;
    fg_pfc_build(frame, 1u << agent->settings.priority, quanta ? ~0u : 0);
    fg_queue_push(&agent->sides[FG_AGENT_HOST].urgent, frame);
    agent->stats.pfc_to_nic += quanta > 0;
}

/* Pauses the NIC at the mark. Resumes it at half of that, unless the fabric or another thread wants
 * it paused. */
static void regulate_nic(fg_agent *agent, fg_time now)
{
    uint64_t mark = agent->settings.pause_nic_at, held = agent->stats.held_bytes;
    if (agent->renew_nic_pause == FG_NEVER) {
        if (!mark || held < mark)
            return;
        __atomic_add_fetch(&agent->nic_pause->wanted_by, 1, __ATOMIC_RELAXED);
    } else if ((!mark || held <= mark / 2) && agent->sides[FG_AGENT_FABRIC].paused_until <= now) {
        agent->renew_nic_pause = FG_NEVER;
        if (!__atomic_sub_fetch(&agent->nic_pause->wanted_by, 1, __ATOMIC_RELAXED))
            tell_nic(agent, 0);
        return;
    } else if (agent->renew_nic_pause > now) {
        return;
    }
    agent->renew_nic_pause =
        now + fg_pfc_duration(&agent->node.ports[FG_AGENT_HOST], FG_PFC_MAX_QUANTA) / 2;
    tell_nic(agent, FG_PFC_MAX_QUANTA);
}

static void pass(fg_agent *agent, unsigned to, fg_packet *packet)
{
    fg_side *side = &agent->sides[to];
    fg_queue *queue = packet->headers.kind == FG_KIND_DATA ? &side->data : &side->urgent;
    if (fg_overflows(agent, queue->bytes))
        fg_node_drop(&agent->node, packet, FG_DROP_QUEUE_FULL);
    else
        fg_queue_push(queue, packet);
}

static void inspect(fg_agent *agent, unsigned port, const fg_packet *packet, fg_time now)
{
    const fg_headers *headers = &packet->headers;
    if (headers->kind == FG_KIND_MALFORMED) {
        agent->stats.malformed++;
    } else if (headers->kind == FG_KIND_PFC) {
        agent->stats.pfc_relayed++;
        fg_pauses pauses;
        pauses.until[agent->settings.priority] = agent->sides[port].paused_until;
        fg_pfc_obey(packet, &agent->node.ports[port], now, &pauses);
        agent->sides[port].paused_until = pauses.until[agent->settings.priority];
    } else if (port == FG_AGENT_FABRIC) {
        fg_feedback_receive(agent, headers, now);
    }
}

static void count_gap(fg_agent *agent, fg_flow *flow, fg_time gap)
{
    flow->gaps[fg_histogram_bucket(gap, FG_FLOW_GAP_BITS)]++;
    agent->gaps[fg_histogram_bucket(gap, FG_HOST_GAP_BITS)]++;
    const fg_agent_settings *settings = &agent->settings;
    if (++agent->gap_count >= settings->training && !agent->stats.threshold)
        agent->stats.threshold =
            fg_max(1, fg_histogram_percentile(agent->gaps, FG_HOST_GAP_BITS, settings->percentile));
}

static void take_data(fg_agent *agent, fg_packet *packet, fg_time now)
{
    agent->stats.data_packets++;
    fg_key key = fg_flow_key(&packet->headers);
    fg_flow *flow = fg_table_find(&agent->flows, &key);
    bool cut = false;
    if (flow) {
        fg_time gap = now - flow->entry.used;
        count_gap(agent, flow, gap);
        cut = agent->policy->cuts_before && agent->policy->cuts_before(agent, flow, packet, gap);
    } else if ((flow = fg_table_add(&agent->flows, &key, now))) {
        flow->left = FG_LONG_AGO;
    } else {
        agent->stats.untracked++;
        pass(agent, FG_AGENT_FABRIC, packet);
        return;
    }
    flow->entry.used = now;
    flow->packets++;
    flow->bytes += packet->length;
    fg_hold_enqueue(agent, flow, packet, cut, now);
}

static void receive(fg_node *node, unsigned port, fg_packet *packet, fg_time now)
{
    fg_agent *agent = (fg_agent *)node;
    if (port == FG_AGENT_HOST && packet->headers.kind == FG_KIND_DATA) {
        take_data(agent, packet, now);
    } else {
        bool fabrics_pfc = port == FG_AGENT_FABRIC && packet->headers.kind == FG_KIND_PFC;
        inspect(agent, port, packet, now);
        pass(agent, !port, packet);
        /* The NIC heeds only the latest frame, so a pause of ours must follow the fabric's. */
        if (fabrics_pfc && __atomic_load_n(&agent->nic_pause->wanted_by, __ATOMIC_RELAXED))
            tell_nic(agent, FG_PFC_MAX_QUANTA);
    }
    regulate_nic(agent, now);
    publish(agent, now);
}

static void prefetch(const fg_node *node, unsigned port, fg_packet *const *packets, unsigned count)
{
    const fg_agent *agent = (const fg_agent *)node;
    const fg_table *table = port == FG_AGENT_HOST ? &agent->flows : &agent->pairings.ways_back;
    fg_table_prefetch(table, fg_flow_key, packets, count);
}

static fg_packet *transmit(fg_node *node, unsigned port, fg_time now)
{
    fg_agent *agent = (fg_agent *)node;
    fg_side *side = &agent->sides[port];
    bool paused = side->paused_until > now;
    /* Untracked packets go before the flows', or a flow that gains an entry could overtake them. */
    fg_packet *packet = fg_queue_pop(side->urgent.head || paused ? &side->urgent : &side->data);
    if (port == FG_AGENT_FABRIC && packet && fg_is_roce(&packet->headers)) {
        fg_hold_use_tuple(agent, NULL, packet, now);
    } else if (port == FG_AGENT_FABRIC && !packet && !paused) {
        packet = fg_hold_dequeue(agent, now);
        regulate_nic(agent, now);
    }
    publish(agent, now);
    return packet;
}

static void sent(fg_node *node, unsigned port, fg_time left)
{
    if (port == FG_AGENT_FABRIC)
        fg_hold_confirm((fg_agent *)node, left);
}

static void advance(fg_node *node, fg_time now)
{
    fg_agent *agent = (fg_agent *)node;
    for (fg_timer *timer; (timer = fg_timers_pop(&agent->timers, now));)
        fg_hold_wake(agent, FG_CONTAINER(timer, fg_flow, timer), now);
    regulate_nic(agent, now);
    publish(agent, now);
}

static uint64_t held(const fg_node *node)
{
    const fg_agent *agent = (const fg_agent *)node;
    uint64_t packets = agent->held_packets;
    for (unsigned port = 0; port < 2; port++)
        packets += agent->sides[port].urgent.packets + agent->sides[port].data.packets;
    return packets;
}

static void destroy(fg_node *node)
{
    fg_agent *agent = (fg_agent *)node;
    fg_timers_destroy(&agent->timers);
    fg_table_destroy(&agent->flows);
    fg_table_destroy(&agent->tuples);
    fg_pairings_destroy(&agent->pairings);
    free(agent->cuts);
    free(agent);
}

static const fg_node_ops ops = {
    .prefetch = prefetch,
    .receive = receive,
    .transmit = transmit,
    .sent = sent,
    .advance = advance,
    .held = held,
    .destroy = destroy,
};

fg_node *fg_agent_new(fg_pool *pool, const fg_agent_settings *settings, uint32_t flows,
                      fg_time keep, uint64_t seed)
{
    fg_agent *agent = fg_allocate_lines(sizeof *agent);
    if (!agent)
        return NULL;
    if (!fg_node_init(&agent->node, &ops, pool, 2) || !fg_timers_init(&agent->timers, flows) ||
        !fg_table_init(&agent->flows, flows, sizeof(fg_flow), keep) ||
        !fg_table_init(&agent->tuples, flows, sizeof(fg_tuple), keep) ||
        !(agent->cuts = calloc(FG_CUT_SLOTS, sizeof *agent->cuts)) ||
        !fg_feedback_init(agent, flows, keep)) {
        fg_node_free(&agent->node);
        return NULL;
    }
    fg_list_init(&agent->prompt);
    fg_list_init(&agent->late);
    agent->sides[FG_AGENT_HOST].paused_until = FG_LONG_AGO;
    agent->sides[FG_AGENT_FABRIC].paused_until = FG_LONG_AGO;
    agent->renew_nic_pause = FG_NEVER;
    agent->nic_pause = &agent->own_pause;
    agent->random = seed;
    fg_agent_configure(&agent->node, settings, 0);
    return &agent->node;
}

/* Pauses under way were begun for other settings, so they end here. */
static void end_pauses(fg_agent *agent, fg_time now)
{
    for (uint32_t index = 0; index < agent->flows.count; index++) {
        fg_flow *flow = fg_table_at(&agent->flows, index);
        fg_hold_give_up(agent, flow);
        fg_hold_wake(agent, flow, now);
    }
    regulate_nic(agent, now);
    publish(agent, now);
}

void fg_agent_configure(fg_node *node, const fg_agent_settings *settings, fg_time now)
{
    fg_agent *agent = (fg_agent *)node;
    bool other = fg_node_choose(node, &settings->policy);
    for (uint32_t index = 0; other && index < agent->flows.count; index++) {
        fg_flow *flow = fg_table_at(&agent->flows, index);
        memset(flow->state, 0, sizeof flow->state);
        fg_feedback_forget(flow);
    }
    agent->policy = settings->policy.algorithm->policy;
    agent->settings = *settings;
    agent->stats.threshold = settings->threshold;
    agent->releasing = false;
    end_pauses(agent, now);
}

void fg_agent_share_nic(fg_node *node, fg_nic_pause *pause)
{
    ((fg_agent *)node)->nic_pause = pause;
}

void fg_agent_release_all(fg_node *node, fg_time now)
{
    fg_agent *agent = (fg_agent *)node;
    agent->releasing = true;
    agent->settings.pause_nic_at = 0;
    end_pauses(agent, now);
}
