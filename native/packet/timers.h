/* A binary heap of timers, which their owners embed. A zeroed timer is not set. */
#pragma once
#include "native/include/packet.h"

typedef struct {
    uint32_t slot; /* its place in the heap, counted from 1 */
} fg_timer;

typedef struct {
    fg_time at;
    fg_timer *timer;
} fg_timer_slot;

typedef struct {
    fg_timer_slot *heap;
    /* when the earliest is due, or FG_NEVER; cached, as nodes ask after every packet */
    fg_time next;
    uint32_t count, capacity;
} fg_timers;

/* `capacity` is the number of timers that exist, so that setting one cannot fail. */
bool fg_timers_init(fg_timers *timers, size_t capacity);
/* Frees the heap. What remains is a valid, empty set of timers with a capacity of zero. */
void fg_timers_destroy(fg_timers *timers);
/* Gives back the memory that timers no longer in the heap have used. */
void fg_timers_shrink(fg_timers *timers);
/* Sets or moves a timer. FG_NEVER cancels it. */
void fg_timers_set(fg_timers *timers, fg_timer *timer, fg_time at);
/* Takes out the earliest timer if it is due, else gives NULL. */
fg_timer *fg_timers_pop(fg_timers *timers, fg_time now);

static inline void fg_timers_cancel(fg_timers *timers, fg_timer *timer)
{
    if (timer->slot)
        fg_timers_set(timers, timer, FG_NEVER);
}

static inline fg_time fg_timers_when(const fg_timers *timers, const fg_timer *timer)
{
    return timer->slot ? timers->heap[timer->slot].at : FG_NEVER;
}
