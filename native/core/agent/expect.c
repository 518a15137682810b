/* Fetches the state that a batch of packets will need. It works in passes, so that the batch's
 * cache misses overlap, and leaves in each packet's `note` where the search for its entry starts.
 */
#include "core/agent/agent.h"

enum {
    FLOWS_IN_CACHE = 2048,
    LONG_STREAK = 128, /* of calm packets, after which the next are taken to be calm too */
    CALM_BYTES = 2 * FG_CACHE_LINE, /* what the short cut reads of a flow */
};

static inline uint32_t bucket_of(const fg_table *table, const fg_packet *packet)
{
    fg_key key = fg_flow_key(&packet->headers);
    return fg_table_bucket(table, &key);
}

/* One pass does for a few calm flows, which are no further off than the second-level cache. */
static void touch_entries(const fg_table *table, fg_packet *const *packets, unsigned count)
{
    for (unsigned index = 0; index < count; index++) {
        packets[index]->note = table->buckets[bucket_of(table, packets[index])];
        __builtin_prefetch(fg_table_entry(table, packets[index]->note));
    }
}

/* The buckets, then the first entry of each, then the second where the first is another's. It is
 * inlined so that `size` is a constant. */
static inline __attribute__((always_inline)) void
fetch_entries(const fg_table *table, fg_packet *const *packets, unsigned count, size_t size)
{
    for (unsigned index = 0; index < count; index++) {
        packets[index]->note = bucket_of(table, packets[index]);
        __builtin_prefetch(&table->buckets[packets[index]->note]);
    }
    for (unsigned index = 0; index < count; index++) {
        packets[index]->note = table->buckets[packets[index]->note];
        fg_prefetch(fg_table_entry(table, packets[index]->note), size);
    }
    for (unsigned index = 0; index < count; index++) {
        const fg_entry *entry = fg_table_entry(table, packets[index]->note);
        if (packets[index]->note && entry->key.id != packets[index]->headers.qp)
            fg_prefetch(fg_table_entry(table, entry->chain), size);
    }
}

static void fetch_senders(const fg_table *flows, fg_packet *const *packets, unsigned count)
{
    fetch_entries(flows, packets, count, sizeof(fg_flow));
    for (unsigned index = 0; index < count; index++) {
        const fg_flow *flow = fg_expected_entry(flows, packets[index]);
        if (!flow)
            continue;
        __builtin_prefetch(flow->lane);
        __builtin_prefetch(flow->history);
        __builtin_prefetch(&flow->history->gaps[flow->gap_bucket]);
    }
}

static void fetch_answered(const fg_agent *agent, fg_packet *const *packets, unsigned count)
{
    const fg_table *ways = &agent->pairings.ways_back;
    fetch_entries(ways, packets, count, sizeof(fg_way_back));
    for (unsigned index = 0; index < count; index++) {
        const fg_way_back *way = fg_expected_entry(ways, packets[index]);
        if (!way || !way->pairing)
            continue;
        const fg_flow *flow = FG_CONTAINER(way->pairing, fg_flow, progress.pairing);
        fg_prefetch(flow, offsetof(fg_flow, queue));
        __builtin_prefetch(fg_history_of(agent, flow));
    }
}

void fg_agent_expect(const fg_node *node, unsigned port, fg_packet *const *packets, unsigned count)
{
    const fg_agent *agent = (const fg_agent *)node;
    /* A copy, which the compiler can keep in registers. */
    const fg_table table = port == FG_AGENT_HOST ? agent->flows : agent->pairings.ways_back;
    bool calm = agent->stats.data_packets - agent->calm_since > LONG_STREAK;
    if (calm && table.count <= FLOWS_IN_CACHE)
        touch_entries(&table, packets, count);
    else if (port == FG_AGENT_FABRIC)
        fetch_answered(agent, packets, count);
    else if (calm)
        fetch_entries(&table, packets, count, CALM_BYTES);
    else
        fetch_senders(&table, packets, count);
}
