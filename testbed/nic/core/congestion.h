/* A congestion control's hooks. Each is optional, and answers by changing the QP's limits. Plug-ins
 * get this header. */
#pragma once
#include "testbed/nic/core/endpoint.h"

enum {
    FG_CONGESTION_STATE_BYTES = 128,
};

/* One QP's limits, which the hooks set, and the congestion control's own state for it. */
typedef struct fg_congestion {
    uint64_t rate; /* bits per second; it starts as 0, which means line rate */
    /* The most payload bytes in flight, though one packet is always allowed; 0 is no limit. */
    uint64_t window;
    fg_time timer;     /* when to call `on_timer`; FG_NEVER at the start */
    bool no_telemetry; /* send the next packets without the telemetry trailer */
    _Alignas(8) uint8_t state[FG_CONGESTION_STATE_BYTES];
} fg_congestion;

/* What `on_ack` learns from an ACK. */
typedef struct {
    uint64_t bytes;     /* payload bytes that it newly acknowledges */
    uint64_t in_flight; /* payload bytes still unacknowledged */
    fg_time rtt;        /* the latest RTT sample, or 0; about eight are taken per round trip */
    /* A round trip has ended: this is the first ACK, or it covers more than had been sent when
     * the last round ended. */
    bool ends_round;
    bool marked;        /* with `acks_each`: the acknowledged data was ECN-marked */
    unsigned hop_count; /* with `telemetry`: the switches that stamped the newest packet */
    const fg_hop *hops; /* in the order of the path, from the sender */
} fg_ack;

typedef void fg_congestion_hook(fg_endpoint *endpoint, fg_congestion *qp, fg_time now);

typedef struct fg_congestion_control {
    fg_congestion_hook *on_start, *on_cnp;
    fg_congestion_hook *on_nak;     /* only with `nak_cuts_rate` */
    fg_congestion_hook *on_timeout; /* the retransmission timer has expired */
    /* Timers are run lazily: those that are due run just before the limits are next needed, and
     * before any other hook. `now` is the time that the timer was set for. */
    fg_congestion_hook *on_timer;
    void (*on_ack)(fg_endpoint *endpoint, fg_congestion *qp, const fg_ack *ack, fg_time now);
    void (*on_send)(fg_endpoint *endpoint, fg_congestion *qp, uint32_t bytes, fg_time now);
    /* The least time between a receiver's CNPs for one QP. Without this hook, every ECN mark
     * gets a CNP, provided that `on_cnp` is set. FG_NEVER turns CNPs off. */
    fg_time (*cnp_interval)(const fg_endpoint *endpoint);

    /* Every packet asks for an ACK, whatever `ack_request_every` says, and ACKs echo ECN marks.
     * READ responses get receipts, so that `on_ack` and the window also work at the end that
     * sends them. */
    bool acks_each;
    bool telemetry; /* data carries a trailer that switches fill in, and ACKs echo it */
    /* Limits the bytes in flight to the rate times `endpoint->round_trip`. */
    bool rate_window;
    /* A change of rate, up or down, applies to the pacing gap that is under way. */
    bool repaces;
    /* How much of `state` the hooks use, so that a QP takes no more memory; 0 means all of it. */
    uint32_t state_bytes;
} fg_congestion_control;
