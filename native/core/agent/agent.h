/* The agent's state, shared by its parts.
 *
 *   agent.c     the node: sorts packets, relays PFC
 *   hold.c      the flows' queues, their pauses and the bounds on those
 *   feedback.c  follows each flow's ACKs, and measures round trips
 *   report.c    what Python reads
 *   policy.h    the hooks of a policy; each has a file in policies/ */
#pragma once
#include "core/histogram.h"
#include "core/list.h"
#include "core/node.h"
#include "core/pairing.h"
#include "core/probes.h"
#include "core/table.h"
#include "core/timers.h"
#include "flowgap/agent.h"

enum {
    FG_POLICY_STATE_BYTES = 256,
    FG_CUT_SLOTS = FG_CUT_LOG + 1, /* one is being written */
};

typedef struct fg_agent fg_agent;
typedef struct fg_flow fg_flow;
typedef struct fg_policy fg_policy;

/* A 5-tuple toward the fabric. A switch sees a gap only if all of it is silent. */
typedef struct {
    fg_entry entry;
    fg_flow *user;       /* who sent last; NULL for an ACK or a CNP */
    fg_time shared_last; /* when that last changed */
} fg_tuple;

/* A pair of addresses. */
typedef struct {
    fg_address_pair addresses;
    fg_time base_rtt; /* the least of this epoch and the one before; 0 until measured */
    fg_time epoch_rtt, epoch_ends;
    uint16_t good_port; /* a source port whose path had no queue when last timed, or 0 */
} fg_peer;

/* What the wire tells of a flow's progress. It is kept only if the policy `reads_acks`. */
typedef struct {
    uint32_t sent;   /* the PSN that left last */
    bool ack_due;    /* the last packet to leave asked for an ACK */
    bool recovering; /* from a NAK until the retransmission passes */
    fg_peer *peer;   /* NULL until the flow sends a packet that will be acknowledged */
    fg_pairing pairing;
    uint32_t refused;    /* the highest PSN when the last NAK came */
    bool ecn_capable;    /* the last probe was */
    fg_time blind_until; /* packets that no ACK will confirm may be in flight until then */
    fg_time rtt;         /* the latest; 0 until measured */
    fg_probes probes;
} fg_progress;

struct fg_flow {
    _Alignas(FG_CACHE_LINE) fg_entry entry; /* `used` is when its last packet arrived */
    fg_time left; /* when its last packet really left; FG_NEVER while unconfirmed */
    uint64_t packets, bytes, flowlets, gaps_injected;
    uint16_t own_port;    /* the source port that its last packet came with */
    uint16_t source_port; /* what that is rewritten to, or 0 */
    bool cutting;         /* its next packet is to follow a pause */
    bool behind;          /* it was held, and has not caught up */
    fg_timer timer;
    fg_queue queue;
    fg_list turn;         /* in `prompt` or `late` while it may send */
    fg_flow *unconfirmed; /* the next flow whose departure the driver has yet to confirm */
    fg_tuple *tuple;      /* the last that it sent on; the entry may since have been reused */
    fg_progress progress;
    _Alignas(8) uint8_t state[FG_POLICY_STATE_BYTES];
    uint64_t gaps[FG_FLOW_GAP_BUCKETS];
};

/* What waits for one port, but for the flows' own queues. */
typedef struct {
    fg_queue urgent; /* all but data, which PFC does not pause */
    fg_queue data;
    fg_time paused_until;
} fg_side;

struct fg_agent {
    fg_node node;
    fg_agent_settings settings;
    const fg_policy *policy;
    fg_agent_stats stats;
    fg_side sides[2];
    fg_list prompt, late; /* flows that may send: those on time, and those that are `behind` */
    fg_flow *unconfirmed;
    uint64_t held_packets; /* in the flows' queues */
    bool releasing;
    fg_time renew_nic_pause; /* FG_NEVER unless the agent itself has paused the NIC */
    fg_timers timers;
    fg_table flows, tuples;
    fg_pairings pairings;
    uint64_t random;
    uint64_t gap_count;
    uint64_t gaps[FG_HISTOGRAM_BUCKETS(FG_HOST_GAP_BITS)];
    fg_cut *cuts; /* a ring of FG_CUT_SLOTS */
    fg_nic_pause own_pause, *nic_pause;
};

/* report.c */
void fg_agent_log_cut(fg_agent *agent, const fg_cut *cut);

/* feedback.c */
bool fg_feedback_init(fg_agent *agent, uint32_t flows, fg_time keep);
void fg_feedback_departs(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now);
/* A frame came from the fabric. ACKs, NAKs and CNPs are of interest. */
void fg_feedback_receive(fg_agent *agent, const fg_headers *headers, fg_time now);
void fg_feedback_forget(void *flow);

/* hold.c */
void fg_hold_enqueue(fg_agent *agent, fg_flow *flow, fg_packet *packet, bool cut, fg_time now);
fg_packet *fg_hold_dequeue(fg_agent *agent, fg_time now);
void fg_hold_confirm(fg_agent *agent, fg_time left);
/* Has the flow's next packet considered afresh. */
void fg_hold_wake(fg_agent *agent, fg_flow *flow, fg_time now);
/* Notes that a packet is leaving on its 5-tuple. `flow` is NULL for an ACK or a CNP. */
void fg_hold_use_tuple(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now);
void fg_hold_give_up(fg_agent *agent, fg_flow *flow);

static inline bool fg_flows_may_send(const fg_agent *agent)
{
    return !fg_list_is_empty(&agent->prompt) || !fg_list_is_empty(&agent->late);
}

/* No pause is kept past max_held, so only a link slower than its feeder can fill twice that. */
static inline bool fg_overflows(const fg_agent *agent, uint64_t queued_bytes)
{
    return queued_bytes > 2 * agent->settings.max_held + FG_FRAME_ROOM;
}

/* When the flow's next packet will have waited as long as it may. */
static inline fg_time fg_hold_bound(const fg_agent *agent, const fg_flow *flow)
{
    return flow->queue.head->time + agent->settings.max_delay;
}
