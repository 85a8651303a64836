#include "compiler/weights/part.h"
#include "compiler/weights/quantize.h"
#include "tests/unit/check.h"
#include "tests/unit/normal.h"

enum { COLUMNS = 1000 }; // the last group and the last superblock are short

static Arena arena;

static const char *const formats[] = {
    "ingot2", "ingot3",   "ingot4",   "ingot5",   "ingot6",    "ingot8",   "nvfp4",       "q4_0", "q5_0",
    "q8_0",   "q4_1",     "q5_1",     "q2_k",     "q3_k",      "q4_k",     "q5_k",        "q6_k", "iq4_nl",
    "iq4_xs", "int2-g16", "int3-g32", "int5-g20", "int6-g128", "int7-g64", "int3-channel"};

typedef struct Quantized {
    const Weight *weight;
    CodeRow row;
    float values[COLUMNS];
} Quantized;

static const Weight *new_weight(const char *format) {
    Weight *weight = NEW(&arena, Weight, "w", "w.weight", 1, COLUMNS, .dtype = DTYPE_F32);
    assert_true(quantization_parse(&arena, format, &weight->quantization));
    weight_lay_out(&arena, weight, false, NULL);
    return weight;
}

static const Quantized *quantize(const Weight *weight, const float *values) {
    Quantized *result =
        NEW(&arena, Quantized, weight, .row = code_row_in(arena_alloc(&arena, code_row_bytes(COLUMNS)), COLUMNS));
    quantize_row(weight, values, NULL, result->row);
    code_row_widen(weight, result->row, result->values);
    return result;
}

static void draw_row(int seed, float size, float *values) {
    for (int i = 0; i < COLUMNS; i++) values[i] = normal_at(seed, i) * size * (float)(2 + i / 64 % 3);
}

static double squared_error(const float *a, const float *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += pow((double)a[i] - (b ? b[i] : 0), 2);
    return sum;
}

static double relative_error(const char *format, const float *values) {
    return sqrt(squared_error(values, quantize(new_weight(format), values)->values, COLUMNS) /
                squared_error(values, NULL, COLUMNS));
}

// The least squared error of any codes under a scale and an offset.
static double least_error(Layout layout, double scale, double offset, const float *values, int count) {
    double sum = 0, top = (1 << format_bits(layout.format)) - 1, zero = layout_zero(layout);
    for (int i = 0; i < count; i++) {
        double exact = values[i] - offset, least = fabs(exact);
        if (layout.format == E2M1 || has_table(layout)) {
            least = INFINITY;
            for (int code = 0; code <= top; code++)
                least = fmin(least, fabs(exact - code_value(layout, code, 0) * scale));
        } else if (scale) least = fabs(exact - (fmin(fmax(round(exact / scale) + zero, 0), top) - zero) * scale);
        sum += least * least;
    }
    return sum;
}

// Among all scales and offsets that the format can store under the group's superblock or, if they are floats, among
// many around those that were found.
static double exhaustive_error(const Quantized *found, int group, const float *values, int count) {
    const Layout layout = found->weight->layout;
    const Scaling scaling = code_row_scaling(found->weight, found->row, group);
    int superblock = group / weight_superblock_groups(found->weight);
    int choices = !layout.superblock ? 41 : layout.scale_format == E4M3 ? 127 : 1 << format_bits(layout.scale_format);
    double least = INFINITY;
    for (int i = 0; i < choices; i++)
        for (int j = 0; j < (layout.offsets ? choices : layout.superblock ? 1 : 2); j++) {
            double scale = scaling.scale * (0.6 + 0.02 * i), offset = scaling.offset * (0.6 + 0.02 * j);
            if (layout.superblock) {
                scale = scale_value(layout, i, found->row.superblock_scales[superblock]);
                offset = layout.offsets ? scale_value(layout, j, found->row.superblock_offsets[superblock]) : 0;
            } else if (!layout.offsets && j) scale = -scale;
            least = fmin(least, least_error(layout, scale, offset, values, count));
        }
    return least;
}

TEST(codes_are_the_nearest_and_scales_nearly_the_best) {
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        float values[COLUMNS];
        draw_row((int)i, 0.02f, values);
        const Quantized *found = quantize(new_weight(formats[i]), values);
        const Weight *weight = found->weight;
        double best = 0;
        for (int group = 0, size = weight->groups > 1 ? weight->quantization.group : COLUMNS; group < weight->groups;
             group++) {
            int first = group * size, count = min_of(size, COLUMNS - first);
            Scaling scaling = code_row_scaling(weight, found->row, group);
            assert_true(squared_error(values + first, found->values + first, count) <=
                        1.001 * least_error(weight->layout, scaling.scale, scaling.offset, values + first, count));
            best += exhaustive_error(found, group, values + first, count);
        }
        double ratio = squared_error(values, found->values, COLUMNS) / best;
        if (!(ratio < 1.06)) fail_msg("%s errs %.3f times the least", formats[i], ratio);
    }
}

// The relative error of the best even steps for normal numbers, from 2 bits on. A scale for each group must beat it.
static double bound_for(const char *format) {
    static const double even_steps[] = {0.345, 0.193, 0.107, 0.059, 0.032, 0.017, 0.009};
    double slack = strstr(format, "channel") ? 1.2 : 1; // the sizes in a row differ
    return slack * even_steps[format_bits(new_weight(format)->layout.format) - 2];
}

TEST(the_error_is_that_of_the_bits_at_any_size) {
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        Layout layout = new_weight(formats[i])->layout;
        bool is_half = layout.scale_format == F16 || layout.superblock_format == F16;
        const float sizes[] = {is_half ? 1e-3f : 1e-25f, 1, is_half ? 1e3f : 1e35f};
        for (size_t size = 0; size < COUNT_OF(sizes); size++) {
            float values[COLUMNS];
            draw_row((int)size, sizes[size], values);
            double error = relative_error(formats[i], values);
            if (!(error < bound_for(formats[i]))) fail_msg("%s errs by %g at %g", formats[i], error, sizes[size]);
        }
    }
}

TEST(zeros_stay_and_constants_nearly) {
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        float values[COLUMNS] = {0};
        assert_true(squared_error(quantize(new_weight(formats[i]), values)->values, NULL, COLUMNS) == 0);
        for (int sign = -1; sign <= 1; sign += 2) {
            for (int column = 0; column < COLUMNS; column++) values[column] = 0.3f * (float)sign;
            double error = relative_error(formats[i], values);
            if (!(error < 0.03)) fail_msg("%s errs by %g", formats[i], error);
        }
    }
}

TEST(values_beyond_the_scales_range_stay_finite) {
    for (size_t i = 0; i < 3 * COUNT_OF(formats); i++) {
        float values[COLUMNS];
        draw_row((int)i, (float[]){1e-42f, 1e-12f, 1e36f}[i % 3], values);
        double error = relative_error(formats[i / 3], values);
        if (!(error <= 1.0001)) fail_msg("%s errs by %g", formats[i / 3], error);
    }
}

TEST(a_part_gets_the_values_of_the_whole_from_its_needed_columns) {
    static const int cuts[][2] = {{0, 256}, {256, 744}, {320, 64}, {37, 501}, {999, 1}};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        float values[COLUMNS], needed[COLUMNS];
        draw_row((int)i, 1, values);
        const Quantized *whole = quantize(new_weight(formats[i]), values);
        for (size_t cut = 0; cut < COUNT_OF(cuts); cut++) {
            const Weight *part = weight_of_columns(&arena, whole->weight, cuts[cut][0], cuts[cut][1]);
            IndexRange range = weight_needed_columns(part);
            for (int j = 0; j < COLUMNS; j++) needed[j] = j >= range.begin && j < range.end ? values[j] : 1e9f;
            assert_memory_equal(quantize(part, needed)->values + cuts[cut][0], whole->values + cuts[cut][0],
                                cuts[cut][1] * sizeof(float));
        }
    }
}

TEST(the_ladder_rises_from_under_three_bits_and_its_names_parse) {
    static const int thirty_seconds[LADDER_STEPS] = {70, 102, 134, 172, 204, 264}; // of a bit, for a weight
    for (int step = 0; step < LADDER_STEPS; step++) {
        Quantization quantization = quantization_ladder(step), parsed;
        int superblock_bits = quantization.offsets ? 32 : 16;
        assert_int_equal(quantization_row_bits(quantization, 576), 576 / 32 * thirty_seconds[step] + superblock_bits);
        assert_int_equal(quantization_row_bits(quantization, 513), quantization_row_bits(quantization, 576));
        assert_string_equal(quantization_name(&arena, quantization), formats[step]);
        assert_true(quantization_parse(&arena, formats[step], &parsed) && parsed.format == quantization.format);
        assert_int_equal(header_bytes(quantization_layout(quantization, 576, false)) % 16, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_are_the_nearest_and_scales_nearly_the_best),
        cmocka_unit_test(the_error_is_that_of_the_bits_at_any_size),
        cmocka_unit_test(zeros_stay_and_constants_nearly),
        cmocka_unit_test(values_beyond_the_scales_range_stay_finite),
        cmocka_unit_test(a_part_gets_the_values_of_the_whole_from_its_needed_columns),
        cmocka_unit_test(the_ladder_rises_from_under_three_bits_and_its_names_parse),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
