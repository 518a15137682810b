/* For each flowlet, the next hop in the lowest of eight bands of load, as in SAI's adaptive
 * routing. Load is the mean of the past (bytes sent) and the future (bytes queued). */
#include "softswitch/core/balancer.h"

/* The period is SAI's default sampling interval of 16 us, at 100 Gb/s. The weight is our choice. */
static const fg_averaging averaging = {.period_bytes = 200000, .weight = 0.25};

static fg_load *load_of(fg_switch_port *port, fg_time now)
{
    fg_load_update(&port->load, averaging, port->byte_time, fg_queued_bytes(port), now);
    return &port->load;
}

static unsigned band(fg_switch *sw, const fg_transit *transit, unsigned port)
{
    const fg_load *load = load_of(&sw->ports[port], transit->now);
    return fg_load_level((load->sent + load->queued) / 2);
}

static unsigned choose(fg_switch *sw, const fg_transit *transit)
{
    return fg_cheapest_port(sw, transit, band);
}

static void departs(fg_switch *sw, unsigned port, fg_packet *packet, fg_time now)
{
    fg_load_add(load_of(&sw->ports[port], now), averaging, packet->length);
}

FG_ALGORITHM(quality) = {
    .name = "quality",
    .about = "Chooses the least loaded next hop for each flowlet.",
    .balancer = &(const fg_balancer){.per_flowlet = true, .choose = choose, .departs = departs},
};
