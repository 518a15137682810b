/* An AF_XDP socket in copy mode (Documentation/networking/af_xdp.rst in Linux).
 *
 * Each socket has its own UMEM, in chunks: the first are for receiving and the rest for sending.
 * Frames are copied to and from pool packets, so a chunk goes straight back to the kernel, and a
 * node may hold any number of packets without starving the ring. A frame longer than a chunk is a
 * chain of descriptors. */
#include <errno.h>
#include <linux/if_xdp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/packet.h"
#include "live/clock.h"
#include "live/xdp.h"

/* Linux 6.6 */
#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#define XDP_PKT_CONTD (1 << 0)
#endif

/* Linux 6.17 */
#ifndef XDP_MAX_TX_SKB_BUDGET
#define XDP_MAX_TX_SKB_BUDGET 9
#endif

enum {
    CHUNK = 2048,
    RX_ROOM = CHUNK - 256, /* the kernel keeps XDP_PACKET_HEADROOM */
    TX_CHUNKS = 256,
    PREFETCH_AHEAD = 2,
    RING_AHEAD = 16,
    DELIVERY_TIME = 200000, /* from a frame's stamp until it is in the ring, at most */
};

typedef struct {
    uint32_t *producer, *consumer;
    void *entries;
    uint32_t mask;
    uint32_t next; /* our own index, which the kernel sees once it is published */
    void *mapping;
    size_t mapped;
} ring;

typedef struct {
    fg_device device;
    uint8_t *umem;
    size_t umem_size;
    ring rx, fill, tx, completion;
    const fg_queue_state *state;
    uint64_t stamps_taken;
    uint32_t longest;
    bool down;
    unsigned spare_count;
    uint64_t spare[TX_CHUNKS]; /* a stack, since frames complete in any order */
} xsk;

static uint32_t acquire(const uint32_t *index)
{
    return __atomic_load_n(index, __ATOMIC_ACQUIRE);
}

static void publish(uint32_t *index, uint32_t value)
{
    __atomic_store_n(index, value, __ATOMIC_RELEASE);
}

static struct xdp_desc *next_descriptor(ring *ring)
{
    return (struct xdp_desc *)ring->entries + (ring->next++ & ring->mask);
}

static uint64_t *next_address(ring *ring)
{
    return (uint64_t *)ring->entries + (ring->next++ & ring->mask);
}

static uint64_t stamped(const xsk *self)
{
    return __atomic_load_n(&self->state->stamped, __ATOMIC_ACQUIRE);
}

/* Stamps and frames come in the same order. */
static fg_time take_stamp(xsk *self, uint64_t stamped)
{
    return self->stamps_taken < stamped ? self->state->stamps[self->stamps_taken++ % FG_STAMPS] : 0;
}

/* An old stamp that is left when the ring is empty is that of a frame which the kernel dropped. */
static void skip_lost_stamps(xsk *self, uint64_t stamped)
{
    fg_time old = fg_real_time() - DELIVERY_TIME;
    if (self->rx.next != acquire(self->rx.producer))
        return;
    self->stamps_taken = fg_max(self->stamps_taken, stamped - FG_STAMPS);
    while (self->stamps_taken < stamped &&
           self->state->stamps[self->stamps_taken % FG_STAMPS] < old)
        self->stamps_taken++;
}

/* The kernel publishes a chain whole. NULL if the frame is lost. */
static fg_packet *take_frame(xsk *self, fg_pool *pool, fg_time stamp)
{
    fg_packet *packet = fg_pool_take(pool);
    uint32_t length = 0;
    for (bool more = true; more;) {
        const struct xdp_desc *piece = next_descriptor(&self->rx);
        if (packet && length + piece->len <= pool->room)
            memcpy(packet->data + length, self->umem + piece->addr, piece->len);
        length += piece->len;
        more = piece->options & XDP_PKT_CONTD;
        *next_address(&self->fill) = piece->addr;
    }
    if (!packet || length > pool->room) {
        self->device.losses[packet ? FG_LOSS_TOO_LONG : FG_LOSS_NO_BUFFER]++;
        if (packet)
            fg_pool_give(pool, packet);
        return NULL;
    }
    packet->time = stamp;
    packet->length = packet->stored = length;
    fg_parse(packet->data, length, length, &packet->headers);
    return packet;
}

/* The kernel wrote the frame from another core, or long ago, so it is not in the cache. Nor are
 * the descriptors and stamps that follow. */
static void prefetch_frame(const xsk *self, uint32_t index)
{
    const struct xdp_desc *pieces = self->rx.entries, *piece = &pieces[index & self->rx.mask];
    fg_prefetch_once(self->umem + piece->addr, piece->len);
    __builtin_prefetch(&pieces[(index + RING_AHEAD) & self->rx.mask]);
    __builtin_prefetch(&self->state->stamps[(self->stamps_taken + RING_AHEAD) % FG_STAMPS]);
}

static unsigned receive_frames(fg_device *device, fg_pool *pool, fg_packet **packets, unsigned most)
{
    xsk *self = (xsk *)device;
    uint32_t end = acquire(self->rx.producer);
    if (self->rx.next == end)
        return 0;
    uint64_t stamps = stamped(self);
    unsigned count = 0;
    while (self->rx.next != end && count < most) {
        if (end - self->rx.next > PREFETCH_AHEAD)
            prefetch_frame(self, self->rx.next + PREFETCH_AHEAD);
        if ((packets[count] = take_frame(self, pool, take_stamp(self, stamps))))
            count++;
    }
    publish(self->rx.consumer, self->rx.next);
    publish(self->fill.producer, self->fill.next);
    if (self->stamps_taken < stamps && self->rx.next == end)
        skip_lost_stamps(self, stamps);
    return count;
}

static void reclaim(xsk *self)
{
    for (uint32_t end = acquire(self->completion.producer); self->completion.next != end;)
        self->spare[self->spare_count++] = *next_address(&self->completion);
    publish(self->completion.consumer, self->completion.next);
}

static void kick(xsk *self)
{
    int error = sendto(self->device.fd, NULL, 0, MSG_DONTWAIT, NULL, 0) < 0 ? errno : 0;
    self->down = error == ENETDOWN || error == ENXIO;
    /* The call ends at the first frame that the interface drops. */
    self->device.losses[FG_LOSS_TX_DROPPED] += error == EBUSY;
}

/* One call sends only so many frames, so this goes on for as long as calls get somewhere. Frames
 * that found the interface down stay in the ring, and leave first when it is back. */
static bool flush_frames(fg_device *device)
{
    xsk *self = (xsk *)device;
    publish(self->tx.producer, self->tx.next);
    uint32_t taken = acquire(self->tx.consumer);
    for (uint32_t before = taken - 1; taken != self->tx.next && taken != before;) {
        kick(self);
        before = taken;
        taken = acquire(self->tx.consumer);
    }
    reclaim(self);
    return taken == self->tx.next || self->down;
}

static bool send_frame(fg_device *device, const fg_packet *packet)
{
    xsk *self = (xsk *)device;
    if (self->down)
        kick(self);
    if (self->down || packet->stored > self->longest) {
        device->losses[self->down ? FG_LOSS_INTERFACE_DOWN : FG_LOSS_TOO_LONG]++;
        return true;
    }
    if (self->spare_count * CHUNK < packet->stored)
        return false;
    for (uint32_t done = 0; done < packet->stored; done += CHUNK) {
        uint32_t left = packet->stored - done;
        struct xdp_desc piece = {
            .addr = self->spare[--self->spare_count],
            .len = (uint32_t)fg_min(left, CHUNK),
            .options = left > CHUNK ? XDP_PKT_CONTD : 0,
        };
        /* GCC would turn a memcpy of bounded length into `rep movs`, which is far slower. */
        memmove(self->umem + piece.addr, packet->data + done, piece.len);
        *next_descriptor(&self->tx) = piece;
    }
    return true;
}

static void count_losses(fg_device *device)
{
    device->bypassed = ((xsk *)device)->state->bypassed;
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
    xsk *self = (xsk *)device;
    ring *rings[] = {&self->rx, &self->fill, &self->tx, &self->completion};
    for (unsigned index = 0; index < FG_COUNT(rings); index++)
        if (rings[index]->mapped)
            munmap(rings[index]->mapping, rings[index]->mapped);
    close(device->fd);
    if (self->umem != MAP_FAILED)
        munmap(self->umem, self->umem_size);
    free(self);
}

static const fg_device_ops OPS = {receive_frames, send_frame, flush_frames, count_losses, destroy};

static bool map_ring(int fd, ring *ring, int option, unsigned entries,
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

static bool make_rings(xsk *self, unsigned frames)
{
    int fd = self->device.fd;
    struct xdp_umem_reg umem;
    memset(&umem, 0, sizeof umem); /* newer kernels give its padding a meaning */
    umem.addr = (uintptr_t)self->umem;
    umem.len = self->umem_size;
    umem.chunk_size = CHUNK;
    struct xdp_mmap_offsets at;
    socklen_t size = sizeof at;
    /* The fill ring has room to spare, as the kernel is slow to say what it has taken. */
    if (setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &umem, sizeof umem) ||
        getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &at, &size) ||
        !map_ring(fd, &self->rx, XDP_RX_RING, frames, &at.rx, XDP_PGOFF_RX_RING) ||
        !map_ring(fd, &self->tx, XDP_TX_RING, TX_CHUNKS, &at.tx, XDP_PGOFF_TX_RING) ||
        !map_ring(fd, &self->fill, XDP_UMEM_FILL_RING, 2 * frames, &at.fr,
                  XDP_UMEM_PGOFF_FILL_RING) ||
        !map_ring(fd, &self->completion, XDP_UMEM_COMPLETION_RING, TX_CHUNKS, &at.cr,
                  XDP_UMEM_PGOFF_COMPLETION_RING))
        return false;
    for (uint64_t chunk = 0; chunk < frames; chunk++)
        *next_address(&self->fill) = chunk * CHUNK;
    publish(self->fill.producer, self->fill.next);
    for (uint64_t chunk = frames; self->spare_count < TX_CHUNKS; chunk++)
        self->spare[self->spare_count++] = chunk * CHUNK;
    return true;
}

/* Without XDP_USE_SG long frames vanish, so an older kernel will do only if none can come. */
static bool bind_queue(xsk *self, unsigned interface, unsigned queue, unsigned longest_frame)
{
    /* With XDP_USE_NEED_WAKEUP, poll(2) would send too, and its drops would go uncounted. */
    struct sockaddr_xdp address = {AF_XDP, XDP_COPY | XDP_USE_SG, interface, queue, 0};
    self->longest = FG_FRAME_ROOM;
    if (!bind(self->device.fd, (struct sockaddr *)&address, sizeof address))
        return true;
    if (errno != EINVAL || longest_frame > RX_ROOM)
        return false;
    address.sxdp_flags = XDP_COPY;
    self->longest = CHUNK;
    return !bind(self->device.fd, (struct sockaddr *)&address, sizeof address);
}

static bool set_up(xsk *self, fg_xdp *xdp, unsigned queue, unsigned frames, unsigned longest_frame,
                   const char **step)
{
    *step = "open an AF_XDP socket";
    self->umem_size = (size_t)(frames + TX_CHUNKS) * CHUNK;
    self->umem =
        mmap(NULL, self->umem_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    self->device.fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (self->umem == MAP_FAILED || self->device.fd < 0)
        return false;
    madvise(self->umem, self->umem_size, MADV_HUGEPAGE); /* for fewer TLB misses, if granted */
    *step = "lock memory for an AF_XDP socket";
    if (!make_rings(self, frames))
        return false;
    /* One call may then send the whole ring. An older kernel keeps to 32 frames. */
    setsockopt(self->device.fd, SOL_XDP, XDP_MAX_TX_SKB_BUDGET, &(int){TX_CHUNKS}, sizeof(int));
    *step = "bind an AF_XDP socket";
    return bind_queue(self, xdp->interface, queue, longest_frame) &&
           fg_xdp_direct(xdp, queue, self->device.fd);
}

fg_device *fg_xsk_new(fg_xdp *xdp, unsigned queue, unsigned frames, unsigned longest_frame,
                      const char **step)
{
    xsk *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->device.ops = &OPS;
    self->state = &xdp->states[queue];
    if (xdp->take == FG_TAKE_ROCE_WHILE_ALIVE)
        self->device.alive_until = &xdp->states[queue].alive_until;
    if (set_up(self, xdp, queue, frames, longest_frame, step))
        return &self->device;
    int error = errno;
    destroy(&self->device);
    errno = error;
    return NULL;
}
