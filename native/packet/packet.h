/* Taking packets from the pool, and queueing them.
 *
 * A live port does not copy a frame into the pool. It *lends* its own buffer, and writes the
 * fg_packet into the headroom before the frame. A node cannot tell the two kinds apart. */
#pragma once
#include <assert.h>

#include "native/include/packet.h"
#include "native/packet/util.h"

/* So that AddressSanitizer sees a packet used after it was given back. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

/* The room that a lent frame needs behind it, because a switch may append a tag. */
#define FG_LENT_TAILROOM 64

typedef struct fg_lender {
    void (*take_back)(struct fg_lender *lender, void *buffer);
    uint32_t spare; /* how many more buffers it can lend without starving its rings */
} fg_lender;

/* Records who lent a packet. It is stored in the headroom, directly before the fg_packet. */
typedef struct {
    fg_lender *lender;
    void *buffer;
} fg_loan;

static inline fg_loan *fg_loan_of(const fg_packet *packet)
{
    return (fg_loan *)packet - 1;
}

/* Wraps a frame in an unparsed packet, without copying it. Returns NULL if the buffer has too
 * little room around the frame, or if the lender has no buffer to spare. */
static inline fg_packet *fg_lend(fg_lender *lender, void *buffer, uint8_t *frame, uint32_t length,
                                 uint32_t headroom, uint32_t tailroom)
{
    if (!lender->spare || headroom < sizeof(fg_loan) + sizeof(fg_packet) ||
        tailroom < FG_LENT_TAILROOM || (uintptr_t)frame % _Alignof(fg_packet))
        return NULL;
    lender->spare--;
    fg_packet *packet = (fg_packet *)frame - 1;
    *fg_loan_of(packet) = (fg_loan){lender, buffer};
    packet->lent = true;
    packet->length = packet->stored = length;
    return packet;
}

/* Ends a loan and returns the buffer, which the caller now owns. The packet must not be used
 * again. */
static inline void *fg_loan_end(const fg_packet *packet)
{
    fg_loan *loan = fg_loan_of(packet);
    assert(packet->lent);
    loan->lender->spare++;
    return loan->buffer;
}

/* Starts to fetch the packet with its parsed headers, which is all that most nodes read. */
static inline void fg_prefetch_packet(const fg_packet *packet)
{
    fg_prefetch(packet, sizeof *packet);
}

/* Starts to fetch what fg_lend writes, and the headers. */
static inline void fg_prefetch_lent(const uint8_t *frame)
{
    fg_prefetch_to_write(frame - 2 * FG_CACHE_LINE);
    fg_prefetch_to_write(frame - FG_CACHE_LINE);
    fg_prefetch_to_write(frame);
}

/* An uninitialised packet, or NULL if the pool is empty. */
static inline fg_packet *fg_pool_take(fg_pool *pool)
{
    fg_packet *packet = pool->free;
    if (packet) {
        ASAN_UNPOISON_MEMORY_REGION(packet, pool->stride);
        assert(!packet->lent);
        pool->free = packet->next;
    } else if (pool->touched < pool->capacity) {
        packet = (fg_packet *)(pool->memory + pool->stride * pool->touched++);
        packet->lent = false;
    } else {
        return NULL;
    }
    pool->in_use++;
    return packet;
}

static inline void fg_pool_give(fg_pool *pool, fg_packet *packet)
{
    if (__builtin_expect(packet->lent, 0)) {
        fg_lender *lender = fg_loan_of(packet)->lender;
        lender->take_back(lender, fg_loan_end(packet));
        return;
    }
    assert(packet != pool->free); /* it was given back twice */
    packet->next = pool->free;
    pool->free = packet;
    pool->in_use--;
    ASAN_POISON_MEMORY_REGION(packet, pool->stride);
}

/* False in virtual time, where packets are only headers. */
static inline bool fg_pool_has_payloads(const fg_pool *pool)
{
    return pool->room > FG_HEADER_ROOM;
}

static inline bool fg_packet_is_whole(const fg_packet *packet)
{
    return packet->stored == packet->length;
}

/* First in, first out. All zeros is an empty queue. */
typedef struct {
    fg_packet *head, *tail;
    uint32_t packets, bytes;
} fg_queue;

static inline void fg_queue_push(fg_queue *queue, fg_packet *packet)
{
    assert(!queue->head == !queue->packets);
    packet->next = NULL;
    if (queue->head)
        queue->tail->next = packet;
    else
        queue->head = packet;
    queue->tail = packet;
    queue->packets++;
    queue->bytes += packet->length;
}

/* Inserts before the packet that `link` points to. This does not update `tail`. */
static inline void fg_queue_insert(fg_queue *queue, fg_packet **link, fg_packet *packet)
{
    packet->next = *link;
    *link = packet;
    queue->packets++;
    queue->bytes += packet->length;
}

static inline fg_packet *fg_queue_pop(fg_queue *queue)
{
    fg_packet *packet = queue->head;
    if (packet) {
        assert(queue->packets && queue->bytes >= packet->length);
        queue->head = packet->next;
        queue->packets--;
        queue->bytes -= packet->length;
    }
    return packet;
}
