// With its columns in the reverse of the order of rounding, H is LL' by Cholesky's method. M is L turned about its
// other diagonal, with each row divided by its last number. So no inverse is needed.
#include "compiler/quantize/feedback.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/quantize/tiles.h"
#include "runtime/base/numbers.h"

enum { BLOCK_STRIPS = 4 }; // of columns, between barriers

// Each column's mean square is taken as if so many more inputs had been seen, in which all columns were alike.
#define PRIOR_INPUTS 4.0

#define LEAST_SQUARES 1e-30 // smaller sums have lost their digits

// Damping relative to the diagonal: this much always, and so much times the columns for each input. On held-out inputs
// of SmolLM2, any of 1 to 2 for the second is about the best, from 500 inputs to 12,000.
#define LEAST_DAMPING 0.01f
#define NOISE_DAMPING 1.5f

// What is kept of the products of different columns, which are partly noise.
static float trust_in(const Hessian *hessian) {
    return 1 / (1 + LEAST_DAMPING + NOISE_DAMPING * hessian->columns / hessian->inputs);
}

// The order

typedef struct Ranked {
    float size;
    int index;
} Ranked;

static int compare_falling(const void *first, const void *second) {
    const Ranked *a = first, *b = second;
    return a->size != b->size ? (a->size < b->size ? 1 : -1) : a->index - b->index;
}

// The columns with the largest inputs come first, when the most others can still make up for them. Groups stay whole.
static void order_columns(Arena *scratch, Feedback *feedback, const float *diagonal) {
    int count = feedback->padded / FEEDBACK_GROUP;
    Ranked *groups = NEW_ARRAY(scratch, Ranked, count), columns[FEEDBACK_GROUP];
    for (int column = 0; column < feedback->padded; column++) {
        Ranked *group = &groups[column / FEEDBACK_GROUP];
        *group = (Ranked){group->size + diagonal[column], column / FEEDBACK_GROUP};
    }
    qsort(groups, count, sizeof *groups, compare_falling);
    for (int group = 0; group < count; group++) {
        for (int i = 0, column = groups[group].index * FEEDBACK_GROUP; i < FEEDBACK_GROUP; i++, column++)
            columns[i] = (Ranked){diagonal[column], column};
        qsort(columns, FEEDBACK_GROUP, sizeof *columns, compare_falling);
        for (int i = 0; i < FEEDBACK_GROUP; i++) feedback->order[group * FEEDBACK_GROUP + i] = columns[i].index;
    }
}

// The factor

typedef struct Factoring {
    const Hessian *hessian;
    Feedback *feedback;
    float trust;
    double sum_scale; // from the Hessian's sums to the products that are factored
    float *roots;     // L's diagonal, by place
} Factoring;

// The place of a row or column of L, and the other way round.
static int mirrored(const Feedback *feedback, int index) {
    return feedback->padded - 1 - index;
}

static void gather_strip(const Factoring *factoring, int strip) {
    const Feedback *feedback = factoring->feedback;
    for (int j = 0; j < (strip + 1) * TILE; j++)
        for (int i = max_of(j, strip * TILE); i < (strip + 1) * TILE; i++) {
            int a = feedback->order[mirrored(feedback, i)], b = feedback->order[mirrored(feedback, j)];
            float *to = &feedback->factor[triangle_index(i, j)];
            if (a >= feedback->columns || b >= feedback->columns) *to = a == b;
            else if (a == b) *to = feedback->importance[mirrored(feedback, i)];
            else *to = factoring->hessian->sums[triangle_index(max_of(a, b), min_of(a, b))] * factoring->sum_scale;
        }
}

// Turns a tile of H into that of L. The tiles to its left must be done, and so must the strip of its columns.
static void factor_tile(const Factoring *factoring, int strip, int column_strip) {
    const Feedback *feedback = factoring->feedback;
    const int first = column_strip * TILE;
    float *rows = feedback->factor + triangle_strip(strip), *columns = feedback->factor + triangle_strip(column_strip);
    float *tile = rows + first * TILE, *diagonal = columns + first * TILE, column[TILE];
    tile_add_product(tile, -1, columns, rows, first);
    for (int j = 0; j < TILE; j++) {
        memcpy(column, tile + j * TILE, sizeof column);
        for (int k = 0; k < j; k++)
            for (int i = 0; i < TILE; i++) column[i] -= diagonal[k * TILE + j] * tile[k * TILE + i];
        int place = mirrored(feedback, first + j);
        if (strip == column_strip) { // in exact arithmetic the pivot is never below the damping
            factoring->roots[place] = sqrtf(fmaxf(column[j], (1 - factoring->trust) * feedback->importance[place]));
            memset(column, 0, j * sizeof *column);
        }
        float inverse = 1 / factoring->roots[place];
        for (int i = 0; i < TILE; i++) tile[j * TILE + i] = column[i] * inverse;
    }
}

// Exchanges a strip's part of L, as far as the other diagonal, with its mirror image.
static void turn_strip(const Factoring *factoring, int strip) {
    const Feedback *feedback = factoring->feedback;
    for (int j = 0; j < (strip + 1) * TILE; j++)
        for (int i = max_of(j, strip * TILE); i < (strip + 1) * TILE && i <= mirrored(feedback, j); i++) {
            float *here = &feedback->factor[triangle_index(i, j)],
                  *there = &feedback->factor[triangle_index(mirrored(feedback, j), mirrored(feedback, i))];
            float arriving = *there / factoring->roots[i];
            *there = *here / factoring->roots[mirrored(feedback, j)];
            *here = arriving;
        }
}

static void factor(Worker *worker, void *context) {
    const Factoring *factoring = context;
    const int strips = factoring->feedback->padded / TILE;
    for (int strip; (strip = worker_claim(worker, strips)) >= 0;) gather_strip(factoring, strip);
    worker_wait(worker);
    for (int first = 0; first < strips; first += BLOCK_STRIPS) {
        int end = min_of(first + BLOCK_STRIPS, strips);
        for (int strip = first; !worker->index && strip < end; strip++)
            for (int column = first; column <= strip; column++) factor_tile(factoring, strip, column);
        worker_wait(worker);
        for (int task; (task = worker_claim(worker, strips - end)) >= 0;)
            for (int column = first; column < end; column++) factor_tile(factoring, end + task, column);
        worker_wait(worker);
    }
    for (int strip; (strip = worker_claim(worker, strips)) >= 0;) turn_strip(factoring, strip);
}

Feedback *feedback_new(Arena *arena, Team *team, const Hessian *hessian) {
    const int columns = hessian->columns, padded = round_up(columns, FEEDBACK_GROUP);
    Feedback *feedback = NEW(arena, Feedback, columns, padded, NEW_ARRAY(arena, int, padded),
                             .importance = NEW_ARRAY(arena, float, padded));
    double mean = 0, inputs = hessian->inputs;
    for (int column = 0; column < columns; column++) mean += (double)hessian->squares[column] / columns;
    bool is_telling = mean > LEAST_SQUARES && isfinite(mean);
    feedback->unit = is_telling ? mean / inputs : 1;

    Arena scratch = {0};
    float *diagonal = NEW_ARRAY(&scratch, float, padded);
    for (int column = 0; column < columns; column++)
        diagonal[column] =
            is_telling ? (hessian->squares[column] / feedback->unit + PRIOR_INPUTS) / (inputs + PRIOR_INPUTS) : 1;
    order_columns(&scratch, feedback, diagonal);
    for (int place = 0; place < padded; place++) feedback->importance[place] = diagonal[feedback->order[place]];

    if (is_telling) {
        float trust = trust_in(hessian);
        Factoring factoring = {hessian, feedback, trust, trust / feedback->unit / (inputs + PRIOR_INPUTS),
                               NEW_ARRAY(&scratch, float, padded)};
        feedback->factor = tiles_new(arena, triangle_strip(padded / TILE));
        team_run(team, factor, &factoring);
        for (int place = 0; place < padded; place++)
            if (feedback->order[place] < columns)
                feedback->importance[place] = factoring.roots[place] * factoring.roots[place];
    }
    arena_free(&scratch);
    return feedback;
}
