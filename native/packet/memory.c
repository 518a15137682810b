#include "native/packet/memory.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "native/packet/util.h"

#define HUGE_PAGE ((size_t)2 << 20)
/* Up to this size a reserved block goes on huge pages too, since it can waste little there. */
#define SMALL_BLOCK ((size_t)16 << 10)
#define CACHE_LINE_PAIR ((size_t)2 * FG_CACHE_LINE) /* CPUs fetch a line's neighbour with it */

/* Rounds up to whole pairs of lines. An empty block takes one pair, so that its address is its own.
 */
static size_t in_lines(size_t size)
{
    return (size + !size + CACHE_LINE_PAIR - 1) / CACHE_LINE_PAIR * CACHE_LINE_PAIR;
}

#ifdef __SANITIZE_ADDRESS__
/* AddressSanitizer checks only its own blocks. It maps each large one afresh, so that is aligned
 * and stays untouched. */
#define LARGE_BLOCK ((size_t)256 << 10)

void *fg_allocate(size_t size)
{
    void *block = aligned_alloc(CACHE_LINE_PAIR, in_lines(size));
    return block ? memset(block, 0, size) : NULL;
}

void *fg_reserve(size_t size)
{
    return size < LARGE_BLOCK ? fg_allocate(size) : calloc(1, size);
}

void fg_release(void *block)
{
    free(block);
}
#else
/* A large fabric has hundreds of thousands of tables that are never used. malloc would touch a page
 * for each one's header, and a mapping for each would take a second. So blocks are cut in turn from
 * a *region* of fresh pages, which is unmapped when the last of them is released.
 *
 * A region begins at a multiple of REGION_SIZE, and all its blocks begin within that many bytes. So
 * a block's address gives its region. */
#define REGION_SIZE ((size_t)16 << 20)

typedef struct {
    size_t size, used;
    atomic_size_t users; /* its blocks, and the thread that is still cutting it */
} region;

/* The two regions that each thread is cutting. A thread releases them when it ends. */
static pthread_key_t on_huge_pages, on_small_pages;

__attribute__((constructor)) static void make_keys(void)
{
    if (pthread_key_create(&on_huge_pages, fg_release) ||
        pthread_key_create(&on_small_pages, fg_release))
        abort();
}

/* Maps a region that has room for a block of this size. */
static region *map_region(size_t block_size, int advice)
{
    size_t header = in_lines(sizeof(region));
    size_t size = fg_max(REGION_SIZE, ((header + block_size) / HUGE_PAGE + 1) * HUGE_PAGE);
    uint8_t *pages =
        mmap(NULL, size + REGION_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    size_t skip = -(uintptr_t)pages % REGION_SIZE;
    if (skip)
        munmap(pages, skip);
    munmap(pages + skip + size, REGION_SIZE - skip);
    region *mapped = (region *)(pages + skip);
    madvise(mapped, size, advice);
    *mapped = (region){.size = size, .used = header, .users = 1};
    return mapped;
}

static uint8_t *cut_block(pthread_key_t key, size_t size, int advice)
{
    size = in_lines(size);
    region *current = pthread_getspecific(key);
    if (!current || current->used + size > REGION_SIZE) {
        fg_release(current);
        current = map_region(size, advice);
        pthread_setspecific(key, current);
        if (!current)
            return NULL;
    }
    uint8_t *block = (uint8_t *)current + current->used;
    current->used += size;
    current->users++;
    return block;
}

void *fg_allocate(size_t size)
{
    return cut_block(on_huge_pages, size, MADV_HUGEPAGE);
}

void *fg_reserve(size_t size)
{
    if (size <= SMALL_BLOCK)
        return fg_allocate(size);
    uint8_t *block = cut_block(on_small_pages, size, MADV_NOHUGEPAGE);
    /* A table that has filled its first megabytes is a busy one. */
    if (block && size > HUGE_PAGE)
        fg_ask_for_huge_pages(block + HUGE_PAGE / 2, size - HUGE_PAGE / 2);
    return block;
}

void fg_release(void *block)
{
    region *owner = (region *)((uintptr_t)block / REGION_SIZE * REGION_SIZE);
    if (owner && !--owner->users)
        munmap(owner, owner->size);
}
#endif

/* Advises the kernel about the whole pages of this size in a range. */
static void advise(void *start, size_t size, size_t page, int advice)
{
    size_t skip = -(uintptr_t)start % page;
    if (size >= skip + page)
        madvise((uint8_t *)start + skip, (size - skip) / page * page, advice);
}

void fg_give_back(void *start, size_t size)
{
    if (size > SMALL_BLOCK) /* or it would break up a huge page */
        advise(start, size, (size_t)getpagesize(), MADV_DONTNEED);
}

void fg_trim_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void fg_ask_for_huge_pages(void *start, size_t size)
{
    advise(start, size, HUGE_PAGE, MADV_HUGEPAGE);
}
