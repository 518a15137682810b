#include "native/packet/timers.h"

#include <assert.h>

#include "native/packet/memory.h"

bool fg_timers_init(fg_timers *timers, size_t capacity)
{
    *timers = (fg_timers){fg_reserve((capacity + 1) * sizeof *timers->heap), .next = FG_NEVER,
                          .capacity = (uint32_t)capacity};
    return timers->heap != NULL;
}

void fg_timers_destroy(fg_timers *timers)
{
    fg_release(timers->heap);
    *timers = (fg_timers){.next = FG_NEVER};
}

void fg_timers_shrink(fg_timers *timers)
{
    size_t spare = (timers->capacity - timers->count) * sizeof *timers->heap;
    fg_give_back(timers->heap + timers->count + 1, spare);
}

static void place(fg_timers *timers, uint32_t slot, fg_timer_slot item)
{
    assert(slot >= 1 && slot <= timers->count && timers->count <= timers->capacity);
    timers->heap[slot] = item;
    item.timer->slot = slot;
}

/* Moves the hole at `slot` up or down until the item fits there. */
static void sift(fg_timers *timers, uint32_t slot, fg_timer_slot item)
{
    fg_timer_slot *heap = timers->heap;
    for (; slot > 1 && item.at < heap[slot / 2].at; slot /= 2)
        place(timers, slot, heap[slot / 2]);
    for (uint32_t child; (child = 2 * slot) <= timers->count; slot = child) {
        child += child < timers->count && heap[child + 1].at < heap[child].at;
        if (item.at <= heap[child].at)
            break;
        place(timers, slot, heap[child]);
    }
    place(timers, slot, item);
}

void fg_timers_set(fg_timers *timers, fg_timer *timer, fg_time at)
{
    uint32_t slot = timer->slot;
    assert(!slot || (slot <= timers->count && timers->heap[slot].timer == timer));
    if (at != FG_NEVER) {
        sift(timers, slot ? slot : ++timers->count, (fg_timer_slot){at, timer});
    } else if (slot) {
        fg_timer_slot last = timers->heap[timers->count--];
        timer->slot = 0;
        if (last.timer != timer)
            sift(timers, slot, last);
    }
    timers->next = timers->count ? timers->heap[1].at : FG_NEVER;
}

fg_timer *fg_timers_pop(fg_timers *timers, fg_time now)
{
    if (!timers->count || timers->next > now)
        return NULL;
    assert(timers->next == timers->heap[1].at);
    fg_timer *timer = timers->heap[1].timer;
    fg_timers_set(timers, timer, FG_NEVER);
    return timer;
}
