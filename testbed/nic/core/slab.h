/* An allocator for objects of one size. Address space is reserved for as many as can ever be in
 * use, so allocation cannot fail. Only as much memory is touched as is in use at one time. */
#pragma once
#include <stdbool.h>
#include <string.h>

#include "native/packet/memory.h"

/* A slab that has touched this much gives it back to the kernel when it falls empty. */
#define FG_SLAB_KEPT_BYTES ((size_t)128 << 10)

typedef struct {
    char *memory, *untouched;
    void *free; /* each free object starts with a pointer to the next */
    size_t size, in_use;
} fg_slab;

static inline bool fg_slab_init(fg_slab *slab, size_t capacity, size_t size)
{
    char *memory = fg_reserve((capacity + 1) * size);
    *slab = (fg_slab){.memory = memory, .untouched = memory, .size = size};
    return memory != NULL;
}

static inline void fg_slab_destroy(fg_slab *slab)
{
    fg_release(slab->memory);
}

/* A zeroed object. */
static inline void *fg_slab_alloc(fg_slab *slab)
{
    void *object = slab->free ? slab->free : slab->untouched;
    slab->in_use++;
    if (slab->free)
        memcpy(&slab->free, object, sizeof slab->free);
    else
        slab->untouched += slab->size;
    return memset(object, 0, slab->size);
}

static inline void fg_slab_free(fg_slab *slab, void *object)
{
    memcpy(object, &slab->free, sizeof slab->free);
    slab->free = object;
    size_t touched = (size_t)(slab->untouched - slab->memory);
    if (!--slab->in_use && touched >= FG_SLAB_KEPT_BYTES) {
        fg_give_back(slab->memory, touched);
        *slab = (fg_slab){.memory = slab->memory, .untouched = slab->memory, .size = slab->size};
    }
}
