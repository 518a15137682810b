#include "core/agent/agent.h"

_Static_assert(FG_HOST_GAP_BUCKETS == FG_HISTOGRAM_BUCKETS(FG_HOST_GAP_BITS), "as Python reads it");
_Static_assert(FG_FLOW_GAP_BUCKETS == FG_HISTOGRAM_BUCKETS(FG_FLOW_GAP_BITS), "as Python reads it");

const fg_agent_stats *fg_agent_get_stats(const fg_node *node)
{
    return &((const fg_agent *)node)->stats;
}

const uint64_t *fg_agent_gaps(const fg_node *node)
{
    return ((const fg_agent *)node)->gaps;
}

void fg_agent_log_cut(fg_agent *agent, const fg_cut *cut)
{
    uint64_t number = agent->stats.gaps_injected;
    __atomic_thread_fence(__ATOMIC_RELEASE);
    agent->cuts[number % FG_CUT_SLOTS] = *cut;
    __atomic_store_n(&agent->stats.gaps_injected, number + 1, __ATOMIC_RELEASE);
}

/* The count serves as a seqlock's. */
bool fg_agent_cut(const fg_node *node, uint64_t number, fg_cut *copy)
{
    const fg_agent *agent = (const fg_agent *)node;
    if (number >= __atomic_load_n(&agent->stats.gaps_injected, __ATOMIC_ACQUIRE))
        return false;
    *copy = agent->cuts[number % FG_CUT_SLOTS];
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return __atomic_load_n(&agent->stats.gaps_injected, __ATOMIC_RELAXED) - number <= FG_CUT_LOG;
}

uint32_t fg_agent_flow_count(const fg_node *node)
{
    return ((const fg_agent *)node)->flows.count;
}

/* Follows no pointer in the flow, which the node's own thread may be clearing for reuse. */
void fg_agent_flow(const fg_node *node, uint32_t index, fg_flow_report *report)
{
    const fg_agent *agent = (const fg_agent *)node;
    const fg_flow *flow = fg_table_at(&agent->flows, index);
    *report = (fg_flow_report){
        .src = flow->entry.key.src,
        .dst = flow->entry.key.dst,
        .qp = (uint32_t)flow->entry.key.id,
        .packets = flow->packets,
        .bytes = flow->bytes,
        .flowlets = flow->flowlets,
        .gaps_injected = flow->gaps_injected,
        .held_bytes = flow->queue.bytes,
        .last_seen = flow->entry.used,
        .rtt = flow->progress.rtt,
        .paired = flow->progress.pairing.way_back,
    };
    for (unsigned bucket = 0; bucket < FG_FLOW_GAP_BUCKETS; bucket++)
        report->gaps[bucket] = flow->gaps[bucket];
}
