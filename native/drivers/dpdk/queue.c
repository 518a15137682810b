/* A frame is lent to the node in its mbuf, and sent in it. It is copied instead if no mbuf can be
 * spared, so a node may hold any number without starving the device; and if it is a chain of
 * several. Queues are polled, and give no stamps. */
#include "native/drivers/dpdk/queue.h"

#include <rte_ethdev.h>
#include <string.h>

#define PREFETCH_AHEAD 16

static void take_back(fg_lender *lender, void *mbuf)
{
    (void)lender;
    rte_pktmbuf_free(mbuf);
}

static fg_packet *lend_frame(fg_queue_pair *self, struct rte_mbuf *mbuf)
{
    if (mbuf->nb_segs > 1 || !RTE_MBUF_DIRECT(mbuf) || mbuf->data_len > FG_FRAME_ROOM)
        return NULL;
    return fg_lend(&self->lender, mbuf, rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len,
                   rte_pktmbuf_headroom(mbuf), rte_pktmbuf_tailroom(mbuf));
}

/* NULL if the frame is lost. */
static fg_packet *copy_frame(fg_queue_pair *self, fg_pool *pool, struct rte_mbuf *mbuf)
{
    bool fits = mbuf->pkt_len <= pool->room;
    fg_packet *packet = fits ? fg_pool_take(pool) : NULL;
    if (packet) {
        self->device.copied++;
        packet->length = 0;
        for (const struct rte_mbuf *piece = mbuf; piece; piece = piece->next) {
            memcpy(packet->data + packet->length, rte_pktmbuf_mtod(piece, void *), piece->data_len);
            packet->length += piece->data_len;
        }
        packet->stored = packet->length;
    } else {
        self->device.losses[fits ? FG_LOSS_NO_BUFFER : FG_LOSS_TOO_LONG]++;
    }
    rte_pktmbuf_free(mbuf);
    return packet;
}

static unsigned receive_frames(fg_device *device, fg_pool *pool, fg_packet **packets, unsigned most)
{
    fg_queue_pair *self = (fg_queue_pair *)device;
    /* Only a thread that DPDK knows has a cache of mbufs. One that it refuses does without. */
    if (!self->registered && rte_lcore_id() == LCORE_ID_ANY)
        rte_thread_register();
    self->registered = true;
    struct rte_mbuf *mbufs[FG_DPDK_BURST];
    unsigned arrived =
        rte_eth_rx_burst(self->port, self->number, mbufs, fg_min(most, FG_DPDK_BURST));
    for (unsigned index = 0; index < fg_min(arrived, PREFETCH_AHEAD); index++)
        fg_prefetch_lent(rte_pktmbuf_mtod(mbufs[index], uint8_t *));
    unsigned count = 0;
    for (unsigned index = 0; index < arrived; index++) {
        if (index + PREFETCH_AHEAD < arrived)
            fg_prefetch_lent(rte_pktmbuf_mtod(mbufs[index + PREFETCH_AHEAD], uint8_t *));
        fg_packet *packet = lend_frame(self, mbufs[index]);
        if (!packet && !(packet = copy_frame(self, pool, mbufs[index])))
            continue;
        packet->time = 0;
        self->parse(packet->data, packet->stored, packet->length, &packet->headers);
        packets[count++] = packet;
    }
    return count;
}

static bool send_frame(fg_device *device, fg_pool *pool, fg_packet *packet)
{
    fg_queue_pair *self = (fg_queue_pair *)device;
    uint32_t length = packet->stored;
    if (length > self->longest) {
        device->losses[FG_LOSS_TOO_LONG]++;
        fg_pool_give(pool, packet);
        return true;
    }
    if (self->unsent_count == FG_DPDK_BURST)
        return false;
    struct rte_mbuf *mbuf;
    if (packet->lent && fg_loan_of(packet)->lender->take_back == take_back) {
        mbuf = fg_loan_end(packet);
    } else if ((mbuf = rte_pktmbuf_alloc(self->mbufs))) {
        memcpy(rte_pktmbuf_mtod(mbuf, void *), packet->data, length);
        fg_pool_give(pool, packet);
    } else {
        return false;
    }
    mbuf->pkt_len = mbuf->data_len = (uint16_t)length;
    self->unsent[self->unsent_count++] = mbuf;
    return true;
}

static bool flush_frames(fg_device *device)
{
    fg_queue_pair *self = (fg_queue_pair *)device;
    uint16_t sent = rte_eth_tx_burst(self->port, self->number, self->unsent, self->unsent_count);
    self->unsent_count -= sent;
    memmove(self->unsent, self->unsent + sent, self->unsent_count * sizeof *self->unsent);
    return !self->unsent_count;
}

/* DPDK counts for the whole device, so the first queue stands for all. */
static void count_losses(fg_device *device)
{
    fg_queue_pair *self = (fg_queue_pair *)device;
    struct rte_eth_stats stats;
    if (self->number || rte_eth_stats_get(self->port, &stats))
        return;
    device->losses[FG_LOSS_RX_RING_FULL] = stats.imissed;
    device->losses[FG_LOSS_RX_DROPPED] = stats.ierrors;
    device->losses[FG_LOSS_TX_DROPPED] = stats.oerrors;
}

static void drop_unsent(fg_device *device)
{
    fg_queue_pair *self = (fg_queue_pair *)device;
    rte_pktmbuf_free_bulk(self->unsent, self->unsent_count);
    self->unsent_count = 0;
}

static const fg_device_ops OPS = {receive_frames, send_frame, flush_frames, count_losses,
                                  drop_unsent};

void fg_queue_pair_init(fg_queue_pair *pair, uint32_t spare_mbufs)
{
    pair->device = (fg_device){.ops = &OPS, .fd = -1};
    pair->lender = (fg_lender){take_back, spare_mbufs};
}
