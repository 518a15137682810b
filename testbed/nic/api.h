/* A software RoCEv2 NIC with reliable-connection QPs, and the application that uses it.
 *
 * There is no work queue. A QP sends at most one *stream*: a series of messages of one size,
 * which a few numbers describe. It also answers whatever its peer asks. Times in streams,
 * results and logs are those of the driver's clock.
 *
 * The application, such as a collective, is a set of *tasks* that wait for the endpoint's
 * *counters* to reach given values. Completed messages and tasks raise those counters. Counters
 * are numbered from 1, and events that nothing waits for go to counter 0. Hosts share no state
 * but their messages. */
#pragma once
#include "native/include/node.h"
#include "native/packet/counters.h"

#define FG_MAX_SELECTIVE_WINDOW 2048 /* packets */
#define FG_MAX_TURNS 16      /* the longest cycle of operations in a stream: two bits each in 32 */
#define FG_REORDERING_BITS 3 /* the resolution of a histogram of distances */
#define FG_REORDERING_BUCKETS 176 /* enough for any between two PSNs */

enum fg_operation {
    FG_OPERATION_WRITE,
    FG_OPERATION_SEND,
    FG_OPERATION_READ,
};

typedef struct {
    uint32_t mtu;
    uint32_t window; /* packets in flight per QP; 0 sets no limit */
    uint32_t ack_request_every;
    uint32_t retries;
    fg_time retransmit_timeout, ack_delay, ack_jitter, nak_interval;
    fg_time selective_timeout_low, selective_timeout_high; /* with few in flight, and with many */
    bool nak_cuts_rate, selective, palos;
    bool repace;      /* a rate increase shortens the pacing gap that is under way */
    bool rate_window; /* a QP has no more in flight than its rate sends in a base round trip */
    bool bonded;      /* it has two ports, and each QP sends on one (testbed/nic/bond.h) */
    bool bond_by_qp;  /* that port goes by the QP's number, and not by its 5-tuple */
    uint8_t pfc_priority;
    uint32_t chunk;          /* Palos: the mean bytes in a QP's turn */
    uint32_t priority_limit; /* Palos: the largest message that may have strict priority */
    fg_time base_rtt;        /* the fabric's longest idle RTT, or 0 if it is not known */
    fg_choice cc;
} fg_endpoint_settings;

typedef struct {
    fg_address address;
    uint8_t mac[6];
} fg_host;

/* One end of a connection. */
typedef struct {
    uint32_t peer; /* among the plan's hosts */
    uint32_t peer_qp;
    uint32_t psn, peer_psn; /* the first of each direction */
    /* Counts the messages received; a READ counts once it has been answered. */
    uint32_t counter;
    uint16_t source_port;
    int16_t fill; /* every payload byte, or -1 for a pattern that differs in each packet */
    uint16_t group, weight;
    bool mixed; /* READs share it with WRITEs or SENDs */
} fg_connection;

/* Message i is posted once start + i * interval <= now < stop, i < completed + depth and, with a
 * gate, that task has run more than i times. */
typedef struct {
    fg_time start, stop, interval;
    uint64_t count;
    uint32_t size, depth;
    uint32_t qp;              /* among the plan's connections */
    int32_t gate;             /* among the plan's tasks, or -1 */
    uint32_t counter;         /* of messages that have been acknowledged */
    uint32_t log, log_offset; /* how many messages are timed, and where in the plan's log */
    uint32_t operation; /* two bits for each turn, from the lowest; message i has turn i % turns */
    uint8_t turns;
    bool priority;
} fg_stream;

typedef struct {
    fg_time finish;        /* when the last message was acknowledged; -1 until then */
    uint64_t bytes;        /* acknowledged */
    uint64_t timely_bytes; /* acknowledged by `stop` */
    uint64_t messages;
    uint64_t retransmitted_bytes;
    uint32_t naks, timeouts, cnps;
    bool failed; /* out of retries, or refused by the peer */
} fg_stream_result;

typedef struct {
    fg_time posted, completed;
} fg_message_times;

/* Run i of a task needs a counter to reach (i * per + shift) / every. */
typedef struct {
    int64_t per, shift, every;
} fg_threshold;

/* A dependency. A large job has millions, which share few thresholds. */
typedef struct {
    uint32_t counter;
    uint32_t threshold; /* among the plan's */
} fg_wait;

/* A task runs `count` times from `start` on, in order. A run begins when all its waits are
 * satisfied, lasts `duration`, and then adds one to the counter, which tasks may share. */
typedef struct {
    fg_time start, duration;
    uint64_t count;
    uint16_t overlap; /* how many earlier runs may still be in progress when one begins */
} fg_task_timing;

typedef struct {
    uint32_t timing;                 /* among the plan's, as many tasks share one */
    uint32_t first_wait, wait_count; /* among the plan's */
    uint32_t counter;
    int32_t qp; /* the QP whose stream this task gates, or -1 */
} fg_task;

typedef struct {
    uint64_t runs;
    fg_time ended; /* when the latest run ended or, for a gate, the first */
} fg_task_result;

/* The endpoint borrows these arrays, and fills in the last three. */
typedef struct {
    uint32_t host;     /* itself, among `hosts` */
    uint32_t first_qp; /* the number of the first connection; the others follow it */
    uint32_t connection_count, stream_count, group_count, task_count, counter_count;
    uint64_t seed;
    const fg_host *hosts;
    const fg_connection *connections; /* only until fg_endpoint_new returns */
    const fg_stream *streams;         /* in order of `start` */
    const fg_task *tasks;
    const fg_task_timing *timings;
    const fg_wait *waits;
    const fg_threshold *thresholds;
    fg_task_result *task_results;
    fg_stream_result *results;
    fg_message_times *log;
} fg_endpoint_plan;

#define FG_ENDPOINT_STATS(X)                                                                       \
    X(finished, FG_INTEGER, FG_TOTAL, "Flows that have completed or failed.")                      \
    X(tasks_left, FG_INTEGER, FG_LEVEL,                                                            \
      "Steps of jobs, and waits between flows, that have not ended yet.")                          \
    X(received_bytes, FG_SIZE, FG_TOTAL, "Payload received and accepted.")                         \
    X(received_messages, FG_INTEGER, FG_TOTAL, "Messages received whole.")                         \
    X(discarded_bytes, FG_SIZE, FG_TOTAL,                                                          \
      "Payload discarded as a duplicate, or as out of order under go-back-N.")                     \
    X(corrupt, FG_INTEGER, FG_TOTAL, "Packets with a valid ICRC but the wrong payload.")           \
    X(acks_sent, FG_INTEGER, FG_TOTAL, "ACKs sent.")                                               \
    X(naks_sent, FG_INTEGER, FG_TOTAL, "NAKs sent.")                                               \
    X(cnps_sent, FG_INTEGER, FG_TOTAL, "CNPs sent.")                                               \
    X(receipts_sent, FG_INTEGER, FG_TOTAL,                                                         \
      "Acknowledgements of READ responses, for congestion control.")                               \
    X(replies_skipped, FG_INTEGER, FG_TOTAL, "Replies not sent because no buffer was free.")       \
    X(pauses, FG_INTEGER, FG_TOTAL, "Times that PFC began to pause the NIC's data.")
FG_COUNTERS(fg_endpoint_stats, FG_ENDPOINT_STATS);

typedef struct fg_endpoint fg_endpoint;

/* Whether a congestion control needs an ACK for every packet. */
bool fg_congestion_acks_each(const fg_algorithm *cc);

fg_endpoint *fg_endpoint_new(fg_pool *pool, const fg_endpoint_settings *settings,
                             const fg_endpoint_plan *plan);
const fg_endpoint_stats *fg_endpoint_get_stats(const fg_endpoint *endpoint);
/* The time that its links need for the WRITEs and SENDs that it has yet to send, or less. */
fg_time fg_endpoint_least_time_left(const fg_endpoint *endpoint);
/* For how long PFC has paused at least one priority, summed over its ports. */
uint64_t fg_endpoint_paused_ns(const fg_endpoint *endpoint, fg_time now);
/* A histogram of reordering: by how many PSNs each late packet was behind. Retransmissions are
 * left out. */
const uint64_t *fg_endpoint_get_reordering(const fg_endpoint *endpoint);
void fg_endpoint_set_group_weight(fg_endpoint *endpoint, uint16_t group, uint16_t weight);
