#include "compiler/weights/weight.h"

#include <xxhash.h>

#include "compiler/base/text.h"
#include "runtime/base/numbers.h"

static int common_divisor(int a, int b) {
    return b ? common_divisor(b, a % b) : a;
}

static const int32_t *unless_in_order(const int32_t *order, int count, int sources) {
    for (int i = 0; i < count; i++)
        if (order[i] != (i < sources ? i : -1)) return order;
    return NULL;
}

int weight_group_of_column(const Weight *weight, int column) {
    column += weight->first_column;
    return weight->group_of ? weight->group_of[column] : weight->groups > 1 ? column / weight->quantization.group : 0;
}

static bool same_groups(const Weight *a, const Weight *b) {
    return a->group_of == b->group_of && a->quantization.group == b->quantization.group;
}

// Groups are padded to a multiple of this. FP8 products take a whole chunk at once.
static int group_unit(const Weight *weight) {
    const Quantization *quantization = &weight->quantization;
    bool is_small = quantization->group && quantization->group <= LEAST_GROUP && quantization->format != E4M3;
    return is_small ? LEAST_GROUP : CHUNK_COLUMNS;
}

// The packed column at which each group starts, and then the end of the last.
static int *group_starts(Arena *arena, const Weight *weight) {
    int *starts = NEW_ARRAY(arena, int, weight->groups + 1);
    for (int column = 0; column < weight->columns; column++) starts[weight_group_of_column(weight, column) + 1]++;
    for (int group = 1; group <= weight->groups; group++) {
        starts[group] = starts[group - 1] + round_up(starts[group], group_unit(weight));
        if (weight->quantization.superblock && group % weight_superblock_groups(weight) == 0)
            starts[group] = round_up(starts[group], COLUMN_UNIT);
    }
    return starts;
}

static void place_columns(Arena *arena, Weight *weight) {
    int *next = group_starts(arena, weight), packed = weight->layout.columns;
    int32_t *order = NEW_ARRAY(arena, int32_t, packed);
    memset(order, -1, packed * sizeof *order);
    for (int column = 0; column < weight->columns; column++)
        order[next[weight_group_of_column(weight, column)]++] = column;
    weight->column_order = unless_in_order(order, packed, weight->columns);
}

// Kernels want groups that are adjacent, of one size, and whole or half chunks. So the columns are sorted by group,
// each group is padded, and one that is larger than others is cut into several with the same scale. Superblocks are
// padded to units, and cut in the same way.
void weight_sort_groups(Arena *arena, Weight *weights, int count) {
    const bool has_superblocks = weights->quantization.superblock;
    int columns = COLUMN_UNIT, piece = 0, step = has_superblocks ? weight_superblock_groups(weights) : 1;
    for (Weight *weight = weights; weight < weights + count; weight++) {
        if (weight > weights && same_groups(weight, weight - 1)) continue;
        const int *starts = group_starts(arena, weight), groups = weight->groups;
        int end = starts[weight_used_groups(weight).end];
        for (int group = 0; group < groups && starts[group] < end; group += step)
            piece = common_divisor(piece, starts[group]);
        columns = max_of(columns, round_up(end, COLUMN_UNIT));
    }
    piece = !piece ? columns : piece % CHUNK_COLUMNS ? LEAST_GROUP : piece;
    for (Weight *weight = weights; weight < weights + count; weight++) {
        weight->layout.columns = columns;
        *(has_superblocks ? &weight->layout.superblock : &weight->layout.group) = piece;
        if (weight == weights || !same_groups(weight, weight - 1)) place_columns(arena, weight);
        else weight->column_order = weight[-1].column_order;
    }
}

void weight_lay_out(Arena *arena, Weight *weight, bool zeros, const int32_t *group_of) {
    Quantization quantization = weight->quantization;
    weight->stored_columns = weight->columns;
    weight->group_of = group_of;
    weight->layout = (Layout){(Format)weight->dtype, .columns = round_up(weight->columns, COLUMN_UNIT)};
    if (!format_is_quantized(quantization.format)) return;
    weight->groups = quantization.group ? divide_up(weight->columns, quantization.group) : 1;
    weight->layout = quantization_layout(quantization, weight->columns, zeros);
    if (group_of || weight->layout.group % group_unit(weight)) weight_sort_groups(arena, weight, 1);
}

IndexRange weight_used_groups(const Weight *weight) {
    if (weight->group_of) return (IndexRange){0, weight->groups};
    int unit = weight->quantization.superblock ? weight_superblock_groups(weight) : 1;
    int first = weight_group_of_column(weight, 0), last = weight_group_of_column(weight, weight->columns - 1);
    return (IndexRange){first / unit * unit, min_of(round_up(last + 1, unit), weight->groups)};
}

// An adapter is merged into whole rows, whose lengths DoRA needs. A scale is found from all of its group.
IndexRange weight_needed_columns(const Weight *weight) {
    bool quantizes = format_is_quantized(weight->layout.format) && !weight->codes;
    if (weight->merged || (quantizes && weight->groups == 1)) return (IndexRange){0, weight->stored_columns};
    if (!quantizes) return (IndexRange){weight->first_column, weight->first_column + weight->columns};
    IndexRange groups = weight_used_groups(weight);
    int size = weight->quantization.group;
    return (IndexRange){groups.begin * size, min_of(groups.end * size, weight->stored_columns)};
}

Shard weight_shard(const Weight *weight, int row) {
    if (!weight->shards.count) return (Shard){weight->tensor, 0};
    int low = 0;
    for (int high = weight->shards.count; high - low > 1;) {
        int middle = (low + high) / 2;
        *(weight->shards.items[middle].first_row <= row ? &low : &high) = middle;
    }
    return weight->shards.items[low];
}

bool weight_same_layout(const Weight *first, const Weight *second) {
    Layout a = first->layout, b = second->layout;
    return a.format == b.format && a.columns == b.columns && a.group == b.group && a.scale_format == b.scale_format &&
           a.zeros == b.zeros && a.offsets == b.offsets && a.superblock == b.superblock &&
           a.superblock_format == b.superblock_format && a.table.low == b.table.low && a.table.high == b.table.high;
}

static bool same_order(StoredOrder a, StoredOrder b) {
    return a.transposed == b.transposed && a.parts == b.parts && a.period == b.period &&
           memcmp(a.runs, b.runs, sizeof a.runs) == 0;
}

static bool same_part(const Weight *a, const Weight *b) {
    return a->columns == b->columns && a->first_column == b->first_column && a->members.count == b->members.count &&
           a->members.first == b->members.first;
}

bool weight_same_rows(const Weight *a, const Weight *b) {
    return same_part(a, b) && same_order(a->order, b->order) && weight_same_layout(a, b) &&
           a->members.row_stride == b->members.row_stride && a->members.backwards_row == b->members.backwards_row &&
           a->quantization.block_rows == b->quantization.block_rows && a->groups == b->groups &&
           text_equal(a->storage, b->storage);
}

uint64_t weight_hash(const Weight *weight) {
    return XXH3_64bits_withSeed(weight->storage, strlen(weight->storage),
                                (uint64_t)weight->members.first << 32 | weight->first_column);
}

static bool stage_alike(const Weight *a, const Weight *b) {
    if (!weight_same_layout(a, b) || a->rounding != b->rounding || a->input_scale != b->input_scale) return false;
    if (!a->column_order || !b->column_order) return a->column_order == b->column_order;
    return memcmp(a->column_order, b->column_order, a->layout.columns * sizeof *a->column_order) == 0;
}

bool weight_can_merge(const Weight *a, const Weight *b) {
    if (!same_part(a, b)) return false;
    for (int i = 0; i < max_of(a->members.count, 1); i++)
        if (!stage_alike(weight_member(a, i), weight_member(b, i))) return false;
    return true;
}

const char *weight_format_name(Arena *arena, const Weight *weight) {
    return weight->layout.group ? quantization_name(arena, weight->quantization)
                                : dtype_name((DType)weight->layout.format);
}
