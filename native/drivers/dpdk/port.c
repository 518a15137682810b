/* Finds and starts DPDK's Ethernet devices. */
#include <errno.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <stdlib.h>
#include <string.h>

#include "native/drivers/dpdk/queue.h"

enum {
    PAGE = 4096,
    DESCRIPTORS = 2048,
    MBUFS_PER_QUEUE = 4 * DESCRIPTORS,
    /* what can be lent with both rings full and some mbufs in caches */
    SPARE_MBUFS = 3 * DESCRIPTORS / 2,
    CACHED_MBUFS = 4 * FG_DPDK_BURST, /* for each thread, which reuses them while they are warm */
    FRAMING = RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN,
};

struct fg_dpdk {
    uint16_t id, queue_count, mtu, longest;
    struct rte_eth_dev_info info;
    fg_queue_pair queues[];
};

bool fg_dpdk_init(int count, char **arguments)
{
    bool started = rte_eal_init(count, arguments) >= 0;
    errno = rte_errno;
    return started;
}

/* A representor has its uplink's address, so that address alone matches both. */
static bool look_up(const char *name, uint16_t *id, struct rte_eth_dev_info *info)
{
    bool representor = strstr(name, ",representor=");
    struct rte_dev_iterator matches;
    if (rte_eth_iterator_init(&matches, name))
        return false;
    while ((*id = rte_eth_iterator_next(&matches)) != RTE_MAX_ETHPORTS) {
        if (!rte_eth_dev_info_get(*id, info) &&
            representor == !!(*info->dev_flags & RTE_ETH_DEV_REPRESENTOR)) {
            rte_eth_iterator_cleanup(&matches);
            return true;
        }
    }
    return false;
}

fg_dpdk *fg_dpdk_find(const char *name, const char *devargs, unsigned queues, unsigned mtu)
{
    uint16_t id;
    struct rte_eth_dev_info info;
    /* The EAL may have found it by itself. */
    if (!look_up(name, &id, &info) && (rte_dev_probe(devargs) || !look_up(name, &id, &info))) {
        errno = ENODEV;
        return NULL;
    }
    fg_dpdk *port = calloc(1, sizeof *port + queues * sizeof *port->queues);
    if (!port)
        return NULL;
    port->id = id;
    port->info = info;
    port->queue_count = fg_min(queues, fg_min(info.max_rx_queues, info.max_tx_queues));
    /* memif and af_packet claim 1500, yet carry what their options give them room for. */
    port->mtu = fg_min(mtu, fg_min(info.max_mtu, info.max_rx_pktlen - FRAMING));
    port->longest = fg_max(mtu + FRAMING + 2 * RTE_VLAN_HLEN, RTE_MBUF_DEFAULT_DATAROOM);
    return port;
}

unsigned fg_dpdk_mtu(const fg_dpdk *port)
{
    return port->mtu;
}

/* A stack hands out the mbufs that were freed last, whose lines and pages the CPU still has at
 * hand, while a ring goes through all of the pool in turn. Some installations have only the ring.
 * Returns a negative errno on failure. */
static int fill_with_mbufs(struct rte_mempool *pool)
{
    if (rte_mempool_set_ops_byname(pool, "stack", NULL))
        rte_mempool_set_ops_byname(pool, "ring_mp_mc", NULL);
    rte_pktmbuf_pool_init(pool, NULL);
    int filled = rte_mempool_populate_default(pool);
    if (filled >= 0)
        rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
    return filled;
}

fg_mbufs *fg_mbufs_new(fg_dpdk **ports, unsigned count)
{
    unsigned mbufs = 0, longest = 0, flags = 0;
    for (unsigned index = 0; index < count; index++) {
        mbufs += ports[index]->queue_count * MBUFS_PER_QUEUE;
        longest = fg_max(longest, ports[index]->longest);
        if (!strcmp(ports[index]->info.driver_name, "net_af_xdp"))
            flags = RTE_MEMPOOL_F_NO_SPREAD;
    }
    /* Some drivers take a buffer's size only in whole KiB. */
    unsigned size = sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM +
                    RTE_ALIGN_CEIL(longest + FG_LENT_TAILROOM, 1024);
    /* The AF_XDP driver takes a pool to have no gaps, and without huge pages a pool leaves one
     * wherever an mbuf would cross into the next page. So for that driver each fills whole pages.
     */
    unsigned header = rte_mempool_calc_obj_size(0, flags, NULL);
    if (flags)
        size = RTE_ALIGN_CEIL(header + size, PAGE) - header;
    char name[RTE_MEMPOOL_NAMESIZE];
    snprintf(name, sizeof name, "flowgap%u", ports[0]->id);
    struct rte_mempool *pool = rte_mempool_create_empty(name, mbufs, size, CACHED_MBUFS,
                                                        sizeof(struct rte_pktmbuf_pool_private),
                                                        rte_eth_dev_socket_id(ports[0]->id), flags);
    int error = pool ? fill_with_mbufs(pool) : -rte_errno;
    if (error >= 0)
        return pool;
    rte_mempool_free(pool);
    errno = -error;
    return NULL;
}

void fg_mbufs_free(fg_mbufs *mbufs)
{
    rte_mempool_free(mbufs);
}

/* This and the next two return a negative errno on failure, as DPDK does. */
static int configure(const fg_dpdk *port)
{
    /* RSS hashes only the addresses, so a flow keeps its queue and its order if its UDP port
     * changes. */
    uint64_t hash = port->queue_count > 1 ? RTE_ETH_RSS_IP & port->info.flow_type_rss_offloads : 0;
    struct rte_eth_conf config = {
        .rxmode = {.mtu = port->mtu, .mq_mode = hash ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE},
        .rx_adv_conf.rss_conf.rss_hf = hash,
    };
    return rte_eth_dev_configure(port->id, port->queue_count, port->queue_count, &config);
}

static int make_queues(fg_dpdk *port, fg_mbufs *mbufs, fg_parser *parse)
{
    int socket = rte_eth_dev_socket_id(port->id);
    uint16_t rx = DESCRIPTORS, tx = DESCRIPTORS;
    int error = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &rx, &tx);
    for (uint16_t number = 0; !error && number < port->queue_count; number++) {
        port->queues[number] = (fg_queue_pair){
            .mbufs = mbufs,
            .parse = parse,
            .port = port->id,
            .number = number,
            .longest = port->longest,
        };
        fg_queue_pair_init(&port->queues[number], SPARE_MBUFS);
        error = rte_eth_rx_queue_setup(port->id, number, rx, socket, NULL, mbufs);
        if (!error)
            error = rte_eth_tx_queue_setup(port->id, number, tx, socket, NULL);
    }
    return error;
}

static int start(fg_dpdk *port, fg_mbufs *mbufs, fg_parser *parse, const char **step)
{
    int error;
    *step = "configure";
    if ((error = configure(port)))
        return error;
    *step = "make queues for";
    if ((error = make_queues(port, mbufs, parse)))
        return error;
    *step = "start";
    if ((error = rte_eth_dev_start(port->id)))
        return error;
    error = rte_eth_promiscuous_enable(port->id);
    return error == -ENOTSUP ? 0 : error;
}

bool fg_dpdk_start(fg_dpdk *port, fg_mbufs *mbufs, fg_parser *parse, const char **step)
{
    errno = abs(start(port, mbufs, parse, step));
    return !errno;
}

fg_device *fg_dpdk_queue(fg_dpdk *port, unsigned number)
{
    return number < port->queue_count ? &port->queues[number].device : NULL;
}

void fg_dpdk_close(fg_dpdk *port)
{
    rte_eth_dev_stop(port->id);
    rte_eth_dev_close(port->id);
    /* Removing a device closes all its ports, so that is left to the last of them. */
    if (rte_eth_find_next_of(0, port->info.device) == RTE_MAX_ETHPORTS)
        rte_dev_remove(port->info.device);
    free(port);
}
