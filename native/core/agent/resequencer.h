/* Puts packets from the fabric back in order.
 *
 * A QP's requests are one *stream*, and its responses another. A packet that comes ahead of the
 * `expected` PSN is *early*, and waits until the *hole* before it has filled or is given up. It
 * then joins the stream's *backlog*, which uses what time the other flows leave on the NIC's link.
 *
 * Where the next PSN is not known, the stream is *adrift*, and the next packet to begin a message
 * is taken to be in order. That is so at its start, between READ responses, and after a READ
 * request whose path MTU we have yet to see, or mistook.
 *
 * A packet behind `expected` passes at once. But after a hole was given up, a second copy of what
 * followed it shows that the NIC has discarded that, and the sender gone back. `expected` then goes
 * back to the hole too, so that retransmissions are put in order like first copies. */
#pragma once
#include "core/agent/partners.h"
#include "core/list.h"
#include "core/marks.h"
#include "core/packet.h"
#include "core/timers.h"

enum {
    FG_STREAM_HINTS = 16,
};

/* The last hole that was given up. If its packet comes twice, the first was only late. */
typedef struct {
    uint32_t psn;
    fg_time opened, filled;
} fg_doubt;

/* The last packet in order. `mtu` is 0 unless it was a READ request, taken to reach up to `end`. */
typedef struct {
    uint32_t psn, end;
    uint16_t mtu;
} fg_last_read;

typedef struct {
    fg_entry entry; /* pinned while its timer is set */
    fg_partner *partner;
    uint32_t expected;
    fg_last_read read;
    bool adrift;
    bool striped;        /* so its sender answers queries */
    bool lost;           /* a hole was given up, and the sender has not gone back since */
    uint32_t wanted;     /* while `lost`, the PSN that a go-back-N NIC waits for */
    uint32_t replay_end; /* what `expected` was when it last went back */
    fg_time replayed_at; /* when a packet before that last came in order */
    /* By PSN. Each one's `time` is when the first packet that is ahead of it came, or it did. */
    fg_queue early;
    fg_queue backlog;
    fg_time served; /* when the backlog began, or last had a turn */
    fg_time queried;
    fg_list turn;
    fg_timer timer;
    fg_doubt doubt;
    fg_packet *hints[FG_STREAM_HINTS]; /* by source port: where in `early` its last packet went */
    fg_marks skipped;                  /* PSNs that were given up */
} fg_inbound;

typedef struct {
    fg_table streams;
    fg_timers timers;
    fg_list turns; /* streams with a backlog */
    uint64_t packets;
    bool has_responses;
    fg_time full_at; /* when a stream last found no room */
} fg_resequencer;

bool fg_resequencer_init(fg_resequencer *resequencer, uint32_t flows, fg_time keep);
void fg_resequencer_destroy(fg_resequencer *resequencer);
/* Takes a RoCEv2 packet from the fabric. */
void fg_resequencer_take(fg_agent *agent, fg_packet *packet, fg_time now);
/* Moves one packet of a backlog to the host's side. False if there is none. */
bool fg_resequencer_feed(fg_agent *agent, fg_time now);
/* Gives up every hole, and moves every backlog to the host's side. */
void fg_resequencer_flush(fg_agent *agent, fg_time now);
/* Whether a sender may count on it. */
bool fg_resequencer_is_able(const fg_agent *agent, fg_time now);

/* holes.c */
void fg_holes_advance(fg_agent *agent, fg_time now);
void fg_holes_take_marker(fg_agent *agent, fg_packet *marker, fg_time now);

/* The rest is what resequencer.c and holes.c ask of each other. */
fg_time fg_hole_wait(const fg_agent *agent, const fg_inbound *stream);
void fg_holes_note_spread(fg_agent *agent, fg_inbound *stream, fg_time lateness, fg_time now);
void fg_holes_set_timer(fg_agent *agent, fg_inbound *stream, fg_time now);
void fg_stream_give_up_hole(fg_agent *agent, fg_inbound *stream, fg_time now);
/* Moves the first of its backlog to the host's side. */
void fg_stream_serve(fg_agent *agent, fg_inbound *stream, fg_time now);

/* A hole that retransmissions are closing in order is not growing older. */
static inline fg_time fg_hole_opened(const fg_inbound *stream, const fg_packet *early)
{
    return fg_max(early->time, stream->replayed_at);
}
