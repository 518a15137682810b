/* A member is one node of the live loop. Its inlets are the devices that it receives from, and it
 * has an outlet for each port that it sends on. */
#pragma once
#include "native/drivers/live/clock.h"
#include "native/include/loop.h"
#include "native/packet/packet.h"

typedef struct {
    fg_device *device;
    unsigned port;
    fg_queue arriving;   /* each due at its `time` */
    fg_time known_until; /* after a full batch, the device may hold frames later than this */
} fg_inlet;

/* What the loop keeps for each port of a node. */
typedef struct {
    fg_device *device;
    fg_queue leaving;       /* frames that wait out the emulated link's delay */
    unsigned burst;         /* frames taken from the node in this turn; the limit while `stalled` */
    bool unflushed;         /* the device has frames that have not left */
    bool stalled;           /* the device would take or send no more */
    bool unreported;        /* the node has yet to be told that its frames have left */
    fg_shared_link *shared; /* NULL if the link is this loop's alone */
    /* For a shared link: its `used` when we last sent, and how much of the other loops' time we
     * still have to wait out. */
    fg_time link_used_seen, wait_owed;
    fg_port ingress; /* the link that is emulated on the way in */
} fg_outlet;

typedef struct {
    fg_node *node;
    fg_outlet *outlets;
    fg_inlet *inlets;
    unsigned inlet_count;
    uint64_t random;
} fg_member;

/* Takes a batch from each device whose last has been `replayed`. Returns the time up to which all
 * arrivals are then known: `now`, or earlier if a device has more. */
fg_time fg_member_collect(fg_member *member, const fg_clock *clock, fg_time replayed, fg_time now);
/* Gives the node all that happens from `start` to `end`, in order, each at its own time. */
void fg_member_replay(fg_member *member, fg_time start, fg_time end);
/* Sends the frames that are due. Returns whether the node should be told of any. */
bool fg_member_emit(fg_member *member, fg_time now);
/* Tells the node that its frames had left by `now`. */
void fg_member_report(fg_member *member, fg_time now);

/* When a link next needs attention. The node's own deadline is not included. */
fg_time fg_member_next(const fg_member *member);
bool fg_member_is_stalled(const fg_member *member);
bool fg_member_is_empty(const fg_member *member);
