/* Feedback for the congestion control: RTT samples, ECN marks and telemetry.
 *
 * RoCEv2 does not acknowledge READ responses, so their sender would get no feedback. Under
 * `acks_each` the requester therefore answers each with a *receipt*, which is our own addition.
 * It has the form of a CNP, because an ACK would be mistaken for one of the opposite direction's
 * requests. */
#include "testbed/nic/core/state.h"

void fg_feedback_record_request(fg_endpoint *endpoint, fg_qp *qp, const fg_packet *packet)
{
    bool marked = fg_ecn(packet) == FG_ECN_CONGESTED;
    const fg_telemetry *trailer = endpoint->echoes ? fg_telemetry_of(packet) : NULL;
    /* An ACK has one ECN echo bit for all that it covers, so a delayed ACK must leave when the
     * marking changes (RFC 8257, section 3.2). */
    if (endpoint->acks_each && marked != qp->marked) {
        fg_responder_flush_ack(endpoint, qp);
        qp->marked = marked;
    }
    if (trailer)
        endpoint->echoes[qp - endpoint->qps] = *trailer;
}

/* A response beyond a gap gets no receipt, which would be mistaken for that of its
 * retransmission. */
void fg_feedback_send_receipt(fg_endpoint *endpoint, const fg_qp *qp, const fg_packet *response)
{
    uint32_t psn = response->headers.psn;
    const fg_requester *requester = qp->sender ? &qp->sender->requester : NULL;
    if (requester && requester->stream &&
        fg_psn_ahead(psn, fg_psn_add(qp->connection.psn, (int64_t)requester->acked)) >= 0)
        return;
    fg_wire_send_receipt(endpoint, qp, psn, fg_ecn(response) == FG_ECN_CONGESTED,
                         fg_telemetry_of(response));
}

void fg_feedback_start_rtt_probe(const fg_endpoint *endpoint, const fg_sender *sender,
                                 fg_probes *probes, uint32_t psn, fg_time now)
{
    fg_probes_start(probes, (fg_probe){.left = now, .psn = psn},
                    fg_max(sender->feedback->rtt, endpoint->round_trip));
}

/* Calls `on_ack` for an answer that newly acknowledges `bytes`, up to `psn`. */
static void call_on_ack(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *answer,
                        fg_probes *probes, uint32_t psn, uint64_t bytes, fg_time now)
{
    fg_feedback *feedback = sender->feedback;
    const fg_probe *probe = fg_probes_end(probes, psn);
    if (probe)
        feedback->rtt = now - probe->left;
    const fg_requester *requester = &sender->requester;
    fg_hop hops[FG_MAX_HOPS];
    fg_ack ack = {
        .bytes = bytes,
        .in_flight = sender->reads ? fg_response_bytes_in_flight(sender->reads) : 0,
        .rtt = feedback->rtt,
        .ends_round = bytes > feedback->round_left,
        .marked = fg_bth_flags(answer) & FG_BTH_MARKED,
        .hops = hops,
    };
    if (requester->stream)
        ack.in_flight += fg_requester_in_flight(requester) * fg_mean_payload(requester);
    feedback->round_left = ack.ends_round ? ack.in_flight : feedback->round_left - bytes;
    if (ack.ends_round)
        probes->next_at = 0; /* time the next packet, as its ACK ends the next round */

    /* A READ response may acknowledge WRITEs too, but its telemetry describes the other
     * direction. */
    const fg_telemetry *echo =
        answer->headers.kind == FG_KIND_DATA ? NULL : fg_telemetry_of(answer);
    if (echo) {
        ack.hop_count = fg_telemetry_read(echo, &feedback->echo, now - feedback->echo_at, hops);
        feedback->echo = *echo;
        feedback->echo_at = now;
    }
    fg_sender_run_cc_timers(endpoint, sender, now);
    endpoint->cc->on_ack(endpoint, &sender->congestion, &ack, now);
}

void fg_feedback_acknowledged(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *answer,
                              uint64_t packets, fg_time now)
{
    if (!endpoint->cc->on_ack)
        return;
    const fg_requester *requester = &sender->requester;
    uint32_t psn = fg_psn_add(sender->qp->connection.psn, (int64_t)requester->acked - 1);
    call_on_ack(endpoint, sender, answer, &sender->feedback->probes, psn,
                packets * fg_mean_payload(requester), now);
}

void fg_feedback_response_sent(fg_endpoint *endpoint, fg_sender *sender, uint32_t psn, fg_time now)
{
    fg_read_responses *responses = &sender->reads->responses;
    responses->in_flight++;
    responses->last = psn;
    if (sender->feedback)
        fg_feedback_start_rtt_probe(endpoint, sender, &responses->probes, psn, now);
}

/* Receipts are cumulative: earlier responses have left the network too, even if theirs were
 * lost. */
void fg_feedback_receive_receipt(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *receipt,
                                 fg_time now)
{
    if (!sender->reads)
        return;
    fg_read_responses *responses = &sender->reads->responses;
    int32_t later = fg_psn_ahead(responses->last, receipt->headers.psn);
    if (later < 0 || !responses->in_flight)
        return;
    uint32_t packets = (uint32_t)fg_max(1, (int64_t)responses->in_flight - later);
    responses->in_flight -= packets;
    if (endpoint->cc->on_ack)
        call_on_ack(endpoint, sender, receipt, &responses->probes, receipt->headers.psn,
                    (uint64_t)packets * responses->size, now);
    fg_sender_reschedule(endpoint, sender, now);
}
