#include "compiler/weights/members.h"

#include "compiler/base/text.h"
#include "compiler/weights/prequantized.h"

static WeightRequest request_for_expert(Arena *arena, const ExpertRequest *request, int part, int expert) {
    WeightRequest own = request->stack;
    const char *dot = strrchr(own.module, '.');
    own.known_as = own.module;
    own.module = arena_format(arena, "%.*s%d.%s", dot ? (int)(dot + 1 - own.module) : 0, own.module, expert,
                              request->parts.items[part]);
    own.rows /= request->parts.count;
    own.order = (StoredOrder){0};
    own.experts = 0;
    return own;
}

static void require_alike(Arena *arena, Location location, const Weight *first, const Weight *other) {
    if (weight_same_layout(first, other) && first->rounding == other->rounding) return;
    const char *format = weight_format_name(arena, first), *other_format = weight_format_name(arena, other);
    fatal_at(location, "'%s' is %s and '%s' is %s%s, but a projection needs one format for all of a layer's experts",
             first->tensor->name, format, other->tensor->name, other_format,
             text_equal(format, other_format) ? " with other groups, scales or zero points" : "");
}

Weight *members_open_experts(WeightReader *reader, const ExpertRequest *request, int part) {
    Checkpoint *checkpoint = weight_reader_checkpoint(reader);
    Arena *arena = checkpoint->arena;
    WeightRequest stack = request->stack;
    bool stacked = prequantized_has_stack(checkpoint, stack.module);
    int opened = checkpoint->synthetic ? 1 : stack.experts;
    const Weight **own = NEW_ARRAY(arena, const Weight *, opened);
    for (stack.expert = 0; stack.expert < opened; stack.expert++)
        own[stack.expert] =
            weight_reader_open(reader, stacked ? stack : request_for_expert(arena, request, part, stack.expert));

    const Weight *model = own[0];
    Members members = {request->count, request->first, .own = checkpoint->synthetic ? NULL : own + request->first};
    for (int i = 0; members.own && i < members.count; i++) {
        require_alike(arena, stack.location, members.own[0], members.own[i]);
        if (!i || members.own[i]->column_order) model = members.own[i]; // so that it says whether any is reordered
    }
    Weight *weight = arena_copy(arena, model, sizeof *model);
    weight->module = stack.module;
    weight->storage = arena_format(arena, "%s, %d from %d", own[0]->storage, members.count, members.first);
    weight->lora.first_row = stacked ? 0 : part * weight->rows;
    weight->members = members;
    return weight;
}

const Weight *members_of_rows(Arena *arena, const Weight *whole, int heads) {
    Weight *weight = arena_copy(arena, whole, sizeof *whole);
    weight->members = (Members){heads, .row_stride = whole->rows / heads};
    return weight;
}

const Weight *members_backwards(const Checkpoint *checkpoint, const Weight *whole, int heads, int first, int rows) {
    Arena *arena = checkpoint->arena;
    bool inexact = whole->codes || whole->merged;
    Weight *weight =
        NEW(arena, Weight, whole->module, arena_format(arena, "%s, backwards from %d", whole->storage, first),
            .rows = whole->columns, .columns = rows, .order.transposed = true,
            .dtype = inexact && checkpoint->spec->precision.precise ? DTYPE_F32 : whole->dtype,
            .model_rows = whole->columns, .lora = whole->lora,
            .members = {heads, .row_stride = whole->rows / heads, .backwards = whole, first});
    weight_lay_out(arena, weight, false, NULL);
    return weight;
}
