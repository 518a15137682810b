/* A QP's sending side: its lifetime, its pacing and its congestion window. fg_sender_reschedule
 * decides when it may use the link. */
#include <assert.h>

#include "testbed/nic/core/state.h"

void fg_sender_run_cc_timers(fg_endpoint *endpoint, fg_sender *sender, fg_time now)
{
    fg_congestion *congestion = &sender->congestion;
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

void fg_sender_call_cc(fg_endpoint *endpoint, fg_sender *sender, fg_congestion_hook *hook,
                       fg_time now)
{
    if (!hook)
        return;
    fg_sender_run_cc_timers(endpoint, sender, now);
    hook(endpoint, &sender->congestion, now);
}

bool fg_journal_has_congestion(const fg_node *node, const fg_congestion *qp)
{
    const fg_endpoint_plan *plan = &((const fg_endpoint *)node)->plan;
    const fg_connection *connection = &FG_CONTAINER(qp, fg_sender, congestion)->qp->connection;
    return fg_journal_has_qp(node, &plan->hosts[plan->host].address,
                             &plan->hosts[connection->peer].address, connection->peer_qp);
}

fg_sender *fg_sender_of(fg_endpoint *endpoint, fg_qp *qp, fg_time now)
{
    if (!qp->sender) {
        qp->sender = fg_slab_alloc(&endpoint->senders);
        qp->sender->qp = qp;
        qp->sender->turn.group = qp->connection.group;
        qp->sender->turn.weight = qp->connection.weight;
        qp->sender->congestion.timer = FG_NEVER;
        if (endpoint->cc->on_ack)
            qp->sender->feedback = fg_slab_alloc(&endpoint->feedback_slab);
        fg_sender_call_cc(endpoint, qp->sender, endpoint->cc->on_start, now);
    }
    return qp->sender;
}

/* Frees an idle sender. One that serves READs is never released. */
static void release_sender(fg_endpoint *endpoint, fg_sender *sender)
{
    assert(!sender->reads && !fg_list_is_linked(&sender->turn.link));
    fg_timers_cancel(&endpoint->timers, &sender->timer);
    sender->qp->sender = NULL;
    if (sender->requester.selective)
        fg_slab_free(&endpoint->selective_slab, sender->requester.selective);
    if (sender->feedback)
        fg_slab_free(&endpoint->feedback_slab, sender->feedback);
    fg_slab_free(&endpoint->senders, sender);
}

static fg_time pacing_gap(const fg_endpoint *endpoint, const fg_sender *sender, uint32_t length)
{
    uint64_t rate = sender->congestion.rate;
    bool paced = rate && rate < endpoint->line_rate;
    return paced ? (fg_time)((length * UINT64_C(8000000000) + rate / 2) / rate) : 0;
}

static uint64_t window_of(const fg_endpoint *endpoint, const fg_congestion *congestion)
{
    if (!endpoint->rate_window)
        return congestion->window;
    uint64_t rate = congestion->rate ? congestion->rate : endpoint->line_rate;
    double bytes = (double)rate * (double)endpoint->round_trip / 8e9;
    uint64_t window = bytes < 0x1p62 ? (uint64_t)bytes + 1 : UINT64_MAX;
    return congestion->window && congestion->window < window ? congestion->window : window;
}

/* Without receipts `in_flight` stays 0, so no window limits READ responses. */
inline bool fg_sender_has_response(const fg_sender *sender)
{
    return sender->read_count &&
           (!sender->window || fg_response_bytes_in_flight(sender->reads) < sender->window);
}

void fg_sender_reschedule(fg_endpoint *endpoint, fg_sender *sender, fg_time now)
{
    const fg_requester *requester = &sender->requester;
    assert(sender->qp->sender == sender);
    assert(requester->acked <= requester->next && requester->next <= requester->highest);
    if (requester->stream)
        fg_requester_advance(endpoint, sender, now);
    fg_time wake = requester->stream ? requester->wake_at : FG_NEVER;
    bool repacing = sender->sent_bytes && (sender->send_at > now || endpoint->cc->repaces);
    /* The congestion control's timer may open its window or shorten the pacing gap, so it cannot
     * be left to run lazily. */
    if (sender->congestion.window || endpoint->rate_window || repacing) {
        fg_sender_run_cc_timers(endpoint, sender, now);
        wake = fg_min(wake, sender->congestion.timer);
    }
    if (repacing) {
        fg_time due = sender->sent_at + pacing_gap(endpoint, sender, sender->sent_bytes);
        sender->send_at = endpoint->cc->repaces ? due : fg_min(sender->send_at, due);
    }
    sender->window = window_of(endpoint, &sender->congestion);

    bool has_packet = fg_sender_has_response(sender) || fg_requester_has_packet(sender);
    if (has_packet && sender->send_at <= now && !sender->stopped)
        fg_scheduler_add(fg_scheduler_of(endpoint, sender), &sender->turn);
    else
        fg_scheduler_remove(fg_scheduler_of(endpoint, sender), &sender->turn);
    if (!has_packet)
        fg_turn_end(&sender->turn);
    else if (sender->send_at > now)
        wake = fg_min(wake, sender->send_at);

    if (!requester->stream && !sender->reads) {
        release_sender(endpoint, sender);
    } else if (wake < fg_timers_when(&endpoint->timers, &sender->timer)) {
        /* The timer is only ever moved earlier. Every ACK postpones the timeout, and an
         * occasional needless wake-up costs less than moving the timer each time. */
        fg_timers_set(&endpoint->timers, &sender->timer, wake);
    }
}

void fg_sender_set_stopped(fg_endpoint *endpoint, fg_sender *sender, bool stopped, fg_time now)
{
    if (sender->stopped && !stopped) {
        sender->send_at += now - sender->sent_at;
        sender->sent_at = now;
    }
    sender->stopped = stopped;
    fg_sender_reschedule(endpoint, sender, now);
}

static void pace(fg_endpoint *endpoint, fg_sender *sender, uint32_t length, fg_time now)
{
    fg_sender_run_cc_timers(endpoint, sender, now);
    if (endpoint->cc->on_send)
        endpoint->cc->on_send(endpoint, &sender->congestion, length, now);
    sender->send_at = now + pacing_gap(endpoint, sender, length);
    sender->sent_at = now;
    sender->sent_bytes = endpoint->settings.repace || endpoint->cc->repaces ? length : 0;
}

void fg_sender_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet, fg_time now)
{
    uint32_t payload_bytes = fg_sender_has_response(sender)
                                 ? fg_responder_transmit(endpoint, sender, packet, now)
                                 : fg_requester_transmit(endpoint, sender, packet, now);
    fg_scheduler_charge(fg_scheduler_of(endpoint, sender), &sender->turn, payload_bytes);
    pace(endpoint, sender, packet->length, now);
    fg_sender_reschedule(endpoint, sender, now);
}
