/* The endpoint's state, and what its parts call in each other.
 *
 * A run has millions of QPs but few busy ones. So a QP is only an address and a responder's
 * counters, and borrows a *sender* (pacing, its turn, the requester's progress) while it has
 * something to send. Whatever changes a sender ends with fg_sender_review, which alone decides
 * whether it queues for the link, sleeps on its one timer or is given back.
 *
 *   endpoint.c   the node: the link, PFC, deadlines
 *   intake.c     checks what comes, and hands it to its QP
 *   sender.c     a sender's life, and the limits that its congestion control sets
 *   requester.c  posts a stream's messages, sends them and times out
 *   completer.c  takes the answers to them: ACKs, NAKs and READ responses
 *   responder.c  receives and acknowledges, and answers READs
 *   feedback.c   what the congestion control learns from answers
 *   tasks.c      what messages wait for
 *   wire.c       builds and checks packets */
#pragma once
#include "core/bond.h"
#include "core/endpoint/congestion.h"
#include "core/endpoint/scheduler.h"
#include "core/endpoint/slab.h"
#include "core/endpoint/tasks.h"
#include "core/marks.h"
#include "core/node.h"
#include "core/pfc.h"
#include "core/probes.h"
#include "core/timers.h"
#include "core/util.h"

enum {
    FG_MAX_READS = 16,  /* outstanding per QP, as on ConnectX NICs */
    FG_MAX_ANNEXES = 4, /* of a sender */
    FG_PSN_HALF = 1 << 23,
    FG_REPLY_PRIORITY = 6,
};

/* Packets are numbered from 0 through the whole stream, so only the wire sees PSNs wrap. */
typedef struct {
    const fg_stream *stream; /* NULL if there is none, or it has finished */
    fg_stream_result *result;
    uint64_t posted, count; /* messages; `count` shrinks to `posted` at the stream's stop */
    uint64_t acked, next, highest;
    uint64_t asked;        /* just past the last packet that asked for an answer */
    uint64_t repair, lost; /* selective: the packets between these are resent, unless marked */
    fg_time wake_at;       /* to post a message, or to time out */
    fg_time owed_from;     /* the retransmission timer's start, or FG_NEVER */
    fg_time silence;       /* the length of all timeouts since the last progress */
    fg_time reread_at;     /* the earliest that a gap in READ responses is acted on again */
    uint64_t timed;        /* selective: just past the packet whose round trip is timed, or 0 */
    fg_time timed_from, rtt;
    uint32_t packets_per_message, window;
    uint32_t reads;  /* the READs among the stream's turns, as bit 2 * turn + 1 */
    uint8_t backoff; /* selective: timeouts since a round trip was last timed */
    bool selective;
    fg_marks *arrived; /* only if selective */
} fg_requester;

/* An ACK or a NAK. */
typedef struct {
    uint32_t psn, msn;
    uint8_t syndrome; /* 0 if there is none */
} fg_answer;

typedef struct {
    uint32_t psn, bytes; /* of what is still to send */
    bool begun, repeated;
    fg_answer then; /* to later requests, which must not overtake it */
} fg_read;

/* Under `acks_each`, the READ responses that await receipts. */
typedef struct {
    uint32_t in_flight;
    uint32_t last; /* PSN sent */
    uint32_t size; /* what each counts as in the window */
    fg_probes *probes;
} fg_responses;

typedef struct fg_sender {
    fg_turn turn;
    struct fg_qp *qp;
    fg_timer timer;
    fg_time send_at; /* pacing */
    fg_time sent_at;
    uint32_t sent_bytes; /* the packet that `send_at` waits out, if the rate may yet change that */
    uint64_t window;     /* the least of the congestion control's, in bytes; 0 if it has none */
    fg_congestion congestion;
    bool serves_reads; /* and is kept, so that its rate is not forgotten between them */
    bool stopped;      /* by an agent that is part of the NIC */
    uint32_t read_count;
    fg_requester requester;
    fg_read *reads; /* only if it `serves_reads`, as are the probes of `responses` */
    /* The rest is only for a congestion control that reads ACKs; without one `probes` is NULL. */
    fg_time rtt, echo_at;
    uint64_t round_left; /* bytes */
    fg_telemetry echo;   /* the latest */
    fg_probes *probes;
    fg_responses responses;
} fg_sender;

/* A large part that few senders need, and so is not in fg_sender itself. */
typedef union {
    fg_marks arrived;
    fg_read reads[FG_MAX_READS];
    fg_probes probes;
} fg_annex;

/* What a selective responder has beyond the packet that it expects. */
typedef struct {
    uint32_t packets;
    fg_marks arrived, ends_message;
} fg_early;

typedef struct fg_qp {
    fg_connection connection;
    uint32_t expected;      /* PSN */
    uint32_t furthest[2];   /* PSN that has come: of requests, and of READ responses */
    bool marked;            /* under `acks_each`: the latest request met an ECN mark */
    uint8_t port;           /* that it sends on */
    uint64_t messages;      /* received */
    fg_time nak_at, cnp_at; /* the earliest for the next of each */
    fg_sender *sender;
    fg_early *early;
    fg_timer ack_timer; /* set while an ACK is held back */
} fg_qp;

/* What waits to leave by one port. */
typedef struct {
    /* ACKs, NAKs and CNPs, which go before all data. `in_band` has the ACKs and NAKs of QPs that
     * answer READs: to stay in order with the responses, they have the priority of data. */
    fg_queue replies, in_band;
    fg_scheduler scheduler;
    fg_pauses pauses;
} fg_egress;

struct fg_endpoint {
    fg_node node;
    fg_endpoint_settings settings;
    const fg_congestion_control *cc;
    fg_time cnp_interval;
    fg_time round_trip; /* the fabric's longest when idle, with the longest that an ACK is held */
    bool acks_each, rate_window; /* for the congestion control's sake, or the settings' */
    fg_endpoint_plan plan;
    fg_endpoint_stats stats;
    fg_qp *qps;
    fg_telemetry *echoes; /* with telemetry: what each QP's next ACK carries, or else zeros */
    fg_time origin;
    uint32_t started;      /* streams */
    fg_time start_at;      /* of the next */
    fg_time starved_until; /* the pool was empty */
    uint64_t line_rate;    /* of its fastest port */
    uint64_t random;
    fg_egress egress[FG_BOND_LINKS];
    fg_timers timers, ack_timers;
    fg_tasks tasks;
    fg_slab senders, annexes, earlies;
    uint64_t reordering[FG_REORDERING_BUCKETS];
};

static inline fg_scheduler *fg_scheduler_of(fg_endpoint *endpoint, const fg_sender *sender)
{
    return &endpoint->egress[sender->qp->port].scheduler;
}

static inline bool fg_answers_reads(const fg_qp *qp)
{
    return qp->connection.mixed || (qp->sender && qp->sender->serves_reads);
}

/* What a packet of the stream counts as in a congestion window. */
static inline uint64_t fg_mean_payload(const fg_requester *requester)
{
    return fg_packets_for(requester->stream->size, requester->packets_per_message);
}

/* Whether to complain of a gap, again or for the first time. Progress sets `earliest` to 0. */
static inline bool fg_nak_is_due(fg_time *earliest, const fg_endpoint_settings *settings,
                                 fg_time now)
{
    if (now < *earliest)
        return false;
    *earliest = settings->nak_interval ? now + settings->nak_interval : FG_NEVER;
    return true;
}

void fg_intake_prefetch(const fg_node *node, unsigned port, fg_packet *const *packets,
                        unsigned count);
/* Returns why the packet is dropped, or FG_DROP_REASONS if it was of use. */
enum fg_drop fg_intake(fg_endpoint *endpoint, const fg_packet *packet, fg_time now);

/* The QP's sender, new if it has none. */
fg_sender *fg_sender_of(fg_endpoint *endpoint, fg_qp *qp, fg_time now);
void fg_sender_review(fg_endpoint *endpoint, fg_sender *sender, fg_time now);
void fg_sender_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet, fg_time now);
/* A QP that goes again is paced as if its last packet had left now. */
void fg_sender_set_stopped(fg_endpoint *endpoint, fg_sender *sender, bool stopped, fg_time now);
/* Tells the congestion control of an event, if it has the hook. */
void fg_sender_tell(fg_endpoint *endpoint, fg_sender *sender, fg_congestion_hook *hook,
                    fg_time now);
void fg_sender_run_timers(fg_endpoint *endpoint, fg_sender *sender, fg_time now);

/* A data packet whose lengths add up. */
typedef struct {
    const fg_packet *packet;
    const uint8_t *extension, *payload;
    uint32_t payload_bytes;
} fg_arrival;

void fg_requester_start(fg_endpoint *endpoint, uint32_t stream, fg_time now);
/* Posts the messages that may be, times out if it is due, and ends the stream when it is over. */
void fg_requester_advance(fg_endpoint *endpoint, fg_sender *sender, fg_time now);
/* The packets of WRITEs and SENDs that await an ACK. */
uint64_t fg_requester_in_flight(const fg_requester *requester);
bool fg_requester_has_packet(const fg_sender *sender);
/* This and fg_responder_transmit return the payload's size. */
uint32_t fg_requester_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet,
                               fg_time now);

void fg_completer_take_ack(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *packet,
                           fg_time now);
void fg_completer_take_response(fg_endpoint *endpoint, fg_sender *sender, const fg_arrival *arrival,
                                fg_time now);

void fg_responder_take(fg_endpoint *endpoint, fg_qp *qp, const fg_arrival *arrival, fg_time now);
uint32_t fg_responder_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet,
                               fg_time now);
/* Sends the ACK that the QP holds back, if any. */
void fg_responder_hurry_ack(fg_endpoint *endpoint, fg_qp *qp);
void fg_responder_send_delayed_acks(fg_endpoint *endpoint, fg_time now);

/* One packet of a message, or of the response to a READ. */
typedef struct {
    uint8_t opcode;
    bool ack_request, resent;
    uint32_t psn, payload_bytes;
    uint32_t offset, remaining; /* of the message, from this packet on: for a RETH */
} fg_piece;

/* For a request that has come, before it is taken. */
void fg_feedback_note(fg_endpoint *endpoint, fg_qp *qp, const fg_packet *packet);
/* For a READ response that has been taken. */
void fg_feedback_give_receipt(fg_endpoint *endpoint, const fg_qp *qp, const fg_packet *response);
/* This packet is leaving, and will be answered. */
void fg_feedback_time(const fg_endpoint *endpoint, const fg_sender *sender, fg_probes *probes,
                      uint32_t psn, fg_time now);
/* `answer` has acknowledged so many more of the requester's packets. */
void fg_feedback_acknowledged(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *answer,
                              uint64_t packets, fg_time now);
/* A READ response is leaving, and will draw a receipt. */
void fg_feedback_responded(fg_endpoint *endpoint, fg_sender *sender, uint32_t psn, fg_time now);
void fg_feedback_take_receipt(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *receipt,
                              fg_time now);

void fg_wire_build(fg_endpoint *endpoint, const fg_qp *qp, fg_packet *packet,
                   const fg_piece *piece);
/* These three queue a packet. */
void fg_wire_acknowledge(fg_endpoint *endpoint, const fg_qp *qp, fg_answer answer);
void fg_wire_notify(fg_endpoint *endpoint, const fg_qp *qp);
void fg_wire_send_receipt(fg_endpoint *endpoint, const fg_qp *qp, uint32_t psn, bool marked,
                          const fg_telemetry *echo);
/* False if the packet is too short for its own headers. */
bool fg_wire_open(const fg_packet *packet, fg_arrival *arrival);
/* Counts a payload as received, and checks every byte of it. */
void fg_wire_deliver(fg_endpoint *endpoint, const fg_qp *qp, const fg_arrival *arrival);
