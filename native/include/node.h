/* The interface between a node (agent, switch, endpoint) and whichever driver runs it.
 *
 * A node makes no system calls, reads no clock and allocates nothing per packet. It never calls
 * its driver either: it marks the ports that have something to send and sets its deadline, and
 * the driver looks at both after each call. `now` never goes back. */
#pragma once
#include "native/include/algorithm.h"

#define FG_MAX_PORTS 512
#define FG_PORT_WORDS 8
#define FG_TICK_BITS 30 /* link timing is kept in ticks of 2^-30 ns, so that rates are exact */

enum fg_drop {
    FG_DROP_QUEUE_FULL,   /* The buffer had no room for the packet. */
    FG_DROP_NO_ROUTE,     /* The switch had no route to the destination. */
    FG_DROP_LINK_DOWN,    /* The outgoing link had failed. */
    FG_DROP_MALFORMED,    /* The frame was truncated, or its length fields disagreed. */
    FG_DROP_FILTERED,     /* Lightning filtered the packet, or a NIC got one that is not RC. */
    FG_DROP_UNKNOWN_QP,   /* The NIC had no QP with that number. */
    FG_DROP_BAD_ICRC,     /* The NIC found a wrong ICRC. */
    FG_DROP_PFC_WATCHDOG, /* The packet's priority was in a PFC storm. */
    FG_DROP_SUPERSEDED,   /* The NIC timed out and resent a packet that the agent still held. */
    FG_DROP_REASONS,
};

/* Always: received + made = sent + consumed + held + drops. */
typedef struct {
    uint64_t received;               /* from its ports */
    uint64_t made;                   /* by the node itself */
    uint64_t sent;                   /* on its ports */
    uint64_t consumed;               /* meant for the node itself */
    uint64_t drops[FG_DROP_REASONS]; /* by reason */
} fg_counters;

/* One direction of a link. */
typedef struct {
    uint64_t rate; /* bits per second; 0 sets no limit */
    fg_time delay;
    double loss;
    bool down;
    bool cut_through; /* the far end gets a frame as it starts, so an in-line agent adds no time */
} fg_link;

/* Frames as records of a nanosecond pcap file. The owner empties it by resetting `used`. */
typedef struct {
    uint8_t *buffer;
    size_t size, used;
    fg_time origin; /* is added to each frame's time */
    uint64_t recorded;
    uint64_t missed; /* for want of room */
} fg_tap;

typedef struct {
    fg_link link;
    double byte_time;    /* nanoseconds */
    uint64_t byte_ticks; /* the same in 2^-FG_TICK_BITS ns, rounded down */
    uint64_t early;      /* by how many ticks the last frame ended before `free_at` */
    fg_time free_at;
    uint64_t packets, bytes;
    uint64_t lost; /* on the link, after they were sent */
    fg_tap *tap;
} fg_port;

typedef struct fg_node fg_node;
typedef struct fg_journal fg_journal;

typedef struct {
    /* Optional. These packets are about to come on the port, so their state is worth fetching. */
    void (*prefetch)(const fg_node *node, unsigned port, fg_packet *const *packets, unsigned count);
    /* Optional. The node is about to run, so what most packets need is worth fetching. */
    void (*warm)(const fg_node *node);
    /* Takes a parsed packet. */
    void (*receive)(fg_node *node, unsigned port, fg_packet *packet, fg_time now);
    /* Called when a ready port's link is free. Returns its next packet, or NULL if it has none. */
    fg_packet *(*transmit)(fg_node *node, unsigned port, fg_time now);
    /* Optional. Says that every packet which `transmit` has returned for the port is on the wire by
     * the time `left`. A driver that emulates the link knows this ahead of time. */
    void (*sent)(fg_node *node, unsigned port, fg_time left);
    /* Does the work that is due, and moves the deadline past `now`. */
    void (*advance)(fg_node *node, fg_time now);
    /* Optional. The port's link was set or has changed. */
    void (*link_changed)(fg_node *node, unsigned port, fg_time now);
    uint64_t (*held)(const fg_node *node);
    /* Frees what the node allocated, itself included, but not its packets: the pool owns them. */
    void (*destroy)(fg_node *node);
} fg_node_ops;

struct fg_node {
    const fg_node_ops *ops;
    fg_pool *pool;
    fg_port *ports;
    unsigned port_count;
    fg_time deadline;              /* when to call `advance`, or FG_NEVER */
    uint64_t ready[FG_PORT_WORDS]; /* a bit for each port that has something to send */
    fg_counters counters;
    fg_journal *journal; /* NULL unless a flow is being watched */
    fg_choice choice;    /* its policy, balancer or congestion control */
    uint64_t algorithm_counters[FG_MAX_COUNTERS];
    /* Describes the first invalid request of a hook, which the node ignored. A {} in the text
     * stands for `fault_value`. */
    const char *fault;
    int64_t fault_value;
};

void fg_node_free(fg_node *node);
void fg_node_set_link(fg_node *node, unsigned port, const fg_link *link, fg_time now);

/* For Python. Drivers in C use the inline forms in native/drivers/driver.h. */
void fg_node_put(fg_node *node, unsigned port, fg_packet *packet, fg_time now);
/* The port's next packet if its link is free, with `time` set to when it will have left. */
fg_packet *fg_node_take(fg_node *node, unsigned port, fg_time now);
