/* The host agent: a node between a NIC and the fabric that pauses flows so they can change path. */
#pragma once
#include "native/include/node.h"
#include "native/packet/counters.h"

/* The node's two ports. */
#define FG_AGENT_HOST 0
#define FG_AGENT_FABRIC 1

/* The resolution of the gap histograms (see histogram.h): each flow's, and the whole host's. */
#define FG_FLOW_GAP_BITS 2
#define FG_FLOW_GAP_BUCKETS 156
#define FG_HOST_GAP_BITS 6
#define FG_HOST_GAP_BUCKETS 2240

/* How many of the latest cuts are kept. */
#define FG_CUT_LOG 4096

enum fg_repath {
    FG_REPATH_GAP,
    FG_REPATH_PORT,
    FG_REPATH_NONE,
};

/* hostagent/config.py says what each setting means. */
typedef struct {
    unsigned repath;
    fg_time timeout, guard, max_delay;
    bool max_delay_follows_rtt; /* the user gave none, so it is kept at the agent's time scale */
    uint64_t max_held;
    uint64_t pause_nic_at; /* 0: never */
    bool resequence;
    fg_time resequence_wait; /* 0: by the link's rate */
    fg_priority_map priorities;
    fg_choice policy;
} fg_agent_settings;

#define FG_AGENT_STATS(X)                                                                          \
    X(data_packets, FG_INTEGER, FG_TOTAL, "Data packets from the host.")                           \
    X(gaps_injected, FG_INTEGER, FG_TOTAL,                                                         \
      "Pauses that the agent made so that a flow could change path.")                              \
    X(gaps_given_up, FG_INTEGER, FG_TOTAL,                                                         \
      "Pauses abandoned at max_delay or max_held, or because no ACK came.")                        \
    X(gaps_masked, FG_INTEGER, FG_TOTAL,                                                           \
      "Pauses abandoned because other packets with the same 5-tuple would fill the gap.")          \
    X(ports_changed, FG_INTEGER, FG_TOTAL, "Changes of a flow's source port.")                     \
    X(ecn_marks, FG_INTEGER, FG_TOTAL,                                                             \
      "Always 0, because the agent marks no packets. The key remains for scripts that read it.")   \
    X(packets_delayed, FG_INTEGER, FG_TOTAL, "Packets that waited while their flow was held.")     \
    X(delay_total, FG_TIME, FG_TOTAL, "The sum of the delays of all held packets.")                \
    X(delay_max, FG_TIME, FG_GAUGE, "The longest that a packet was held.")                         \
    X(held_bytes, FG_SIZE, FG_LEVEL,                                                               \
      "The bytes that wait in the agent on their way to the fabric.")                              \
    X(held_bytes_max, FG_SIZE, FG_GAUGE,                                                           \
      "The most bytes that have waited at once on their way to the fabric.")                       \
    X(untracked, FG_INTEGER, FG_TOTAL,                                                             \
      "Data packets passed on untouched while the flow table was full.")                           \
    X(malformed, FG_INTEGER, FG_TOTAL,                                                             \
      "Frames with inconsistent length fields, passed on untouched.")                              \
    X(naks, FG_INTEGER, FG_TOTAL, "NAKs from the fabric.")                                         \
    X(cnps, FG_INTEGER, FG_TOTAL, "CNPs from the fabric.")                                         \
    X(cnps_absorbed, FG_INTEGER, FG_TOTAL, "CNPs that the policy kept from the NIC.")              \
    X(acks_unpaired, FG_INTEGER, FG_TOTAL, "ACKs that could not be matched to a flow.")            \
    X(pairings_undone, FG_INTEGER, FG_TOTAL,                                                       \
      "Times that a flow turned out to be matched with another flow's ACKs.")                      \
    X(backoffs, FG_INTEGER, FG_TOTAL, "Times that the policy gave up on a flow for a while.")      \
    X(pfc_relayed, FG_INTEGER, FG_COMMON_TOTAL, "PFC frames passed on.")                           \
    X(pfc_to_nic, FG_INTEGER, FG_TOTAL, "PFC pauses that the agent itself sent to the NIC.")       \
    X(resequenced, FG_INTEGER, FG_TOTAL,                                                           \
      "Packets that arrived out of order and waited for earlier ones.")                            \
    X(holes_lost, FG_INTEGER, FG_TOTAL,                                                            \
      "Waits for a missing packet that ended because it was lost or time ran out.")                \
    X(holes_forced, FG_INTEGER, FG_TOTAL,                                                          \
      "Waits for a missing packet that ended at a full buffer, a PSN jump or exit.")               \
    X(hole_queries, FG_INTEGER, FG_TOTAL,                                                          \
      "Times that the agent asked a sender about a missing packet.")                               \
    X(hole_wait_max, FG_TIME, FG_GAUGE,                                                            \
      "The longest that a packet waited for a missing earlier one.")                               \
    X(resequence_held_bytes, FG_SIZE, FG_LEVEL, "The bytes that the resequencer holds now.")       \
    X(resequence_held_bytes_max, FG_SIZE, FG_GAUGE,                                                \
      "The most bytes that the resequencer has held at once.")                                     \
    X(resequence_untracked, FG_INTEGER, FG_TOTAL,                                                  \
      "Packets passed on while the resequencer's table was full.")                                 \
    X(reports_sent, FG_INTEGER, FG_TOTAL, "Reports and queries sent to other agents.")             \
    X(reports_received, FG_INTEGER, FG_TOTAL, "Reports and queries from other agents.")
FG_COUNTERS(fg_agent_stats, FG_AGENT_STATS);

/* A gap that the agent opened, before the packet with this PSN. */
typedef struct {
    fg_address src, dst;
    uint32_t qp, psn;
    fg_time time, gap, delay;
    uint16_t source_port;
} fg_cut;

typedef struct {
    fg_address src, dst;
    uint32_t qp;
    uint64_t packets, bytes;
    uint64_t flowlets; /* as it left the agent */
    uint64_t gaps_injected;
    uint64_t port_changes;
    uint16_t source_port; /* of the last data packet to leave */
    const char *activity; /* see fg_flow in core/policy.h */
    bool pausing;
    uint64_t held_bytes;
    fg_time last_seen, rtt;
    bool paired;                        /* with its ACKs */
    uint64_t gaps[FG_FLOW_GAP_BUCKETS]; /* between arrivals */
} fg_flow_report;

/* The PFC pause that the agent sends to its NIC. Agents on several threads that serve one NIC share
 * it. It starts as zeros. */
typedef struct {
    unsigned wanted_by, priorities;
} fg_nic_pause;

/* A flow that has been idle for `keep` may be forgotten. */
fg_node *fg_agent_new(fg_pool *pool, const fg_agent_settings *settings, uint32_t flows,
                      fg_time keep, uint64_t seed);
void fg_agent_configure(fg_node *node, const fg_agent_settings *settings, fg_time now);
/* Call it before the first packet. The caller owns `pause`, which must outlive the agent. */
void fg_agent_share_nic(fg_node *node, fg_nic_pause *pause);
/* Makes the agent part of the software NIC, which then stops a QP while the agent holds its flow.
 * Call it before the first packet, and only in virtual time. */
void fg_agent_place_in_nic(fg_node *node);
/* Saves memory in an agent whose policy will never change. It keeps no histogram of gaps for each
 * flow, so its reports have none, and no state for a policy that has no hooks. Call it before the
 * first packet. */
void fg_agent_shrink_flows(fg_node *node);
/* Its input is a recording, which cannot react. So it stripes without probing for the far agent
 * first, and drops nothing in the hope that the NIC will send it again. */
void fg_agent_set_open_loop(fg_node *node);
/* Gives up every pause, and starts no more until the agent is configured again. */
void fg_agent_release_all(fg_node *node, fg_time now);

const fg_agent_stats *fg_agent_get_stats(const fg_node *node);
/* Copies the histogram of all flows' gaps, which has FG_HOST_GAP_BUCKETS counts. */
void fg_agent_gaps(const fg_node *node, uint64_t *buckets);
/* Cuts are numbered from 0 up to `gaps_injected`, and the last FG_CUT_LOG are kept. Any thread may
 * copy one. Returns false if it was overwritten before or during the copy. */
bool fg_agent_cut(const fg_node *node, uint64_t number, fg_cut *copy);
uint32_t fg_agent_flow_count(const fg_node *node);
/* Counts the flows that have had a packet since this time, or still hold one, and gives the indexes
 * of the first `room`. */
uint32_t fg_agent_flows_since(const fg_node *node, fg_time since, uint32_t *indexes, uint32_t room);
void fg_agent_flow(const fg_node *node, uint32_t index, fg_flow_report *report);
/* The `activity` of the flow of a packet from the NIC, or NULL. */
const char *fg_agent_activity(const fg_node *node, const fg_packet *packet);
