#include "hostagent/core/resequencer.h"

#include "hostagent/core/hole_timing.h"
#include "hostagent/core/limits.h"
#include "hostagent/core/stream_tracking.h"

enum {
    RESPONSES = 1 << 24,      /* added to the QP in the key of its second stream */
    MOST_READS_SEARCHED = 64, /* for a response's stream; a NIC answers roughly in order */
};

typedef struct {
    fg_entry entry; /* pinned while its timer is set */
    fg_peer *peer;
    fg_queue backlog;
    fg_list turn, awaiting_mtu;
    fg_timer timer;
    bool striped;        /* some packet has had a new port */
    uint8_t queries;     /* counts them, to vary their paths */
    fg_time last_served; /* when the backlog began, or last had a turn */
    fg_time last_query;
    fg_stream order;
} stream_entry;

static void forget(void *entry)
{
    stream_entry *stream = entry;
    stream->peer->addresses.entry.pins--;
    fg_list_remove(&stream->awaiting_mtu);
}

bool fg_resequencer_init(fg_resequencer *resequencer, uint32_t flows, fg_time keep)
{
    fg_list_init(&resequencer->backlogs);
    fg_list_init(&resequencer->awaiting_mtu);
    resequencer->last_full = FG_LONG_AGO;
    bool whole = fg_timers_init(&resequencer->timers, flows) &&
                 fg_table_init(&resequencer->streams, flows, sizeof(stream_entry), keep);
    resequencer->streams.forget = forget;
    return whole;
}

void fg_resequencer_destroy(fg_resequencer *resequencer)
{
    fg_timers_destroy(&resequencer->timers);
    fg_table_destroy(&resequencer->streams);
}

static void count_held(fg_resequencer *resequencer, int64_t packets, int64_t bytes)
{
    fg_agent_stats *stats = resequencer->stats;
    resequencer->packets += packets;
    stats->resequence_held_bytes = resequencer->bytes += bytes;
    assert(!resequencer->packets == !resequencer->bytes);
    if (resequencer->bytes > stats->resequence_held_bytes_max)
        stats->resequence_held_bytes_max = resequencer->bytes;
}

static void add_to_backlog(fg_resequencer *resequencer, stream_entry *stream, fg_packet *packet,
                           fg_time now)
{
    if (!stream->backlog.head) {
        stream->last_served = now;
        fg_list_append(&resequencer->backlogs, &stream->turn);
    }
    fg_queue_push(&stream->backlog, packet);
}

static void serve_backlog(fg_resequencer *resequencer, stream_entry *stream, fg_time now)
{
    fg_packet *packet = fg_queue_pop(&stream->backlog);
    count_held(resequencer, -1, -(int64_t)packet->length);
    fg_port_queue_push(resequencer->to_host, packet);
    stream->last_served = now;
    fg_list_remove(&stream->turn);
    if (stream->backlog.head) {
        fg_prefetch_packet(stream->backlog.head);
        fg_list_append(&resequencer->backlogs, &stream->turn);
    }
}

static void release_early(fg_resequencer *resequencer, stream_entry *stream, fg_time now)
{
    fg_agent_stats *stats = resequencer->stats;
    for (fg_packet *packet; (packet = fg_stream_release(&stream->order));) {
        stats->hole_wait_max = fg_max(stats->hole_wait_max, now - packet->time);
        add_to_backlog(resequencer, stream, packet, now);
    }
    if (!fg_stream_awaits_mtu(&stream->order))
        fg_list_remove(&stream->awaiting_mtu);
    else if (!fg_list_is_linked(&stream->awaiting_mtu))
        fg_list_append(&resequencer->awaiting_mtu, &stream->awaiting_mtu);
}

static void give_up_hole(fg_resequencer *resequencer, stream_entry *stream, fg_time now)
{
    FG_NOTE(resequencer->agent, stream->order.early.head,
            "The agent stops waiting for the missing PSN %u, and releases the packets after it.",
            fg_stream_missing_psn(&stream->order));
    fg_stream_skip_hole(&stream->order);
    release_early(resequencer, stream, now);
}

static void flush(fg_resequencer *resequencer, stream_entry *stream, fg_time now)
{
    for (; stream->order.early.head; resequencer->stats->holes_forced++)
        give_up_hole(resequencer, stream, now);
    while (stream->backlog.head)
        serve_backlog(resequencer, stream, now);
}

/* Whether the packet after the first hole took another path than the one before it. */
static bool hole_is_striped(const stream_entry *stream)
{
    const fg_packet *first = stream->order.early.head;
    return first->headers.kind == FG_KIND_ACK ? stream->striped : first->new_port;
}

/* When the first hole is taken for a loss. While our NIC pauses the fabric nothing can fill it. */
static fg_time hole_deadline(const fg_resequencer *resequencer, const stream_entry *stream,
                             fg_time now)
{
    const fg_packet *first = stream->order.early.head;
    fg_time latest = first->time + fg_longest_hole_wait(resequencer->agent);
    if (hole_is_striped(stream))
        return latest;
    if (!resequencer->waits_at_every_hole)
        return first->time;
    const fg_port_queue *host = resequencer->to_host;
    fg_time since =
        fg_max(fg_hole_opened(&stream->order, first), host->paused ? now : host->last_pause);
    return fg_min(since + fg_hole_wait(resequencer->agent, &stream->peer->arrivals), latest);
}

static void give_up_overdue_holes(fg_resequencer *resequencer, stream_entry *stream, fg_time now)
{
    while (stream->order.early.head && now >= hole_deadline(resequencer, stream, now)) {
        bool lost = fg_stream_knows_next(&stream->order);
        resequencer->stats->holes_lost += lost;
        stream->peer->arrivals.has_lost |= lost;
        give_up_hole(resequencer, stream, now);
    }
}

/* Each further query about one hole waits half as long again as the hole has been open. */
static fg_time next_query(const fg_resequencer *resequencer, const stream_entry *stream)
{
    if (!hole_is_striped(stream))
        return FG_NEVER;
    fg_time opened = fg_hole_opened(&stream->order, stream->order.early.head);
    fg_time since = fg_max(opened, stream->last_query + (stream->last_query - opened) / 2);
    return since + fg_query_wait(resequencer->agent, &stream->peer->arrivals);
}

/* When a backlog that the other flows have left no time at all stops yielding to them. */
static fg_time starves_at(const fg_resequencer *resequencer, const stream_entry *stream)
{
    return stream->last_served + fg_hole_wait(resequencer->agent, &stream->peer->arrivals);
}

/* A timer that is already set for sooner stays: waking early only means looking again. */
static void set_timer(fg_resequencer *resequencer, stream_entry *stream, fg_time now)
{
    fg_time at = FG_NEVER;
    if (stream->order.early.head)
        at = fg_min(hole_deadline(resequencer, stream, now), next_query(resequencer, stream));
    if (stream->backlog.head)
        at = fg_min(at, starves_at(resequencer, stream));
    if (at < fg_timers_when(&resequencer->timers, &stream->timer)) {
        fg_timers_set(&resequencer->timers, &stream->timer, at);
        stream->entry.pins = 1;
    }
}

/* NULL if the packet need not be ordered, or there is no room for its stream. */
static stream_entry *stream_of(fg_resequencer *resequencer, const fg_headers *headers, fg_time now)
{
    bool ack = headers->kind == FG_KIND_ACK;
    if (!fg_opcode_is_reliable(headers->opcode) || (ack && !resequencer->has_responses))
        return NULL;
    fg_key key = fg_qp_key(headers);
    key.id += headers->response ? RESPONSES : 0;
    stream_entry *stream = fg_table_find(&resequencer->streams, &key);
    if (stream || ack)
        return stream;
    fg_peer *peer = fg_peer_from(resequencer->peers, headers, now);
    if (!peer || !(stream = fg_table_add(&resequencer->streams, &key, now))) {
        resequencer->stats->resequence_untracked++;
        resequencer->last_full = now;
        return NULL;
    }
    resequencer->has_responses |= headers->response;
    stream->peer = peer;
    peer->addresses.entry.pins++;
    fg_stream_restart(&stream->order, headers->psn);
    return stream;
}

/* A second copy of the first early packet has come, so its sender has gone back over the hole. If
 * the NIC had all that lies before it, every retry would wait here. */
static void stop_waiting(fg_resequencer *resequencer, stream_entry *stream, fg_time now)
{
    stream->order.early.head->new_port = false;
    if (!fg_stream_knows_next(&stream->order))
        give_up_hole(resequencer, stream, now);
}

static void locate_stream(fg_resequencer *resequencer, stream_entry *stream,
                          const fg_packet *packet, fg_time now)
{
    fg_peer_arrivals *peer = &stream->peer->arrivals;
    fg_stream *order = &stream->order;
    int32_t ahead = fg_stream_ahead(order, packet);
    if (ahead > FG_MOST_EARLY || ahead < -FG_MAX_IN_FLIGHT) {
        flush(resequencer, stream, now);
        fg_stream_restart(order, packet->headers.psn);
    }
    if (packet->headers.kind != FG_KIND_DATA)
        return;
    if (fg_track_stream(resequencer->agent, peer, order, packet, now - stream->entry.used, now)) {
        /* The sender may have timed out because our ACKs take a path that has failed. */
        peer->ack_port = fg_random_dynamic_port(&resequencer->agent->random);
        resequencer->has_moved_acks = true;
    }
    const fg_packet *first = order->early.head;
    bool on_one_path = !packet->new_port && !resequencer->waits_at_every_hole;
    if (on_one_path && !first && !fg_stream_knows_next(order) && fg_stream_ahead(order, packet) > 0)
        fg_stream_resume_at(order, packet->headers.psn);
    if (first && first->headers.kind == FG_KIND_DATA && first->headers.psn == packet->headers.psn &&
        !packet->new_port)
        stop_waiting(resequencer, stream, now);
}

static void send_message(fg_resequencer *resequencer, fg_packet *message)
{
    if (message)
        fg_port_queue_push(resequencer->to_fabric, message);
    resequencer->stats->reports_sent++;
}

static void report_path(fg_resequencer *resequencer, fg_peer_arrivals *peer,
                        const fg_packet *packet, fg_time lateness)
{
    peer->reports[peer->unreported] =
        (fg_path_report){packet->headers.source_port, (uint32_t)fg_min(lateness, UINT32_MAX)};
    peer->unreported = (peer->unreported + 1) % FG_REPORT_ENTRIES;
    if (!peer->unreported)
        send_message(resequencer, fg_make_report(&resequencer->agent->node, packet, peer->reports,
                                                 resequencer->load.overloaded));
}

static void pass(fg_resequencer *resequencer, stream_entry *stream, fg_packet *packet, fg_time now)
{
    fg_stream_pass(&stream->order, packet, now);
    if (!stream->backlog.head) {
        fg_port_queue_push(resequencer->to_host, packet);
        return;
    }
    count_held(resequencer, 1, packet->length);
    add_to_backlog(resequencer, stream, packet, now);
}

fg_peer *fg_resequencer_take(fg_resequencer *resequencer, fg_packet *packet, bool wants_report,
                             fg_time now)
{
    stream_entry *stream = stream_of(resequencer, &packet->headers, now);
    if (!stream) {
        fg_port_queue_push(resequencer->to_host, packet);
        return NULL;
    }
    stream->striped |= packet->new_port = wants_report;
    locate_stream(resequencer, stream, packet, now);
    stream->entry.used = stream->peer->addresses.entry.used = now;

    fg_stream *order = &stream->order;
    bool in_order = fg_stream_is_in_order(order, packet);
    if (!in_order) {
        count_held(resequencer, 1, packet->length);
        resequencer->stats->resequenced++;
        fg_stream_hold(order, packet, now);
    }
    if (fg_stream_ahead(order, packet) >= 0) {
        /* It is late by the time since the first packet that was sent after it came. */
        const fg_packet *waiting = in_order ? order->early.head : packet;
        fg_time lateness = waiting ? now - fg_hole_opened(order, waiting) : 0;
        if (lateness)
            fg_note_lateness(resequencer->agent, &stream->peer->arrivals, lateness, now);
        if (wants_report)
            report_path(resequencer, &stream->peer->arrivals, packet, lateness);
    }
    if (in_order)
        pass(resequencer, stream, packet, now);
    release_early(resequencer, stream, now);
    give_up_overdue_holes(resequencer, stream, now);
    if (fg_holds_too_much(resequencer->agent, resequencer->bytes) || resequencer->releasing ||
        order->early.packets > FG_MOST_EARLY)
        flush(resequencer, stream, now);
    set_timer(resequencer, stream, now);
    return stream->peer;
}

/* A response names the requester's QP, so it is tied to its READ by the addresses and the PSN. */
static void learn_mtu(fg_resequencer *resequencer, const fg_headers *response, fg_time now)
{
    fg_key peer = fg_key_with(fg_qp_key(response), 0);
    fg_list *awaiting = &resequencer->awaiting_mtu;
    for (unsigned tries = 0; tries < MOST_READS_SEARCHED && !fg_list_is_empty(awaiting); tries++) {
        stream_entry *stream = FG_CONTAINER(awaiting->next, stream_entry, awaiting_mtu);
        fg_list_remove(&stream->awaiting_mtu);
        if (stream->order.last_read.psn == response->psn &&
            fg_key_equal(&stream->peer->addresses.entry.key, &peer)) {
            fg_stream_set_mtu(&stream->order, fg_path_mtu(response));
            release_early(resequencer, stream, now);
            give_up_overdue_holes(resequencer, stream, now);
            set_timer(resequencer, stream, now);
            return;
        }
        fg_list_append(awaiting, &stream->awaiting_mtu);
    }
}

void fg_resequencer_on_answer(fg_resequencer *resequencer, const fg_headers *answer, fg_time now)
{
    if ((answer->opcode & FG_OPERATION_MASK) == FG_OP_READ_FIRST)
        learn_mtu(resequencer, answer, now);
    fg_peer *peer = answer->syndrome & FG_SYNDROME_TYPE
                        ? fg_peer_to(resequencer->peers, fg_qp_key(answer), now)
                        : NULL;
    if (peer) {
        peer->arrivals.awaits_resend = true;
        peer->arrivals.nak_psn = answer->psn;
        peer->arrivals.nak_time = now;
    }
}

static void take_marker(fg_resequencer *resequencer, const fg_key *key, uint32_t psn, fg_time now)
{
    stream_entry *stream = fg_table_find(&resequencer->streams, key);
    if (!stream || !stream->order.early.head || fg_stream_missing_psn(&stream->order) != psn)
        return;

    /* Losses come in bursts, so the other holes that are as old are not asked about one by one. */
    fg_time opened_by = now - fg_query_wait(resequencer->agent, &stream->peer->arrivals);
    do {
        give_up_hole(resequencer, stream, now);
        resequencer->stats->holes_lost++;
    } while (stream->order.early.head && stream->order.early.head->time <= opened_by);
    set_timer(resequencer, stream, now);
}

/* A marker does not say which of its QP's two streams it is for. */
void fg_resequencer_on_marker(fg_resequencer *resequencer, const fg_headers *marker, fg_time now)
{
    fg_key key = fg_qp_key(marker);
    take_marker(resequencer, &key, marker->psn, now);
    key.id += RESPONSES;
    take_marker(resequencer, &key, marker->psn, now);
}

static void on_timer(fg_resequencer *resequencer, stream_entry *stream, fg_time now)
{
    fg_stream *order = &stream->order;
    give_up_overdue_holes(resequencer, stream, now);
    const fg_packet *first = order->early.head;
    if (first && now >= next_query(resequencer, stream)) {
        /* Each query has another source port, since the way back may have failed too. */
        uint16_t port = first->headers.source_port ^ stream->queries++;
        send_message(resequencer, fg_make_query(&resequencer->agent->node, first, port,
                                                fg_stream_missing_psn(order),
                                                now - fg_hole_opened(order, first)));
        FG_NOTE(resequencer->agent, first,
                "The agent asks the sender's agent whether PSN %u is lost.",
                fg_stream_missing_psn(order));
        resequencer->stats->hole_queries++;
        stream->last_query = now;
    }
    bool starved = now >= starves_at(resequencer, stream);
    while (starved && stream->backlog.head)
        serve_backlog(resequencer, stream, now);
    set_timer(resequencer, stream, now);
}

void fg_resequencer_advance(fg_resequencer *resequencer, fg_time now)
{
    for (fg_timer *timer; (timer = fg_timers_pop(&resequencer->timers, now));) {
        stream_entry *stream = FG_CONTAINER(timer, stream_entry, timer);
        stream->entry.pins = 0;
        on_timer(resequencer, stream, now);
    }
}

bool fg_resequencer_feed(fg_resequencer *resequencer, fg_time now)
{
    if (!fg_resequencer_has_backlog(resequencer))
        return false;
    serve_backlog(resequencer, FG_CONTAINER(resequencer->backlogs.next, stream_entry, turn), now);
    return true;
}

void fg_resequencer_flush(fg_resequencer *resequencer, fg_time now)
{
    for (uint32_t index = 0; index < resequencer->streams.count; index++)
        flush(resequencer, fg_table_at(&resequencer->streams, index), now);
    assert(!resequencer->packets);
}
