/* The requester (InfiniBand Architecture, volume 1, section 9.7) posts a stream's messages,
 * sends them, and retransmits what was lost.
 *
 * Go-back-N moves `next` back to the lost packet. Selective repeat (IRN: Mittal et al., SIGCOMM
 * 2018) leaves `next` alone, and resends once each packet that a later one has overtaken.
 *
 * A READ request uses up one packet number for each of its responses, and only those responses
 * acknowledge it. A stream with READs always recovers by go-back-N. */
#include "testbed/nic/core/requester.h"

enum {
    /* IRN's N: with no more than this in flight a NAK may never come, so the low timeout
     * applies. */
    FEW_IN_FLIGHT = 3,
    /* IRN's timeouts of 100 and 320 us suit a base RTT of up to 12.5 us. On a slower fabric they
     * are these multiples of the base RTT. */
    LOW_TIMEOUT_RTTS = 8,
    HIGH_TIMEOUT_RTTS = 25,
    MEASURED_TIMEOUT_RTTS = 3, /* a timeout also lasts at least this many measured RTTs */
    /* The most doublings; more would stall a flow that loses its first windows for too long. */
    MAX_BACKOFF = 2,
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
    requester->timer_started_at = FG_NEVER;
    requester->packets_per_message = fg_packets_for(stream->size, settings->mtu);
    requester->window = settings->window ? settings->window : FG_PSN_HALF;
    requester->reads = fg_read_turns(stream);
    if (settings->selective && !requester->reads)
        requester->selective = fg_slab_alloc(&endpoint->selective_slab);

    fg_scheduler_remove(fg_scheduler_of(endpoint, sender), &sender->turn);
    sender->turn.urgent =
        settings->palos && stream->priority && stream->size <= settings->priority_limit;
    fg_sender_reschedule(endpoint, sender, now);
}

/* Posts the messages that are due. Returns when the next is due or the stream stops, or
 * FG_NEVER. */
static fg_time post_messages(fg_endpoint *endpoint, fg_requester *requester, fg_time now)
{
    const fg_stream *stream = requester->stream;
    if (now >= stream->stop)
        requester->count = requester->posted;
    uint64_t allowed = fg_min(requester->count, requester->result->messages + stream->depth);
    if (stream->gate >= 0)
        allowed = fg_min(allowed, endpoint->plan.task_results[stream->gate].runs);

    fg_time wake = requester->posted < requester->count ? stream->stop : FG_NEVER;
    for (; requester->posted < allowed; requester->posted++) {
        fg_time due = stream->start + (fg_time)requester->posted * stream->interval;
        if (due > now) {
            wake = fg_min(wake, due);
            break;
        }
        fg_message_times *times = log_entry(endpoint, stream, requester->posted);
        if (times)
            times->posted = now;
    }
    return wake;
}

/* The retransmission timeout. Under selective repeat it is short, so it must follow the measured
 * RTT, queueing included. A retransmitted packet gives no RTT sample, so the backoff stays until
 * a new packet has given one (Karn's rule). */
static fg_time retransmit_timeout_of(const fg_endpoint_settings *settings,
                                     const fg_requester *requester)
{
    const fg_selective *selective = requester->selective;
    if (!selective)
        return settings->retransmit_timeout;
    bool few = requester->highest - requester->acked <= FEW_IN_FLIGHT;
    fg_time least = few ? settings->selective_timeout_low : settings->selective_timeout_high;
    fg_time most = settings->retransmit_timeout;
    fg_time rtt_based = fg_max(settings->base_rtt * (few ? LOW_TIMEOUT_RTTS : HIGH_TIMEOUT_RTTS),
                               selective->rtt * MEASURED_TIMEOUT_RTTS);
    return rtt_based > most >> selective->backoff ? most
                                                  : fg_max(least, rtt_based << selective->backoff);
}

static fg_time timeout_at(const fg_endpoint_settings *settings, const fg_requester *requester)
{
    return requester->timer_started_at == FG_NEVER
               ? FG_NEVER
               : requester->timer_started_at + retransmit_timeout_of(settings, requester);
}

/* The retry limit counts total time without progress, in units of `retransmit_timeout`.
 * Selective repeat, with its short timeouts, thus gives up no sooner than go-back-N. */
static void time_out(const fg_endpoint_settings *settings, fg_requester *requester)
{
    requester->result->timeouts++;
    requester->stalled_for += retransmit_timeout_of(settings, requester);
    requester->result->failed |=
        requester->stalled_for / settings->retransmit_timeout > settings->retries;
    fg_selective *selective = requester->selective;
    if (!selective) {
        go_back(requester, requester->acked);
        return;
    }
    requester->timer_started_at = FG_NEVER;
    /* Once the RTT is known, a timeout more likely means loss than queueing, so back off less. */
    selective->backoff += selective->backoff < (selective->rtt ? 1 : MAX_BACKOFF);
    selective->resend_next = requester->acked;
    selective->resend_end = requester->highest;
    /* Resend the oldest packet even if it has arrived. In that case its ACK was lost, and we
     * need another. */
    fg_marks_put(&selective->arrived, requester->acked, false);
}

void fg_requester_advance(fg_endpoint *endpoint, fg_sender *sender, fg_time now)
{
    fg_requester *requester = &sender->requester;
    fg_stream_result *result = requester->result;
    if (timeout_at(&endpoint->settings, requester) <= now) {
        time_out(&endpoint->settings, requester);
        fg_sender_call_cc(endpoint, sender, endpoint->cc->on_timeout, now);
    }
    fg_time post_at = post_messages(endpoint, requester, now);
    requester->wake_at = fg_min(post_at, timeout_at(&endpoint->settings, requester));
    if (result->messages == requester->count)
        result->finish = now;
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

/* Whether either window, the NIC's or the congestion control's, would be full with `more`
 * packets added. */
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
    if (is_resending(requester))
        return true;
    uint64_t per_message = requester->packets_per_message;
    if (requester->next >= requester->posted * per_message)
        return false;
    /* If the window is full but no ACK has been requested, send one more packet to request one. */
    if (!is_read(requester, requester->next))
        return !fills_window(sender, 0) || requester->ack_requested <= requester->acked;
    uint64_t message = requester->next / per_message;
    return reads_before(requester, message) <
               reads_before(requester, requester->result->messages) + FG_MAX_READS &&
           (message + 1) * per_message - requester->acked <= FG_PSN_HALF;
}

static fg_segment segment_at(const fg_endpoint *endpoint, const fg_sender *sender, uint64_t number)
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
    fg_segment segment = {
        .opcode = FG_OP_READ_REQUEST,
        .ack_request = true,
        .resent = number < requester->highest,
        .psn = fg_psn_add(sender->qp->connection.psn, (int64_t)number),
        .offset = offset,
        .remaining = requester->stream->size - offset,
    };
    enum fg_operation operation = operation_of(requester, number);
    if (operation != FG_OPERATION_READ) {
        bool last = segment.remaining <= mtu;
        segment.opcode = opcodes[operation][!offset][last];
        segment.payload_bytes = last ? segment.remaining : mtu;
        segment.ack_request = last || (number + 1) % endpoint->settings.ack_request_every == 0 ||
                              fills_window(sender, 1);
    }
    return segment;
}

uint32_t fg_requester_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet,
                               fg_time now)
{
    fg_requester *requester = &sender->requester;
    fg_selective *selective = requester->selective;
    bool resending = is_resending(requester);
    uint64_t number = resending ? selective->resend_next : requester->next;
    fg_segment segment = segment_at(endpoint, sender, number);
    bool reading = segment.opcode == FG_OP_READ_REQUEST;
    segment.ack_request |= resending;
    fg_wire_build(endpoint, sender->qp, packet, &segment);

    if (segment.resent) {
        requester->result->retransmitted_bytes +=
            reading ? segment.remaining : segment.payload_bytes;
        if (selective && number + 1 == selective->rtt_sample_end)
            selective->rtt_sample_end = 0;
    } else if (segment.ack_request && selective && !selective->rtt_sample_end) {
        /* The timeout takes its own RTT samples, since the congestion control's stop at any
         * retransmission. */
        selective->rtt_sample_end = number + 1;
        selective->rtt_sample_sent_at = now;
    }
    /* Under go-back-N a retransmission can be timed: the receiver dropped the first copy, so the
     * ACK is for this one. Otherwise the congestion control would see a stale RTT throughout a
     * long recovery. */
    if (resending)
        cancel_rtt_probes(sender);
    else if (segment.ack_request && !reading && sender->feedback)
        fg_feedback_start_rtt_probe(endpoint, sender, &sender->feedback->probes, segment.psn, now);
    uint64_t end =
        number + (reading ? fg_packets_for(segment.remaining, endpoint->settings.mtu) : 1);
    if (resending) {
        selective->resend_next = end;
        skip_arrived(requester);
    } else {
        requester->next = end;
        requester->highest = fg_max(requester->highest, end);
    }
    if (segment.ack_request) {
        requester->ack_requested = fg_max(requester->ack_requested, end);
        requester->timer_started_at = fg_min(requester->timer_started_at, now);
    }
    return segment.payload_bytes;
}
