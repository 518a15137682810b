/* An AF_XDP socket (Documentation/networking/af_xdp.rst in Linux). xsk_setup.c opens and closes it,
 * and xsk.c moves its frames. */
#pragma once
#include <linux/if_xdp.h>

#include "native/drivers/live/umem.h"
#include "native/drivers/live/xdp.h"

/* Linux 6.6 */
#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#define XDP_PKT_CONTD (1 << 0)
#endif

typedef struct {
    uint32_t *producer, *consumer;
    void *entries;
    uint32_t mask;
    uint32_t next; /* our own index, which the kernel sees once it is published */
    void *mapping;
    size_t mapped;
} fg_ring;

typedef struct {
    fg_device device;
    fg_umem *umem;
    fg_ring rx, fill, tx, completion;
    const fg_queue_state *state;
    uint64_t stamps_taken;
    uint32_t longest;
    bool down;
} fg_xsk;

static inline void fg_ring_publish(uint32_t *index, uint32_t value)
{
    __atomic_store_n(index, value, __ATOMIC_RELEASE);
}

static inline uint64_t *fg_ring_next_address(fg_ring *ring)
{
    return (uint64_t *)ring->entries + (ring->next++ & ring->mask);
}

/* How many frames of its queue the XDP program has stamped. */
static inline uint64_t fg_xsk_stamped(const fg_xsk *self)
{
    return __atomic_load_n(&self->state->stamped, __ATOMIC_ACQUIRE);
}

/* The socket's fg_device_ops. */
unsigned fg_xsk_receive(fg_device *device, fg_pool *pool, fg_packet **packets,
                        unsigned max_packets);
bool fg_xsk_send(fg_device *device, fg_pool *pool, fg_packet *packet);
bool fg_xsk_flush(fg_device *device);
