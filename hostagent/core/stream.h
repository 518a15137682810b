/* The order of one stream's packets, for the resequencer.
 *
 * A QP's requests are one *stream*, and its responses another. A packet that comes ahead of the
 * `expected` PSN is *early*, and waits until the *hole* before it has filled or is skipped.
 *
 * Sometimes the next PSN is not known. At a stream's start and between READ responses the stream
 * is *unsynchronised*, and the next packet to begin a message is taken to be in order. A READ
 * request takes a PSN for each of its responses, so the PSN after it depends on the QP's MTU. Until
 * a packet has shown that, the stream *awaits its MTU*, and expects the lowest PSN that can follow.
 *
 * A packet behind `expected` passes at once. Unless it is a latecomer or a spare copy, it shows
 * that the sender has gone back, or that the QP has a new connection. `expected` then goes back
 * too, so that the *replay* is put in order like first copies. After a skipped hole, the sign of
 * that is a second copy of what followed the hole, and `expected` goes back to the hole. */
#pragma once
#include "native/packet/marks.h"
#include "native/packet/packet.h"
#include "native/packet/roce.h"

enum {
    FG_MOST_EARLY = 1 << 14, /* PSNs, which bounds the work for one packet */
    FG_STREAM_HINTS = 64,
    FG_PSNS_PER_HINT = 4,
};

typedef struct {
    uint32_t expected;
    bool unsynchronised;
    /* Sorted by PSN. Each one's `time` is when its hole opened: when the first packet that is
     * ahead of it came, or else when it did. */
    fg_queue early;

    uint16_t mtu; /* the QP's path MTU, or 0 until a packet has shown it */
    /* The last packet in order, if that was a READ request. Otherwise `most_psns` is 0. */
    struct {
        uint32_t psn, most_psns; /* which is how many it takes at the least MTU */
    } last_read;

    bool awaits_retransmission; /* a hole was skipped, and the sender has not gone back since */
    uint32_t nic_expects;       /* meanwhile, the PSN that a go-back-N NIC waits for */
    uint32_t replay_end;        /* what `expected` was when the sender last went back */
    bool may_skip_replay; /* no NAK asked for it, so the NIC may have it all, and ACK it at once */
    fg_time replayed_at;  /* when a packet before that last came in order */
    /* The last hole to be skipped. If its packet comes twice, the first copy was only late. */
    struct {
        uint32_t psn;
        fg_time opened, filled;
    } skipped_hole;

    /* For each run of a few PSNs, the packet that joined `early` last, or NULL if that has left.
     * Runs that are far apart share a hint. */
    fg_packet *hints[FG_STREAM_HINTS];
    fg_marks skipped_psns;
} fg_stream;

/* A packet's place in its stream. An ACK stands after the responses that it confirms. */
static inline uint32_t fg_place_in_stream(const fg_packet *packet)
{
    const fg_headers *headers = &packet->headers;
    return headers->kind == FG_KIND_ACK ? fg_psn_add(fg_confirmed_psn(headers), 1) : headers->psn;
}

/* By how many PSNs the packet is ahead of the expected one; negative if it is behind. */
static inline int32_t fg_stream_ahead(const fg_stream *stream, const fg_packet *packet)
{
    return fg_psn_ahead(fg_place_in_stream(packet), stream->expected);
}

/* Since when an early packet has waited. A hole that retransmissions are closing grows no older. */
static inline fg_time fg_hole_opened(const fg_stream *stream, const fg_packet *early)
{
    return fg_max(early->time, stream->replayed_at);
}

static inline bool fg_stream_awaits_mtu(const fg_stream *stream)
{
    return !stream->mtu && stream->last_read.most_psns > 1;
}

/* If it does not, nothing need be missing at a hole. */
static inline bool fg_stream_knows_next(const fg_stream *stream)
{
    return !stream->unsynchronised && !fg_stream_awaits_mtu(stream);
}

/* Forgets where the stream was. It goes on somewhere near this PSN. */
void fg_stream_restart(fg_stream *stream, uint32_t psn);
/* The stream goes on with this PSN. */
void fg_stream_resume_at(fg_stream *stream, uint32_t psn);
/* The sender has gone back to this PSN. `asked` is whether a NAK made it. */
void fg_stream_go_back(fg_stream *stream, uint32_t psn, bool asked, fg_time now);
/* Also corrects `expected`, if that follows a READ request. */
void fg_stream_set_mtu(fg_stream *stream, uint16_t mtu);

/* For a data packet behind `expected`. If this is the second copy of a packet whose hole was
 * skipped, returns how late the first copy was, and otherwise 0. */
fg_time fg_stream_was_only_late(fg_stream *stream, uint32_t psn, fg_time now);
/* Likewise. Returns whether the packet has to do with a skipped hole, and if the sender has gone
 * back, takes `expected` back too. */
bool fg_stream_follow_retransmission(fg_stream *stream, uint32_t psn, fg_time now);

/* Whether a packet that has just come need not wait. The caller then calls `pass`, else `hold`. */
bool fg_stream_is_in_order(const fg_stream *stream, const fg_packet *packet);
void fg_stream_pass(fg_stream *stream, const fg_packet *packet, fg_time now);
void fg_stream_hold(fg_stream *stream, fg_packet *packet, fg_time now);
/* The next early packet whose hole has closed, or NULL. */
fg_packet *fg_stream_release(fg_stream *stream);

/* These two are for a stream that has early packets. */
uint32_t fg_stream_missing_psn(const fg_stream *stream);
void fg_stream_skip_hole(fg_stream *stream);
