/* The receive path: validates a packet, finds its QP, and hands it to the responder, the
 * completer or the congestion control. */
#include "native/packet/histogram.h"
#include "testbed/nic/core/state.h"

static fg_qp *qp_by_number(const fg_endpoint *endpoint, const fg_headers *headers)
{
    uint32_t index = headers->qp - endpoint->plan.first_qp;
    return index < endpoint->plan.connection_count ? &endpoint->qps[index] : NULL;
}

static const fg_sender *sender_for_reply(const fg_endpoint *endpoint, const fg_headers *headers)
{
    const fg_qp *qp = headers->kind > FG_KIND_DATA ? qp_by_number(endpoint, headers) : NULL;
    return qp ? qp->sender : NULL;
}

/* Prefetches in three passes, each following the pointers in what the previous one has fetched. */
void fg_endpoint_prefetch(const fg_node *node, unsigned port, fg_packet *const *packets,
                          unsigned count)
{
    (void)port;
    const fg_endpoint *endpoint = (const fg_endpoint *)node;
    const fg_qp *qp;
    const fg_sender *sender;
    for (unsigned index = 0; index < count; index++) {
        __builtin_prefetch(packets[index]->data + FG_CACHE_LINE); /* what follows the BTH */
        if ((qp = qp_by_number(endpoint, &packets[index]->headers)))
            fg_prefetch_between(qp, qp + 1);
    }
    for (unsigned index = 0; index < count; index++)
        if ((sender = sender_for_reply(endpoint, &packets[index]->headers)))
            fg_prefetch(sender, endpoint->senders.size);
    for (unsigned index = 0; index < count; index++)
        if ((sender = sender_for_reply(endpoint, &packets[index]->headers))) {
            __builtin_prefetch(sender->requester.stream);
            __builtin_prefetch(sender->requester.result);
        }
}

/* The UDP source port is not checked, so a live QP may change its path. */
static fg_qp *find_qp(const fg_endpoint *endpoint, const fg_headers *headers)
{
    const fg_endpoint_plan *plan = &endpoint->plan;
    fg_qp *qp = qp_by_number(endpoint, headers);
    if (!qp)
        return NULL;
    bool connected = fg_address_equal(&headers->src, &plan->hosts[qp->connection.peer].address) &&
                     fg_address_equal(&headers->dst, &plan->hosts[plan->host].address);
    return connected ? qp : NULL;
}

static bool is_requesting(const fg_qp *qp)
{
    return qp->sender && qp->sender->requester.stream;
}

/* Measures reordering as RFC 4737 does, where the late packet is the reordered one.
 * Retransmissions are left out, so that loss does not count as reordering. So are empty packets,
 * which may be a switch's probes. */
static void measure_reordering(fg_endpoint *endpoint, fg_qp *qp, const fg_received_data *arrival)
{
    const fg_headers *headers = &arrival->packet->headers;
    bool response = headers->response;
    int32_t behind = fg_psn_ahead(qp->highest_psn[response], headers->psn);
    if (behind <= 0)
        qp->highest_psn[response] = headers->psn;
    else if (!(fg_bth_flags(arrival->packet) & FG_BTH_RESENT) && arrival->payload_bytes)
        endpoint->reordering[fg_histogram_bucket(behind, FG_REORDERING_BITS)]++;
}

static bool handle_data(fg_endpoint *endpoint, fg_qp *qp, const fg_packet *packet, fg_time now)
{
    fg_received_data arrival;
    if (!fg_wire_parse_data(packet, &arrival))
        return false;
    measure_reordering(endpoint, qp, &arrival);
    bool response = packet->headers.response;
    if (!response && (endpoint->acks_each || endpoint->echoes))
        fg_feedback_record_request(endpoint, qp, packet);
    if (fg_ecn(packet) == FG_ECN_CONGESTED && endpoint->cnp_interval != FG_NEVER &&
        now >= qp->cnp_at) {
        qp->cnp_at = now + endpoint->cnp_interval;
        fg_wire_send_cnp(endpoint, qp);
    }
    if (!response)
        fg_responder_receive(endpoint, qp, &arrival, now);
    else if (is_requesting(qp))
        fg_completer_receive_response(endpoint, qp->sender, &arrival, now);
    else
        endpoint->stats.discarded_bytes += arrival.payload_bytes;
    if (response && endpoint->acks_each)
        fg_feedback_send_receipt(endpoint, qp, packet);
    return true;
}

static void handle_cnp(fg_endpoint *endpoint, fg_qp *qp, const fg_packet *packet, fg_time now)
{
    if (!qp->sender)
        return;
    if (endpoint->acks_each && !fg_is_cnp(packet)) {
        fg_feedback_receive_receipt(endpoint, qp->sender, packet, now);
        return;
    }
    if (is_requesting(qp))
        qp->sender->requester.result->cnps++;
    fg_sender_call_cc(endpoint, qp->sender, endpoint->cc->on_cnp, now);
    if (qp->sender->congestion.window || qp->sender->window)
        fg_sender_reschedule(endpoint, qp->sender, now);
}

enum fg_drop fg_endpoint_dispatch(fg_endpoint *endpoint, const fg_packet *packet, fg_time now)
{
    const fg_headers *headers = &packet->headers;
    if (headers->kind == FG_KIND_MALFORMED)
        return FG_DROP_MALFORMED;
    if (!fg_is_roce(headers) ||
        (headers->kind != FG_KIND_CNP && (headers->opcode & FG_TRANSPORT_MASK) != FG_TRANSPORT_RC))
        return FG_DROP_FILTERED;
    if (fg_packet_is_whole(packet) && !fg_icrc_valid(packet->data, headers))
        return FG_DROP_BAD_ICRC;
    fg_qp *qp = find_qp(endpoint, headers);
    if (!qp)
        return FG_DROP_UNKNOWN_QP;

    if (headers->kind == FG_KIND_DATA)
        return handle_data(endpoint, qp, packet, now) ? FG_DROP_REASONS : FG_DROP_MALFORMED;
    if (headers->kind == FG_KIND_CNP)
        handle_cnp(endpoint, qp, packet, now);
    else if (packet->stored < fg_roce_body(headers) + FG_AETH_BYTES)
        return FG_DROP_MALFORMED;
    else if (is_requesting(qp))
        fg_completer_receive_ack(endpoint, qp->sender, packet, now);
    return FG_DROP_REASONS;
}
