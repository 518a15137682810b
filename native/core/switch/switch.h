/* The switch's state, shared by its parts:
 *
 *   switch.c     the node, and its settings
 *   forward.c    a packet's way from ingress to a queue
 *   routes.c     the ports that lead to an address
 *   flowlets.c   when a flow may change port; balancers/ say to which
 *   balancer.h   their hooks, and what they can ask of the switch
 *   responses.h  the order of a QP's ACKs and READ responses
 *   buffer.c     the shared buffer, and the pauses that the switch sends
 *   queues.c     scheduling and ECN
 *   pauses.c     the pauses that it obeys, and the watchdog
 *   neighbours.c ARP and neighbour discovery
 *   lightning.h  loss recovery without PFC
 *   report.c     what Python reads */
#pragma once
#include "core/node.h"
#include "core/pfc.h"
#include "core/switch/load.h"
#include "core/switch/routes.h"
#include "core/switch/tag.h"
#include "core/table.h"
#include "core/timers.h"

/* A queue's index is its class plus its priority. */
enum fg_class {
    FG_CLASS_CONTROL = 0,                  /* ACKs, CNPs and what switches make: served first */
    FG_CLASS_DATA = FG_PRIORITIES,         /* RoCEv2 data, and ACKs that may not pass it */
    FG_CLASS_ORDINARY = 2 * FG_PRIORITIES, /* all other IP, which is never lossless */
    FG_QUEUES = 3 * FG_PRIORITIES,
};

#define FG_NO_INGRESS FG_MAX_PORTS

enum {
    FG_RESERVED = FG_NO_INGRESS + 1, /* as a packet's ingress: it takes nothing from the buffer */
    FG_RESERVED_PACKETS = 4096,      /* at the start of each control queue */
};

/* The bytes that one priority of an ingress has in the switch. */
typedef struct {
    uint64_t held, in_headroom;
} fg_share;

/* What every packet needs is in the first cache line. */
typedef struct {
    _Alignas(FG_CACHE_LINE) uint32_t waiting; /* a bit for each queue that has packets */
    uint32_t arrivals;
    /* A bit for each priority */
    uint8_t paused;   /* by the neighbour */
    uint8_t pausing;  /* by this switch */
    uint8_t pfc_due;  /* the neighbour has yet to hear whether it is in `pausing` */
    uint8_t storming; /* the watchdog drops its packets */

    uint8_t last_served; /* of the queues that take turns */
    bool faces_host;
    uint8_t path;     /* its place among the ports that face switches, or FG_NO_PATH */
    double byte_time; /* the link's, or a stand-in if it has no rate */
    fg_switch_port_stats stats;
    fg_time queue_changed; /* when `stats.queued_bytes` last did */

    uint64_t held_bytes; /* of `stats.queued_bytes`, those that the balancer holds back */
    fg_time refresh_at;
    fg_share shares[FG_PRIORITIES];
    fg_queue queues[FG_QUEUES];
    fg_pauses pauses;
    fg_time
        watched_since[FG_PRIORITIES]; /* when its pause began, or in a storm was last asked for */
    fg_load load;
    uint64_t queue_times[FG_QUEUE_BUCKETS]; /* without the time for which the queue was empty */
} fg_switch_port;

typedef struct fg_response_stream fg_response_stream;
typedef struct fg_switch_flow fg_switch_flow;

/* A packet on its way through the switch. */
typedef struct {
    fg_packet *packet;
    const fg_listing *target;
    const fg_group *group; /* has at least one usable port */
    uint64_t hash;         /* of the 5-tuple and the salt */
    uint16_t ingress;      /* FG_NO_INGRESS if the switch has made the packet */
    bool from_host;
    fg_tag tag;
    fg_response_stream *stream; /* for an ACK or a READ response, if the switch follows its QP */
    const uint16_t *bound_to;   /* the port that it must take, if any */
    fg_switch_flow *held_in;    /* where the balancer wants it to wait, if anywhere */
    fg_time now;
} fg_transit;

typedef struct {
    fg_time seen;
    uint32_t owner; /* part of the hash of the 5-tuple that began the flowlet */
    uint16_t port;
    bool begun;
} fg_flowlet;

typedef struct fg_balancer fg_balancer;
typedef struct fg_lightning fg_lightning;

struct fg_switch {
    fg_node node;
    fg_switch_config config;
    const fg_balancer *balancer;
    void *balancer_state;
    fg_lightning *lightning; /* NULL unless it is on */

    const fg_directory *directory;
    fg_routes routes;
    fg_table exact_flowlets;
    fg_flowlet *hashed_flowlets; /* NULL while the exact table is in use */
    uint32_t hashed_count;
    fg_table streams;
    fg_table flows; /* the balancer's, as are the next two */
    fg_timers timers;
    uint64_t held_packets;
    fg_time now;    /* of the driver's latest call, for a change of settings to go by */
    bool has_reads; /* a READ response has come by */

    uint16_t number;
    uint64_t salt, own_salt, random;
    uint64_t path_random;  /* apart from ECN's, so that one mark more does not change every path */
    uint64_t shared_bytes; /* in use, not counting headroom */
    fg_switch_stats stats;
    fg_watch *watches;
    fg_switch_port ports[];
};

/* forward.c */
void fg_switch_prefetch(const fg_node *node, unsigned port, fg_packet *const *packets,
                        unsigned count);
void fg_switch_receive(fg_node *node, unsigned port, fg_packet *packet, fg_time now);
/* Routes a packet that the switch has made itself, at the priority of ACKs. */
void fg_switch_inject(fg_switch *sw, fg_packet *packet, fg_tag tag, fg_time now);
/* Sends a tag toward the packet's source, on a frame that has the form of a CNP and so needs no
 * parser of its own. False if the pool is empty. */
bool fg_switch_send_back(fg_switch *sw, const fg_transit *transit, uint16_t source_port,
                         uint32_t psn, unsigned dscp, fg_tag tag);

/* flowlets.c */
/* With no entries, the exact table takes over. */
bool fg_flowlets_resize(fg_switch *sw, uint32_t entries);
unsigned fg_flowlets_route(fg_switch *sw, const fg_transit *transit);
/* For a packet that is not balanced, but keeps its 5-tuple's flowlet alive. */
void fg_flowlets_refresh(fg_switch *sw, const fg_transit *transit);

/* report.c */
void fg_watches_note(fg_switch *sw, const fg_transit *transit, unsigned egress);

/* buffer.c. `index` is that of the packet's queue. A control packet seldom needs more than
 * the inline forms below. */
bool fg_buffer_charge_shared(fg_switch *sw, const fg_transit *transit, unsigned egress,
                             unsigned index);
void fg_buffer_discharge_shared(fg_switch *sw, const fg_packet *packet, unsigned egress,
                                unsigned index, fg_time now);

/* False if there is no room. */
static inline bool fg_buffer_charge(fg_switch *sw, const fg_transit *transit, unsigned egress,
                                    unsigned index)
{
    if (index >= FG_CLASS_DATA || sw->ports[egress].queues[index].packets >= FG_RESERVED_PACKETS)
        return fg_buffer_charge_shared(sw, transit, egress, index);
    transit->packet->ingress = FG_RESERVED;
    return true;
}

static inline void fg_buffer_discharge(fg_switch *sw, const fg_packet *packet, unsigned egress,
                                       unsigned index, fg_time now)
{
    if (packet->ingress != FG_RESERVED)
        fg_buffer_discharge_shared(sw, packet, egress, index, now);
}

/* For all priorities that the port is pausing. */
void fg_buffer_send_pauses(fg_switch *sw, unsigned ingress, fg_time now);

/* queues.c */
/* False if there is no room: the packet is then still the caller's. */
bool fg_queues_add(fg_switch *sw, const fg_transit *transit, unsigned egress, unsigned index);
/* For a packet that the buffer has been charged with. */
void fg_queues_push(fg_switch *sw, fg_packet *packet, unsigned egress, unsigned index,
                    fg_place stream);
fg_packet *fg_queues_transmit(fg_node *node, unsigned port, fg_time now);
void fg_queues_update_ready(fg_switch *sw, unsigned port);
/* Empties the port's queues of the priorities with a bit in `priorities`. */
void fg_queues_drop(fg_switch *sw, unsigned port, unsigned priorities, enum fg_drop reason,
                    fg_time now);

/* pauses.c */
void fg_pauses_obey(fg_switch *sw, unsigned port, const fg_packet *pfc, fg_time now);
/* Ends the pauses that have run out, and runs the watchdog. */
void fg_pauses_update(fg_switch *sw, unsigned port, fg_time now);
void fg_pauses_forget(fg_switch *sw, unsigned port, fg_time now);

/* neighbours.c. Turns a question about another host's address into its answer, if it is one. */
bool fg_neighbours_answer(const fg_switch *sw, unsigned port, fg_packet *packet);

static inline void fg_switch_wake(fg_switch *sw, fg_time at)
{
    sw->node.deadline = fg_min(sw->node.deadline, at);
}

static inline fg_key fg_tuple_and_qp_key(const fg_headers *headers)
{
    fg_key key = fg_tuple_key(headers);
    key.id |= fg_is_roce(headers) ? (uint64_t)headers->qp << 40 : 0;
    return key;
}

/* What tells flows apart, for the hash and for every table of paths. */
static inline fg_key fg_switch_key(const fg_switch *sw, const fg_headers *headers)
{
    return sw->config.hash_qp ? fg_tuple_and_qp_key(headers) : fg_tuple_key(headers);
}

static inline unsigned fg_hashed_port(const fg_transit *transit)
{
    return transit->group->ports[fg_scale(transit->hash, transit->group->count)];
}

static inline uint64_t fg_queued_bytes(const fg_switch_port *port)
{
    return port->stats.queued_bytes;
}

static inline unsigned fg_switch_priority(const fg_switch *sw, const fg_packet *packet)
{
    bool data = packet->headers.kind == FG_KIND_DATA;
    return fg_priority_of(data ? &sw->config.data_priorities : &sw->config.other_priorities,
                          packet);
}
