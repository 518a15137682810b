/* A QP's ACKs and READ responses are one *stream*, which has to stay in order: a requester retries
 * when an ACK passes a READ's data.
 *
 * Until a QP has sent a READ response, its ACKs are hashed and go first. From then on they take the
 * responses' port and priority, and wait behind any that are queued. Only a READ response moves the
 * stream, and under any balancer only as a flowlet: after a gap, and once all before it has reached
 * the next hop. A new source port needs no gap, since that is how a sender asks for a new path. */
#pragma once
#include "core/switch/switch.h"

struct fg_response_stream {
    fg_entry entry; /* pinned once for each packet that waits here, and `used` until it may go */
    fg_time busy_until; /* the end of its flowlet, or of its last packet's way to the next hop */
    uint32_t buffered;  /* of the packets that wait, those in a data queue */
    uint16_t port, source_port;
    uint8_t priority; /* of its READ responses */
    bool reads;
};

/* False if memory ran out. */
bool fg_responses_configure(fg_switch *sw);

/* Both set the transit's stream and return the egress. */
unsigned fg_responses_route_read(fg_switch *sw, fg_transit *transit, unsigned priority);
/* `queue` comes as that of any control packet, and is changed if the ACK belongs elsewhere. */
unsigned fg_responses_route_ack(fg_switch *sw, fg_transit *transit, unsigned *queue);

static inline fg_place fg_stream_enters(fg_switch *sw, fg_response_stream *stream, unsigned queue)
{
    stream->entry.pins++;
    stream->buffered += queue >= FG_CLASS_DATA;
    return (fg_place)((uint64_t *)stream - (uint64_t *)sw->streams.entries) + 1;
}

static inline void fg_stream_leaves(fg_switch *sw, fg_place place, unsigned queue, fg_time arrives)
{
    fg_response_stream *stream = (fg_response_stream *)fg_table_entry(&sw->streams, place);
    stream->entry.pins--;
    stream->buffered -= queue >= FG_CLASS_DATA;
    stream->busy_until = fg_max(stream->busy_until, arrives);
    stream->entry.used = fg_max(stream->entry.used, arrives);
}
