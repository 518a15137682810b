/* Runs an endpoint's tasks (see testbed/nic/api.h).
 *
 * A task waits on one counter at a time: the first of its counters that is too low. Raising a
 * counter never runs a task, but only puts it on the list of those that have been woken, so it is
 * safe to do from anywhere. A task's timer is set for its start, and then for the end of its oldest
 * run in progress. */
#pragma once
#include "native/packet/timers.h"
#include "testbed/nic/api.h"

typedef struct fg_task_state {
    fg_timer timer;
    uint32_t waits_met; /* how many of the next run's waits are satisfied */
    uint32_t first_end; /* its place in `ends` */
    uint16_t running;   /* how many runs are in progress */
    bool listed;        /* it is on a counter's list, or among the woken */
    uint64_t needed;    /* the value that the awaited counter must reach */
    struct fg_task_state *next;
} fg_task_state;

typedef struct {
    uint64_t value;
    fg_task_state *waiting;
} fg_task_counter;

typedef struct {
    const fg_endpoint_plan *plan;
    fg_task_state *states;
    fg_task_counter *counters;
    fg_task_state *woken, *last_woken;
    /* For each task whose runs overlap, a ring with the times at which all but the oldest end. */
    fg_time *ends;
    fg_timers timers;
    uint64_t timers_due; /* so far */
    uint32_t wait_count;
    uint64_t *left; /* counts the unfinished tasks, other than streams' gates */
} fg_tasks;

bool fg_tasks_init(fg_tasks *tasks, const fg_endpoint_plan *plan, uint64_t *left);
void fg_tasks_destroy(fg_tasks *tasks);
/* Starts to fetch the tasks, if they are few. */
void fg_tasks_warm(const fg_tasks *tasks);
/* A counter never falls, so a lower value changes nothing. */
void fg_tasks_raise(fg_tasks *tasks, uint32_t counter, uint64_t value);
/* Runs the tasks that are woken or due. It stops after each gate that has opened and returns that
 * gate's QP, and returns -1 when no task is left to run. */
int32_t fg_tasks_run(fg_tasks *tasks, fg_time now);
