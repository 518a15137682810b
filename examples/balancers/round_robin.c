/* flowgap run collision --plugin round_robin.c --balancer round_robin */
#define FG_PLUGIN_VERSION 1
#include <flowgap/plugin.h>

enum {
    BURST
};

static size_t state_size(const fg_switch *sw)
{
    (void)sw;
    return sizeof(uint64_t);
}

static unsigned choose(fg_switch *sw, const fg_transit *transit)
{
    uint64_t *flowlets = sw->balancer_state;
    uint64_t turn = (*flowlets)++ / (uint64_t)FG_PARAMETER(sw, BURST);
    return transit->group->ports[turn % transit->group->count];
}

FG_ALGORITHM(round_robin) = {
    .name = "round_robin",
    .about = "Gives flowlets to the next hops in turn.",
    .parameters = {[BURST] = {"burst", FG_INTEGER, 1, 1, 1e6,
                              "The number of flowlets that a next hop gets in its turn."}},
    .balancer = &(const fg_balancer){.per_flowlet = true,
                                     .choose = choose,
                                     .state_size = state_size},
};
