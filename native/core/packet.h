/* Taking packets from the pool, and queueing them. */
#pragma once
#include "flowgap/packet.h"

/* So that AddressSanitizer sees a packet used after it was given back. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

/* An uninitialised packet, or NULL if the pool is empty. */
static inline fg_packet *fg_pool_take(fg_pool *pool)
{
    fg_packet *packet = pool->free;
    if (packet) {
        ASAN_UNPOISON_MEMORY_REGION(packet, pool->stride);
        pool->free = packet->next;
    } else if (pool->touched < pool->capacity) {
        packet = (fg_packet *)(pool->memory + pool->stride * pool->touched++);
    } else {
        return NULL;
    }
    pool->in_use++;
    return packet;
}

static inline void fg_pool_give(fg_pool *pool, fg_packet *packet)
{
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
    packet->next = NULL;
    if (queue->head)
        queue->tail->next = packet;
    else
        queue->head = packet;
    queue->tail = packet;
    queue->packets++;
    queue->bytes += packet->length;
}

/* Before the packet that `link` points to. */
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
        queue->head = packet->next;
        queue->packets--;
        queue->bytes -= packet->length;
    }
    return packet;
}
