// One row's self-attention, which never holds more than a small tile of scores.
//
// A vector's lanes are queries, so the softmax needs no sums across lanes. Missing cells are left
// out of the keys rather than masked, and each then reads itself as one further key.
#pragma once
#include "products.h"

#define CHUNK 96  // keys at a time, for PANEL queries

typedef struct {
    long n_cells, n_heads, width;
    const bool *missing;  // or null
    Rows qkv, out;        // a cell is (3, H, width) and (H, width)
    float *softmax;       // (H, 2, C): each query's highest score, and 1 / the sum of its weights
} Attention;

typedef struct {
    long n_cells, width, padded;
    long to_key;  // from a cell's query; its value is as far again
    float scale;
    const bool *missing;
    Rows qkv, out;
    float *peaks, *shares;
    long n_keys;
    Rows keys, values;  // of the observed cells
} Head;

// The floats that a row needs as `room`.
static long attention_room(long n_cells, long width) {
    return (4 * n_cells + 5 * PANEL) * count_vectors(width) * LANES + 2 * CHUNK * PANEL;
}

static Head pack_head(const Attention *row, long index, float *room) {
    long n_cells = row->n_cells, width = row->width, padded = count_vectors(width) * LANES;
    float *softmax = row->softmax + 2 * index * n_cells;
    Head head = {n_cells,
                 width,
                 padded,
                 row->n_heads * width,
                 1 / __builtin_sqrtf(width),
                 row->missing,
                 from(row->qkv, 0, index * width),
                 from(row->out, 0, index * width),
                 softmax,
                 softmax + n_cells,
                 0,
                 {room, padded},
                 {room + n_cells * padded, padded}};
    for (long cell = 0; cell < n_cells; cell++) {
        const float *key = row_of(head.qkv, cell) + head.to_key;
        EACH_VECTOR(width, {
            *vector(row_of(head.keys, head.n_keys) + at) = load(key + at, n);
            *vector(row_of(head.values, head.n_keys) + at) = load(key + head.to_key + at, n);
        });
        head.n_keys += !(head.missing && head.missing[cell]);
    }
    return head;
}

INLINE float dot(const float *a, const float *b, long width) {
    floats total = {0};
    EACH_VECTOR(width, total += load(a + at, n) * load(b + at, n));
    return sum(total);
}

// tile[key, query] = by_key[key] . columns[:, query]
static NOINLINE void score(long n_keys, long n_queries, long width, Rows by_key, float *columns,
                           float *tile) {
    product(n_keys, count_vectors(n_queries), width, by_key.at, by_key.step, 1,
            (Rows){columns, PANEL}, NO_ROWS, (Rows){tile, PANEL}, false);
}

// by_query[query] += the sum over keys of tile[key, query] * by_key[key]
static NOINLINE void to_queries(long n_keys, long n_queries, const float *tile, Rows by_key,
                                Rows by_query) {
    product(n_queries, by_key.step / LANES, n_keys, tile, 1, PANEL, by_key, by_query, by_query,
            false);
}

// by_key[key] += the sum over queries of tile[key, query] * by_query[query]
static NOINLINE void to_keys(long n_keys, long n_queries, const float *tile, Rows by_query,
                             Rows by_key) {
    product(n_keys, by_key.step / LANES, n_queries, tile, PANEL, 1, by_query, by_key, by_key,
            false);
}

// Scores become weights relative to the peak so far. What was summed before shrinks by `fade`.
static void weigh(float *tile, long n_keys, long n_queries, float *peak, float *total,
                  float *fade) {
    for (long at = 0; at < n_queries; at += LANES) {
        floats highest = *vector(peak + at), added = {0};
#pragma GCC unroll 4
        for (long key = 0; key < n_keys; key++)
            highest = greater(highest, *vector(tile + key * PANEL + at));
        for (long key = 0; key < n_keys; key++) {
            floats *weights = vector(tile + key * PANEL + at);
            added += *weights = power_of_two(*weights - highest);
        }
        *vector(fade + at) = power_of_two(*vector(peak + at) - highest);
        *vector(total + at) = *vector(total + at) * *vector(fade + at) + added;
        *vector(peak + at) = highest;
    }
}

// The score of a missing cell with itself. Both passes must get the same bits, as it may be huge.
static NOINLINE float own_score(const Head *head, long cell) {
    const float *query = row_of(head->qkv, cell);
    return dot(query, query + head->to_key, head->width) * head->scale * LOG2_E;
}

static void forward_panel(Head head, long start, float *room) {
    long n_queries = least(PANEL, head.n_cells - start), width = head.width, padded = head.padded;
    float *columns = room, *tile = room + 2 * PANEL * padded;
    Rows mixed = {room + PANEL * padded, padded};
    float peak[PANEL], total[PANEL] = {0}, fade[PANEL];
    transpose(from(head.qkv, start, 0), n_queries, width, head.scale * LOG2_E, columns);
    memset(mixed.at, 0, n_queries * padded * sizeof(float));
    for (long q = 0; q < PANEL; q++) peak[q] = -1e30f;
    for (long q = 0; head.missing && q < n_queries; q++) {
        if (!head.missing[start + q]) continue;
        const float *value = row_of(head.qkv, start + q) + 2 * head.to_key;
        peak[q] = own_score(&head, start + q), total[q] = 1;
        EACH_VECTOR(width, *vector(row_of(mixed, q) + at) = load(value + at, n));
    }
    for (long key = 0; key < head.n_keys; key += CHUNK) {
        long n_keys = least(CHUNK, head.n_keys - key);
        score(n_keys, n_queries, width, from(head.keys, key, 0), columns, tile);
        weigh(tile, n_keys, n_queries, peak, total, fade);
        for (long q = 0; (key || head.missing) && q < n_queries; q++)
            for (long at = 0; at < padded; at += LANES) *vector(row_of(mixed, q) + at) *= fade[q];
        to_queries(n_keys, n_queries, tile, from(head.values, key, 0), mixed);
    }
    for (long q = 0; q < n_queries; q++) {
        float *to = row_of(head.out, start + q), share = 1 / total[q];
        EACH_VECTOR(width, store(to + at, n, *vector(row_of(mixed, q) + at) * share));
        head.peaks[start + q] = peak[q], head.shares[start + q] = share;
    }
}

// Writes the gradients of the queries and of missing cells, and adds to `d_keys` and `d_values`.
static void backward_panel(Head head, long start, Rows d_out, Rows d_qkv, Rows d_keys,
                           Rows d_values, float *room) {
    long n_queries = least(PANEL, head.n_cells - start), width = head.width, padded = head.padded;
    long size = PANEL * padded, to_key = head.to_key;
    Rows queries = {room, padded}, d_mixed = {room + size, padded},
         d_queries = {room + 2 * size, padded};
    float *columns = room + 3 * size, *d_columns = room + 4 * size;
    float *tile = room + 5 * size, *d_tile = tile + CHUNK * PANEL;
    float peak[PANEL] = {0}, centre[PANEL] = {0};
    for (long q = 0, cell = start; q < n_queries; q++, cell++) {
        float *query = row_of(queries, q), *d_own = row_of(d_mixed, q), share = head.shares[cell];
        EACH_VECTOR(width, {  // the softmax's divisor goes into the gradient, not into each weight
            *vector(d_own + at) = load(row_of(d_out, cell) + at, n) * share;
            *vector(query + at) = load(row_of(head.qkv, cell) + at, n) * head.scale;
            *vector(row_of(d_queries, q) + at) = all(0);
        });
        peak[q] = head.peaks[cell], centre[q] = dot(d_own, row_of(head.out, cell), width);
        if (!head.missing || !head.missing[cell]) continue;
        float *key = row_of(head.qkv, cell) + to_key, *d_key = row_of(d_qkv, cell) + to_key;
        float weight = power_of_two(all(own_score(&head, cell) - peak[q]))[0];
        float d_score = weight * (dot(d_own, key + to_key, width) - centre[q]);
        EACH_VECTOR(width, {
            *vector(row_of(d_queries, q) + at) = d_score * load(key + at, n);
            store(d_key + at, n, d_score * *vector(query + at));
            store(d_key + to_key + at, n, weight * *vector(d_own + at));
        });
    }
    transpose(from(head.qkv, start, 0), n_queries, width, head.scale * LOG2_E, columns);
    transpose(d_mixed, n_queries, width, 1, d_columns);
    for (long key = 0; key < head.n_keys; key += CHUNK) {
        long n_keys = least(CHUNK, head.n_keys - key);
        score(n_keys, n_queries, width, from(head.keys, key, 0), columns, tile);
        score(n_keys, n_queries, width, from(head.values, key, 0), d_columns, d_tile);
        for (long at = 0; at < n_queries; at += LANES) {
            floats highest = *vector(peak + at), mean = *vector(centre + at);
            for (long i = at; i < n_keys * PANEL; i += PANEL) {
                floats weights = *vector(tile + i) = power_of_two(*vector(tile + i) - highest);
                *vector(d_tile + i) = weights * (*vector(d_tile + i) - mean);
            }
        }
        to_keys(n_keys, n_queries, tile, d_mixed, from(d_values, key, 0));
        to_keys(n_keys, n_queries, d_tile, queries, from(d_keys, key, 0));
        to_queries(n_keys, n_queries, d_tile, from(head.keys, key, 0), d_queries);
    }
    for (long q = 0; q < n_queries; q++) {
        float *to = row_of(d_qkv, start + q);
        EACH_VECTOR(width, store(to + at, n, *vector(row_of(d_queries, q) + at) * head.scale));
    }
}

static NOINLINE void attend(const Attention *row, float *room) {
    for (long index = 0; index < row->n_heads; index++) {
        Head head = pack_head(row, index, room);
        for (long start = 0; start < row->n_cells; start += PANEL)
            forward_panel(head, start, room + 2 * row->n_cells * head.padded);
    }
}

static NOINLINE void attend_backward(const Attention *row, Rows d_out, Rows d_qkv, float *room) {
    for (long index = 0; index < row->n_heads; index++) {
        Head head = pack_head(row, index, room);
        long size = row->n_cells * head.padded, offset = index * head.width;
        Rows d_keys = {room + 2 * size, head.padded}, d_values = {room + 3 * size, head.padded};
        memset(d_keys.at, 0, 2 * size * sizeof(float));
        for (long start = 0; start < row->n_cells; start += PANEL)
            backward_panel(head, start, from(d_out, 0, offset), from(d_qkv, 0, offset), d_keys,
                           d_values, room + 4 * size);
        for (long cell = 0, key = 0; cell < row->n_cells; cell++) {
            if (head.missing && head.missing[cell]) continue;
            float *to = row_of(d_qkv, cell) + offset + head.to_key;
            EACH_VECTOR(head.width, {
                store(to + at, n, *vector(row_of(d_keys, key) + at));
                store(to + head.to_key + at, n, *vector(row_of(d_values, key) + at));
            });
            key++;
        }
    }
}
