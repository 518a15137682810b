/* Makes and frees the simulator's state. */
#include "core/memory.h"
#include "sim/state.h"

static bool enrol(fg_sim *sim, uint32_t index, fg_node *node, uint64_t seed)
{
    fg_wire *wires = fg_allocate_lines(node->port_count * sizeof *wires);
    sim->members[index] = (fg_member){.node = node,
                                      .wires = wires,
                                      .wakes_at = FG_NEVER,
                                      .index = index,
                                      .port_count = (uint16_t)node->port_count};
    sim->leaders[index] = index;
    for (unsigned port = 0; wires && port < node->port_count; port++)
        wires[port] = (fg_wire){
            .peer = FG_NOBODY,
            .last_due = FG_LONG_AGO,
            .random = fg_mix(fg_mix(seed) + (uint64_t)index * FG_MAX_PORTS + port),
        };
    return wires != NULL;
}

static bool hire(fg_sim *sim, fg_worker *worker, fg_pool *pool)
{
    fg_ask_for_huge_pages(pool->memory, pool->stride * pool->capacity);
    worker->sim = sim;
    worker->pool = pool;
    worker->members = sim->members;
    worker->mail_due = FG_NEVER;
    for (unsigned box = 0; box < 2; box++)
        worker->boxes[box] = fg_allocate_lines(sim->member_count * sizeof(fg_events));
    return worker->boxes[0] && worker->boxes[1];
}

fg_sim *fg_sim_new(fg_node **nodes, unsigned count, fg_pool **pools, unsigned threads,
                   uint64_t seed)
{
    fg_sim *sim = fg_allocate_lines(sizeof *sim);
    if (!sim)
        return NULL;
    sim->members = fg_allocate_lines(count * sizeof *sim->members);
    sim->groups = fg_allocate_lines(count * sizeof *sim->groups);
    sim->leaders = fg_allocate_lines(count * sizeof *sim->leaders);
    sim->active = fg_allocate_lines(count * sizeof *sim->active);
    sim->workers = fg_allocate_lines(threads * sizeof *sim->workers);
    fg_crew_init(&sim->crew, threads, sim);
    sim->rewired = true;
    bool whole = sim->members && sim->groups && sim->leaders && sim->active && sim->workers;
    for (; whole && sim->member_count < count; sim->member_count++)
        whole = enrol(sim, sim->member_count, nodes[sim->member_count], seed);
    for (; whole && sim->worker_count < threads; sim->worker_count++)
        whole = hire(sim, &sim->workers[sim->worker_count], pools[sim->worker_count]);
    if (!whole) {
        fg_sim_free(sim);
        return NULL;
    }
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
    free(sim->active);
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
