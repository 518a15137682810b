#include "testbed/run/pinning.h"

#include <stdlib.h>
#include <string.h>

#include "native/packet/roce.h"
#include "testbed/nic/core/bond.h"

enum {
    /* The search ends after this many probes for each path found, so with an even hash it misses a
     * path once in e^16 times. */
    PROBES_PER_PATH = 16,
    MIN_PROBES = 64,
};

typedef struct {
    size_t count;
    fg_deal_path paths[FG_DEAL_MAX_PATHS];
    uint16_t order[FG_DEAL_MAX_PATHS];
} path_map;

/* A flow label can give any dynamic port: see rdma_flow_label_to_udp_sport in Linux. */
static uint16_t port_after(const fg_pinned_qp *qp, unsigned step)
{
    return (uint16_t)(FG_FIRST_DYNAMIC_PORT + (qp->source_port + step) % FG_DYNAMIC_PORTS);
}

static fg_deal_path trace(const fg_traced_network *network, const fg_pinned_qp *qp, uint16_t port)
{
    const fg_traced_host *host = &network->hosts[qp->host];
    const fg_address *src = &host->address, *dst = &network->hosts[qp->peer].address;
    const fg_traced_link *link = &host->links[fg_bond_hash(src, dst, port) % host->link_count];
    fg_deal_path path = {0};
    for (unsigned hop = 0; hop < FG_DEAL_MAX_HOPS && link->next >= 0; hop++) {
        const fg_traced_switch *at = &network->switches[link->next];
        path.hops[hop] = link->answers;
        int egress = fg_switch_hashed_port(at->node, src, dst, port);
        if (egress < 0)
            break;
        link = &at->links[egress];
    }
    return path;
}

/* The paths are found by probing and not from the routes, since a polarised hash leaves some that
 * no port takes. */
static void find_paths(const fg_traced_network *network, const fg_pinned_qp *qp, path_map *map)
{
    map->count = 0;
    for (unsigned probe = 0;
         probe < MIN_PROBES + PROBES_PER_PATH * map->count && map->count < FG_DEAL_MAX_PATHS;
         probe++) {
        fg_deal_path path = trace(network, qp, port_after(qp, probe));
        size_t known = 0;
        while (known < map->count && memcmp(&map->paths[known], &path, sizeof path))
            known++;
        if (known == map->count)
            map->paths[map->count++] = path;
    }
}

static void pin(const fg_traced_network *network, fg_pinned_qp *qp, const fg_deal_path *wanted)
{
    for (unsigned step = 0; step < FG_DYNAMIC_PORTS; step++) {
        fg_deal_path path = trace(network, qp, port_after(qp, step));
        if (!memcmp(&path, wanted, sizeof path)) {
            qp->source_port = port_after(qp, step);
            return;
        }
    }
}

static fg_deal_address address_of(const fg_traced_network *network, uint32_t host)
{
    fg_deal_address address;
    memcpy(address.bytes, network->hosts[host].address.bytes, sizeof address.bytes);
    return address;
}

int fg_pin_qps(const fg_traced_network *network, fg_pinned_qp *qps, size_t count)
{
    path_map *map = malloc(sizeof *map);
    if (!map)
        return -1;
    find_paths(network, qps, map);
    size_t usable =
        fg_deal_order(map->paths, map->count, network->avoided, network->avoided_count, map->order);
    for (fg_pinned_qp *qp = qps; usable && qp < qps + count; qp++) {
        fg_deal_address own = address_of(network, qp->host), peer = address_of(network, qp->peer);
        pin(network, qp, &map->paths[map->order[fg_deal_turn(usable, &own, &peer, qp->dealt)]]);
    }
    free(map);
    return (int)usable;
}
