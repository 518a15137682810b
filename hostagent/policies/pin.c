/* Pinning acts when a QP connects, and not on its packets, so it has no hooks. A scenario's hosts
 * pin in testbed/run/pinning.c, and real ones in the library of hostagent/pin/. */
#include "hostagent/core/policy.h"

FG_ALGORITHM(pin) = {
    .name = "pin",
    .about = "Spreads the QPs between two hosts evenly over ECMP's paths by choosing their source "
             "ports, as `flowgap pin` does on a real host. It needs no agent.",
    .policy = &(const fg_policy){0},
};
