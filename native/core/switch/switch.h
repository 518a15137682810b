/* The switch's state, shared by its parts:
 *
 *   switch.c     a packet's way from ingress to a queue
 *   routes.c     the ports that lead to an address
 *   flowlets.c   when a flow may change port; balancers/ say to which
 *   queues.c     the shared buffer, scheduling, ECN and PFC
 *   neighbours.c ARP and neighbour discovery
 *   lightning.h  loss recovery without PFC
 *   report.c     what Python reads */
#pragma once
#include "core/node.h"
#include "core/switch/load.h"
#include "core/switch/routes.h"
#include "core/switch/tag.h"
#include "core/table.h"

enum fg_class {
    FG_CLASS_CONTROL,  /* ACKs, CNPs and what switches make: first, and never paused */
    FG_CLASS_DATA,     /* the class that PFC pauses */
    FG_CLASS_ORDINARY, /* all other IP */
    FG_CLASSES,
};

typedef struct {
    /* As an egress */
    fg_queue queues[FG_CLASSES];
    fg_time paused_until; /* 0 once the pause is over */
    bool faces_host;
    bool ordinary_next; /* the two lower classes take turns */
    bool pfc_due;       /* the neighbour has yet to hear of `pausing` */
    uint8_t path;       /* its place among the ports that face switches, or FG_NO_PATH */

    /* As an ingress */
    bool pausing;
    uint64_t held, in_headroom;
    fg_time refresh_at;

    fg_switch_port_stats stats;
    double byte_time; /* the link's, or a stand-in if it has no rate */
    fg_load load;
} fg_switch_port;

/* A packet on its way through the switch. */
typedef struct {
    fg_packet *packet;
    const fg_listing *target;
    const fg_group *group; /* has at least one usable port */
    uint64_t hash;         /* of the 5-tuple, different at each switch */
    bool from_host;
    fg_tag tag;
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

    uint16_t number;
    uint64_t salt, random;
    uint64_t path_random;  /* apart from ECN's, so that one mark more does not change every path */
    uint64_t shared_bytes; /* in use, not counting headroom */
    fg_switch_stats stats;
    fg_watch *watches;
    fg_switch_port ports[];
};

/* switch.c. Routes a packet that the switch has made itself, at the priority of ACKs. */
void fg_switch_inject(fg_switch *sw, fg_packet *packet, fg_tag tag, fg_time now);

/* flowlets.c */
/* With no entries, the exact table takes over. */
bool fg_flowlets_resize(fg_switch *sw, uint32_t entries);
unsigned fg_flowlets_route(fg_switch *sw, const fg_transit *transit);
/* For a packet that is not balanced, but keeps its 5-tuple's flowlet alive. */
void fg_flowlets_refresh(fg_switch *sw, const fg_transit *transit);

/* report.c */
void fg_watches_note(fg_switch *sw, const fg_transit *transit, unsigned egress);

/* queues.c */
/* False if the packet was dropped. */
bool fg_queues_add_control(fg_switch *sw, unsigned egress, fg_packet *packet);
/* False if there is no room: the packet is then still the caller's. */
bool fg_queues_add(fg_switch *sw, unsigned ingress, unsigned egress, const fg_transit *transit);
fg_packet *fg_queues_transmit(fg_node *node, unsigned port, fg_time now);
void fg_queues_obey(fg_switch *sw, unsigned port, const fg_packet *pfc, fg_time now);
void fg_queues_advance(fg_node *node, fg_time now);
void fg_queues_flush(fg_switch *sw, unsigned port);

/* neighbours.c. Turns a question about another host's address into its answer, if it is one. */
bool fg_neighbours_answer(const fg_switch *sw, unsigned port, fg_packet *packet);

static inline unsigned fg_hashed_port(const fg_transit *transit)
{
    return transit->group->ports[fg_scale(transit->hash, transit->group->count)];
}

static inline uint64_t fg_queued_bytes(const fg_switch_port *port)
{
    return (uint64_t)port->queues[FG_CLASS_DATA].bytes + port->queues[FG_CLASS_ORDINARY].bytes;
}
