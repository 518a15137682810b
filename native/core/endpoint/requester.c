/* The requester (InfiniBand Architecture, volume 1, section 9.7): posts a stream's messages, sends
 * them, and sends again what was lost.
 *
 * Go-back-N moves `next` back. Selective repeat (IRN: Mittal et al., SIGCOMM 2018) leaves it, and
 * resends once each packet that a later one has overtaken. A READ request takes the numbers of its
 * responses, only they acknowledge it, and it always recovers by going back. */
#include "core/endpoint/state.h"

enum {
    FEW_IN_FLIGHT = 3, /* too few to count on a NAK, and cheap to resend: IRN's N */
};

static bool is_reading(const fg_requester *requester)
{
    return requester->stream->operation == FG_OPERATION_READ;
}

static fg_message_times *log_entry(const fg_endpoint *endpoint, const fg_stream *stream,
                                   uint64_t message)
{
    return message < stream->log ? &endpoint->plan.log[stream->log_offset + message] : NULL;
}

void fg_requester_start(fg_endpoint *endpoint, uint32_t index, fg_time now)
{
    const fg_endpoint_settings *settings = &endpoint->settings;
    const fg_stream *stream = &endpoint->plan.streams[index];
    fg_sender *sender = fg_sender_of(endpoint, &endpoint->qps[stream->qp], now);
    fg_requester *requester = &sender->requester;
    requester->stream = stream;
    requester->result = &endpoint->plan.results[index];
    requester->count = stream->count;
    requester->owed_from = FG_NEVER;
    requester->packets_per_message = fg_packets_for(stream->size, settings->mtu);
    requester->window = settings->window ? settings->window : FG_PSN_HALF;
    requester->selective = settings->selective && !is_reading(requester);

    fg_scheduler_remove(&endpoint->scheduler, &sender->turn);
    sender->turn.urgent =
        settings->palos && stream->priority && stream->size <= settings->priority_limit;
    if (stream->trigger >= 0) {
        sender->next_follower = endpoint->qps[stream->trigger].followers;
        endpoint->qps[stream->trigger].followers = sender;
    }
    fg_sender_review(endpoint, sender, now);
}

static void end_stream(fg_endpoint *endpoint, fg_sender *sender)
{
    int32_t trigger = sender->requester.stream->trigger;
    if (trigger >= 0) {
        fg_sender **place = &endpoint->qps[trigger].followers;
        while (*place != sender)
            place = &(*place)->next_follower;
        *place = sender->next_follower;
    }
    sender->requester.stream = NULL;
    endpoint->stats.finished++;
}

/* Returns when the clock alone will next make a difference. */
static fg_time post_messages(fg_endpoint *endpoint, fg_requester *requester, fg_time now)
{
    const fg_stream *stream = requester->stream;
    fg_time elapsed = now - endpoint->origin;
    if (elapsed >= stream->stop)
        requester->count = requester->posted;
    uint64_t allowed = fg_min(requester->count, requester->result->messages + stream->depth);
    if (stream->trigger >= 0)
        allowed = fg_min(allowed, endpoint->qps[stream->trigger].messages + stream->lead);

    fg_time wake = requester->posted < requester->count ? stream->stop : FG_NEVER;
    for (; requester->posted < allowed; requester->posted++) {
        fg_time due = stream->start + (fg_time)requester->posted * stream->interval;
        if (due > elapsed) {
            wake = fg_min(wake, due);
            break;
        }
        fg_message_times *times = log_entry(endpoint, stream, requester->posted);
        if (times)
            times->posted = elapsed;
    }
    return wake == FG_NEVER ? FG_NEVER : endpoint->origin + wake;
}

/* The timer runs only while an answer is owed, and starts again with the next request for one. */
static void go_back(fg_requester *requester, uint64_t to)
{
    requester->next = requester->asked = to;
    if (to == requester->acked)
        requester->owed_from = FG_NEVER;
}

static void seek_repair(fg_requester *requester)
{
    requester->repair = fg_max(requester->repair, requester->acked);
    while (requester->repair < requester->lost &&
           fg_marks_get(&requester->arrived, requester->repair))
        requester->repair++;
}

static fg_time timeout_of(const fg_endpoint_settings *settings, const fg_requester *requester)
{
    if (!requester->selective)
        return settings->retransmit_timeout;
    bool few = requester->highest - requester->acked <= FEW_IN_FLIGHT;
    return few ? settings->selective_timeout_low : settings->selective_timeout_high;
}

static fg_time expiry(const fg_endpoint_settings *settings, const fg_requester *requester)
{
    return requester->owed_from == FG_NEVER
               ? FG_NEVER
               : requester->owed_from + timeout_of(settings, requester);
}

/* Short timeouts add up to a retry, so every recovery gives up after the same silence. */
static void time_out(const fg_endpoint_settings *settings, fg_requester *requester)
{
    requester->result->timeouts++;
    requester->silence += timeout_of(settings, requester);
    requester->result->failed |=
        requester->silence / settings->retransmit_timeout > settings->retries;
    if (!requester->selective) {
        go_back(requester, requester->acked);
        return;
    }
    requester->owed_from = FG_NEVER;
    requester->repair = requester->acked;
    requester->lost = requester->highest;
    /* If the oldest packet is marked, it is the ACK that was lost: draw another. */
    fg_marks_put(&requester->arrived, requester->acked, false);
}

void fg_requester_advance(fg_endpoint *endpoint, fg_sender *sender, fg_time now)
{
    fg_requester *requester = &sender->requester;
    fg_stream_result *result = requester->result;
    if (expiry(&endpoint->settings, requester) <= now) {
        time_out(&endpoint->settings, requester);
        fg_sender_tell(endpoint, sender, endpoint->cc->on_timeout, now);
    }
    fg_time post_at = post_messages(endpoint, requester, now);
    requester->wake_at = fg_min(post_at, expiry(&endpoint->settings, requester));
    if (result->messages == requester->count)
        result->finish = now - endpoint->origin;
    if (result->messages == requester->count || result->failed)
        end_stream(endpoint, sender);
}

/* How many packets may be in flight. */
static uint64_t window_of(const fg_sender *sender)
{
    const fg_requester *requester = &sender->requester;
    uint64_t bytes = sender->congestion.window;
    if (!bytes)
        return requester->window;
    uint64_t packets = (bytes - 1) / fg_mean_payload(requester) + 1;
    return packets < requester->window ? packets : requester->window;
}

bool fg_requester_has_packet(const fg_sender *sender)
{
    const fg_requester *requester = &sender->requester;
    if (!requester->stream)
        return false;
    if (requester->repair < requester->lost)
        return true;
    uint64_t per_message = requester->packets_per_message;
    if (requester->next >= requester->posted * per_message)
        return false;
    if (!is_reading(requester)) /* a window that has shrunk still lets a packet ask for an ACK */
        return requester->next - requester->acked < window_of(sender) ||
               requester->asked <= requester->acked;
    uint64_t message = requester->next / per_message;
    return message < requester->result->messages + FG_MAX_READS &&
           (message + 1) * per_message - requester->acked <= FG_PSN_HALF;
}

static fg_piece describe(const fg_endpoint *endpoint, const fg_sender *sender, uint64_t number)
{
    static const uint8_t opcodes[][2][2] = {
        /* by operation, whether it is the first packet, and whether it is the last */
        [FG_OPERATION_WRITE] = {{FG_OP_WRITE_MIDDLE, FG_OP_WRITE_LAST},
                                {FG_OP_WRITE_FIRST, FG_OP_WRITE_ONLY}},
        [FG_OPERATION_SEND] = {{FG_OP_SEND_MIDDLE, FG_OP_SEND_LAST},
                               {FG_OP_SEND_FIRST, FG_OP_SEND_ONLY}},
    };
    const fg_requester *requester = &sender->requester;
    uint32_t mtu = endpoint->settings.mtu;
    uint32_t offset = (uint32_t)(number % requester->packets_per_message) * mtu;
    fg_piece piece = {
        .opcode = FG_OP_READ_REQUEST,
        .ack_request = true,
        .psn = fg_psn_add(sender->qp->connection.psn, (int64_t)number),
        .offset = offset,
        .remaining = requester->stream->size - offset,
    };
    if (!is_reading(requester)) {
        bool last = piece.remaining <= mtu;
        piece.opcode = opcodes[requester->stream->operation][!offset][last];
        piece.payload_bytes = last ? piece.remaining : mtu;
        piece.ack_request = last || (number + 1) % endpoint->settings.ack_request_every == 0 ||
                            number + 1 - requester->acked >= window_of(sender);
    }
    return piece;
}

uint32_t fg_requester_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet,
                               fg_time now)
{
    fg_requester *requester = &sender->requester;
    bool repairing = requester->repair < requester->lost, reading = is_reading(requester);
    uint64_t number = repairing ? requester->repair : requester->next;
    fg_piece piece = describe(endpoint, sender, number);
    piece.ack_request |= repairing;
    fg_wire_build(endpoint, sender->qp, packet, &piece);

    if (number < requester->highest) {
        requester->result->retransmitted_bytes += reading ? piece.remaining : piece.payload_bytes;
        sender->probes.count = 0;
    } else if (piece.ack_request && endpoint->cc->on_ack) {
        fg_probes_start(&sender->probes, (fg_probe){.left = now, .psn = piece.psn}, sender->rtt);
    }
    uint64_t end = number + (reading ? fg_packets_for(piece.remaining, endpoint->settings.mtu) : 1);
    if (repairing) {
        requester->repair = end;
        seek_repair(requester);
    } else {
        requester->next = end;
        requester->highest = fg_max(requester->highest, end);
    }
    if (piece.ack_request) {
        requester->asked = fg_max(requester->asked, end);
        requester->owed_from = fg_min(requester->owed_from, now);
    }
    return piece.payload_bytes;
}

/* Every packet before `end` has arrived. */
static void acknowledge(fg_endpoint *endpoint, fg_sender *sender, uint64_t end, fg_time now)
{
    fg_requester *requester = &sender->requester;
    uint64_t confirmed = end - requester->acked;
    if (!confirmed)
        return;
    for (uint64_t at = requester->acked; requester->selective && at < end; at++)
        fg_marks_put(&requester->arrived, at, false);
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
    result->bytes = completed * stream->size + packets * endpoint->settings.mtu;
    if (now - endpoint->origin <= stream->stop)
        result->timely_bytes = result->bytes;
    if (!is_reading(requester)) /* it is the responder that sends a READ's data */
        fg_sender_acknowledged(endpoint, sender, confirmed, now);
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

static void take_selective_nak(fg_sender *sender, const fg_packet *packet)
{
    fg_requester *requester = &sender->requester;
    uint32_t body = fg_roce_body(&packet->headers);
    uint64_t arrived = number_of(sender, fg_get32(packet->data + body));
    if (arrived < requester->highest) {
        fg_marks_put(&requester->arrived, arrived, true);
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
        take_selective_nak(sender, packet);
    else if (expected < requester->next)
        go_back(requester, expected);
    if (endpoint->settings.nak_cuts_rate)
        fg_sender_tell(endpoint, sender, endpoint->cc->on_nak, now);
}

void fg_requester_take_ack(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *packet,
                           fg_time now)
{
    fg_requester *requester = &sender->requester;
    /* An ACK names the last packet that arrived, and a NAK the first that did not. */
    bool positive = !(packet->headers.syndrome & FG_SYNDROME_TYPE);
    uint64_t expected = number_of(sender, packet->headers.psn + positive);
    if (expected > requester->highest)
        return;
    if (!is_reading(requester))
        acknowledge(endpoint, sender, expected, now);
    if (!positive && expected < requester->highest)
        take_nak(endpoint, sender, packet, expected, now);
    fg_sender_review(endpoint, sender, now);
}

void fg_requester_take_response(fg_endpoint *endpoint, fg_sender *sender, const fg_arrival *arrival,
                                fg_time now)
{
    fg_requester *requester = &sender->requester;
    uint64_t number = number_of(sender, arrival->packet->headers.psn);
    bool awaited = is_reading(requester) && number < requester->highest;
    if (awaited && number == requester->acked) {
        uint32_t remaining = describe(endpoint, sender, number).remaining;
        if (arrival->payload_bytes == fg_min(remaining, endpoint->settings.mtu)) {
            fg_wire_deliver(endpoint, sender->qp, arrival);
            acknowledge(endpoint, sender, number + 1, now);
        } else {
            requester->result->failed = true; /* the peer's MTU is not ours */
        }
    } else {
        endpoint->stats.discarded_bytes += arrival->payload_bytes;
        /* A gap in the responses stands for a NAK. */
        if (awaited && fg_nak_is_due(&requester->reread_at, &endpoint->settings, now)) {
            requester->result->naks++;
            go_back(requester, requester->acked);
        }
    }
    fg_sender_review(endpoint, sender, now);
}
