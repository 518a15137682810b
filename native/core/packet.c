#include "core/packet.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(offsetof(fg_packet, data) == sizeof(fg_packet), "for fg_lend");

fg_pool *fg_pool_new(uint32_t capacity, uint32_t room)
{
    fg_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->capacity = capacity;
    pool->room = room;
    pool->stride = (sizeof(fg_packet) + room + FG_CACHE_LINE - 1) / FG_CACHE_LINE * FG_CACHE_LINE;
    pool->memory = aligned_alloc(FG_CACHE_LINE, pool->stride * capacity);
    if (!pool->memory) {
        free(pool);
        return NULL;
    }
    return pool;
}

void fg_pool_free(fg_pool *pool)
{
    free(pool->memory);
    free(pool);
}

fg_packet *fg_packet_from(fg_pool *pool, const uint8_t *frame, uint32_t stored, uint32_t length)
{
    fg_packet *packet = fg_pool_take(pool);
    if (!packet)
        return NULL;
    packet->length = length;
    packet->stored = (uint32_t)fg_min(fg_min(stored, length), pool->room);
    memcpy(packet->data, frame, packet->stored);
    fg_parse(packet->data, packet->stored, length, &packet->headers);
    return packet;
}

void fg_packet_release(fg_pool *pool, fg_packet *packet)
{
    fg_pool_give(pool, packet);
}
