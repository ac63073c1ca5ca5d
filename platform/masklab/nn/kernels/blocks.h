// The two blocks of blocks.py on a tile of tokens: what comes before and after attention, and the
// backward pass of each. `x` is the stream of tokens and `d` its gradient; both change in place.
#pragma once
#include "linear.h"
#include "noise.h"
#include "norm.h"

typedef struct {
    Linear qkv, out, widen, narrow;
    Norm attention_norm, hidden_norm;
    const Noise *noise;
    long index, n_cells;
} Block;

typedef struct {
    long first, n;  // tokens
    // Kept for the backward pass. Only a post-norm block keeps its input.
    Rows input, qkv, mixed, wide, hidden, attention_standard, hidden_standard;
    float *attention_scales, *hidden_scales;
    Rows d_qkv, d_mixed;                    // between the two halves of the backward pass
    Rows token, d_token, d_hidden, d_wide;  // scratch
    float *panels;
} Tile;

typedef void Half(const Block *, const Tile *, Rows);

typedef struct {
    Half *before, *after, *after_backward, *before_backward;
} Kind;

// out = start + x
static void add(const Block *b, const Tile *t, Rows start, Rows x, Rows out) {
    for (long i = 0, width = b->out.d_out, n_tokens = t->n; i < n_tokens; i++)
        EACH_VECTOR(width, {
            store(row_of(out, i) + at, n,
                  load_if_any(start, i, at, n) + load(row_of(x, i) + at, n));
        });
}

// out = start + dropout(x), which is its own backward pass. A block has dropouts 0 and 1.
static void add_dropped(const Block *b, const Tile *t, long dropout, Rows start, Rows x, Rows out) {
    if (!b->noise->rate) return add(b, t, start, x, out);
    Dropout choices = dropout_at(b->noise, 2 * b->index + dropout, t->first, b->n_cells);
    for (long i = 0, width = b->out.d_out, n_tokens = t->n; i < n_tokens; i++) {
        next_token(&choices);
        EACH_VECTOR(width, {
            floats dropped = drop(choices, at, load(row_of(x, i) + at, n));
            store(row_of(out, i) + at, n, load_if_any(start, i, at, n) + dropped);
        });
    }
}

INLINE floats sigmoid(floats x) { return 1 / (1 + power_of_two(-LOG2_E * greater(all(-44), x))); }

// MaskTab's. A row of `wide` is its gates and then its values.

static void swiglu_before(const Block *b, const Tile *t, Rows x) {
    norm_forward(b->attention_norm, t->n, x, t->attention_standard, t->attention_scales, t->token);
    linear_forward(&b->qkv, t->n, t->token, t->qkv);
}

static void swiglu_after(const Block *b, const Tile *t, Rows x) {
    linear_forward(&b->out, t->n, t->mixed, t->token);
    add(b, t, x, t->token, x);
    norm_forward(b->hidden_norm, t->n, x, t->hidden_standard, t->hidden_scales, t->token);
    linear_forward(&b->widen, t->n, t->token, t->wide);
    long width = b->narrow.d_in;
    Dropout choices = dropout_at(b->noise, 2 * b->index, t->first, b->n_cells);
    for (long i = 0; i < t->n; i++) {
        next_token(&choices);
        float *gates = row_of(t->wide, i), *hidden = row_of(t->hidden, i);
        EACH_VECTOR(width, {
            floats gate = load(gates + at, n), value = load(gates + width + at, n);
            floats open = sigmoid(gate), passed = drop(choices, at, open);
            // What the backward pass needs takes their place: the output's slope in each.
            store(gates + at, n, passed * value * (1 + gate * (1 - open)));
            store(gates + width + at, n, passed * gate);
            *vector(hidden + at) = passed * gate * value;
        });
    }
    linear_forward(&b->narrow, t->n, t->hidden, t->token);
    add(b, t, x, t->token, x);
}

static void swiglu_after_backward(const Block *b, const Tile *t, Rows d) {
    linear_to_weights(&b->narrow, t->n, t->hidden, d, t->panels);
    linear_to_input(&b->narrow, t->n, d, NO_ROWS, t->d_hidden);
    long width = b->narrow.d_in;
    for (long i = 0; i < t->n; i++) {
        float *slopes = row_of(t->wide, i), *d_gates = row_of(t->d_wide, i);
        float *d_row = row_of(t->d_hidden, i);
        EACH_VECTOR(width, {
            floats d_hidden = *vector(d_row + at);
            store(d_gates + at, n, d_hidden * load(slopes + at, n));
            store(d_gates + width + at, n, d_hidden * load(slopes + width + at, n));
        });
    }
    norm_affine(b->hidden_norm, t->n, t->hidden_standard, t->token);
    linear_to_weights(&b->widen, t->n, t->token, t->d_wide, t->panels);
    linear_to_input(&b->widen, t->n, t->d_wide, NO_ROWS, t->d_token);
    norm_backward(b->hidden_norm, t->n, t->hidden_standard, t->hidden_scales, t->d_token, d, d);
    linear_to_weights(&b->out, t->n, t->mixed, d, t->panels);
    linear_to_input(&b->out, t->n, d, NO_ROWS, t->d_mixed);
}

static void swiglu_before_backward(const Block *b, const Tile *t, Rows d) {
    norm_affine(b->attention_norm, t->n, t->attention_standard, t->token);
    linear_to_weights(&b->qkv, t->n, t->token, t->d_qkv, t->panels);
    linear_to_input(&b->qkv, t->n, t->d_qkv, NO_ROWS, t->d_token);
    norm_backward(b->attention_norm, t->n, t->attention_standard, t->attention_scales, t->d_token,
                  d, d);
}

// MET's.

static void post_norm_before(const Block *b, const Tile *t, Rows x) {
    add(b, t, NO_ROWS, x, t->input);
    linear_forward(&b->qkv, t->n, t->input, t->qkv);
}

static void post_norm_after(const Block *b, const Tile *t, Rows x) {
    linear_forward(&b->out, t->n, t->mixed, t->token);
    add_dropped(b, t, 0, x, t->token, x);
    norm_forward(b->attention_norm, t->n, x, t->attention_standard, t->attention_scales, x);
    linear_forward(&b->widen, t->n, x, t->hidden);
    for (long i = 0, width = b->narrow.d_in; i < t->n; i++)
        for (floats *at = vector(row_of(t->hidden, i)), *end = at + count_vectors(width); at < end;
             at++)
            *at = greater(all(0), *at);
    linear_forward(&b->narrow, t->n, t->hidden, t->token);
    add_dropped(b, t, 1, x, t->token, x);
    norm_forward(b->hidden_norm, t->n, x, t->hidden_standard, t->hidden_scales, x);
}

static void post_norm_after_backward(const Block *b, const Tile *t, Rows d) {
    norm_backward(b->hidden_norm, t->n, t->hidden_standard, t->hidden_scales, d, NO_ROWS, d);
    add_dropped(b, t, 1, NO_ROWS, d, t->d_token);
    linear_to_weights(&b->narrow, t->n, t->hidden, t->d_token, t->panels);
    linear_to_input(&b->narrow, t->n, t->d_token, NO_ROWS, t->d_hidden);
    for (long i = 0, width = b->narrow.d_in; i < t->n; i++)
        for (long at = 0; at < width; at += LANES) {
            floats *d_hidden = vector(row_of(t->d_hidden, i) + at);
            *d_hidden =
                (floats)((words)*d_hidden & (words)(*vector(row_of(t->hidden, i) + at) > 0));
        }
    if (b->widen.d_weight.at) norm_affine(b->attention_norm, t->n, t->attention_standard, t->token);
    linear_to_weights(&b->widen, t->n, t->token, t->d_hidden, t->panels);
    linear_to_input(&b->widen, t->n, t->d_hidden, NO_ROWS, t->d_token);
    add(b, t, d, t->d_token, d);
    norm_backward(b->attention_norm, t->n, t->attention_standard, t->attention_scales, d, NO_ROWS,
                  d);
    add_dropped(b, t, 0, NO_ROWS, d, t->d_token);
    linear_to_weights(&b->out, t->n, t->mixed, t->d_token, t->panels);
    linear_to_input(&b->out, t->n, t->d_token, NO_ROWS, t->d_mixed);
}

static void post_norm_before_backward(const Block *b, const Tile *t, Rows d) {
    linear_to_weights(&b->qkv, t->n, t->input, t->d_qkv, t->panels);
    linear_to_input(&b->qkv, t->n, t->d_qkv, NO_ROWS, t->d_token);
    add(b, t, d, t->d_token, d);
}

static const Kind SWIGLU = {swiglu_before, swiglu_after, swiglu_after_backward,
                            swiglu_before_backward};
static const Kind POST_NORM = {post_norm_before, post_norm_after, post_norm_after_backward,
                               post_norm_before_backward};
