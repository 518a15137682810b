/* DCQCN (Zhu et al., SIGCOMM 2015), in the form that Mellanox NICs and the ns-3 RDMA simulators
 * use. The defaults are the simulators'. */
#include "testbed/nic/core/congestion.h"

enum {
    ENABLED,
    GAIN,
    CNP_INTERVAL,
    ALPHA_INTERVAL,
    CUT_INTERVAL,
    RAISE_INTERVAL,
    MIN_RATE,
    ADDITIVE_STEP,
    HYPER_STEP,
    INITIAL_ALPHA,
    CUT_DEPTH,
    MIN_DECREASE_FACTOR,
    BYTE_COUNTER,
    STAGE_THRESHOLD
};
enum {
    CUTS
};

#define INTEGER_PARAMETER(endpoint, parameter) ((int64_t)FG_PARAMETER(endpoint, parameter))

typedef struct {
    uint64_t target; /* the target rate, which each raise moves halfway to */
    double alpha;
    fg_time first_cnp; /* the alpha and cut timers tick from here */
    fg_time alpha_at;  /* the last tick that `alpha` includes */
    fg_time cut_at, raise_at;
    int64_t time_stage, byte_stage; /* raises since the last cut, by their cause */
    int64_t bytes;                  /* sent since the last cut, or the last raise for bytes */
    bool notified;                  /* a CNP has come since `alpha_at` */
} dcqcn_state;

/* By squaring, because pow() differs between C libraries. */
static double power(double base, uint64_t exponent)
{
    double result = 1;
    for (; exponent; exponent /= 2, base *= base)
        if (exponent & 1)
            result *= base;
    return result;
}

static void update_alpha(const fg_endpoint *endpoint, dcqcn_state *state, fg_time now)
{
    fg_time ticks = (now - state->alpha_at) / INTEGER_PARAMETER(endpoint, ALPHA_INTERVAL);
    if (!ticks)
        return;
    double gain = FG_PARAMETER(endpoint, GAIN);
    state->alpha = (1 - gain) * state->alpha + (state->notified ? gain : 0);
    state->alpha *= power(1 - gain, (uint64_t)ticks - 1);
    state->alpha_at += ticks * INTEGER_PARAMETER(endpoint, ALPHA_INTERVAL);
    state->notified = false;
}

static void cut_rate(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    dcqcn_state *state = FG_STATE(dcqcn_state, qp);
    update_alpha(endpoint, state, now);
    if (state->time_stage || state->byte_stage)
        state->target = qp->rate;
    double factor = fmax(1 - state->alpha * FG_PARAMETER(endpoint, CUT_DEPTH),
                         FG_PARAMETER(endpoint, MIN_DECREASE_FACTOR));
    qp->rate = fg_max(INTEGER_PARAMETER(endpoint, MIN_RATE), (int64_t)(qp->rate * factor));
    state->time_stage = state->byte_stage = state->bytes = 0;
    state->raise_at = now + INTEGER_PARAMETER(endpoint, RAISE_INTERVAL);
    state->cut_at = FG_NEVER;
    FG_COUNTER(endpoint, CUTS)++;
    FG_NOTE(endpoint, qp,
            "DCQCN cuts the rate to %.4g Gb/s, after a CNP or a NAK. Its alpha is %.2f out of 1.",
            qp->rate / 1e9, state->alpha);
}

/* The target grows by the additive step when one count is past the threshold, and by the hyper
 * step when both are. With no byte counter, its count is taken to follow one behind the timer's. */
static void raise_rate(const fg_endpoint *endpoint, fg_congestion *qp)
{
    dcqcn_state *state = FG_STATE(dcqcn_state, qp);
    const uint64_t steps[] = {0, INTEGER_PARAMETER(endpoint, ADDITIVE_STEP),
                              INTEGER_PARAMETER(endpoint, HYPER_STEP)};
    int64_t threshold = INTEGER_PARAMETER(endpoint, STAGE_THRESHOLD);
    int64_t byte_stage =
        INTEGER_PARAMETER(endpoint, BYTE_COUNTER) ? state->byte_stage : state->time_stage - 1;
    uint64_t step = steps[(state->time_stage > threshold) + (byte_stage > threshold)];
    state->target = fg_min(state->target + step, endpoint->line_rate);
    qp->rate = (qp->rate + state->target + 1) / 2;
    FG_NOTE(endpoint, qp,
            "DCQCN raises the rate to %.4g Gb/s, halfway to its target rate, because its timer or "
            "byte counter ran out with no new cut.",
            qp->rate / 1e9);
    if (qp->rate >= endpoint->line_rate)
        state->raise_at = FG_NEVER;
}

static void on_timer(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    dcqcn_state *state = FG_STATE(dcqcn_state, qp);
    if (state->raise_at < state->cut_at) {
        state->time_stage++;
        state->raise_at = now + INTEGER_PARAMETER(endpoint, RAISE_INTERVAL);
        raise_rate(endpoint, qp);
    } else {
        cut_rate(endpoint, qp, now);
    }
    qp->timer = fg_min(state->cut_at, state->raise_at);
}

static void on_send(fg_endpoint *endpoint, fg_congestion *qp, uint32_t bytes, fg_time now)
{
    (void)now;
    dcqcn_state *state = FG_STATE(dcqcn_state, qp);
    int64_t counter = INTEGER_PARAMETER(endpoint, BYTE_COUNTER);
    if (!counter || !qp->rate || state->raise_at == FG_NEVER || (state->bytes += bytes) < counter)
        return;
    state->bytes %= counter;
    state->byte_stage++;
    raise_rate(endpoint, qp);
    qp->timer = fg_min(state->cut_at, state->raise_at);
}

static void on_cnp(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    dcqcn_state *state = FG_STATE(dcqcn_state, qp);
    if (!FG_PARAMETER(endpoint, ENABLED))
        return;
    if (qp->rate) {
        update_alpha(endpoint, state, now);
        state->notified = true;
    } else {
        qp->rate = endpoint->line_rate;
        *state = (dcqcn_state){.target = qp->rate,
                               .alpha = FG_PARAMETER(endpoint, INITIAL_ALPHA),
                               .first_cnp = now,
                               .alpha_at = now,
                               .raise_at = FG_NEVER};
    }
    fg_time interval = INTEGER_PARAMETER(endpoint, CUT_INTERVAL);
    state->cut_at = now + interval - (now - state->first_cnp) % interval;
    qp->timer = fg_min(state->cut_at, state->raise_at);
}

static fg_time cnp_interval(const fg_endpoint *endpoint)
{
    return FG_PARAMETER(endpoint, ENABLED) ? INTEGER_PARAMETER(endpoint, CNP_INTERVAL) : FG_NEVER;
}

FG_ALGORITHM(dcqcn) = {
    .name = "dcqcn",
    .about = "Cuts the rate on CNPs, and raises it on a timer and a byte counter.",
    .parameters =
        {
            [ENABLED] = {"enabled", FG_FLAG, true, 0, 1,
                         "Whether DCQCN is on. If not, QPs always send at line rate."},
            [GAIN] =
                {"gain", FG_NUMBER, 1.0 / 256, 1e-12, 1,
                 "The weight (g) of the latest interval in alpha, the estimate of congestion."},
            [CNP_INTERVAL] =
                {"cnp_interval", FG_TIME, 0, 0, INFINITY,
                 "The shortest time between two CNPs that a receiver sends for one QP."},
            [ALPHA_INTERVAL] = {"alpha_interval", FG_TIME, 1000, 1, INFINITY,
                                "How often alpha is updated."},
            [CUT_INTERVAL] = {"cut_interval", FG_TIME, 4000, 1, INFINITY,
                              "The shortest time between two cuts of a QP's rate."},
            [RAISE_INTERVAL] =
                {"raise_interval", FG_TIME, 300000, 1, INFINITY,
                 "The rate is raised each time that this long passes without a cut."},
            [MIN_RATE] = {"min_rate", FG_RATE, 100e6, 1, INFINITY,
                          "The lowest rate to which a QP is cut."},
            [ADDITIVE_STEP] = {"additive_step", FG_RATE, 40e6, 0, INFINITY,
                               "The rise of the target rate in additive increase: when either the "
                               "timer's or the byte counter's raises exceed stage_threshold."},
            [HYPER_STEP] = {"hyper_step", FG_RATE, 100e6, 1, INFINITY,
                            "The rise of the target rate in hyper increase: when both the timer's "
                            "and the byte counter's raises exceed stage_threshold."},
            [INITIAL_ALPHA] = {"initial_alpha", FG_NUMBER, 1, 0, 1,
                               "The value of alpha at a QP's first CNP."},
            [CUT_DEPTH] = {"cut_depth", FG_NUMBER, 0.5, 0, 1,
                           "The fraction of the rate that a cut removes when alpha is 1."},
            [MIN_DECREASE_FACTOR] =
                {"min_decrease_factor", FG_NUMBER, 0.5, 0, 1,
                 "The smallest fraction of the rate that remains after one cut."},
            [BYTE_COUNTER] = {"byte_counter", FG_SIZE, 0, 0, INFINITY,
                              "The rate is also raised each time that this much is sent without a "
                              "cut. 0 turns this off."},
            [STAGE_THRESHOLD] =
                {"stage_threshold", FG_INTEGER, 1, 0, INFINITY,
                 "The number of raises in fast recovery, before the target rate begins to grow."},
        },
    .counters = {[CUTS] = {"cuts", FG_INTEGER, FG_TOTAL, "Cuts of a QP's rate."}},
    .congestion_control =
        &(const fg_congestion_control){
            .on_cnp = on_cnp,
            .on_nak = on_cnp,
            .on_timer = on_timer,
            .on_send = on_send,
            .cnp_interval = cnp_interval,
            .state_bytes = sizeof(dcqcn_state),
        },
};
