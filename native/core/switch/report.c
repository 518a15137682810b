#include "core/switch/switch.h"

fg_switch_stats fg_switch_read_stats(const fg_switch *sw)
{
    return sw->stats;
}

fg_switch_port_stats fg_switch_read_port(const fg_switch *sw, unsigned port)
{
    return sw->ports[port].stats;
}

void fg_switch_watch(fg_switch *sw, fg_watch *watch)
{
    watch->next = sw->watches;
    sw->watches = watch;
}

static void extend(fg_watch *watch, unsigned port, fg_time timeout, fg_time now)
{
    fg_burst *last = watch->count ? &watch->bursts[watch->count - 1] : NULL;
    if (last && last->port == port && now - last->end <= timeout) {
        last->end = now;
        last->packets++;
    } else if (watch->count < FG_WATCHED_BURSTS) {
        watch->bursts[watch->count++] = (fg_burst){now, now, port, 1};
    } else {
        watch->qp = UINT32_MAX; /* no QP has this number, so the last burst stays closed */
    }
}

void fg_watches_note(fg_switch *sw, const fg_transit *transit, unsigned egress)
{
    const fg_headers *headers = &transit->packet->headers;
    for (fg_watch *watch = sw->watches; watch; watch = watch->next)
        if (watch->qp == headers->qp && headers->kind == FG_KIND_DATA &&
            fg_address_equal(&watch->dst, &headers->dst))
            extend(watch, egress, sw->config.timeout, transit->now);
}
