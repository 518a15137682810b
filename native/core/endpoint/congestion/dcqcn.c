/* DCQCN (Zhu et al., SIGCOMM 2015), in the form that Mellanox NICs and the ns-3 RDMA simulators
 * use. The defaults are the simulators'. */
#include "flowgap/plugin.h"

enum {
    ENABLED,
    GAIN,
    CNP_INTERVAL,
    ALPHA_INTERVAL,
    CUT_INTERVAL,
    RAISE_INTERVAL,
    MIN_RATE,
    ADDITIVE_STEP,
    HYPER_STEP
};
enum {
    CUTS
};

#define WHOLE(endpoint, parameter) ((int64_t)FG_PARAMETER(endpoint, parameter))

typedef struct {
    uint64_t target;
    double alpha;
    fg_time first_cnp; /* the alpha and cut timers tick from here */
    fg_time alpha_at;  /* the last tick that `alpha` includes */
    fg_time cut_at, raise_at;
    uint8_t stage; /* raises since the last cut, up to 2 */
    bool notified; /* since `alpha_at` */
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
    fg_time ticks = (now - state->alpha_at) / WHOLE(endpoint, ALPHA_INTERVAL);
    if (!ticks)
        return;
    double gain = FG_PARAMETER(endpoint, GAIN);
    state->alpha = (1 - gain) * state->alpha + (state->notified ? gain : 0);
    state->alpha *= power(1 - gain, (uint64_t)ticks - 1);
    state->alpha_at += ticks * WHOLE(endpoint, ALPHA_INTERVAL);
    state->notified = false;
}

static void cut_rate(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    dcqcn_state *state = FG_STATE(dcqcn_state, qp);
    update_alpha(endpoint, state, now);
    if (state->stage)
        state->target = qp->rate;
    qp->rate = fg_max(WHOLE(endpoint, MIN_RATE), (int64_t)(qp->rate * (1 - state->alpha / 2)));
    state->stage = 0;
    state->raise_at = now + WHOLE(endpoint, RAISE_INTERVAL);
    state->cut_at = FG_NEVER;
    FG_COUNTER(endpoint, CUTS)++;
}

static void raise_rate(const fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    dcqcn_state *state = FG_STATE(dcqcn_state, qp);
    const uint64_t steps[] = {0, WHOLE(endpoint, ADDITIVE_STEP), WHOLE(endpoint, HYPER_STEP)};
    state->target = fg_min(state->target + steps[state->stage], endpoint->line_rate);
    qp->rate = (qp->rate + state->target + 1) / 2;
    state->stage += state->stage < FG_COUNT(steps) - 1;
    state->raise_at =
        qp->rate < endpoint->line_rate ? now + WHOLE(endpoint, RAISE_INTERVAL) : FG_NEVER;
}

static void on_timer(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    const dcqcn_state *state = FG_STATE(dcqcn_state, qp);
    if (state->raise_at < state->cut_at)
        raise_rate(endpoint, qp, now);
    else
        cut_rate(endpoint, qp, now);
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
                               .alpha = 1,
                               .first_cnp = now,
                               .alpha_at = now,
                               .raise_at = FG_NEVER};
    }
    fg_time interval = WHOLE(endpoint, CUT_INTERVAL);
    state->cut_at = now + interval - (now - state->first_cnp) % interval;
    qp->timer = fg_min(state->cut_at, state->raise_at);
}

static fg_time cnp_interval(const fg_endpoint *endpoint)
{
    return FG_PARAMETER(endpoint, ENABLED) ? WHOLE(endpoint, CNP_INTERVAL) : FG_NEVER;
}

FG_ALGORITHM(dcqcn) = {
    .name = "dcqcn",
    .about = "Cuts the rate on CNPs, and raises it on a timer.",
    .parameters =
        {
            [ENABLED] = {"enabled", FG_FLAG, true, 0, 1, "If false, it acts as none does."},
            [GAIN] = {"gain", FG_NUMBER, 1.0 / 256, 1e-12, 1,
                      "The weight of each interval in alpha."},
            [CNP_INTERVAL] = {"cnp_interval", FG_TIME, 0, 0, INFINITY,
                              "The least time between a receiver's CNPs for a QP."},
            [ALPHA_INTERVAL] = {"alpha_interval", FG_TIME, 1000, 1, INFINITY,
                                "How often alpha is updated."},
            [CUT_INTERVAL] = {"cut_interval", FG_TIME, 4000, 1, INFINITY,
                              "The least time between cuts."},
            [RAISE_INTERVAL] = {"raise_interval", FG_TIME, 300000, 1, INFINITY,
                                "The time without a cut that raises the rate."},
            [MIN_RATE] = {"min_rate", FG_RATE, 100e6, 1, INFINITY, "The floor of the rate."},
            [ADDITIVE_STEP] = {"additive_step", FG_RATE, 40e6, 0, INFINITY,
                               "What the second raise adds to the target."},
            [HYPER_STEP] = {"hyper_step", FG_RATE, 100e6, 1, INFINITY,
                            "What each later raise adds."},
        },
    .counters = {[CUTS] = {"cuts", FG_INTEGER, FG_TOTAL, "Cuts of a QP's rate."}},
    .congestion_control =
        &(const fg_congestion_control){
            .on_cnp = on_cnp,
            .on_nak = on_cnp,
            .on_timer = on_timer,
            .cnp_interval = cnp_interval,
        },
};
