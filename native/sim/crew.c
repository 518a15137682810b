#include "sim/crew.h"

#include <sched.h>

/* Yielding lets the awaited thread run, where there are more threads than free cores. */
#define SPINS 2000

static void await(atomic_uint *counter, unsigned value)
{
    for (unsigned spins = 0; atomic_load_explicit(counter, memory_order_acquire) != value; spins++)
        if (spins >= SPINS)
            sched_yield();
}

static void *help(void *argument)
{
    fg_crew *crew = argument;
    unsigned number = ++crew->numbered;
    for (unsigned round = 1;; round++) {
        await(&crew->round, round);
        if (crew->dismissed)
            return NULL;
        crew->job(crew->context, number);
        crew->working--;
    }
}

void fg_crew_work(fg_crew *crew)
{
    while (!crew->round && crew->helpers + 1 < crew->size &&
           !pthread_create(&crew->threads[crew->helpers], NULL, help, crew))
        crew->helpers++;
    crew->working = crew->helpers;
    crew->round++;
    crew->job(crew->context, 0);
    await(&crew->working, 0);
}

void fg_crew_dismiss(fg_crew *crew)
{
    crew->dismissed = true;
    crew->round++;
    while (crew->helpers)
        pthread_join(crew->threads[--crew->helpers], NULL);
    crew->dismissed = false;
    crew->round = crew->numbered = 0;
}
