/* The switch's state. Plug-ins can use the fields outside FG_PRIVATE. */
#pragma once
#include "native/packet/hooks.h"
#include "native/packet/pfc.h"
#include "native/packet/table.h"
#include "native/packet/timers.h"
#include "softswitch/core/load.h"
#include "softswitch/core/routes.h"
#include "softswitch/core/tag.h"

/* A queue's index is its class plus its priority. */
enum fg_class {
    FG_CLASS_CONTROL = 0,                  /* ACKs, CNPs and what switches make: served first */
    FG_CLASS_DATA = FG_PRIORITIES,         /* RoCEv2 data, and ACKs that may not pass it */
    FG_CLASS_ORDINARY = 2 * FG_PRIORITIES, /* all other IP, which is never lossless */
    FG_QUEUES = 3 * FG_PRIORITIES,
};

/* As a packet's ingress, this means that no ingress port accounts for the packet. */
#define FG_NO_INGRESS FG_MAX_PORTS

enum {
    /* As a packet's ingress, this means that it is in the control reserve, not the shared
     * buffer. */
    FG_CONTROL_RESERVE = FG_NO_INGRESS + 1,
    /* Each control queue may hold this many packets outside the shared buffer. */
    FG_CONTROL_RESERVE_PACKETS = 4096,
};

/* The buffer that one priority of an ingress port is using, which decides when to pause it. */
typedef struct {
    uint64_t total_bytes;
    uint64_t headroom_bytes; /* the part of the total that is in the PFC headroom */
} fg_ingress_usage;

/* One port's state. The fields that every packet needs come first, to fit in two cache lines. */
typedef struct {
    struct {
        _Alignas(FG_CACHE_LINE) uint32_t backlogged; /* a bit for each queue that has packets */
        uint32_t arrival_count; /* counts the packets queued, to number them in order of arrival */
        /* The next four fields have a bit for each priority. */
        uint8_t paused;      /* the neighbour has paused us (XOFF received) */
        uint8_t pausing;     /* we have paused the neighbour (XOFF sent) */
        uint8_t pfc_pending; /* a PFC frame must still tell the neighbour of `pausing` */
        uint8_t in_storm;    /* the PFC watchdog is dropping its packets */

        uint8_t last_served; /* the queue that the round robin served last */
        bool faces_host;
        uint8_t path; /* its index among the ports that face switches, or FG_NO_PATH */
        /* Nanoseconds to send a byte; a link with no rate gets an assumed one. */
        double byte_time;
        fg_switch_port_stats stats;
        fg_time queue_changed_at;          /* when `stats.queued_bytes` last changed */
        double until_sample[FG_WEIGHINGS]; /* the weight that may pass before the next sample */
        fg_watch *watches;                 /* of flows that come in by this port */

        uint64_t held_bytes; /* the part of `stats.queued_bytes` that the balancer holds back */
        fg_time pause_refresh_at; /* when to repeat our pauses, so that they do not expire */
        fg_ingress_usage ingress_usage[FG_PRIORITIES];
        fg_queue queues[FG_QUEUES];
        fg_pauses pauses;
        /* When the neighbour's pause began or, during a storm, when it last sent one. */
        fg_time watchdog_since[FG_PRIORITIES];
        fg_load load;
        /* A histogram of the time spent at each queue depth, leaving out the time spent empty.
         * It lies apart from the port, so that an idle port's takes no memory. */
        uint64_t *queue_times;
    } FG_PRIVATE;
} fg_switch_port;

typedef struct fg_response_stream fg_response_stream;
typedef struct fg_switch_flow fg_switch_flow;

/* A packet on its way through the switch. */
typedef struct fg_transit {
    fg_packet *packet;
    const fg_listing *destination; /* the host that the packet is addressed to */
    const fg_group *group;         /* the next hops toward it; at least one is usable */
    fg_time now;
    uint16_t ingress; /* FG_NO_INGRESS if the switch has made the packet */
    bool from_host;
    fg_tag tag;
    struct {
        uint64_t hash; /* of the 5-tuple and the salt */
        /* For an ACK or a READ response, if the switch follows its QP. */
        fg_response_stream *stream;
        /* If not NULL, the port that keeps a READ response in order. */
        const uint16_t *required_port;
        /* If not NULL, the flow in which the balancer holds the packet. */
        fg_switch_flow *holding_flow;
    } FG_PRIVATE;
} fg_transit;

/* An entry of the flowlet table. */
typedef struct {
    fg_time last_packet_at;
    /* Identifies the 5-tuple that began the flowlet, to detect collisions. */
    uint32_t owner_hash;
    uint16_t port;
    bool valid; /* false until a packet has used the entry */
} fg_flowlet;

typedef struct fg_balancer fg_balancer;
typedef struct fg_lightning fg_lightning;

struct fg_switch {
    fg_node node; /* for FG_PARAMETER and FG_COUNTER */
    struct {
        fg_address ipv4, ipv6;   /* the sources of its ICMP errors */
        fg_time icmp_paid_until; /* when its rate limit will have caught up with those sent */

        fg_switch_config config;
        const fg_balancer *balancer;
        fg_lightning *lightning; /* NULL unless it is on */

        const fg_directory *directory;
        fg_routes routes;
        fg_table exact_flowlets;
        fg_flowlet *hashed_flowlets; /* NULL while the exact table is in use */
        uint32_t hashed_count;
        fg_table response_streams; /* of fg_response_stream */
        fg_table balancer_flows;   /* of fg_switch_flow */
        fg_timers balancer_timers;
        uint64_t balancer_held_packets;
        fg_time now;    /* the time of the driver's latest call, for code that is not given one */
        bool has_reads; /* the switch has seen a READ response */

        uint16_t number;        /* identifies the switch in the fabric */
        uint64_t hash_salt;     /* the ECMP hash seed in use */
        uint64_t own_hash_salt; /* the one to use unless the switches share a seed */
        uint64_t random;        /* the random state for ECN marks and Lightning */
        uint64_t shared_bytes;  /* bytes in the shared buffer, not counting headroom */
        fg_switch_stats stats;
        uint64_t *queue_times; /* the storage of all the ports' histograms */
        fg_sampler *samplers;  /* NULL in a daemon */
        fg_hop_log *hops;      /* NULL in virtual time */
    } FG_PRIVATE;
    void *balancer_state;
    /* Balancers have their own random state, so that one more ECN mark does not change every
     * later path. */
    uint64_t path_random;
    fg_switch_port ports[];
};
