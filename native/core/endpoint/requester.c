/* The requester (InfiniBand Architecture, volume 1, section 9.7): posts a stream's messages, sends
 * them, and sends again what was lost.
 *
 * Go-back-N moves `next` back. Selective repeat (IRN: Mittal et al., SIGCOMM 2018) leaves it, and
 * resends once each packet that a later one has overtaken. A READ request takes the numbers of its
 * responses, only they acknowledge it, and a stream with READs always recovers by going back. */
#include "core/endpoint/requester.h"

enum {
    FEW_IN_FLIGHT = 3, /* too few to count on a NAK, and cheap to resend: IRN's N */
    /* IRN's timeouts suit a base RTT of up to 12.5 us. On a slower fabric they keep that ratio. */
    LOW_TIMEOUT_RTTS = 8,
    HIGH_TIMEOUT_RTTS = 25,
    MEASURED_TIMEOUT_RTTS = 3,
    MAX_BACKOFF = 2, /* more makes a flow that loses its first windows wait too long */
};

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
    requester->reads = stream->operation & 0xaaaaaaaa;
    requester->selective = settings->selective && !requester->reads;
    if (requester->selective && !requester->arrived)
        requester->arrived = fg_slab_take(&endpoint->annexes);

    fg_scheduler_remove(fg_scheduler_of(endpoint, sender), &sender->turn);
    sender->turn.urgent =
        settings->palos && stream->priority && stream->size <= settings->priority_limit;
    fg_sender_review(endpoint, sender, now);
}

/* Returns when the clock alone will next make a difference. */
static fg_time post_messages(fg_endpoint *endpoint, fg_requester *requester, fg_time now)
{
    const fg_stream *stream = requester->stream;
    fg_time elapsed = now - endpoint->origin;
    if (elapsed >= stream->stop)
        requester->count = requester->posted;
    uint64_t allowed = fg_min(requester->count, requester->result->messages + stream->depth);
    if (stream->gate >= 0)
        allowed = fg_min(allowed, endpoint->plan.task_results[stream->gate].runs);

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

/* A selective timeout is short, so it must follow the round trip, queues included. It doubles
 * until one has been timed again, as a packet that was sent twice cannot be (Karn's rule). */
static fg_time timeout_of(const fg_endpoint_settings *settings, const fg_requester *requester)
{
    if (!requester->selective)
        return settings->retransmit_timeout;
    bool few = requester->highest - requester->acked <= FEW_IN_FLIGHT;
    fg_time least = few ? settings->selective_timeout_low : settings->selective_timeout_high;
    fg_time most = settings->retransmit_timeout;
    fg_time fitting = fg_max(settings->base_rtt * (few ? LOW_TIMEOUT_RTTS : HIGH_TIMEOUT_RTTS),
                             requester->rtt * MEASURED_TIMEOUT_RTTS);
    return fitting > most >> requester->backoff ? most
                                                : fg_max(least, fitting << requester->backoff);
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
    /* Once a round trip is known, silence more likely means loss than a queue. */
    requester->backoff += requester->backoff < (requester->rtt ? 1 : MAX_BACKOFF);
    requester->repair = requester->acked;
    requester->lost = requester->highest;
    /* If the oldest packet is marked, it is the ACK that was lost: draw another. */
    fg_marks_put(requester->arrived, requester->acked, false);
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
    if (result->messages == requester->count || result->failed) {
        requester->stream = NULL;
        endpoint->stats.finished++;
    }
}

/* How many of the stream's messages before this one are READs. */
static uint64_t reads_before(const fg_requester *requester, uint64_t message)
{
    unsigned turns = requester->stream->turns;
    uint32_t earlier = (UINT32_C(1) << message % turns * 2) - 1;
    return message / turns * __builtin_popcount(requester->reads) +
           __builtin_popcount(requester->reads & earlier);
}

static uint64_t read_packets_before(const fg_requester *requester, uint64_t packet)
{
    uint64_t per_message = requester->packets_per_message;
    return reads_before(requester, packet / per_message) * per_message +
           (is_read(requester, packet) ? packet % per_message : 0);
}

uint64_t fg_requester_in_flight(const fg_requester *requester)
{
    uint64_t packets = requester->next - requester->acked;
    if (requester->reads)
        packets -= read_packets_before(requester, requester->next) -
                   read_packets_before(requester, requester->acked);
    return packets;
}

/* Whether a window would be full with so many more packets in flight. */
static bool fills_window(const fg_sender *sender, unsigned more)
{
    const fg_requester *requester = &sender->requester;
    return requester->next + more - requester->acked >= requester->window ||
           (sender->window &&
            (fg_requester_in_flight(requester) + more) * fg_mean_payload(requester) >=
                sender->window);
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
    /* A window that has shrunk still lets a packet ask for an ACK. */
    if (!is_read(requester, requester->next))
        return !fills_window(sender, 0) || requester->asked <= requester->acked;
    uint64_t message = requester->next / per_message;
    return reads_before(requester, message) <
               reads_before(requester, requester->result->messages) + FG_MAX_READS &&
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
        .resent = number < requester->highest,
        .psn = fg_psn_add(sender->qp->connection.psn, (int64_t)number),
        .offset = offset,
        .remaining = requester->stream->size - offset,
    };
    enum fg_operation operation = operation_of(requester, number);
    if (operation != FG_OPERATION_READ) {
        bool last = piece.remaining <= mtu;
        piece.opcode = opcodes[operation][!offset][last];
        piece.payload_bytes = last ? piece.remaining : mtu;
        piece.ack_request = last || (number + 1) % endpoint->settings.ack_request_every == 0 ||
                            fills_window(sender, 1);
    }
    return piece;
}

uint32_t fg_requester_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet,
                               fg_time now)
{
    fg_requester *requester = &sender->requester;
    bool repairing = requester->repair < requester->lost;
    uint64_t number = repairing ? requester->repair : requester->next;
    fg_piece piece = describe(endpoint, sender, number);
    bool reading = piece.opcode == FG_OP_READ_REQUEST;
    piece.ack_request |= repairing;
    fg_wire_build(endpoint, sender->qp, packet, &piece);

    if (piece.resent) {
        requester->result->retransmitted_bytes += reading ? piece.remaining : piece.payload_bytes;
        if (number + 1 == requester->timed)
            requester->timed = 0;
    } else if (piece.ack_request && requester->selective && !requester->timed) {
        /* Probes are given up at any repair, but the timeout needs samples under loss too. */
        requester->timed = number + 1;
        requester->timed_from = now;
    }
    /* After going back it is the new copy that is answered, as the receiver dropped the old one.
     * Left untimed, a long retransmission would hold a congestion control to a stale RTT. */
    if (repairing)
        forget_probes(sender);
    else if (piece.ack_request && !reading)
        fg_feedback_time(endpoint, sender, sender->probes, piece.psn, now);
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
