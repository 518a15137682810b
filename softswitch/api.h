/* The switch: routes by host address, balances over next hops and shares one buffer. */
#pragma once
#include "native/include/node.h"
#include "native/packet/counters.h"

/* An entry of the directory: one address of a host. */
typedef struct {
    fg_address address;
    uint32_t host;
    uint16_t leaf;  /* the number of the switch that the host is on */
    uint8_t mac[6]; /* all zeros if unknown */
} fg_listing;

/* Maps each address to its host. It never changes, so all switches of a fabric share one. */
typedef struct fg_directory fg_directory;

fg_directory *fg_directory_new(const fg_listing *listings, uint32_t count);
void fg_directory_free(fg_directory *directory);

#define FG_MAX_PATHS 4096

/* The shortest paths from a switch to a leaf. What is not known is 0. */
typedef struct {
    fg_time rtt; /* the propagation delay there and back, on the longest of them */
    uint16_t hops;
    /* How many path numbers source routing needs: the number of next hops, multiplied by the
     * largest `paths` among those next hops. It is at most FG_MAX_PATHS. */
    uint16_t paths;
} fg_reach;

/* softswitch/config.py has the settings that these are made from. */
typedef struct {
    fg_time timeout; /* a longer gap in a flow begins a new flowlet */
    /* The size of the hashed flowlet table; 0 gives each 5-tuple its own entry. */
    uint32_t flowlet_entries;
    uint32_t max_flows;    /* in each exact table; only the first configuration sets it */
    bool pin;              /* each flow keeps its first next hop */
    bool hash_qp;          /* RoCEv2's destination QP counts as part of the 5-tuple */
    bool shares_hash_seed; /* otherwise the switch draws its own */
    uint64_t hash_seed;

    uint64_t buffer;
    bool pfc, lightning;
    fg_priority_map data_priorities, other_priorities; /* of RoCEv2 data, and of all else */
    double pfc_alpha; /* pauses a priority of an ingress above this part of the free buffer */
    fg_time extra_headroom;
    /* A detection time of 0 turns the PFC watchdog off. */
    fg_time watchdog_detection, watchdog_restoration;

    uint64_t ecn_min, ecn_max;
    uint64_t ecn_rate; /* if not 0, those two hold at this rate and scale with each port's */
    double ecn_probability;
    fg_choice balancer;
} fg_switch_config;

#define FG_SWITCH_STATS(X)                                                                         \
    X(flowlets, FG_INTEGER, FG_TOTAL,                                                              \
      "Flowlets of data from the switch's own hosts, under any balancer.")                         \
    X(collisions, FG_INTEGER, FG_TOTAL,                                                            \
      "Packets that shared a flowlet entry with another 5-tuple.")                                 \
    X(table_full, FG_INTEGER, FG_TOTAL, "Packets that found no room for their flow's state.")      \
    X(ecn_marks, FG_INTEGER, FG_TOTAL, "Packets that this switch marked with ECN.")                \
    X(pfc_pauses, FG_INTEGER, FG_TOTAL, "PFC pauses begun. Refreshing one does not count.")        \
    X(pfc_storms, FG_INTEGER, FG_TOTAL, "PFC storms that the watchdog detected.")                  \
    X(pfc_storms_ended, FG_INTEGER, FG_TOTAL, "PFC storms that have ended.")                       \
    X(notices, FG_INTEGER, FG_TOTAL, "Lightning's notices of a dropped packet.")                   \
    X(probes, FG_INTEGER, FG_TOTAL, "Lightning's probes to learn a sender's QP.")                  \
    X(naks, FG_INTEGER, FG_TOTAL, "NAKs that Lightning sent to senders.")                          \
    X(answered, FG_INTEGER, FG_TOTAL, "ARP requests and neighbour solicitations answered.")        \
    X(ttl_expired, FG_INTEGER, FG_TOTAL, "Packets whose TTL ran out here, as traceroute's do.")    \
    X(not_flooded, FG_INTEGER, FG_TOTAL,                                                           \
      "Broadcasts and multicasts that were neither answered nor forwarded.")                       \
    X(buffered_bytes, FG_SIZE, FG_LEVEL, "The bytes in the buffer and the PFC headroom now.")      \
    X(peak_buffered_bytes, FG_SIZE, FG_GAUGE,                                                      \
      "The most bytes that the buffer and the PFC headroom have held.")
FG_COUNTERS(fg_switch_stats, FG_SWITCH_STATS);

#define FG_SWITCH_PORT_STATS(X)                                                                    \
    X(data_packets, FG_INTEGER, FG_TOTAL, "RoCEv2 data packets sent.")                             \
    X(data_bytes, FG_SIZE, FG_TOTAL, "Bytes of RoCEv2 data packets sent.")                         \
    X(queued_bytes, FG_SIZE, FG_LEVEL, "The bytes that wait to leave by the port.")                \
    X(ecn_marks, FG_INTEGER, FG_TOTAL, "Packets that were marked as they left by the port.")       \
    X(drops, FG_INTEGER, FG_TOTAL, "Packets that were dropped on their way to leave by the port.") \
    X(pfc_pauses, FG_INTEGER, FG_TOTAL, "PFC pauses begun toward the neighbour.")                  \
    X(paused_ns, FG_INTEGER, FG_TOTAL,                                                             \
      "Nanoseconds for which the neighbour had paused some priority.")
FG_COUNTERS(fg_switch_port_stats, FG_SWITCH_PORT_STATS);

/* The histogram of a port's queued bytes (native/packet/histogram.h). */
#define FG_QUEUE_BITS 3
#define FG_QUEUE_BUCKETS 304

/* Data packets of one flow that took one port, with no gap over the timeout. */
typedef struct {
    fg_time start, end;
    uint32_t port, packets;
} fg_burst;

#define FG_WATCHED_BURSTS 512

/* A log of the first bursts of one flow, for drawing its flowlets. */
typedef struct fg_watch {
    fg_address dst;
    uint32_t qp;
    uint32_t count;
    struct fg_watch *next;
    fg_burst bursts[FG_WATCHED_BURSTS];
} fg_watch;

/* The port by which a data packet of one of the switch's own hosts left. */
typedef struct {
    fg_address dst;
    uint32_t qp;
    uint16_t ingress, egress;
} fg_logged_hop;

#define FG_LOGGED_HOPS 4096

typedef struct {
    uint64_t count;
    fg_logged_hop ring[FG_LOGGED_HOPS];
} fg_hop_log;

/* A data packet that came to an egress port. `host` is its destination, in the directory. */
typedef struct {
    fg_time time;
    uint32_t qp;
    uint16_t host, ingress;
} fg_sample;

/* What a packet's chance of being sampled is in proportion to. */
enum fg_weighing {
    FG_BY_BYTES,   /* its length */
    FG_BY_WAITING, /* its length times the bytes that are queued ahead of it */
    FG_WEIGHINGS,
};

#define FG_SAMPLES 128

/* A port's samples in order of time, each of which stands for the weight `span`. */
typedef struct {
    double span;
    double point; /* the total weight at which the next sample is taken */
    uint64_t random;
    uint32_t count;
    fg_sample samples[FG_SAMPLES];
} fg_sampler;

typedef struct fg_switch fg_switch;

/* The directory outlives the switch. Configure it and set its routes before the first packet. */
fg_switch *fg_switch_new(fg_pool *pool, const fg_directory *directory, uint16_t number,
                         const bool *faces_host, unsigned port_count, uint64_t seed);
/* Sets the source of its ICMP errors, for that address's version of IP. */
void fg_switch_set_address(fg_switch *sw, const fg_address *address);
/* These two may be called during a run. They return false if memory ran out. */
bool fg_switch_configure(fg_switch *sw, const fg_switch_config *config);
/* Host `h` is reached by group `group_of[h]`. Group `g` is the next `sizes[g]` of `ports`.
 * `reach` is NULL, or has an entry for each number up to the highest of a leaf. */
bool fg_switch_set_routes(fg_switch *sw, const uint32_t *group_of, const uint16_t *sizes,
                          uint32_t group_count, const uint16_t *ports, const fg_reach *reach);

/* The port by which ECMP would send RoCEv2 of this 5-tuple now, or -1 if there is no route. */
int fg_switch_hashed_port(const fg_switch *sw, const fg_address *src, const fg_address *dst,
                          uint16_t source_port);

/* Starts to log the bursts of a flow that comes in by this port. The caller owns `watch`, and it
 * must outlive the switch. */
void fg_switch_watch(fg_switch *sw, unsigned ingress, fg_watch *watch);
/* Likewise for samples of all data. Each port has FG_WEIGHINGS samplers, which start as zeros. */
void fg_switch_sample(fg_switch *sw, fg_sampler *samplers);
/* Likewise for the latest hops of all flows. */
void fg_switch_log_hops(fg_switch *sw, fg_hop_log *log);

fg_switch_stats fg_switch_read_stats(const fg_switch *sw);
/* These three count time up to `now`, or to the port's last change if that is later. */
fg_switch_port_stats fg_switch_read_port(const fg_switch *sw, unsigned port, fg_time now);
/* Reads every port of each of these switches in turn. */
void fg_switch_read_ports(fg_switch *const *switches, unsigned count, fg_time now,
                          fg_switch_port_stats *stats);
/* Fills FG_QUEUE_BUCKETS of `times` with how long the port's queued bytes were in each. */
void fg_switch_read_queue(const fg_switch *sw, unsigned port, fg_time now, uint64_t *times);
