/* From a destination address to the ports that lead there. */
#pragma once
#include "native/packet/inet.h"
#include "native/packet/util.h"
#include "softswitch/api.h"

/* Marks an empty slot of the directory. */
#define FG_NO_HOST UINT32_MAX

/* A hash table from addresses to hosts, with linear probing. It is at most a quarter full. */
struct fg_directory {
    uint32_t mask;
    uint32_t host_count, leaf_count;
    fg_listing slots[];
};

/* An ECMP group: the ports of equal-cost next hops. */
typedef struct {
    uint16_t count; /* the ports whose link is up; they come first in `ports` */
    uint16_t size;  /* all ports, up or down */
    uint16_t *ports;
    uint64_t usable[FG_PORT_WORDS]; /* a bit, by port number, for each port that is up */
} fg_group;

typedef struct {
    uint32_t *group_of; /* each host's index in `groups` */
    fg_group *groups;
    uint32_t group_count;
    uint16_t *ports;   /* the storage that the groups' `ports` point into */
    fg_reach *reach;   /* indexed by the number of the destination's leaf */
    unsigned max_hops; /* the distance to the furthest leaf */
} fg_routes;

bool fg_routes_init(fg_routes *routes, const fg_directory *directory, const uint32_t *group_of,
                    const uint16_t *sizes, uint32_t group_count, const uint16_t *ports,
                    const fg_reach *reach);
void fg_routes_destroy(fg_routes *routes);
/* Takes the ports whose link is down out of use, and puts the others back. */
void fg_routes_follow_links(fg_routes *routes, const fg_node *node);
/* Likewise, when only this port may have changed. */
void fg_routes_follow_link(fg_routes *routes, const fg_node *node, unsigned port);

/* The address's slot, or the empty one where it would go. */
static inline uint32_t fg_directory_slot(const fg_directory *directory, const fg_address *address)
{
    /* Fibonacci hashing: the constant is 2^64 over the golden ratio, which spreads consecutive
     * addresses evenly. */
    uint64_t number = address->words[0] + __builtin_bswap64(address->words[1]);
    uint32_t at = fg_scale(number * 0x9e3779b97f4a7c15, directory->mask + 1);
    for (;; at++) {
        const fg_listing *slot = &directory->slots[at & directory->mask];
        if (fg_address_equal(&slot->address, address) || slot->host == FG_NO_HOST)
            return at & directory->mask;
    }
}

static inline const fg_listing *fg_directory_find(const fg_directory *directory,
                                                  const fg_address *address)
{
    const fg_listing *slot = &directory->slots[fg_directory_slot(directory, address)];
    return slot->host == FG_NO_HOST ? NULL : slot;
}

static inline const fg_group *fg_routes_to(const fg_routes *routes, const fg_listing *listing)
{
    return &routes->groups[routes->group_of[listing->host]];
}

static inline bool fg_group_has(const fg_group *group, unsigned port)
{
    return group->usable[port / 64] >> port % 64 & 1;
}
