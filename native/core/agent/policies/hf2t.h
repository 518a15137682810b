/* HF2T's rule, which `stepwise` builds on. */
#pragma once
#include "flowgap/plugin.h"

#define FG_HF2T_ALPHA                                                                              \
    {"alpha", FG_FLAG, true,                                                                       \
     0,       1,       "Scale the threshold by the flowlet's length, as the paper does."}

/* `x` counts the flow's packets since its last flowlet began, and starts as zero. */
bool fg_hf2t_stretches(const fg_agent *agent, bool alpha, uint64_t *x, fg_time gap);
