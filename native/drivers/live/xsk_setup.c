/* Opens an AF_XDP socket in the best mode that the kernel and the NIC allow, and closes it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "native/drivers/live/xsk.h"

/* Linux 6.17 */
#ifndef XDP_MAX_TX_SKB_BUDGET
#define XDP_MAX_TX_SKB_BUDGET 9
#endif

enum {
    RX_ROOM = FG_CHUNK - 256, /* the kernel keeps XDP_PACKET_HEADROOM */
};

static void count_losses(fg_device *device)
{
    device->bypassed = ((fg_xsk *)device)->state->bypassed;
    struct xdp_statistics kernel = {0};
    socklen_t size = sizeof kernel;
    if (getsockopt(device->fd, SOL_XDP, XDP_STATISTICS, &kernel, &size))
        return;
    device->losses[FG_LOSS_RX_RING_FULL] = kernel.rx_ring_full;
    device->losses[FG_LOSS_RX_DROPPED] = kernel.rx_dropped;
    device->losses[FG_LOSS_INVALID] = kernel.rx_invalid_descs + kernel.tx_invalid_descs;
}

static void destroy(fg_device *device)
{
    fg_xsk *self = (fg_xsk *)device;
    fg_ring *rings[] = {&self->rx, &self->fill, &self->tx, &self->completion};
    for (unsigned index = 0; index < FG_COUNT(rings); index++)
        if (rings[index]->mapped)
            munmap(rings[index]->mapping, rings[index]->mapped);
    if (self->umem->first == device)
        self->umem->first = NULL;
    close(device->fd);
    free(self);
}

static const fg_device_ops OPS = {fg_xsk_receive, fg_xsk_send, fg_xsk_flush, count_losses, destroy};

static bool map_ring(int fd, fg_ring *ring, int option, unsigned entries,
                     const struct xdp_ring_offset *layout, off_t page)
{
    bool descriptors = option == XDP_RX_RING || option == XDP_TX_RING;
    size_t size = layout->desc + entries * (descriptors ? sizeof(struct xdp_desc) : sizeof(__u64));
    if (setsockopt(fd, SOL_XDP, option, &entries, sizeof entries))
        return false;
    uint8_t *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, page);
    if (start == MAP_FAILED)
        return false;
    ring->producer = (uint32_t *)(start + layout->producer);
    ring->consumer = (uint32_t *)(start + layout->consumer);
    ring->entries = start + layout->desc;
    ring->mask = entries - 1;
    ring->mapping = start;
    ring->mapped = size;
    return true;
}

static bool register_memory(const fg_xsk *self)
{
    struct xdp_umem_reg umem;
    memset(&umem, 0, sizeof umem); /* newer kernels give its padding a meaning */
    umem.addr = (uintptr_t)self->umem->memory;
    umem.len = self->umem->size;
    umem.chunk_size = FG_CHUNK;
    return !setsockopt(self->device.fd, SOL_XDP, XDP_UMEM_REG, &umem, sizeof umem);
}

static bool make_rings(fg_xsk *self)
{
    int fd = self->device.fd;
    unsigned rx = self->umem->rx_frames, tx = self->umem->tx_frames;
    struct xdp_mmap_offsets at;
    socklen_t size = sizeof at;
    /* The fill ring has room to spare, as the kernel is slow to say what it has taken. */
    return !getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &at, &size) &&
           map_ring(fd, &self->rx, XDP_RX_RING, rx, &at.rx, XDP_PGOFF_RX_RING) &&
           map_ring(fd, &self->tx, XDP_TX_RING, tx, &at.tx, XDP_PGOFF_TX_RING) &&
           map_ring(fd, &self->fill, XDP_UMEM_FILL_RING, 2 * rx, &at.fr,
                    XDP_UMEM_PGOFF_FILL_RING) &&
           map_ring(fd, &self->completion, XDP_UMEM_COMPLETION_RING, tx, &at.cr,
                    XDP_UMEM_PGOFF_COMPLETION_RING);
}

static void fill(fg_xsk *self, unsigned chunks)
{
    while (chunks--)
        *fg_ring_next_address(&self->fill) = fg_umem_take(self->umem);
    fg_ring_publish(self->fill.producer, self->fill.next);
}

/* XDP_USE_NEED_WAKEUP is not set: with it poll(2) would send too, and its drops would go
 * uncounted. */
static bool bind_as(fg_xsk *self, const fg_xdp *xdp, unsigned queue, uint16_t flags)
{
    struct sockaddr_xdp address = {AF_XDP, flags, xdp->interface, queue, 0};
    self->longest = flags & XDP_USE_SG ? FG_FRAME_ROOM : FG_CHUNK;
    self->device.zero_copy = flags & XDP_ZEROCOPY;
    return !bind(self->device.fd, (struct sockaddr *)&address, sizeof address);
}

/* Without XDP_USE_SG, frames longer than a chunk are dropped silently. Older kernels lack the flag,
 * as do many drivers in zero-copy mode, so this falls back step by step. */
static bool bind_queue(fg_xsk *self, const fg_xdp *xdp, unsigned queue, bool multi_buffer,
                       bool zero_copy)
{
    if (zero_copy) {
        if (bind_as(self, xdp, queue, XDP_ZEROCOPY | (multi_buffer ? XDP_USE_SG : 0)))
            return true;
        if (errno == EBUSY)
            return false;
    }
    return bind_as(self, xdp, queue, XDP_COPY | XDP_USE_SG) ||
           (errno == EINVAL && !multi_buffer && bind_as(self, xdp, queue, XDP_COPY));
}

/* Shares the first socket's registration, if that socket is in the mode that this one needs. */
static bool bind_shared(fg_xsk *self, const fg_xdp *xdp, unsigned queue, bool multi_buffer,
                        bool zero_copy)
{
    const fg_xsk *first = (const fg_xsk *)self->umem->first;
    errno = 0;
    if (!first || first->device.zero_copy != zero_copy)
        return false;
    /* Chains do no harm in copy mode, but with zero copy a driver may not know them. */
    bool first_multi_buffer = first->longest > FG_CHUNK;
    if (multi_buffer != first_multi_buffer && (multi_buffer || zero_copy))
        return false;
    struct sockaddr_xdp address = {AF_XDP, XDP_SHARED_UMEM, xdp->interface, queue,
                                   (uint32_t)first->device.fd};
    self->longest = first->longest;
    self->device.zero_copy = zero_copy;
    return !bind(self->device.fd, (struct sockaddr *)&address, sizeof address);
}

static bool bind_socket(fg_xsk *self, const fg_xdp *xdp, unsigned queue, bool multi_buffer,
                        bool zero_copy, const char **step)
{
    *step = "bind an AF_XDP socket";
    if (bind_shared(self, xdp, queue, multi_buffer, zero_copy))
        return true;
    if (errno == EBUSY)
        return false;
    if (!register_memory(self)) {
        *step = "lock memory for an AF_XDP socket";
        return false;
    }
    if (!bind_queue(self, xdp, queue, multi_buffer, zero_copy))
        return false;
    if (!self->umem->first)
        self->umem->first = &self->device;
    return true;
}

static bool set_up(fg_xsk *self, fg_xdp *xdp, unsigned queue, bool multi_buffer, bool zero_copy,
                   const char **step)
{
    fg_umem *umem = self->umem;
    *step = "open an AF_XDP socket";
    if ((self->device.fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0)) < 0)
        return false;
    *step = "make the rings of an AF_XDP socket";
    if (!make_rings(self))
        return false;
    fill(self, umem->rx_frames);
    if (!bind_socket(self, xdp, queue, multi_buffer, zero_copy && xdp->native, step)) {
        for (uint32_t at = 0; at < umem->rx_frames; at++)
            fg_umem_give(umem, ((uint64_t *)self->fill.entries)[at]);
        return false;
    }
    if (self->device.zero_copy) {
        /* The NIC has no other buffers, and needs some for the bridge's frames while a hung loop
         * leaves the receive ring full. */
        umem->lender.spare -= umem->rx_frames / 8;
        fill(self, umem->rx_frames / 8);
    }
    /* One call may then send the whole ring. An older kernel keeps to 32 frames. */
    setsockopt(self->device.fd, SOL_XDP, XDP_MAX_TX_SKB_BUDGET, &umem->tx_frames, sizeof(int));
    self->stamps_taken = fg_xsk_stamped(self);
    return fg_xdp_direct(xdp, queue, self->device.fd);
}

fg_device *fg_xsk_new(fg_xdp *xdp, unsigned queue, fg_umem *umem, unsigned longest_frame,
                      bool zero_copy, const char **step)
{
    fg_xsk *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->device.ops = &OPS;
    self->umem = umem;
    self->state = &xdp->states[queue];
    if (xdp->take == FG_TAKE_ROCE_WHILE_ALIVE)
        self->device.alive_until = &xdp->states[queue].alive_until;
    if (set_up(self, xdp, queue, longest_frame > RX_ROOM, zero_copy, step))
        return &self->device;
    int error = errno;
    destroy(&self->device);
    errno = error;
    return NULL;
}
