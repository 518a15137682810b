#include "softswitch/core/balancer.h"

FG_ALGORITHM(spray) = {
    .name = "spray",
    .about = "Chooses a random next hop for each packet.",
    .balancer = &(const fg_balancer){.choose = fg_random_port},
};
