/* LetFlow (Vanini et al., NSDI 2017). */
#include "softswitch/core/balancer.h"

FG_ALGORITHM(letflow) = {
    .name = "letflow",
    .about = "Chooses a random next hop for each flowlet.",
    .balancer = &(const fg_balancer){.per_flowlet = true, .choose = fg_random_port},
};
