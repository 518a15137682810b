/* The agent's state, shared by its parts.
 *
 *   agent.c     the node: sorts packets, and says what is due
 *   side.c      what passes straight through, and PFC
 *   hold.c      the flows' queues, their pauses and the bounds on those
 *   nic.c       stops the QP of a held flow, for an agent that is part of the NIC
 *   tuples.c    whether other packets fill a flow's gaps
 *   feedback.c  follows each flow's ACKs, and measures round trips
 *   parting.c   holds flows that run at the same PSNs until their ACKs can be told apart
 *   window.h    a window that keeps the path's queue short, for policies to use
 *   resequencer.h  puts packets from the fabric back in order
 *   holes.c     how long it waits for a packet
 *   partners.h  what two agents tell each other
 *   report.c    what Python reads
 *   policy.h    the hooks of a policy; each has a file in policies/ */
#pragma once
#include "core/agent/resequencer.h"
#include "core/histogram.h"
#include "core/list.h"
#include "core/node.h"
#include "core/pairing.h"
#include "core/pfc.h"
#include "core/probes.h"
#include "core/table.h"
#include "core/timers.h"
#include "flowgap/agent.h"

enum {
    FG_POLICY_STATE_BYTES = 256,
    FG_RESPONDER_SLOTS = 64,
    FG_LINK_CONTROL = FG_PRIORITIES, /* the queue of PFC frames: above all, and never paused */
    FG_SIDE_QUEUES,
    FG_CUT_SLOTS = FG_CUT_LOG + 1, /* one is being written */
};

typedef struct fg_flow fg_flow;
typedef struct fg_policy fg_policy;

/* A 5-tuple toward the fabric. */
typedef struct {
    fg_entry entry;
    fg_flow *user;       /* who sent last; NULL for an ACK or a CNP */
    fg_time shared_last; /* when that last changed */
} fg_tuple;

typedef struct {
    const fg_flow *leader; /* NULL unless one is under way */
    fg_time since, took;   /* of the last, or of the one under way */
    uint32_t psn;          /* that the leader asked about */
    uint32_t ambiguous;    /* the count of such ACKs when the last one ended */
} fg_parting;

/* A pair of addresses. */
typedef struct {
    fg_address_pair addresses;
    fg_time base_rtt; /* the least of this epoch and the one before; 0 until measured */
    fg_time epoch_rtt, epoch_ends;
    uint32_t probe_length; /* a longer packet takes longer at every hop, so only the like compare */
    fg_time last_cnp;
    fg_parting parting;
} fg_peer;

/* What the wire tells of a flow's progress. It is kept only if the policy `reads_acks`. */
typedef struct {
    uint32_t sent;   /* the PSN that left last */
    bool ack_due;    /* the last packet to leave asked for an ACK */
    bool recovering; /* from a NAK until the retransmission passes */
    fg_peer *peer;   /* NULL until the flow sends a packet that will be acknowledged */
    fg_pairing pairing;
    uint32_t refused;        /* the highest PSN when the last NAK came */
    bool ecn_capable;        /* the last probe was */
    fg_time blind_until;     /* packets that no ACK will confirm may be in flight until then */
    fg_time rtt;             /* the latest; 0 until measured */
    fg_time earlier_rtts[2]; /* the two before it, or 0 */
    uint32_t per_rtt;        /* packets that left during the latest */
    fg_time lost_at;         /* the last NAK or retransmission */
    fg_time timed_out_at;    /* the last retransmission that no NAK had asked for */
    uint32_t unasked_bytes;  /* since a packet asked for an ACK */
    fg_probes probes;
} fg_progress;

struct fg_flow {
    _Alignas(FG_CACHE_LINE) fg_entry entry; /* `used` is when its last packet arrived */
    fg_time left; /* when its last packet really left; FG_NEVER while unconfirmed */
    uint64_t packets, bytes, flowlets, gaps_injected;
    uint16_t source_port; /* what its packets' is rewritten to, or 0 */
    bool cutting;         /* its next packet is to follow a pause */
    bool behind;          /* it was held, and has not caught up */
    bool stopped;         /* its QP has been told to wait */
    bool responds;        /* it has carried READ responses, so its ACKs take its path */
    uint8_t priority;     /* of its next packet */
    uint32_t responses;   /* READ responses and ACKs in its queue */
    fg_timer timer, bound;
    fg_queue queue;
    fg_list turn;         /* in `prompt` or `late` while it may send */
    fg_flow *unconfirmed; /* the next flow whose departure the driver has yet to confirm */
    fg_tuple *tuple;      /* the last that it sent on; the entry may since have been reused */
    fg_progress progress;
    _Alignas(8) uint8_t state[FG_POLICY_STATE_BYTES];
    uint32_t gaps[FG_FLOW_GAP_BUCKETS]; /* all are halved before one overflows */
};

/* How many READ responses wait, with the ACKs behind them, and in which priority's queue. */
typedef struct {
    uint32_t count;
    uint8_t priority;
} fg_responder_slot;

/* What waits for one port, but for the flows' own queues. Masks have a bit for each queue. */
typedef struct {
    unsigned waiting, paused;
    fg_time resume_at;  /* when the first of those pauses ends */
    fg_time last_pause; /* when one last began or ended */
    fg_queue queues[FG_SIDE_QUEUES];
    fg_pauses pauses;
    fg_responder_slot responders[FG_RESPONDER_SLOTS]; /* by QP */
} fg_side;

/* The flows of one priority that have packets. */
typedef struct {
    fg_list prompt, late; /* those that may send: on time, and `behind` */
    fg_timers bounds;     /* all of them, by when their next packet came */
} fg_class;

struct fg_agent {
    fg_node node;
    fg_agent_settings settings;
    const fg_policy *policy;
    fg_agent_stats stats;
    uint8_t classes_used; /* a bit for each that has ever had a flow */
    fg_class classes[FG_PRIORITIES];
    fg_side sides[2];
    fg_time patience; /* how long a packet may wait, so as to have left within max_delay */
    fg_flow *unconfirmed, *lone;
    uint64_t held_packets; /* in the flows' queues */
    bool releasing, has_responders, in_nic;
    fg_time renew_nic_pause; /* FG_NEVER unless the agent itself has paused the NIC */
    fg_timers timers;
    fg_table flows, tuples, partners;
    fg_pairings pairings;
    fg_resequencer resequencer;
    fg_sent_log sent_log;
    uint64_t random;
    uint64_t gap_count;
    uint64_t gaps[FG_HISTOGRAM_BUCKETS(FG_HOST_GAP_BITS)];
    fg_cut *cuts; /* a ring of FG_CUT_SLOTS */
    fg_nic_pause own_pause, *nic_pause;
    double ack_noise; /* how far RTT samples zigzag, which a queue does not make them do */
    uint32_t noise_samples;
    fg_time lossy_until; /* a backlog would only stand in the way of retransmissions */
};

/* report.c */
void fg_agent_log_cut(fg_agent *agent, const fg_cut *cut);

/* feedback.c */
bool fg_feedback_init(fg_agent *agent, uint32_t flows, fg_time keep);
void fg_feedback_departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now);
/* An ACK, a NAK or a CNP came from the fabric. False if it ends here. */
bool fg_feedback_receive(fg_agent *agent, const fg_packet *packet, fg_time now);
void fg_feedback_forget(void *flow);

/* side.c */
/* Queues a packet that no policy may hold. */
void fg_side_pass(fg_agent *agent, unsigned to, fg_packet *packet);
/* Obeys and relays a frame that came on the port. */
void fg_side_take_pause(fg_agent *agent, unsigned port, fg_packet *frame, fg_time now);
void fg_side_review_pauses(fg_side *side, fg_time now);
void fg_side_regulate_nic(fg_agent *agent, fg_time now);

/* hold.c */
void fg_hold_enqueue(fg_agent *agent, fg_flow *flow, fg_packet *packet, bool cut, fg_time now);
fg_packet *fg_hold_dequeue(fg_agent *agent, fg_time now);
/* When a flow that is not paused next has a packet for the link, timers aside. It may be past. */
fg_time fg_hold_next(const fg_agent *agent);
/* Whether a packet would break max_delay if it let another frame go first. */
bool fg_hold_is_urgent(const fg_agent *agent, fg_time now);
void fg_hold_confirm(fg_agent *agent, fg_time left);
/* Has the flow's next packet considered afresh. */
void fg_hold_wake(fg_agent *agent, fg_flow *flow, fg_time now);
void fg_hold_give_up(fg_agent *agent, fg_flow *flow);

/* nic.c. The packet is the flow's. */
void fg_nic_stop(fg_agent *agent, fg_flow *flow, const fg_packet *packet);
void fg_nic_go(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now);

/* parting.c. The first two are for a flow that is not yet paired. */
void fg_parting_departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now);
fg_time fg_parting_allows(const fg_agent *agent, const fg_flow *flow, fg_time now);
void fg_parting_end(fg_agent *agent, fg_peer *peer, fg_time now);

/* tuples.c */
/* Notes that a packet is leaving on its 5-tuple. `flow` is NULL if it was in no flow's queue. */
void fg_tuple_use(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now);
/* Whether others have filled the flow's gap, or sent so lately that they are likely to. */
bool fg_tuple_is_masked(const fg_agent *agent, const fg_flow *flow, fg_time now);

static inline void fg_side_push(fg_side *side, unsigned queue, fg_packet *packet)
{
    fg_queue_push(&side->queues[queue], packet);
    side->waiting |= 1u << queue;
}

/* The next of its packets that no pause stops, or NULL. */
static inline fg_packet *fg_side_take(fg_side *side)
{
    unsigned open = side->waiting & ~side->paused;
    if (!open)
        return NULL;
    unsigned highest = 31 - (unsigned)__builtin_clz(open);
    fg_packet *packet = fg_queue_pop(&side->queues[highest]);
    if (!side->queues[highest].head)
        side->waiting &= ~(1u << highest);
    if (highest != FG_LINK_CONTROL && packet->ordered)
        side->responders[packet->headers.qp % FG_RESPONDER_SLOTS].count--;
    return packet;
}

/* No pause is kept past max_held, so only a link slower than its feeder can fill twice that. */
static inline bool fg_overflows(const fg_agent *agent, uint64_t queued_bytes)
{
    return queued_bytes > 2 * agent->settings.max_held + FG_FRAME_ROOM;
}

/* A simulator's pool stands for no host's memory, so it must not sway a result. */
static inline bool fg_is_crowded(const fg_agent *agent, uint64_t held_bytes)
{
    const fg_pool *pool = agent->node.pool;
    return held_bytes > agent->settings.max_held ||
           (fg_pool_has_payloads(pool) && pool->in_use > pool->capacity - pool->capacity / 4);
}

/* When the flow's next packet will have waited as long as it may. */
static inline fg_time fg_hold_bound(const fg_agent *agent, const fg_flow *flow)
{
    return flow->queue.head->time + agent->patience;
}
