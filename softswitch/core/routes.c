/* Builds the directory of addresses and a switch's ECMP groups. */
#include "softswitch/core/routes.h"

#include <stdlib.h>

fg_directory *fg_directory_new(const fg_listing *listings, uint32_t count)
{
    size_t slots = 1;
    while (slots < 4 * (size_t)count)
        slots *= 2;
    fg_directory *directory = calloc(1, sizeof *directory + slots * sizeof(fg_listing));
    if (!directory)
        return NULL;
    directory->mask = (uint32_t)(slots - 1);
    for (size_t at = 0; at < slots; at++)
        directory->slots[at].host = FG_NO_HOST;
    for (const fg_listing *listing = listings; listing < listings + count; listing++) {
        directory->host_count = (uint32_t)fg_max(directory->host_count, listing->host + 1);
        directory->leaf_count = (uint32_t)fg_max(directory->leaf_count, listing->leaf + 1);
    }
    /* Insert IPv4 addresses first. They are looked up most, so they should need the fewest
     * probes. */
    for (int ipv4 = true; ipv4 >= false; ipv4--)
        for (const fg_listing *listing = listings; listing < listings + count; listing++)
            if (fg_address_is_ipv4(&listing->address) == ipv4)
                directory->slots[fg_directory_slot(directory, &listing->address)] = *listing;
    return directory;
}

void fg_directory_free(fg_directory *directory)
{
    free(directory);
}

bool fg_routes_init(fg_routes *routes, const fg_directory *directory, const uint32_t *group_of,
                    const uint16_t *sizes, uint32_t group_count, const uint16_t *ports,
                    const fg_reach *reach)
{
    size_t total = 0, host_count = directory->host_count;
    for (uint32_t group = 0; group < group_count; group++)
        total += sizes[group];
    /* Allocate one more of each, because calloc may return NULL for a size of zero. */
    *routes = (fg_routes){
        .group_of = calloc(host_count + 1, sizeof *routes->group_of),
        .groups = calloc(group_count + 1, sizeof *routes->groups),
        .group_count = group_count,
        .ports = calloc(total + 1, sizeof *routes->ports),
        .reach = calloc(directory->leaf_count + 1, sizeof *routes->reach),
    };
    if (!routes->group_of || !routes->groups || !routes->ports || !routes->reach) {
        fg_routes_destroy(routes);
        return false;
    }
    memcpy(routes->group_of, group_of, host_count * sizeof *group_of);
    memcpy(routes->ports, ports, total * sizeof *ports);
    uint16_t *next = routes->ports;
    for (uint32_t group = 0; group < group_count; next += sizes[group++])
        routes->groups[group] = (fg_group){.size = sizes[group], .ports = next};
    for (uint32_t leaf = 0; reach && leaf < directory->leaf_count; leaf++) {
        routes->reach[leaf] = reach[leaf];
        routes->max_hops = (unsigned)fg_max(routes->max_hops, reach[leaf].hops);
    }
    return true;
}

void fg_routes_destroy(fg_routes *routes)
{
    free(routes->group_of);
    free(routes->groups);
    free(routes->ports);
    free(routes->reach);
}

/* Puts the ports that are up first, in order of their numbers. Flows then hash to their old
 * ports again when a failed link returns. */
static void sort_usable_first(fg_group *group, const fg_node *node)
{
    uint64_t members[FG_PORT_WORDS] = {0};
    for (unsigned at = 0; at < group->size; at++)
        members[group->ports[at] / 64] |= UINT64_C(1) << group->ports[at] % 64;
    *group = (fg_group){.size = group->size, .ports = group->ports};
    unsigned end = group->size;
    for (uint16_t port = 0; port < node->port_count; port++) {
        uint64_t bit = members[port / 64] & UINT64_C(1) << port % 64;
        if (bit && node->ports[port].link.down) {
            group->ports[--end] = port;
        } else if (bit) {
            group->ports[group->count++] = port;
            group->usable[port / 64] |= bit;
        }
    }
}

void fg_routes_follow_link(fg_routes *routes, const fg_node *node, unsigned port)
{
    for (fg_group *group = routes->groups; group < routes->groups + routes->group_count; group++)
        for (unsigned at = 0; at < group->size; at++)
            if (group->ports[at] == port && (at < group->count) == node->ports[port].link.down)
                sort_usable_first(group, node);
}

void fg_routes_follow_links(fg_routes *routes, const fg_node *node)
{
    for (uint32_t group = 0; group < routes->group_count; group++)
        sort_usable_first(&routes->groups[group], node);
}
