/* For each packet, the shortest queue among two random next hops and the last best: DRILL(2, 1). */
#include "softswitch/core/balancer.h"

enum {
    SAMPLES
};

/* The state remembers the best port so far toward each leaf. */
static size_t state_size(const fg_switch *sw)
{
    return sw->directory->leaf_count * sizeof(uint16_t);
}

static unsigned choose(fg_switch *sw, const fg_transit *transit)
{
    uint16_t *best = (uint16_t *)sw->balancer_state + transit->destination->leaf;
    for (unsigned sample = 0; sample < FG_PARAMETER(sw, SAMPLES); sample++) {
        unsigned port = fg_random_port(sw, transit);
        if (!fg_group_has(transit->group, *best) ||
            fg_queued_bytes(&sw->ports[port]) < fg_queued_bytes(&sw->ports[*best])) {
            *best = (uint16_t)port;
            FG_NOTE(sw, transit,
                    "The switch prefers port %u, whose queue of %.0f bytes is the shortest that it "
                    "sampled.",
                    port, (double)fg_queued_bytes(&sw->ports[port]));
        }
    }
    return *best;
}

FG_ALGORITHM(drill) = {
    .name = "drill",
    .about = "Chooses for each packet the shortest of a few sampled queues.",
    .parameters = {[SAMPLES] = {"samples", FG_INTEGER, 2, 1, 512,
                                "The number of random next hops whose queues are compared."}},
    .balancer = &(const fg_balancer){.choose = choose, .state_size = state_size},
};
