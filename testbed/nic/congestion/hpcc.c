/* HPCC (Li et al., SIGCOMM 2019). Telemetry tells how full the path's busiest link is, queue
 * included, and the sender scales its rate to bring that to a target just under 1. */
#include "testbed/nic/congestion/scaling.h"

enum {
    TARGET,
    MAX_STAGE,
    ADDITIVE_STEP,
    MIN_RATE
};
enum {
    SAMPLES,
    UNMATCHED_HOPS
};

typedef struct {
    double utilisation;
    /* The paper's reference rate: each ACK of a round starts from it, so that their changes do
     * not compound. */
    double reference;
    int64_t stage; /* additive rounds in a row */
} hpcc_state;

static void on_start(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    (void)now;
    qp->rate = endpoint->line_rate;
    *FG_STATE(hpcc_state, qp) = (hpcc_state){.utilisation = 1, .reference = (double)qp->rate};
}

/* Updates the average utilisation of the busiest hop. Returns false if no hop matches one in the
 * previous ACK, so that there is no interval to measure. */
static bool measure_utilisation(fg_endpoint *endpoint, hpcc_state *state, const fg_ack *ack)
{
    double round_trip = (double)endpoint->round_trip, most = -1, weight = 0;
    for (const fg_hop *hop = ack->hops; hop < ack->hops + ack->hop_count; hop++) {
        if (!hop->elapsed) {
            FG_COUNTER(endpoint, UNMATCHED_HOPS)++;
            continue;
        }
        double queued = (double)fg_min(hop->queued_bytes, hop->queued_before);
        double demand = (double)hop->sent_bytes / (double)hop->elapsed + queued / round_trip;
        double utilisation = demand * 8e9 / (double)hop->rate;
        if (utilisation > most) {
            most = utilisation;
            weight = fmin((double)hop->elapsed / round_trip, 1);
        }
    }
    state->utilisation += weight * (most - state->utilisation);
    return most >= 0;
}

/* The additive step, which is what makes flows converge to fair shares. A slow flow meets more
 * chance queueing than a fast one, which never waits behind itself. To offset that on slow links
 * too, the step keeps its size in packets per round trip where scaling by the rate would give
 * less. */
static double additive_step(const fg_endpoint *endpoint)
{
    double by_packet = endpoint->settings.mtu / 1024.0 / fg_time_scale(endpoint);
    return fg_parameter_or(endpoint, ADDITIVE_STEP,
                           40e6 * fmax(fg_rate_scale(endpoint), by_packet));
}

static void on_ack(fg_endpoint *endpoint, fg_congestion *qp, const fg_ack *ack, fg_time now)
{
    (void)now;
    hpcc_state *state = FG_STATE(hpcc_state, qp);
    if (!measure_utilisation(endpoint, state, ack))
        return;
    FG_COUNTER(endpoint, SAMPLES)++;
    double excess = fmax(state->utilisation / FG_PARAMETER(endpoint, TARGET), 1e-9);
    bool scales = excess >= 1 || (double)state->stage >= FG_PARAMETER(endpoint, MAX_STAGE);
    double rate = scales ? state->reference / excess : state->reference;
    fg_set_rate(endpoint, qp, rate + additive_step(endpoint), MIN_RATE);
    if (ack->ends_round) {
        FG_NOTE(endpoint, qp,
                "HPCC sets the rate to %.4g Gb/s for the next round trip, because the busiest "
                "link's utilisation is %.0f%%.",
                qp->rate / 1e9, 100 * state->utilisation);
        state->reference = (double)qp->rate;
        state->stage = scales ? 0 : state->stage + 1;
    }
}

FG_ALGORITHM(hpcc) = {
    .name = "hpcc",
    .about = "Scales the rate and a window by the load that switches report in each packet.",
    .parameters =
        {
            [TARGET] =
                {"target", FG_NUMBER, 0.95, 0.01, 1,
                 "The utilisation at which to keep the path's busiest link (the paper's eta)."},
            [MAX_STAGE] = {"max_stage", FG_INTEGER, 0, 0, INFINITY,
                           "The round trips under the target in which the rate only rises by "
                           "additive_step, before it is scaled up."},
            [ADDITIVE_STEP] = {"additive_step", FG_RATE, -1, 0, INFINITY,
                               "The rise of the rate in each round trip. The default is 40 Mb/s, "
                               "scaled to the fabric."},
            [MIN_RATE] = FG_MIN_RATE_PARAMETER,
        },
    .counters =
        {
            [SAMPLES] = {"samples", FG_INTEGER, FG_TOTAL, "ACKs whose telemetry set a rate."},
            [UNMATCHED_HOPS] =
                {"unmatched_hops", FG_INTEGER, FG_TOTAL,
                 "Telemetry records ignored because there was no earlier one to compare with: at a "
                 "QP's start, after it was idle, or on a new path."},
        },
    .congestion_control =
        &(const fg_congestion_control){
            .on_start = on_start,
            .on_ack = on_ack,
            .acks_each = true,
            .telemetry = true,
            .rate_window = true,
            .repaces = true,
        },
};
