// Layer norm on a tile of tokens. Only the standardised tokens and their scales are kept.
#pragma once
#include "products.h"

typedef struct {
    long width;
    float eps;
    const float *weight, *bias;
    float *d_weight, *d_bias;  // this thread's sums, or null if the layer is frozen
} Norm;

static void norm_affine(Norm norm, long n_tokens, Rows standard, Rows out) {
    for (long token = 0; token < n_tokens; token++)
        EACH_VECTOR(norm.width, {
            floats scaled = load(row_of(standard, token) + at, n) * load(norm.weight + at, n);
            store(row_of(out, token) + at, n, scaled + load(norm.bias + at, n));
        });
}

// Each step has its own loop over the tokens, so that their sums and roots overlap.
static void norm_forward(Norm norm, long n_tokens, Rows x, Rows standard, float *scales, Rows out) {
    float share = 1.0f / norm.width;
    for (long token = 0; token < n_tokens; token++) {
        floats total = {0};
        EACH_VECTOR(norm.width, total += load(row_of(x, token) + at, n));
        scales[token] = sum(total) * share;  // the mean, for now
    }
    for (long token = 0; token < n_tokens; token++) {
        floats squares = {0}, mean = all(scales[token]);
        EACH_VECTOR(norm.width, {
            floats centred = first(n, load(row_of(x, token) + at, n) - mean);
            *vector(row_of(standard, token) + at) = centred;
            squares += centred * centred;
        });
        scales[token] = 1 / __builtin_sqrtf(sum(squares) * share + norm.eps);
    }
    for (long token = 0; token < n_tokens; token++) {
        float scale = scales[token];
        for (long at = 0; at < norm.width; at += LANES)
            *vector(row_of(standard, token) + at) *= scale;
    }
    norm_affine(norm, n_tokens, standard, out);
}

// d_x = start + the gradient of x. It may be the same rows as `d_out` or `start`.
static void norm_backward(Norm norm, long n_tokens, Rows standard, const float *scales, Rows d_out,
                          Rows start, Rows d_x) {
    float share = 1.0f / norm.width, means[n_tokens], slopes[n_tokens];
    for (long token = 0; token < n_tokens; token++) {
        floats total = {0}, slope = {0};
        EACH_VECTOR(norm.width, {
            floats d = load(row_of(d_out, token) + at, n), weight = load(norm.weight + at, n);
            floats d_weight = d * *vector(row_of(standard, token) + at);
            total += d * weight, slope += d_weight * weight;
            if (norm.d_weight)
                *vector(norm.d_weight + at) += d_weight, *vector(norm.d_bias + at) += d;
        });
        means[token] = sum(total) * share, slopes[token] = sum(slope) * share;
    }
    for (long token = 0; token < n_tokens; token++) {
        float mean = means[token], slope = slopes[token], scale = scales[token];
        EACH_VECTOR(norm.width, {
            floats weighted = load(row_of(d_out, token) + at, n) * load(norm.weight + at, n);
            floats d = (weighted - mean - *vector(row_of(standard, token) + at) * slope) * scale;
            store(row_of(d_x, token) + at, n, d + load_if_any(start, token, at, n));
        });
    }
}
