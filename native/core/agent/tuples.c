/* Who sends on each 5-tuple. A switch sees a gap only if all of a 5-tuple is silent. */
#include "core/agent/policy.h"

static bool tuples_matter(const fg_agent *agent)
{
    return agent->settings.repath != FG_REPATH_PORT &&
           (agent->policy->cuts_before || agent->policy->departs);
}

static void take_over(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now)
{
    fg_key key = fg_tuple_key(&packet->headers);
    fg_tuple *tuple = fg_table_find(&agent->tuples, &key);
    /* An ACK or a report matters only on a 5-tuple that a flow has. */
    if (!tuple && flow && (tuple = fg_table_add(&agent->tuples, &key, now))) {
        tuple->user = flow;
        tuple->shared_last = FG_LONG_AGO;
    }
    if (flow)
        flow->tuple = tuple;
    if (!tuple)
        return;
    if (tuple->user != flow) {
        if (tuple->user)
            fg_hold_wake(agent, tuple->user, now);
        tuple->user = flow;
        /* Of the two that shared it, the newcomer may learn only of the other's last packet. */
        tuple->shared_last = tuple->entry.used;
    }
    tuple->entry.used = now;
}

void fg_tuple_use(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time now)
{
    if (!tuples_matter(agent))
        return;
    /* Mostly a flow goes on as it was. Its addresses never change, so the ports tell. */
    fg_tuple *last = flow ? flow->tuple : NULL;
    if (last && last->user == flow && last->entry.key.id == fg_tuple_key(&packet->headers).id)
        last->entry.used = now;
    else
        take_over(agent, flow, packet, now);
}

bool fg_tuple_is_masked(const fg_agent *agent, const fg_flow *flow, fg_time now)
{
    const fg_tuple *tuple = flow->tuple;
    return tuples_matter(agent) && tuple &&
           (tuple->user != flow || now - tuple->shared_last <= agent->settings.timeout);
}
