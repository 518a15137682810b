/* Threads that do a job together, again and again. They spin a while before they sleep. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "core/util.h"
#include "flowgap/sim.h"

typedef void fg_job(void *context, unsigned thread);

typedef struct {
    fg_job *job;
    void *context;
    unsigned size, helpers; /* threads wanted, and those running beside the caller's */
    pthread_t threads[FG_MAX_THREADS];
    atomic_uint numbered;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Alignas(FG_CACHE_LINE) atomic_uint round;
    atomic_bool open, dismissed; /* a helper that comes when the job is closed leaves it out */
    _Alignas(FG_CACHE_LINE) atomic_uint working;
} fg_crew;

void fg_crew_init(fg_crew *crew, unsigned size, void *context);
/* The caller does the job as thread 0, and each helper joins in unless it comes too late. So the
 * job must be one that any number of threads can finish, and that does nothing once finished. */
void fg_crew_work(fg_crew *crew);
/* Ends the helpers, which the next job starts again. */
void fg_crew_dismiss(fg_crew *crew);
