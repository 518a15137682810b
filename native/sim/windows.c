/* Chooses the windows, and shares out their groups. */
#include "sim/state.h"

enum {
    FEWEST_SHARED_EVENTS = 256, /* in a window; fewer are done sooner by one thread */
    SPARE_PACKETS = 4096,       /* by which two pools may differ */
};

static fg_time later_by(fg_time time, fg_time span)
{
    return time + fg_min(span, FG_NEVER - time);
}

/* When each team next has something to do. All mail is for the team whose turn it is. */
static void find_due(const fg_sim *sim, fg_time due[2])
{
    due[0] = due[1] = FG_NEVER;
    for (const fg_node_group *at = sim->groups; at < sim->groups + sim->group_count; at++)
        due[at->team] = fg_min(due[at->team], at->due);
    for (uint32_t index = 0; index < sim->worker_count; index++)
        due[sim->turn] = fg_min(due[sim->turn], sim->workers[index].mail_due);
}

static uint32_t list_active(fg_sim *sim, fg_time end)
{
    uint32_t count = 0;
    for (uint32_t group = 0; group < sim->group_count; group++) {
        if (sim->groups[group].team != sim->turn)
            continue;
        bool active = sim->groups[group].due < end;
        for (uint32_t from = 0; from < sim->worker_count && !active; from++)
            active = sim->workers[from].boxes[sim->unread][group].count;
        sim->active[count] = group;
        count += active;
    }
    return count;
}

/* A thread begins with its own share, whose state its cache may still hold, and then helps out. */
static void run_groups(void *context, unsigned thread)
{
    fg_sim *sim = context;
    for (uint32_t step = 0; step < sim->worker_count; step++) {
        fg_worker *owner = &sim->workers[(thread + step) % sim->worker_count];
        for (unsigned at; (at = owner->claimed++) < owner->share_end;)
            fg_worker_run(&sim->workers[thread], sim->active[at]);
    }
}

static uint32_t spare_packets(const fg_pool *pool)
{
    return pool->touched - pool->in_use;
}

/* Packets that one thread makes and another consumes must find their way back. */
static void level_pools(fg_pool *a, fg_pool *b)
{
    while (spare_packets(a) > spare_packets(b) + SPARE_PACKETS)
        fg_pool_give(b, fg_pool_take(a));
}

static void run_window(fg_sim *sim, fg_time start, fg_time end)
{
    uint64_t before = fg_sim_events(sim), count = list_active(sim, end);
    for (uint32_t index = 0; index < sim->worker_count; index++) {
        fg_worker *worker = &sim->workers[index];
        fg_worker_open(worker, start, end);
        atomic_store_explicit(&worker->claimed, count * index / sim->worker_count,
                              memory_order_relaxed);
        worker->share_end = (unsigned)(count * (index + 1) / sim->worker_count);
    }
    if (sim->worker_count > 1 && count > 1 && sim->window_events >= FEWEST_SHARED_EVENTS)
        fg_crew_work(&sim->crew);
    else
        run_groups(sim, 0);
    for (uint32_t index = 0; index < sim->worker_count; index++) {
        sim->now = fg_max(sim->now, sim->workers[index].latest);
        level_pools(sim->workers[index].pool, sim->workers[(index + 1) % sim->worker_count].pool);
    }
    sim->window_events = (sim->window_events + fg_sim_events(sim) - before) / 2; /* smoothed */
    if (sim->teams == 1)
        sim->unread = !sim->unread;
    else
        sim->turn = !sim->turn;
}

bool fg_sim_run(fg_sim *sim, fg_time until, uint64_t budget)
{
    fg_groups_review(sim);
    for (const fg_member *at = sim->members; at < sim->members + sim->member_count; at++)
        if (fg_member_has_news(at))
            sim->groups[at->group].due = sim->now;
    sim->crew.job = run_groups;

    fg_time due[2];
    for (uint64_t before = fg_sim_events(sim);;) {
        if (fg_sim_events(sim) - before >= budget) /* the team that is behind must catch up */
            until = fg_min(until, sim->now);
        find_due(sim, due);
        if (fg_min(due[0], due[1]) >= later_by(until, 1))
            break;
        /* The first that any of this team's neighbours may send, perhaps in answer to it. */
        fg_time start = due[sim->turn];
        fg_time sends =
            sim->teams == 1 ? start : fg_min(due[!sim->turn], later_by(start, sim->lookahead));
        run_window(sim, start, fg_min(later_by(sends, sim->lookahead), later_by(until, 1)));
    }
    fg_crew_dismiss(&sim->crew);
    if (until != FG_NEVER)
        sim->now = fg_max(sim->now, until);
    return fg_min(due[0], due[1]) != FG_NEVER;
}
