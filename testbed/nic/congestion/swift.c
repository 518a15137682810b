/* Swift (Kumar et al., SIGCOMM 2020), with csg-htsim's constants. It has the fabric window, but
 * not the endpoint window. It holds the RTT at a target, which grows with the path's length and
 * as the window shrinks.
 *
 * Swift counts hops by the TTL, which RoCE's ACKs do not echo. So we count them from the
 * telemetry of a QP's first packet. */
#include "testbed/nic/congestion/scaling.h"

enum {
    BASE_DELAY,
    HOP_DELAY,
    SCALING_RANGE,
    MIN_WINDOW,
    SCALING_WINDOW,
    ADDITIVE_STEP,
    DECREASE,
    MAX_DECREASE
};
enum {
    CUTS
};
enum {
    RESET_TIMEOUTS = 5, /* this many timeouts in a row reset the window to its minimum */
};

typedef struct {
    double window; /* packets */
    fg_time rtt, cut_at;
    unsigned hops, timeouts; /* `timeouts` counts those since the last ACK */
} swift_state;

/* A window parameter, or else its published value scaled by the bandwidth-delay product. */
static double window_or(const fg_endpoint *endpoint, unsigned index, double published)
{
    return fg_parameter_or(endpoint, index,
                           published * fg_rate_scale(endpoint) * fg_time_scale(endpoint));
}

static double packets_in(const fg_endpoint *endpoint, double time)
{
    return (double)endpoint->line_rate / 8e9 * time / endpoint->settings.mtu;
}

static double target_delay(const fg_endpoint *endpoint, const swift_state *state)
{
    double base = fg_time_or(endpoint, BASE_DELAY, 20e3);
    double least = 1 / sqrt(window_or(endpoint, SCALING_WINDOW, 100));
    double most = 1 / sqrt(window_or(endpoint, MIN_WINDOW, 0.1));
    double share = most > least ? (1 / sqrt(state->window) - least) / (most - least) : 0;
    return base + state->hops * fg_parameter_or(endpoint, HOP_DELAY, base / 6.55) +
           fmin(fmax(share, 0), 1) * fg_parameter_or(endpoint, SCALING_RANGE, 5 * base);
}

/* Caps the window at what the line sends in the target delay. A window of less than one packet
 * is enforced by pacing. */
static void set_window(const fg_endpoint *endpoint, fg_congestion *qp, double window)
{
    swift_state *state = FG_STATE(swift_state, qp);
    window = fmin(window, packets_in(endpoint, target_delay(endpoint, state)));
    state->window = fmax(window, window_or(endpoint, MIN_WINDOW, 0.1));
    double bytes = state->window * endpoint->settings.mtu;
    qp->window = (uint64_t)fmax(bytes, 1);
    qp->rate = state->window < 1 ? (uint64_t)fmax(bytes * 8e9 / (double)state->rtt, 1) : 0;
}

static void on_start(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    (void)now;
    double window = packets_in(endpoint, (double)endpoint->round_trip);
    *FG_STATE(swift_state, qp) =
        (swift_state){.window = window, .rtt = endpoint->round_trip, .cut_at = FG_LONG_AGO};
    set_window(endpoint, qp, window);
}

static void on_send(fg_endpoint *endpoint, fg_congestion *qp, uint32_t bytes, fg_time now)
{
    (void)endpoint, (void)bytes, (void)now;
    qp->no_telemetry = true;
}

static void cut(fg_endpoint *endpoint, fg_congestion *qp, double share, fg_time now)
{
    swift_state *state = FG_STATE(swift_state, qp);
    if (now - state->cut_at < state->rtt)
        return;
    state->cut_at = now;
    share = fmin(share, FG_PARAMETER(endpoint, MAX_DECREASE));
    set_window(endpoint, qp, state->window * (1 - share));
    FG_COUNTER(endpoint, CUTS)++;
    FG_NOTE(endpoint, qp,
            "Swift cuts the window by %.0f%% to %.1f packets. The RTT is %.1f us, and the target "
            "is %.1f us.",
            100 * share, state->window, state->rtt / 1e3, target_delay(endpoint, state) / 1e3);
}

static void on_ack(fg_endpoint *endpoint, fg_congestion *qp, const fg_ack *ack, fg_time now)
{
    swift_state *state = FG_STATE(swift_state, qp);
    state->timeouts = 0;
    state->rtt = ack->rtt ? ack->rtt : state->rtt;
    if (ack->hop_count)
        state->hops = ack->hop_count;
    else if (!state->hops && ack->ends_round)
        qp->no_telemetry = false;

    double excess = 1 - target_delay(endpoint, state) / (double)state->rtt;
    if (excess >= 0) {
        cut(endpoint, qp, FG_PARAMETER(endpoint, DECREASE) * excess, now);
        return;
    }
    double acked = (double)ack->bytes / endpoint->settings.mtu;
    double step = window_or(endpoint, ADDITIVE_STEP, 1) * acked / fmax(state->window, 1);
    set_window(endpoint, qp, state->window + step);
}

static void on_nak(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    cut(endpoint, qp, 1, now);
}

static void on_timeout(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    if (++FG_STATE(swift_state, qp)->timeouts >= RESET_TIMEOUTS)
        set_window(endpoint, qp, 0);
    else
        cut(endpoint, qp, 1, now);
}

FG_ALGORITHM(swift) = {
    .name = "swift",
    .about = "Grows the window while the RTT is under a target, and cuts it in proportion to the "
             "excess.",
    .parameters =
        {
            [BASE_DELAY] =
                {"base_delay", FG_TIME, -1, 1, INFINITY,
                 "The base of the target RTT. The default is 20 us, scaled to the fabric."},
            [HOP_DELAY] = {"hop_delay", FG_TIME, -1, 0, INFINITY,
                           "The time that each switch on the path adds to the target RTT. The "
                           "default is base_delay / 6.55."},
            [SCALING_RANGE] = {"scaling_range", FG_TIME, -1, 0, INFINITY,
                               "The time added to the target RTT of a QP with the smallest window. "
                               "The default is five times base_delay."},
            [MIN_WINDOW] =
                {"min_window", FG_NUMBER, -1, 1e-6, 1e6,
                 "The smallest window, in packets. The default is 0.1, scaled to the fabric."},
            [SCALING_WINDOW] = {"scaling_window", FG_NUMBER, -1, 1e-6, 1e6,
                                "The window, in packets, above which no part of scaling_range is "
                                "added. The default is 100, scaled to the fabric."},
            [ADDITIVE_STEP] = {"additive_step", FG_NUMBER, -1, 0, 1e6,
                               "The growth of the window in each round trip, in packets. The "
                               "default is 1, scaled to the fabric."},
            [DECREASE] = {"decrease", FG_NUMBER, 0.8, 0, 1,
                          "A cut removes this fraction of the window, times the fraction of the "
                          "RTT that is over the target."},
            [MAX_DECREASE] = {"max_decrease", FG_NUMBER, 0.5, 0, 1,
                              "The largest fraction of the window that one cut removes. A loss "
                              "always removes this much."},
        },
    .counters = {[CUTS] = {"cuts", FG_INTEGER, FG_TOTAL, "Cuts of a QP's window."}},
    .congestion_control =
        &(const fg_congestion_control){
            .on_start = on_start,
            .on_ack = on_ack,
            .on_send = on_send,
            .on_nak = on_nak,
            .on_timeout = on_timeout,
            .acks_each = true,
            .telemetry = true,
            .repaces = true,
        },
};
