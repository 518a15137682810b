/* The statistics that Python reads, and the logs of flows' flowlets and hops. */
#include "native/packet/histogram.h"
#include "softswitch/core/switch.h"

_Static_assert(FG_QUEUE_BUCKETS == FG_HISTOGRAM_BUCKETS(FG_QUEUE_BITS), "one for each bucket");

fg_switch_stats fg_switch_read_stats(const fg_switch *sw)
{
    return sw->stats;
}

fg_switch_port_stats fg_switch_read_port(const fg_switch *sw, unsigned port, fg_time now)
{
    fg_switch_port_stats stats = sw->ports[port].stats;
    stats.paused_ns = fg_pauses_time(&sw->ports[port].pauses, now);
    return stats;
}

void fg_switch_read_ports(fg_switch *const *switches, unsigned count, fg_time now,
                          fg_switch_port_stats *stats)
{
    for (unsigned index = 0; index < count; index++)
        for (unsigned port = 0; port < switches[index]->node.port_count; port++)
            *stats++ = fg_switch_read_port(switches[index], port, now);
}

void fg_switch_read_queue(const fg_switch *sw, unsigned number, fg_time now, uint64_t *times)
{
    const fg_switch_port *port = &sw->ports[number];
    memcpy(times, port->queue_times, FG_QUEUE_BUCKETS * sizeof *times);
    /* The histogram leaves out the time for which the queue was empty, so that is the remainder. */
    uint64_t empty = (uint64_t)port->queue_changed_at;
    for (unsigned bucket = 0; bucket < FG_QUEUE_BUCKETS; bucket++)
        empty -= times[bucket];
    times[0] += empty;
    times[fg_histogram_bucket((int64_t)fg_queued_bytes(port), FG_QUEUE_BITS)] +=
        (uint64_t)fg_max(now - port->queue_changed_at, 0);
}

void fg_switch_watch(fg_switch *sw, unsigned ingress, fg_watch *watch)
{
    watch->next = sw->ports[ingress].watches;
    sw->ports[ingress].watches = watch;
}

void fg_switch_log_hops(fg_switch *sw, fg_hop_log *log)
{
    sw->hops = log;
}

static void record_packet(fg_watch *watch, unsigned port, fg_time timeout, fg_time now)
{
    fg_burst *last = watch->count ? &watch->bursts[watch->count - 1] : NULL;
    if (last && last->port == port && now - last->end <= timeout) {
        last->end = now;
        last->packets++;
    } else if (watch->count < FG_WATCHED_BURSTS) {
        watch->bursts[watch->count++] = (fg_burst){now, now, port, 1};
    } else {
        /* The log is full; no QP has this number, so no more packets will match. */
        watch->qp = UINT32_MAX;
    }
}

void fg_watches_record(fg_switch *sw, const fg_transit *transit, unsigned egress)
{
    const fg_headers *headers = &transit->packet->headers;
    for (fg_watch *watch = sw->ports[transit->ingress].watches; watch; watch = watch->next)
        if (watch->qp == headers->qp && headers->kind == FG_KIND_DATA &&
            fg_address_equal(&watch->dst, &headers->dst))
            record_packet(watch, egress, sw->config.timeout, transit->now);
}
