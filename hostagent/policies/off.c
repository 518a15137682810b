#include "hostagent/core/policy.h"

FG_ALGORITHM(off) = {
    .name = "off",
    .about = "Only measures the flows. It never holds or moves them.",
    .policy = &(const fg_policy){0},
};
