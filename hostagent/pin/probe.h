/* Finds the paths to a host, and which UDP source ports take each, by traceroute.
 *
 * It needs only libc and no privilege, and keeps no state between calls, so threads may call it at
 * once. Its sockets close on exec, and before it returns. Requests and results hold no pointers. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define FG_PROBE_MAX_HOPS 8 /* a path through three tiers has five */
#define FG_PROBE_MAX_PORTS 2048
/* Ports are tried upward from here. A QP gets port P from the flow label P & FG_PROBE_LABEL_MASK.
 * Port 0xC000 is left out, since label 0 asks for a hash of the QP numbers. */
#define FG_PROBE_FIRST_PORT 0xC001
#define FG_PROBE_LABEL_MASK 0x3FFF

/* In the form of a RoCEv2 GID: IPv6, or IPv4 as ::ffff:a.b.c.d. All zeros means none or unknown. */
typedef struct {
    uint8_t bytes[16];
} fg_probe_address;

/* Only `destination` must be set. A zero elsewhere asks for the default. */
typedef struct {
    fg_probe_address destination;
    fg_probe_address source; /* by default the routing table chooses it, and the interface */
    uint32_t interface;      /* its index */
    uint32_t qp;             /* the destination QP in the probes, for switches that hash it */
    uint32_t timeout_ms;     /* for the whole call; 1000 by default */
    uint32_t max_probes;     /* 16384 by default */
    /* It tries `min_ports` (32), and then more, up to `max_ports` (FG_PROBE_MAX_PORTS), until
     * it is unlikely to have missed a path. */
    uint16_t min_ports, max_ports;
    uint8_t hop_count; /* that of an earlier result, which saves measuring it again */
    uint8_t traffic_class;
} fg_probe_request;

enum fg_probe_status {
    FG_PROBE_OK,          /* there is at least one path */
    FG_PROBE_SILENT,      /* too few switches answered to tell paths apart */
    FG_PROBE_UNREACHABLE, /* the router `refused_by` has no way to the destination */
    FG_PROBE_FAILED,      /* a system call failed, with the errno in `error` */
};

typedef struct {
    /* The sender's own switch comes first. The switches of a hop that never answer are all zeros,
     * and so count as one. */
    fg_probe_address hops[FG_PROBE_MAX_HOPS];
    uint16_t first_port, port_count; /* its part of the result's `ports`; at least one */
} fg_probe_path;

enum fg_port_outcome {
    FG_PORT_MAPPED,  /* it belongs to a path */
    FG_PORT_UNKNOWN, /* time ran out before every hop had answered */
    FG_PORT_LOST,    /* its probes never reach the last hop, though those of other ports do */
};

typedef struct {
    uint16_t number;
    uint8_t outcome; /* an fg_port_outcome */
    /* The rest have an entry, or a bit, for each hop. */
    uint8_t answered_first_try;
    uint8_t tries[FG_PROBE_MAX_HOPS];
    uint8_t ignored[FG_PROBE_MAX_HOPS]; /* tries that failed while the hop answered other ports */
    fg_probe_address hops[FG_PROBE_MAX_HOPS];
} fg_probe_port;

/* This is over half a megabyte, so keep it off the stack. */
typedef struct {
    int error;
    fg_probe_address source; /* the address that the probes came from */
    fg_probe_address refused_by;
    bool reached; /* the destination itself answered */
    bool enough;  /* so many ports were tried that a missed path is unlikely */
    uint8_t
        hop_count; /* up to the last router that answered; 0 if the destination is on our link */
    uint32_t probes, answers;
    uint16_t path_count, port_count;
    /* In order of their hops' addresses, so that the hosts of one leaf agree on the order. */
    fg_probe_path paths[FG_PROBE_MAX_PORTS];
    /* Those of each path in turn, lowest first, and then those that are not mapped. */
    fg_probe_port ports[FG_PROBE_MAX_PORTS];
} fg_probe_result;

/* Blocks for at most the timeout. Where switches answer every probe, it takes a few round trips. */
enum fg_probe_status fg_probe_paths(const fg_probe_request *request, fg_probe_result *result);
/* The reason for a status, as a phrase such as "probes could not be sent". */
const char *fg_probe_status_text(enum fg_probe_status status);
