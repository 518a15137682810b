/* The frames of an AF_XDP socket.
 *
 * A frame is lent to the node in the chunk that it came in, and that chunk is put on the ring of
 * the socket that sends it. The frame is copied instead if no chunk can be spared, so a node may
 * hold any number without starving the ring; and if it is a chain of several chunks. */
#include "native/drivers/live/xsk.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "native/drivers/live/clock.h"

enum {
    PREFETCH_AHEAD = 4,         /* frames */
    RING_AHEAD = 16,            /* how far ahead descriptors and timestamps are prefetched */
    MAX_DELIVERY_TIME = 200000, /* nanoseconds from a frame's timestamp until it is in the ring */
};

static uint32_t acquire(const uint32_t *index)
{
    return __atomic_load_n(index, __ATOMIC_ACQUIRE);
}

static struct xdp_desc *next_descriptor(fg_ring *ring)
{
    return (struct xdp_desc *)ring->entries + (ring->next++ & ring->mask);
}

/* Stamps and frames come in the same order. */
static fg_time take_stamp(fg_xsk *self, uint64_t stamped)
{
    return self->stamps_taken < stamped ? self->state->stamps[self->stamps_taken++ % FG_STAMPS] : 0;
}

/* An old stamp that is left when the ring is empty is that of a frame which the kernel dropped. */
static void skip_lost_stamps(fg_xsk *self, uint64_t stamped)
{
    fg_time old = fg_real_time() - MAX_DELIVERY_TIME;
    if (self->rx.next != acquire(self->rx.producer))
        return;
    self->stamps_taken = fg_max(self->stamps_taken, stamped - FG_STAMPS);
    while (self->stamps_taken < stamped &&
           self->state->stamps[self->stamps_taken % FG_STAMPS] < old)
        self->stamps_taken++;
}

/* Copies a frame into the pool, or returns NULL if it is lost. The kernel publishes all chunks of a
 * multi-buffer frame together, so the loop cannot run past the ring's end. */
static fg_packet *copy_frame(fg_xsk *self, fg_pool *pool)
{
    fg_packet *packet = fg_pool_take(pool);
    uint32_t length = 0;
    for (bool more = true; more;) {
        const struct xdp_desc *piece = next_descriptor(&self->rx);
        if (packet && length + piece->len <= pool->room)
            memcpy(packet->data + length, self->umem->memory + piece->addr, piece->len);
        length += piece->len;
        more = piece->options & XDP_PKT_CONTD;
        *fg_ring_next_address(&self->fill) = piece->addr & -(uint64_t)FG_CHUNK;
    }
    if (!packet || length > pool->room) {
        self->device.losses[packet ? FG_LOSS_TOO_LONG : FG_LOSS_NO_BUFFER]++;
        if (packet)
            fg_pool_give(pool, packet);
        return NULL;
    }
    self->device.copied++;
    packet->length = packet->stored = length;
    return packet;
}

static const struct xdp_desc *descriptor_at(const fg_ring *ring, uint32_t index)
{
    return (const struct xdp_desc *)ring->entries + (index & ring->mask);
}

static fg_packet *lend_frame(fg_xsk *self)
{
    const struct xdp_desc *piece = descriptor_at(&self->rx, self->rx.next);
    uint8_t *frame = self->umem->memory + piece->addr;
    uint32_t headroom = piece->addr % FG_CHUNK, tailroom = FG_CHUNK - headroom - piece->len;
    fg_packet *packet = piece->options & XDP_PKT_CONTD ? NULL
                                                       : fg_lend(&self->umem->lender, frame, frame,
                                                                 piece->len, headroom, tailroom);
    if (packet) {
        self->rx.next++;
        *fg_ring_next_address(&self->fill) = fg_umem_take(self->umem);
    }
    return packet;
}

/* The frame was written by another core or the NIC, or long ago, so it is not in the cache. Nor are
 * the descriptors and stamps that follow. */
static void prefetch_frame(const fg_xsk *self, uint32_t index)
{
    fg_prefetch_lent(self->umem->memory + descriptor_at(&self->rx, index)->addr);
    __builtin_prefetch(descriptor_at(&self->rx, index + RING_AHEAD));
    __builtin_prefetch(&self->state->stamps[(self->stamps_taken + RING_AHEAD) % FG_STAMPS]);
}

unsigned fg_xsk_receive(fg_device *device, fg_pool *pool, fg_packet **packets, unsigned max_packets)
{
    fg_xsk *self = (fg_xsk *)device;
    uint32_t end = acquire(self->rx.producer);
    if (self->rx.next == end)
        return 0;
    uint64_t stamps = fg_xsk_stamped(self);
    unsigned count = 0;
    while (self->rx.next != end && count < max_packets) {
        if (end - self->rx.next > PREFETCH_AHEAD)
            prefetch_frame(self, self->rx.next + PREFETCH_AHEAD);
        fg_time stamp = take_stamp(self, stamps);
        fg_packet *packet = lend_frame(self);
        if (!packet && !(packet = copy_frame(self, pool)))
            continue;
        packet->time = stamp;
        fg_parse(packet->data, packet->stored, packet->length, &packet->headers);
        packets[count++] = packet;
    }
    fg_ring_publish(self->rx.consumer, self->rx.next);
    fg_ring_publish(self->fill.producer, self->fill.next);
    if (self->stamps_taken < stamps && self->rx.next == end)
        skip_lost_stamps(self, stamps);
    return count;
}

static void reclaim(fg_xsk *self)
{
    for (uint32_t end = acquire(self->completion.producer); self->completion.next != end;)
        fg_umem_give(self->umem, *fg_ring_next_address(&self->completion));
    fg_ring_publish(self->completion.consumer, self->completion.next);
}

static void kick(fg_xsk *self)
{
    int error = sendto(self->device.fd, NULL, 0, MSG_DONTWAIT, NULL, 0) < 0 ? errno : 0;
    self->down = error == ENETDOWN || error == ENXIO;
    /* The call ends at the first frame that the interface drops. */
    self->device.losses[FG_LOSS_TX_DROPPED] += error == EBUSY;
}

/* In copy mode one call sends only so many frames, so this goes on for as long as calls get
 * somewhere. With zero copy the call wakes the driver, which does the rest by itself. Frames that
 * found the interface down stay in the ring, and leave first when it is back. */
bool fg_xsk_flush(fg_device *device)
{
    fg_xsk *self = (fg_xsk *)device;
    fg_ring_publish(self->tx.producer, self->tx.next);
    uint32_t taken = acquire(self->tx.consumer);
    for (uint32_t before = taken - 1; taken != self->tx.next && taken != before;) {
        kick(self);
        before = taken;
        taken = device->zero_copy ? self->tx.next : acquire(self->tx.consumer);
    }
    reclaim(self);
    return taken == self->tx.next || self->down;
}

static void send_copy(fg_xsk *self, const fg_packet *packet)
{
    for (uint32_t done = 0; done < packet->stored; done += FG_CHUNK) {
        uint32_t left = packet->stored - done;
        struct xdp_desc piece = {
            .addr = fg_umem_take(self->umem),
            .len = (uint32_t)fg_min(left, FG_CHUNK),
            .options = left > FG_CHUNK ? XDP_PKT_CONTD : 0,
        };
        /* GCC would turn a memcpy of bounded length into `rep movs`, which is far slower. */
        memmove(self->umem->memory + piece.addr, packet->data + done, piece.len);
        *next_descriptor(&self->tx) = piece;
    }
}

bool fg_xsk_send(fg_device *device, fg_pool *pool, fg_packet *packet)
{
    fg_xsk *self = (fg_xsk *)device;
    fg_umem *umem = self->umem;
    if (self->down)
        kick(self);
    uint32_t room = umem->tx_frames - (self->tx.next - self->completion.next);
    if (self->down || packet->stored > self->longest) {
        device->losses[self->down ? FG_LOSS_INTERFACE_DOWN : FG_LOSS_TOO_LONG]++;
    } else if (room * FG_CHUNK < packet->stored) {
        return false;
    } else if (packet->lent && fg_loan_of(packet)->lender == &umem->lender) {
        uint64_t address = (uint64_t)((uint8_t *)fg_loan_end(packet) - umem->memory);
        *next_descriptor(&self->tx) = (struct xdp_desc){.addr = address, .len = packet->stored};
        return true;
    } else {
        send_copy(self, packet);
    }
    fg_pool_give(pool, packet);
    return true;
}
