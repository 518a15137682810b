/* Takes the answers to a requester's packets (InfiniBand Architecture, volume 1, section 9.7).
 *
 * Answers come in PSN order, and each confirms the WRITEs and SENDs before it. But only its own
 * responses confirm a READ, so an answer beyond one that is pending means that they were lost. */
#include "core/endpoint/requester.h"

/* The first packet from `acked` on that is a READ's, or `end` if that comes sooner. */
static uint64_t before_reads(const fg_requester *requester, uint64_t end)
{
    if (!requester->reads)
        return end;
    uint64_t at = requester->acked, per_message = requester->packets_per_message;
    while (!is_read(requester, at))
        at += per_message - at % per_message;
    return fg_min(at, end);
}

/* The packet just before `end` has arrived. The estimate rises at once, and falls slowly. */
static void time_round_trip(fg_requester *requester, uint64_t end, fg_time now)
{
    if (!requester->timed || end < requester->timed)
        return;
    fg_time sample = now - requester->timed_from;
    requester->rtt = fg_max(sample, (3 * requester->rtt + sample) / 4);
    requester->timed = requester->backoff = 0;
}

/* Every packet before `end` has arrived. */
static void acknowledge(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *answer,
                        uint64_t end, fg_time now)
{
    fg_requester *requester = &sender->requester;
    uint64_t confirmed = end - requester->acked;
    if (!confirmed)
        return;
    for (uint64_t at = requester->acked; requester->selective && at < end; at++)
        fg_marks_put(requester->arrived, at, false);
    bool read = is_read(requester, requester->acked);
    time_round_trip(requester, end, now);
    requester->acked = end;
    requester->next = fg_max(requester->next, end);
    requester->silence = 0;
    requester->reread_at = 0;
    requester->owed_from = end < requester->asked ? now : FG_NEVER;
    seek_repair(requester);

    const fg_stream *stream = requester->stream;
    fg_stream_result *result = requester->result;
    uint64_t completed = end / requester->packets_per_message;
    uint64_t packets = end % requester->packets_per_message;
    for (; result->messages < completed; result->messages++) {
        fg_message_times *times = log_entry(endpoint, stream, result->messages);
        if (times)
            times->completed = now - endpoint->origin;
    }
    if (stream->counter)
        fg_tasks_raise(&endpoint->tasks, stream->counter, completed, now - endpoint->origin);
    result->bytes = completed * stream->size + packets * endpoint->settings.mtu;
    if (now - endpoint->origin <= stream->stop)
        result->timely_bytes = result->bytes;
    if (!read) /* it is the responder that sends a READ's data */
        fg_feedback_acknowledged(endpoint, sender, answer, confirmed, now);
}

/* The packet that a PSN names, from `acked` on. An older PSN gives a number beyond `highest`. */
static uint64_t number_of(const fg_sender *sender, uint32_t psn)
{
    uint64_t acked = sender->requester.acked;
    return acked + fg_psn_add(psn, -(int64_t)(sender->qp->connection.psn + acked));
}

/* The wait that an RNR NAK asks for: 10 us at code 1, up to 655.36 ms at code 0 (9.7.5.2.8). */
static fg_time receiver_wait(uint8_t syndrome)
{
    unsigned code = syndrome & ~FG_SYNDROME_TYPE ? syndrome & ~FG_SYNDROME_TYPE : 32;
    return (fg_time)(code & 1 && code > 1 ? 15000 : 10000) << code / 2;
}

static void take_selective_nak(fg_sender *sender, const fg_packet *packet, fg_time now)
{
    fg_requester *requester = &sender->requester;
    uint32_t body = fg_roce_body(&packet->headers);
    uint64_t arrived = number_of(sender, fg_get32(packet->data + body));
    if (arrived < requester->highest) {
        fg_marks_put(requester->arrived, arrived, true);
        time_round_trip(requester, arrived + 1, now);
        requester->lost = fg_max(requester->lost, arrived);
        seek_repair(requester);
    }
}

static void take_nak(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *packet,
                     uint64_t expected, fg_time now)
{
    fg_requester *requester = &sender->requester;
    uint8_t syndrome = packet->headers.syndrome;
    requester->result->naks++;
    if ((syndrome & FG_SYNDROME_TYPE) == FG_SYNDROME_RNR) {
        sender->send_at = now + receiver_wait(syndrome);
        sender->sent_bytes = 0;
        go_back(requester, expected);
        return;
    }
    if (syndrome != FG_SYNDROME_NAK)
        requester->result->failed = true;
    else if (requester->selective)
        take_selective_nak(sender, packet, now);
    else if (expected < requester->next)
        go_back(requester, expected);
    if (endpoint->settings.nak_cuts_rate)
        fg_sender_tell(endpoint, sender, endpoint->cc->on_nak, now);
}

/* A gap in READ responses stands for a NAK. */
static void read_again(const fg_endpoint *endpoint, fg_requester *requester, fg_time now)
{
    if (fg_nak_is_due(&requester->reread_at, &endpoint->settings, now)) {
        requester->result->naks++;
        go_back(requester, requester->acked);
    }
}

void fg_completer_take_ack(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *packet,
                           fg_time now)
{
    fg_requester *requester = &sender->requester;
    /* An ACK names the last packet that arrived, and a NAK the first that did not. */
    bool positive = !(packet->headers.syndrome & FG_SYNDROME_TYPE);
    uint64_t expected = number_of(sender, packet->headers.psn + positive);
    if (expected > requester->highest)
        return;
    acknowledge(endpoint, sender, packet, before_reads(requester, expected), now);
    if (!positive && expected < requester->highest)
        take_nak(endpoint, sender, packet, requester->acked, now);
    else if (requester->acked < expected)
        read_again(endpoint, requester, now);
    fg_sender_review(endpoint, sender, now);
}

void fg_completer_take_response(fg_endpoint *endpoint, fg_sender *sender, const fg_arrival *arrival,
                                fg_time now)
{
    fg_requester *requester = &sender->requester;
    uint64_t number = number_of(sender, arrival->packet->headers.psn);
    bool awaited = number < requester->highest && is_read(requester, number);
    if (awaited)
        acknowledge(endpoint, sender, arrival->packet, before_reads(requester, number), now);
    if (awaited && number == requester->acked) {
        uint32_t offset =
            (uint32_t)(number % requester->packets_per_message) * endpoint->settings.mtu;
        uint32_t remaining = requester->stream->size - offset;
        if (arrival->payload_bytes == fg_min(remaining, endpoint->settings.mtu)) {
            fg_wire_deliver(endpoint, sender->qp, arrival);
            acknowledge(endpoint, sender, arrival->packet, number + 1, now);
        } else {
            requester->result->failed = true; /* the peer's MTU is not ours */
        }
    } else {
        endpoint->stats.discarded_bytes += arrival->payload_bytes;
        if (awaited)
            read_again(endpoint, requester, now);
    }
    fg_sender_review(endpoint, sender, now);
}
