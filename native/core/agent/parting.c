/* QPs to one host may run at the same PSNs, and then no ACK says which of them it is for.
 *
 * So the one in front, the *leader*, asks for an ACK of a PSN that it alone has sent, and the
 * others stop short of that PSN. That idles their share of the link for a round trip. It is done
 * seldom enough to cost next to nothing, and more often if the path is congested anyway. */
#include "core/agent/policy.h"

enum {
    AMBIGUOUS_ACKS = 64, /* before each parting, so that short flows never pay */
    REST = 24,           /* times as long as the last one took */
    CONGESTED_REST = 8,
};

static fg_time latest_end(const fg_agent *agent, const fg_parting *parting)
{
    return parting->since + agent->settings.max_delay / 8;
}

void fg_parting_end(fg_agent *agent, fg_peer *peer, fg_time now)
{
    fg_parting *parting = &peer->parting;
    parting->leader = NULL;
    parting->took = fg_min(now, latest_end(agent, parting)) - parting->since;
    parting->ambiguous = peer->addresses.ambiguous;
    fg_list *flows = &peer->addresses.unpaired;
    for (fg_list *at = flows->next; at != flows; at = at->next)
        fg_hold_wake(agent, FG_CONTAINER(at, fg_flow, progress.pairing.unpaired), now);
}

void fg_parting_departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    fg_peer *peer = flow->progress.peer;
    fg_parting *parting = &peer->parting;
    if (parting->leader && now >= latest_end(agent, parting))
        fg_parting_end(agent, peer, now);
    uint32_t ambiguous = peer->addresses.ambiguous - parting->ambiguous;
    bool congested = peer->last_cnp > parting->since;
    bool due = ambiguous >= (congested ? 1 : AMBIGUOUS_ACKS) &&
               now >= parting->since + (1 + (congested ? CONGESTED_REST : REST)) * parting->took;
    if (!due || parting->leader || !flow->progress.pairing.leads)
        return;
    parting->leader = flow;
    parting->since = now;
    parting->psn = packet->headers.psn;
    fg_roce_request_ack(packet);
}

fg_time fg_parting_allows(const fg_agent *agent, const fg_flow *flow, fg_time now)
{
    const fg_parting *parting = &flow->progress.peer->parting;
    if (!parting->leader || flow->progress.pairing.leads ||
        fg_psn_ahead(flow->queue.head->headers.psn, parting->psn) < 0)
        return now;
    return fg_min(latest_end(agent, parting), fg_keep_flowlet(agent, flow, now));
}
