/* The virtual-time driver: a conservative parallel discrete-event simulator.
 *
 * No node can affect another sooner than the delay of the link between them. The shortest such
 * delay is the *lookahead*. Time advances in *windows* that the lookahead bounds, and each node
 * runs through a whole window at once, on any thread and with its state in the cache.
 *
 * Nodes joined by links with almost no delay, such as a host and its agent, run together as a
 * *group*. A frame for another group goes into a *mailbox*, which that group reads in its next
 * window.
 *
 * A Clos network is a bipartite graph: every link joins two *partitions*, such as the leaves and
 * everything else. The partitions take turns, and each runs from one lookahead behind the other
 * to one ahead, which makes windows twice as long. In any other network all groups are in one
 * partition.
 *
 * A node's events have a fixed order (wheel.h), and each link has its own random numbers. So a
 * result does not depend on where windows end, on how nodes are grouped, or on which thread runs
 * a group.
 *
 *   sim.c          creates and frees the state
 *   groups.c       sorts the nodes into groups and partitions
 *   windows.c      the main loop: chooses each window, and shares its groups among the threads
 *   worker.c       runs one group through one window
 *   warm.c         fetches the state of the groups that run next
 *   wheel.h        the event queue
 *   thread_pool.c  the threads */
#pragma once
#include "native/drivers/driver.h"
#include "native/drivers/sim/thread_pool.h"
#include "native/drivers/sim/wheel.h"

#define FG_NO_INDEX UINT32_MAX

/* A port's end of a link. */
typedef struct {
    _Alignas(FG_CACHE_LINE) uint32_t peer; /* FG_NO_INDEX if the port is not connected */
    uint32_t peer_group;
    uint16_t peer_port;
    /* When the last frame sent will arrive; no later one may overtake it. */
    fg_time last_arrival;
    uint64_t random;
    fg_queue in_flight; /* frames that reach this port in a later window, each at its `time` */
} fg_link_end;

/* A node, with what the simulator keeps about it. */
typedef struct fg_sim_node {
    _Alignas(FG_CACHE_LINE) fg_node *node;
    fg_link_end *link_ends;
    struct fg_sim_node *next; /* the next node in its group */
    /* Links the nodes that have just been handed a frame over a link with no delay, and may have
     * something to send. */
    struct fg_sim_node *next_needing_service;
    fg_time wakes_at; /* the time of its pending deadline event */
    uint32_t index;
    uint16_t port_count;
    bool needs_service;
    struct {
        uint64_t busy;          /* has more to send, and waits for its link */
        uint64_t has_in_flight; /* frames that arrive in a later window */
    } ports[FG_PORT_WORDS];     /* each mask has a bit for each port */
    uint32_t group;
} fg_sim_node;

typedef struct {
    fg_sim_node *first;
    const fg_sim_node *second; /* or NULL; it is here to be fetched along with the first */
    fg_time due;               /* its next event, not counting those in mailboxes */
    unsigned partition;
} fg_node_group;

/* A thread's state. */
typedef struct {
    /* The next group to run in its share of `active`; other threads may claim it too. */
    _Alignas(2 * FG_CACHE_LINE) atomic_uint claimed;
    unsigned share_end;
    /* The frames that it has sent, by destination group. With one partition, one set is read
     * while the other fills. */
    fg_events *mailboxes[2];

    _Alignas(2 * FG_CACHE_LINE) fg_sim *sim;
    fg_pool *pool;
    fg_sim_node *sim_nodes, *needs_service;
    fg_events *outbox;
    uint32_t group;   /* the group that it is running */
    fg_time now, end; /* `end` is just past the window */
    /* The earliest event that this group has deferred to a later window. */
    fg_time group_due;
    fg_time mail_due; /* the first arrival in the outbox */
    fg_time latest;   /* the time of the latest event that it has handled */
    uint64_t events;
    bool out_of_memory;
    fg_wheel wheel;
} fg_worker;

struct fg_sim {
    fg_sim_node *sim_nodes;
    fg_node_group *groups;
    fg_worker *workers;
    /* A union-find forest: for each node, an earlier one in its group, or itself. */
    uint32_t *parents;
    uint32_t *active; /* the groups that run in this window */
    uint32_t node_count, group_count, worker_count;
    unsigned partition_count; /* 1 or 2 */
    unsigned turn;            /* the partition that runs next */
    unsigned unread_mailbox;  /* which of the workers' two sets of mailboxes is to be read */
    bool rewired;             /* links were added since the groups were made */
    fg_time now;
    fg_time lookahead;      /* no link between groups delivers sooner */
    uint64_t window_events; /* a moving average of the events in a window */
    fg_thread_pool thread_pool;
};

/* groups.c. Brings the groups, the partitions and the lookahead up to date with links and taps. */
void fg_groups_update(fg_sim *sim);

/* warm.c. Starts to fetch the state of these groups, which are to run in this order. The caller has
 * claimed the first. */
void fg_groups_warm(const fg_sim *sim, const uint32_t *groups, unsigned count);

/* worker.c */
/* Prepares the worker for the window from `start` to just before `end`. */
void fg_worker_begin_window(fg_worker *worker, fg_time start, fg_time end);
void fg_worker_read_mail(fg_worker *worker, uint32_t group);
void fg_worker_run(fg_worker *worker, uint32_t group);
/* Whether a change between runs has given the node a packet to send or an earlier deadline. */
bool fg_sim_node_has_new_work(const fg_sim_node *sim_node);
