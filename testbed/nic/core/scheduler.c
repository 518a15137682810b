/* The design is in scheduler.h. */
#include "testbed/nic/core/scheduler.h"

#include <assert.h>

#include "native/packet/memory.h"
#include "native/packet/util.h"

bool fg_scheduler_init(fg_scheduler *scheduler, uint32_t chunk, uint32_t groups)
{
    *scheduler =
        (fg_scheduler){.chunk = chunk, .groups = fg_allocate(groups * sizeof(fg_qp_group))};
    fg_list_init(&scheduler->urgent);
    fg_list_init(&scheduler->queue);
    for (uint32_t group = 0; scheduler->groups && group < groups; group++)
        scheduler->groups[group].weight = 1;
    return scheduler->groups != NULL;
}

void fg_scheduler_destroy(fg_scheduler *scheduler)
{
    fg_release(scheduler->groups);
}

void fg_scheduler_add(fg_scheduler *scheduler, fg_turn *turn)
{
    if (fg_list_is_linked(&turn->link))
        return;
    if (turn->urgent) {
        fg_list_append(&scheduler->urgent, &turn->link);
        return;
    }
    /* A QP whose turn was interrupted by pacing resumes at the front. Otherwise a paced QP would
     * send only one packet for each whole chunk of the others. */
    fg_list_append(turn->credit > 0 ? scheduler->queue.next : &scheduler->queue, &turn->link);
    fg_qp_group *group = &scheduler->groups[turn->group];
    if (!group->queued_weight)
        scheduler->queued_weight += group->weight;
    group->queued_weight += turn->weight;
    scheduler->queued++;
}

void fg_scheduler_remove(fg_scheduler *scheduler, fg_turn *turn)
{
    if (fg_list_is_linked(&turn->link) && !turn->urgent) {
        fg_qp_group *group = &scheduler->groups[turn->group];
        assert(scheduler->queued > 0 && group->queued_weight >= turn->weight);
        group->queued_weight -= turn->weight;
        if (!group->queued_weight)
            scheduler->queued_weight -= group->weight;
        scheduler->queued--;
    }
    fg_list_remove(&turn->link);
}

static double chunk_of(const fg_scheduler *scheduler, const fg_turn *turn)
{
    const fg_qp_group *group = &scheduler->groups[turn->group];
    double share = (double)group->weight / (double)scheduler->queued_weight * turn->weight /
                   (double)group->queued_weight;
    return share * scheduler->chunk * scheduler->queued;
}

static void send_to_back(fg_list *list, fg_turn *turn)
{
    fg_list_remove(&turn->link);
    fg_list_append(list, &turn->link);
}

fg_turn *fg_scheduler_next(fg_scheduler *scheduler)
{
    assert(!fg_scheduler_is_empty(scheduler));
    if (!fg_list_is_empty(&scheduler->urgent))
        return FG_CONTAINER(scheduler->urgent.next, fg_turn, link);
    /* A round hands out one mean chunk per QP, so on average this loop skips few QPs per packet. */
    for (;;) {
        fg_turn *turn = FG_CONTAINER(scheduler->queue.next, fg_turn, link);
        if (!scheduler->chunk || turn->credit > 0 ||
            (turn->credit += chunk_of(scheduler, turn)) > 0)
            return turn;
        send_to_back(&scheduler->queue, turn);
    }
}

void fg_scheduler_charge(fg_scheduler *scheduler, fg_turn *turn, uint32_t payload_bytes)
{
    if (turn->urgent)
        send_to_back(&scheduler->urgent, turn);
    else if (!scheduler->chunk || (turn->credit -= (double)fg_max(payload_bytes, 1)) <= 0)
        send_to_back(&scheduler->queue, turn);
}

void fg_scheduler_set_group_weight(fg_scheduler *scheduler, uint16_t index, uint16_t weight)
{
    fg_qp_group *group = &scheduler->groups[index];
    if (group->queued_weight)
        scheduler->queued_weight += (int64_t)weight - group->weight;
    group->weight = weight;
}
