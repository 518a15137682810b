/* The agent, put together from its parts. ../README.md says what each file does.
 *
 * Only agent.c, outbound.c, inbound.c and policy.c see this struct. Each part has its own state,
 * and calls only the parts that are listed before it here. */
#pragma once
#include "hostagent/core/ack_tracker.h"
#include "hostagent/core/cut_log.h"
#include "hostagent/core/gap_histogram.h"
#include "hostagent/core/nic_control.h"
#include "hostagent/core/resequencer.h"
#include "hostagent/core/sent_log.h"

typedef struct {
    fg_agent view; /* the node and its settings, which policies and all the parts are given */
    const fg_policy *policy;
    fg_agent_stats stats; /* is only ever reported: nothing is decided by it */

    fg_port_queue to_host, to_fabric;
    fg_table peers, flows, five_tuples;
    fg_flow_acks *flow_acks; /* this and the next have an element for each entry of `flows` */
    fg_flow_gaps *flow_gaps;
    fg_flow_queues queues;
    fg_nic_control nic;
    fg_ack_tracker acks;
    fg_resequencer resequencer;
    fg_sent_log sent_log;
    fg_cut_log cuts;

    fg_flow_record *unconfirmed; /* the flows whose departure the driver has yet to confirm */
    bool detects_masked_gaps;    /* a pause may have to open a gap, so `five_tuples` is kept */
    bool has_responders;         /* until some flow has carried a READ response, no ACK need wait */
    bool rewrites_ports;         /* it has rewritten one, so ICRCs are worth prefetching */
    bool is_open_loop;           /* see fg_agent_set_open_loop */
    bool omits_flow_gaps;        /* see fg_agent_shrink_flows */
    fg_windowed_filter longest_rtt; /* of all flows, lately */
    fg_time least_keep; /* for which an idle flow is remembered, if the time scale is shorter */
    fg_gap_histogram gaps;
} fg_agent_core;

static inline fg_agent_core *fg_core_of(const fg_agent *agent)
{
    return FG_CONTAINER(agent, fg_agent_core, view);
}

/* outbound.c: from the NIC to the fabric. */
void fg_outbound_receive(fg_agent_core *core, fg_packet *packet, fg_time now);
fg_packet *fg_outbound_transmit(fg_agent_core *core, fg_time now);
/* All that was transmitted has left by this time. */
void fg_outbound_confirm(fg_agent_core *core, fg_time left);

/* inbound.c: from the fabric to the NIC. */
void fg_inbound_receive(fg_agent_core *core, fg_packet *packet, fg_time now);
fg_packet *fg_inbound_transmit(fg_agent_core *core, fg_time now);
/* Sets `time_scale`, and all that follows it, from the settings and `longest_rtt`. */
void fg_inbound_set_time_scale(fg_agent_core *core);
/* For fg_pairings.undo. */
void fg_inbound_undo_pairing(fg_pairings *pairings, fg_pairing *pairing, fg_time now);
