/* A DPDK Ethernet device, with a pair of its queues behind each fg_device.
 *
 * As on AF_XDP, frames are copied to and from pool packets, so a node may hold any number of them
 * without starving the device. Each frame fits one mbuf. Queues are polled, and give no stamps. */
#include "dpdk/port.h"

#include <errno.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <stdlib.h>
#include <string.h>

#include "core/packet.h"
#include "core/util.h"

enum {
    BURST = 64,
    PREFETCH_AHEAD = 2,
    PAGE = 4096,
    DESCRIPTORS = 2048,
    MBUFS_PER_QUEUE = 4 * DESCRIPTORS, /* both rings full, and as many again in the driver */
    CACHED_MBUFS = 2 * BURST,          /* for each thread, which reuses them while they are warm */
    TAGGED_FRAMING = RTE_ETHER_HDR_LEN + 2 * RTE_VLAN_HLEN + RTE_ETHER_CRC_LEN,
};

typedef struct {
    fg_device device;
    fg_dpdk *port;
    uint16_t number, unsent_count;
    bool registered;
    struct rte_mbuf *unsent[BURST];
} queue;

struct fg_dpdk {
    uint16_t id, queue_count, room;
    struct rte_device *hardware;
    struct rte_mempool *mbufs;
    fg_parser *parse;
    queue queues[];
};

/* NULL if the frame is lost. */
static fg_packet *copy_frame(queue *self, fg_pool *pool, const struct rte_mbuf *mbuf)
{
    bool fits = mbuf->nb_segs == 1 && mbuf->data_len <= pool->room;
    fg_packet *packet = fits ? fg_pool_take(pool) : NULL;
    if (!packet) {
        self->device.losses[fits ? FG_LOSS_NO_BUFFER : FG_LOSS_TOO_LONG]++;
        return NULL;
    }
    packet->time = 0;
    packet->length = packet->stored = mbuf->data_len;
    memcpy(packet->data, rte_pktmbuf_mtod(mbuf, void *), packet->length);
    self->port->parse(packet->data, packet->length, packet->length, &packet->headers);
    return packet;
}

static unsigned receive_frames(fg_device *device, fg_pool *pool, fg_packet **packets, unsigned most)
{
    queue *self = (queue *)device;
    /* Only a thread that DPDK knows has a cache of mbufs. One that it refuses does without. */
    if (!self->registered && rte_lcore_id() == LCORE_ID_ANY)
        rte_thread_register();
    self->registered = true;
    struct rte_mbuf *mbufs[BURST];
    uint16_t arrived = rte_eth_rx_burst(self->port->id, self->number, mbufs, fg_min(most, BURST));
    unsigned count = 0;
    for (unsigned index = 0; index < arrived; index++) {
        const struct rte_mbuf *later = mbufs[fg_min(index + PREFETCH_AHEAD, arrived - 1)];
        fg_prefetch_once(rte_pktmbuf_mtod(later, void *), later->data_len);
        if ((packets[count] = copy_frame(self, pool, mbufs[index])))
            count++;
    }
    rte_pktmbuf_free_bulk(mbufs, arrived);
    return count;
}

static bool send_frame(fg_device *device, const fg_packet *packet)
{
    queue *self = (queue *)device;
    if (packet->stored > self->port->room) {
        device->losses[FG_LOSS_TOO_LONG]++;
        return true;
    }
    struct rte_mbuf *mbuf =
        self->unsent_count < BURST ? rte_pktmbuf_alloc(self->port->mbufs) : NULL;
    if (!mbuf)
        return false;
    memcpy(rte_pktmbuf_append(mbuf, packet->stored), packet->data, packet->stored);
    self->unsent[self->unsent_count++] = mbuf;
    return true;
}

static bool flush_frames(fg_device *device)
{
    queue *self = (queue *)device;
    uint16_t sent =
        rte_eth_tx_burst(self->port->id, self->number, self->unsent, self->unsent_count);
    self->unsent_count -= sent;
    memmove(self->unsent, self->unsent + sent, self->unsent_count * sizeof *self->unsent);
    return !self->unsent_count;
}

/* DPDK counts for the whole device, so the first queue stands for all. */
static void count_losses(fg_device *device)
{
    queue *self = (queue *)device;
    struct rte_eth_stats stats;
    if (self->number || rte_eth_stats_get(self->port->id, &stats))
        return;
    device->losses[FG_LOSS_RX_RING_FULL] = stats.imissed;
    device->losses[FG_LOSS_RX_DROPPED] = stats.ierrors;
    device->losses[FG_LOSS_TX_DROPPED] = stats.oerrors;
}

static void drop_unsent(fg_device *device)
{
    queue *self = (queue *)device;
    rte_pktmbuf_free_bulk(self->unsent, self->unsent_count);
    self->unsent_count = 0;
}

static const fg_device_ops OPS = {receive_frames, send_frame, flush_frames, count_losses,
                                  drop_unsent};

bool fg_dpdk_init(int count, char **arguments)
{
    bool started = rte_eal_init(count, arguments) >= 0;
    errno = rte_errno;
    return started;
}

/* Each fills whole pages. The AF_XDP driver takes a pool to have no gaps, and without huge pages a
 * pool leaves one wherever an mbuf would cross into the next page. */
static struct rte_mempool *make_mbufs(const fg_dpdk *port, int socket)
{
    char name[RTE_MEMPOOL_NAMESIZE];
    snprintf(name, sizeof name, "flowgap%u", port->id);
    unsigned header = rte_mempool_calc_obj_size(0, RTE_MEMPOOL_F_NO_SPREAD, NULL);
    unsigned size = header + sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM + port->room;
    return rte_mempool_create(name, port->queue_count * MBUFS_PER_QUEUE,
                              RTE_ALIGN_CEIL(size, PAGE) - header, CACHED_MBUFS,
                              sizeof(struct rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, NULL,
                              rte_pktmbuf_init, NULL, socket, RTE_MEMPOOL_F_NO_SPREAD);
}

/* This and the next two return a negative errno on failure, as DPDK does. */
static int configure(fg_dpdk *port, unsigned most_queues, unsigned mtu)
{
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port->id, &info);
    if (error)
        return error;
    port->hardware = info.device;
    port->queue_count = fg_min(most_queues, fg_min(info.max_rx_queues, info.max_tx_queues));
    port->room = fg_max(mtu + TAGGED_FRAMING, RTE_MBUF_DEFAULT_DATAROOM);
    /* By address alone, so that a flow keeps its queue, and its order, if its port changes. */
    uint64_t hash = port->queue_count > 1 ? RTE_ETH_RSS_IP & info.flow_type_rss_offloads : 0;
    struct rte_eth_conf config = {
        .rxmode = {.mtu = mtu, .mq_mode = hash ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE},
        .rx_adv_conf.rss_conf.rss_hf = hash,
    };
    return rte_eth_dev_configure(port->id, port->queue_count, port->queue_count, &config);
}

static int make_queues(fg_dpdk *port)
{
    int socket = rte_eth_dev_socket_id(port->id);
    port->mbufs = make_mbufs(port, socket);
    if (!port->mbufs)
        return -rte_errno;
    uint16_t rx = DESCRIPTORS, tx = DESCRIPTORS;
    int error = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &rx, &tx);
    for (uint16_t number = 0; !error && number < port->queue_count; number++) {
        port->queues[number] = (queue){{.ops = &OPS, .fd = -1}, .port = port, .number = number};
        error = rte_eth_rx_queue_setup(port->id, number, rx, socket, NULL, port->mbufs);
        if (!error)
            error = rte_eth_tx_queue_setup(port->id, number, tx, socket, NULL);
    }
    return error;
}

static int start(fg_dpdk *port, unsigned most_queues, unsigned mtu, const char **step)
{
    int error;
    *step = "configure";
    if ((error = configure(port, most_queues, mtu)))
        return error;
    *step = "make queues for";
    if ((error = make_queues(port)))
        return error;
    *step = "start";
    if ((error = rte_eth_dev_start(port->id)))
        return error;
    error = rte_eth_promiscuous_enable(port->id);
    return error == -ENOTSUP ? 0 : error;
}

fg_dpdk *fg_dpdk_open(const char *name, const char *devargs, unsigned most_queues, unsigned mtu,
                      fg_parser *parse, const char **step)
{
    *step = "find";
    uint16_t id;
    /* The EAL may have found it by itself. */
    if (rte_eth_dev_get_port_by_name(name, &id) &&
        (rte_dev_probe(devargs) || rte_eth_dev_get_port_by_name(name, &id))) {
        errno = ENODEV;
        return NULL;
    }
    fg_dpdk *port = calloc(1, sizeof *port + most_queues * sizeof(queue));
    if (!port)
        return NULL;
    port->id = id;
    port->parse = parse;
    int error = start(port, most_queues, mtu, step);
    if (!error)
        return port;
    fg_dpdk_close(port);
    errno = -error;
    return NULL;
}

fg_device *fg_dpdk_queue(fg_dpdk *port, unsigned number)
{
    return number < port->queue_count ? &port->queues[number].device : NULL;
}

void fg_dpdk_close(fg_dpdk *port)
{
    rte_eth_dev_stop(port->id);
    rte_eth_dev_close(port->id);
    if (port->hardware)
        rte_dev_remove(port->hardware);
    rte_mempool_free(port->mbufs);
    free(port);
}
