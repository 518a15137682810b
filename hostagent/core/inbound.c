/* A packet's way from the fabric to the NIC. ACKs and CNPs are shown to the policy on the way,
 * other agents' messages end here, and data may go through the resequencer. */
#include "hostagent/core/agent.h"

enum {
    LEAST_TIME_SCALE = 1000000, /* nanoseconds; queues and PFC pauses last so long on any fabric */
    TIME_SCALE_RTTS = 4, /* a NIC's seven retries outlast a hold of so many, whatever its timeout */
    TIME_SCALE_EPOCH = 16, /* time scales for which a long RTT is remembered, at least */
    DEAD_PATH_RTTS = 32,   /* this and the next are for longest_useful_wait */
    PAUSED_PATH_RTTS = 128,
};

void fg_inbound_set_time_scale(fg_agent_core *core)
{
    fg_agent *agent = &core->view;
    fg_time longest = fg_max(core->longest_rtt.best, agent->settings.timeout);
    agent->time_scale = fg_max(LEAST_TIME_SCALE, TIME_SCALE_RTTS * longest);
    core->acks.pairings.longest_rtt = agent->time_scale;
    core->flows.keep = core->resequencer.streams.keep = fg_max(core->least_keep, agent->time_scale);
    if (agent->settings.max_delay_follows_rtt)
        agent->settings.max_delay = agent->time_scale;
    fg_flow_queues_set_longest_wait(&core->queues);
}

static void note_rtt(fg_agent_core *core, fg_time rtt, fg_time now)
{
    fg_time before = core->longest_rtt.best;
    if (fg_filter_turns_epoch(&core->longest_rtt, now))
        core->longest_rtt.epoch_ends = now + TIME_SCALE_EPOCH * fg_max(core->view.time_scale, rtt);
    fg_filter_add(&core->longest_rtt, FG_KEEP_GREATEST, rtt);
    if (core->longest_rtt.best != before)
        fg_inbound_set_time_scale(core);
}

void fg_inbound_undo_pairing(fg_pairings *pairings, fg_pairing *pairing, fg_time now)
{
    fg_agent_core *core = FG_CONTAINER(pairings, fg_agent_core, acks.pairings);
    fg_flow_record *flow = fg_flow_of_pairing(pairing);
    FG_NOTE(
        &core->view, &flow->view,
        "The agent discards the flow's RTT samples, because they came from another flow's ACKs.");
    core->stats.pairings_undone++;
    /* The RTT samples were false, so all that was built on them goes. */
    flow->acks->peer->base_rtt.least = (fg_windowed_filter){0};
    if (core->policy->measured)
        memset(flow->view.state, 0, sizeof flow->view.state);
    fg_ack_tracker_forget(flow);
    fg_flow_queues_wake(&core->queues, &flow->queue, now);
}

/* Returns the peer that it came from, or NULL if it belongs to no flow. */
static fg_peer *read_ack(fg_agent_core *core, const fg_packet *ack, fg_time now)
{
    const fg_policy *policy = core->policy;
    fg_flow_record *flow =
        fg_flow_of_pairing(fg_pairing_find(&core->acks.pairings, &ack->headers, now));
    if (!flow) {
        core->stats.acks_unpaired++;
        return NULL;
    }
    if (policy->answered)
        policy->answered(&core->view, &flow->view, ack, now);
    uint32_t acked_before = flow->acks->pairing.acked;
    const fg_probe *probe = fg_ack_tracker_on_ack(&core->acks, flow, &ack->headers, now);
    if (probe)
        note_rtt(core, flow->acks->rtt.latest, now);
    if (probe && policy->measured)
        policy->measured(&core->view, &flow->view, probe, now);
    __auto_type hook = ack->headers.syndrome & FG_SYNDROME_TYPE ? policy->on_nak : policy->on_ack;
    if (hook) {
        fg_answer answer = {
            .psn = ack->headers.psn,
            .packets = (uint32_t)fg_psn_ahead(flow->acks->pairing.acked, acked_before),
            .marked = fg_bth_flags(ack) & FG_BTH_MARKED,
        };
        hook(&core->view, &flow->view, &answer, now);
    }
    fg_flow_queues_wake(&core->queues, &flow->queue, now);
    return flow->acks->peer;
}

/* Returns whether the policy keeps it from the NIC. */
static bool absorb_cnp(fg_agent_core *core, const fg_packet *cnp, fg_time now)
{
    const fg_policy *policy = core->policy;
    fg_flow_record *flow =
        fg_flow_of_pairing(fg_pairing_of_qp(&core->acks.pairings, &cnp->headers));
    fg_key key = fg_key_back(fg_qp_key(&cnp->headers), 0);
    fg_peer *peer = fg_table_find(&core->peers, &key);
    if (peer)
        peer->congested_until = now + core->view.time_scale;
    if (flow && policy->answered)
        policy->answered(&core->view, &flow->view, cnp, now);
    if (flow && policy->on_cnp)
        policy->on_cnp(&core->view, &flow->view, now);
    if (flow && policy->absorbs_cnp && policy->absorbs_cnp(&core->view, &flow->view, now)) {
        FG_NOTE(
            &core->view, cnp,
            "The agent withholds a CNP from the NIC, because the policy handles this congestion.");
        core->stats.cnps_absorbed++;
        return true;
    }
    if (peer)
        peer->last_cnp = now;
    return false;
}

static void read_paths(fg_agent_core *core, fg_peer *peer, const fg_message *report, fg_time now)
{
    if (fg_filter_turns_epoch(&peer->lateness, now))
        peer->lateness.epoch_ends = now + core->view.time_scale;
    for (unsigned index = 0; core->policy->reported && index < FG_REPORT_ENTRIES; index++) {
        if (report->paths[index].source_port < FG_FIRST_DYNAMIC_PORT)
            continue;
        fg_filter_add(&peer->lateness, FG_KEEP_GREATEST, report->paths[index].lateness);
        core->policy->reported(&core->view, &peer->partner, report->paths[index], now);
    }
}

/* After so long a hole is on a path that has failed, or on one so slow that a NAK costs less. */
static fg_time longest_useful_wait(const fg_agent_core *core, const fg_peer *peer,
                                   const fg_flow_record *flow, uint32_t psn, fg_time now)
{
    fg_time rtt = fg_max(flow->acks->rtt.latest, peer->partner.rtt);
    /* READ responses draw no ACKs, so only the far agent's reports show the queues they meet. */
    bool awaits_ack = flow->acks->peer && fg_psn_ahead(psn, flow->acks->pairing.acked) > 0 &&
                      fg_psn_ahead(psn, flow->acks->pairing.highest) <= 0;
    if (!awaits_ack)
        rtt = fg_max(rtt, peer->lateness.best);
    if (fg_port_queue_was_paused(&core->to_fabric, now))
        return PAUSED_PATH_RTTS * rtt; /* a hole behind a PFC pause is no loss */
    /* The hole itself lengthens the flow's RTT, so a path that is merely slow goes by the probes'.
     */
    if (now < peer->congested_until)
        return fg_max(DEAD_PATH_RTTS * peer->partner.rtt, LEAST_TIME_SCALE);
    return DEAD_PATH_RTTS * rtt;
}

/* A switch that balances flowlets may send a marker round the queue that the packet waits in. In an
 * incast no path avoids the queue. */
static bool marker_may_overtake(const fg_agent_core *core, const fg_peer *peer, fg_time now)
{
    return core->view.settings.repath == FG_REPATH_GAP && now < peer->congested_until &&
           !peer->partner.overloaded;
}

/* A marker behind the missing packet shows whether that is lost or late. If its path has failed the
 * marker is lost too, so in the end one is sent by a port that works. */
static void answer_query(fg_agent_core *core, const fg_peer *peer, const fg_packet *packet,
                         const fg_message *query, fg_time now)
{
    fg_key key = fg_key_back(fg_qp_key(&packet->headers), query->qp);
    const fg_flow_record *flow = fg_table_find(&core->flows, &key);
    if (!flow)
        return;
    uint16_t port = query->working_port;
    if (query->waited < longest_useful_wait(core, peer, flow, query->psn, now)) {
        const fg_sent_packet *sent = fg_sent_log_find(&core->sent_log, key, query->psn);
        if (!sent || marker_may_overtake(core, peer, now))
            return;
        port = sent->source_port;
    }
    fg_packet *marker = fg_make_marker(&core->view.node, packet, query, port, flow->traffic_class,
                                       flow->flow_label);
    if (marker)
        fg_port_queue_push(&core->to_fabric, marker);
}

static void read_confirmation(fg_agent_core *core, fg_peer *peer, uint32_t set, fg_time now)
{
    fg_time rtt = fg_partner_check_on_confirmation(&peer->check, set, now);
    if (rtt)
        note_rtt(core, peer->partner.rtt = rtt, now);
}

static void answer_ping(fg_agent_core *core, const fg_packet *ping, const fg_message *message)
{
    if (!core->policy->on_echo && !core->view.settings.resequence)
        return;
    fg_packet *echo = fg_make_echo(&core->view.node, ping, message->sent_at);
    if (echo)
        fg_port_queue_push(&core->to_fabric, echo);
}

static void read_echo(fg_agent_core *core, const fg_packet *packet, const fg_message *echo,
                      fg_time now)
{
    fg_key key = fg_key_back(fg_qp_key(&packet->headers), echo->qp);
    fg_flow_record *flow = fg_table_find(&core->flows, &key);
    if (!flow || !core->policy->on_echo || echo->sent_at < 0 || echo->sent_at > now)
        return;
    core->policy->on_echo(&core->view, &flow->view, echo->working_port, now - echo->sent_at, now);
    fg_flow_queues_wake(&core->queues, &flow->queue, now);
}

static void take_message(fg_agent_core *core, fg_packet *packet, fg_time now)
{
    fg_message message;
    if (!fg_message_read(packet, &message)) {
        fg_node_drop(&core->view.node, packet, FG_DROP_MALFORMED);
        return;
    }
    core->stats.reports_received++;
    bool probe = message.type == FG_MESSAGE_PROBE;
    bool concerns_us = probe ? core->view.settings.resequence : core->policy->stripes;
    fg_peer *peer = concerns_us ? fg_peer_from(&core->peers, &packet->headers, now) : NULL;
    if (message.type == FG_MESSAGE_PING)
        answer_ping(core, packet, &message);
    else if (message.type == FG_MESSAGE_ECHO)
        read_echo(core, packet, &message, now);
    else if (peer && probe)
        fg_partner_check_on_probe(&peer->check, &core->to_fabric, packet,
                                  core->resequencer.load.overloaded);
    else if (peer && message.type == FG_MESSAGE_PATHS)
        read_paths(core, peer, &message, now);
    else if (peer && message.type == FG_MESSAGE_QUERY)
        answer_query(core, peer, packet, &message, now);
    else if (peer && message.type == FG_MESSAGE_CONFIRMATION)
        read_confirmation(core, peer, message.psn, now);
    if (peer && message.overloaded)
        fg_partner_check_withdraw(&peer->check, core->view.time_scale, now);
    if (peer && (message.overloaded || message.type == FG_MESSAGE_CONFIRMATION))
        peer->partner.overloaded = message.overloaded;
    fg_node_consume(&core->view.node, packet);
}

/* Reads and clears the bits that agents set for each other, and resequences the packet. `peer` is
 * its sender if that is known already, as looking it up mostly costs two cache misses. */
static void resequence(fg_agent_core *core, fg_packet *packet, fg_peer *peer, fg_time now)
{
    uint8_t flags = fg_bth_flags(packet);
    bool announces = core->policy->stripes && fg_carries_announcement(&packet->headers);
    fg_key back = fg_key_back(fg_qp_key(&packet->headers), 0);
    fg_roce_set_flags(packet, flags & ~(FG_BTH_RESEQUENCES | FG_BTH_WANTS_REPORT));
    fg_peer *of_stream =
        fg_resequencer_take(&core->resequencer, packet, flags & FG_BTH_WANTS_REPORT, now);
    if (!announces)
        return;
    if (!peer)
        peer = of_stream ? of_stream : fg_peer_to(&core->peers, back, now);
    if (peer) {
        peer->addresses.entry.used = now;
        peer->partner.resequences = flags & FG_BTH_RESEQUENCES;
    }
}

void fg_inbound_receive(fg_agent_core *core, fg_packet *packet, fg_time now)
{
    const fg_headers *headers = &packet->headers;
    if (core->view.settings.resequence)
        fg_link_load_add(&core->resequencer.load, &core->view.node.ports[FG_AGENT_FABRIC], packet,
                         core->view.time_scale, now);
    if (fg_is_report(packet) || fg_is_ping(packet)) {
        take_message(core, packet, now);
        return;
    }
    if (fg_is_marker(packet)) {
        fg_resequencer_on_marker(&core->resequencer, headers, now);
        fg_node_consume(&core->view.node, packet);
        return;
    }
    fg_peer *peer = NULL;
    if (headers->kind == FG_KIND_ACK) {
        core->stats.naks += fg_is_nak(headers);
        if (core->policy->reads_acks)
            peer = read_ack(core, packet, now);
    } else if (fg_is_cnp(packet)) {
        core->stats.cnps++;
        if (core->policy->reads_acks && absorb_cnp(core, packet, now)) {
            fg_node_consume(&core->view.node, packet);
            return;
        }
    }
    if (core->view.settings.resequence && fg_is_roce(headers))
        resequence(core, packet, peer, now);
    else
        fg_port_queue_push(&core->to_host, packet);
}

fg_packet *fg_inbound_transmit(fg_agent_core *core, fg_time now)
{
    fg_packet *packet;
    while (!(packet = fg_port_queue_pop(&core->to_host)) &&
           fg_resequencer_feed(&core->resequencer, now))
        continue;
    return packet;
}
