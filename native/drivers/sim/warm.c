/* Fetches groups' state before they run, since a large network does not fit in the cache.
 *
 * Each pointer that is followed can cost a wait for memory. So a group's state is fetched in three
 * steps, one with each of the groups that run before it. The first two read only what no thread is
 * changing, since another thread may yet claim the group. */
#include "native/drivers/sim/state.h"

enum {
    WARM_FRAMES = 8, /* more than this keep the memory busy by themselves, as the mail is read */
};

static const fg_events *mail_for(const fg_sim *sim, uint32_t group, uint32_t from)
{
    return &sim->workers[from].mailboxes[sim->unread_mailbox][group];
}

static void fetch_sim_nodes(const fg_sim *sim, uint32_t number)
{
    const fg_node_group *group = &sim->groups[number];
    fg_prefetch(group->first, sizeof(fg_sim_node));
    fg_prefetch(group->second, sizeof(fg_sim_node));
}

static void fetch_nodes(const fg_sim *sim, uint32_t group)
{
    for (const fg_sim_node *at = sim->groups[group].first; at; at = at->next)
        fg_prefetch_between(at->node, &at->node->choice);
    for (uint32_t from = 0; from < sim->worker_count; from++)
        fg_prefetch(mail_for(sim, group, from)->items, WARM_FRAMES * sizeof(fg_event));
}

static void fetch_ports_and_mail(const fg_sim *sim, uint32_t group)
{
    for (const fg_sim_node *at = sim->groups[group].first; at; at = at->next) {
        const fg_node *node = at->node;
        fg_prefetch(at->link_ends, at->port_count * sizeof *at->link_ends);
        fg_prefetch(node->ports, at->port_count * sizeof *node->ports);
        if (node->ops->warm)
            node->ops->warm(node);
    }
    for (uint32_t from = 0; from < sim->worker_count; from++) {
        const fg_events *mail = mail_for(sim, group, from);
        for (uint32_t at = 0; at < mail->count && at < WARM_FRAMES; at++)
            fg_prefetch_packet(mail->items[at].packet);
    }
}

void fg_groups_warm(const fg_sim *sim, const uint32_t *groups, unsigned count)
{
    if (count > 2)
        fetch_sim_nodes(sim, groups[2]);
    if (count > 1)
        fetch_nodes(sim, groups[1]);
    fetch_ports_and_mail(sim, groups[0]);
}
