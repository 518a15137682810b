/* A congestion control's hooks. Each is optional, and answers by changing the QP's limits. */
#pragma once
#include "core/telemetry.h"
#include "flowgap/endpoint.h"

enum {
    FG_CONGESTION_STATE_BYTES = 128,
};

/* One QP's. */
typedef struct {
    uint64_t rate;     /* bits per second; 0, as at the start, is the line's */
    uint64_t window;   /* payload bytes in flight, though one packet always may be; 0 is no limit */
    fg_time timer;     /* when to call `on_timer`; FG_NEVER at the start */
    bool no_telemetry; /* spares the next packets the trailer that `telemetry` asks for */
    _Alignas(8) uint8_t state[FG_CONGESTION_STATE_BYTES];
} fg_congestion;

typedef struct {
    uint64_t bytes;     /* of payload that it confirms for the first time */
    uint64_t in_flight; /* bytes that remain */
    fg_time rtt;        /* the latest sample, of about eight a round trip; 0 before the first */
    bool ends_round;    /* it is the first, or passes all that was sent when the last round ended */
    bool marked;        /* with `acks_each`: what it confirms met an ECN mark */
    unsigned hop_count; /* with `telemetry`: the switches that stamped the newest packet */
    const fg_hop *hops; /* from the sender on */
} fg_ack;

typedef void fg_congestion_hook(fg_endpoint *endpoint, fg_congestion *qp, fg_time now);

typedef struct fg_congestion_control {
    fg_congestion_hook *on_start, *on_cnp;
    fg_congestion_hook *on_nak;     /* only with `nak_cuts_rate` */
    fg_congestion_hook *on_timeout; /* of retransmission */
    /* Timers cost no event: those that are due run before the limits are next needed, and before
     * any other hook. `now` is the time that the timer was set for. */
    fg_congestion_hook *on_timer;
    void (*on_ack)(fg_endpoint *endpoint, fg_congestion *qp, const fg_ack *ack, fg_time now);
    void (*on_send)(fg_endpoint *endpoint, fg_congestion *qp, uint32_t bytes, fg_time now);
    /* With `on_cnp`, a receiver answers each mark with a CNP, but then none for this long.
     * FG_NEVER is for no CNP at all. */
    fg_time (*cnp_interval)(const fg_endpoint *endpoint);

    /* Every packet asks for an ACK, whatever the NIC's habit, and ACKs echo marks. READ responses
     * are answered too, so that `on_ack` and the window also serve the end that sends them. */
    bool acks_each;
    bool telemetry;   /* data carries a trailer that switches fill in, and ACKs echo it */
    bool rate_window; /* no more is in flight than the rate sends in `endpoint->round_trip` */
    bool repaces;     /* a change of the rate, up or down, also changes the wait that has begun */
} fg_congestion_control;
