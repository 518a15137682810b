/* The completer handles the ACKs, NAKs and READ responses that answer a requester's packets
 * (InfiniBand Architecture, volume 1, section 9.7).
 *
 * Answers come in PSN order, and each acknowledges the WRITEs and SENDs before it. A READ is
 * completed only by its own responses. So an answer beyond a pending READ means that those
 * responses were lost. */
#include <assert.h>

#include "testbed/nic/core/requester.h"

/* How far an answer can acknowledge: up to `end`, but not past the first pending READ. */
static uint64_t limit_to_pending_read(const fg_requester *requester, uint64_t end)
{
    if (!requester->reads)
        return end;
    uint64_t at = requester->acked, per_message = requester->packets_per_message;
    while (!is_read(requester, at))
        at += per_message - at % per_message;
    return fg_min(at, end);
}

/* Takes an RTT sample if the timed packet is before `end`. The estimate rises at once but falls
 * slowly, so that the timeout errs on the long side. */
static void sample_rtt(fg_selective *selective, uint64_t end, fg_time now)
{
    if (!selective->rtt_sample_end || end < selective->rtt_sample_end)
        return;
    fg_time sample = now - selective->rtt_sample_sent_at;
    selective->rtt = fg_max(sample, (3 * selective->rtt + sample) / 4);
    selective->rtt_sample_end = selective->backoff = 0;
}

/* Records that every packet before `end` has arrived, and completes the messages among them. */
static void acknowledge(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *answer,
                        uint64_t end, fg_time now)
{
    fg_requester *requester = &sender->requester;
    assert(requester->acked <= end && end <= requester->highest);
    uint64_t newly_acked = end - requester->acked;
    if (!newly_acked)
        return;
    bool read = is_read(requester, requester->acked);
    requester->acked = end;
    requester->next = fg_max(requester->next, end);
    requester->stalled_for = 0;
    requester->read_retry_at = 0;
    requester->timer_started_at = end < requester->ack_requested ? now : FG_NEVER;
    if (requester->selective) {
        for (uint64_t at = end - newly_acked; at < end; at++)
            fg_marks_put(&requester->selective->arrived, at, false);
        sample_rtt(requester->selective, end, now);
        skip_arrived(requester);
    }

    const fg_stream *stream = requester->stream;
    fg_stream_result *result = requester->result;
    uint64_t completed = end / requester->packets_per_message;
    uint64_t packets = end % requester->packets_per_message;
    for (; result->messages < completed; result->messages++) {
        fg_message_times *times = log_entry(endpoint, stream, result->messages);
        if (times)
            times->completed = now;
    }
    if (stream->counter)
        fg_tasks_raise(&endpoint->tasks, stream->counter, completed);
    result->bytes = completed * stream->size + packets * endpoint->settings.mtu;
    if (now <= stream->stop)
        result->timely_bytes = result->bytes;
    /* A READ's data is sent by the responder, so it tells our congestion control nothing. */
    if (!read)
        fg_feedback_acknowledged(endpoint, sender, answer, newly_acked, now);
}

/* Converts a PSN to a packet number, from `acked` on. A stale PSN gives a number beyond
 * `highest`. */
static uint64_t packet_number(const fg_sender *sender, uint32_t psn)
{
    uint64_t acked = sender->requester.acked;
    return acked + fg_psn_add(psn, -(int64_t)(sender->qp->connection.psn + acked));
}

/* The wait that an RNR NAK asks for: 10 us at code 1, up to 655.36 ms at code 0 (9.7.5.2.8). */
static fg_time rnr_delay(uint8_t syndrome)
{
    unsigned code = syndrome & ~FG_SYNDROME_TYPE ? syndrome & ~FG_SYNDROME_TYPE : 32;
    return (fg_time)(code & 1 && code > 1 ? 15000 : 10000) << code / 2;
}

/* A selective NAK's MSN field names a packet that has arrived. Those before it count as lost. */
static void handle_selective_nak(fg_sender *sender, const fg_packet *packet, fg_time now)
{
    fg_requester *requester = &sender->requester;
    uint32_t body = fg_roce_body(&packet->headers);
    uint64_t arrived = packet_number(sender, fg_get32(packet->data + body));
    if (arrived < requester->highest) {
        fg_selective *selective = requester->selective;
        fg_marks_put(&selective->arrived, arrived, true);
        sample_rtt(selective, arrived + 1, now);
        selective->resend_end = fg_max(selective->resend_end, arrived);
        skip_arrived(requester);
    }
}

static void handle_nak(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *packet,
                       uint64_t expected, fg_time now)
{
    fg_requester *requester = &sender->requester;
    uint8_t syndrome = packet->headers.syndrome;
    requester->result->naks++;
    if ((syndrome & FG_SYNDROME_TYPE) == FG_SYNDROME_RNR) {
        sender->send_at = now + rnr_delay(syndrome);
        sender->sent_bytes = 0;
        go_back(requester, expected);
        return;
    }
    if (syndrome != FG_SYNDROME_NAK)
        requester->result->failed = true;
    else if (requester->selective)
        handle_selective_nak(sender, packet, now);
    else if (expected < requester->next)
        go_back(requester, expected);
    if (endpoint->settings.nak_cuts_rate)
        fg_sender_call_cc(endpoint, sender, endpoint->cc->on_nak, now);
}

/* A gap in READ responses is an implied NAK. */
static void retry_read(const fg_endpoint *endpoint, fg_requester *requester, fg_time now)
{
    if (fg_nak_is_due(&requester->read_retry_at, &endpoint->settings, now)) {
        requester->result->naks++;
        go_back(requester, requester->acked);
    }
}

void fg_completer_receive_ack(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *packet,
                              fg_time now)
{
    fg_requester *requester = &sender->requester;
    /* An ACK names the last packet that arrived, and a NAK the first that did not. */
    bool positive = !(packet->headers.syndrome & FG_SYNDROME_TYPE);
    uint64_t expected = packet_number(sender, packet->headers.psn + positive);
    if (expected > requester->highest)
        return;
    acknowledge(endpoint, sender, packet, limit_to_pending_read(requester, expected), now);
    if (!positive && expected < requester->highest)
        handle_nak(endpoint, sender, packet, requester->acked, now);
    else if (requester->acked < expected)
        retry_read(endpoint, requester, now);
    fg_sender_reschedule(endpoint, sender, now);
}

void fg_completer_receive_response(fg_endpoint *endpoint, fg_sender *sender,
                                   const fg_received_data *arrival, fg_time now)
{
    fg_requester *requester = &sender->requester;
    uint64_t number = packet_number(sender, arrival->packet->headers.psn);
    bool awaited = number < requester->highest && is_read(requester, number);
    if (awaited)
        acknowledge(endpoint, sender, arrival->packet, limit_to_pending_read(requester, number),
                    now);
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
            retry_read(endpoint, requester, now);
    }
    fg_sender_reschedule(endpoint, sender, now);
}
