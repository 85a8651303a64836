#include "compiler/quantize/rounding.h"

#include <assert.h>

#include "compiler/quantize/tiles.h"
#include "compiler/weights/scale_search.h"
#include "runtime/base/numbers.h"

enum {
    GROUP = FEEDBACK_GROUP,
    TASK_STRIPS = 4, // of rows, which share one reading of the factor
};

_Static_assert(GROUP == (int)MOST_FEEDBACK_COLUMNS && GROUP % TILE == 0, "a group is one search and whole tiles");

typedef struct Job {
    const Feedback *feedback;
    Codebook codebook;
    const float *weights;
    int rows;
    const CodeRow *to;
    float *rounded;
    double *losses;             // [rows]
    int superblocks;            // of a row; 0 if the format has none
    ScaleBits *superblock_bits; // [rows][superblocks]
} Job;

// One group of columns, at some place in the order of rounding.
typedef struct Block {
    int place, count; // less than GROUP if the rest is padding
    const int *columns;
    float feedback[GROUP][GROUP]; // M's block on the diagonal
} Block;

static void search_superblocks(const Job *job, int row) {
    const int columns = job->feedback->columns, size = job->codebook.layout.superblock;
    for (int i = 0; i < job->superblocks; i++) {
        ScaleBits bits = search_superblock(&job->codebook, job->weights + (size_t)row * columns + i * size,
                                           min_of(size, columns - i * size));
        job->superblock_bits[(size_t)row * job->superblocks + i] = bits;
        if (job->to) job->to[row].superblock_scales[i] = bits.scale;
        if (job->to && job->codebook.layout.offsets) job->to[row].superblock_offsets[i] = bits.offset;
    }
}

static void prepare_block(const Feedback *feedback, int place, Block *block) {
    block->place = place, block->columns = feedback->order + place;
    block->count = min_of(GROUP, feedback->columns - block->columns[0] / GROUP * GROUP);
    for (int j = 0; feedback->factor && j < GROUP; j++)
        for (int k = 0; k < j; k++) block->feedback[j][k] = feedback->factor[triangle_index(place + j, place + k)];
}

// How far the group's weights should move to make up for the errors so far, in each of a strip's rows.
static void find_shifts(const Feedback *feedback, const Block *block, const float *errors, float shifts[GROUP][TILE]) {
    memset(shifts, 0, GROUP * sizeof *shifts);
    if (!feedback->factor) return;
    for (int j = 0; j < GROUP; j += TILE)
        tile_add_product(shifts[j], 1, feedback->factor + triangle_strip((block->place + j) / TILE), errors,
                         block->place);
    for (int j = 1; j < GROUP; j++) {
        float shift[TILE];
        memcpy(shift, shifts[j], sizeof shift);
        for (int k = 0; k < j; k++)
            for (int i = 0; i < TILE; i++) shift[i] -= block->feedback[j][k] * shifts[k][i];
        memcpy(shifts[j], shift, sizeof shift);
    }
}

// `shifts` and `errors` are the row's lane of the group's part of a strip.
static void round_group(const Job *job, const Block *block, int row, const float *shifts, float *errors) {
    const Feedback *feedback = job->feedback;
    const Layout *layout = &job->codebook.layout;
    const size_t start = (size_t)row * feedback->columns;
    float values[GROUP];
    uint8_t codes[GROUP];
    for (int j = 0; j < block->count; j++) values[j] = job->weights[start + block->columns[j]] + shifts[j * TILE];
    ScaleBits superblock = {0};
    if (job->superblocks)
        superblock = job->superblock_bits[(size_t)row * job->superblocks + block->columns[0] / layout->superblock];
    ScaleGroup group = {values, block->count, feedback->importance + block->place,
                        feedback->factor ? block->feedback : NULL};
    GroupFit fit = search_group(&job->codebook, superblock, &group, codes);
    job->losses[row] += fit.loss;
    for (int j = 0; j < GROUP; j++) errors[j * TILE] = 0;
    for (int j = 0; j < block->count; j++) {
        float rounded = scaled_code(*layout, fit.scaling, codes[j]);
        errors[j * TILE] = job->weights[start + block->columns[j]] - rounded;
        if (job->rounded) job->rounded[start + block->columns[j]] = rounded;
        if (job->to) job->to[row].codes[block->columns[j]] = codes[j];
    }
    if (job->to) job->to[row].scales[block->columns[0] / GROUP] = fit.bits.scale;
    if (job->to && layout->offsets) job->to[row].offsets[block->columns[0] / GROUP] = fit.bits.offset;
}

// `errors` has a strip for each TILE rows, by place.
static void round_some_rows(const Job *job, int first, int end, float *errors) {
    const Feedback *feedback = job->feedback;
    for (int row = first; row < end; row++) search_superblocks(job, row);
    Block block;
    for (int place = 0; place < feedback->padded; place += GROUP) {
        prepare_block(feedback, place, &block);
        for (int row = first; row < end; row += TILE) {
            float *strip = errors + (size_t)(row - first) * feedback->padded, shifts[GROUP][TILE];
            find_shifts(feedback, &block, strip, shifts);
            for (int i = 0; i < min_of(TILE, end - row); i++)
                round_group(job, &block, row + i, (float *)shifts + i, strip + place * TILE + i);
        }
    }
}

static void round_tasks(Worker *worker, void *context) {
    const Job *job = context;
    const int task_rows = TILE * min_of(TASK_STRIPS, divide_up(job->rows, 4 * TILE * worker->count));
    Arena scratch = {0};
    float *errors = NULL;
    for (int task; (task = worker_claim(worker, divide_up(job->rows, task_rows))) >= 0;) {
        if (!errors) errors = tiles_new(&scratch, (size_t)task_rows * job->feedback->padded);
        round_some_rows(job, task * task_rows, min_of((task + 1) * task_rows, job->rows), errors);
    }
    arena_free(&scratch);
}

double round_rows(Team *team, const Feedback *feedback, Quantization quantization, const float *weights, int rows,
                  const CodeRow *to, float *rounded) {
    assert(quantization.group == GROUP && quantization.format != E4M3 && quantization.scale_format != E8M0);
    if (!rows) return 0;
    Arena scratch = {0};
    Layout layout = quantization_layout(quantization, feedback->columns, false);
    int superblocks = layout.superblock ? divide_up(feedback->columns, layout.superblock) : 0;
    Job job = {feedback,
               codebook_of(layout),
               weights,
               rows,
               to,
               rounded,
               NEW_ARRAY(&scratch, double, rows),
               superblocks,
               NEW_ARRAY(&scratch, ScaleBits, (size_t)rows * superblocks)};
    team_run(team, round_tasks, &job);
    double loss = 0;
    for (int row = 0; row < rows; row++) loss += job.losses[row];
    arena_free(&scratch);
    return loss * feedback->unit;
}
