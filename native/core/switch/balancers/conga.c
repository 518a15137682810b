/* CONGA (Alizadeh et al., SIGCOMM 2014): for each flowlet, the path whose busiest link is least
 * busy.
 *
 * A path is named by the first leaf's port. Data packets collect the highest level on their way,
 * and the last leaf hands it back on any RoCEv2 packet going the other way. A switch further in
 * that has a choice too, as in a fat tree, goes by its own ports' levels. */
#include "flowgap/plugin.h"

enum {
    PATHS = 64,           /* a leaf's further ports are judged by their own level alone */
    STALE_BYTES = 6250000 /* feedback is forgotten after 500 us at 100 Gb/s */
};

/* The rate estimator loses 20% each 50 us, at 100 Gb/s. */
static const fg_averaging averaging = {.period_bytes = 625000, .weight = 0.2};

/* What this leaf knows of the paths to and from another. */
typedef struct {
    uint64_t unreported; /* a bit for each of `level_from` */
    uint8_t last_reported;
    uint8_t level_from[PATHS], level_to[PATHS];
    fg_time heard[PATHS];
} far_leaf;

static size_t state_size(const fg_switch *sw)
{
    return sw->directory->leaf_count * sizeof(far_leaf);
}

static far_leaf *leaf_at(fg_switch *sw, unsigned number)
{
    return (far_leaf *)sw->balancer_state + number;
}

static fg_load *load_of(fg_switch_port *port, fg_time now)
{
    fg_load_update(&port->load, averaging, port->byte_time, 0, now);
    return &port->load;
}

static unsigned path_level(fg_switch *sw, const fg_transit *transit, unsigned egress)
{
    fg_switch_port *port = &sw->ports[egress];
    const far_leaf *leaf = leaf_at(sw, transit->target->leaf);
    unsigned local = fg_load_level(load_of(port, transit->now)->sent);
    if (port->path >= PATHS ||
        (double)(transit->now - leaf->heard[port->path]) > STALE_BYTES * port->byte_time)
        return local;
    return (unsigned)fg_max(local, leaf->level_to[port->path]);
}

static unsigned choose(fg_switch *sw, const fg_transit *transit)
{
    return fg_cheapest_port(sw, transit, path_level);
}

static void write_feedback(far_leaf *leaf, fg_tag *tag)
{
    if (!leaf->unreported)
        return;
    uint64_t later = leaf->unreported & ~UINT64_C(1) << leaf->last_reported;
    unsigned path = (unsigned)__builtin_ctzll(later ? later : leaf->unreported);
    leaf->unreported &= ~(UINT64_C(1) << path);
    tag->feedback_path = leaf->last_reported = (uint8_t)path;
    tag->feedback_level = leaf->level_from[path];
}

static void read_tag(far_leaf *leaf, const fg_tag *tag, fg_time now)
{
    if (tag->path < PATHS) {
        leaf->level_from[tag->path] = tag->level;
        leaf->unreported |= UINT64_C(1) << tag->path;
    }
    if (tag->feedback_path < PATHS) {
        leaf->level_to[tag->feedback_path] = tag->feedback_level;
        leaf->heard[tag->feedback_path] = now;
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
        write_feedback(leaf_at(sw, transit->target->leaf), tag);
    } else if (port->faces_host && tag->magic && fg_get16(tag->leaf) < sw->directory->leaf_count) {
        read_tag(leaf_at(sw, fg_get16(tag->leaf)), tag, transit->now);
    }
}

static void departs(fg_switch *sw, unsigned egress, fg_packet *packet, fg_time now)
{
    fg_switch_port *port = &sw->ports[egress];
    if (port->faces_host) /* every path ends with this link, so it tells none apart */
        return;
    fg_tag *tag = fg_tag_of(packet);
    if (tag)
        tag->level = (uint8_t)fg_max(tag->level, fg_load_level(load_of(port, now)->sent));
}

FG_ALGORITHM(conga) = {
    .name = "conga",
    .about = "For each flowlet, the path whose busiest link is least busy.",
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
