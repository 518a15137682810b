/* A balancer's hooks. It picks among next hops, and may also keep state for each flow, hold a
 * flow's packets back, set timers and send messages to other leaves. */
#pragma once
#include "core/switch/switch.h"

/* A flow as a balancer knows it. FG_STATE gives its state. */
struct fg_switch_flow {
    fg_entry entry;
    fg_timer timer;
    fg_queue held;
    uint64_t state[8];
};

struct fg_balancer {
    bool per_flowlet; /* otherwise it is asked for every packet */
    /* One of the usable ports of the packet's group, which has at least two. */
    unsigned (*choose)(fg_switch *sw, const fg_transit *transit);

    /* The rest is optional. */
    bool leaf_to_leaf; /* a flow's last leaf reports to its first, so a host may have only one */
    bool keeps_flows;  /* it calls fg_balancer_flow */
    /* The size of `balancer_state`, which starts as zeros. */
    size_t (*state_size)(const fg_switch *sw);
    /* RoCEv2 data is about to be given its port, and may have only one. May read and write its
     * tag. Returns a flow for the packet to be held in, or NULL. READ responses do not come here,
     * since their QP's ACKs would pass them. */
    fg_switch_flow *(*arrives)(fg_switch *sw, fg_transit *transit);
    /* A RoCEv2 packet has been given its port. May read and write its tag. */
    void (*routed)(fg_switch *sw, fg_transit *transit, unsigned port);
    /* A packet of the two lower classes is leaving. */
    void (*departs)(fg_switch *sw, unsigned port, fg_packet *packet, fg_time now);
    /* What fg_balancer_reply has sent has come to the flow's first leaf. */
    void (*hears)(fg_switch *sw, const fg_key *flow, const fg_transit *message);
    /* The flow's timer is due. */
    void (*wakes)(fg_switch *sw, fg_switch_flow *flow, fg_time now);
};

typedef unsigned fg_port_cost(fg_switch *sw, const fg_transit *transit, unsigned port);
/* The usable port that costs least, with ties broken at random. */
unsigned fg_cheapest_port(fg_switch *sw, const fg_transit *transit, fg_port_cost *cost);
unsigned fg_random_port(fg_switch *sw, const fg_transit *transit);

/* The way to the leaf of the packet's destination. */
fg_reach fg_reach_of(const fg_switch *sw, const fg_transit *transit);
/* Source routing: the next hop of the path with this number. If every switch goes by it, the
 * numbers below the first leaf's `paths` cover all shortest paths. */
unsigned fg_port_of_path(const fg_switch *sw, const fg_transit *transit, unsigned path);

/* The packet's flow, or NULL if the table is full. It may be forgotten once it has been idle for
 * `keep`, unless it holds packets or has a timer. */
fg_switch_flow *fg_balancer_flow(fg_switch *sw, const fg_transit *transit, fg_time keep);
/* NULL if the flow is not known. */
fg_switch_flow *fg_balancer_find(fg_switch *sw, const fg_key *key);
/* Sets or moves the flow's timer. FG_NEVER cancels it. */
void fg_balancer_wake(fg_switch *sw, fg_switch_flow *flow, fg_time at);
/* Puts the flow's held packets into their queues, in order. They have been in the buffer. */
void fg_balancer_release(fg_switch *sw, fg_switch_flow *flow);
/* Sends the tag's `balancer` bytes to the first leaf of the packet's flow, like a CNP. */
void fg_balancer_reply(fg_switch *sw, const fg_transit *transit, fg_tag tag);

/* For the switch. The first two return false if memory ran out, or if the buffer has no room. */
bool fg_balancer_set(fg_switch *sw, const fg_choice *choice);
bool fg_balancer_hold(fg_switch *sw, const fg_transit *transit, unsigned egress, unsigned index);
void fg_balancer_deliver(fg_switch *sw, const fg_transit *message);
void fg_balancer_advance(fg_switch *sw, fg_time now);

/* Whether a flow's next packet may have to take the port of its last. */
static inline bool fg_switch_binds_flows(const fg_switch *sw)
{
    return sw->balancer->per_flowlet || sw->config.pin;
}
