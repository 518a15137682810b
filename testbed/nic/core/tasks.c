#include "testbed/nic/core/tasks.h"

#include <stdlib.h>

#include "native/packet/util.h"

enum {
    MAX_WARM_TASKS = 64
};

bool fg_tasks_init(fg_tasks *tasks, const fg_endpoint_plan *plan, uint64_t *left)
{
    *tasks = (fg_tasks){
        .plan = plan,
        .states = calloc((size_t)plan->task_count + 1, sizeof(fg_task_state)),
        .counters = calloc((size_t)plan->counter_count + 1, sizeof(fg_task_counter)),
        .left = left,
    };
    if (!tasks->states || !tasks->counters || !fg_timers_init(&tasks->timers, plan->task_count))
        return false;
    for (uint32_t index = 0; index < plan->task_count; index++) {
        const fg_task *task = &plan->tasks[index];
        fg_timers_set(&tasks->timers, &tasks->states[index].timer, task->start);
        tasks->wait_count += task->wait_count;
        *left += task->count && task->qp < 0;
    }
    return true;
}

void fg_tasks_destroy(fg_tasks *tasks)
{
    fg_timers_destroy(&tasks->timers);
    free(tasks->states);
    free(tasks->counters);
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

void fg_tasks_raise(fg_tasks *tasks, uint32_t index, uint64_t value, fg_time now)
{
    fg_task_counter *counter = &tasks->counters[index];
    if (value <= counter->value)
        return;
    counter->value = value;
    for (fg_task_state **place = &counter->waiting, *state; (state = *place);) {
        if (state->needed > value) {
            place = &state->next_waiting;
        } else {
            *place = state->next_waiting;
            fg_timers_set(&tasks->timers, &state->timer, now);
        }
    }
}

/* Whether all the waits of this run are satisfied. If not, the task is left waiting on a
 * counter. */
static bool is_ready(fg_tasks *tasks, const fg_task *task, fg_task_state *state, uint64_t run)
{
    for (; state->waits_met < task->wait_count; state->waits_met++) {
        const fg_wait *wait = &tasks->plan->waits[task->first_wait + state->waits_met];
        fg_task_counter *counter = &tasks->counters[wait->counter];
        const fg_threshold *threshold = &tasks->plan->thresholds[wait->threshold];
        int64_t needed = (int64_t)run * threshold->per + threshold->shift;
        if (threshold->every != 1) /* most are 1, and a division is slow */
            needed /= threshold->every;
        if (needed > (int64_t)counter->value) {
            state->needed = (uint64_t)needed;
            state->next_waiting = counter->waiting;
            counter->waiting = state;
            return false;
        }
    }
    state->waits_met = 0;
    return true;
}

static void end_run(fg_tasks *tasks, const fg_task *task, fg_task_result *result, fg_time now)
{
    if (!result->runs++)
        result->first = now;
    result->last = now;
    *tasks->left -= result->runs == task->count && task->qp < 0;
    fg_tasks_raise(tasks, task->counter, tasks->counters[task->counter].value + 1, now);
}

const fg_task *fg_tasks_run_next(fg_tasks *tasks, fg_time now)
{
    fg_timer *timer = fg_timers_pop(&tasks->timers, now);
    if (!timer)
        return NULL;
    fg_task_state *state = FG_CONTAINER(timer, fg_task_state, timer);
    const fg_task *task = &tasks->plan->tasks[state - tasks->states];
    fg_task_result *result = &tasks->plan->task_results[state - tasks->states];
    do {
        if (state->running)
            end_run(tasks, task, result, now);
        state->running = result->runs < task->count && is_ready(tasks, task, state, result->runs);
    } while (state->running && !task->duration);
    if (state->running)
        fg_timers_set(&tasks->timers, timer, now + task->duration);
    return task;
}
