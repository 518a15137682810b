/* Notices an incast: our own link from the fabric is full, and switches mark nearly all its
 * packets.
 *
 * The queue is then at the last hop, which every path shares, so a sender gains nothing by
 * striping. It would only spread the PFC pauses over more links.
 *
 * DCQCN soon makes the marks few, and leaves lulls in which the link is not even full. So the
 * verdict stands for a while, which is longer after a larger incast, and each further queue renews
 * it. */
#pragma once
#include "native/include/node.h"
#include "native/packet/inet.h"
#include "native/packet/util.h"

enum {
    FG_LOAD_PACKETS = 16, /* of data in each measurement; more would let an incast be striped */
    FG_INCAST_MEMORY = 4, /* times as long as the heavy marking lasted, but within a time scale */
};

#define FG_FULL_LOAD 0.95 /* of the link's time */
/* Of the packets. Switches mark far fewer until a queue passes ecn_max. */
#define FG_HEAVY_MARKS 0.9

typedef struct {
    fg_time began;
    uint32_t packets, bytes, marked;
    bool overloaded;
    fg_time heavy_time; /* of this incast */
    fg_time last_queue; /* when the link was last full, with any marks */
} fg_link_load;

static inline void fg_link_load_add(fg_link_load *load, const fg_port *port,
                                    const fg_packet *packet, fg_time time_scale, fg_time now)
{
    load->bytes += packet->length;
    /* All packets fill the link, as an incast's probes do, but only data meets its queue. */
    if (packet->headers.kind != FG_KIND_DATA)
        return;
    load->marked += fg_ecn(packet) == FG_ECN_CONGESTED;
    if (++load->packets < FG_LOAD_PACKETS)
        return;
    bool full = load->bytes * port->byte_time > FG_FULL_LOAD * (double)(now - load->began);
    if (load->began - load->last_queue > fg_min(FG_INCAST_MEMORY * load->heavy_time, time_scale))
        load->heavy_time = 0;
    if (full && load->marked > FG_HEAVY_MARKS * FG_LOAD_PACKETS)
        load->heavy_time += now - load->began;
    if (full && load->marked)
        load->last_queue = now;
    load->overloaded = load->heavy_time;
    load->began = now;
    load->packets = load->bytes = load->marked = 0;
}
