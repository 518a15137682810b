/* What two agents tell each other, and what each keeps about the other.
 *
 * They use two reserved bits of the BTH, which the ICRC leaves out and NICs ignore. An agent that
 * resequences sets the first in its ACKs and in packets that ask for one. Only toward such an agent
 * is the second set, on a packet whose path the sender wants to hear of. The answers come several
 * to a *report*, which has a CNP's form and goes to QP 0. RoCE has no such QP, so a NIC drops one
 * that no agent took.
 *
 * A hole may be a loss or a slow path, and only the sender knows which path. So the receiver sends
 * a *query*, which is a report of another type, and the sender sends a *marker* with the missing
 * packet's source port and class. If that comes first, the packet is lost. A marker is an empty UC
 * SEND to the flow's QP: switches take it for the flow's data, and a reliable QP would drop it. */
#pragma once
#include "core/roce.h"
#include "core/table.h"

enum {
    FG_REPORT_ENTRIES = 8,
    FG_PARTNER_STATE_BYTES = 640,
    FG_SENT_LOG = 8192,
};

/* A packet came with this source port, so long after one that was sent later. */
typedef struct {
    uint16_t source_port;
    uint32_t lateness;
} fg_path_report;

/* The far end of a pair of addresses, ours first. */
typedef struct {
    fg_entry entry;
    bool resequences;
    bool has_lost; /* a hole in its packets was given up */
    uint16_t mtu;  /* the path MTU, or 0 until a packet has shown it */
    /* The longest that a hole in its packets stayed open, in this epoch and the one before. */
    fg_time spread, earlier_spread, epoch_ends;
    unsigned unreported;
    fg_path_report report[FG_REPORT_ENTRIES];
    _Alignas(8) uint8_t state[FG_PARTNER_STATE_BYTES]; /* the policy's; it starts as zeros */
} fg_partner;

typedef struct {
    uint32_t psn;
    uint16_t source_port, flow;
} fg_sent;

/* The last packets to leave, for markers. */
typedef struct {
    fg_sent *ring;
    uint64_t count;
} fg_sent_log;

typedef struct fg_agent fg_agent;

/* The entry of the host that a packet comes from, or goes to. NULL if the table is full. */
fg_partner *fg_partner_from(fg_agent *agent, const fg_headers *headers, fg_time now);
fg_partner *fg_partner_to(fg_agent *agent, const fg_headers *headers, fg_time now);

/* For a RoCEv2 packet that leaves for the fabric. */
void fg_partner_announce(fg_agent *agent, fg_packet *packet, fg_time now);
/* For one that comes from it. Clears the bits, and returns whether a report is wanted. */
bool fg_partner_listen(fg_agent *agent, fg_packet *packet, fg_time now);
void fg_partner_report(fg_agent *agent, fg_partner *partner, const fg_packet *packet,
                       fg_time lateness);
/* Asks about a PSN of the flow that this packet came in. */
void fg_partner_query(fg_agent *agent, const fg_packet *packet, uint32_t psn);
/* For a data packet that leaves with the port which its policy chose. */
void fg_partner_log_sent(fg_agent *agent, const fg_packet *packet);
void fg_partner_take_report(fg_agent *agent, fg_packet *report, fg_time now);
