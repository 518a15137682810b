#include "softswitch/core/balancer.h"

static unsigned choose(fg_switch *sw, const fg_transit *transit)
{
    (void)sw;
    return fg_hashed_port(transit);
}

FG_ALGORITHM(ecmp) = {
    .name = "ecmp",
    .about = "Chooses the next hop by a hash of the 5-tuple.",
    .balancer = &(const fg_balancer){.choose = choose},
};
