#include "compiler/quantize/hessian.h"

#include <math.h>
#include <stdlib.h>

#include "compiler/quantize/tiles.h"
#include "runtime/base/numbers.h"

enum {
    BATCH = 256,     // inputs for each pass over the sums
    TASK_STRIPS = 8, // whose inputs stay in the second-level cache
};

// A few tokens, such as a text's first, have inputs that dwarf the rest, but the next norm shrinks their errors as
// much. So no input counts for more than so many of median squared length. Without that, other tokens lose 2.6 times as
// much in the layer of SmolLM2-135M where such inputs arise.
#define MOST_WEIGHT 32.0f

Hessian *hessian_new(Arena *arena, int columns) {
    int strips = divide_up(columns, TILE);
    return NEW(arena, Hessian, columns, .squares = NEW_ARRAY(arena, float, columns),
               .sums = tiles_new(arena, triangle_strip(strips)));
}

typedef struct Batch {
    Hessian *hessian;
    const float *inputs;
    int count;
    size_t stride;
    float lengths[BATCH]; // squared
    float *strips;        // [columns / TILE][count][TILE]
} Batch;

static int compare_floats(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

// What each input is multiplied by.
static void find_gains(const Batch *batch, float *gains) {
    for (int i = 0; i < batch->count; i++) gains[i] = batch->lengths[i];
    qsort(gains, batch->count, sizeof *gains, compare_floats);
    float limit = MOST_WEIGHT * gains[batch->count / 2];
    for (int i = 0; i < batch->count; i++)
        gains[i] = limit > 0 && batch->lengths[i] > limit ? sqrtf(limit / batch->lengths[i]) : 1;
}

static float *strip_of(const Batch *batch, int strip) {
    return batch->strips + (size_t)strip * batch->count * TILE;
}

static void gather_strip(const Batch *batch, const float *gains, int strip) {
    int first = strip * TILE, width = min_of(TILE, batch->hessian->columns - first);
    float *to = strip_of(batch, strip), squares[TILE] = {0};
    for (int i = 0; i < batch->count; i++, to += TILE) {
        const float *input = batch->inputs + i * batch->stride + first;
        for (int j = 0; j < TILE; j++) to[j] = j < width ? input[j] * gains[i] : 0;
        for (int j = 0; j < TILE; j++) squares[j] += to[j] * to[j];
    }
    for (int j = 0; j < width; j++) batch->hessian->squares[first + j] += squares[j];
}

static void add_batch(Worker *worker, void *context) {
    Batch *batch = context;
    Hessian *hessian = batch->hessian;
    int strips = divide_up(hessian->columns, TILE), tasks = divide_up(strips, TASK_STRIPS);
    for (int i; (i = worker_claim(worker, batch->count)) >= 0;)
        batch->lengths[i] =
            dot_product(batch->inputs + i * batch->stride, batch->inputs + i * batch->stride, hessian->columns);
    worker_wait(worker);
    float gains[BATCH];
    find_gains(batch, gains);
    for (int strip; (strip = worker_claim(worker, strips)) >= 0;) gather_strip(batch, gains, strip);
    worker_wait(worker);
    for (int task; (task = worker_claim(worker, tasks)) >= 0;) {
        int first = (task % 2 ? task / 2 : tasks - 1 - task / 2) * TASK_STRIPS; // long and short in turn
        int end = min_of(first + TASK_STRIPS, strips);
        for (int column = 0; column < end; column++)
            for (int row = max_of(first, column); row < end; row++)
                tile_add_product(hessian->sums + triangle_index(row * TILE, column * TILE), 1, strip_of(batch, column),
                                 strip_of(batch, row), batch->count);
    }
}

void hessian_add(Team *team, Hessian *hessian, const float *inputs, int count, size_t stride) {
    Arena scratch = {0};
    Batch batch = {hessian, inputs, .stride = stride,
                   .strips = tiles_new(&scratch, min_of(count, BATCH) * round_up(hessian->columns, TILE))};
    for (int batches = divide_up(count, BATCH); batches; batches--) {
        batch.count = count / batches; // all about equal, so that each has a telling median
        team_run(team, add_batch, &batch);
        batch.inputs += batch.count * stride, count -= batch.count, hessian->inputs += batch.count;
    }
    arena_free(&scratch);
}
