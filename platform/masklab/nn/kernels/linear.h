// A linear layer on a tile of tokens. Results fill whole vectors, so their rows must be padded.
#pragma once
#include "products.h"

#define DEPTH 192  // of a product, so that a panel stays in the first cache

typedef struct {
    long d_in, d_out;
    float *panels, *bias;  // the weights, laid out for one direction
    Rows d_weight;         // this thread's sums, or NO_ROWS if the layer is frozen
    float *d_bias;
} Linear;

INLINE long whole_panels(long width) { return (width + PANEL - 1) / PANEL * PANEL; }

// Each PANEL columns of `rows` together, so that a product reads them in order.
static void to_panels(Rows rows, long n_rows, long width, float *restrict panels) {
    for (long row = 0; row < n_rows; row++)
        EACH_VECTOR(width, {
            float *to = panels + at / PANEL * PANEL * n_rows + row * PANEL + at % PANEL;
            *vector(to) = load(row_of(rows, row) + at, n);
        });
}

static void pack_linear(const Linear *layer, float *weight, const float *bias, bool backward) {
    Rows rows = {weight, layer->d_in};
    if (backward) return to_panels(rows, layer->d_out, layer->d_in, layer->panels);
    for (long out = 0; out < layer->d_out; out += PANEL)
        transpose(from(rows, out, 0), least(PANEL, layer->d_out - out), layer->d_in, 1,
                  layer->panels + out * layer->d_in);
    EACH_VECTOR(layer->d_out, *vector(layer->bias + at) = load(bias + at, n));
}

// out = start + x (n_tokens, depth) times panels (depth, width)
static NOINLINE void multiply(Rows x, long n_tokens, long depth, float *panels, long width,
                              Rows start, Rows out) {
    long n_parts = (depth + DEPTH - 1) / DEPTH;
    for (long part = 0; part < n_parts; part++, start = out) {
        long first = depth * part / n_parts, end = depth * (part + 1) / n_parts;
        for (long at = 0; at < width; at += PANEL)
            product(n_tokens, count_vectors(least(PANEL, width - at)), end - first, x.at + first,
                    x.step, 1, (Rows){panels + at * depth + first * PANEL, PANEL},
                    from(start, 0, at), from(out, 0, at), true);
    }
}

static void linear_forward(const Linear *layer, long n_tokens, Rows x, Rows out) {
    multiply(x, n_tokens, layer->d_in, layer->panels, layer->d_out, (Rows){layer->bias, 0}, out);
}

// d_x = start + the gradient of x
static void linear_to_input(const Linear *layer, long n_tokens, Rows d_out, Rows start, Rows d_x) {
    multiply(d_out, n_tokens, layer->d_out, layer->panels, layer->d_in, start, d_x);
}

// `room` holds x in panels.
static NOINLINE void linear_to_weights(const Linear *layer, long n_tokens, Rows x, Rows d_out,
                                       float *room) {
    if (!layer->d_weight.at) return;
    to_panels(x, n_tokens, layer->d_in, room);
    for (long out = 0; out < layer->d_out; out += 24)
        for (long at = 0; at < layer->d_in; at += PANEL) {
            Rows sums = from(layer->d_weight, out, at);
            product(least(24, layer->d_out - out), count_vectors(least(PANEL, layer->d_in - at)),
                    n_tokens, d_out.at + out, 1, d_out.step, (Rows){room + at * n_tokens, PANEL},
                    sums, sums, true);
        }
    float *d_bias = layer->d_bias;
    long width = layer->d_out;
    for (long token = 0; token < n_tokens; token++)
        EACH_VECTOR(width, *vector(d_bias + at) += load(row_of(d_out, token) + at, n));
}
