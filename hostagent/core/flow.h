/* All that the agent keeps for one flow. Policies are given only its `view` part. */
#pragma once
#include "hostagent/core/flow_queues.h"
#include "hostagent/core/peers.h"
#include "hostagent/core/retries.h"

/* What the wire tells of a flow's progress. It is all zeros while `peer` is NULL, and so it stays
 * unless the policy `reads_acks`. */
typedef struct {
    uint32_t last_sent; /* the PSN that left last */
    bool ack_due;       /* the last packet to leave asked for an ACK */
    bool recovering;    /* a NAK has come, and the retransmission has not passed yet */

    fg_peer *peer; /* NULL until the flow sends a packet that will be acknowledged */
    struct fg_flow_record *flow;
    fg_pairing pairing;
    uint32_t highest_at_nak;      /* the highest PSN that had been sent when the last NAK came */
    uint32_t bytes_since_request; /* since a packet asked for an ACK */
    fg_time timed_out_at;         /* the last retransmission that no NAK had asked for */
    fg_rtt rtt;
    fg_probes probes;
} fg_flow_acks;

/* A histogram of a flow's gaps. All counts are halved before one overflows. */
typedef struct {
    uint32_t counts[FG_FLOW_GAP_BUCKETS];
} fg_flow_gaps;

typedef struct fg_flow_record {
    _Alignas(FG_CACHE_LINE) fg_entry entry; /* `used` is when its last packet arrived */
    fg_time last_departure; /* FG_NEVER until the driver has confirmed when the packet left */
    fg_flow_queue queue;
    struct fg_flow_record *next_unconfirmed; /* among those that await confirmation */
    struct fg_five_tuple *five_tuple; /* the last that it used; the entry may have been reused */
    uint32_t queued_responses;        /* READ responses and ACKs in its queue */
    bool has_responded;               /* it has carried READ responses, so its ACKs take its path */
    uint16_t last_port;               /* the source port with which its last data packet left */
    uint64_t flowlets, gaps_injected, port_changes;
    uint32_t flow_label; /* this and the next are of its last striped packet, for markers */
    uint8_t traffic_class;
    fg_retries retries[2];   /* by `headers.response` */
    fg_time untracked_until; /* packets that no ACK will confirm may be in flight until then */
    /* This and the flow's fg_flow_gaps are large and not always needed, so they lie at one index in
     * two arrays of their own, whose pages take memory only once they are written. */
    fg_flow_acks *acks;
    fg_flow view;
    char end[]; /* takes no room, and marks where the fields end */
} fg_flow_record;

_Static_assert(offsetof(fg_flow_record, view.state) + sizeof((fg_flow){0}.state) ==
                   offsetof(fg_flow_record, end),
               "fg_agent_shrink_flows cuts off the policy's state, so that must come last");

/* The size of a record that ends before the policy's state, in whole cache lines. */
#define FG_STATELESS_FLOW_BYTES                                                                    \
    ((offsetof(fg_flow_record, view.state) + FG_CACHE_LINE - 1) / FG_CACHE_LINE * FG_CACHE_LINE)

static inline fg_flow_record *fg_record_of(const fg_flow *flow)
{
    return FG_CONTAINER(flow, fg_flow_record, view);
}

/* For the built-in policies that need more than policy.h shows. */
static inline const fg_flow_acks *fg_acks_of(const fg_flow *flow)
{
    return fg_record_of(flow)->acks;
}

/* Whether it has sent a packet, and the driver has yet to say when that left. */
static inline bool fg_awaits_confirmation(const fg_flow_record *flow)
{
    return flow->last_departure == FG_NEVER;
}

/* See fg_silent_for in policy.h. */
static inline fg_time fg_flow_silent_for(const fg_flow_record *flow, fg_time silence, fg_time now)
{
    return (fg_awaits_confirmation(flow) ? now : flow->last_departure) + silence;
}
