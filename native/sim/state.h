/* The virtual-time driver.
 *
 * No node can affect another sooner than the link between them delivers. So time goes by in
 * *windows* no longer than the shortest delay, and each node runs through a whole window at once
 * with its state in the cache. Nodes on links with next to no delay, such as a host and its agent,
 * run together as a *group*. A frame for another group is *mail*, which is read in the next window.
 *
 * A node's events have one order (wheel.h), and each link has its own random numbers. So a result
 * does not depend on where windows end, on which nodes are grouped, or on who runs a group.
 *
 *   sim.c     makes the groups, and chooses the windows
 *   worker.c  runs a group through a window */
#pragma once
#include "core/driver.h"
#include "flowgap/sim.h"
#include "sim/wheel.h"

#define FG_NOBODY UINT32_MAX

/* A port's end of a link. */
typedef struct {
    uint32_t peer, peer_group; /* FG_NOBODY if the port is not connected */
    uint16_t peer_port;
    fg_time last_due; /* of the frames that had to travel, which no later one may pass */
    uint64_t random;
    fg_queue coming; /* frames for this port in a later window, each with its `time` */
} fg_wire;

typedef struct fg_member {
    _Alignas(FG_CACHE_LINE) fg_node *node;
    fg_wire *wires;
    struct fg_member *next;            /* in its group */
    struct fg_member *next_unattended; /* among those that were handed a frame at this instant */
    fg_time wakes_at;
    uint32_t index, group;
    bool unattended;
    struct {
        uint64_t busy;      /* has more to send, and waits for its link */
        uint64_t expecting; /* has frames `coming` */
    } ports[FG_PORT_WORDS]; /* a bit for each */
} fg_member;

typedef struct {
    fg_member *first;
    fg_time due; /* nothing happens in it before this, but for its mail */
} fg_node_group;

typedef struct {
    fg_sim *sim;
    fg_member *members, *unattended;
    fg_time now, end;    /* of the window, which `end` is not part of */
    fg_time group_due;   /* the first that the present group has put off to a later window */
    fg_time mail_due;    /* the first arrival in the outbox */
    fg_time latest;      /* event that it has handled */
    fg_events *outbox;   /* for each group */
    fg_events *boxes[2]; /* one is the outbox, while the other is being read */
    uint64_t events;
    bool out_of_memory;
    fg_wheel wheel;
} fg_worker;

struct fg_sim {
    fg_member *members;
    fg_node_group *groups;
    fg_worker *workers;
    uint32_t *leaders; /* for each member: one in its group, and in the end the group's first */
    uint32_t member_count, group_count, worker_count;
    unsigned unread; /* which of the workers' boxes */
    bool rewired;
    fg_time now;
};

/* Makes the window from `start` to just before `end` the worker's, with an outbox. */
void fg_worker_open(fg_worker *worker, fg_time start, fg_time end, unsigned outbox);
/* Whether it has asked for anything since it last ran. */
bool fg_member_has_news(const fg_member *member);
void fg_worker_read_mail(fg_worker *worker, uint32_t group);
void fg_worker_run(fg_worker *worker, uint32_t group);
