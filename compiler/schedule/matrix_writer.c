#include "compiler/schedule/matrix_writer.h"

#include <math.h>
#include <stdlib.h>

#include "compiler/base/progress.h"
#include "compiler/weights/panel.h"
#include "compiler/weights/quantize.h"
#include "runtime/base/cores.h"
#include "runtime/base/numbers.h"
#include "runtime/base/team.h"
#include "runtime/exec/lora/change.h"

enum { BATCH_BYTES = 8 << 20 }; // of panels that are filled before any is written
enum { LEAST_PANEL_BYTES = PANEL_ROWS * COLUMN_UNIT / 4 };

// One member of a grouped weight, as a weight of its own.
typedef struct MemberCopy {
    Weight weight;
    Change merged;
    Tensor rows; // of a head that is applied backwards; the bytes are owned
} MemberCopy;

struct MatrixWriter {
    Arena *arena;
    Team *team;
    int threads;
    Progress *progress; // may be NULL
    uint64_t written_bytes;

    const PackedSegment *segment;
    int first, count; // of the segment's panels, in this batch
    uint8_t *panels;
    size_t capacity_bytes;
    NonFinite *non_finite; // by panel of the batch

    const Weight *measured[2]; // by side of the segment
    WeightStats stats[2];
    void *workspace; // the first thread's

    MemberCopy members[2]; // by side of the segment
};

// Statistics

typedef struct BlockMaxima {
    const Weight *weight;
    WeightStats stats;
    int block_rows;
    float *largest; // [threads][blocks][groups], and then a row's for each thread
    int count;      // blocks times groups
} BlockMaxima;

static void measure_rows(Worker *worker, void *context) {
    const BlockMaxima *maxima = context;
    const Weight *weight = maxima->weight;
    float *blocks = maxima->largest + worker->index * maxima->count;
    float *of_row = maxima->largest + worker->count * maxima->count + worker->index * weight->groups;
    Share rows = worker_share(worker, panel_filled_rows(weight));
    IndexRange groups = weight_used_groups(weight);
    for (int row = rows.begin; row < rows.end; row++) {
        quantize_find_largest(weight, panel_read_row(weight, maxima->stats, row, worker->own), of_row);
        float *block = blocks + row / maxima->block_rows * weight->groups;
        for (int group = groups.begin; group < groups.end; group++) block[group] = fmaxf(block[group], of_row[group]);
    }
    worker_wait(worker);
    for (int i = maxima->count; worker->index == 0 && i < worker->count * maxima->count; i++)
        blocks[i % maxima->count] = fmaxf(blocks[i % maxima->count], blocks[i]);
}

// The greatest magnitude in each block of a weight, or NULL if its rows can be quantized one by one.
static float *measure_blocks(const MatrixWriter *writer, const Weight *weight, WeightStats stats) {
    int rows = panel_filled_rows(weight),
        block_rows = weight->quantization.block_rows ? weight->quantization.block_rows : rows;
    if (weight->codes || weight->layout.format != E4M3 || block_rows == 1) return NULL;
    int count = divide_up(rows, block_rows) * weight->groups;
    BlockMaxima maxima = {weight, stats, block_rows,
                          calloc((size_t)writer->threads * (count + weight->groups), sizeof(float)), count};
    if (!maxima.largest) fatal("out of memory");
    team_run(writer->team, measure_rows, &maxima);
    float *largest = arena_copy(writer->arena, maxima.largest, count * sizeof(float));
    free(maxima.largest);
    return largest;
}

static const float *find_column_gains(const MatrixWriter *writer, const Weight *weight) {
    const Change *change = weight->merged;
    if (!change || !change_has_gains(change) || change->module->kind != MODULE_EMBEDDING) return NULL;
    double *squares = NEW_ARRAY(writer->arena, double, weight->stored_columns);
    for (int row = 0; row < change->rows; row++) {
        const float *values = panel_read_row(weight, (WeightStats){0}, row, writer->workspace);
        for (int column = 0; column < weight->stored_columns; column++)
            squares[column] += (double)values[column] * values[column];
    }
    float *gains = NEW_ARRAY(writer->arena, float, weight->stored_columns);
    for (int column = 0; column < weight->stored_columns; column++)
        gains[column] = change_gain(change, column, squares[column]);
    return gains;
}

// The parts of one projection follow each other, and share one.
static WeightStats stats_of(const MatrixWriter *writer, const Weight *weight) {
    for (int side = 0; side < 2; side++)
        if (writer->measured[side] == weight) return writer->stats[side];
    WeightStats stats = {.column_gains = find_column_gains(writer, weight)};
    stats.block_largest = measure_blocks(writer, weight, stats);
    return stats;
}

// Panels

static void fill_panels(Worker *worker, void *context) {
    const MatrixWriter *writer = context;
    size_t stride = panel_bytes(writer->segment->weights[0]->layout);
    for (int i; (i = worker_claim(worker, writer->count)) >= 0;)
        writer->non_finite[i] =
            panel_fill(writer->segment, writer->first + i, writer->stats, writer->panels + i * stride, worker->own);
}

static void refuse_non_finite(const MatrixWriter *writer, NonFinite bad) {
    if (!bad.weight) return;
    if (writer->progress) progress_finish(writer->progress);
    bool transposed = bad.weight->order.transposed;
    Shard shard = weight_shard(bad.weight, bad.row);
    bad.row -= shard.first_row;
    fatal("tensor '%s' holds %g at [%d, %d]%s", shard.tensor->name, bad.value, transposed ? bad.column : bad.row,
          transposed ? bad.row : bad.column,
          bad.weight->merged ? " once the adapter is merged" : "; the checkpoint is damaged");
}

// After a batch. Only a table has shards, and its panels have its rows in order.
static void release(const MatrixWriter *writer, const Weight *weight) {
    if (weight->members.backwards) weight = weight->members.backwards;
    if (weight->codes) weight->codes->release(weight);
    else if (!weight->shards.count) checkpoint_release(weight->tensor);
    int first = writer->first * PANEL_ROWS, end = first + writer->count * PANEL_ROWS;
    FOR_EACH (shard, weight->shards)
        if (shard.first_row < end && shard.first_row + shard.tensor->shape.sizes[0] > first)
            checkpoint_release(shard.tensor);
}

static void write_segment(MatrixWriter *writer, const PackedSegment *segment, ByteSink *sink, void *context) {
    for (int side = 0; side < 2; side++) {
        writer->stats[side] = stats_of(writer, segment->weights[side]);
        writer->measured[side] = segment->weights[side];
    }
    size_t stride = panel_bytes(segment->weights[0]->layout);
    int panels = paired_pairs(segment->pairing, segment->width) / PANEL_PAIRS;
    writer->segment = segment;
    for (writer->first = 0; writer->first < panels; writer->first += writer->count) {
        writer->count = min_of(writer->capacity_bytes / stride, panels - writer->first);
        team_run(writer->team, fill_panels, writer);
        for (int i = 0; i < writer->count; i++) refuse_non_finite(writer, writer->non_finite[i]);
        sink(context, writer->panels, writer->count * stride);
        for (int side = 0; side < 2; side++) release(writer, segment->weights[side]);
        writer->written_bytes += writer->count * stride;
        if (writer->progress) progress_update(writer->progress, writer->written_bytes);
    }
}

// Members

// Copies a head's rows as floats, from where they are then read transposed.
static void copy_head(MatrixWriter *writer, MemberCopy *copy, int head) {
    const Weight *weight = &copy->weight, *whole = weight->members.backwards;
    size_t row_bytes = (size_t)whole->columns * dtype_bytes(weight->dtype);
    uint8_t *bytes = realloc((void *)copy->rows.bytes, weight->columns * row_bytes);
    if (!bytes) fatal("out of memory");
    copy->rows = (Tensor){whole->tensor->name, .bytes = bytes};
    for (int i = 0; i < weight->columns; i++) {
        int row = (weight->members.first + head) * weight->members.row_stride + weight->members.backwards_row + i;
        const float *values = panel_read_row(whole, (WeightStats){0}, row, writer->workspace);
        for (int column = 0; column < whole->columns; column++)
            if (!isfinite(values[column])) refuse_non_finite(writer, (NonFinite){whole, row, column, values[column]});
        dtype_write_many(weight->dtype, values, whole->columns, bytes + i * row_bytes);
    }
    copy->weight.tensor = &copy->rows;
}

Weight matrix_expert(const Weight *weight, int member, Change *merged) {
    Weight expert = *weight->members.own[member];
    expert.layout = weight->layout;
    if (!weight->merged) return expert;
    *merged = change_of_rows(change_of_expert(*weight->merged, weight->members.first + member), weight->lora.first_row,
                             weight->rows);
    expert.merged = merged;
    return expert;
}

static PackedSegment segment_of_member(MatrixWriter *writer, PackedSegment segment, int member) {
    const Weight *first_side = segment.weights[0];
    for (int side = 0; side < 2; side++) {
        const Weight *weight = segment.weights[side];
        const Members *members = &weight->members;
        if (!members->own && !members->backwards) {
            segment.first_rows[side] += (members->first + member) * members->row_stride;
            continue;
        }
        writer->measured[0] = writer->measured[1] = NULL;
        if (side && weight == first_side) {
            segment.weights[1] = segment.weights[0];
            continue;
        }
        MemberCopy *copy = &writer->members[side];
        copy->weight = members->own ? matrix_expert(weight, member, &copy->merged) : *weight;
        if (members->backwards) copy_head(writer, copy, member);
        segment.weights[side] = &copy->weight;
    }
    return segment;
}

void matrix_writer_write(MatrixWriter *writer, const Matrix *matrix, ByteSink *sink, void *context) {
    for (int member = 0; member < matrix->members; member++) {
        FOR_EACH (segment, matrix->segments) {
            PackedSegment own = segment_of_member(writer, segment, member);
            write_segment(writer, &own, sink, context);
        }
    }
}

static bool is_quantized_here(const Matrix *matrix) {
    FOR_EACH (segment, matrix->segments)
        if (format_is_quantized(matrix->plan.layout.format) && !segment.weights[0]->codes) return true;
    return false;
}

// A backwards weight's rows are the columns that it is read from.
static int widest_row(const Weight *weight) {
    return max_of(weight->stored_columns, weight->members.backwards ? weight->rows : 0);
}

MatrixWriter *matrix_writer_open(const WeightStore *store, Arena *arena) {
    int threads = cores_available(), columns = 0;
    MatrixWriter *writer = NEW(arena, MatrixWriter, arena, .threads = threads, .capacity_bytes = BATCH_BYTES);
    FOR_EACH (matrix, store->matrices) {
        FOR_EACH (segment, matrix->segments)
            for (int side = 0; side < 2; side++) columns = max_of(columns, widest_row(segment.weights[side]));
        writer->capacity_bytes = max_of(writer->capacity_bytes, min_of(threads, matrix->plan.rows / PANEL_ROWS) *
                                                                    panel_bytes(matrix->plan.layout));
    }
    writer->panels = arena_alloc(arena, min_of(writer->capacity_bytes, store->matrix_bytes));
    writer->non_finite = NEW_ARRAY(arena, NonFinite, writer->capacity_bytes / LEAST_PANEL_BYTES);
    Error error;
    writer->workspace = arena_alloc(arena, threads * panel_workspace_bytes(columns));
    writer->team = team_start(threads, NULL, writer->workspace, panel_workspace_bytes(columns), &error);
    if (!writer->team) fatal("%s", error.message);
    return writer;
}

void matrix_writer_close(MatrixWriter *writer) {
    team_stop(writer->team);
    for (int side = 0; side < 2; side++) free((void *)writer->members[side].rows.bytes);
}

void matrices_write(const WeightStore *store, Arena *arena, ByteSink *sink, void *context) {
    MatrixWriter *writer = matrix_writer_open(store, arena);
    Progress progress;
    FOR_EACH (matrix, store->matrices)
        if (is_quantized_here(matrix)) writer->progress = &progress;
    if (writer->progress) progress_start(&progress, "quantizing", "the weights", 0, store->matrix_bytes);
    FOR_EACH (matrix, store->matrices) {
        static const char zeros[MATRIX_ALIGNMENT];
        matrix_writer_write(writer, matrix, sink, context);
        sink(context, zeros, -writer->written_bytes % MATRIX_ALIGNMENT);
        writer->written_bytes = round_up(writer->written_bytes, MATRIX_ALIGNMENT);
        if (writer->progress) progress_update(&progress, writer->written_bytes);
    }
    if (writer->progress) progress_finish(&progress);
    matrix_writer_close(writer);
}
