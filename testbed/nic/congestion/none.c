#include "testbed/nic/core/congestion.h"

FG_ALGORITHM(none) = {
    .name = "none",
    .about = "No congestion control: QPs always send at line rate.",
    .congestion_control = &(const fg_congestion_control){0},
};
