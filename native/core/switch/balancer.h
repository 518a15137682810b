/* A balancer's hooks. It picks among next hops. */
#pragma once
#include "core/switch/switch.h"

struct fg_balancer {
    bool per_flowlet; /* otherwise it is asked for every packet */
    /* One of the usable ports of the packet's group, which has at least two. */
    unsigned (*choose)(fg_switch *sw, const fg_transit *transit);

    /* The rest is optional. */
    /* The size of `balancer_state`, which starts as zeros. */
    size_t (*state_size)(const fg_switch *sw);
    /* A RoCEv2 packet has been given its port. May read and write its tag. */
    void (*routed)(fg_switch *sw, fg_transit *transit, unsigned port);
    /* A packet of the two lower classes is leaving. */
    void (*departs)(fg_switch *sw, unsigned port, fg_packet *packet, fg_time now);
};

typedef unsigned fg_port_cost(fg_switch *sw, const fg_transit *transit, unsigned port);
/* The usable port that costs least, with ties broken at random. */
unsigned fg_cheapest_port(fg_switch *sw, const fg_transit *transit, fg_port_cost *cost);
unsigned fg_random_port(fg_switch *sw, const fg_transit *transit);
