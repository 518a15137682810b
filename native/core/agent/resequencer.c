/* The design is in resequencer.h. */
#include "core/agent/agent.h"

enum {
    RESPONSES = 1 << 24,  /* added to the QP in the key of its second stream */
    MOST_EARLY = 1 << 14, /* PSNs, which bounds the work for one packet */
};

static void count_held(fg_agent *agent, int64_t packets, int64_t bytes)
{
    fg_agent_stats *stats = &agent->stats;
    agent->resequencer.packets += packets;
    stats->resequence_held_bytes += bytes;
    if (stats->resequence_held_bytes > stats->resequence_held_bytes_max)
        stats->resequence_held_bytes_max = stats->resequence_held_bytes;
}

/* An ACK stands after the responses that it confirms. */
static uint32_t place_of(const fg_packet *packet)
{
    const fg_headers *headers = &packet->headers;
    return headers->kind == FG_KIND_ACK ? fg_psn_add(fg_confirmed_psn(headers), 1) : headers->psn;
}

static bool is_due(const fg_inbound *stream, const fg_packet *packet)
{
    return fg_psn_ahead(place_of(packet), stream->expected) <= 0 ||
           (stream->adrift && !fg_opcode_continues_message(packet->headers.opcode));
}

/* Moves `expected` past a packet. */
static void step(fg_inbound *stream, const fg_packet *packet)
{
    const fg_headers *headers = &packet->headers;
    if (headers->kind == FG_KIND_ACK || fg_psn_ahead(headers->psn, stream->expected) < 0)
        return;
    if (stream->lost)
        fg_marks_put(&stream->skipped, headers->psn, false);
    uint32_t psns = fg_psns_of(packet, stream->partner->mtu);
    stream->expected = fg_psn_add(headers->psn, psns ? psns : 1);
    bool read = (headers->opcode & FG_OPERATION_MASK) == FG_OP_READ_REQUEST;
    stream->read = (fg_last_read){headers->psn, stream->expected, read ? stream->partner->mtu : 0};
    stream->adrift = !psns || (headers->response && fg_opcode_ends_message(headers->opcode));
}

static void queue(fg_agent *agent, fg_inbound *stream, fg_packet *packet, fg_time now)
{
    if (!stream->backlog.head) {
        stream->served = now;
        fg_list_append(&agent->resequencer.turns, &stream->turn);
    }
    fg_queue_push(&stream->backlog, packet);
}

static void pass(fg_agent *agent, fg_inbound *stream, fg_packet *packet, fg_time now)
{
    if (!stream->backlog.head) {
        fg_side_pass(agent, FG_AGENT_HOST, packet);
        return;
    }
    count_held(agent, 1, packet->length);
    queue(agent, stream, packet, now);
}

static fg_packet **hint_for(fg_inbound *stream, const fg_packet *packet)
{
    return &stream->hints[packet->headers.source_port % FG_STREAM_HINTS];
}

static void release_due(fg_agent *agent, fg_inbound *stream, fg_time now)
{
    while (stream->early.head && is_due(stream, stream->early.head)) {
        fg_packet *packet = fg_queue_pop(&stream->early);
        if (*hint_for(stream, packet) == packet)
            *hint_for(stream, packet) = NULL;
        agent->stats.hole_wait_max = fg_max(agent->stats.hole_wait_max, now - packet->time);
        step(stream, packet);
        queue(agent, stream, packet, now);
    }
}

static bool goes_before(const fg_packet *packet, const fg_packet *other)
{
    int32_t ahead = fg_psn_ahead(place_of(packet), place_of(other));
    return ahead < 0 ||
           (!ahead && packet->headers.kind == FG_KIND_ACK && other->headers.kind != FG_KIND_ACK);
}

/* Returns how long after the first packet that is ahead of it this one came. */
static fg_time hold(fg_agent *agent, fg_inbound *stream, fg_packet *packet, fg_time now)
{
    fg_queue *early = &stream->early;
    fg_packet **hint = hint_for(stream, packet);
    count_held(agent, 1, packet->length);
    agent->stats.resequenced++;
    packet->time = now;
    if (!early->head || !goes_before(packet, early->tail)) {
        fg_queue_push(early, packet);
    } else {
        fg_packet **link = *hint && !goes_before(packet, *hint) ? &(*hint)->next : &early->head;
        while (!goes_before(packet, *link))
            link = &(*link)->next;
        packet->time = (*link)->time;
        fg_queue_insert(early, link, packet);
    }
    *hint = packet;
    return now - fg_hole_opened(stream, packet);
}

void fg_stream_give_up_hole(fg_agent *agent, fg_inbound *stream, fg_time now)
{
    uint32_t beyond = place_of(stream->early.head);
    int32_t missing = fg_psn_ahead(beyond, stream->expected);
    if (!stream->adrift) {
        if (!stream->lost || fg_psn_ahead(beyond, stream->wanted) > MOST_EARLY) {
            stream->skipped = (fg_marks){0};
            stream->wanted = stream->expected;
        }
        stream->lost = true;
        for (int32_t at = 0; at < missing && at < FG_MARKS; at++)
            fg_marks_put(&stream->skipped, stream->expected + (uint32_t)at, true);
        stream->doubt = (fg_doubt){stream->expected, stream->early.head->time, 0};
    }
    stream->expected = beyond;
    release_due(agent, stream, now);
}

void fg_stream_serve(fg_agent *agent, fg_inbound *stream, fg_time now)
{
    fg_packet *packet = fg_queue_pop(&stream->backlog);
    count_held(agent, -1, -(int64_t)packet->length);
    fg_side_pass(agent, FG_AGENT_HOST, packet);
    stream->served = now;
    fg_list_remove(&stream->turn);
    if (stream->backlog.head)
        fg_list_append(&agent->resequencer.turns, &stream->turn);
}

static void flush(fg_agent *agent, fg_inbound *stream, fg_time now)
{
    for (; stream->early.head; agent->stats.holes_forced++)
        fg_stream_give_up_hole(agent, stream, now);
    while (stream->backlog.head)
        fg_stream_serve(agent, stream, now);
}

static void set_adrift(fg_inbound *stream, uint32_t psn)
{
    stream->expected = fg_psn_add(psn, -MOST_EARLY / 2);
    stream->adrift = true;
    stream->lost = false;
}

/* The MTU by which we counted a READ's PSNs may have been another QP's. */
static void review_read(fg_inbound *stream)
{
    const fg_last_read *read = &stream->read;
    if (read->mtu && read->mtu != stream->partner->mtu && stream->expected == read->end) {
        stream->expected = fg_psn_add(read->psn, 1);
        stream->adrift = true;
    }
}

/* For a data packet behind `expected`, which this may take back to it or before it. */
static void follow_sender(fg_agent *agent, fg_inbound *stream, uint32_t psn, fg_time now)
{
    int32_t past_wanted = fg_psn_ahead(psn, stream->wanted);
    bool concerns_loss = stream->lost && past_wanted >= 0 && past_wanted < MOST_EARLY / 2;
    if (stream->lost && stream->doubt.opened && psn == stream->doubt.psn) {
        if (stream->doubt.filled)
            fg_holes_note_spread(agent, stream, stream->doubt.filled - stream->doubt.opened, now);
        stream->doubt.opened *= !stream->doubt.filled;
        stream->doubt.filled = now;
    }
    if (concerns_loss && fg_marks_get(&stream->skipped, psn)) {
        stream->wanted = fg_psn_add(stream->wanted, !past_wanted);
    } else if (concerns_loss) {
        stream->replay_end = stream->expected;
        stream->replayed_at = now;
        stream->expected = stream->wanted;
        stream->adrift = stream->lost = false;
    } else if (now - stream->entry.used >= agent->settings.max_delay && !stream->early.head) {
        set_adrift(stream, psn); /* a timeout, or a new connection */
    }
}

static fg_inbound *stream_of(fg_agent *agent, const fg_headers *headers, fg_time now)
{
    fg_resequencer *resequencer = &agent->resequencer;
    bool ack = headers->kind == FG_KIND_ACK;
    if (!fg_opcode_is_reliable(headers->opcode) || (ack && !resequencer->has_responses))
        return NULL;
    fg_key key = fg_flow_key(headers);
    key.id += headers->response ? RESPONSES : 0;
    fg_inbound *stream = fg_table_find(&resequencer->streams, &key);
    if (stream || ack)
        return stream;
    fg_partner *partner = fg_partner_from(agent, headers, now);
    if (!partner || !(stream = fg_table_add(&resequencer->streams, &key, now))) {
        agent->stats.resequence_untracked++;
        resequencer->full_at = now;
        return NULL;
    }
    resequencer->has_responses |= headers->response;
    stream->partner = partner;
    partner->entry.pins++;
    set_adrift(stream, headers->psn);
    return stream;
}

void fg_resequencer_take(fg_agent *agent, fg_packet *packet, fg_time now)
{
    const fg_headers *headers = &packet->headers;
    bool wants_report = fg_partner_listen(agent, packet, now);
    fg_inbound *stream = stream_of(agent, headers, now);
    if (!stream) {
        fg_side_pass(agent, FG_AGENT_HOST, packet);
        return;
    }
    if (fg_opcode_begins_message(headers->opcode) || headers->opcode == FG_OP_READ_FIRST)
        stream->partner->mtu = fg_path_mtu(headers);
    review_read(stream);
    int32_t ahead = fg_psn_ahead(place_of(packet), stream->expected);
    if (ahead > MOST_EARLY || ahead < -FG_MAX_IN_FLIGHT) {
        flush(agent, stream, now);
        set_adrift(stream, headers->psn);
    } else if (ahead < 0 && headers->kind == FG_KIND_DATA) {
        follow_sender(agent, stream, headers->psn, now);
    }
    stream->striped |= wants_report;
    stream->entry.used = stream->partner->entry.used = now;

    const fg_packet *first = stream->early.head;
    bool behind = fg_psn_ahead(place_of(packet), stream->expected) < 0;
    bool due = is_due(stream, packet) && (behind || !first || goes_before(packet, first));
    fg_time lateness = !due    ? hold(agent, stream, packet, now)
                       : first ? now - fg_hole_opened(stream, first)
                               : 0;
    if (lateness && !behind)
        fg_holes_note_spread(agent, stream, lateness, now);
    if (wants_report && !behind)
        fg_partner_report(agent, stream->partner, packet, lateness);
    if (due) {
        int32_t to_replay = fg_psn_ahead(stream->replay_end, headers->psn);
        if (stream->replayed_at && !behind && to_replay > 0 && to_replay < MOST_EARLY)
            stream->replayed_at = now;
        step(stream, packet);
        pass(agent, stream, packet, now);
    }
    release_due(agent, stream, now);
    if (fg_is_crowded(agent, agent->stats.resequence_held_bytes) || agent->releasing ||
        stream->early.packets > MOST_EARLY)
        flush(agent, stream, now);
    fg_holes_set_timer(agent, stream, now);
}

bool fg_resequencer_feed(fg_agent *agent, fg_time now)
{
    fg_list *turns = &agent->resequencer.turns;
    if (fg_list_is_empty(turns))
        return false;
    fg_stream_serve(agent, FG_CONTAINER(turns->next, fg_inbound, turn), now);
    return true;
}

void fg_resequencer_flush(fg_agent *agent, fg_time now)
{
    for (uint32_t index = 0; index < agent->resequencer.streams.count; index++)
        flush(agent, fg_table_at(&agent->resequencer.streams, index), now);
}

bool fg_resequencer_is_able(const fg_agent *agent, fg_time now)
{
    return !agent->releasing && now - agent->resequencer.full_at > agent->settings.max_delay;
}

static void forget(void *stream)
{
    ((fg_inbound *)stream)->partner->entry.pins--;
}

bool fg_resequencer_init(fg_resequencer *resequencer, uint32_t flows, fg_time keep)
{
    fg_list_init(&resequencer->turns);
    resequencer->full_at = FG_LONG_AGO;
    bool whole = fg_timers_init(&resequencer->timers, flows) &&
                 fg_table_init(&resequencer->streams, flows, sizeof(fg_inbound), keep);
    resequencer->streams.forget = forget;
    return whole;
}

void fg_resequencer_destroy(fg_resequencer *resequencer)
{
    fg_timers_destroy(&resequencer->timers);
    fg_table_destroy(&resequencer->streams);
}
