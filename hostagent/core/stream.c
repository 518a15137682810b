#include "hostagent/core/stream.h"

#include <assert.h>

void fg_stream_resume_at(fg_stream *stream, uint32_t psn)
{
    stream->expected = psn;
    stream->last_read.most_psns = 0;
    stream->unsynchronised = stream->awaits_retransmission = stream->may_skip_replay = false;
}

void fg_stream_restart(fg_stream *stream, uint32_t psn)
{
    fg_stream_resume_at(stream, fg_psn_add(psn, -FG_MOST_EARLY / 2));
    stream->unsynchronised = true;
    stream->mtu = 0;
}

void fg_stream_go_back(fg_stream *stream, uint32_t psn, bool asked, fg_time now)
{
    stream->replay_end = stream->expected;
    stream->replayed_at = now;
    fg_stream_resume_at(stream, psn);
    stream->may_skip_replay = !asked;
    if (!asked) /* it may be a new connection */
        stream->mtu = 0;
}

static void expect_after_read(fg_stream *stream)
{
    uint32_t mtu = stream->mtu ? stream->mtu : FG_MOST_MTU;
    uint32_t psns = fg_packets_for(stream->last_read.most_psns, mtu / FG_LEAST_MTU);
    stream->expected = fg_psn_add(stream->last_read.psn, psns);
}

void fg_stream_set_mtu(fg_stream *stream, uint16_t mtu)
{
    if (mtu < FG_LEAST_MTU)
        return;
    stream->mtu = mtu;
    if (stream->last_read.most_psns)
        expect_after_read(stream);
}

fg_time fg_stream_was_only_late(fg_stream *stream, uint32_t psn, fg_time now)
{
    fg_time opened = stream->skipped_hole.opened, filled = stream->skipped_hole.filled;
    if (!stream->awaits_retransmission || !opened || psn != stream->skipped_hole.psn)
        return 0;
    stream->skipped_hole.filled = now;
    if (!filled)
        return 0;
    stream->skipped_hole.opened = 0;
    return filled - opened;
}

bool fg_stream_follow_retransmission(fg_stream *stream, uint32_t psn, fg_time now)
{
    int32_t past_nic = fg_psn_ahead(psn, stream->nic_expects);
    if (!stream->awaits_retransmission || past_nic < 0 || past_nic >= FG_MOST_EARLY / 2)
        return false;
    if (fg_marks_get(&stream->skipped_psns, psn)) {
        stream->nic_expects = fg_psn_add(stream->nic_expects, !past_nic);
    } else {
        fg_stream_go_back(stream, stream->nic_expects, true, now);
    }
    return true;
}

static bool is_due(const fg_stream *stream, const fg_packet *packet)
{
    return fg_stream_ahead(stream, packet) <= 0 ||
           (stream->unsynchronised && !fg_opcode_continues_message(packet->headers.opcode));
}

static bool goes_before(const fg_packet *packet, const fg_packet *other)
{
    int32_t ahead = fg_psn_ahead(fg_place_in_stream(packet), fg_place_in_stream(other));
    return ahead < 0 ||
           (!ahead && packet->headers.kind == FG_KIND_ACK && other->headers.kind != FG_KIND_ACK);
}

bool fg_stream_is_in_order(const fg_stream *stream, const fg_packet *packet)
{
    const fg_packet *first = stream->early.head;
    return is_due(stream, packet) &&
           (!first || fg_stream_ahead(stream, packet) < 0 || goes_before(packet, first));
}

static void expect_next(fg_stream *stream, const fg_packet *packet)
{
    const fg_headers *headers = &packet->headers;
    if (headers->kind == FG_KIND_ACK || fg_psn_ahead(headers->psn, stream->expected) < 0)
        return;
    if (stream->awaits_retransmission)
        fg_marks_put(&stream->skipped_psns, headers->psn, false);
    uint32_t psns = fg_psns_of(packet, FG_LEAST_MTU); /* 0 if a capture has cut the length off */
    stream->expected = fg_psn_add(headers->psn, 1);
    stream->last_read.psn = headers->psn;
    stream->last_read.most_psns = psns > 1 ? psns : 0;
    if (stream->last_read.most_psns)
        expect_after_read(stream);
    stream->unsynchronised =
        !psns || (headers->response && fg_opcode_ends_message(headers->opcode));
}

void fg_stream_pass(fg_stream *stream, const fg_packet *packet, fg_time now)
{
    int32_t to_replay = fg_psn_ahead(stream->replay_end, packet->headers.psn);
    if (stream->replayed_at && fg_stream_ahead(stream, packet) >= 0 && to_replay > 0 &&
        to_replay < FG_MOST_EARLY)
        stream->replayed_at = now;
    expect_next(stream, packet);
}

static unsigned hint_of(const fg_packet *packet)
{
    return packet->headers.psn / FG_PSNS_PER_HINT % FG_STREAM_HINTS;
}

/* Early packets have mostly left the cache, so the search for a packet's place among them starts at
 * the nearest hint before it. */
static fg_packet **find_place(fg_stream *stream, const fg_packet *packet)
{
    fg_packet **link = &stream->early.head;
    int32_t runs = fg_psn_ahead(packet->headers.psn, (*link)->headers.psn) / FG_PSNS_PER_HINT;
    for (int32_t back = 0; back < fg_min(runs, FG_STREAM_HINTS); back++) {
        fg_packet *hint = stream->hints[(hint_of(packet) - (unsigned)back) % FG_STREAM_HINTS];
        if (hint && !goes_before(packet, hint)) {
            link = &hint->next;
            break;
        }
    }
    while (!goes_before(packet, *link))
        link = &(*link)->next;
    return link;
}

void fg_stream_hold(fg_stream *stream, fg_packet *packet, fg_time now)
{
    fg_queue *early = &stream->early;
    packet->time = now;
    if (!early->head || !goes_before(packet, early->tail)) {
        fg_queue_push(early, packet);
    } else {
        fg_packet **link = find_place(stream, packet);
        packet->time = (*link)->time;
        fg_queue_insert(early, link, packet);
    }
    stream->hints[hint_of(packet)] = packet;
}

fg_packet *fg_stream_release(fg_stream *stream)
{
    if (!stream->early.head || !is_due(stream, stream->early.head))
        return NULL;
    fg_packet *packet = fg_queue_pop(&stream->early);
    if (stream->hints[hint_of(packet)] == packet)
        stream->hints[hint_of(packet)] = NULL;
    expect_next(stream, packet);
    return packet;
}

/* Where the next PSN is not known, all that can be asked for is the one before the first. */
uint32_t fg_stream_missing_psn(const fg_stream *stream)
{
    assert(stream->early.head);
    return fg_stream_knows_next(stream) ? stream->expected
                                        : fg_psn_add(stream->early.head->headers.psn, -1);
}

void fg_stream_skip_hole(fg_stream *stream)
{
    assert(stream->early.head);
    uint32_t beyond = fg_place_in_stream(stream->early.head);
    int32_t missing = fg_psn_ahead(beyond, stream->expected);
    if (fg_stream_knows_next(stream)) {
        if (!stream->awaits_retransmission ||
            fg_psn_ahead(beyond, stream->nic_expects) > FG_MOST_EARLY) {
            stream->skipped_psns = (fg_marks){0};
            stream->nic_expects = stream->expected;
        }
        stream->awaits_retransmission = true;
        for (int32_t at = 0; at < missing && at < FG_MARKS; at++)
            fg_marks_put(&stream->skipped_psns, stream->expected + (uint32_t)at, true);
        stream->skipped_hole.psn = stream->expected;
        stream->skipped_hole.opened = stream->early.head->time;
        stream->skipped_hole.filled = 0;
    }
    if (stream->last_read.most_psns) /* a wrong MTU would make such a hole after every READ */
        stream->mtu = 0;
    stream->last_read.most_psns = 0;
    stream->expected = beyond;
}
