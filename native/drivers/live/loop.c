/* The live driver.
 *
 * A process wakes late, by microseconds mostly and by milliseconds now and then. So a turn does not
 * tell the nodes the time on the clock. It collects frames with the kernel's stamp of their
 * arrival, and replays all that has happened since the last turn, each thing at its own time. A
 * switch then sees the gaps that were on the wire, and a link keeps its rate. Only the sending is
 * late, and nodes are told when it really happened.
 *
 * Catching up is bounded. An open loop skips what is too far back. A closed loop, whose traffic is
 * all its own, stops its clock instead. Both count the time. */
#define _GNU_SOURCE
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "native/drivers/driver.h"
#include "native/drivers/live/member.h"
#include "native/packet/histogram.h"
#include "native/packet/memory.h"

/* How far back a late loop replays events. It skips anything older. */
#define MAX_CATCH_UP (100 * FG_MILLISECOND)
/* A punctual loop busy-waits this long before a deadline, which is longer than a wake-up usually
 * takes. */
#define FINAL_SPIN (100 * FG_MICROSECOND)
/* How soon to try again when a device has no room to send. */
#define STALL_RETRY (200 * FG_MICROSECOND)
/* XDP bypasses a hung agent after this long. That is short enough for a QP's retries to outlast it,
 * and long enough that a scheduling delay does not trigger it. */
#define HEARTBEAT_LIFE (160 * FG_MILLISECOND)
#define HEARTBEAT_PERIOD (20 * FG_MILLISECOND)
/* How long to go on after ending the heartbeat, for frames that the kernel was still delivering. */
#define LEAVING_GRACE (5 * FG_MILLISECOND)
/* An idle pool returns its memory to the kernel at most this often, and keeps that of
 * WARM_PACKETS. */
#define TRIM_PERIOD FG_SECOND
#define WARM_PACKETS 256

_Static_assert(FG_LATENESS_BUCKETS == FG_HISTOGRAM_BUCKETS(FG_LATENESS_BITS), "for cffi");

struct fg_loop {
    fg_loop_config config;
    fg_clock clock;
    fg_time now;        /* the nodes have been run up to here */
    fg_time due;        /* their next timed work, as of the last turn */
    fg_time idle_until; /* nothing was left to do before this */
    bool behind;        /* a device had more than a batch */
    bool polling;       /* some device cannot wake the loop */
    bool has_heartbeat; /* some device has a heartbeat, and the loop has not left */
    fg_time next_heartbeat, next_trim;
    atomic_bool woken;
    struct pollfd *poll_fds; /* the first is for fg_loop_wake */
    unsigned poll_count;
    fg_loop_timing timing;
    unsigned count;
    fg_member members[];
};

static fg_time read_clock(fg_loop *loop)
{
    fg_clock *clock = &loop->clock;
    clock->real = fg_real_time();
    if (loop->config.closed) {
        fg_time late = clock->real - fg_clock_to_real(clock, loop->idle_until);
        fg_time excess = fg_max(late - loop->config.lateness, 0);
        clock->epoch += excess;
        loop->timing.paused += excess;
    }
    return fg_clock_to_node(clock, clock->real);
}

static void set_heartbeats(fg_loop *loop, fg_time alive_until)
{
    for (fg_member *member = loop->members; member < loop->members + loop->count; member++)
        for (unsigned index = 0; index < member->inlet_count; index++) {
            fg_time *beat = member->inlets[index].device->alive_until;
            if (beat)
                __atomic_store_n(beat, alive_until, __ATOMIC_RELAXED);
        }
}

static void record_lateness(fg_loop *loop)
{
    const fg_clock *clock = &loop->clock;
    fg_time late = clock->real - fg_clock_to_real(clock, loop->due);
    if (late >= 0) {
        loop->timing.late[fg_histogram_bucket(late, FG_LATENESS_BITS)]++;
        loop->timing.late_max = fg_max(loop->timing.late_max, late);
        loop->timing.skipped += fg_max(late - MAX_CATCH_UP, 0);
    }
}

static void run_turn(fg_loop *loop, fg_time until)
{
    fg_member *end = loop->members + loop->count;
    fg_time present = read_clock(loop);
    if (loop->has_heartbeat && loop->clock.real >= loop->next_heartbeat) {
        set_heartbeats(loop, loop->clock.real + HEARTBEAT_LIFE);
        loop->next_heartbeat = loop->clock.real + HEARTBEAT_PERIOD;
    }
    record_lateness(loop);

    fg_time known_until = present;
    for (fg_member *member = loop->members; member < end; member++)
        known_until =
            fg_min(known_until, fg_member_collect(member, &loop->clock, loop->now, present));
    loop->behind = known_until < present;

    fg_time oldest = fg_clock_to_node(&loop->clock, loop->clock.real - MAX_CATCH_UP);
    fg_time start = fg_max(loop->now, fg_min(oldest, until));
    loop->now = fg_max(start, fg_min(known_until, until));
    for (fg_member *member = loop->members; member < end; member++) {
        fg_member_replay(member, start, loop->now);
        if (fg_member_emit(member, present))
            fg_member_report(member, read_clock(loop));
    }
    loop->idle_until = loop->now;
}

/* Finds the next timed work, and returns the real time at which to be awake for it. */
static fg_time plan_wakeup(fg_loop *loop)
{
    fg_time deadline = FG_NEVER, links = FG_NEVER, latest = FG_NEVER;
    for (fg_member *member = loop->members; member < loop->members + loop->count; member++) {
        deadline = fg_min(deadline, member->node->deadline);
        links = fg_min(links, fg_member_next(member));
        if (fg_member_is_stalled(member))
            latest = loop->clock.real + STALL_RETRY;
    }
    loop->due = fg_max(fg_min(deadline, links), loop->now);
    if (loop->behind || loop->polling)
        return 0;
    if (loop->has_heartbeat)
        latest = fg_min(latest, loop->next_heartbeat);
    if (loop->config.punctual)
        latest = fg_min(latest, fg_clock_to_real(&loop->clock, deadline) - FINAL_SPIN);
    return fg_min(latest, fg_clock_to_real(&loop->clock, loop->due));
}

/* Returns an idle pool's memory to the kernel. Otherwise one burst would set a daemon's memory use
 * for the rest of its life. */
static void trim_pool(fg_pool *pool)
{
    if (pool->in_use || pool->touched <= WARM_PACKETS)
        return;
    ASAN_UNPOISON_MEMORY_REGION(pool->memory, pool->stride * pool->touched);
    fg_give_back(pool->memory + pool->stride * WARM_PACKETS,
                 pool->stride * (pool->touched - WARM_PACKETS));
    pool->free = NULL;
    pool->touched = 0;
}

/* Trims the pools once in each TRIM_PERIOD, at the first moment when no packet is in use. */
static void trim_pools(fg_loop *loop)
{
    if (loop->config.closed || loop->clock.real < loop->next_trim)
        return;
    for (fg_member *member = loop->members; member < loop->members + loop->count; member++) {
        trim_pool(member->node->pool);
        if (!member->node->pool->in_use)
            loop->next_trim = loop->clock.real + TRIM_PERIOD;
    }
}

/* Also returns when a frame arrives, or the loop is woken. */
static void sleep_until(fg_loop *loop, fg_time real)
{
    if (real <= loop->clock.real)
        return;
    trim_pools(loop);
    fg_time start = fg_real_time(), length = real - start;
    if (length <= 0)
        return;
    struct timespec timeout = {length / FG_SECOND, length % FG_SECOND};
    eventfd_t ignored;
    int woken = ppoll(loop->poll_fds, loop->poll_count, &timeout, NULL);
    if (woken > 0 && loop->poll_fds[0].revents)
        eventfd_read(loop->poll_fds[0].fd, &ignored);
    loop->timing.asleep += fg_real_time() - start;
    if (!woken)
        loop->idle_until = fg_clock_to_node(&loop->clock, real);
}

/* Starts the nodes' clock on the first call, and returns the real time. */
static fg_time prepare_to_run(fg_loop *loop)
{
    fg_time real = fg_real_time();
    if (!loop->clock.epoch)
        loop->clock.epoch = real;
    /* By default the kernel adds up to 50 us to each of a thread's sleeps. */
    prctl(PR_SET_TIMERSLACK, 1UL);
    return real;
}

void fg_loop_run(fg_loop *loop, fg_time until, fg_time real)
{
    fg_time start = prepare_to_run(loop), end = start + fg_min(real, FG_NEVER - start);
    for (;;) {
        run_turn(loop, until);
        fg_time next = plan_wakeup(loop);
        if (loop->now >= until || loop->clock.real >= end ||
            (loop->woken && atomic_exchange(&loop->woken, false)))
            break;
        sleep_until(loop, fg_min(fg_min(next, end), fg_clock_to_real(&loop->clock, until)));
    }
    loop->timing.running += fg_real_time() - start;
}

static bool is_empty(const fg_loop *loop)
{
    for (unsigned index = 0; index < loop->count; index++)
        if (!fg_member_is_empty(&loop->members[index]))
            return false;
    /* Frames may have come while the last were being sent. */
    return poll(loop->poll_fds + 1, loop->poll_count - 1, 0) <= 0;
}

bool fg_loop_drain(fg_loop *loop, fg_time real, bool leave)
{
    fg_time end = prepare_to_run(loop) + real;
    bool empty;
    for (;;) {
        run_turn(loop, FG_NEVER);
        if ((empty = is_empty(loop)) || loop->clock.real >= end)
            break;
        sleep_until(loop, fg_min(plan_wakeup(loop), end));
    }
    if (!leave || !loop->has_heartbeat)
        return empty;
    loop->has_heartbeat = false;
    set_heartbeats(loop, 0);
    fg_loop_run(loop, FG_NEVER, LEAVING_GRACE);
    return fg_loop_drain(loop, real, false);
}

void fg_loop_wake(fg_loop *loop)
{
    loop->woken = true;
    eventfd_write(loop->poll_fds[0].fd, 1);
}

static bool wait_on(fg_loop *loop, int fd)
{
    struct pollfd *poll_fds = realloc(loop->poll_fds, (loop->poll_count + 1) * sizeof *poll_fds);
    if (!poll_fds)
        return false;
    loop->poll_fds = poll_fds;
    poll_fds[loop->poll_count++] = (struct pollfd){.fd = fd, .events = POLLIN};
    return true;
}

bool fg_loop_attach(fg_loop *loop, unsigned node, unsigned port, fg_device *device)
{
    fg_member *member = &loop->members[node];
    fg_inlet *inlets = realloc(member->inlets, (member->inlet_count + 1) * sizeof *inlets);
    if (!inlets)
        return false;
    member->inlets = inlets;
    inlets[member->inlet_count++] = (fg_inlet){.device = device, .port = port};
    if (!member->outlets[port].device)
        member->outlets[port].device = device;
    loop->polling |= device->fd < 0;
    loop->has_heartbeat |= device->alive_until != NULL;
    return wait_on(loop, device->fd);
}

void fg_loop_share_link(fg_loop *loop, unsigned node, unsigned port, fg_shared_link *link)
{
    loop->members[node].outlets[port].shared = link;
}

void fg_loop_set_ingress(fg_loop *loop, unsigned node, unsigned port, const fg_link *link)
{
    fg_port_set_link(&loop->members[node].outlets[port].ingress, link);
}

void fg_loop_mirror(fg_loop *loop, unsigned node, unsigned port, fg_tap *tap)
{
    fg_member *member = &loop->members[node];
    member->node->ports[port].tap = member->outlets[port].ingress.tap = tap;
}

fg_loop *fg_loop_new(fg_node **nodes, unsigned count, const fg_loop_config *config)
{
    fg_loop *loop = calloc(1, sizeof *loop + count * sizeof(fg_member));
    if (!loop)
        return NULL;
    loop->config = *config;
    loop->clock.dilation = config->dilation;
    loop->due = FG_NEVER;
    loop->count = count;
    bool ok = wait_on(loop, -1);
    ok = ok && (loop->poll_fds[0].fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) >= 0;
    for (unsigned index = 0; index < count; index++) {
        fg_member *member = &loop->members[index];
        member->node = nodes[index];
        member->random = fg_mix(config->seed) + fg_mix(index + 1);
        member->outlets = calloc(nodes[index]->port_count, sizeof *member->outlets);
        ok &= member->outlets != NULL;
    }
    if (ok)
        return loop;
    fg_loop_free(loop);
    return NULL;
}

void fg_loop_free(fg_loop *loop)
{
    for (unsigned index = 0; index < loop->count; index++) {
        free(loop->members[index].inlets);
        free(loop->members[index].outlets);
    }
    if (loop->poll_fds)
        close(loop->poll_fds[0].fd);
    free(loop->poll_fds);
    free(loop);
}

fg_time fg_loop_now(const fg_loop *loop)
{
    return loop->now;
}

fg_time fg_loop_epoch(const fg_loop *loop)
{
    return loop->clock.epoch;
}

const fg_loop_timing *fg_loop_timing_of(const fg_loop *loop)
{
    return &loop->timing;
}
