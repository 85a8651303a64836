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

// Kernels want groups that are adjacent, of one size, and whole chunks. So the columns are sorted by group, each group
// is padded to chunks, and one that is larger than others is cut into several with the same scale.
static void sort_groups(Arena *arena, Weight *weight, const int32_t *group_of) {
    int *sizes = NEW_ARRAY(arena, int, weight->groups), last = weight->groups - 1, piece = 0, columns = 0;
    int size = weight->quantization.group ? weight->quantization.group : weight->columns;
    for (int column = 0; column < weight->columns; column++) sizes[group_of ? group_of[column] : column / size]++;
    while (!sizes[last]) last--;
    int *next = NEW_ARRAY(arena, int, weight->groups); // the packed column that a group's next one takes
    for (int group = 0; group <= last; group++) {
        next[group] = columns;
        columns += round_up(sizes[group], CHUNK_COLUMNS);
        if (group < last) piece = common_divisor(piece, round_up(sizes[group], CHUNK_COLUMNS));
    }
    Layout *layout = &weight->layout;
    layout->columns = round_up(columns, COLUMN_UNIT);
    layout->group = max_of(piece ? piece : layout->columns, CHUNK_COLUMNS);

    int headers = divide_up(layout->columns, layout->group);
    int32_t *column_order = NEW_ARRAY(arena, int32_t, layout->columns),
            *group_order = NEW_ARRAY(arena, int32_t, headers);
    memset(column_order, -1, layout->columns * sizeof *column_order);
    memset(group_order, -1, headers * sizeof *group_order);
    for (int column = 0; column < weight->columns; column++) {
        int group = group_of ? group_of[column] : column / size, place = next[group]++;
        column_order[place] = column;
        group_order[place / layout->group] = group;
    }
    weight->column_order = unless_in_order(column_order, layout->columns, weight->columns);
    weight->group_order = unless_in_order(group_order, headers, weight->groups);
}

void weight_lay_out(Arena *arena, Weight *weight, Format scale_format, bool zeros, const int32_t *group_of) {
    Quantization quantization = weight->quantization;
    weight->layout = (Layout){(Format)weight->dtype, .columns = round_up(weight->columns, COLUMN_UNIT)};
    if (!format_is_quantized(quantization.format)) return;
    weight->groups = quantization.group ? divide_up(weight->columns, quantization.group) : 1;
    weight->layout = (Layout){quantization.format, weight->layout.columns,
                              weight->groups > 1 ? quantization.group : weight->layout.columns, scale_format, zeros};
    if (group_of || weight->layout.group % CHUNK_COLUMNS) sort_groups(arena, weight, group_of);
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
           a.zeros == b.zeros;
}

static bool same_order(StoredOrder a, StoredOrder b) {
    return a.transposed == b.transposed && a.parts == b.parts && a.period == b.period &&
           memcmp(a.runs, b.runs, sizeof a.runs) == 0;
}

bool weight_same_rows(const Weight *a, const Weight *b) {
    return a->columns == b->columns && same_order(a->order, b->order) && weight_same_layout(a, b) &&
           a->members.count == b->members.count && a->members.row_stride == b->members.row_stride &&
           a->quantization.block_rows == b->quantization.block_rows && a->groups == b->groups &&
           text_equal(a->storage, b->storage);
}

uint64_t weight_hash(const Weight *weight) {
    return XXH3_64bits(weight->storage, strlen(weight->storage));
}

static bool stage_alike(const Weight *a, const Weight *b) {
    if (!weight_same_layout(a, b) || a->rounding != b->rounding || a->input_scale != b->input_scale) return false;
    if (!a->column_order || !b->column_order) return a->column_order == b->column_order;
    return memcmp(a->column_order, b->column_order, a->layout.columns * sizeof *a->column_order) == 0;
}

bool weight_can_merge(const Weight *a, const Weight *b) {
    if (a->members.count != b->members.count || a->members.first != b->members.first || a->columns != b->columns)
        return false;
    for (int i = 0; i < max_of(a->members.count, 1); i++)
        if (!stage_alike(weight_member(a, i), weight_member(b, i))) return false;
    return true;
}

const char *weight_format_name(Arena *arena, const Weight *weight) {
    return weight->layout.group ? quantization_name(arena, weight->quantization)
                                : dtype_name((DType)weight->layout.format);
}
