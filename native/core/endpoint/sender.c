/* A QP's sending side: when it may use the link, and how fast. */
#include "core/endpoint/state.h"

static void run_timers(fg_endpoint *endpoint, fg_congestion *congestion, fg_time now)
{
    for (fg_time due; (due = congestion->timer) <= now;) {
        congestion->timer = FG_NEVER;
        if (endpoint->cc->on_timer)
            endpoint->cc->on_timer(endpoint, congestion, due);
        if (congestion->timer <= due) {
            fg_node_fault(&endpoint->node, "set its timer for {} ns, which had passed",
                          congestion->timer);
            congestion->timer = FG_NEVER;
        }
    }
}

void fg_sender_tell(fg_endpoint *endpoint, fg_sender *sender, fg_congestion_hook *hook, fg_time now)
{
    if (!hook)
        return;
    run_timers(endpoint, &sender->congestion, now);
    hook(endpoint, &sender->congestion, now);
}

void fg_sender_acknowledged(fg_endpoint *endpoint, fg_sender *sender, uint64_t packets, fg_time now)
{
    if (!endpoint->cc->on_ack)
        return;
    const fg_requester *requester = &sender->requester;
    uint32_t psn = fg_psn_add(sender->qp->connection.psn, (int64_t)requester->acked - 1);
    const fg_probe *probe = fg_probes_end(&sender->probes, psn);
    if (probe)
        sender->rtt = now - probe->left;
    uint64_t size = fg_mean_payload(requester);
    fg_ack ack = {packets * size, (requester->next - requester->acked) * size, sender->rtt};
    run_timers(endpoint, &sender->congestion, now);
    endpoint->cc->on_ack(endpoint, &sender->congestion, &ack, now);
}

fg_sender *fg_sender_of(fg_endpoint *endpoint, fg_qp *qp, fg_time now)
{
    if (!qp->sender) {
        qp->sender = fg_slab_take(&endpoint->senders);
        qp->sender->qp = qp;
        qp->sender->turn.group = qp->connection.group;
        qp->sender->turn.weight = qp->connection.weight;
        qp->sender->congestion.timer = FG_NEVER;
        fg_sender_tell(endpoint, qp->sender, endpoint->cc->on_start, now);
    }
    return qp->sender;
}

static fg_time pacing_gap(const fg_endpoint *endpoint, const fg_sender *sender, uint32_t length)
{
    uint64_t rate = sender->congestion.rate;
    bool paced = rate && rate < endpoint->line_rate;
    return paced ? (fg_time)((length * UINT64_C(8000000000) + rate / 2) / rate) : 0;
}

void fg_sender_review(fg_endpoint *endpoint, fg_sender *sender, fg_time now)
{
    const fg_requester *requester = &sender->requester;
    if (requester->stream)
        fg_requester_advance(endpoint, sender, now);
    fg_time wake = requester->stream ? requester->wake_at : FG_NEVER;
    bool repacing = sender->sent_bytes && sender->send_at > now;
    if (sender->congestion.window || repacing) { /* a timer may open the one, or end the other */
        run_timers(endpoint, &sender->congestion, now);
        wake = fg_min(wake, sender->congestion.timer);
    }
    if (repacing)
        sender->send_at = fg_min(
            sender->send_at, sender->sent_at + pacing_gap(endpoint, sender, sender->sent_bytes));

    bool has_packet = sender->read_count || fg_requester_has_packet(sender);
    if (has_packet && sender->send_at <= now)
        fg_scheduler_add(&endpoint->scheduler, &sender->turn);
    else
        fg_scheduler_remove(&endpoint->scheduler, &sender->turn);
    if (!has_packet)
        fg_turn_end(&sender->turn);
    else if (sender->send_at > now)
        wake = fg_min(wake, sender->send_at);

    if (!requester->stream && !sender->serves_reads) {
        fg_timers_set(&endpoint->timers, &sender->timer, FG_NEVER);
        sender->qp->sender = NULL;
        fg_slab_give(&endpoint->senders, sender);
    } else if (wake < fg_timers_when(&endpoint->timers, &sender->timer)) {
        /* Every ACK puts the timeout off. Waking for nothing now and then costs less. */
        fg_timers_set(&endpoint->timers, &sender->timer, wake);
    }
}

static void pace(fg_endpoint *endpoint, fg_sender *sender, uint32_t length, fg_time now)
{
    run_timers(endpoint, &sender->congestion, now);
    if (endpoint->cc->on_send)
        endpoint->cc->on_send(endpoint, &sender->congestion, length, now);
    sender->send_at = now + pacing_gap(endpoint, sender, length);
    sender->sent_at = now;
    sender->sent_bytes = endpoint->settings.repace ? length : 0;
}

void fg_sender_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet, fg_time now)
{
    uint32_t payload_bytes = sender->read_count
                                 ? fg_responder_transmit(endpoint, sender, packet, now)
                                 : fg_requester_transmit(endpoint, sender, packet, now);
    fg_scheduler_charge(&endpoint->scheduler, &sender->turn, payload_bytes);
    pace(endpoint, sender, packet->length, now);
    fg_sender_review(endpoint, sender, now);
}
