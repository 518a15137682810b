/* Answers what policies ask. policy.h describes each function. */
#include "hostagent/core/agent.h"
#include "hostagent/core/messages.h"
#include "native/include/histogram.h"

fg_time fg_silent_for(const fg_flow *flow, fg_time silence, fg_time now)
{
    return fg_flow_silent_for(fg_record_of(flow), silence, now);
}

fg_time fg_flowlet_gap(const fg_agent *agent)
{
    return agent->settings.timeout + agent->settings.guard;
}

/* A queue that builds on the way stretches a silence, so only five eighths of the timeout are used.
 */
fg_time fg_keep_flowlet(const fg_agent *agent, const fg_flow *flow, fg_time now)
{
    return fg_silent_for(flow, agent->settings.timeout * 5 / 8, now);
}

bool fg_was_paused(const fg_agent *agent, fg_time now)
{
    return fg_port_queue_was_paused(&fg_core_of(agent)->to_fabric, now);
}

uint64_t fg_gaps_measured(const fg_agent *agent)
{
    return fg_core_of(agent)->gaps.count;
}

fg_time fg_gap_percentile(const fg_agent *agent, double percent)
{
    uint64_t buckets[FG_HOST_GAP_BUCKETS];
    fg_gap_histogram_read(&fg_core_of(agent)->gaps, buckets);
    return fg_histogram_percentile(buckets, FG_HOST_GAP_BITS, percent);
}

uint16_t fg_random_source_port(fg_agent *agent)
{
    return fg_random_dynamic_port(&agent->random);
}

void fg_change_port(fg_agent *agent, fg_flow *flow)
{
    if (agent->settings.repath == FG_REPATH_NONE)
        return;
    flow->source_port = fg_random_source_port(agent);
    FG_NOTE(agent, flow, "The agent changes the flow's UDP source port to %u.", flow->source_port);
    fg_core_of(agent)->stats.ports_changed++;
}

void fg_ping(fg_agent *agent, const fg_packet *like, uint16_t source_port, fg_time now)
{
    fg_packet *ping = fg_make_ping(&agent->node, like, source_port, now);
    if (ping)
        fg_port_queue_push(&fg_core_of(agent)->to_fabric, ping);
}

void fg_give_up_cut(fg_agent *agent, fg_flow *flow)
{
    if (flow->cutting)
        FG_NOTE(agent, flow,
                "The agent ends the pause early, because the flow's packets must leave now.");
    fg_core_of(agent)->stats.gaps_given_up += flow->cutting;
    flow->cutting = false;
}

void fg_count_backoff(fg_agent *agent)
{
    fg_core_of(agent)->stats.backoffs++;
}

fg_partner *fg_partner_of(fg_agent *agent, fg_flow *flow, fg_time now)
{
    const fg_flow_record *record = fg_record_of(flow);
    fg_peer *peer = record->acks->peer;
    if (!peer && !(peer = fg_peer_to(&fg_core_of(agent)->peers, record->entry.key, now)))
        return NULL;
    peer->addresses.entry.used = now;
    return &peer->partner;
}

bool fg_check_partner(fg_agent *agent, fg_partner *partner, const fg_packet *packet, fg_time now)
{
    fg_partner_check *check = &FG_CONTAINER(partner, fg_peer, partner)->check;
    check->passed |= fg_core_of(agent)->is_open_loop;
    if (!check->passed)
        fg_partner_check_try(check, &fg_core_of(agent)->to_fabric, packet, now);
    return check->passed;
}

fg_time fg_hold_deadline(const fg_agent *agent, const fg_flow *flow)
{
    return fg_flow_queue_deadline(&fg_core_of(agent)->queues, &fg_record_of(flow)->queue);
}

double fg_rtt_noise_of(const fg_agent *agent)
{
    return fg_core_of(agent)->acks.noise.mean;
}

bool fg_is_tracked(const fg_flow *flow, fg_time now)
{
    const fg_flow_record *record = fg_record_of(flow);
    return record->acks->rtt.latest && !record->acks->recovering && now >= record->untracked_until;
}

/* After the NIC has gone back, what lies beyond `last_sent` is lost, so no ACK will come for it. */
bool fg_is_drained(const fg_flow *flow)
{
    const fg_flow_acks *acks = fg_record_of(flow)->acks;
    return fg_psn_ahead(acks->pairing.acked, acks->last_sent) >= 0;
}

bool fg_hold_until_drained(fg_flow *flow, fg_time now)
{
    return flow->draining = fg_is_tracked(flow, now);
}

uint32_t fg_in_flight(const fg_flow *flow)
{
    const fg_flow_acks *acks = fg_record_of(flow)->acks;
    return (uint32_t)fg_max(fg_psn_ahead(acks->last_sent, acks->pairing.acked), 0);
}

fg_time fg_timed_out_at(const fg_flow *flow)
{
    return fg_record_of(flow)->acks->timed_out_at;
}

bool fg_had_cnp(const fg_flow *flow, fg_time within, fg_time now)
{
    const fg_peer *peer = fg_record_of(flow)->acks->peer;
    return peer && peer->last_cnp && now - peer->last_cnp < within;
}

fg_time fg_base_rtt(const fg_flow *flow)
{
    const fg_peer *peer = fg_record_of(flow)->acks->peer;
    return peer ? peer->base_rtt.least.best : 0;
}

fg_time fg_steady_rtt(const fg_progress *progress)
{
    return fg_rtt_steady(&fg_record_of(FG_CONTAINER(progress, fg_flow, progress))->acks->rtt);
}

bool fg_journal_has_flow(const fg_node *node, const fg_flow *flow)
{
    const fg_key *key = &fg_record_of(flow)->entry.key;
    return fg_journal_has_qp(node, &key->src, &key->dst, (uint32_t)key->id);
}

/* What is decided about a far host concerns every flow to it. */
bool fg_journal_has_partner(const fg_node *node, const fg_partner *partner)
{
    const fg_key *key = &FG_CONTAINER(partner, fg_peer, partner)->addresses.entry.key;
    return fg_journal_has_qp(node, &key->src, &key->dst, node->journal->qps[0]) ||
           fg_journal_has_qp(node, &key->src, &key->dst, node->journal->qps[1]);
}
