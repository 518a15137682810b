/* How long a stream waits at a hole.
 *
 * The *spread* is the longest that a partner's holes have lately stayed open. A hole that is much
 * older is taken for a loss. But a queue can build faster than we learn, and a NAK costs more than
 * a round trip. So a sender that stripes is asked first (partners.h), and asked sooner. */
#include "core/agent/agent.h"

enum {
    EPOCH_WAITS = 16
};

/* A wait is the time that the link takes for a queue, and some spreads besides. */
typedef struct {
    double queue_bytes, spreads;
} patience;
static const patience LONG_WAIT = {1 << 19, 3}, SHORT_WAIT = {1 << 15, 1.5};

static fg_time wait_of(const fg_agent *agent, const fg_inbound *stream, patience wait)
{
    const fg_agent_settings *settings = &agent->settings;
    const fg_partner *partner = stream->partner;
    fg_time least = settings->resequence_wait;
    if (!least)
        least = (fg_time)(wait.queue_bytes * agent->node.ports[FG_AGENT_FABRIC].byte_time);
    fg_time spread = fg_max(partner->spread, partner->earlier_spread);
    return fg_min((least ? least : settings->timeout) + (fg_time)(wait.spreads * (double)spread),
                  settings->max_delay);
}

fg_time fg_hole_wait(const fg_agent *agent, const fg_inbound *stream)
{
    /* Paths that have only ever lost packets need not be given much benefit of the doubt. */
    const fg_partner *partner = stream->partner;
    bool in_order = partner->has_lost && !partner->spread && !partner->earlier_spread;
    return wait_of(agent, stream, in_order ? SHORT_WAIT : LONG_WAIT);
}

void fg_holes_note_spread(fg_agent *agent, fg_inbound *stream, fg_time lateness, fg_time now)
{
    fg_partner *partner = stream->partner;
    if (now >= partner->epoch_ends) {
        partner->earlier_spread = partner->spread;
        partner->spread = 0;
        partner->epoch_ends = now + EPOCH_WAITS * fg_hole_wait(agent, stream);
    }
    partner->spread = fg_max(partner->spread, fg_min(lateness, agent->settings.max_delay));
}

/* While our NIC pauses the fabric, nothing can come to fill a hole. */
static fg_time hole_ends(const fg_agent *agent, const fg_inbound *stream, fg_time now)
{
    const fg_side *host = &agent->sides[FG_AGENT_HOST];
    fg_time latest = stream->early.head->time + agent->settings.max_delay;
    fg_time since =
        fg_max(fg_hole_opened(stream, stream->early.head), host->paused ? now : host->last_pause);
    return stream->striped ? latest : fg_min(since + fg_hole_wait(agent, stream), latest);
}

static fg_time query_due(const fg_agent *agent, const fg_inbound *stream)
{
    if (!stream->striped)
        return FG_NEVER;
    fg_time opened = fg_hole_opened(stream, stream->early.head);
    fg_time since = fg_max(opened, stream->queried + (stream->queried - opened) / 2);
    return since + wait_of(agent, stream, SHORT_WAIT);
}

/* A timer that is already set for sooner stays: waking early only means looking again. */
void fg_holes_set_timer(fg_agent *agent, fg_inbound *stream, fg_time now)
{
    fg_time at = FG_NEVER;
    if (stream->early.head)
        at = fg_min(hole_ends(agent, stream, now), query_due(agent, stream));
    if (stream->backlog.head)
        at = fg_min(at, stream->served + fg_hole_wait(agent, stream));
    if (at < fg_timers_when(&agent->resequencer.timers, &stream->timer)) {
        fg_timers_set(&agent->resequencer.timers, &stream->timer, at);
        stream->entry.pins = 1;
    }
}

/* A stream that is adrift knows only that the packet before its first is missing. */
static uint32_t missing_psn(const fg_inbound *stream)
{
    return stream->adrift ? fg_psn_add(stream->early.head->headers.psn, -1) : stream->expected;
}

void fg_holes_advance(fg_agent *agent, fg_time now)
{
    for (fg_timer *timer; (timer = fg_timers_pop(&agent->resequencer.timers, now));) {
        fg_inbound *stream = FG_CONTAINER(timer, fg_inbound, timer);
        stream->entry.pins = 0;
        while (stream->early.head && now >= hole_ends(agent, stream, now)) {
            fg_stream_give_up_hole(agent, stream, now);
            agent->stats.holes_lost++;
            stream->partner->has_lost = true;
            stream->striped = false; /* its sender's agent may be gone */
        }
        if (stream->early.head && now >= query_due(agent, stream)) {
            fg_partner_query(agent, stream->early.head, missing_psn(stream));
            stream->queried = now;
        }
        /* The others have left it no time at all, so it stops yielding. */
        bool starved = now >= stream->served + fg_hole_wait(agent, stream);
        while (starved && stream->backlog.head)
            fg_stream_serve(agent, stream, now);
        fg_holes_set_timer(agent, stream, now);
    }
}

/* Losses come in bursts, so the other holes that were as old are not asked about one by one. */
void fg_holes_take_marker(fg_agent *agent, fg_packet *marker, fg_time now)
{
    fg_key key = fg_flow_key(&marker->headers);
    fg_inbound *stream = fg_table_find(&agent->resequencer.streams, &key);
    if (stream && stream->early.head && missing_psn(stream) == marker->headers.psn) {
        do {
            fg_stream_give_up_hole(agent, stream, now);
            agent->stats.holes_lost++;
        } while (stream->early.head &&
                 now >= stream->early.head->time + wait_of(agent, stream, SHORT_WAIT));
        fg_holes_set_timer(agent, stream, now);
    }
    fg_node_consume(&agent->node, marker);
}
