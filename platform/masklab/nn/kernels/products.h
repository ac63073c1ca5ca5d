// Matrix products on tiles that are in the cache, where a call to BLAS would cost more than it
// does.
#pragma once
#include "vectors.h"

// Rows of floats. A `step` of 0 repeats one row.
typedef struct {
    float *at;
    long step;
} Rows;

#define NO_ROWS ((Rows){NULL, 0})

INLINE float *row_of(Rows rows, long row) { return rows.at + row * rows.step; }

INLINE Rows from(Rows rows, long row, long column) {
    return rows.at ? (Rows){row_of(rows, row) + column, rows.step} : rows;
}

INLINE floats load_if_any(Rows rows, long row, long at, long n) {
    if (!rows.at) return all(0);
    return load(row_of(rows, row) + at, n);
}

// out[row] = start[row] + the sum over i of a[row * a_row + i * a_step] * b[i], summed in
// registers. `n_rows` and `n_vectors` must be constants, and `depth` at least 1. `is_cold` says
// that `out` may not be in the cache.
INLINE void block_product(const int n_rows, const int n_vectors, long depth, const float *a,
                          long a_row, long a_step, Rows b, Rows start, Rows out, bool is_cold) {
    floats left[6], right[6];
#pragma GCC unroll 6
    for (int row = 0; row < n_rows; row++) {
        left[row] = right[row] = all(0);
        if (is_cold) __builtin_prefetch(row_of(out, row), 1);
    }
    const float *end = row_of(b, depth);
    do {
        floats b_left = vector(b.at)[0], b_right = vector(b.at)[n_vectors - 1];
#pragma GCC unroll 6
        for (int row = 0; row < n_rows; row++) {
            floats factor = all(a[row * a_row]);
            left[row] += factor * b_left;
            if (n_vectors == 2) right[row] += factor * b_right;
        }
        a += a_step, b.at += b.step;
    } while (b.at != end);
    if (start.at) {
#pragma GCC unroll 6
        for (int row = 0; row < n_rows; row++) {
            left[row] += vector(row_of(start, row))[0];
            if (n_vectors == 2) right[row] += vector(row_of(start, row))[1];
        }
    }
#pragma GCC unroll 6
    for (int row = 0; row < n_rows; row++) {
        vector(row_of(out, row))[0] = left[row];
        if (n_vectors == 2) vector(row_of(out, row))[1] = right[row];
    }
}

// The same for any size, in blocks of up to six rows by two vectors: twelve of AVX2's 16 registers.
INLINE void product(long n_rows, long n_vectors, long depth, const float *a, long a_row,
                    long a_step, Rows b, Rows start, Rows out, bool is_cold) {
#define BLOCK(ROWS, VECTORS)                                                                       \
    block_product(ROWS, VECTORS, depth, a + row * a_row, a_row, a_step, (Rows){b.at + at, b.step}, \
                  from(start, row, at), (Rows){row_of(out, row) + at, out.step}, is_cold)
#define CASE(ROWS, VECTORS)   \
    case 2 * ROWS + VECTORS:  \
        BLOCK(ROWS, VECTORS); \
        break;
    for (long v = 0; v < n_vectors; v += 2) {
        long row = 0, at = v * LANES, n_taken = least(n_vectors - v, 2);
        for (; n_taken == 2 && (n_rows - row >= 10 || n_rows - row == 6); row += 6) BLOCK(6, 2);
        for (long left, taken; (left = n_rows - row); row += taken) {
            taken = left > 6 && left < 10 ? (left + 1) / 2 : least(left, 6);  // no thin last block
            switch (2 * taken + n_taken) {
                CASE(1, 1)
                CASE(2, 1) CASE(3, 1) CASE(4, 1) CASE(5, 1) CASE(6, 1) CASE(1, 2) CASE(2, 2)
                    CASE(3, 2) CASE(4, 2) CASE(5, 2)
            }
        }
    }
#undef CASE
#undef BLOCK
}

#define PANEL (2 * LANES)

// Up to PANEL rows, scaled, as the columns of `to` (width, PANEL). Zeros fill the last vector.
static void transpose(Rows rows, long n_rows, long width, float scale, float *restrict to) {
    for (long row = 0; row < count_vectors(n_rows) * LANES; row += 4) {
        const float *in[4];
        four scales = {0};
        for (int k = 0; k < 4; k++) {
            in[k] = row_of(rows, least(row + k, n_rows - 1));
            scales[k] = row + k < n_rows ? scale : 0;
        }
        long i = 0;
        for (; i + 4 <= width; i += 4) {
            four a = *(four *)(in[0] + i), b = *(four *)(in[1] + i);
            four c = *(four *)(in[2] + i), d = *(four *)(in[3] + i);
            four low = SHUFFLE(a, b, 0, 4, 1, 5), high = SHUFFLE(a, b, 2, 6, 3, 7);
            four low_2 = SHUFFLE(c, d, 0, 4, 1, 5), high_2 = SHUFFLE(c, d, 2, 6, 3, 7);
            float *out = to + i * PANEL + row;
            *(four *)out = SHUFFLE(low, low_2, 0, 1, 4, 5) * scales;
            *(four *)(out + PANEL) = SHUFFLE(low, low_2, 2, 3, 6, 7) * scales;
            *(four *)(out + 2 * PANEL) = SHUFFLE(high, high_2, 0, 1, 4, 5) * scales;
            *(four *)(out + 3 * PANEL) = SHUFFLE(high, high_2, 2, 3, 6, 7) * scales;
        }
        for (; i < width; i++)
            *(four *)(to + i * PANEL + row) =
                (four){in[0][i], in[1][i], in[2][i], in[3][i]} * scales;
    }
}
