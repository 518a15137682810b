/* TIMELY (Mittal et al., SIGCOMM 2015), updated once a round as in the ns-3 RDMA simulators.
 * Between two thresholds it follows the RTT's gradient, not its level. */
#include "testbed/nic/congestion/scaling.h"

enum {
    LOW_RTT,
    HIGH_RTT,
    MIN_RTT,
    GAIN,
    DECREASE,
    ADDITIVE_STEP,
    HYPER_STEP,
    STAGE_THRESHOLD,
    MIN_RATE
};
enum {
    CUTS
};

typedef struct {
    double rtt, difference;
    int64_t stage; /* raises in a row */
} timely_state;

static void on_start(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    (void)now;
    qp->rate = endpoint->line_rate;
}

/* The congestion signal: the share of the RTT above the high threshold, or else the normalised
 * gradient. The rate is cut if this is positive, and raised otherwise. */
static double congestion_signal(const fg_endpoint *endpoint, const timely_state *state)
{
    double high = fg_time_or(endpoint, HIGH_RTT, 500e3);
    if (state->rtt < fg_time_or(endpoint, LOW_RTT, 50e3))
        return 0;
    if (state->rtt > high)
        return 1 - high / state->rtt;
    return state->difference / fg_time_or(endpoint, MIN_RTT, 20e3);
}

static void on_ack(fg_endpoint *endpoint, fg_congestion *qp, const fg_ack *ack, fg_time now)
{
    (void)now;
    timely_state *state = FG_STATE(timely_state, qp);
    if (!ack->ends_round)
        return;
    double before = state->rtt, rate = (double)qp->rate;
    state->rtt = (double)ack->rtt;
    if (!before)
        return;
    state->difference += FG_PARAMETER(endpoint, GAIN) * (state->rtt - before - state->difference);
    double excess = congestion_signal(endpoint, state);
    if (excess > 0) {
        rate *= 1 - FG_PARAMETER(endpoint, DECREASE) * excess;
        state->stage = 0;
        FG_COUNTER(endpoint, CUTS)++;
    } else if ((double)state->stage++ < FG_PARAMETER(endpoint, STAGE_THRESHOLD)) {
        rate += fg_rate_or(endpoint, ADDITIVE_STEP, 100e6);
    } else {
        rate += fg_rate_or(endpoint, HYPER_STEP, 500e6);
    }
    fg_set_rate(endpoint, qp, rate, MIN_RATE);
    if (excess > 0)
        FG_NOTE(endpoint, qp,
                "TIMELY cuts the rate to %.4g Gb/s, because the RTT went from %.1f to %.1f us.",
                qp->rate / 1e9, before / 1e3, state->rtt / 1e3);
}

FG_ALGORITHM(timely) = {
    .name = "timely",
    .about = "Cuts the rate while the round trip grows, and raises it otherwise. It has no window.",
    .parameters =
        {
            [LOW_RTT] = {"low_rtt", FG_TIME, -1, 0, INFINITY,
                         "The RTT below which the rate always rises. The default is 50 us, scaled "
                         "to the fabric."},
            [HIGH_RTT] = {"high_rtt", FG_TIME, -1, 0, INFINITY,
                          "The RTT above which the rate always falls. The default is 500 us, "
                          "scaled to the fabric."},
            [MIN_RTT] = {"min_rtt", FG_TIME, -1, 1, INFINITY,
                         "The growth of the RTT in one round trip that counts as a gradient of 1. "
                         "The default is 20 us, scaled to the fabric."},
            [GAIN] = {"gain", FG_NUMBER, 0.875, 1e-12, 1,
                      "The weight of the latest round trip in the average gradient."},
            [DECREASE] = {"decrease", FG_NUMBER, 0.8, 0, 1,
                          "The fraction of the rate that is cut at a gradient of 1."},
            [ADDITIVE_STEP] =
                {"additive_step", FG_RATE, -1, 0, INFINITY,
                 "The rise of the rate in one step. The default is 0.1% of the line rate."},
            [HYPER_STEP] = {"hyper_step", FG_RATE, -1, 0, INFINITY,
                            "The rise of the rate in one step after stage_threshold rises in a "
                            "row. The default is 0.5% of the line rate."},
            [STAGE_THRESHOLD] =
                {"stage_threshold", FG_INTEGER, 5, 0, INFINITY,
                 "The number of rises in a row that use additive_step, before hyper_step is used."},
            [MIN_RATE] = FG_MIN_RATE_PARAMETER,
        },
    .counters = {[CUTS] = {"cuts", FG_INTEGER, FG_TOTAL, "Cuts of a QP's rate."}},
    .congestion_control = &(const fg_congestion_control){.on_start = on_start,
                                                         .on_ack = on_ack,
                                                         .acks_each = true},
};
