/* Small arithmetic that every node needs. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define FG_CONTAINER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))
#define FG_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define FG_CACHE_LINE 64
#define FG_ALWAYS_INLINE static inline __attribute__((always_inline))

#define FG_MICROSECOND INT64_C(1000)
#define FG_MILLISECOND INT64_C(1000000)
#define FG_SECOND INT64_C(1000000000)

/* Before any real time, yet safe to subtract from one. */
#define FG_LONG_AGO (INT64_MIN / 2)

static inline void fg_prefetch(const void *start, size_t size)
{
    for (size_t at = 0; at < size; at += FG_CACHE_LINE)
        __builtin_prefetch((const char *)start + at);
}

/* Also takes the line away from the core that wrote it last. On x86 the builtin would do that only
 * with -mprfchw, although a CPU that lacks the instruction ignores it. */
static inline void fg_prefetch_to_write(const void *at)
{
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(at));
#else
    __builtin_prefetch(at, 1);
#endif
}

static inline void fg_prefetch_between(const void *start, const void *end)
{
    fg_prefetch(start, (size_t)((const char *)end - (const char *)start) + FG_CACHE_LINE - 1);
}

static inline int64_t fg_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t fg_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t fg_rotate(uint64_t value, unsigned bits)
{
    return value << bits | value >> (64 - bits);
}

/* Spreads every bit of the value over the result (the finaliser of SplitMix64). */
static inline uint64_t fg_mix(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

/* Maps a well-mixed value onto 0 to bound - 1 without dividing. */
static inline uint32_t fg_scale(uint64_t mixed, uint32_t bound)
{
    return (uint32_t)((mixed >> 32) * bound >> 32);
}

/* The generator's whole state is one word, which starts as the seed. */
static inline uint64_t fg_random(uint64_t *state)
{
    return fg_mix(*state += 0x9e3779b97f4a7c15);
}

static inline uint32_t fg_random_below(uint64_t *state, uint32_t bound)
{
    return fg_scale(fg_random(state), bound);
}

/* In [0, 1). */
static inline double fg_random_unit(uint64_t *state)
{
    return (double)(fg_random(state) >> 11) * 0x1p-53;
}
