/* ConWeave (Song et al., SIGCOMM 2023): the first leaf moves a flow as soon as its path is slow,
 * and the last leaf puts the packets back in order.
 *
 * A flow runs in *epochs*. Each begins with an INIT, which the last leaf answers with a REPLY. If
 * that is on time, the next epoch begins on the same path. If not, one more packet takes the old
 * path as the TAIL, and those after it are REROUTED. The last leaf holds them until the TAIL has
 * come, and answers it with a CLEAR, which lets the next epoch begin. So a flow is on at most two
 * paths, and one queue restores its order. An ECN mark draws a NOTIFY, after which the first leaf
 * moves no flow to that path for a while. */
#include "flowgap/plugin.h"

enum {
    REPLY_EXTRA,
    PATH_PAUSE,
    FLUSH_EXTRA,
    DEFAULT_WAIT,
    EXPIRY
};
enum {
    REROUTES,
    NOTIFIES,
    HELD,
    TAIL_FLUSHES,
    TIMER_FLUSHES
};

enum kind {
    UNTAGGED,
    INIT,
    DATA,
    TAIL,
    REROUTED,
    REPLY,
    CLEAR,
    NOTIFY
};

enum {
    EPOCHS = 32,
    STAMPS = 1 << 20,
    TICK = 1000, /* of a stamp, so they wrap after a second */
    PAUSE_SLOTS = 4096,
};

/* It fills the five bytes that a balancer has in the tag. */
typedef struct {
    enum kind kind;
    unsigned epoch, path;
    unsigned stamp; /* when the packet was sent, or for one that is REROUTED, its TAIL */
} header;

/* A flow at its first leaf. */
typedef struct {
    fg_time expires, reply_due;
    unsigned epoch, path, tail_stamp;
    bool stable, rerouted;
} sender;

/* A flow at its last leaf. */
typedef struct {
    fg_time old_path_heard; /* with `old_path_stamp`, the latest packet up to the TAIL */
    unsigned epoch, old_path_stamp, tail_stamp;
    bool known, has_old_path, has_tail;
    bool flushed; /* so what is REROUTED passes */
} receiver;

typedef struct {
    sender sending;
    receiver receiving;
} flow_state;

/* Paths share these slots, so a pause may end early for another's. */
typedef struct {
    fg_time until;
    unsigned path;
} pause;

static header read_header(const fg_tag *tag)
{
    uint32_t word = fg_get32(tag->balancer);
    return (header){tag->balancer[4] / EPOCHS, tag->balancer[4] % EPOCHS, word / STAMPS,
                    word % STAMPS};
}

static void write_header(fg_tag *tag, header said)
{
    _Static_assert((uint64_t)FG_MAX_PATHS * STAMPS == UINT64_C(1) << 32, "they share a word");
    if (!tag->magic)
        *tag = fg_tag_blank();
    fg_put32(tag->balancer, said.path * STAMPS + said.stamp);
    tag->balancer[4] = (uint8_t)(said.kind * EPOCHS + said.epoch);
}

/* How far `a` is ahead of `b` the short way round, or 0 if it is behind. */
static unsigned ahead(unsigned a, unsigned b, unsigned modulus)
{
    return (a - b) % modulus < modulus / 2 ? (a - b) % modulus : 0;
}

/* A parameter, or else its published value for links of 100 Gb/s and 1 us, fitted to this port's.
 * The reply's allowance is a length of queue. The others are margins, which only ever grow. */
static fg_time constant(const fg_switch *sw, unsigned parameter, unsigned port)
{
    static const double leaf_spine[] = {4e3, 16e3, 16e3, 200e3, 300e3};
    static const double deeper[] = {4e3, 16e3, 16e3, 300e3, 1000e3};
    static const double deeper_with_pfc[] = {4e3, 16e3, 64e3, 600e3, 1000e3};
    double time = FG_PARAMETER(sw, parameter);
    if (time < 0) {
        const double *published = sw->routes.most_hops <= 2 ? leaf_spine
                                  : sw->config.pfc          ? deeper_with_pfc
                                                            : deeper;
        double slower = sw->ports[port].byte_time / 0.08;
        double longer = (double)sw->node.ports[port].link.delay / 1e3;
        time =
            published[parameter] * (parameter == REPLY_EXTRA || slower > longer ? slower : longer);
    }
    return (fg_time)(time < 0x1p55 ? time + 0.5 : 0x1p55);
}

static fg_switch_flow *flow_of(fg_switch *sw, const fg_transit *transit, unsigned port)
{
    /* The last leaf must not forget a flow before the first does. */
    return fg_balancer_flow(sw, transit, 2 * constant(sw, EXPIRY, port));
}

static size_t state_size(const fg_switch *sw)
{
    (void)sw;
    return PAUSE_SLOTS * sizeof(pause);
}

static pause *slot_of(fg_switch *sw, unsigned leaf_and_path)
{
    return (pause *)sw->balancer_state + fg_scale(fg_mix(leaf_and_path), PAUSE_SLOTS);
}

/* The first of two random paths that is not paused. If both are, only a new flow takes one. */
static unsigned pick_path(fg_switch *sw, const fg_transit *transit, const unsigned *present)
{
    unsigned paths = fg_reach_of(sw, transit).paths, drawn[2];
    for (unsigned draw = 0; draw < FG_COUNT(drawn); draw++) {
        drawn[draw] = fg_random_below(&sw->path_random, paths);
        unsigned name = transit->target->leaf * FG_MAX_PATHS + drawn[draw];
        if (slot_of(sw, name)->path != name || slot_of(sw, name)->until <= transit->now)
            return drawn[draw];
    }
    return present ? *present : drawn[0];
}

static void leaves_first_leaf(fg_switch *sw, fg_transit *transit)
{
    unsigned uplink = transit->group->ports[0];
    fg_switch_flow *entry = flow_of(sw, transit, uplink);
    if (!entry)
        return;
    sender *flow = &FG_STATE(flow_state, entry)->sending;
    fg_time now = transit->now;
    bool expired = now >= flow->expires;
    if (expired)
        flow->path = pick_path(sw, transit, flow->expires ? &flow->path : NULL);
    flow->expires = now + constant(sw, EXPIRY, uplink) + 1;

    header said = {DATA, flow->epoch, flow->path, (unsigned)(now / TICK % STAMPS)};
    if (expired || flow->stable) {
        flow->stable = flow->rerouted = false;
        flow->reply_due = now + fg_reach_of(sw, transit).rtt + constant(sw, REPLY_EXTRA, uplink);
        said.kind = INIT;
        said.epoch = flow->epoch = (flow->epoch + 1) % EPOCHS;
    } else if (flow->rerouted) {
        said.kind = REROUTED;
        said.stamp = flow->tail_stamp;
    } else if (now > flow->reply_due && !sw->config.pin) {
        said.kind = TAIL;
        flow->rerouted = true;
        flow->tail_stamp = said.stamp;
        flow->path = pick_path(sw, transit, &flow->path);
        FG_COUNTER(sw, REROUTES) += flow->path != said.path;
    }
    write_header(&transit->tag, said);
}

static void hears(fg_switch *sw, const fg_key *key, const fg_transit *message)
{
    header said = read_header(&message->tag);
    if (said.kind == NOTIFY) {
        const fg_listing *far = fg_directory_find(sw->directory, &key->dst);
        if (!far)
            return;
        unsigned name = far->leaf * FG_MAX_PATHS + said.path;
        *slot_of(sw, name) =
            (pause){message->now + constant(sw, PATH_PAUSE, message->ingress), name};
        FG_COUNTER(sw, NOTIFIES)++;
        return;
    }
    fg_switch_flow *entry = fg_balancer_find(sw, key);
    sender *flow = entry ? &FG_STATE(flow_state, entry)->sending : NULL;
    if (flow && flow->epoch == said.epoch)
        flow->stable |= flow->rerouted ? said.kind == CLEAR
                                       : said.kind == REPLY && message->now <= flow->reply_due;
}

static void flush(fg_switch *sw, fg_switch_flow *entry, fg_time now)
{
    (void)now;
    receiver *flow = &FG_STATE(flow_state, entry)->receiving;
    FG_COUNTER(sw, flow->has_tail ? TAIL_FLUSHES : TIMER_FLUSHES) += entry->held.head != NULL;
    flow->flushed = true;
    fg_balancer_release(sw, entry);
    fg_balancer_wake(sw, entry, FG_NEVER);
}

/* When to stop waiting: a little after the TAIL is due, if the old path stays as slow as it was. */
static fg_time flush_time(const fg_switch *sw, const receiver *flow, const fg_transit *transit)
{
    if (flow->has_tail) /* the timer runs once the TAIL is in its queue */
        return transit->now;
    fg_time due = flow->has_old_path
                      ? flow->old_path_heard +
                            (fg_time)ahead(flow->tail_stamp, flow->old_path_stamp, STAMPS) * TICK
                      : transit->now + constant(sw, DEFAULT_WAIT, transit->ingress);
    return due + constant(sw, FLUSH_EXTRA, transit->ingress);
}

static void reply(fg_switch *sw, const fg_transit *transit, enum kind kind, header to)
{
    fg_tag tag = {0};
    write_header(&tag, (header){kind, to.epoch, to.path, 0});
    fg_balancer_reply(sw, transit, tag);
}

static fg_switch_flow *reaches_last_leaf(fg_switch *sw, const fg_transit *transit, header said)
{
    fg_switch_flow *entry = flow_of(sw, transit, transit->ingress);
    if (!entry)
        return NULL;
    receiver *flow = &FG_STATE(flow_state, entry)->receiving;
    /* An INIT is never too old: a first leaf that has forgotten the flow counts from 1 again. */
    if (flow->known && said.kind != INIT && ahead(flow->epoch, said.epoch, EPOCHS))
        return NULL;
    if (!flow->known || said.epoch != flow->epoch || (said.kind == INIT && flow->has_old_path)) {
        flush(sw, entry, transit->now);
        *flow = (receiver){.known = true, .epoch = said.epoch};
    }

    if (fg_ecn(transit->packet) == FG_ECN_CONGESTED)
        reply(sw, transit, NOTIFY, said);
    if (said.kind == INIT || said.kind == TAIL)
        reply(sw, transit, said.kind == INIT ? REPLY : CLEAR, said);

    bool waiting = entry->timer.slot, waits = said.kind == REROUTED && !flow->flushed;
    if (said.kind == REROUTED) {
        flow->tail_stamp = said.stamp;
    } else {
        flow->has_old_path = true;
        flow->old_path_heard = transit->now;
        flow->old_path_stamp = said.stamp;
        flow->has_tail |= said.kind == TAIL;
        flow->flushed |= flow->has_tail && !waiting;
    }
    /* The first to wait sets the timer, and each packet from the old path moves it. */
    if (waiting ? said.kind != REROUTED : waits)
        fg_balancer_wake(sw, entry, flush_time(sw, flow, transit));
    FG_COUNTER(sw, HELD) += waits;
    return waits ? entry : NULL;
}

static bool is_data(header said)
{
    return said.kind >= INIT && said.kind <= REROUTED;
}

static fg_switch_flow *arrives(fg_switch *sw, fg_transit *transit)
{
    bool last = sw->ports[transit->group->ports[0]].faces_host;
    if (transit->from_host && !last)
        leaves_first_leaf(sw, transit);
    header said = read_header(&transit->tag);
    return last && is_data(said) ? reaches_last_leaf(sw, transit, said) : NULL;
}

static unsigned choose(fg_switch *sw, const fg_transit *transit)
{
    header said = read_header(&transit->tag);
    return is_data(said) ? fg_port_of_path(sw, transit, said.path) : fg_hashed_port(transit);
}

FG_ALGORITHM(conweave) = {
    .name = "conweave",
    .about = "Moves a flow when its path is slow, and restores its order at the last leaf.",
    .parameters =
        {
            [REPLY_EXTRA] = {"reply_extra", FG_TIME, -1, 0, INFINITY,
                             "A flow moves if a reply takes this much longer than the base RTT. "
                             "By default all five times follow the fabric."},
            [PATH_PAUSE] = {"path_pause", FG_TIME, -1, 0, INFINITY,
                            "For how long no flow moves to a path after an ECN mark on it."},
            [FLUSH_EXTRA] = {"flush_extra", FG_TIME, -1, 0, INFINITY,
                             "How long held packets wait after the old path's last is due."},
            [DEFAULT_WAIT] = {"default_wait", FG_TIME, -1, 0, INFINITY,
                              "When that packet is due, if the old path has brought none."},
            [EXPIRY] = {"expiry", FG_TIME, -1, 0, INFINITY,
                        "A flow that has been idle for longer picks its path afresh."},
        },
    .counters =
        {
            [REROUTES] = {"reroutes", FG_INTEGER, FG_TOTAL,
                          "Moves to another path after a late reply."},
            [NOTIFIES] = {"notifies", FG_INTEGER, FG_TOTAL, "ECN marks that have paused a path."},
            [HELD] = {"held_packets", FG_INTEGER, FG_TOTAL,
                      "Packets that had to wait for those on the old path."},
            [TAIL_FLUSHES] = {"tail_flushes", FG_INTEGER, FG_TOTAL,
                              "Reorder queues released in order."},
            [TIMER_FLUSHES] = {"timer_flushes", FG_INTEGER, FG_TOTAL,
                               "Reorder queues released before the old path's last packet."},
        },
    .balancer =
        &(const fg_balancer){
            .choose = choose,
            .keeps_flows = true,
            .state_size = state_size,
            .arrives = arrives,
            .hears = hears,
            .wakes = flush,
        },
};
