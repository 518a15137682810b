/* ConWeave (Song et al., SIGCOMM 2023): the first leaf moves a flow as soon as its path is slow,
 * and the last leaf puts the packets back in order.
 *
 * A flow runs in *epochs*. Each begins with an INIT, which the last leaf answers with a REPLY. If
 * that is on time, the next epoch begins on the same path. If not, one more packet takes the old
 * path as the TAIL, and those after it are REROUTED. The last leaf holds them until the TAIL has
 * come, and answers it with a CLEAR, which lets the next epoch begin. So a flow is on at most two
 * paths, and one queue restores its order. An ECN mark draws a NOTIFY, after which the first leaf
 * moves no flow to that path for a while. */
#include "softswitch/core/balancer.h"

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
    EPOCHS = 32,        /* an epoch has 5 bits in the tag, beside the kind */
    STAMPS = 1 << 20,   /* a timestamp has 20 bits, beside the path */
    TICK = 1000,        /* nanoseconds per unit of a timestamp, which wraps after about a second */
    PAUSE_SLOTS = 4096, /* the size of the hash table of paused paths */
};

/* ConWeave's header, which is packed into the five bytes that a balancer has in the tag. */
typedef struct {
    enum kind kind;
    unsigned epoch, path;
    /* When the packet was sent; in a REROUTED packet, when its TAIL was sent. */
    unsigned stamp;
} header;

/* A flow at its first leaf. */
typedef struct {
    fg_time expires, reply_due;
    unsigned epoch, path, tail_stamp;
    bool stable, rerouted;
} sender;

/* A flow at its last leaf. */
typedef struct {
    /* When the old path's latest packet came; `old_path_stamp` is when it was sent. */
    fg_time old_path_arrival;
    unsigned epoch, old_path_stamp, tail_stamp;
    bool known, has_old_path, has_tail;
    /* The reorder queue has been released, so REROUTED packets need not wait. */
    bool flushed;
} receiver;

typedef struct {
    sender sending;
    receiver receiving;
} flow_state;

/* A path that new choices avoid. Paths may collide in the table, which ends the older pause
 * early. */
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

static void write_header(fg_tag *tag, header fields)
{
    _Static_assert((uint64_t)FG_MAX_PATHS * STAMPS == UINT64_C(1) << 32, "they share a word");
    if (!tag->magic)
        *tag = fg_tag_blank();
    fg_put32(tag->balancer, fields.path * STAMPS + fields.stamp);
    tag->balancer[4] = (uint8_t)(fields.kind * EPOCHS + fields.epoch);
}

/* How far `a` is ahead of `b` the short way round, or 0 if it is behind. */
static unsigned ahead(unsigned a, unsigned b, unsigned modulus)
{
    return (a - b) % modulus < modulus / 2 ? (a - b) % modulus : 0;
}

/* The time that the user has set for a parameter, or else conweave-ns3's value, scaled from
 * links of 100 Gb/s and 1 us to this port's. REPLY_EXTRA stands for a queue's length, so it
 * scales with the rate alone. The others are safety margins, and scale by the rate or by the
 * delay, whichever gives more. */
static fg_time time_parameter(const fg_switch *sw, unsigned parameter, unsigned port)
{
    static const double leaf_spine[] = {4e3, 16e3, 16e3, 200e3, 300e3};
    static const double deeper[] = {4e3, 16e3, 16e3, 300e3, 1000e3};
    static const double deeper_with_pfc[] = {4e3, 16e3, 64e3, 600e3, 1000e3};
    double time = FG_PARAMETER(sw, parameter);
    if (time < 0) {
        const double *published = sw->routes.max_hops <= 2 ? leaf_spine
                                  : sw->config.pfc         ? deeper_with_pfc
                                                           : deeper;
        /* A byte takes 0.08 ns at 100 Gb/s. */
        double rate_scale = sw->ports[port].byte_time / 0.08;
        double delay_scale = (double)sw->node.ports[port].link.delay / 1e3;
        time = published[parameter] *
               (parameter == REPLY_EXTRA || rate_scale > delay_scale ? rate_scale : delay_scale);
    }
    return (fg_time)(time < 0x1p55 ? time + 0.5 : 0x1p55);
}

static fg_switch_flow *flow_of(fg_switch *sw, const fg_transit *transit, unsigned port)
{
    /* The last leaf must not forget a flow before the first does. */
    return fg_balancer_flow(sw, transit, 2 * time_parameter(sw, EXPIRY, port));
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
static unsigned pick_path(fg_switch *sw, const fg_transit *transit, const unsigned *current)
{
    unsigned paths = fg_reach_of(sw, transit).paths, drawn[2];
    for (unsigned draw = 0; draw < FG_COUNT(drawn); draw++) {
        drawn[draw] = fg_random_below(&sw->path_random, paths);
        unsigned path_id = transit->destination->leaf * FG_MAX_PATHS + drawn[draw];
        if (slot_of(sw, path_id)->path != path_id || slot_of(sw, path_id)->until <= transit->now)
            return drawn[draw];
    }
    return current ? *current : drawn[0];
}

/* Gives the packet its path and its header, and reroutes the flow if the REPLY is overdue. */
static void at_first_leaf(fg_switch *sw, fg_transit *transit)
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
    flow->expires = now + time_parameter(sw, EXPIRY, uplink) + 1;

    header fields = {DATA, flow->epoch, flow->path, (unsigned)(now / TICK % STAMPS)};
    if (expired || flow->stable) {
        flow->stable = flow->rerouted = false;
        flow->reply_due =
            now + fg_reach_of(sw, transit).rtt + time_parameter(sw, REPLY_EXTRA, uplink);
        fields.kind = INIT;
        fields.epoch = flow->epoch = (flow->epoch + 1) % EPOCHS;
    } else if (flow->rerouted) {
        fields.kind = REROUTED;
        fields.stamp = flow->tail_stamp;
    } else if (now > flow->reply_due && !sw->config.pin) {
        fields.kind = TAIL;
        flow->rerouted = true;
        flow->tail_stamp = fields.stamp;
        flow->path = pick_path(sw, transit, &flow->path);
        FG_COUNTER(sw, REROUTES) += flow->path != fields.path;
        FG_NOTE(
            sw, transit,
            "The switch %s, because the reply to its RTT request on path %u is %.1f us overdue.",
            flow->path != fields.path ? "reroutes the flow"
                                      : "looks for another path but finds none",
            fields.path, (now - flow->reply_due) / 1e3);
    }
    write_header(&transit->tag, fields);
}

static void on_message(fg_switch *sw, const fg_key *key, const fg_transit *message)
{
    header fields = read_header(&message->tag);
    if (fields.kind == NOTIFY) {
        const fg_listing *remote = fg_directory_find(sw->directory, &key->dst);
        if (!remote)
            return;
        unsigned path_id = remote->leaf * FG_MAX_PATHS + fields.path;
        *slot_of(sw, path_id) =
            (pause){message->now + time_parameter(sw, PATH_PAUSE, message->ingress), path_id};
        FG_COUNTER(sw, NOTIFIES)++;
        return;
    }
    fg_switch_flow *entry = fg_balancer_find(sw, key);
    sender *flow = entry ? &FG_STATE(flow_state, entry)->sending : NULL;
    if (flow && flow->epoch == fields.epoch)
        flow->stable |= flow->rerouted ? fields.kind == CLEAR
                                       : fields.kind == REPLY && message->now <= flow->reply_due;
}

static void flush(fg_switch *sw, fg_switch_flow *entry, fg_time now)
{
    (void)now;
    receiver *flow = &FG_STATE(flow_state, entry)->receiving;
    FG_COUNTER(sw, flow->has_tail ? TAIL_FLUSHES : TIMER_FLUSHES) += entry->held.head != NULL;
    if (entry->held.head)
        FG_NOTE(sw, entry,
                "The switch releases the %u packets that it held, %s the last packet on the old "
                "path has arrived.",
                entry->held.packets, flow->has_tail ? "now that" : "before");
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
                      ? flow->old_path_arrival +
                            (fg_time)ahead(flow->tail_stamp, flow->old_path_stamp, STAMPS) * TICK
                      : transit->now + time_parameter(sw, DEFAULT_WAIT, transit->ingress);
    return due + time_parameter(sw, FLUSH_EXTRA, transit->ingress);
}

static void reply(fg_switch *sw, const fg_transit *transit, enum kind kind, header to)
{
    fg_tag tag = {0};
    write_header(&tag, (header){kind, to.epoch, to.path, 0});
    fg_balancer_reply(sw, transit, tag);
}

/* Answers the first leaf. Returns the flow if the packet must wait in its reorder queue. */
static fg_switch_flow *at_last_leaf(fg_switch *sw, const fg_transit *transit, header fields)
{
    fg_switch_flow *entry = flow_of(sw, transit, transit->ingress);
    if (!entry)
        return NULL;
    receiver *flow = &FG_STATE(flow_state, entry)->receiving;
    /* An INIT is never too old: a first leaf that has forgotten the flow counts from 1 again. */
    if (flow->known && fields.kind != INIT && ahead(flow->epoch, fields.epoch, EPOCHS))
        return NULL;
    if (!flow->known || fields.epoch != flow->epoch ||
        (fields.kind == INIT && flow->has_old_path)) {
        flush(sw, entry, transit->now);
        *flow = (receiver){.known = true, .epoch = fields.epoch};
    }

    if (fg_ecn(transit->packet) == FG_ECN_CONGESTED)
        reply(sw, transit, NOTIFY, fields);
    if (fields.kind == INIT || fields.kind == TAIL)
        reply(sw, transit, fields.kind == INIT ? REPLY : CLEAR, fields);

    bool timer_running = entry->timer.slot, must_hold = fields.kind == REROUTED && !flow->flushed;
    if (fields.kind == REROUTED) {
        flow->tail_stamp = fields.stamp;
    } else {
        flow->has_old_path = true;
        flow->old_path_arrival = transit->now;
        flow->old_path_stamp = fields.stamp;
        flow->has_tail |= fields.kind == TAIL;
        flow->flushed |= flow->has_tail && !timer_running;
    }
    /* The first packet to be held sets the timer, and each packet from the old path moves it. */
    if (timer_running ? fields.kind != REROUTED : must_hold)
        fg_balancer_wake(sw, entry, flush_time(sw, flow, transit));
    FG_COUNTER(sw, HELD) += must_hold;
    return must_hold ? entry : NULL;
}

static bool is_data(header fields)
{
    return fields.kind >= INIT && fields.kind <= REROUTED;
}

static fg_switch_flow *arrives(fg_switch *sw, fg_transit *transit)
{
    bool last = sw->ports[transit->group->ports[0]].faces_host;
    if (transit->from_host && !last)
        at_first_leaf(sw, transit);
    header fields = read_header(&transit->tag);
    return last && is_data(fields) ? at_last_leaf(sw, transit, fields) : NULL;
}

static unsigned choose(fg_switch *sw, const fg_transit *transit)
{
    header fields = read_header(&transit->tag);
    return is_data(fields) ? fg_port_of_path(sw, transit, fields.path) : fg_hashed_port(transit);
}

FG_ALGORITHM(conweave) = {
    .name = "conweave",
    .about = "Moves a flow when its path is slow, and restores its order at the last leaf.",
    .parameters =
        {
            [REPLY_EXTRA] =
                {"reply_extra", FG_TIME, -1, 0, INFINITY,
                 "A flow moves if the last leaf's reply takes this much longer than the base RTT. "
                 "The defaults of all five times depend on the fabric's rates and delays."},
            [PATH_PAUSE] =
                {"path_pause", FG_TIME, -1, 0, INFINITY,
                 "The time after an ECN mark on a path during which no flow moves to that path."},
            [FLUSH_EXTRA] = {"flush_extra", FG_TIME, -1, 0, INFINITY,
                             "How long the last leaf keeps holding packets after the old path's "
                             "last packet was due."},
            [DEFAULT_WAIT] = {"default_wait", FG_TIME, -1, 0, INFINITY,
                              "The time until the old path's last packet is due, if no packet has "
                              "come by that path."},
            [EXPIRY] = {"expiry", FG_TIME, -1, 0, INFINITY,
                        "The idle time after which a flow chooses its path again."},
        },
    .counters =
        {
            [REROUTES] = {"reroutes", FG_INTEGER, FG_TOTAL,
                          "Moves to another path after a late reply."},
            [NOTIFIES] = {"notifies", FG_INTEGER, FG_TOTAL, "ECN marks that have paused a path."},
            [HELD] = {"held_packets", FG_INTEGER, FG_TOTAL,
                      "Packets that had to wait for those on the old path."},
            [TAIL_FLUSHES] =
                {"tail_flushes", FG_INTEGER, FG_TOTAL,
                 "Reorder queues released in order, after the old path's last packet."},
            [TIMER_FLUSHES] = {"timer_flushes", FG_INTEGER, FG_TOTAL,
                               "Reorder queues released before the old path's last packet."},
        },
    .balancer =
        &(const fg_balancer){
            .choose = choose,
            .keeps_flows = true,
            .state_size = state_size,
            .arrives = arrives,
            .hears = on_message,
            .wakes = flush,
        },
};
