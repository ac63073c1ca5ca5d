// Vectors of the processor's own width, in the extension that GCC and Clang share.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define LOG2_E 1.44269504f

// Runs the statements for each vector of `width` floats, with `at` its start and `n` its length.
// They are compiled twice, so that only a ragged end pays for being one.
#define EACH_VECTOR(width, ...)                                  \
    do {                                                         \
        long at = 0;                                             \
        for (const long n = LANES; at + n <= (width); at += n) { \
            __VA_ARGS__;                                         \
        }                                                        \
        const long n = (width)-at;                               \
        if (n) {                                                 \
            __VA_ARGS__;                                         \
        }                                                        \
    } while (0)

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef float four __attribute__((vector_size(16), aligned(4), may_alias));

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
typedef int four_lanes __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (four_lanes){__VA_ARGS__})
#endif

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long count_vectors(long n) { return (n + LANES - 1) / LANES; }
INLINE floats all(float x) { return x - (floats){0}; }
INLINE floats *vector(const float *at) { return (floats *)at; }

INLINE words lane_numbers(void) {
    words numbers = {0};
    for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

INLINE words lanes_below(long n) { return (words)(lane_numbers() < (uint32_t)n); }

// Zeroes every lane from `n` on.
INLINE floats first(long n, floats x) {
    if (n == LANES) return x;
    return (floats)((words)x & lanes_below(n));
}

// A ragged end of `n` floats, and the greater of two vectors. A NaN in `b` stays one.
#if LANES == 16 && defined(__AVX512F__)
#include <immintrin.h>
INLINE floats load_end(const float *at, long n) { return _mm512_maskz_loadu_ps((1 << n) - 1, at); }
INLINE void store_end(float *at, long n, floats x) { _mm512_mask_storeu_ps(at, (1 << n) - 1, x); }
INLINE floats greater(floats a, floats b) { return _mm512_max_ps(a, b); }
#elif LANES == 8 && defined(__AVX2__)
#include <immintrin.h>
#define MASK(n) ((__m256i)lanes_below(n))
INLINE floats load_end(const float *at, long n) { return _mm256_maskload_ps(at, MASK(n)); }
INLINE void store_end(float *at, long n, floats x) { _mm256_maskstore_ps(at, MASK(n), x); }
INLINE floats greater(floats a, floats b) { return _mm256_max_ps(a, b); }
#else
INLINE floats load_end(const float *at, long n) {
    floats x = {0};
    memcpy(&x, at, n * sizeof(float));
    return x;
}
INLINE void store_end(float *at, long n, floats x) { memcpy(at, &x, n * sizeof(float)); }
INLINE floats greater(floats a, floats b) {
    words is_a = (words)(a > b);
    return (floats)(((words)a & is_a) | ((words)b & ~is_a));
}
#endif

// The lanes from `n` on are 0.
INLINE floats load(const float *at, long n) {
    if (n == LANES) return *vector(at);
    return load_end(at, n);
}

INLINE void store(float *at, long n, floats x) {
    if (n == LANES)
        *vector(at) = x;
    else
        store_end(at, n, x);
}

INLINE float sum(floats x) {
    union {
        floats whole;
        four part[LANES / 4];
    } split = {x};
    four total = split.part[0];
    for (int i = 1; i < LANES / 4; i++) total += split.part[i];
    return (total[0] + total[2]) + (total[1] + total[3]);
}

// 2 to the x, for x up to 126, within 2e-7. It stops at 2^-64, as denormal products are slow.
INLINE floats power_of_two(floats x) {
    x = greater(all(-64), x);
    floats whole = x + 0x1.8p23f;  // rounds, and leaves the integer in the lowest bits
    floats f = x - (whole - 0x1.8p23f);
    floats high = 0.0555073358f + f * (0.00967151299f + f * 0.00132647273f);
    floats power = 1 + f * (0.693147004f + f * (0.240222424f + f * high));
    return (floats)((words)power + ((words)whole << 23));
}
