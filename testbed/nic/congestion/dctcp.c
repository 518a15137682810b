/* DCTCP (Alizadeh et al., SIGCOMM 2010), as the ns-3 RDMA simulators have it: no slow start, and a
 * rate that the window follows. A cut is as deep as the share of packets that are marked. */
#include "testbed/nic/congestion/scaling.h"

enum {
    GAIN,
    INITIAL_ALPHA,
    ADDITIVE_STEP,
    MIN_RATE
};
enum {
    CUTS
};

typedef struct {
    double alpha;
    uint64_t bytes, marked_bytes; /* in this round */
    uint64_t in_flight;
    /* Bytes that were in flight at the last cut and are still unacknowledged; the next cut waits
     * until this is negative. */
    int64_t recovering;
    bool begun;
} dctcp_state;

static void on_start(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    (void)now;
    qp->rate = endpoint->line_rate;
    *FG_STATE(dctcp_state, qp) =
        (dctcp_state){.alpha = FG_PARAMETER(endpoint, INITIAL_ALPHA), .recovering = -1};
}

/* Answers an ECN mark or a loss, at most once per round trip. */
static void cut_rate(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    (void)now;
    dctcp_state *state = FG_STATE(dctcp_state, qp);
    if (state->recovering >= 0)
        return;
    fg_set_rate(endpoint, qp, (double)qp->rate * (1 - state->alpha / 2), MIN_RATE);
    state->recovering = (int64_t)state->in_flight;
    FG_COUNTER(endpoint, CUTS)++;
    FG_NOTE(endpoint, qp,
            "DCTCP cuts the rate to %.4g Gb/s, because of an ECN mark or a loss. Its alpha is %.2f "
            "out of 1.",
            qp->rate / 1e9, state->alpha);
}

static void on_ack(fg_endpoint *endpoint, fg_congestion *qp, const fg_ack *ack, fg_time now)
{
    dctcp_state *state = FG_STATE(dctcp_state, qp);
    state->bytes += ack->bytes;
    state->marked_bytes += ack->marked ? ack->bytes : 0;
    state->in_flight = ack->in_flight;
    state->recovering = fg_max(state->recovering - (int64_t)ack->bytes, -1);
    if (ack->ends_round && state->begun) {
        double marked = (double)state->marked_bytes / (double)state->bytes;
        state->alpha += FG_PARAMETER(endpoint, GAIN) * (marked - state->alpha);
        state->bytes = state->marked_bytes = 0;
    }
    state->begun = true;
    if (ack->marked)
        cut_rate(endpoint, qp, now);
    if (ack->ends_round && state->recovering < 0)
        fg_set_rate(endpoint, qp, (double)qp->rate + fg_rate_or(endpoint, ADDITIVE_STEP, 615e6),
                    MIN_RATE);
}

FG_ALGORITHM(dctcp) = {
    .name = "dctcp",
    .about = "Cuts the rate and the window in proportion to the fraction of ECN-marked packets.",
    .parameters =
        {
            [GAIN] =
                {"gain", FG_NUMBER, 1.0 / 16, 1e-12, 1,
                 "The weight (g) of the latest round trip in alpha, the estimate of congestion."},
            [INITIAL_ALPHA] = {"initial_alpha", FG_NUMBER, 1, 0, 1,
                               "The value of alpha when a QP starts."},
            [ADDITIVE_STEP] = {"additive_step", FG_RATE, -1, 0, INFINITY,
                               "The rise of the rate in each round trip. The default is 0.615% of "
                               "the line rate."},
            [MIN_RATE] = FG_MIN_RATE_PARAMETER,
        },
    .counters = {[CUTS] = {"cuts", FG_INTEGER, FG_TOTAL, "Cuts of a QP's rate."}},
    .congestion_control =
        &(const fg_congestion_control){
            .on_start = on_start,
            .on_ack = on_ack,
            .on_nak = cut_rate,
            .on_timeout = cut_rate,
            .acks_each = true,
            .rate_window = true,
        },
};
