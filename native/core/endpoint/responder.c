/* The responder (InfiniBand Architecture, volume 1, section 9.7.4): takes requests in PSN order,
 * acknowledges them and answers READs. It always has a receive buffer, so it sends no RNR NAK.
 * A QP's ACKs, NAKs and READ responses leave as one stream, in PSN order.
 *
 * With selective repeat it also keeps packets that come early, and answers each with a sequence
 * NAK whose MSN field names that packet. */
#include "core/endpoint/state.h"

enum {
    SYNDROME_INVALID_REQUEST = FG_SYNDROME_NAK | 1,
};

/* The first PSN that it does not confirm. */
static uint32_t reach(fg_answer answer)
{
    return fg_psn_add(answer.psn, answer.syndrome == FG_SYNDROME_ACK);
}

/* An answer waits behind the last READ before it. Of several there, the furthest says it all. */
static void answer(fg_endpoint *endpoint, const fg_qp *qp, uint8_t syndrome, uint32_t psn)
{
    fg_answer given = {psn, (uint32_t)qp->messages, syndrome};
    for (uint32_t at = qp->sender ? qp->sender->read_count : 0; at--;) {
        fg_read *read = &qp->sender->reads[at];
        if (fg_psn_ahead(psn, read->psn) < 0)
            continue;
        int32_t further = fg_psn_ahead(reach(given), reach(read->then));
        if (!read->then.syndrome || further > 0 || (!further && syndrome != FG_SYNDROME_ACK))
            read->then = given;
        return;
    }
    fg_wire_acknowledge(endpoint, qp, given);
}

static void send_ack(fg_endpoint *endpoint, const fg_qp *qp)
{
    answer(endpoint, qp, FG_SYNDROME_ACK, fg_psn_add(qp->expected, -1));
}

/* A QP holds back one ACK at most, which covers all that has come by the time that it leaves. So
 * jitter cannot reorder its ACKs, and one QP's wait is not another's. */
static void owe_ack(fg_endpoint *endpoint, fg_qp *qp, fg_time now)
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

void fg_responder_hurry_ack(fg_endpoint *endpoint, fg_qp *qp)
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

static void step(fg_qp *qp, uint32_t packets)
{
    qp->expected = fg_psn_add(qp->expected, packets);
    qp->nak_at = 0;
}

/* Of the messages whose data has moved: a READ counts once it has been answered. */
static void tell_tasks(fg_endpoint *endpoint, const fg_qp *qp, fg_time now)
{
    uint64_t served = qp->messages - fg_min(qp->messages, qp->sender ? qp->sender->read_count : 0);
    fg_tasks_raise(&endpoint->tasks, qp->connection.counter, served, now - endpoint->origin);
}

static void count_message(fg_endpoint *endpoint, fg_qp *qp)
{
    qp->messages++;
    endpoint->stats.received_messages++;
}

static void complete_message(fg_endpoint *endpoint, fg_qp *qp, fg_time now)
{
    count_message(endpoint, qp);
    tell_tasks(endpoint, qp, now);
}

/* Moves past the packets that came early and are now in order. */
static void catch_up(fg_endpoint *endpoint, fg_qp *qp, fg_time now)
{
    fg_early *early = qp->early;
    for (; fg_marks_get(&early->arrived, qp->expected); early->packets--) {
        fg_marks_put(&early->arrived, qp->expected, false);
        if (fg_marks_get(&early->ends_message, qp->expected))
            complete_message(endpoint, qp, now);
        step(qp, 1);
    }
    if (!early->packets) {
        fg_slab_give(&endpoint->earlies, early);
        qp->early = NULL;
    }
}

static void take_in_order(fg_endpoint *endpoint, fg_qp *qp, const fg_arrival *arrival, fg_time now)
{
    const fg_headers *headers = &arrival->packet->headers;
    fg_wire_deliver(endpoint, qp, arrival);
    step(qp, 1);
    if (fg_opcode_ends_message(headers->opcode))
        complete_message(endpoint, qp, now);
    if (qp->early) {
        catch_up(endpoint, qp, now);
        send_ack(endpoint, qp);
    } else if (headers->ack_request) {
        owe_ack(endpoint, qp, now);
    }
}

static void keep_early(fg_endpoint *endpoint, fg_qp *qp, const fg_arrival *arrival)
{
    const fg_headers *headers = &arrival->packet->headers;
    if (!qp->early)
        qp->early = fg_slab_take(&endpoint->earlies);
    if (fg_marks_get(&qp->early->arrived, headers->psn)) {
        endpoint->stats.discarded_bytes += arrival->payload_bytes;
    } else {
        fg_wire_deliver(endpoint, qp, arrival);
        fg_marks_put(&qp->early->arrived, headers->psn, true);
        fg_marks_put(&qp->early->ends_message, headers->psn,
                     fg_opcode_ends_message(headers->opcode));
        qp->early->packets++;
    }
    fg_wire_acknowledge(endpoint, qp, (fg_answer){qp->expected, headers->psn, FG_SYNDROME_NAK});
}

static void drop_oldest_read(fg_sender *sender)
{
    memmove(sender->reads, sender->reads + 1, --sender->read_count * sizeof(fg_read));
}

/* A repeated request replaces the answers from its PSN on, which the requester will ask for again
 * (C9-110). */
static void take_read(fg_endpoint *endpoint, fg_qp *qp, const fg_arrival *arrival, fg_time now)
{
    uint32_t mtu = endpoint->settings.mtu;
    fg_read read = {.psn = arrival->packet->headers.psn,
                    .bytes = fg_get32(arrival->extension + 12),
                    .repeated = fg_bth_flags(arrival->packet) & FG_BTH_RESENT ||
                                arrival->packet->headers.psn != qp->expected};
    fg_sender *sender = fg_sender_of(endpoint, qp, now);
    if (!sender->serves_reads) {
        sender->serves_reads = true;
        sender->reads = fg_slab_take(&endpoint->annexes);
        sender->responses.probes = fg_slab_take(&endpoint->annexes);
    }
    /* The response will acknowledge all before it. */
    fg_timers_cancel(&endpoint->ack_timers, &qp->ack_timer);
    bool fresh = read.psn == qp->expected;
    if (fresh) {
        step(qp, fg_packets_for(read.bytes, mtu));
        sender->responses.size = fg_packets_for(read.bytes, fg_packets_for(read.bytes, mtu));
        count_message(endpoint, qp);
    } else if (endpoint->settings.nak_cuts_rate) {
        fg_sender_tell(endpoint, sender, endpoint->cc->on_nak, now);
    }
    for (; sender->read_count; sender->read_count--) {
        const fg_read *last = &sender->reads[sender->read_count - 1];
        if (fg_psn_ahead(last->psn + fg_packets_for(last->bytes, mtu) - 1, read.psn) < 0)
            break;
    }
    if (!fresh && !sender->read_count) /* it has gone back, so no receipt is to be counted on */
        sender->responses.in_flight = sender->responses.probes->count = 0;
    /* The requester keeps to the same limit, so it has had the oldest answer already. */
    if (sender->read_count == FG_MAX_READS)
        drop_oldest_read(sender);
    sender->reads[sender->read_count++] = read;
    fg_sender_review(endpoint, sender, now);
}

uint32_t fg_responder_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet,
                               fg_time now)
{
    static const uint8_t opcodes[2][2] = {{FG_OP_READ_ONLY, FG_OP_READ_FIRST},
                                          {FG_OP_READ_LAST, FG_OP_READ_MIDDLE}};
    fg_read *read = &sender->reads[0];
    uint32_t size = (uint32_t)fg_min(read->bytes, endpoint->settings.mtu);
    fg_piece piece = {.opcode = opcodes[read->begun][size < read->bytes],
                      .resent = read->repeated,
                      .psn = read->psn,
                      .payload_bytes = size};
    fg_wire_build(endpoint, sender->qp, packet, &piece);
    if (endpoint->acks_each)
        fg_feedback_responded(endpoint, sender, piece.psn, now);
    read->psn = fg_psn_add(read->psn, 1);
    read->bytes -= size;
    read->begun = true;
    if (!read->bytes) {
        if (read->then.syndrome)
            fg_wire_acknowledge(endpoint, sender->qp, read->then);
        drop_oldest_read(sender);
        tell_tasks(endpoint, sender->qp, now);
    }
    return size;
}

void fg_responder_take(fg_endpoint *endpoint, fg_qp *qp, const fg_arrival *arrival, fg_time now)
{
    const fg_headers *headers = &arrival->packet->headers;
    int32_t ahead = fg_psn_ahead(headers->psn, qp->expected);
    bool has_data = fg_is_acknowledged(headers->opcode);
    if (ahead == 0 && has_data) {
        take_in_order(endpoint, qp, arrival, now);
    } else if (ahead <= 0 && headers->opcode == FG_OP_READ_REQUEST) {
        take_read(endpoint, qp, arrival, now);
    } else if (ahead == 0) {
        answer(endpoint, qp, SYNDROME_INVALID_REQUEST, qp->expected);
    } else if (ahead > 0 && ahead < FG_MAX_SELECTIVE_WINDOW && has_data &&
               endpoint->settings.selective && !fg_answers_reads(qp)) {
        keep_early(endpoint, qp, arrival);
    } else {
        endpoint->stats.discarded_bytes += arrival->payload_bytes;
        /* An ACK of the latest packet could pass READs that have yet to be asked for again. */
        if (ahead < 0 && fg_answers_reads(qp))
            answer(endpoint, qp, FG_SYNDROME_ACK, headers->psn);
        else if (ahead < 0)
            send_ack(endpoint, qp);
        else if (fg_nak_is_due(&qp->nak_at, &endpoint->settings, now))
            answer(endpoint, qp, FG_SYNDROME_NAK, qp->expected);
    }
}
