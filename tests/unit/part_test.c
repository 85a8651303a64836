#include "compiler/weights/part.h"

#include <math.h>

#include "compiler/weights/code_row.h"
#include "compiler/weights/members.h"
#include "compiler/weights/panel.h"
#include "runtime/exec/lora/base_rows.h"
#include "templates/random.h"
#include "tests/unit/check.h"

enum { ROWS = PANEL_ROWS, COLUMNS = 616, GROUP = 64, EXPERTS = 3 };

static Arena arena;

static Weight *new_weight(DType dtype, const char *format, bool transposed, const int32_t *group_of) {
    Quantization quantization;
    assert_true(quantization_parse(&arena, format, &quantization));
    float values[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) values[i] = sinf((float)i) * (float)(1 + i % 37);
    uint8_t *bytes = arena_alloc(&arena, sizeof values);
    dtype_write_many(dtype, values, ROWS * COLUMNS, bytes);
    Weight *weight = NEW(&arena, Weight, "w", "w.weight", ROWS, COLUMNS, .order.transposed = transposed, .dtype = dtype,
                         NEW(&arena, Tensor, .bytes = bytes), .quantization = quantization);
    weight_lay_out(&arena, weight, false, group_of);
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
    static const char *const formats[] = {"none",      "int4-g16",     "int4-g32",    "int4-g20",
                                          "int8-g128", "int8-channel", "fp8-channel", "mxfp4"};
    static const int cuts[][2] = {{0, 128}, {128, 104}, {160, 32}, {37, 101}, {615, 1}};
    for (size_t i = 0; i < 3 * COUNT_OF(formats); i++) {
        const Weight *whole =
            new_weight((DType[]){DTYPE_F32, DTYPE_F16, DTYPE_BF16}[i % 3], formats[i / 3], i % 2, NULL);
        for (size_t cut = 0; cut < COUNT_OF(cuts); cut++)
            assert_columns_of(whole, weight_of_columns(&arena, whole, cuts[cut][0], cuts[cut][1]), cuts[cut][0]);
        assert_columns_of(whole, weight_of_columns(&arena, weight_of_columns(&arena, whole, 64, 150), 9, 70), 73);
    }
}

// Any bits for integers, and finite floats near 1.
static uint32_t draw_field(Format format, int row, int index) {
    uint32_t bits = (uint32_t)random_bits(row, index) & ((1ull << format_bits(format)) - 1);
    if (format == F32) return (bits & 0x80ffffff) | 0x3f000000;
    return format == F16 || format == BF16 ? (bits & 0x83ff) | 0x3c00 : format == E4M3 ? bits & 0xf7 : bits;
}

static void draw_row(const Weight *weight, int row, CodeRow to) {
    const Layout layout = weight->layout;
    for (int column = 0; column < COLUMNS; column++) to.codes[column] = draw_field(layout.format, row, column);
    for (int group = 0; group < weight->groups; group++) {
        to.scales[group] = draw_field(layout.scale_format, row + ROWS, group);
        to.offsets[group] = draw_field(layout.scale_format, row + 2 * ROWS, group);
        to.superblock_scales[group] = draw_field(layout.superblock_format, row + 3 * ROWS, group);
        to.superblock_offsets[group] = draw_field(layout.superblock_format, row + 4 * ROWS, group);
    }
}

TEST(stored_codes_keep_their_values_when_packed_and_cut) {
    static const char *const formats[] = {"int2-g16", "int3-g64", "int7-g32", "q5_1",   "q2_k",   "q3_k",
                                          "q4_k",     "q5_k",     "q6_k",     "iq4_nl", "iq4_xs", "nvfp4"};
    static const int cuts[][2] = {{0, 256}, {256, 360}, {192, 384}, {37, 501}, {615, 1}};
    static const CodeSource drawn = {.read_row = draw_row};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        Weight *whole = new_weight(DTYPE_BF16, formats[i], false, NULL);
        whole->codes = &drawn;
        const float *packed = packed_values(whole);
        void *workspace = arena_alloc(&arena, panel_workspace_bytes(COLUMNS));
        for (int row = 0; row < ROWS; row++)
            assert_memory_equal(packed + row * COLUMNS, panel_read_row(whole, (WeightStats){0}, row, workspace),
                                COLUMNS * sizeof(float));
        for (size_t cut = 0; cut < COUNT_OF(cuts); cut++)
            assert_columns_of(whole, weight_of_columns(&arena, whole, cuts[cut][0], cuts[cut][1]), cuts[cut][0]);
    }
}

TEST(a_format_takes_the_bytes_that_it_does_as_published) {
    static const struct {
        const char *name;
        int bytes; // of 256 columns
    } formats[] = {{"q4_0", 144},   {"q4_1", 160},   {"q5_0", 176},  {"q5_1", 192},    {"q8_0", 272},
                   {"q2_k", 84},    {"q3_k", 110},   {"q4_k", 144},  {"q5_k", 176},    {"q6_k", 210},
                   {"iq4_nl", 144}, {"iq4_xs", 136}, {"mxfp4", 136}, {"int4-g16", 160}};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        Quantization quantization;
        assert_true(quantization_parse(&arena, formats[i].name, &quantization));
        assert_int_equal(panel_bytes(quantization_layout(quantization, 3 * 256, false)),
                         PANEL_ROWS * 3 * formats[i].bytes);
    }
}

TEST(a_cut_between_groups_needs_no_order_and_reads_no_more) {
    const Weight *whole = new_weight(DTYPE_BF16, "int4-g64", false, NULL);
    assert_int_equal(weight_column_unit(whole), GROUP);
    const Weight *part = weight_of_columns(&arena, whole, GROUP, 2 * GROUP);
    assert_null(part->column_order);
    assert_int_equal(5 * panel_bytes(part->layout), panel_bytes(whole->layout));
    assert_int_equal(weight_needed_columns(part).begin, GROUP);
    assert_int_equal(weight_needed_columns(part).end, 3 * GROUP);
}

// The first has its groups in order, and each other has an order of its own.
static const Weight *new_experts(void) {
    const Weight **own = NEW_ARRAY(&arena, const Weight *, EXPERTS);
    for (int expert = 0; expert < EXPERTS; expert++) {
        int32_t *group_of = NEW_ARRAY(&arena, int32_t, COLUMNS);
        for (int column = 0; column < COLUMNS; column++) group_of[column] = column * (2 * expert + 1) % COLUMNS / GROUP;
        own[expert] = new_weight(DTYPE_BF16, "int4-g64", false, expert ? group_of : NULL);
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
            int first = own->column_order[place / part->layout.group * part->layout.group];
            assert_int_equal(weight_group_of_column(own, first), (FIRST + column) * (2 * expert + 1) % COLUMNS / GROUP);
        }
        for (int column = 0; column < COUNT; column++) assert_int_equal(uses[column], 1);
    }
    assert_null(weight_of_members(&arena, whole, 0, 1)->column_order);
}

TEST(parts_are_the_same_if_they_have_the_same_columns_and_members) {
    const Weight *plain = new_weight(DTYPE_BF16, "none", false, NULL);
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
        cmocka_unit_test(stored_codes_keep_their_values_when_packed_and_cut),
        cmocka_unit_test(a_format_takes_the_bytes_that_it_does_as_published),
        cmocka_unit_test(a_cut_between_groups_needs_no_order_and_reads_no_more),
        cmocka_unit_test(experts_with_their_own_orders_get_one_layout),
        cmocka_unit_test(parts_are_the_same_if_they_have_the_same_columns_and_members),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
