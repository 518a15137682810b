/* What a capture says of each flow and each sending host. Memory grows only with their number,
 * unless the survey is asked to keep the runs of missing packets. */
#pragma once
#include "native/include/capture.h"

#define FG_SURVEY_MAX_FLOWS 100000
#define FG_SURVEY_MAX_TCP_FLOWS 200000 /* a connection has two */
#define FG_SURVEY_GAP_BITS 5
#define FG_SURVEY_GAP_BUCKETS 1152
#define FG_MANAGEMENT_QP 1 /* carries connection set-up, and no program's data */

typedef struct {
    fg_address src, dst;
    uint32_t qp;
    uint64_t data_packets, bytes, flowlets;
    uint64_t retransmissions;     /* of a PSN that was seen before */
    uint64_t out_of_order;        /* of a new PSN, behind a later one */
    uint64_t naks;                /* sent back to this flow's sender */
    uint8_t error;                /* the code of a NAK that ended the QP, or 0 */
    uint64_t uncaptured_packets;  /* arrived, but are not in the capture */
    uint64_t unexplained_packets; /* not in the capture, and not known to have arrived */
    uint64_t connections;         /* that used this QP number, one after another */
    fg_time unconnected_time;     /* between them */
    uint64_t timeouts;            /* silences that ended in a resend which no NAK asked for */
    fg_time timeout_time;         /* their sum */
    uint64_t gaps, long_gaps;     /* within connections: all, and those over the flowlet timeout */
    fg_time shortest_gap, longest_gap;
    fg_time first, last;
    uint32_t last_length;
    uint16_t source_port; /* the latest */
    uint64_t port_changes;
    /* A switch tells flowlets by the 5-tuple, which QPs may share and an agent may change. */
    uint64_t switch_flowlets, largest_flowlet; /* the second in bytes, and not ended by a stall */
    uint64_t stall_flowlets; /* those that began after an ACK timeout or an RNR NAK's delay */
    uint64_t acked_flowlets; /* those that began with none of the flow's packets in flight */
    uint64_t acked_early;    /* new packets that come after their own ACK */
    bool shares_port;        /* with another QP that sent at the same time */
    uint16_t shared_port;
} fg_flow_survey;

typedef struct {
    fg_address address;
    uint64_t flows;
    double peak_rate; /* bits per second, between any two RoCEv2 packets; it may be infinite */
} fg_host_survey;

typedef struct {
    uint64_t naks, rnr_naks, cnps;
    uint64_t fatal_naks;       /* those of `naks` that report an error, and end their QP */
    uint8_t first_error;       /* the code of the first */
    uint64_t ecn_marks;        /* on data packets */
    uint64_t pauses;           /* PFC and global pause frames, but for those that only resume */
    uint8_t paused_priorities; /* a bit for each that PFC paused */
    uint64_t agent_messages;   /* which count as nothing else */
    uint64_t striped_flowlets; /* data packets that ask the far agent for a report */
    uint64_t icrc_checked, icrc_bad;
    uint64_t first_bad_icrc; /* the packet's number, from 1 */
    uint64_t backward_gaps;  /* data packets stamped before an earlier one of their flow */
    uint64_t zero_gaps;
    uint64_t repeats; /* data packets with the PSN of the one before them in their flow */
    fg_time tick;     /* the largest duration that divides every gap */
    fg_time earliest, latest;
} fg_survey_totals;

/* Consecutive packets of a flow that the capture lacks, and the gap that they seem to leave. */
typedef struct {
    uint64_t after_packet; /* the number in the capture, from 1, of the flow's packet before them */
    fg_time gap;
    uint32_t first_psn, count;
} fg_missing_run;

/* One direction of a TCP 5-tuple. Its packets are those on the wire that carry data. */
typedef struct {
    fg_address src, dst;
    uint16_t source_port, destination_port;
    bool perftest_setup;
    uint64_t data_packets, bytes, flowlets;
    uint64_t connections;     /* that sent data on these ports, one after another */
    uint64_t retransmissions; /* with a byte that was seen before */
    uint64_t out_of_order;    /* with only new bytes, behind later ones */
    uint64_t missing_bytes;   /* passed over, and never seen */
    uint64_t merged_packets;  /* that the capture has as parts of larger ones */
    uint64_t unsplit_packets; /* too large for a wire, but counted as one, as no SYN gave an MSS */
    uint64_t gaps, long_gaps; /* within connections: all, and those over the flowlet timeout */
    fg_time shortest_gap, longest_gap;
    fg_time duration;     /* from each connection's first data to its last */
    uint64_t timed_bytes; /* those that came in that time */
    fg_time round_trip;   /* the shortest, or 0 if the capture does not show it */
} fg_tcp_flow_survey;

typedef struct {
    uint64_t packets, copies; /* as captured, with or without data; copies are passed over */
    uint64_t past_limit;      /* of flows for which there was no room */
    uint64_t backward_gaps;
    fg_time resolution; /* the coarsest that an interface with TCP declares */
} fg_tcp_totals;

typedef struct fg_survey fg_survey;

fg_survey *fg_survey_new(fg_time timeout, bool check_icrc, bool keep_missing);
void fg_survey_free(fg_survey *survey);
/* Shows each survey every record that the reader has. False if there is no room for another flow.
 */
bool fg_survey_read(fg_survey *const *surveys, unsigned count, fg_reader *reader);
/* Completes the counts, after the last record. False if memory ran out. */
bool fg_survey_finish(fg_survey *survey);

const fg_survey_totals *fg_survey_get_totals(const fg_survey *survey);
/* Both give NULL past the last. */
const fg_flow_survey *fg_survey_flow(const fg_survey *survey, uint32_t index);
const fg_host_survey *fg_survey_host(const fg_survey *survey, uint32_t index);
/* In the capture's order. */
const fg_missing_run *fg_survey_missing_runs(const fg_survey *survey, size_t *count);
/* A flow's histogram of gaps, which lasts until the next call. */
const uint64_t *fg_survey_gaps(fg_survey *survey, uint32_t index);

/* The same for TCP, whose flows include those that sent no data. */
const fg_tcp_totals *fg_survey_tcp_totals(const fg_survey *survey);
const fg_tcp_flow_survey *fg_survey_tcp_flow(const fg_survey *survey, uint32_t index);
const uint64_t *fg_survey_tcp_gaps(fg_survey *survey, uint32_t index);
