#include "compiler/weights/part.h"

#include <math.h>

#include "compiler/weights/members.h"
#include "compiler/weights/panel.h"
#include "runtime/exec/lora/base_rows.h"
#include "tests/unit/check.h"

enum { ROWS = PANEL_ROWS, COLUMNS = 232, GROUP = 64, EXPERTS = 3 };

static Arena arena;

static Weight *new_weight(DType dtype, Quantization quantization, bool transposed, const int32_t *group_of) {
    float values[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) values[i] = sinf((float)i) * (float)(1 + i % 37);
    uint8_t *bytes = arena_alloc(&arena, sizeof values);
    dtype_write_many(dtype, values, ROWS * COLUMNS, bytes);
    Weight *weight = NEW(&arena, Weight, "w", "w.weight", ROWS, COLUMNS, .order.transposed = transposed, .dtype = dtype,
                         NEW(&arena, Tensor, .bytes = bytes), .quantization = quantization);
    Format format = quantization.format;
    weight_lay_out(&arena, weight, format == E4M3 ? F32 : format == E2M1 ? E8M0 : BF16, false, group_of);
    return weight;
}

// As [ROWS][columns], after packing.
static const float *packed_values(const Weight *weight) {
    uint8_t *panel = arena_alloc(&arena, panel_bytes(weight->layout));
    PackedSegment segment = {PAIRING_NONE, ROWS, .weights = {weight, weight}};
    void *workspace = arena_alloc(&arena, panel_workspace_bytes(COLUMNS));
    assert_null(panel_fill(&segment, 0, (WeightStats[2]){0}, panel, workspace).weight);
    BaseMatrix base = {panel, weight->layout, weight->column_order, .width = weight->columns};
    float *values = NEW_ARRAY(&arena, float, (ROWS * weight->columns) + 2 * weight->layout.columns);
    for (int row = 0; row < ROWS; row++) base_read_row(&base, row, values + row * weight->columns);
    return values;
}

static void assert_columns_of(const Weight *whole, const Weight *part, int first) {
    const float *all = packed_values(whole), *some = packed_values(part);
    for (int row = 0; row < ROWS; row++)
        assert_memory_equal(some + row * part->columns, all + row * COLUMNS + first, part->columns * sizeof(float));
}

TEST(any_cut_keeps_the_values) {
    static const Quantization formats[] = {{0},          {INT4, 1, 32}, {INT4, 1, 20}, {INT8, 1, 128},
                                           {INT8, 1, 0}, {E4M3, 1, 0},  {E4M3, 1, 64}, {E2M1, 1, 32}};
    static const int cuts[][2] = {{0, 128}, {128, 104}, {160, 32}, {37, 101}, {231, 1}};
    for (size_t i = 0; i < 3 * COUNT_OF(formats); i++) {
        const Weight *whole =
            new_weight((DType[]){DTYPE_F32, DTYPE_F16, DTYPE_BF16}[i % 3], formats[i / 3], i % 2, NULL);
        for (size_t cut = 0; cut < COUNT_OF(cuts); cut++)
            assert_columns_of(whole, weight_of_columns(&arena, whole, cuts[cut][0], cuts[cut][1]), cuts[cut][0]);
        assert_columns_of(whole, weight_of_columns(&arena, weight_of_columns(&arena, whole, 64, 150), 9, 70), 73);
    }
}

TEST(a_cut_between_groups_needs_no_order_and_reads_no_more) {
    const Weight *whole = new_weight(DTYPE_BF16, (Quantization){INT4, 1, GROUP}, false, NULL);
    assert_int_equal(weight_column_unit(whole), GROUP);
    const Weight *part = weight_of_columns(&arena, whole, GROUP, 2 * GROUP);
    assert_null(part->column_order);
    assert_int_equal(2 * panel_bytes(part->layout), panel_bytes(whole->layout));
    assert_int_equal(weight_needed_columns(part).begin, GROUP);
    assert_int_equal(weight_needed_columns(part).end, 3 * GROUP);
}

// The first has its groups in order, and each other has an order of its own.
static const Weight *new_experts(void) {
    const Weight **own = NEW_ARRAY(&arena, const Weight *, EXPERTS);
    for (int expert = 0; expert < EXPERTS; expert++) {
        int32_t *group_of = NEW_ARRAY(&arena, int32_t, COLUMNS);
        for (int column = 0; column < COLUMNS; column++) group_of[column] = column * (2 * expert + 1) % COLUMNS / GROUP;
        own[expert] = new_weight(DTYPE_BF16, (Quantization){INT4, 1, GROUP}, false, expert ? group_of : NULL);
    }
    Weight *weight = arena_copy(&arena, own[EXPERTS - 1], sizeof *weight);
    weight->members = (Members){EXPERTS, .own = own};
    return weight;
}

TEST(experts_with_their_own_orders_get_one_layout) {
    enum { FIRST = 116, COUNT = COLUMNS - FIRST };
    const Weight *whole = new_experts(), *part = weight_of_columns(&arena, whole, FIRST, COUNT);
    assert_int_equal(weight_column_unit(whole), 1);
    assert_non_null(part->column_order);
    for (int expert = 0; expert < EXPERTS; expert++) {
        const Weight *own = weight_member(part, expert);
        assert_true(weight_same_layout(own, part));
        int uses[COUNT] = {0};
        for (int place = 0; place < part->layout.columns; place++) {
            int column = own->column_order[place];
            if (column < 0) continue;
            uses[column]++;
            int header = place / part->layout.group;
            assert_int_equal(own->group_order ? own->group_order[header] : header,
                             (FIRST + column) * (2 * expert + 1) % COLUMNS / GROUP);
        }
        for (int column = 0; column < COUNT; column++) assert_int_equal(uses[column], 1);
    }
    assert_null(weight_of_members(&arena, whole, 0, 1)->column_order);
}

TEST(parts_are_the_same_if_they_have_the_same_columns_and_members) {
    const Weight *plain = new_weight(DTYPE_BF16, (Quantization){0}, false, NULL);
    const Weight *wholes[] = {members_of_rows(&arena, plain, 4),
                              members_backwards(&(Checkpoint){.arena = &arena}, plain, 4, 0, ROWS / 4)};
    for (size_t i = 0; i < COUNT_OF(wholes); i++) {
        const Weight *members = weight_of_members(&arena, wholes[i], 1, 2);
        const Weight *part = weight_of_columns(&arena, members, 4, 4);
        const Weight *again = weight_of_members(&arena, weight_of_columns(&arena, wholes[i], 4, 4), 1, 2);
        assert_true(weight_same_rows(part, again) && weight_can_merge(part, again));
        assert_int_equal(weight_hash(part), weight_hash(again));
        assert_false(weight_same_rows(part, weight_of_columns(&arena, members, 0, 4)));
        assert_false(weight_same_rows(members, weight_of_members(&arena, wholes[i], 2, 2)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_cut_keeps_the_values),
        cmocka_unit_test(a_cut_between_groups_needs_no_order_and_reads_no_more),
        cmocka_unit_test(experts_with_their_own_orders_get_one_layout),
        cmocka_unit_test(parts_are_the_same_if_they_have_the_same_columns_and_members),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
