/* Makes and frees the simulator's state. */
#include "native/drivers/sim/state.h"
#include "native/packet/memory.h"

static bool init_sim_node(fg_sim *sim, uint32_t index, fg_node *node, uint64_t seed)
{
    fg_link_end *link_ends = fg_allocate(node->port_count * sizeof *link_ends);
    sim->sim_nodes[index] = (fg_sim_node){.node = node,
                                          .link_ends = link_ends,
                                          .wakes_at = FG_NEVER,
                                          .index = index,
                                          .port_count = (uint16_t)node->port_count};
    sim->parents[index] = index;
    for (unsigned port = 0; link_ends && port < node->port_count; port++)
        link_ends[port] = (fg_link_end){
            .peer = FG_NO_INDEX,
            .last_arrival = FG_LONG_AGO,
            .random = fg_mix(fg_mix(seed) + (uint64_t)index * FG_MAX_PORTS + port),
        };
    return link_ends != NULL;
}

static bool init_worker(fg_sim *sim, fg_worker *worker, fg_pool *pool)
{
    fg_ask_for_huge_pages(pool->memory, pool->stride * pool->capacity);
    worker->sim = sim;
    worker->pool = pool;
    worker->sim_nodes = sim->sim_nodes;
    worker->mail_due = FG_NEVER;
    for (unsigned mailbox = 0; mailbox < 2; mailbox++)
        worker->mailboxes[mailbox] = fg_allocate(sim->node_count * sizeof(fg_events));
    return worker->mailboxes[0] && worker->mailboxes[1];
}

fg_sim *fg_sim_new(fg_node **nodes, unsigned count, fg_pool **pools, unsigned threads,
                   uint64_t seed)
{
    fg_trim_heap();
    fg_sim *sim = fg_allocate(sizeof *sim);
    if (!sim)
        return NULL;
    sim->sim_nodes = fg_allocate(count * sizeof *sim->sim_nodes);
    sim->groups = fg_allocate(count * sizeof *sim->groups);
    sim->parents = fg_allocate(count * sizeof *sim->parents);
    sim->active = fg_allocate(count * sizeof *sim->active);
    sim->workers = fg_allocate(threads * sizeof *sim->workers);
    fg_thread_pool_init(&sim->thread_pool, threads, sim);
    sim->rewired = true;
    bool allocated = sim->sim_nodes && sim->groups && sim->parents && sim->active && sim->workers;
    for (; allocated && sim->node_count < count; sim->node_count++)
        allocated = init_sim_node(sim, sim->node_count, nodes[sim->node_count], seed);
    for (; allocated && sim->worker_count < threads; sim->worker_count++)
        allocated = init_worker(sim, &sim->workers[sim->worker_count], pools[sim->worker_count]);
    if (!allocated) {
        fg_sim_free(sim);
        return NULL;
    }
    return sim;
}

void fg_sim_free(fg_sim *sim)
{
    for (uint32_t index = 0; index < sim->worker_count; index++) {
        fg_worker *worker = &sim->workers[index];
        for (unsigned mailbox = 0; mailbox < 2; mailbox++) {
            for (uint32_t group = 0; worker->mailboxes[mailbox] && group < sim->node_count; group++)
                free(worker->mailboxes[mailbox][group].items);
            fg_release(worker->mailboxes[mailbox]);
        }
        free(worker->wheel.events.items);
    }
    for (uint32_t index = 0; index < sim->node_count; index++)
        fg_release(sim->sim_nodes[index].link_ends);
    fg_release(sim->sim_nodes);
    fg_release(sim->groups);
    fg_release(sim->parents);
    fg_release(sim->active);
    fg_release(sim->workers);
    fg_release(sim);
}

void fg_sim_connect(fg_sim *sim, unsigned a, unsigned a_port, unsigned b, unsigned b_port)
{
    fg_link_end *there = &sim->sim_nodes[a].link_ends[a_port],
                *back = &sim->sim_nodes[b].link_ends[b_port];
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
