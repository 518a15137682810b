/* CONGA (Alizadeh et al., SIGCOMM 2014) gives each flowlet the path whose busiest link is least
 * busy.
 *
 * A path is identified by the first leaf's uplink. A data packet's tag collects the highest
 * congestion level of the links on its way. The last leaf feeds that level back in the tag of
 * any RoCEv2 packet going the other way. A switch further in that also has a choice, as in a fat
 * tree, uses only the levels of its own ports. */
#include "softswitch/core/balancer.h"

enum {
    /* Feedback covers this many uplinks; any more are judged by their local level alone. */
    MAX_UPLINKS = 64,
    FEEDBACK_AGE_BYTES = 6250000 /* feedback is forgotten after 500 us at 100 Gb/s */
};

/* The paper's discounting rate estimator (DRE). It decays by 20% every 50 us, at 100 Gb/s. */
static const fg_averaging averaging = {.period_bytes = 625000, .weight = 0.2};

/* What this leaf knows of the paths to and from another. */
typedef struct {
    uint64_t unreported; /* a bit for each path whose `level_from` is yet to be fed back */
    uint8_t last_reported;
    /* The paper's Congestion-From-Leaf and Congestion-To-Leaf tables. */
    uint8_t level_from[MAX_UPLINKS], level_to[MAX_UPLINKS];
    fg_time feedback_at[MAX_UPLINKS]; /* when each `level_to` was last updated */
} remote_leaf;

static size_t state_size(const fg_switch *sw)
{
    return sw->directory->leaf_count * sizeof(remote_leaf);
}

static remote_leaf *leaf_at(fg_switch *sw, unsigned number)
{
    return (remote_leaf *)sw->balancer_state + number;
}

static fg_load *load_of(fg_switch_port *port, fg_time now)
{
    fg_load_update(&port->load, averaging, port->byte_time, 0, now);
    return &port->load;
}

static unsigned path_level(fg_switch *sw, const fg_transit *transit, unsigned egress)
{
    fg_switch_port *port = &sw->ports[egress];
    const remote_leaf *leaf = leaf_at(sw, transit->destination->leaf);
    unsigned local = fg_load_level(load_of(port, transit->now)->sent);
    if (port->path >= MAX_UPLINKS || (double)(transit->now - leaf->feedback_at[port->path]) >
                                         FEEDBACK_AGE_BYTES * port->byte_time)
        return local;
    return (unsigned)fg_max(local, leaf->level_to[port->path]);
}

static unsigned choose(fg_switch *sw, const fg_transit *transit)
{
    return fg_cheapest_port(sw, transit, path_level);
}

/* A tag has room for one path's feedback, so the paths with news take turns. */
static void write_feedback(remote_leaf *leaf, fg_tag *tag)
{
    if (!leaf->unreported)
        return;
    uint64_t later = leaf->unreported & ~UINT64_C(1) << leaf->last_reported;
    unsigned path = (unsigned)__builtin_ctzll(later ? later : leaf->unreported);
    leaf->unreported &= ~(UINT64_C(1) << path);
    tag->feedback_path = leaf->last_reported = (uint8_t)path;
    tag->feedback_level = leaf->level_from[path];
}

static void read_tag(remote_leaf *leaf, const fg_tag *tag, fg_time now)
{
    if (tag->path < MAX_UPLINKS) {
        leaf->level_from[tag->path] = tag->level;
        leaf->unreported |= UINT64_C(1) << tag->path;
    }
    if (tag->feedback_path < MAX_UPLINKS) {
        leaf->level_to[tag->feedback_path] = tag->feedback_level;
        leaf->feedback_at[tag->feedback_path] = now;
    }
}

static void routed(fg_switch *sw, fg_transit *transit, unsigned egress)
{
    fg_switch_port *port = &sw->ports[egress];
    fg_tag *tag = &transit->tag;
    /* Data is counted as it joins the queue, since what leaves a port cannot show overload. */
    if (!port->faces_host && transit->packet->headers.kind == FG_KIND_DATA)
        fg_load_add(load_of(port, transit->now), averaging, transit->packet->length);
    if (transit->from_host && !port->faces_host) {
        if (!tag->magic)
            *tag = fg_tag_blank();
        fg_put16(tag->leaf, sw->number);
        if (transit->packet->headers.kind == FG_KIND_DATA)
            tag->path = port->path;
        write_feedback(leaf_at(sw, transit->destination->leaf), tag);
    } else if (port->faces_host && tag->magic && fg_get16(tag->leaf) < sw->directory->leaf_count) {
        read_tag(leaf_at(sw, fg_get16(tag->leaf)), tag, transit->now);
    }
}

static void departs(fg_switch *sw, unsigned egress, fg_packet *packet, fg_time now)
{
    fg_switch_port *port = &sw->ports[egress];
    /* All paths share the link to the host, so its load would not tell them apart. */
    if (port->faces_host)
        return;
    fg_tag *tag = fg_tag_of(packet);
    if (tag)
        tag->level = (uint8_t)fg_max(tag->level, fg_load_level(load_of(port, now)->sent));
}

FG_ALGORITHM(conga) = {
    .name = "conga",
    .about = "Chooses for each flowlet the path whose busiest link has the lowest load.",
    .balancer =
        &(const fg_balancer){
            .per_flowlet = true,
            .choose = choose,
            .leaf_to_leaf = true,
            .state_size = state_size,
            .routed = routed,
            .departs = departs,
        },
};
