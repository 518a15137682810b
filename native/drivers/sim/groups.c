/* Sorts the nodes into groups and partitions. The design is in state.h. */
#include "native/drivers/sim/state.h"

/* Links with less delay than this, in nanoseconds, stay inside a group. A shorter window would
 * hold too few events to repay its overhead. */
#define MIN_LOOKAHEAD 100

static uint32_t find_root(fg_sim *sim, uint32_t sim_node)
{
    while (sim->parents[sim_node] != sim_node)
        sim_node = sim->parents[sim_node] = sim->parents[sim->parents[sim_node]];
    return sim_node;
}

/* Merges two nodes' groups. Returns whether they were different groups. */
static bool merge(fg_sim *sim, uint32_t a, uint32_t b)
{
    a = find_root(sim, a);
    b = find_root(sim, b);
    sim->parents[fg_max(a, b)] = (uint32_t)fg_min(a, b);
    return a != b;
}

/* Groups the two ends of each short link, and all nodes with taps, whose captures must be
 * written in order. Also sets the lookahead. Returns whether any groups were merged. */
static bool merge_close_nodes(fg_sim *sim)
{
    bool joined = false;
    uint32_t tapped = FG_NO_INDEX;
    /* A window lasts up to two lookaheads, and must fit in the wheel. */
    sim->lookahead = FG_WHEEL_SLOTS / 2;
    for (uint32_t index = 0; index < sim->node_count; index++) {
        const fg_sim_node *sim_node = &sim->sim_nodes[index];
        for (unsigned number = 0; number < sim_node->port_count; number++) {
            const fg_port *port = &sim_node->node->ports[number];
            if (port->tap && tapped == FG_NO_INDEX)
                tapped = index;
            if (port->tap)
                joined |= merge(sim, index, tapped);
            if (sim_node->link_ends[number].peer == FG_NO_INDEX)
                continue;
            if (port->link.delay < MIN_LOOKAHEAD)
                joined |= merge(sim, index, sim_node->link_ends[number].peer);
            else
                sim->lookahead = fg_min(sim->lookahead, port->link.delay);
        }
    }
    return joined;
}

static void make_groups(fg_sim *sim)
{
    sim->group_count = 0;
    for (uint32_t index = 0; index < sim->node_count; index++) {
        fg_sim_node *sim_node = &sim->sim_nodes[index],
                    *root = &sim->sim_nodes[find_root(sim, index)];
        if (sim_node == root) {
            sim_node->next = NULL;
            sim_node->group = sim->group_count++;
            sim->groups[sim_node->group] =
                (fg_node_group){.first = sim_node, .due = sim->now, .partition = FG_NO_INDEX};
        } else {
            sim_node->group = root->group;
            sim_node->next = root->next;
            sim->groups[root->group].second = root->next = sim_node;
        }
    }
    for (fg_sim_node *sim_node = sim->sim_nodes; sim_node < sim->sim_nodes + sim->node_count;
         sim_node++)
        for (fg_link_end *link_end = sim_node->link_ends;
             link_end < sim_node->link_ends + sim_node->port_count; link_end++)
            link_end->peer_group =
                link_end->peer == FG_NO_INDEX ? FG_NO_INDEX : sim->sim_nodes[link_end->peer].group;
}

/* Two-colours the groups that `root` reaches, breadth first. Returns false if they are not
 * bipartite. */
static bool two_colour(fg_sim *sim, uint32_t root)
{
    uint32_t *queue = sim->active, count = 0;
    sim->groups[queue[count++] = root].partition = 0;
    for (uint32_t at = 0; at < count; at++) {
        const fg_node_group *group = &sim->groups[queue[at]];
        for (const fg_sim_node *sim_node = group->first; sim_node; sim_node = sim_node->next) {
            for (unsigned port = 0; port < sim_node->port_count; port++) {
                uint32_t peer = sim_node->link_ends[port].peer_group;
                if (peer == FG_NO_INDEX)
                    continue;
                if (sim->groups[peer].partition == FG_NO_INDEX)
                    sim->groups[queue[count++] = peer].partition = !group->partition;
                else if (sim->groups[peer].partition == group->partition && peer != queue[at])
                    return false;
            }
        }
    }
    return true;
}

static void make_partitions(fg_sim *sim)
{
    sim->partition_count = 2;
    sim->turn = 0;
    for (uint32_t group = 0; group < sim->group_count && sim->partition_count == 2; group++)
        if (sim->groups[group].partition == FG_NO_INDEX && !two_colour(sim, group))
            sim->partition_count = 1;
    for (uint32_t group = 0; group < sim->group_count && sim->partition_count == 1; group++)
        sim->groups[group].partition = 0;
}

void fg_groups_update(fg_sim *sim)
{
    if (!merge_close_nodes(sim) && !sim->rewired)
        return;
    sim->rewired = false;
    /* An empty window moves all mail to its nodes, so that the groups can be renumbered. */
    fg_worker_begin_window(sim->workers, sim->now, sim->now);
    for (uint32_t group = 0; group < sim->group_count; group++)
        fg_worker_read_mail(sim->workers, group);
    make_groups(sim);
    make_partitions(sim);
}
