/* Follows what each flow has sent and what its ACKs confirm, and times its round trips. */
#pragma once
#include "hostagent/core/flow.h"

typedef struct {
    const fg_agent *agent;
    bool asks_for_acks; /* it sets AckReq whenever an RTT sample is due */
    fg_pairings pairings;
    fg_rtt_noise noise;
} fg_ack_tracker;

void fg_ack_tracker_on_departure(fg_ack_tracker *tracker, fg_flow_record *flow, fg_packet *packet,
                                 fg_time now);
/* For an ACK or a NAK of this flow. If it gives an RTT sample, returns the newest probe that it
 * ends, and otherwise NULL. */
const fg_probe *fg_ack_tracker_on_ack(fg_ack_tracker *tracker, fg_flow_record *flow,
                                      const fg_headers *ack, fg_time now);
/* Forgets which ACKs are the flow's, and all that they said. */
void fg_ack_tracker_forget(fg_flow_record *flow);

static inline fg_flow_record *fg_flow_of_pairing(fg_pairing *pairing)
{
    return pairing ? FG_CONTAINER(pairing, fg_flow_acks, pairing)->flow : NULL;
}
