// A stack of blocks, forward and backward. Each thread takes its rows through one block at a time,
// in groups of rows for attention and tiles of tokens for the rest, so that all stays in the cache.
#include "attention.h"
#include "blocks.h"

#define TILE 96  // tokens
// Of a block: the weight and bias of its four linear layers, and then of its two norms.
#define N_WEIGHTS 12

// As in stack.py.
typedef struct {
    long is_swiglu, n_blocks, n_rows, n_cells, d_token, n_heads, d_head, d_hidden, threads;
    float eps;
    Noise noise;
    const bool *missing;  // (B, C), or null
    const bool *masked;   // by block: whether it heeds `missing`
    float **weights;
} Stack;

// Memory is handed out in order. With a null `start`, it is only counted.
typedef struct {
    float *start;
    long n_taken;
} Arena;

INLINE long whole_lines(long n_floats) { return (n_floats + 15) / 16 * 16; }

static float *take(Arena *arena, long n_floats) {
    float *taken = arena->start ? arena->start + arena->n_taken : NULL;
    arena->n_taken += whole_lines(n_floats);
    return taken;
}

static Rows take_rows(Arena *arena, long n_rows, long width) {
    long step = whole_lines(width);
    if (step % 128 == 0) step += 16;  // else the rows would compete for a few sets of the cache
    return (Rows){take(arena, n_rows * step), step};
}

static long rows_per_group(const Stack *s) { return s->n_cells < TILE ? TILE / s->n_cells : 1; }

// A group's activations.
static Tile lay_out_kept(const Stack *s, long n_rows, Arena *arena, float **softmax) {
    long n = n_rows * s->n_cells, d_heads = s->n_heads * s->d_head;
    Tile t = {.n = n};
    t.input = take_rows(arena, s->is_swiglu ? 0 : n, s->d_token);
    t.attention_standard = take_rows(arena, n, s->d_token);
    t.qkv = take_rows(arena, n, 3 * d_heads);
    t.mixed = take_rows(arena, n, d_heads);
    t.hidden_standard = take_rows(arena, n, s->d_token);
    t.wide = take_rows(arena, s->is_swiglu ? n : 0, 2 * s->d_hidden);
    t.hidden = take_rows(arena, n, s->d_hidden);
    t.attention_scales = take(arena, whole_lines(n)), t.hidden_scales = take(arena, whole_lines(n));
    *softmax = take(arena, 2 * s->n_heads * n);
    return t;
}

// The floats that the forward pass keeps of one row in one block.
long kept_per_row(const Stack *s) {
    Arena count = {0};
    lay_out_kept(s, 1, &count, &(float *){NULL});
    return count.n_taken;
}

// One thread's scratch. Its linear layers get their panels there, and its sums of gradients.
typedef struct {
    Block block;
    Tile tile;
    float *attention, *kept, *sums;
    long n_sums;
} Room;

static Room lay_out_room(const Stack *s, Arena *arena) {
    long d = s->d_token, d_heads = s->n_heads * s->d_head, d_wide = s->d_hidden << s->is_swiglu;
    long n_group = rows_per_group(s) * s->n_cells;
    Room r = {.block = {{d, 3 * d_heads},
                        {d_heads, d},
                        {d, d_wide},
                        {s->d_hidden, d},
                        {d, s->eps},
                        {d, s->eps},
                        &s->noise,
                        0,
                        s->n_cells}};
    Linear *layers[] = {&r.block.qkv, &r.block.out, &r.block.widen, &r.block.narrow};
    Norm *norms[] = {&r.block.attention_norm, &r.block.hidden_norm};
    for (int i = 0; i < 4; i++) {
        layers[i]->panels =
            take(arena, whole_panels(layers[i]->d_in) * whole_panels(layers[i]->d_out));
        layers[i]->bias = take(arena, layers[i]->d_out);
    }
    long before_sums = arena->n_taken;
    r.sums = take(arena, 0);
    for (int i = 0; i < 4; i++) {
        layers[i]->d_weight = take_rows(arena, layers[i]->d_out, layers[i]->d_in);
        layers[i]->d_bias = take(arena, layers[i]->d_out);
    }
    for (int i = 0; i < 2; i++)
        norms[i]->d_weight = take(arena, d), norms[i]->d_bias = take(arena, d);
    r.n_sums = arena->n_taken - before_sums;
    r.tile.d_qkv = take_rows(arena, n_group, 3 * d_heads);
    r.tile.d_mixed = take_rows(arena, n_group, d_heads);
    r.tile.token = take_rows(arena, TILE, d), r.tile.d_token = take_rows(arena, TILE, d);
    r.tile.d_hidden = take_rows(arena, TILE, s->d_hidden);
    r.tile.d_wide = take_rows(arena, TILE, d_wide);
    r.tile.panels = take(arena, TILE * whole_panels(d + d_heads + s->d_hidden));
    r.attention = take(arena, attention_room(s->n_cells, s->d_head));
    r.kept = take(arena, rows_per_group(s) * kept_per_row(s));
    return r;
}

long room_per_thread(const Stack *s) {
    Arena count = {0};
    lay_out_room(s, &count);
    return count.n_taken;
}

static Room load_block(const Stack *s, long index, float *room, bool backward, bool is_frozen) {
    Room r = lay_out_room(s, &(Arena){room});
    float **w = s->weights + index * N_WEIGHTS;
    Linear *layers[] = {&r.block.qkv, &r.block.out, &r.block.widen, &r.block.narrow};
    Norm *norms[] = {&r.block.attention_norm, &r.block.hidden_norm};
    for (int i = 0; i < 4; i++, w += 2) {
        pack_linear(layers[i], w[0], w[1], backward);
        if (is_frozen) layers[i]->d_weight = NO_ROWS;
    }
    for (int i = 0; i < 2; i++, w += 2) {
        norms[i]->weight = w[0], norms[i]->bias = w[1];
        if (is_frozen) norms[i]->d_weight = NULL;
    }
    if (!is_frozen) memset(r.sums, 0, r.n_sums * sizeof(float));
    r.block.index = index;
    return r;
}

static void each_tile(Half *half, const Room *r, const Tile *group, float *stream) {
    long n_tiles = (group->n + TILE - 1) / TILE, d = r->block.out.d_out;
    for (long i = 0; i < n_tiles; i++) {
        long start = group->n * i / n_tiles;
        Tile t = r->tile;
        t.first = group->first + start, t.n = group->n * (i + 1) / n_tiles - start;
        t.input = from(group->input, start, 0), t.qkv = from(group->qkv, start, 0);
        t.mixed = from(group->mixed, start, 0), t.wide = from(group->wide, start, 0);
        t.hidden = from(group->hidden, start, 0);
        t.attention_standard = from(group->attention_standard, start, 0);
        t.hidden_standard = from(group->hidden_standard, start, 0);
        t.attention_scales = group->attention_scales + start;
        t.hidden_scales = group->hidden_scales + start;
        t.d_qkv = from(t.d_qkv, start, 0), t.d_mixed = from(t.d_mixed, start, 0);
        half(&r->block, &t, (Rows){stream + t.first * d, d});
    }
}

// One thread's rows through one block.
static void run_block(const Stack *s, const Room *r, long thread, float *stream, float **kept,
                      bool backward) {
    const Kind *kind = s->is_swiglu ? &SWIGLU : &POST_NORM;
    long index = r->block.index, end = s->n_rows * (thread + 1) / s->threads, n_cells = s->n_cells;
    for (long start = s->n_rows * thread / s->threads, row = start; row < end;
         row += rows_per_group(s)) {
        long n_rows = least(rows_per_group(s), end - row);
        float *own = r->kept, *softmax;
        if (kept) own = kept[index * s->threads + thread] + (row - start) * kept_per_row(s);
        Tile group = lay_out_kept(s, n_rows, &(Arena){own}, &softmax);
        group.first = row * n_cells;
        each_tile(backward ? kind->after_backward : kind->before, r, &group, stream);
        for (long i = 0, cell = 0; i < n_rows; i++, cell += n_cells) {
            const bool *missing = s->masked[index] ? s->missing + group.first + cell : NULL;
            Attention a = {n_cells,
                           s->n_heads,
                           s->d_head,
                           missing,
                           from(group.qkv, cell, 0),
                           from(group.mixed, cell, 0),
                           softmax + 2 * s->n_heads * cell};
            Rows d_mixed = from(r->tile.d_mixed, cell, 0), d_qkv = from(r->tile.d_qkv, cell, 0);
            backward ? attend_backward(&a, d_mixed, d_qkv, r->attention) : attend(&a, r->attention);
        }
        each_tile(backward ? kind->before_backward : kind->after, r, &group, stream);
    }
}

// `x` (B, C, D) changes in place. `kept` has room for each block and thread, or is null if there
// will be no backward pass.
void stack_forward(const Stack *s, float *x, float **kept, float *room) {
#pragma omp parallel for num_threads(s->threads)
    for (long thread = 0; thread < s->threads; thread++)
        for (long index = 0; index < s->n_blocks; index++) {
            Room r = load_block(s, index, room + thread * room_per_thread(s), false, true);
            run_block(s, &r, thread, x, kept, false);
        }
}

// The sum over the threads, always in the same order.
static void add_up(const Stack *s, long per_thread, Rows sums, long n_rows, long width,
                   float *out) {
    for (long row = 0; row < n_rows; row++)
        EACH_VECTOR(width, {
            floats total = {0};
            for (long thread = 0; thread < s->threads; thread++)
                total += *vector(row_of(sums, row) + thread * per_thread + at);
            store(out + row * width + at, n, total);
        });
}

// `d` (B, C, D) changes in place. `d_weights` is null if they are frozen.
void stack_backward(const Stack *s, float *d, float **kept, float *room, float **d_weights) {
    long per_thread = room_per_thread(s);
    for (long index = s->n_blocks - 1; index >= 0; index--) {
#pragma omp parallel for num_threads(s->threads)
        for (long thread = 0; thread < s->threads; thread++) {
            Room r = load_block(s, index, room + thread * per_thread, true, !d_weights);
            run_block(s, &r, thread, d, kept, true);
        }
        if (!d_weights) continue;
        Block b = lay_out_room(s, &(Arena){room}).block;
        Linear layers[] = {b.qkv, b.out, b.widen, b.narrow};
        Norm norms[] = {b.attention_norm, b.hidden_norm};
        float **out = d_weights + index * N_WEIGHTS;
        for (int i = 0; i < 4; i++) {
            add_up(s, per_thread, layers[i].d_weight, layers[i].d_out, layers[i].d_in, *out++);
            add_up(s, per_thread, (Rows){layers[i].d_bias}, 1, layers[i].d_out, *out++);
        }
        for (int i = 0; i < 2; i++) {
            add_up(s, per_thread, (Rows){norms[i].d_weight}, 1, s->d_token, *out++);
            add_up(s, per_thread, (Rows){norms[i].d_bias}, 1, s->d_token, *out++);
        }
    }
}

// What one dropout multiplies its input (B, C, width) by, so that a test can repeat it in PyTorch.
void dropout_factors(const Noise *noise, long layer, long n_rows, long n_cells, long width,
                     float *out) {
    Dropout choices = dropout_at(noise, layer, 0, n_cells);
    for (long token = 0; token < n_rows * n_cells; token++) {
        next_token(&choices);
        EACH_VECTOR(width, store(out + token * width + at, n, drop(choices, at, all(1))));
    }
}

long lanes(void) { return LANES; }
