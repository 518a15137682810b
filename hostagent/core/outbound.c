/* A packet's way from the NIC to the fabric, in the order of this file:
 *
 *   take_data         measures the gap before it, asks the policy about a cut, and queues it
 *   decide_departure  says until when it is held, and ends a cut whose time has come
 *   prepare_to_send   gives it a source port, and notes that it is leaving
 *
 * A *cut* is a pause that the agent makes in a flow, so that the next packet can begin a flowlet.
 * Only data is ever held, and ACKs that must follow it. */
#include "hostagent/core/agent.h"
#include "hostagent/core/five_tuples.h"

static void count_gap(fg_agent_core *core, fg_flow_record *flow, fg_time gap)
{
    fg_flow_gaps *own =
        core->omits_flow_gaps ? NULL : &core->flow_gaps[flow->acks - core->flow_acks];
    if (own && ++own->counts[fg_histogram_bucket(gap, FG_FLOW_GAP_BITS)] == UINT32_MAX)
        for (unsigned bucket = 0; bucket < FG_FLOW_GAP_BUCKETS; bucket++)
            own->counts[bucket] /= 2;
    fg_gap_histogram_add(&core->gaps, gap);
}

static inline void enqueue(fg_agent_core *core, fg_flow_record *flow, fg_packet *packet, bool cut,
                           fg_time now)
{
    if (fg_overflows(&core->view, core->queues.bytes)) {
        fg_node_drop(&core->view.node, packet, FG_DROP_QUEUE_FULL);
        return;
    }
    packet->cut = cut;
    flow->queued_responses += packet->headers.response;
    flow->entry.pins++;
    fg_flow_queues_push(&core->queues, &flow->queue, packet, now);
    core->stats.held_bytes = core->queues.bytes;
    if (core->queues.bytes > core->stats.held_bytes_max)
        core->stats.held_bytes_max = core->queues.bytes;
}

/* NULL if the table is full. */
FG_COLD static fg_flow_record *add_flow(fg_agent_core *core, const fg_key *key, fg_time now)
{
    fg_flow_record *flow = fg_table_add(&core->flows, key, now);
    if (!flow)
        return NULL;
    size_t index = (size_t)((uint8_t *)flow - core->flows.entries) / core->flows.entry_size;
    flow->last_departure = FG_LONG_AGO;
    flow->queue.packets = &flow->view.queue;
    flow->acks = &core->flow_acks[index];
    if (!core->omits_flow_gaps)
        core->flow_gaps[index] = (fg_flow_gaps){0};
    return flow;
}

static void take_data(fg_agent_core *core, fg_packet *packet, fg_time now)
{
    core->stats.data_packets++;
    fg_key key = fg_qp_key(&packet->headers);
    fg_flow_record *flow = fg_table_find(&core->flows, &key);
    bool cut = false;
    if (flow) {
        fg_time last_arrival = flow->entry.used, gap = now - last_arrival;
        count_gap(core, flow, gap);
        if (core->policy->cuts_before)
            cut = core->policy->cuts_before(&core->view, &flow->view, packet, gap);
    } else if (!(flow = add_flow(core, &key, now))) {
        core->stats.untracked++;
        fg_port_queue_push(&core->to_fabric, packet);
        return;
    }
    flow->entry.used = now;
    flow->has_responded |= packet->headers.response;
    core->has_responders |= flow->has_responded;
    flow->view.packets++;
    flow->view.bytes += packet->length;
    fg_retries *retries = &flow->retries[packet->headers.response];
    if (!core->is_open_loop &&
        fg_retries_follow(retries, &packet->headers, flow->view.queue.head, now))
        fg_flow_queues_wake(&core->queues, &flow->queue, now);
    enqueue(core, flow, packet, cut, now);
}

/* A QP's ACKs and READ responses are one stream, which keeps its order and its path. */
static void take_ack(fg_agent_core *core, fg_packet *packet, fg_time now)
{
    fg_key key = fg_qp_key(&packet->headers);
    fg_flow_record *flow = core->has_responders ? fg_table_find(&core->flows, &key) : NULL;
    if (flow && flow->queued_responses) {
        enqueue(core, flow, packet, false, now);
        return;
    }
    uint16_t port = 0;
    if (flow && flow->has_responded) {
        port = flow->view.source_port;
    } else if (core->resequencer.has_moved_acks && core->policy->stripes) {
        key = fg_key_with(key, 0);
        const fg_peer *peer = fg_table_find(&core->peers, &key);
        port = peer ? peer->arrivals.ack_port : 0;
    }
    if (port && core->view.settings.repath != FG_REPATH_NONE)
        fg_roce_set_source_port(packet, port);
    fg_port_queue_push(&core->to_fabric, packet);
}

void fg_outbound_receive(fg_agent_core *core, fg_packet *packet, fg_time now)
{
    if (packet->headers.response && core->view.settings.resequence)
        fg_resequencer_on_answer(&core->resequencer, &packet->headers, now);
    if (packet->headers.kind == FG_KIND_DATA)
        take_data(core, packet, now);
    else if (packet->headers.kind == FG_KIND_ACK)
        take_ack(core, packet, now);
    else
        fg_port_queue_push(&core->to_fabric, packet);
}

/* The pause is over, so the next packet begins a flowlet. With `repath = "gap"` the switch gives it
 * a path, and with "port" its new source port does. */
FG_COLD static void complete_cut(fg_agent_core *core, fg_flow_record *flow, fg_time now)
{
    const fg_packet *packet = flow->view.queue.head;
    flow->view.cutting = false;
    if (core->view.settings.repath == FG_REPATH_PORT)
        fg_change_port(&core->view, &flow->view);
    uint16_t port = flow->view.source_port;
    fg_cut cut = {
        .src = packet->headers.src,
        .dst = packet->headers.dst,
        .qp = packet->headers.qp,
        .psn = packet->headers.psn,
        .time = now,
        .gap = now - fg_min(flow->last_departure, now),
        .delay = now - packet->time,
        .source_port = port ? port : packet->headers.source_port,
    };
    fg_cut_log_add(&core->cuts, &cut);
    FG_NOTE(&core->view, packet, "The agent lets the flow send again, after a gap of %.1f us.",
            cut.gap / 1e3);
    flow->gaps_injected++;
    core->stats.gaps_injected++;
}

/* When a flow that is cutting may go on. If that is now, the cut has been made or given up. */
static fg_time advance_cut(fg_agent_core *core, fg_flow_record *flow, fg_time now)
{
    fg_agent *agent = &core->view;
    if (core->detects_masked_gaps && fg_gap_is_masked(flow, agent->settings.timeout, now)) {
        flow->view.cutting = false;
        FG_NOTE(agent, &flow->view,
                "The agent cancels the pause, because other packets with the same addresses and "
                "ports would hide the gap from the switch.");
        core->stats.gaps_masked++;
        return now;
    }
    fg_time end = core->policy->pause_ends ? core->policy->pause_ends(agent, &flow->view, now)
                                           : fg_flow_silent_for(flow, fg_flowlet_gap(agent), now);
    if (end > now && end <= fg_flow_queue_deadline(&core->queues, &flow->queue) &&
        !fg_flow_queue_must_send(&core->queues, &flow->queue, now))
        return end;
    if (end <= now && flow->view.cutting)
        complete_cut(core, flow, now);
    else
        fg_give_up_cut(agent, &flow->view);
    return now;
}

/* Ends the hold of fg_hold_until_drained if its time has come, and tells whether it goes on. */
static bool keeps_draining(fg_agent_core *core, fg_flow_record *flow, fg_time now)
{
    return flow->view.draining = fg_is_tracked(&flow->view, now) && !fg_is_drained(&flow->view) &&
                                 !fg_flow_queue_must_send(&core->queues, &flow->queue, now);
}

/* When the flow's first packet may leave. No policy can hold it past its deadline. */
static fg_time decide_departure(fg_agent_core *core, fg_flow_record *flow, fg_time now)
{
    fg_packet *packet = flow->view.queue.head;
    if (packet->headers.kind == FG_KIND_ACK)
        return now;
    flow->view.cutting |= packet->cut;
    packet->cut = false;
    if (packet->time < flow->retries[packet->headers.response].urgent_until) {
        fg_give_up_cut(&core->view, &flow->view);
        flow->view.draining = false;
        return now;
    }
    /* A receiver may stay silent until asked, so the flow stops only behind a packet that asks. */
    if (flow->view.draining && keeps_draining(core, flow, now))
        return flow->acks->ack_due ? fg_flow_queue_deadline(&core->queues, &flow->queue) : now;
    if (flow->view.cutting)
        return advance_cut(core, flow, now);
    fg_time at = now;
    if (core->policy->next_departure)
        at = core->policy->next_departure(&core->view, &flow->view, packet, now);
    if (at <= now || fg_flow_queue_must_send(&core->queues, &flow->queue, now))
        return now;
    return fg_min(at, fg_flow_queue_deadline(&core->queues, &flow->queue));
}

static void use_five_tuple(fg_agent_core *core, fg_flow_record *flow, const fg_packet *packet,
                           fg_time now)
{
    if (!core->detects_masked_gaps)
        return;
    fg_flow_record *masked = fg_five_tuple_use(&core->five_tuples, flow, packet, now);
    if (masked)
        fg_flow_queues_wake(&core->queues, &masked->queue, now);
}

/* Calls the policy's hooks for a data packet. Returns a source port for it alone, or 0. */
static uint16_t tell_policy_of_departure(fg_agent_core *core, fg_flow *flow, fg_packet *packet,
                                         fg_time now)
{
    const fg_policy *policy = core->policy;
    if (policy->departs)
        policy->departs(&core->view, flow, packet, now);
    return policy->port_of ? policy->port_of(&core->view, flow, packet, now) : 0;
}

static void prepare_to_send(fg_agent_core *core, fg_flow_record *flow, fg_packet *packet,
                            fg_time now)
{
    const fg_agent_settings *settings = &core->view.settings;
    bool data = packet->headers.kind == FG_KIND_DATA;
    uint16_t nic_port = packet->headers.source_port;
    uint16_t packet_port = data ? tell_policy_of_departure(core, &flow->view, packet, now) : 0;
    if (flow->view.draining && data) { /* the last before the hold, so it keeps to the old path */
        if (fg_is_acknowledged(packet->headers.opcode))
            fg_roce_request_ack(packet);
        packet_port = flow->last_port;
    }
    if (settings->repath == FG_REPATH_NONE) { /* the NIC's port stays, whatever a policy asks */
        packet_port = flow->view.source_port = 0;
        fg_roce_set_source_port(packet, nic_port);
    }
    if (packet_port || flow->view.source_port) {
        fg_roce_set_source_port(packet, packet_port ? packet_port : flow->view.source_port);
        core->rewrites_ports = true;
    }
    if (data) {
        flow->port_changes += flow->last_port && flow->last_port != packet->headers.source_port;
        flow->last_port = packet->headers.source_port;
    }
    if (data && core->policy->stripes) {
        fg_sent_log_add(&core->sent_log, &packet->headers);
        flow->traffic_class = fg_traffic_class(packet);
        flow->flow_label = fg_flow_label(packet);
    }
    if (data && core->policy->reads_acks)
        fg_ack_tracker_on_departure(&core->acks, flow, packet, now);
    flow->flowlets += data && now - flow->last_departure > settings->timeout;
    /* The far agent restores a striped packet's order, so no gap is needed. */
    if (packet_port && core->policy->stripes)
        flow->five_tuple = NULL;
    else
        use_five_tuple(core, flow, packet, now);
    if (!fg_awaits_confirmation(flow)) {
        flow->last_departure = FG_NEVER;
        flow->entry.pins++; /* until the driver confirms that it left */
        flow->next_unconfirmed = core->unconfirmed;
        core->unconfirmed = flow;
    }
}

static void count_delay(fg_agent_stats *stats, fg_time delay)
{
    stats->packets_delayed++;
    stats->delay_total += delay;
    stats->delay_max = fg_max(stats->delay_max, delay);
}

static bool is_superseded(const fg_flow_record *flow, const fg_packet *packet)
{
    return packet->time < flow->retries[packet->headers.response].superseded_until &&
           packet->headers.kind == FG_KIND_DATA;
}

/* Takes the flow's first packet, and ends its turn. */
static fg_packet *dequeue(fg_agent_core *core, fg_flow_record *flow, bool sending, fg_time now)
{
    fg_packet *packet = fg_flow_queues_pop(&core->queues, &flow->queue);
    flow->queued_responses -= packet->headers.response;
    flow->entry.pins--;
    core->stats.held_bytes = core->queues.bytes;
    if (sending && flow->queue.behind)
        count_delay(&core->stats, now - packet->time);
    if (sending)
        prepare_to_send(core, flow, packet, now);
    if (flow->queue.sender_stopped && !flow->view.queue.head) {
        flow->queue.sender_stopped = !fg_nic_signal_qp(&core->nic, packet, FG_KIND_GO);
        flow->entry.used = now; /* or a policy would take its own pause for a gap of the flow's */
    }
    fg_flow_queues_end_turn(&core->queues, &flow->queue, now);
    return packet;
}

static void park(fg_agent_core *core, fg_flow_queue *queue, fg_time until)
{
    fg_flow_queues_park(&core->queues, queue, until);
    if (core->nic.is_part_of_nic && !queue->sender_stopped)
        queue->sender_stopped = fg_nic_signal_qp(&core->nic, queue->packets->head, FG_KIND_STOP);
}

static fg_packet *next_of_flows(fg_agent_core *core, fg_time now)
{
    for (fg_flow_queue *queue; (queue = fg_flow_queues_begin_turn(&core->queues, now));) {
        fg_flow_record *flow = FG_CONTAINER(queue, fg_flow_record, queue);
        bool sending = !is_superseded(flow, queue->packets->head);
        fg_time at = sending ? decide_departure(core, flow, now) : now;
        if (at > now) {
            park(core, queue, at);
            continue;
        }
        fg_packet *packet = dequeue(core, flow, sending, now);
        if (sending)
            return packet;
        fg_node_drop(&core->view.node, packet, FG_DROP_SUPERSEDED);
    }
    return NULL;
}

/* ACKs and other traffic go before the flows, unless a flow's packet is about to break max_delay.
 * PFC frames go first even then. So does data that found the flow table full, since its flow may
 * have got an entry by now, and must not overtake it. */
static bool flows_go_first(const fg_agent_core *core, fg_time now)
{
    const fg_port_queue *others = &core->to_fabric;
    return others->waiting && !(others->waiting >> FG_LINK_CONTROL) && !others->data_packets &&
           core->queues.packets && fg_flow_queues_are_urgent(&core->queues, now);
}

/* Tells far agents that we resequence. */
static void announce(fg_agent_core *core, fg_packet *packet, fg_time now)
{
    const fg_headers *headers = &packet->headers;
    if (fg_carries_announcement(headers) && fg_resequencer_is_dependable(&core->resequencer, now))
        fg_roce_set_flags(packet, fg_bth_flags(packet) | FG_BTH_RESEQUENCES);
}

fg_packet *fg_outbound_transmit(fg_agent_core *core, fg_time now)
{
    fg_packet *packet = flows_go_first(core, now) ? NULL : fg_port_queue_pop(&core->to_fabric);
    if (!packet) {
        packet = next_of_flows(core, now);
        if (core->view.settings.pause_nic_at)
            fg_nic_regulate(&core->nic, &core->queues, now);
    } else if (fg_is_roce(&packet->headers)) {
        use_five_tuple(core, NULL, packet, now);
    }
    if (packet && core->view.settings.resequence && fg_is_roce(&packet->headers))
        announce(core, packet, now);
    return packet;
}

void fg_outbound_confirm(fg_agent_core *core, fg_time left)
{
    for (fg_flow_record *flow = core->unconfirmed; flow; flow = flow->next_unconfirmed) {
        assert(fg_awaits_confirmation(flow) && flow->entry.pins);
        flow->last_departure = left;
        flow->entry.pins--;
    }
    core->unconfirmed = NULL;
}
