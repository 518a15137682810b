/* Puts packets from the fabric back in order, and tells their sender which paths were late.
 *
 * A hole is waited at only if the packet after it has a new source port, since packets on one path
 * keep their order. With `resequence` set the switches may reorder too, so every hole is.
 *
 * stream.h says which packets must wait, and hole_timing.h for how long. When a hole closes, the
 * packets behind it join their stream's *backlog*. Backlogs use only the time that other flows
 * leave on the NIC's link, so one flow's hole delays no other flow. */
#pragma once
#include "hostagent/core/link_load.h"
#include "hostagent/core/peers.h"
#include "hostagent/core/port_queue.h"
#include "native/packet/timers.h"

typedef struct {
    fg_agent *agent;
    fg_agent_stats *stats;
    fg_table *peers;
    fg_port_queue *to_host;   /* takes the packets that are in order */
    fg_port_queue *to_fabric; /* takes reports and queries */
    /* Otherwise it waits only at holes that a far agent's change of port can have made. */
    bool waits_at_every_hole;
    bool has_moved_acks; /* some peer has an `ack_port` */
    bool releasing;      /* nothing may be held any more */
    bool has_responses;  /* until some stream does, no ACK needs looking up */
    uint64_t packets, bytes;
    fg_time last_full;    /* when a stream last found no room in the table */
    fg_list backlogs;     /* the streams that have one, in the order of their turns */
    fg_list awaiting_mtu; /* the streams whose READ our NIC has yet to answer, oldest first */
    fg_link_load load;
    fg_timers timers;
    fg_table streams;
} fg_resequencer;

/* The caller has set the five pointers. */
bool fg_resequencer_init(fg_resequencer *resequencer, uint32_t flows, fg_time keep);
void fg_resequencer_destroy(fg_resequencer *resequencer);

/* Takes a RoCEv2 packet from the fabric. `wants_report` is its sender's FG_BTH_WANTS_REPORT.
 * Returns the peer that it came from, or NULL if it belongs to no stream. */
fg_peer *fg_resequencer_take(fg_resequencer *resequencer, fg_packet *packet, bool wants_report,
                             fg_time now);
/* Our NIC sends an ACK, a NAK or a READ response. */
void fg_resequencer_on_answer(fg_resequencer *resequencer, const fg_headers *answer, fg_time now);
/* A marker has come. If the packet that it follows has not, that packet is lost. */
void fg_resequencer_on_marker(fg_resequencer *resequencer, const fg_headers *marker, fg_time now);
/* Asks about holes, and gives them up, as their times come. */
void fg_resequencer_advance(fg_resequencer *resequencer, fg_time now);
/* Moves one packet of a backlog to `to_host`. False if there is none. */
bool fg_resequencer_feed(fg_resequencer *resequencer, fg_time now);
/* Gives up every hole, and moves every backlog to `to_host`. */
void fg_resequencer_flush(fg_resequencer *resequencer, fg_time now);

static inline bool fg_resequencer_has_backlog(const fg_resequencer *resequencer)
{
    return !fg_list_is_empty(&resequencer->backlogs);
}

/* Whether a sender may count on it. */
static inline bool fg_resequencer_is_dependable(const fg_resequencer *resequencer, fg_time now)
{
    return !resequencer->releasing && now - resequencer->last_full > resequencer->agent->time_scale;
}
