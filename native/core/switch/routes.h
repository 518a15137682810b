/* From a destination address to the ports that lead there. */
#pragma once
#include "core/inet.h"
#include "core/util.h"
#include "flowgap/switch.h"

#define FG_NO_HOST UINT32_MAX

/* An open-addressed table that is at most a quarter full. */
struct fg_directory {
    uint32_t mask;
    uint32_t host_count, leaf_count;
    fg_listing slots[];
};

/* Next hops that are as good as each other. */
typedef struct {
    uint16_t count; /* of those whose link is up, which come first */
    uint16_t size;
    uint16_t *ports;
    uint64_t usable[FG_PORT_WORDS]; /* a bit for each of the first `count` */
} fg_group;

typedef struct {
    uint32_t *group_of; /* by host */
    fg_group *groups;
    uint32_t group_count;
    uint16_t *ports;    /* of all groups */
    fg_reach *reach;    /* by leaf */
    unsigned most_hops; /* to any leaf */
} fg_routes;

bool fg_routes_init(fg_routes *routes, const fg_directory *directory, const uint32_t *group_of,
                    const uint16_t *sizes, uint32_t group_count, const uint16_t *ports,
                    const fg_reach *reach);
void fg_routes_destroy(fg_routes *routes);
/* Takes the ports whose link is down out of use, and puts the others back. */
void fg_routes_follow_links(fg_routes *routes, const fg_node *node);

/* The address's slot, or the empty one where it would go. */
static inline uint32_t fg_directory_slot(const fg_directory *directory, const fg_address *address)
{
    /* Multiples of the golden ratio lie far apart, so addresses that count up seldom collide. */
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
