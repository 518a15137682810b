/* The QPs' state, and the functions that the endpoint's files call in each other.
 *
 * A run has millions of QPs, but few are busy at once. So an fg_qp holds only addresses and the
 * responder's counters. While it has something to send, it borrows an fg_sender, which holds the
 * pacing, the congestion control's state and the requester's progress. In an all-to-all every QP
 * is busy, so the parts of a sender that only some settings need are allocated apart.
 *
 * Any change to a sender ends with fg_sender_reschedule. That function alone decides whether the
 * sender queues for the link, sleeps until its one timer, or is released.
 *
 * Requester, responder and completer have their InfiniBand meanings. ../README.md says what each
 * file does. */
#pragma once
#include "native/packet/marks.h"
#include "native/packet/probes.h"
#include "native/packet/util.h"
#include "testbed/nic/core/congestion.h"

_Static_assert(FG_MAX_SELECTIVE_WINDOW <= FG_MARKS, "each packet of the window needs a mark");

enum {
    FG_MAX_READS = 16,     /* outstanding per QP, as on ConnectX NICs */
    FG_PSN_HALF = 1 << 23, /* half of the PSN space, which is the most that may be outstanding */
    FG_REPLY_PRIORITY = 6, /* of ACKs, NAKs and CNPs: DSCP 48, as is usual for CNPs */
};

/* What a requester needs only under selective repeat. */
typedef struct {
    /* It resends the packets in this range that have not arrived. */
    uint64_t resend_next, resend_end;
    /* It times one packet at a time. This is just past that packet, or 0. */
    uint64_t rtt_sample_end;
    fg_time rtt_sample_sent_at, rtt;
    uint8_t backoff;  /* its timeout is doubled this many times */
    fg_marks arrived; /* the packets that are known to have arrived */
} fg_selective;

/* The progress of a QP's stream of messages. Packets are numbered from 0 through the whole
 * stream, in 64 bits, so only the PSNs on the wire wrap around. */
typedef struct {
    const fg_stream *stream; /* NULL if there is none, or it has finished */
    fg_stream_result *result;
    uint64_t posted, count; /* messages; `count` shrinks to `posted` at the stream's stop */
    /* Packets before `acked` are acknowledged, `next` is the next to send, and none from
     * `highest` on has been sent yet. So acked <= next <= highest, and go-back-N moves `next`
     * back. */
    uint64_t acked, next, highest;
    uint64_t ack_requested;   /* just past the last packet that asked for an ACK */
    fg_time wake_at;          /* when to post a message or to time out */
    fg_time timer_started_at; /* FG_NEVER while no ACK is awaited */
    fg_time stalled_for;      /* the sum of the timeouts since the last progress */
    fg_time read_retry_at;    /* a gap in READ responses causes no retry before this time */
    uint32_t packets_per_message, window;
    uint32_t reads;          /* bit 2 * turn + 1 is set if that turn of the stream is a READ */
    fg_selective *selective; /* NULL under go-back-N */
} fg_requester;

/* An ACK or a NAK. */
typedef struct {
    uint32_t psn, msn;
    uint8_t syndrome; /* 0 if there is none */
} fg_acknowledgement;

/* A READ request that the responder is answering. */
typedef struct {
    uint32_t psn, bytes; /* the next response's PSN, and the bytes left to send */
    bool begun;          /* its first response has been sent */
    bool repeated;       /* the request was a retransmission */
    /* The ACK or NAK of later requests, which must wait until this READ is answered. */
    fg_acknowledgement deferred_ack;
} fg_pending_read;

/* Under `acks_each`, the READ responses that await receipts. */
typedef struct {
    uint32_t in_flight;
    uint32_t last; /* the PSN of the last response sent */
    uint32_t size; /* the bytes that each counts as in the window */
    fg_probes probes;
} fg_read_responses;

/* What a sender needs once it has been asked for a READ. */
typedef struct {
    fg_read_responses responses;
    fg_pending_read pending[FG_MAX_READS];
} fg_reads;

/* What a sender needs if its congestion control reads ACKs. */
typedef struct {
    fg_time rtt, echo_at;
    uint64_t round_left; /* bytes to be acknowledged before this round trip ends */
    fg_telemetry echo;   /* the latest telemetry that an ACK has echoed */
    fg_probes probes;
} fg_feedback;

typedef struct fg_sender {
    fg_turn turn;
    struct fg_qp *qp;
    fg_time send_at; /* pacing allows the next packet at this time */
    fg_time sent_at;
    fg_timer timer;
    /* The length of the last packet, if a new rate may still change `send_at`; otherwise 0. */
    uint16_t sent_bytes;
    uint8_t read_count;
    bool stopped; /* paused by an agent that is built into the NIC */
    /* The tighter of the congestion window and the rate's window, in bytes; 0 is no limit. */
    uint64_t window;
    fg_requester requester;
    fg_feedback *feedback; /* NULL unless the congestion control reads ACKs */
    /* NULL until it answers a READ. Then it is never released, so that its rate is remembered. */
    fg_reads *reads;
    fg_congestion congestion;
} fg_sender;

_Static_assert(offsetof(fg_sender, congestion.state) + FG_CONGESTION_STATE_BYTES ==
                   sizeof(fg_sender),
               "sender_size cuts the congestion control's state short, so that must come last");

/* The packets that a selective-repeat responder has received ahead of the expected PSN. */
typedef struct {
    uint32_t packets;
    fg_marks arrived, ends_message;
} fg_out_of_order;

typedef struct fg_qp {
    fg_connection connection;
    uint32_t expected_psn; /* the next PSN that the responder expects */
    /* The highest PSN received: [0] in requests, [1] in READ responses. */
    uint32_t highest_psn[2];
    bool marked;            /* under `acks_each`: the latest request met an ECN mark */
    uint8_t port;           /* the port that it sends on */
    uint64_t messages;      /* how many the responder has received */
    fg_time nak_at, cnp_at; /* the earliest times at which it may send another NAK or CNP */
    fg_sender *sender;
    fg_out_of_order *out_of_order;
    fg_timer ack_timer; /* set while an ACK is being delayed */
} fg_qp;

static inline fg_scheduler *fg_scheduler_of(fg_endpoint *endpoint, const fg_sender *sender)
{
    return &endpoint->egress[sender->qp->port].scheduler;
}

static inline bool fg_answers_reads(const fg_qp *qp)
{
    return qp->connection.mixed || (qp->sender && qp->sender->reads);
}

/* Of the two bits for each turn, only FG_OPERATION_READ sets the higher. */
static inline uint32_t fg_read_turns(const fg_stream *stream)
{
    return stream->operation & 0xaaaaaaaa;
}

/* The bytes that each packet of the stream counts as in a congestion window. */
static inline uint64_t fg_mean_payload(const fg_requester *requester)
{
    return fg_packets_for(requester->stream->size, requester->packets_per_message);
}

static inline uint64_t fg_response_bytes_in_flight(const fg_reads *reads)
{
    return (uint64_t)reads->responses.in_flight * reads->responses.size;
}

/* Rate-limits NAKs: whether a gap may be reported now. With no `nak_interval`, a gap is reported
 * once. The caller resets `earliest` to 0 when the QP makes progress. */
static inline bool fg_nak_is_due(fg_time *earliest, const fg_endpoint_settings *settings,
                                 fg_time now)
{
    if (now < *earliest)
        return false;
    *earliest = settings->nak_interval ? now + settings->nak_interval : FG_NEVER;
    return true;
}

void fg_endpoint_prefetch(const fg_node *node, unsigned port, fg_packet *const *packets,
                          unsigned count);
/* Returns why the packet is dropped, or FG_DROP_REASONS if it was accepted. */
enum fg_drop fg_endpoint_dispatch(fg_endpoint *endpoint, const fg_packet *packet, fg_time now);

/* Returns the QP's sender, and allocates one if it has none. */
fg_sender *fg_sender_of(fg_endpoint *endpoint, fg_qp *qp, fg_time now);
/* Call this after any change to a sender. It may release the sender, so do not use that
 * afterwards. */
void fg_sender_reschedule(fg_endpoint *endpoint, fg_sender *sender, fg_time now);
/* Whether a READ response may be sent. */
bool fg_sender_has_response(const fg_sender *sender);
void fg_sender_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet, fg_time now);
/* When a stopped QP resumes, it is paced as if its last packet had just left. */
void fg_sender_set_stopped(fg_endpoint *endpoint, fg_sender *sender, bool stopped, fg_time now);
/* Tells the congestion control of an event, if it has the hook. */
void fg_sender_call_cc(fg_endpoint *endpoint, fg_sender *sender, fg_congestion_hook *hook,
                       fg_time now);
void fg_sender_run_cc_timers(fg_endpoint *endpoint, fg_sender *sender, fg_time now);

/* A received data packet whose lengths have been checked. */
typedef struct {
    const fg_packet *packet;
    const uint8_t *extension, *payload;
    uint32_t payload_bytes;
} fg_received_data;

void fg_requester_start(fg_endpoint *endpoint, uint32_t stream, fg_time now);
/* Posts the messages that are due, handles a timeout, and ends the stream once it is complete. */
void fg_requester_advance(fg_endpoint *endpoint, fg_sender *sender, fg_time now);
/* The packets of WRITEs and SENDs that await an ACK. */
uint64_t fg_requester_in_flight(const fg_requester *requester);
bool fg_requester_has_packet(const fg_sender *sender);
/* This and fg_responder_transmit return the payload's size. */
uint32_t fg_requester_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet,
                               fg_time now);

void fg_completer_receive_ack(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *packet,
                              fg_time now);
void fg_completer_receive_response(fg_endpoint *endpoint, fg_sender *sender,
                                   const fg_received_data *arrival, fg_time now);

void fg_responder_receive(fg_endpoint *endpoint, fg_qp *qp, const fg_received_data *arrival,
                          fg_time now);
uint32_t fg_responder_transmit(fg_endpoint *endpoint, fg_sender *sender, fg_packet *packet,
                               fg_time now);
/* Sends the QP's delayed ACK at once, if it has one. */
void fg_responder_flush_ack(fg_endpoint *endpoint, fg_qp *qp);
void fg_responder_send_delayed_acks(fg_endpoint *endpoint, fg_time now);

/* One packet of a message, or of the response to a READ. */
typedef struct {
    uint8_t opcode;
    bool ack_request, resent;
    uint32_t psn, payload_bytes;
    uint32_t offset, remaining; /* of the message, from this packet on: for a RETH */
} fg_segment;

/* Records a request's ECN mark and telemetry for its ACK. Call it before the responder's
 * handling. */
void fg_feedback_record_request(fg_endpoint *endpoint, fg_qp *qp, const fg_packet *packet);
/* Sends the receipt for a READ response that has been handled. */
void fg_feedback_send_receipt(fg_endpoint *endpoint, const fg_qp *qp, const fg_packet *response);
/* May start an RTT sample on a departing packet that will be acknowledged. The sender must have
 * its `feedback`. */
void fg_feedback_start_rtt_probe(const fg_endpoint *endpoint, const fg_sender *sender,
                                 fg_probes *probes, uint32_t psn, fg_time now);
/* Tells the congestion control that `answer` has newly acknowledged this many packets. */
void fg_feedback_acknowledged(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *answer,
                              uint64_t packets, fg_time now);
/* Counts a departing READ response as in flight until its receipt comes. */
void fg_feedback_response_sent(fg_endpoint *endpoint, fg_sender *sender, uint32_t psn, fg_time now);
void fg_feedback_receive_receipt(fg_endpoint *endpoint, fg_sender *sender, const fg_packet *receipt,
                                 fg_time now);

void fg_wire_build(fg_endpoint *endpoint, const fg_qp *qp, fg_packet *packet,
                   const fg_segment *segment);
/* These three build a reply and queue it. */
void fg_wire_send_ack(fg_endpoint *endpoint, const fg_qp *qp, fg_acknowledgement answer);
void fg_wire_send_cnp(fg_endpoint *endpoint, const fg_qp *qp);
void fg_wire_send_receipt(fg_endpoint *endpoint, const fg_qp *qp, uint32_t psn, bool marked,
                          const fg_telemetry *echo);
/* False if the packet is too short for its own headers. */
bool fg_wire_parse_data(const fg_packet *packet, fg_received_data *arrival);
/* Counts a payload as received, and checks every byte of it. */
void fg_wire_deliver(fg_endpoint *endpoint, const fg_qp *qp, const fg_received_data *arrival);
