// Dropout's choices as a hash of where an element is. They are never stored, and they do not
// depend on how a batch is dealt to workers, pieces or threads.
#pragma once
#include "vectors.h"

typedef struct {
    uint64_t seed;
    int64_t first_row, row_step;  // where these rows lie in the whole batch
    float rate;
} Noise;

// One dropout, as it goes through the tokens in order.
typedef struct {
    uint64_t seed, key;
    long row, row_step, cell, n_cells;
    uint32_t threshold;
    float scale;
} Dropout;

INLINE uint64_t mix(uint64_t key) {  // as in SplitMix64
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
    key = (key ^ key >> 27) * 0x94d049bb133111eb;
    return key ^ key >> 31;
}

// `layer` tells apart the dropouts that share a seed.
INLINE Dropout dropout_at(const Noise *noise, long layer, long token, long n_cells) {
    long row = noise->first_row + token / n_cells * noise->row_step;
    return (Dropout){mix(noise->seed + layer),
                     0,
                     row,
                     noise->row_step,
                     token % n_cells,
                     n_cells,
                     noise->rate * 0xffffffffp0,
                     1 / (1 - noise->rate)};
}

// Before each token, the first too.
INLINE void next_token(Dropout *d) {
    d->key = mix(d->seed + (uint64_t)(d->row * d->n_cells + d->cell) * 0x9e3779b97f4a7c15);
    if (++d->cell == d->n_cells) d->cell = 0, d->row += d->row_step;
}

// Dropout of the vector that starts at element `at` of a token.
INLINE floats drop(Dropout d, long at, floats x) {
    if (!d.threshold) return x;
    words bits = lane_numbers() + (uint32_t)(d.key + at);
    bits = (bits ^ bits >> 16) * 0x85ebca6b;  // as in MurmurHash3
    bits = (bits ^ bits >> 13 ^ (uint32_t)(d.key >> 32)) * 0xc2b2ae35;
    return (floats)((words)(x * d.scale) & (words)(bits >= d.threshold));
}
