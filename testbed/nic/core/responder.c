/* The responder (InfiniBand Architecture, volume 1, section 9.7.4) accepts requests in PSN
 * order, acknowledges them and answers READs. It always has a receive buffer, so it sends no RNR
 * NAK. A QP's ACKs, NAKs and READ responses leave as one stream, in PSN order.
 *
 * Under selective repeat it also keeps packets that arrive out of order. It answers each with a
 * sequence NAK whose MSN field names that packet. */
#include <assert.h>

#include "testbed/nic/core/state.h"

enum {
    SYNDROME_INVALID_REQUEST = FG_SYNDROME_NAK | 1,
};

/* The first PSN that an ACK or a NAK leaves unacknowledged. */
static uint32_t first_unacked(fg_acknowledgement ack)
{
    return fg_psn_add(ack.psn, ack.syndrome == FG_SYNDROME_ACK);
}

/* Sends an ACK or a NAK, unless an earlier READ is still being answered: then it waits behind
 * that READ. ACKs are cumulative, so only the furthest is kept there. */
static void send_or_defer(fg_endpoint *endpoint, const fg_qp *qp, uint8_t syndrome, uint32_t psn)
{
    fg_acknowledgement ack = {psn, (uint32_t)qp->messages, syndrome};
    for (uint32_t at = qp->sender ? qp->sender->read_count : 0; at--;) {
        fg_pending_read *read = &qp->sender->reads->pending[at];
        if (fg_psn_ahead(psn, read->psn) < 0)
            continue;
        int32_t further = fg_psn_ahead(first_unacked(ack), first_unacked(read->deferred_ack));
        if (!read->deferred_ack.syndrome || further > 0 ||
            (!further && syndrome != FG_SYNDROME_ACK))
            read->deferred_ack = ack;
        return;
    }
    fg_wire_send_ack(endpoint, qp, ack);
}

static void send_ack(fg_endpoint *endpoint, const fg_qp *qp)
{
    send_or_defer(endpoint, qp, FG_SYNDROME_ACK, fg_psn_add(qp->expected_psn, -1));
}

/* Sends an ACK after the configured delay. A QP delays at most one, which covers all that has
 * arrived by the time it leaves. So jitter cannot reorder a QP's ACKs, and QPs do not wait for
 * each other. */
static void schedule_ack(fg_endpoint *endpoint, fg_qp *qp, fg_time now)
{
    if (fg_timers_when(&endpoint->ack_timers, &qp->ack_timer) != FG_NEVER)
        return;
    fg_time wait = endpoint->settings.ack_delay, jitter = endpoint->settings.ack_jitter;
    if (jitter)
        wait += (fg_time)(fg_random(&endpoint->random) % (uint64_t)(jitter + 1));
    if (wait)
        fg_timers_set(&endpoint->ack_timers, &qp->ack_timer, now + wait);
    else
        send_ack(endpoint, qp);
}

void fg_responder_flush_ack(fg_endpoint *endpoint, fg_qp *qp)
{
    if (fg_timers_when(&endpoint->ack_timers, &qp->ack_timer) == FG_NEVER)
        return;
    fg_timers_cancel(&endpoint->ack_timers, &qp->ack_timer);
    send_ack(endpoint, qp);
}

void fg_responder_send_delayed_acks(fg_endpoint *endpoint, fg_time now)
{
    for (fg_timer *timer; (timer = fg_timers_pop(&endpoint->ack_timers, now));)
        send_ack(endpoint, FG_CONTAINER(timer, fg_qp, ack_timer));
}

static void advance_psn(fg_qp *qp, uint32_t packets)
{
    qp->expected_psn = fg_psn_add(qp->expected_psn, packets);
    qp->nak_at = 0;
}

/* Tells the tasks how many messages are complete. A READ counts only once it has been answered. */
static void report_to_tasks(fg_endpoint *endpoint, const fg_qp *qp)
{
    uint64_t served = qp->messages - fg_min(qp->messages, qp->sender ? qp->sender->read_count : 0);
    fg_tasks_raise(&endpoint->tasks, qp->connection.counter, served);
}

static void count_message(fg_endpoint *endpoint, fg_qp *qp)
{
    qp->messages++;
    endpoint->stats.received_messages++;
}

static void complete_message(fg_endpoint *endpoint, fg_qp *qp)
{
    count_message(endpoint, qp);
    report_to_tasks(endpoint, qp);
}

/* Advances past the out-of-order packets that are now in sequence. */
static void consume_out_of_order(fg_endpoint *endpoint, fg_qp *qp)
{
    fg_out_of_order *out_of_order = qp->out_of_order;
    for (; fg_marks_get(&out_of_order->arrived, qp->expected_psn); out_of_order->packets--) {
        assert(out_of_order->packets > 0);
        fg_marks_put(&out_of_order->arrived, qp->expected_psn, false);
        if (fg_marks_get(&out_of_order->ends_message, qp->expected_psn))
            complete_message(endpoint, qp);
        advance_psn(qp, 1);
    }
    if (!out_of_order->packets) {
        fg_slab_free(&endpoint->out_of_order_slab, out_of_order);
        qp->out_of_order = NULL;
    }
}

static void accept_in_order(fg_endpoint *endpoint, fg_qp *qp, const fg_received_data *arrival,
                            fg_time now)
{
    const fg_headers *headers = &arrival->packet->headers;
    fg_wire_deliver(endpoint, qp, arrival);
    advance_psn(qp, 1);
    if (fg_opcode_ends_message(headers->opcode))
        complete_message(endpoint, qp);
    if (qp->out_of_order) {
        consume_out_of_order(endpoint, qp);
        send_ack(endpoint, qp);
    } else if (headers->ack_request) {
        schedule_ack(endpoint, qp, now);
    }
}

static void accept_out_of_order(fg_endpoint *endpoint, fg_qp *qp, const fg_received_data *arrival)
{
    const fg_headers *headers = &arrival->packet->headers;
    if (!qp->out_of_order)
        qp->out_of_order = fg_slab_alloc(&endpoint->out_of_order_slab);
    if (fg_marks_get(&qp->out_of_order->arrived, headers->psn)) {
        endpoint->stats.discarded_bytes += arrival->payload_bytes;
    } else {
        fg_wire_deliver(endpoint, qp, arrival);
        fg_marks_put(&qp->out_of_order->arrived, headers->psn, true);
        fg_marks_put(&qp->out_of_order->ends_message, headers->psn,
                     fg_opcode_ends_message(headers->opcode));
        qp->out_of_order->packets++;
    }
    fg_wire_send_ack(endpoint, qp,
                     (fg_acknowledgement){qp->expected_psn, headers->psn, FG_SYNDROME_NAK});
}

static void drop_oldest_read(fg_sender *sender)
{
    fg_pending_read *pending = sender->reads->pending;
    memmove(pending, pending + 1, --sender->read_count * sizeof *pending);
}

/* Queues a READ to be answered. A duplicate request cancels the pending responses from its PSN
 * on, since the requester will ask for them again (InfiniBand Architecture, rule C9-110). */
static void handle_read_request(fg_endpoint *endpoint, fg_qp *qp, const fg_received_data *arrival,
                                fg_time now)
{
    uint32_t mtu = endpoint->settings.mtu;
    fg_pending_read read = {.psn = arrival->packet->headers.psn,
                            .bytes = fg_get32(arrival->extension + 12),
                            .repeated = fg_bth_flags(arrival->packet) & FG_BTH_RESENT ||
                                        arrival->packet->headers.psn != qp->expected_psn};
    fg_sender *sender = fg_sender_of(endpoint, qp, now);
    if (!sender->reads)
        sender->reads = fg_slab_alloc(&endpoint->reads_slab);
    fg_reads *reads = sender->reads;
    /* The response will acknowledge all before it. */
    fg_timers_cancel(&endpoint->ack_timers, &qp->ack_timer);
    bool fresh = read.psn == qp->expected_psn;
    if (fresh) {
        advance_psn(qp, fg_packets_for(read.bytes, mtu));
        reads->responses.size = fg_packets_for(read.bytes, fg_packets_for(read.bytes, mtu));
        count_message(endpoint, qp);
    } else if (endpoint->settings.nak_cuts_rate) {
        fg_sender_call_cc(endpoint, sender, endpoint->cc->on_nak, now);
    }
    for (; sender->read_count; sender->read_count--) {
        const fg_pending_read *last = &reads->pending[sender->read_count - 1];
        if (fg_psn_ahead(last->psn + fg_packets_for(last->bytes, mtu) - 1, read.psn) < 0)
            break;
    }
    /* The requester has gone back, so the receipts that we await may never come. */
    if (!fresh && !sender->read_count)
        reads->responses.in_flight = reads->responses.probes.count = 0;
    /* The requester obeys the same limit, so it must already have the oldest READ's responses. */
    if (sender->read_count == FG_MAX_READS)
        drop_oldest_read(sender);
    reads->pending[sender->read_count++] = read;
    fg_sender_reschedule(endpoint, sender, now);
}

uint32_t fg_responder_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet,
                               fg_time now)
{
    static const uint8_t opcodes[2][2] = {{FG_OP_READ_ONLY, FG_OP_READ_FIRST},
                                          {FG_OP_READ_LAST, FG_OP_READ_MIDDLE}};
    assert(sender->read_count > 0 && sender->read_count <= FG_MAX_READS);
    fg_pending_read *read = &sender->reads->pending[0];
    uint32_t size = (uint32_t)fg_min(read->bytes, endpoint->settings.mtu);
    fg_segment segment = {.opcode = opcodes[read->begun][size < read->bytes],
                          .resent = read->repeated,
                          .psn = read->psn,
                          .payload_bytes = size};
    fg_wire_build(endpoint, sender->qp, packet, &segment);
    if (endpoint->acks_each)
        fg_feedback_response_sent(endpoint, sender, segment.psn, now);
    read->psn = fg_psn_add(read->psn, 1);
    read->bytes -= size;
    read->begun = true;
    if (!read->bytes) {
        if (read->deferred_ack.syndrome)
            fg_wire_send_ack(endpoint, sender->qp, read->deferred_ack);
        drop_oldest_read(sender);
        report_to_tasks(endpoint, sender->qp);
    }
    return size;
}

void fg_responder_receive(fg_endpoint *endpoint, fg_qp *qp, const fg_received_data *arrival,
                          fg_time now)
{
    const fg_headers *headers = &arrival->packet->headers;
    int32_t ahead = fg_psn_ahead(headers->psn, qp->expected_psn);
    bool has_data = fg_is_acknowledged(headers->opcode);
    if (ahead == 0 && has_data) {
        accept_in_order(endpoint, qp, arrival, now);
    } else if (ahead <= 0 && headers->opcode == FG_OP_READ_REQUEST) {
        handle_read_request(endpoint, qp, arrival, now);
    } else if (ahead == 0) {
        send_or_defer(endpoint, qp, SYNDROME_INVALID_REQUEST, qp->expected_psn);
    } else if (ahead > 0 && ahead < FG_MAX_SELECTIVE_WINDOW && has_data &&
               endpoint->settings.selective && !fg_answers_reads(qp)) {
        accept_out_of_order(endpoint, qp, arrival);
    } else {
        endpoint->stats.discarded_bytes += arrival->payload_bytes;
        /* A duplicate is acknowledged again. With READs the ACK names only the duplicate's own
         * PSN, since a later one could skip READs that the requester has yet to repeat. */
        if (ahead < 0 && fg_answers_reads(qp))
            send_or_defer(endpoint, qp, FG_SYNDROME_ACK, headers->psn);
        else if (ahead < 0)
            send_ack(endpoint, qp);
        else if (fg_nak_is_due(&qp->nak_at, &endpoint->settings, now))
            send_or_defer(endpoint, qp, FG_SYNDROME_NAK, qp->expected_psn);
    }
}
