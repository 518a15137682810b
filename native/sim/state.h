/* The virtual-time driver.
 *
 * No node can affect another sooner than the link between them delivers. So time goes by in
 * *windows* that this delay bounds, and each node runs through a whole window at once, with its
 * state in the cache and on any thread. Nodes on links with next to no delay, such as a host and
 * its agent, run together as a *group*. A frame for another group is *mail*, which is read in the
 * next window.
 *
 * In a Clos network every link joins two *teams* of groups, such as the leaves and all the rest.
 * These take turns, and each runs from one delay behind the other to one ahead, so windows are
 * twice as long. In other networks all groups are one team.
 *
 * A node's events have one order (wheel.h), and each link has its own random numbers. So a result
 * does not depend on where windows end, on which nodes are grouped, or on who runs a group.
 *
 *   sim.c      makes and frees the state
 *   groups.c   sorts the nodes into groups and teams
 *   windows.c  chooses the windows, and shares out their groups
 *   worker.c   runs a group through a window
 *   crew.c     the threads */
#pragma once
#include "core/driver.h"
#include "sim/crew.h"
#include "sim/wheel.h"

#define FG_NOBODY UINT32_MAX

/* A port's end of a link. */
typedef struct {
    _Alignas(FG_CACHE_LINE) uint32_t peer; /* FG_NOBODY if the port is not connected */
    uint32_t peer_group;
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
    uint32_t index;
    uint16_t port_count;
    bool unattended;
    struct {
        uint64_t busy;       /* has more to send, and waits for its link */
        uint64_t has_coming; /* frames that arrive in a later window */
    } ports[FG_PORT_WORDS];  /* a bit for each */
    uint32_t group;
} fg_member;

typedef struct {
    fg_member *first;
    fg_time due; /* nothing happens in it before this, but for its mail */
    unsigned team;
} fg_node_group;

/* A thread's state. */
typedef struct {
    _Alignas(2 * FG_CACHE_LINE) atomic_uint claimed; /* its share of `active` goes on from here */
    unsigned share_end;
    fg_events
        *boxes[2]; /* its mail for each group; with one team, one is read as the other fills */

    _Alignas(2 * FG_CACHE_LINE) fg_sim *sim;
    fg_pool *pool;
    fg_member *members, *unattended;
    fg_events *outbox;
    uint32_t group;    /* that it is running */
    fg_time now, end;  /* `end` is just past the window */
    fg_time group_due; /* the first that the present group has put off to a later window */
    fg_time mail_due;  /* the first arrival in the outbox */
    fg_time latest;    /* event that it has handled */
    uint64_t events;
    bool out_of_memory;
    fg_wheel wheel;
} fg_worker;

struct fg_sim {
    fg_member *members;
    fg_node_group *groups;
    fg_worker *workers;
    uint32_t *leaders; /* for each member: an earlier one in its group, or itself */
    uint32_t *active;  /* the groups that run in this window */
    uint32_t member_count, group_count, worker_count;
    unsigned teams, turn;
    unsigned unread; /* which of the workers' boxes */
    bool rewired;
    fg_time now;
    fg_time lookahead; /* no link between groups delivers sooner */
    uint64_t window_events;
    fg_crew crew;
};

/* groups.c. Brings the groups, the teams and the lookahead up to date with links and taps. */
void fg_groups_review(fg_sim *sim);

/* worker.c */
/* Makes the window from `start` to just before `end` the worker's. */
void fg_worker_open(fg_worker *worker, fg_time start, fg_time end);
void fg_worker_read_mail(fg_worker *worker, uint32_t group);
void fg_worker_run(fg_worker *worker, uint32_t group);
/* Whether it has asked for anything since it last ran. */
bool fg_member_has_news(const fg_member *member);
