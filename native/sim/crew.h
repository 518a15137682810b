/* Threads that do a job together, again and again. Jobs are short, so they wait by spinning. */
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
    bool dismissed;
    pthread_t threads[FG_MAX_THREADS];
    atomic_uint numbered;
    _Alignas(FG_CACHE_LINE) atomic_uint round;
    _Alignas(FG_CACHE_LINE) atomic_uint working;
} fg_crew;

/* Has each thread do the job once, the caller as thread 0. Fewer than `size` may take part. */
void fg_crew_work(fg_crew *crew);
/* Ends the helpers, which the next job starts again. */
void fg_crew_dismiss(fg_crew *crew);
