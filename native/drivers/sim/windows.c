/* The main loop: chooses each window, and shares its groups among the threads. The design is in
 * state.h. */
#include "native/drivers/sim/state.h"

enum {
    /* One thread finishes a window with fewer events than this sooner than several would. */
    MIN_PARALLEL_EVENTS = 256,
    /* A thread's pool may have this many more free packets than the next thread's. */
    MAX_POOL_IMBALANCE = 4096,
};

/* Adds without overflowing FG_NEVER. */
static fg_time later_by(fg_time time, fg_time span)
{
    return time + fg_min(span, FG_NEVER - time);
}

/* When each partition next has an event. All unread mail is for the one whose turn it is. */
static void find_due(const fg_sim *sim, fg_time due[2])
{
    due[0] = due[1] = FG_NEVER;
    for (const fg_node_group *at = sim->groups; at < sim->groups + sim->group_count; at++)
        due[at->partition] = fg_min(due[at->partition], at->due);
    for (uint32_t index = 0; index < sim->worker_count; index++)
        due[sim->turn] = fg_min(due[sim->turn], sim->workers[index].mail_due);
}

static uint32_t list_active(fg_sim *sim, fg_time end)
{
    uint32_t count = 0;
    for (uint32_t group = 0; group < sim->group_count; group++) {
        if (sim->groups[group].partition != sim->turn)
            continue;
        bool active = sim->groups[group].due < end;
        for (uint32_t from = 0; from < sim->worker_count && !active; from++)
            active = sim->workers[from].mailboxes[sim->unread_mailbox][group].count;
        sim->active[count] = group;
        count += active;
    }
    return count;
}

/* Claims a group, and starts to fetch its state. Returns FG_NO_INDEX if the share has run out. */
static uint32_t claim(fg_sim *sim, fg_worker *owner)
{
    unsigned at = owner->claimed++;
    if (at >= owner->share_end)
        return FG_NO_INDEX;
    fg_groups_warm(sim, &sim->active[at], owner->share_end - at);
    return sim->active[at];
}

/* A thread runs its own share first, whose state its cache may still hold, and then steals work. It
 * claims one group ahead, whose state then arrives while the other runs. */
static void run_groups(void *context, unsigned thread)
{
    fg_sim *sim = context;
    for (uint32_t step = 0; step < sim->worker_count; step++) {
        fg_worker *owner = &sim->workers[(thread + step) % sim->worker_count];
        for (uint32_t group = claim(sim, owner), next; group != FG_NO_INDEX; group = next) {
            next = claim(sim, owner);
            fg_worker_run(&sim->workers[thread], group);
        }
    }
}

static uint32_t spare_packets(const fg_pool *pool)
{
    return pool->touched - pool->in_use;
}

/* A packet is freed into the pool of the thread that consumes it, so pools must be rebalanced. */
static void rebalance_pools(fg_pool *a, fg_pool *b)
{
    while (spare_packets(a) > spare_packets(b) + MAX_POOL_IMBALANCE)
        fg_pool_give(b, fg_pool_take(a));
}

static void run_window(fg_sim *sim, fg_time start, fg_time end)
{
    uint64_t before = fg_sim_events(sim), count = list_active(sim, end);
    for (uint32_t index = 0; index < sim->worker_count; index++) {
        fg_worker *worker = &sim->workers[index];
        fg_worker_begin_window(worker, start, end);
        atomic_store_explicit(&worker->claimed, count * index / sim->worker_count,
                              memory_order_relaxed);
        worker->share_end = (unsigned)(count * (index + 1) / sim->worker_count);
    }
    if (sim->worker_count > 1 && count > 1 && sim->window_events >= MIN_PARALLEL_EVENTS)
        fg_thread_pool_run(&sim->thread_pool);
    else
        run_groups(sim, 0);
    for (uint32_t index = 0; index < sim->worker_count; index++) {
        sim->now = fg_max(sim->now, sim->workers[index].latest);
        rebalance_pools(sim->workers[index].pool,
                        sim->workers[(index + 1) % sim->worker_count].pool);
    }
    sim->window_events = (sim->window_events + fg_sim_events(sim) - before) / 2; /* smoothed */
    if (sim->partition_count == 1)
        sim->unread_mailbox = !sim->unread_mailbox;
    else
        sim->turn = !sim->turn;
}

bool fg_sim_run(fg_sim *sim, fg_time until, uint64_t budget)
{
    fg_groups_update(sim);
    for (const fg_sim_node *at = sim->sim_nodes; at < sim->sim_nodes + sim->node_count; at++)
        if (fg_sim_node_has_new_work(at))
            sim->groups[at->group].due = sim->now;
    sim->thread_pool.job = run_groups;

    fg_time due[2];
    for (uint64_t before = fg_sim_events(sim);;) {
        /* Stop, but only once the partition that is behind has caught up. */
        if (fg_sim_events(sim) - before >= budget)
            until = fg_min(until, sim->now);
        find_due(sim, due);
        if (fg_min(due[0], due[1]) >= later_by(until, 1))
            break;
        /* The window may run until one lookahead after the earliest time at which a neighbour
         * could send to this partition. The neighbour may do so by itself, or in answer to a
         * frame from this window. */
        fg_time start = due[sim->turn];
        fg_time earliest_send = sim->partition_count == 1
                                    ? start
                                    : fg_min(due[!sim->turn], later_by(start, sim->lookahead));
        run_window(sim, start, fg_min(later_by(earliest_send, sim->lookahead), later_by(until, 1)));
    }
    fg_thread_pool_stop(&sim->thread_pool);
    if (until != FG_NEVER)
        sim->now = fg_max(sim->now, until);
    return fg_min(due[0], due[1]) != FG_NEVER;
}
