/* Sorts the nodes into groups and teams. */
#include "sim/state.h"

/* A shorter window would hold too few events to pay for itself. */
#define SHORTEST_LOOKAHEAD 100

static uint32_t leader_of(fg_sim *sim, uint32_t member)
{
    while (sim->leaders[member] != member)
        member = sim->leaders[member] = sim->leaders[sim->leaders[member]];
    return member;
}

/* Returns whether they were apart. */
static bool join(fg_sim *sim, uint32_t a, uint32_t b)
{
    a = leader_of(sim, a);
    b = leader_of(sim, b);
    sim->leaders[fg_max(a, b)] = (uint32_t)fg_min(a, b);
    return a != b;
}

/* Joins the ends of short links, and the nodes with taps, whose records must be in order. */
static bool join_close_nodes(fg_sim *sim)
{
    bool joined = false;
    uint32_t tapped = FG_NOBODY;
    sim->lookahead = FG_WHEEL_SLOTS / 2;
    for (uint32_t index = 0; index < sim->member_count; index++) {
        const fg_member *member = &sim->members[index];
        for (unsigned number = 0; number < member->port_count; number++) {
            const fg_port *port = &member->node->ports[number];
            if (port->tap && tapped == FG_NOBODY)
                tapped = index;
            if (port->tap)
                joined |= join(sim, index, tapped);
            if (member->wires[number].peer == FG_NOBODY)
                continue;
            if (port->link.delay < SHORTEST_LOOKAHEAD)
                joined |= join(sim, index, member->wires[number].peer);
            else
                sim->lookahead = fg_min(sim->lookahead, port->link.delay);
        }
    }
    return joined;
}

static void make_groups(fg_sim *sim)
{
    sim->group_count = 0;
    for (uint32_t index = 0; index < sim->member_count; index++) {
        fg_member *member = &sim->members[index], *leader = &sim->members[leader_of(sim, index)];
        if (member == leader) {
            member->next = NULL;
            member->group = sim->group_count++;
            sim->groups[member->group] = (fg_node_group){member, sim->now, .team = FG_NOBODY};
        } else {
            member->group = leader->group;
            member->next = leader->next;
            leader->next = member;
        }
    }
    for (fg_member *member = sim->members; member < sim->members + sim->member_count; member++)
        for (fg_wire *wire = member->wires; wire < member->wires + member->port_count; wire++)
            wire->peer_group = wire->peer == FG_NOBODY ? FG_NOBODY : sim->members[wire->peer].group;
}

/* Gives all that the group reaches a team, breadth first. False if a link stays within one. */
static bool spread_teams(fg_sim *sim, uint32_t root)
{
    uint32_t *queue = sim->active, count = 0;
    sim->groups[queue[count++] = root].team = 0;
    for (uint32_t at = 0; at < count; at++) {
        const fg_node_group *group = &sim->groups[queue[at]];
        for (const fg_member *member = group->first; member; member = member->next) {
            for (unsigned port = 0; port < member->port_count; port++) {
                uint32_t peer = member->wires[port].peer_group;
                if (peer == FG_NOBODY)
                    continue;
                if (sim->groups[peer].team == FG_NOBODY)
                    sim->groups[queue[count++] = peer].team = !group->team;
                else if (sim->groups[peer].team == group->team && peer != queue[at])
                    return false;
            }
        }
    }
    return true;
}

static void make_teams(fg_sim *sim)
{
    sim->teams = 2;
    sim->turn = 0;
    for (uint32_t group = 0; group < sim->group_count && sim->teams == 2; group++)
        if (sim->groups[group].team == FG_NOBODY && !spread_teams(sim, group))
            sim->teams = 1;
    for (uint32_t group = 0; group < sim->group_count && sim->teams == 1; group++)
        sim->groups[group].team = 0;
}

void fg_groups_review(fg_sim *sim)
{
    if (!join_close_nodes(sim) && !sim->rewired)
        return;
    sim->rewired = false;
    fg_worker_open(sim->workers, sim->now, sim->now); /* an empty window puts all mail off */
    for (uint32_t group = 0; group < sim->group_count; group++)
        fg_worker_read_mail(sim->workers, group);
    make_groups(sim);
    make_teams(sim);
}
