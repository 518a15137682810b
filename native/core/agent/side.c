/* What passes straight through the agent, and PFC in both directions. */
#include "core/agent/agent.h"

void fg_side_pass(fg_agent *agent, unsigned to, fg_packet *packet)
{
    fg_side *side = &agent->sides[to];
    const fg_headers *headers = &packet->headers;
    unsigned priority = fg_priority_of(&agent->settings.priorities, packet);
    /* An ACK that passed its QP's READ responses would have the requester ask for them again. */
    fg_responder_slot *slot = &side->responders[headers->qp % FG_RESPONDER_SLOTS];
    bool follows = headers->response && side->waiting && slot->count;
    bool ordered = follows || (headers->response && headers->kind == FG_KIND_DATA);
    if (follows)
        priority = slot->priority;
    if (fg_overflows(agent, side->queues[priority].bytes)) {
        fg_node_drop(&agent->node, packet, FG_DROP_QUEUE_FULL);
        return;
    }
    if ((packet->ordered = ordered))
        *slot = (fg_responder_slot){slot->count + 1, (uint8_t)priority};
    fg_side_push(side, priority, packet);
}

void fg_side_review_pauses(fg_side *side, fg_time now)
{
    side->last_pause = now;
    side->paused = 0;
    side->resume_at = FG_NEVER;
    for (unsigned priority = 0; priority < FG_PRIORITIES; priority++) {
        if (side->pauses.until[priority] > now) {
            side->paused |= 1u << priority;
            side->resume_at = fg_min(side->resume_at, side->pauses.until[priority]);
        }
    }
}

static void tell_nic(fg_agent *agent, unsigned priorities, bool pause)
{
    fg_packet *frame = fg_node_make(&agent->node);
    if (!frame)
        return;
    fg_pfc_build(frame, priorities, pause ? priorities : 0);
    fg_side_push(&agent->sides[FG_AGENT_HOST], FG_LINK_CONTROL, frame);
    agent->stats.pfc_to_nic += pause;
}

void fg_side_take_pause(fg_agent *agent, unsigned port, fg_packet *frame, fg_time now)
{
    agent->stats.pfc_relayed++;
    fg_pfc_obey(frame, &agent->node.ports[port], now, &agent->sides[port].pauses);
    fg_side_review_pauses(&agent->sides[port], now);
    if (fg_overflows(agent, agent->sides[!port].queues[FG_LINK_CONTROL].bytes))
        fg_node_drop(&agent->node, frame, FG_DROP_QUEUE_FULL);
    else
        fg_side_push(&agent->sides[!port], FG_LINK_CONTROL, frame);
    /* The NIC heeds only the latest frame, so a pause of ours must follow the fabric's. */
    fg_nic_pause *shared = agent->nic_pause;
    if (port == FG_AGENT_FABRIC && __atomic_load_n(&shared->wanted_by, __ATOMIC_RELAXED))
        tell_nic(agent, __atomic_load_n(&shared->priorities, __ATOMIC_RELAXED), true);
}

/* Pauses the priorities that we hold at the mark. Resumes them at half of that, unless the fabric
 * or another thread wants them paused. */
void fg_side_regulate_nic(fg_agent *agent, fg_time now)
{
    uint64_t mark = agent->settings.pause_nic_at, held = agent->stats.held_bytes;
    fg_nic_pause *shared = agent->nic_pause;
    if (agent->renew_nic_pause == FG_NEVER) {
        if (!mark || held < mark)
            return;
        __atomic_add_fetch(&shared->wanted_by, 1, __ATOMIC_RELAXED);
    } else if (!mark || held <= mark / 2) {
        agent->renew_nic_pause = FG_NEVER;
        if (__atomic_sub_fetch(&shared->wanted_by, 1, __ATOMIC_RELAXED))
            return;
        unsigned ours = __atomic_exchange_n(&shared->priorities, 0, __ATOMIC_RELAXED);
        if ((ours &= ~agent->sides[FG_AGENT_FABRIC].paused))
            tell_nic(agent, ours, false);
        return;
    } else if (agent->renew_nic_pause > now) {
        return;
    }
    unsigned holding = agent->lone ? 1u << agent->lone->priority : 0;
    for (unsigned priority = 0; priority < FG_PRIORITIES; priority++)
        holding |= (unsigned)(agent->classes[priority].bounds.count > 0) << priority;
    agent->renew_nic_pause =
        now + fg_pfc_duration(&agent->node.ports[FG_AGENT_HOST], FG_PFC_MAX_QUANTA) / 2;
    tell_nic(agent, __atomic_or_fetch(&shared->priorities, holding, __ATOMIC_RELAXED), true);
}
