/* HF2T's rule, which `stepwise` builds on. A policy that uses it lists these parameters first, and
 * has this counter. */
#pragma once
#include "hostagent/core/policy.h"

enum {
    FG_HF2T_ALPHA,
    FG_HF2T_THRESHOLD,
    FG_HF2T_PERCENTILE,
    FG_HF2T_TRAINING,
    FG_HF2T_PARAMETER_COUNT,
};
enum {
    FG_HF2T_THRESHOLD_IN_USE
};

// clang-format off
#define FG_HF2T_PARAMETERS \
    [FG_HF2T_ALPHA] = {"alpha", FG_FLAG, true, 0, 1, \
                       "Whether to scale the threshold by the flowlet's length, as the paper does."}, \
    [FG_HF2T_THRESHOLD] = {"threshold", FG_TIME, 0, 1, INFINITY, \
                           "The shortest gap that is lengthened (the paper's T). By default it is learned."}, \
    [FG_HF2T_PERCENTILE] = {"percentile", FG_NUMBER, 99, 1e-9, 100, \
                            "A learned threshold is this percentile of the host's first gaps. The paper allows 97.5 to 99."}, \
    [FG_HF2T_TRAINING] = {"training", FG_INTEGER, 10000, 1, 1e12, \
                          "The number of gaps from which the threshold is learned."}
#define FG_HF2T_COUNTERS \
    [FG_HF2T_THRESHOLD_IN_USE] = {"threshold", FG_TIME, FG_GAUGE, \
                                  "The threshold in use, or 0 until it has been learned."}
// clang-format on

/* Whether to stretch this gap into a flowlet gap. `x` is the paper's: it counts the flow's packets
 * since its last flowlet began, and starts as zero. */
bool fg_hf2t_stretches(fg_agent *agent, const fg_flow *flow, uint64_t *x, fg_time gap);
