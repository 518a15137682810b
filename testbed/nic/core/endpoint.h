/* The endpoint's own state. Plug-ins can use the fields outside FG_PRIVATE. */
#pragma once
#include "native/packet/hooks.h"
#include "native/packet/pfc.h"
#include "native/packet/telemetry.h"
#include "native/packet/timers.h"
#include "testbed/nic/core/bond.h"
#include "testbed/nic/core/scheduler.h"
#include "testbed/nic/core/slab.h"
#include "testbed/nic/core/tasks.h"

/* What waits to leave by one port. */
typedef struct {
    /* Both queues go before all data. `replies` has ACKs, NAKs and CNPs. But the ACKs and NAKs
     * of a QP that answers READs use `data_priority_acks` and the priority of data, to stay in
     * order with its responses. */
    fg_queue replies, data_priority_acks;
    fg_scheduler scheduler;
    fg_pauses pauses;
} fg_egress;

struct fg_endpoint {
    fg_node node; /* for FG_PARAMETER and FG_COUNTER */
    fg_endpoint_settings settings;
    uint64_t line_rate; /* of its fastest port */
    /* The fabric's longest idle RTT, plus the longest delay of an ACK. */
    fg_time round_trip;
    struct {
        const struct fg_congestion_control *cc;
        fg_time cnp_interval;
        /* Each is on if the congestion control or the settings ask for it. */
        bool acks_each, rate_window;
        fg_endpoint_plan plan;
        fg_endpoint_stats stats;
        struct fg_qp *qps;
        fg_telemetry *echoes;  /* with telemetry: what each QP's next ACK carries, or else zeros */
        uint32_t started;      /* how many streams have started */
        fg_time start_at;      /* when the next stream starts */
        fg_time pool_retry_at; /* after finding the packet pool empty, wait until this time */
        uint64_t random;
        fg_egress egress[FG_BOND_LINKS];
        fg_timers timers, ack_timers;
        fg_tasks tasks;
        fg_slab senders, selective_slab, feedback_slab, reads_slab, out_of_order_slab;
        uint64_t reordering[FG_REORDERING_BUCKETS];
        double planned_bytes; /* of the streams that have no READs and no time to stop */
    } FG_PRIVATE;
};
