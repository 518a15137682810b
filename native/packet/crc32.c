/* CRC-32 with the CPU's help where it has any: carry-less multiplication on x86, the CRC
 * instructions on Arm. The choice is made on each call, from flags that the C runtime has read.
 *
 * Polynomials are bit-reversed: the top bit is the coefficient of x^0. All are modulo P, the CRC's
 * own polynomial. */
#include <string.h>

#include "native/include/icrc.h"
#include "native/packet/util.h"

/* The CRC-32 polynomial of IEEE 802.3, which the ICRC also uses. */
#define POLYNOMIAL 0xedb88320

/* What a byte's low and high four bits add to the register. */
static const uint32_t LOW_BITS[16] = {
    0x00000000, 0x77073096, 0xee0e612c, 0x990951ba, 0x076dc419, 0x706af48f, 0xe963a535, 0x9e6495a3,
    0x0edb8832, 0x79dcb8a4, 0xe0d5e91e, 0x97d2d988, 0x09b64c2b, 0x7eb17cbd, 0xe7b82d07, 0x90bf1d91,
};
static const uint32_t HIGH_BITS[16] = {
    0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac, 0x76dc4190, 0x6b6b51f4, 0x4db26158, 0x5005713c,
    0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c, 0x9b64c2b0, 0x86d3d2d4, 0xa00ae278, 0xbdbdf21c,
};

/* x^(8 * 2^i): the effect of 2^i zero bytes. The sequence repeats after 32. */
static const uint32_t ZERO_BYTES[32] = {
    0x00800000, 0x00008000, 0xedb88320, 0xb1e6b092, 0xa06a2517, 0xed627dae, 0x88d14467, 0xd7bbfe6a,
    0xec447f11, 0x8e7ea170, 0x6427800e, 0x4d47bae0, 0x09fe548f, 0x83852d0f, 0x30362f1a, 0x7b5a9cc3,
    0x31fec169, 0x9fec022a, 0x6c8dedc4, 0x15d6874d, 0x5fde7a4e, 0xbad90e37, 0x2e4e5eef, 0x4eaba214,
    0xa8a472c0, 0x429a969e, 0x148d302a, 0xc40ba6d0, 0xc4e22c3c, 0x40000000, 0x20000000, 0x08000000,
};

static uint32_t portable_multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;
    for (; a; a <<= 1, b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0))
        product ^= a >> 31 ? b : 0;
    return product;
}

/* x^(8 * i): the effect of i zero bytes. With these, a field of any RoCEv2 packet is rewritten with
 * one multiplication. They are constants, but too many to list. */
static uint32_t few_zero_bytes[8192];

__attribute__((constructor)) static void tabulate_few_zero_bytes(void)
{
    const uint8_t zero = 0;
    few_zero_bytes[0] = UINT32_C(1) << 31;
    for (size_t count = 1; count < FG_COUNT(few_zero_bytes); count++)
        few_zero_bytes[count] = fg_crc32_portable(few_zero_bytes[count - 1], &zero, 1);
}

FG_ALWAYS_INLINE uint32_t add_zeros(uint32_t crc, uint64_t count,
                                    uint32_t (*multiply)(uint32_t, uint32_t))
{
    uint64_t few = count % FG_COUNT(few_zero_bytes);
    crc = multiply(crc, few_zero_bytes[few]);
    for (count -= few; count; count &= count - 1)
        crc = multiply(crc, ZERO_BYTES[__builtin_ctzll(count) % 32]);
    return crc;
}

uint32_t fg_crc32_portable(uint32_t crc, const uint8_t *data, size_t size)
{
    for (size_t at = 0; at < size; at++) {
        crc ^= data[at];
        crc = crc >> 8 ^ LOW_BITS[crc & 15] ^ HIGH_BITS[crc >> 4 & 15];
    }
    return crc;
}

uint32_t fg_crc32_zeros_portable(uint32_t crc, size_t count)
{
    return add_zeros(crc, count, portable_multiply);
}

#if defined(__x86_64__)
/* After Gopal et al., "Fast CRC Computation for Generic Polynomials Using PCLMULQDQ". */
#include <immintrin.h>
#define FAST __attribute__((target("pclmul")))

static bool has_cpu_support(void)
{
    return __builtin_cpu_supports("pclmul");
}

FAST static inline __m128i load(const uint8_t *data)
{
    return _mm_loadu_si128((const __m128i *)data);
}

/* The register after these eight bytes, from zero: a Barrett reduction by x^95 / P and P. */
FAST static inline uint32_t reduce(uint64_t word)
{
    const __m128i by = _mm_set_epi64x(0x1db710641, (int64_t)0xb4e5b025f7011641);
    __m128i quotient = _mm_clmulepi64_si128(_mm_cvtsi64_si128((int64_t)word), by, 0x00);
    return (uint32_t)_mm_cvtsi128_si32(_mm_srli_si128(_mm_clmulepi64_si128(quotient, by, 0x10), 8));
}

/* Moves a block n bits on, and adds it to the one there. `by` holds x^(n - 33) and x^(n + 31). */
FAST static inline __m128i fold(__m128i block, __m128i by, __m128i onto)
{
    return _mm_clmulepi64_si128(block, by, 0x00) ^ _mm_clmulepi64_si128(block, by, 0x11) ^ onto;
}

/* `size` is a multiple of 16, and not zero. Four accumulators hide the multiplier's latency. */
FAST static uint32_t add_blocks(uint32_t crc, const uint8_t *data, size_t size)
{
    const __m128i by_one = _mm_set_epi64x(0xccaa009e, 0xae689191);
    const __m128i by_four = _mm_set_epi64x(0x1d9513d7, 0x8f352d95);
    __m128i a = load(data) ^ _mm_cvtsi32_si128((int)crc);
    size_t at = 16;
    if (size >= 64) {
        __m128i b = load(data + 16), c = load(data + 32), d = load(data + 48);
        for (at = 64; at + 64 <= size; at += 64) {
            a = fold(a, by_four, load(data + at));
            b = fold(b, by_four, load(data + at + 16));
            c = fold(c, by_four, load(data + at + 32));
            d = fold(d, by_four, load(data + at + 48));
        }
        a = fold(fold(fold(a, by_one, b), by_one, c), by_one, d);
    }
    for (; at < size; at += 16)
        a = fold(a, by_one, load(data + at));
    return reduce(reduce((uint64_t)a[0]) ^ (uint64_t)a[1]);
}

FAST static uint32_t fast_crc32(uint32_t crc, const uint8_t *data, size_t size)
{
    size_t at = size & ~(size_t)15;
    if (at)
        crc = add_blocks(crc, data, at);
    for (uint32_t word; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, data + at, sizeof word);
        crc = reduce((uint64_t)(crc ^ word) << 32);
    }
    return at < size ? fg_crc32_portable(crc, data + at, size - at) : crc;
}

FAST static inline uint32_t fast_multiply(uint32_t a, uint32_t b)
{
    __m128i wide = _mm_clmulepi64_si128(_mm_cvtsi32_si128((int)a), _mm_cvtsi32_si128((int)b), 0x00);
    uint64_t product = (uint64_t)wide[0] << 1;
    return reduce(product << 32) ^ (uint32_t)(product >> 32);
}

#elif defined(__AARCH64EL__) && defined(__linux__)
#include <sys/auxv.h>
#ifdef __clang__
#define FAST __attribute__((target("crc")))
#else
#define FAST __attribute__((target("+crc")))
#endif
#define fast_multiply portable_multiply

static bool has_cpu_support(void)
{
    return getauxval(AT_HWCAP) & HWCAP_CRC32;
}

/* In assembly, because some compilers declare the intrinsics only for a whole file. */
FAST static uint32_t fast_crc32(uint32_t crc, const uint8_t *data, size_t size)
{
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, data + at, sizeof word);
        __asm__("crc32x %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    }
    for (; at < size; at++)
        __asm__("crc32b %w0, %w0, %w1" : "+r"(crc) : "r"((uint32_t)data[at]));
    return crc;
}

#else
#define FAST
#define fast_crc32 fg_crc32_portable
#define fast_multiply portable_multiply

static bool has_cpu_support(void)
{
    return false;
}
#endif

FAST static uint32_t fast_zeros(uint32_t crc, size_t count)
{
    return add_zeros(crc, count, fast_multiply);
}

uint32_t fg_crc32(uint32_t crc, const uint8_t *data, size_t size)
{
    return has_cpu_support() ? fast_crc32(crc, data, size) : fg_crc32_portable(crc, data, size);
}

uint32_t fg_crc32_zeros(uint32_t crc, size_t count)
{
    return has_cpu_support() ? fast_zeros(crc, count) : fg_crc32_zeros_portable(crc, count);
}
