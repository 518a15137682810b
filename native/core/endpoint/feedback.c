/* What a congestion control learns from the far end: round trips, marks and telemetry.
 *
 * RoCEv2 acknowledges no READ response. So under `acks_each` the requester answers each with a
 * *receipt*, which has the form of a CNP: an ACK would be taken for one of its own direction. */
#include "core/endpoint/state.h"

void fg_feedback_note(fg_endpoint *endpoint, fg_qp *qp, const fg_packet *packet)
{
    bool marked = fg_ecn(packet) == FG_ECN_CONGESTED;
    const fg_telemetry *trailer = endpoint->echoes ? fg_telemetry_of(packet) : NULL;
    /* An ACK has one bit for all that it covers (RFC 8257, section 3.2). */
    if (endpoint->acks_each && marked != qp->marked) {
        fg_responder_hurry_ack(endpoint, qp);
        qp->marked = marked;
    }
    if (trailer)
        endpoint->echoes[qp - endpoint->qps] = *trailer;
}

/* Like a WRITE, a response beyond a gap gets no answer: it would be taken for its next copy's. */
void fg_feedback_give_receipt(fg_endpoint *endpoint, const fg_qp *qp, const fg_packet *response)
{
    uint32_t psn = response->headers.psn;
    const fg_requester *requester = qp->sender ? &qp->sender->requester : NULL;
    if (requester && requester->stream &&
        fg_psn_ahead(psn, fg_psn_add(qp->connection.psn, (int64_t)requester->acked)) >= 0)
        return;
    fg_wire_send_receipt(endpoint, qp, psn, fg_ecn(response) == FG_ECN_CONGESTED,
                         fg_telemetry_of(response));
}

void fg_feedback_time(const fg_endpoint *endpoint, const fg_sender *sender, fg_probes *probes,
                      uint32_t psn, fg_time now)
{
    if (endpoint->cc->on_ack)
        fg_probes_start(probes, (fg_probe){.left = now, .psn = psn},
                        fg_max(sender->rtt, endpoint->round_trip));
}

/* `answer` confirms so many more bytes, up to this PSN among those that `probes` follows. */
static void report(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *answer,
                   fg_probes *probes, uint32_t psn, uint64_t bytes, fg_time now)
{
    const fg_probe *probe = fg_probes_end(probes, psn);
    if (probe)
        sender->rtt = now - probe->left;
    const fg_requester *requester = &sender->requester;
    fg_hop hops[FG_MAX_HOPS];
    fg_ack ack = {
        .bytes = bytes,
        .in_flight = (uint64_t)sender->responses.in_flight * sender->responses.size,
        .rtt = sender->rtt,
        .ends_round = bytes > sender->round_left,
        .marked = fg_bth_flags(answer) & FG_BTH_MARKED,
        .hops = hops,
    };
    if (requester->stream)
        ack.in_flight += fg_requester_in_flight(requester) * fg_mean_payload(requester);
    sender->round_left = ack.ends_round ? ack.in_flight : sender->round_left - bytes;
    if (ack.ends_round)
        probes->next_at = 0; /* time the next packet, as its ACK ends the next round */

    /* A READ response may confirm WRITEs too, but its trailer tells of the other direction. */
    const fg_telemetry *echo =
        answer->headers.kind == FG_KIND_DATA ? NULL : fg_telemetry_of(answer);
    if (echo) {
        ack.hop_count = fg_telemetry_read(echo, &sender->echo, now - sender->echo_at, hops);
        sender->echo = *echo;
        sender->echo_at = now;
    }
    fg_sender_run_timers(endpoint, sender, now);
    endpoint->cc->on_ack(endpoint, &sender->congestion, &ack, now);
}

void fg_feedback_acknowledged(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *answer,
                              uint64_t packets, fg_time now)
{
    if (!endpoint->cc->on_ack)
        return;
    const fg_requester *requester = &sender->requester;
    uint32_t psn = fg_psn_add(sender->qp->connection.psn, (int64_t)requester->acked - 1);
    report(endpoint, sender, answer, sender->probes, psn, packets * fg_mean_payload(requester),
           now);
}

void fg_feedback_responded(fg_endpoint *endpoint, fg_sender *sender, uint32_t psn, fg_time now)
{
    fg_responses *responses = &sender->responses;
    responses->in_flight++;
    responses->last = psn;
    fg_feedback_time(endpoint, sender, responses->probes, psn, now);
}

/* Those before it have left the network too, whether or not their receipts came. */
void fg_feedback_take_receipt(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *receipt,
                              fg_time now)
{
    fg_responses *responses = &sender->responses;
    int32_t later = fg_psn_ahead(responses->last, receipt->headers.psn);
    if (later < 0 || !responses->in_flight)
        return;
    uint32_t packets = (uint32_t)fg_max(1, (int64_t)responses->in_flight - later);
    responses->in_flight -= packets;
    if (endpoint->cc->on_ack)
        report(endpoint, sender, receipt, responses->probes, receipt->headers.psn,
               (uint64_t)packets * responses->size, now);
    fg_sender_review(endpoint, sender, now);
}
