#include "testbed/nic/core/tasks.h"

#include "native/packet/memory.h"
#include "native/packet/util.h"

enum {
    MAX_WARM_TASKS = 64
};

bool fg_tasks_init(fg_tasks *tasks, const fg_endpoint_plan *plan, uint64_t *left)
{
    *tasks = (fg_tasks){
        .plan = plan,
        .states = fg_allocate(plan->task_count * sizeof(fg_task_state)),
        .counters = fg_allocate(((size_t)plan->counter_count + 1) * sizeof(fg_task_counter)),
        .left = left,
    };
    if (!tasks->states || !tasks->counters || !fg_timers_init(&tasks->timers, plan->task_count))
        return false;
    uint32_t end_count = 0;
    for (uint32_t index = 0; index < plan->task_count; index++) {
        const fg_task *task = &plan->tasks[index];
        const fg_task_timing *timing = &plan->timings[task->timing];
        fg_timers_set(&tasks->timers, &tasks->states[index].timer, timing->start);
        tasks->states[index].first_end = end_count;
        end_count += timing->overlap;
        tasks->wait_count += task->wait_count;
        *left += timing->count && task->qp < 0;
    }
    return (tasks->ends = fg_allocate(end_count * sizeof *tasks->ends));
}

void fg_tasks_destroy(fg_tasks *tasks)
{
    fg_timers_destroy(&tasks->timers);
    fg_release(tasks->states);
    fg_release(tasks->counters);
    fg_release(tasks->ends);
}

/* One message sets off a chain of tasks, which would otherwise miss the cache one after another. */
void fg_tasks_warm(const fg_tasks *tasks)
{
    const fg_endpoint_plan *plan = tasks->plan;
    uint32_t count = plan->task_count;
    if (!count || count > MAX_WARM_TASKS)
        return;
    fg_prefetch_between(tasks->states, tasks->states + count);
    fg_prefetch_between(tasks->counters, tasks->counters + plan->counter_count + 1);
    fg_prefetch_between(plan->tasks, plan->tasks + count);
    fg_prefetch_between(plan->task_results, plan->task_results + count);
    fg_prefetch_between(plan->waits, plan->waits + fg_min(tasks->wait_count, 3 * MAX_WARM_TASKS));
    fg_prefetch_between(tasks->timers.heap, tasks->timers.heap + tasks->timers.count + 2);
}

inline void fg_tasks_raise(fg_tasks *tasks, uint32_t index, uint64_t value)
{
    fg_task_counter *counter = &tasks->counters[index];
    if (value <= counter->value)
        return;
    counter->value = value;
    for (fg_task_state **place = &counter->waiting, *state; (state = *place);) {
        if (state->needed > value) {
            place = &state->next;
            continue;
        }
        *place = state->next;
        state->next = NULL;
        state->waits_met++;
        *(tasks->woken ? &tasks->last_woken->next : &tasks->woken) = state;
        tasks->last_woken = state;
    }
}

/* Whether all the waits of this run are satisfied. If not, the task is left waiting on a
 * counter. */
static bool is_ready(fg_tasks *tasks, const fg_task *task, fg_task_state *state, uint64_t run)
{
    const fg_wait *waits = &tasks->plan->waits[task->first_wait];
    for (uint32_t met = state->waits_met; met < task->wait_count; met++) {
        fg_task_counter *counter = &tasks->counters[waits[met].counter];
        const fg_threshold *threshold = &tasks->plan->thresholds[waits[met].threshold];
        int64_t needed = (int64_t)run * threshold->per + threshold->shift;
        if (threshold->every != 1) /* most are 1, and a division is slow */
            needed /= threshold->every;
        if (needed > (int64_t)counter->value) {
            state->waits_met = met;
            state->needed = (uint64_t)needed;
            state->listed = true;
            state->next = counter->waiting;
            counter->waiting = state;
            return false;
        }
    }
    state->waits_met = 0;
    return true;
}

static inline void end_run(fg_tasks *tasks, const fg_task *task, fg_task_result *result,
                           fg_time now)
{
    if (!result->runs++ || task->qp < 0)
        result->ended = now;
    *tasks->left -= task->qp < 0 && result->runs == tasks->plan->timings[task->timing].count;
    fg_tasks_raise(tasks, task->counter, tasks->counters[task->counter].value + 1);
}

static fg_time *end_of(fg_tasks *tasks, const fg_task_timing *timing, fg_task_state *state,
                       uint64_t run)
{
    return &tasks->ends[state->first_end + run % timing->overlap];
}

/* Ends the run whose time is up, if any, and begins all that can begin. */
static void advance(fg_tasks *tasks, const fg_task *task, fg_task_state *state,
                    fg_task_result *result, bool time_is_up, fg_time now)
{
    const fg_task_timing *timing = &tasks->plan->timings[task->timing];
    if (time_is_up && state->running) {
        end_run(tasks, task, result, now);
        if (--state->running)
            fg_timers_set(&tasks->timers, &state->timer,
                          *end_of(tasks, timing, state, result->runs));
    }
    while (!state->listed && state->running <= timing->overlap) {
        uint64_t run = result->runs + state->running;
        if (run == timing->count || !is_ready(tasks, task, state, run))
            break;
        if (!timing->duration)
            end_run(tasks, task, result, now);
        else if (state->running++)
            *end_of(tasks, timing, state, run) = now + timing->duration;
        else
            fg_timers_set(&tasks->timers, &state->timer, now + timing->duration);
    }
}

int32_t fg_tasks_run(fg_tasks *tasks, fg_time now)
{
    for (;;) {
        fg_task_state *state = tasks->woken;
        bool time_is_up = !state;
        if (state) {
            tasks->woken = state->next;
            state->listed = false;
        } else if (tasks->timers.next <= now) {
            state = FG_CONTAINER(fg_timers_pop(&tasks->timers, now), fg_task_state, timer);
            /* Each task has had a timer for its start, but few will need one again. */
            if (++tasks->timers_due == tasks->plan->task_count)
                fg_timers_shrink(&tasks->timers);
        } else {
            return -1;
        }
        const fg_task *task = &tasks->plan->tasks[state - tasks->states];
        fg_task_result *result = &tasks->plan->task_results[state - tasks->states];
        uint64_t runs = result->runs;
        advance(tasks, task, state, result, time_is_up, now);
        if (task->qp >= 0 && result->runs != runs)
            return task->qp;
    }
}
