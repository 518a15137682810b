/* The short cut past the queues.
 *
 * Most packets belong to a flow that meets no congestion, and find the link free. Queueing such a
 * packet and asking the policy about it costs several times what measuring it does. So a flow that
 * is `calm` skips both, and leaves its lane untouched too. Its packets come out as they would have
 * the long way, except that each is taken to have left as it came, unconfirmed. No pause is timed
 * from that: a policy begins one only behind a packet that it has seen. */
#include "core/agent/flow.h"

enum {
    FLOWS_IN_CACHE = 2048,
    BUSY_BYTES = 2 * FG_CACHE_LINE, /* of a flow */
};

static void prefetch(const void *start, size_t size)
{
    for (size_t at = 0; at < size; at += FG_CACHE_LINE)
        __builtin_prefetch((const char *)start + at);
}

static inline uint32_t bucket_of(const fg_table *table, const fg_packet *packet)
{
    fg_key key = fg_flow_key(&packet->headers);
    return fg_table_bucket(table, &key);
}

/* In passes, so that the batch's cache misses overlap: the buckets, then the first entry of each,
 * then the second where the first is another's. Each `note` is left at its bucket's first. */
static void fetch_entries(const fg_table *table, fg_packet *const *packets, unsigned count,
                          size_t size)
{
    for (unsigned index = 0; index < count; index++) {
        packets[index]->note = bucket_of(table, packets[index]);
        __builtin_prefetch(&table->buckets[packets[index]->note]);
    }
    for (unsigned index = 0; index < count; index++) {
        packets[index]->note = table->buckets[packets[index]->note];
        prefetch(fg_table_entry(table, packets[index]->note), size);
    }
    for (unsigned index = 0; index < count; index++) {
        const fg_entry *entry = fg_table_entry(table, packets[index]->note);
        if (packets[index]->note && entry->key.id != packets[index]->headers.qp)
            prefetch(fg_table_entry(table, entry->chain), size);
    }
}

static void fetch_answered(const fg_table *ways, fg_packet *const *packets, unsigned count)
{
    fetch_entries(ways, packets, count, sizeof(fg_way_back));
    for (unsigned index = 0; index < count; index++) {
        fg_key key = fg_flow_key(&packets[index]->headers);
        const fg_way_back *way = fg_table_search(ways, packets[index]->note, &key);
        if (way && way->pairing)
            prefetch(FG_CONTAINER(way->pairing, fg_flow, progress.pairing),
                     offsetof(fg_flow, queue));
    }
}

void fg_forward_expect(const fg_node *node, unsigned port, fg_packet *const *packets,
                       unsigned count)
{
    const fg_agent *agent = (const fg_agent *)node;
    /* A copy, which the compiler can keep in registers. */
    const fg_table table = port == FG_AGENT_HOST ? agent->flows : agent->pairings.ways_back;
    if (table.count <= FLOWS_IN_CACHE) {
        for (unsigned index = 0; index < count; index++) {
            packets[index]->note = table.buckets[bucket_of(&table, packets[index])];
            __builtin_prefetch(fg_table_entry(&table, packets[index]->note));
        }
    } else if (port == FG_AGENT_HOST) {
        fetch_entries(&table, packets, count, BUSY_BYTES);
    } else {
        fetch_answered(&table, packets, count);
    }
}

/* If the table has changed since the packet was expected, its flow may be missed. */
static inline fg_flow *calm_flow_of(const fg_agent *agent, const fg_packet *packet)
{
    fg_key key = fg_flow_key(&packet->headers);
    fg_flow *flow = fg_table_search(&agent->flows, packet->note, &key);
    return FG_LIKELY(flow && flow->calm && flow->own_port == packet->headers.source_port &&
                     packet->headers.kind == FG_KIND_DATA)
               ? flow
               : NULL;
}

unsigned fg_forward_from_host(fg_agent *agent, fg_packet *const *packets, unsigned count)
{
    unsigned done = 0;
    for (fg_flow *flow; done < count && (flow = calm_flow_of(agent, packets[done])); done++) {
        fg_packet *packet = packets[done];
        fg_time now = packet->time;
        fg_flow_count_gap(agent, flow, now - flow->entry.used);
        fg_flow_arrives(flow, packet, now);
        fg_flow_departs(agent, flow, packet, now);
        flow->left = fg_max(flow->left, now);
    }
    agent->stats.data_packets += done;
    fg_train(agent, done);
    return done;
}

/* An ACK that lets a held flow go on is the last, as that flow is now due. */
unsigned fg_forward_from_fabric(fg_agent *agent, fg_packet *const *packets, unsigned count)
{
    unsigned done = 0;
    for (; done < count && fg_is_roce(&packets[done]->headers) && !fg_flows_may_send(agent); done++)
        fg_feedback_receive(agent, &packets[done]->headers, packets[done]->time);
    return done;
}
