/* A pair of a DPDK device's queues, as an fg_device. */
#pragma once
#include <rte_mbuf.h>

#include "native/drivers/dpdk/port.h"
#include "native/packet/packet.h"

/* As many as the live loop reads in a turn. */
#define FG_DPDK_BURST 128

typedef struct {
    fg_device device;
    fg_lender lender;
    struct rte_mempool *mbufs;
    fg_parser *parse;
    uint16_t port, number, longest, unsent_count;
    bool registered;
    struct rte_mbuf *unsent[FG_DPDK_BURST];
} fg_queue_pair;

/* The caller sets the fields from `mbufs` to `longest`. */
void fg_queue_pair_init(fg_queue_pair *pair, uint32_t spare_mbufs);
