#include "compiler/weights/part.h"

#include "runtime/base/numbers.h"

int weight_column_unit(const Weight *weight) {
    int superblock = weight->quantization.superblock;
    if (superblock && superblock < weight->stored_columns) return superblock;
    return weight->groups > 1 && !weight->group_of ? weight->quantization.group : 1;
}

static Weight cut_columns(Weight weight, int first, int count) {
    // A backwards head's columns are rows of the matrix that it comes from.
    if (weight.members.backwards) weight.members.backwards_row += first, weight.stored_columns = count;
    else weight.first_column += first;
    weight.columns = count;
    weight.layout.columns = round_up(count, COLUMN_UNIT);
    return weight;
}

// The weight that stands for all says whether any of them is reordered.
static void take_order_of_members(Weight *weight) {
    weight->column_order = NULL;
    for (int i = 0; i < weight->members.count && !weight->column_order; i++)
        weight->column_order = weight->members.own[i]->column_order;
}

const Weight *weight_of_columns(Arena *arena, const Weight *whole, int first, int count) {
    if (count == whole->columns) return whole;
    Weight *part = NEW(arena, Weight, 0);
    *part = cut_columns(*whole, first, count);
    bool has_codes = format_is_quantized(part->layout.format);
    if (!whole->members.own) {
        if (has_codes) weight_sort_groups(arena, part, 1);
        return part;
    }
    Weight *experts = NEW_ARRAY(arena, Weight, whole->members.count);
    part->members.own = NEW_ARRAY(arena, const Weight *, whole->members.count);
    for (int i = 0; i < whole->members.count; i++) {
        experts[i] = cut_columns(*whole->members.own[i], first, count);
        part->members.own[i] = &experts[i];
    }
    if (!has_codes) return part;
    weight_sort_groups(arena, experts, whole->members.count);
    part->layout = experts->layout;
    take_order_of_members(part);
    return part;
}

const Weight *weight_of_members(Arena *arena, const Weight *whole, int first, int count) {
    if (count == whole->members.count) return whole;
    Weight *part = arena_copy(arena, whole, sizeof *whole);
    part->members.first += first;
    part->members.count = count;
    if (!part->members.own) return part;
    part->members.own += first;
    take_order_of_members(part);
    return part;
}
