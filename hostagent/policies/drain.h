/* Drain's hooks, which `stripe` falls back on. A policy that uses them lists these parameters and
 * counters first, and begins its state with an fg_drain_state. */
#pragma once
#include "hostagent/core/policy.h"
#include "hostagent/policies/controller.h"

enum {
    FG_SMALL_MESSAGE,
    FG_WINDOW,
    FG_DRAIN_PARAMETER_COUNT,
};
enum {
    FG_MOVES,
    FG_DRAIN_COUNTER_COUNT,
};

// clang-format off
#define FG_DRAIN_PARAMETERS \
    [FG_SMALL_MESSAGE] = {"small_message", FG_SIZE, 64 << 10, 0, INFINITY, \
                          "The policy leaves a QP alone until the QP has sent more than this without falling idle."}, \
    [FG_WINDOW] = {"window", FG_FLAG, false, 0, 1, \
                   "Whether to throttle too: limit a congested flow's bytes in flight and keep its CNPs from the NIC, for as long as max_delay allows. This is unfair if some hosts have no agent."}
#define FG_DRAIN_COUNTERS [FG_MOVES] = {"moves", FG_INTEGER, FG_TOTAL, "Times that the policy began to move a flow to another path."}
// clang-format on

/* What a flow has sent since it was last idle. */
typedef struct {
    uint64_t sent, size;   /* bytes; `size` includes the rest of a WRITE, whose length is known */
    uint32_t read_bytes;   /* of its latest response to a READ, even from before it was idle */
    uint16_t packet_bytes; /* of its longest packet */
    fg_time last_arrival;
} fg_burst;

typedef struct {
    fg_controller controller;
    fg_control_decision decision;
    fg_burst burst;
    bool bulk;              /* the burst is over small_message */
    bool striped;           /* so it is not moved; `stripe` sets this */
    bool pausing;           /* for a move */
    uint32_t backlog_limit; /* the packets that may stay queued while the flow follows the NIC */
    uint32_t since_request; /* packets since one asked for an ACK */
    fg_time lossy_until;    /* a backlog would stand in the way of retransmissions */
} fg_drain_state;

void fg_drain_measured(fg_agent *agent, fg_flow *flow, const fg_probe *probe, fg_time now);
void fg_drain_answered(fg_agent *agent, fg_flow *flow, const fg_packet *answer, fg_time now);
bool fg_drain_absorbs_cnp(const fg_agent *agent, const fg_flow *flow, fg_time now);
fg_time fg_drain_next_departure(const fg_agent *agent, const fg_flow *flow, const fg_packet *packet,
                                fg_time now);
void fg_drain_departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now);
fg_time fg_drain_pause_ends(fg_agent *agent, fg_flow *flow, fg_time now);
