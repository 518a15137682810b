/* Makes the groups, and chooses the windows. */
#include "core/memory.h"
#include "sim/state.h"

/* A shorter window would hold too few events to pay for itself. */
#define SHORTEST_WINDOW 100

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
static bool join_close_nodes(fg_sim *sim, fg_time *window)
{
    bool joined = false;
    uint32_t tapped = FG_NOBODY;
    *window = FG_WHEEL_SLOTS;
    for (uint32_t index = 0; index < sim->member_count; index++) {
        const fg_member *member = &sim->members[index];
        for (unsigned number = 0; number < member->node->port_count; number++) {
            const fg_port *port = &member->node->ports[number];
            if (port->tap)
                joined |= join(sim, index, tapped = tapped == FG_NOBODY ? index : tapped);
            if (member->wires[number].peer == FG_NOBODY)
                continue;
            if (port->link.delay < SHORTEST_WINDOW)
                joined |= join(sim, index, member->wires[number].peer);
            else
                *window = fg_min(*window, port->link.delay);
        }
    }
    return joined;
}

/* Between windows: whatever this worker does then is put off or mailed. */
static fg_worker *idle_worker(fg_sim *sim)
{
    fg_worker_open(sim->workers, sim->now, sim->now, sim->unread);
    return sim->workers;
}

static void regroup(fg_sim *sim)
{
    for (uint32_t group = 0; group < sim->group_count; group++)
        fg_worker_read_mail(idle_worker(sim), group);
    sim->group_count = 0;
    for (uint32_t index = 0; index < sim->member_count; index++) {
        fg_member *member = &sim->members[index], *leader = &sim->members[leader_of(sim, index)];
        if (member == leader) {
            member->next = NULL;
            member->group = sim->group_count++;
            sim->groups[member->group] = (fg_node_group){.first = member, .due = sim->now};
        } else {
            member->group = leader->group;
            member->next = leader->next;
            leader->next = member;
        }
    }
    for (fg_member *member = sim->members; member < sim->members + sim->member_count; member++)
        for (fg_wire *at = member->wires; at < member->wires + member->node->port_count; at++)
            at->peer_group = at->peer == FG_NOBODY ? FG_NOBODY : sim->members[at->peer].group;
}

static fg_time next_due(const fg_sim *sim)
{
    fg_time due = FG_NEVER;
    for (uint32_t index = 0; index < sim->worker_count; index++)
        due = fg_min(due, sim->workers[index].mail_due);
    for (uint32_t group = 0; group < sim->group_count; group++)
        due = fg_min(due, sim->groups[group].due);
    return due;
}

static void run_window(fg_sim *sim, fg_time start, fg_time end)
{
    fg_worker *worker = sim->workers;
    fg_worker_open(worker, start, end, !sim->unread);
    worker->mail_due = FG_NEVER;
    for (uint32_t group = 0; group < sim->group_count; group++)
        if (sim->groups[group].due < end || worker->boxes[sim->unread][group].count)
            fg_worker_run(worker, group);
    sim->now = fg_max(sim->now, worker->latest);
    sim->unread = !sim->unread;
}

bool fg_sim_run(fg_sim *sim, fg_time until, uint64_t budget)
{
    fg_time window, start;
    if (join_close_nodes(sim, &window) || sim->rewired)
        regroup(sim);
    sim->rewired = false;
    for (uint32_t index = 0; index < sim->member_count; index++)
        if (fg_member_has_news(&sim->members[index]))
            sim->groups[sim->members[index].group].due = sim->now;
    uint64_t before = fg_sim_events(sim);
    while ((start = next_due(sim)) <= until && start != FG_NEVER) {
        if (fg_sim_events(sim) - before >= budget)
            return true;
        run_window(sim, start, start + fg_min(window - 1, fg_min(until, FG_NEVER - 1) - start) + 1);
    }
    if (until != FG_NEVER)
        sim->now = fg_max(sim->now, until);
    return start != FG_NEVER;
}

static bool enrol(fg_sim *sim, uint32_t index, fg_node *node, uint64_t seed)
{
    fg_wire *wires = fg_allocate_lines(node->port_count * sizeof *wires);
    sim->members[index] =
        (fg_member){.node = node, .wires = wires, .wakes_at = FG_NEVER, .index = index};
    sim->leaders[index] = index;
    for (unsigned port = 0; wires && port < node->port_count; port++)
        wires[port] = (fg_wire){
            .peer = FG_NOBODY,
            .last_due = FG_LONG_AGO,
            .random = fg_mix(fg_mix(seed) + (uint64_t)index * FG_MAX_PORTS + port),
        };
    return wires != NULL;
}

static bool hire(fg_sim *sim, fg_worker *worker)
{
    worker->sim = sim;
    worker->members = sim->members;
    worker->mail_due = FG_NEVER;
    for (unsigned box = 0; box < 2; box++)
        worker->boxes[box] = fg_allocate_lines(sim->member_count * sizeof(fg_events));
    return worker->boxes[0] && worker->boxes[1];
}

fg_sim *fg_sim_new(fg_node **nodes, unsigned count, uint64_t seed)
{
    fg_sim *sim = calloc(1, sizeof *sim);
    if (!sim)
        return NULL;
    sim->members = fg_allocate_lines(count * sizeof *sim->members);
    sim->groups = fg_allocate_lines(count * sizeof *sim->groups);
    sim->leaders = fg_allocate_lines(count * sizeof *sim->leaders);
    sim->workers = fg_allocate_lines(sizeof *sim->workers);
    sim->rewired = true;
    bool whole = sim->members && sim->groups && sim->leaders && sim->workers;
    for (; whole && sim->member_count < count; sim->member_count++)
        whole = enrol(sim, sim->member_count, nodes[sim->member_count], seed);
    for (; whole && sim->worker_count < 1; sim->worker_count++)
        whole = hire(sim, &sim->workers[sim->worker_count]);
    if (!whole) {
        fg_sim_free(sim);
        return NULL;
    }
    if (count)
        fg_ask_for_huge_pages(nodes[0]->pool->memory,
                              nodes[0]->pool->stride * nodes[0]->pool->capacity);
    return sim;
}

void fg_sim_free(fg_sim *sim)
{
    for (uint32_t index = 0; index < sim->worker_count; index++) {
        fg_worker *worker = &sim->workers[index];
        for (unsigned box = 0; box < 2; box++) {
            for (uint32_t group = 0; worker->boxes[box] && group < sim->member_count; group++)
                free(worker->boxes[box][group].items);
            free(worker->boxes[box]);
        }
        free(worker->wheel.events.items);
    }
    for (uint32_t index = 0; index < sim->member_count; index++)
        free(sim->members[index].wires);
    free(sim->members);
    free(sim->groups);
    free(sim->leaders);
    free(sim->workers);
    free(sim);
}

void fg_sim_connect(fg_sim *sim, unsigned a, unsigned a_port, unsigned b, unsigned b_port)
{
    fg_wire *there = &sim->members[a].wires[a_port], *back = &sim->members[b].wires[b_port];
    there->peer = b;
    there->peer_port = (uint16_t)b_port;
    back->peer = a;
    back->peer_port = (uint16_t)a_port;
    sim->rewired = true;
}

fg_time fg_sim_now(const fg_sim *sim)
{
    return sim->now;
}

uint64_t fg_sim_events(const fg_sim *sim)
{
    uint64_t events = 0;
    for (uint32_t index = 0; index < sim->worker_count; index++)
        events += sim->workers[index].events;
    return events;
}

bool fg_sim_ran_out(const fg_sim *sim)
{
    bool ran_out = false;
    for (uint32_t index = 0; index < sim->worker_count; index++)
        ran_out |= sim->workers[index].out_of_memory;
    return ran_out;
}
