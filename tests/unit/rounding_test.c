#include "compiler/quantize/rounding.h"

#include "compiler/quantize/tiles.h"
#include "tests/unit/check.h"
#include "tests/unit/normal.h"

// Neither whole tiles nor whole groups, and more than one task, block and batch.
enum { COLUMNS = 203, STRIDE = COLUMNS + 5, ROWS = 83, INPUTS = 601, CAUSES = 12 };

static Arena arena;
static Team *team;

// Columns of unlike sizes, which follow a few common causes.
static float *draw_inputs(int seed, int count) {
    float *inputs = NEW_ARRAY(&arena, float, (count * STRIDE));
    for (int i = 0; i < count; i++)
        for (int j = 0; j < COLUMNS; j++)
            inputs[i * STRIDE + j] =
                (normal_at(seed, i * CAUSES + j % CAUSES) + 0.3f * normal_at(seed + 1000, i * COLUMNS + j)) *
                expf(0.6f * normal_at(99, j));
    return inputs;
}

// Rows of unlike sizes.
static float *draw_weights(int rows, float size) {
    float *weights = NEW_ARRAY(&arena, float, (rows * COLUMNS));
    for (int i = 0; i < rows * COLUMNS; i++) weights[i] = size * normal_at(7, i) * expf(normal_at(8, i / COLUMNS));
    return weights;
}

static Hessian *hessian_of(Team *workers, const float *inputs, int count) {
    Hessian *hessian = hessian_new(&arena, COLUMNS);
    hessian_add(workers, hessian, inputs, count, STRIDE);
    return hessian;
}

static Feedback *feedback_of(const float *inputs, int count) {
    return feedback_new(&arena, team, hessian_of(team, inputs, count));
}

static Quantization named(const char *name) {
    Quantization quantization;
    assert_true(quantization_parse(&arena, name, &quantization));
    return quantization;
}

static CodeRow *new_rows(void) {
    CodeRow *rows = NEW_ARRAY(&arena, CodeRow, ROWS);
    for (int row = 0; row < ROWS; row++) rows[row] = code_row_in(arena_alloc(&arena, code_row_bytes(COLUMNS)), COLUMNS);
    return rows;
}

static double sum_of_products(const float *inputs, int a, int b) {
    double sum = 0;
    for (int i = 0; i < INPUTS; i++) sum += (double)inputs[i * STRIDE + a] * inputs[i * STRIDE + b];
    return sum;
}

static double factor_at(const Feedback *feedback, int place, int before) {
    if (before == place) return 1;
    return before < place && feedback->factor ? feedback->factor[triangle_index(place, before)] : 0;
}

// The mean squared length of the outputs' error in ingot4, on inputs that nothing was fitted to.
static double held_out_loss(const Feedback *feedback) {
    enum { COUNT = 200 };
    const float *inputs = draw_inputs(2, COUNT);
    static float weights[ROWS * COLUMNS], rounded[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) weights[i] = normal_at(7, i);
    round_rows(team, feedback, named("ingot4"), weights, ROWS, NULL, rounded);
    double loss = 0;
    for (int i = 0; i < COUNT * ROWS; i++) {
        double error = 0;
        for (int j = 0, start = i % ROWS * COLUMNS; j < COLUMNS; j++)
            error += ((double)weights[start + j] - rounded[start + j]) * inputs[i / ROWS * STRIDE + j];
        loss += error * error / COUNT;
    }
    return loss;
}

#define assert_near(got, want, tolerance)                                                                              \
    do {                                                                                                               \
        double got_ = (got), want_ = (want);                                                                           \
        if (!(fabs(got_ - want_) <= (tolerance))) fail_msg("%g is not %g", got_, want_);                               \
    } while (0)

TEST(the_hessian_sums_the_products_of_columns) {
    const float *inputs = draw_inputs(1, INPUTS);
    Hessian *whole = hessian_of(team, inputs, 1);
    hessian_add(team, whole, inputs + STRIDE, INPUTS - 1, STRIDE);
    assert_int_equal(whole->inputs, INPUTS);
    for (int a = 0; a < COLUMNS; a++) {
        assert_near(whole->squares[a] / sum_of_products(inputs, a, a), 1, 1e-5);
        for (int b = 0; b <= a; b++)
            assert_near(whole->sums[triangle_index(a, b)], sum_of_products(inputs, a, b),
                        1e-5 * sqrtf(whole->squares[a] * whole->squares[b]));
    }
}

TEST(the_factors_give_the_hessian_shrunk_towards_its_diagonal) {
    const float *inputs = draw_inputs(1, INPUTS);
    const Feedback *feedback = feedback_of(inputs, INPUTS);
    const double prior = 4, kept = 1 / (1.01 + 1.5 * COLUMNS / INPUTS);
    double mean = 0;
    for (int a = 0; a < COLUMNS; a++) mean += sum_of_products(inputs, a, a) / COLUMNS / INPUTS;
    int uses[COLUMNS] = {0};
    for (int i = 0; i < feedback->padded; i++) {
        int a = feedback->order[i];
        assert_int_equal(a / FEEDBACK_GROUP, feedback->order[i - i % FEEDBACK_GROUP] / FEEDBACK_GROUP);
        if (a >= COLUMNS) continue;
        uses[a]++;
        for (int j = 0; j <= i; j++) {
            int b = feedback->order[j];
            if (b >= COLUMNS) continue;
            double product = 0, sum = sum_of_products(inputs, a, b);
            for (int k = i; k < feedback->padded; k++)
                product += factor_at(feedback, k, i) * feedback->importance[k] * factor_at(feedback, k, j);
            assert_near(product * feedback->unit, (a == b ? sum + prior * mean : sum * kept) / (INPUTS + prior),
                        1e-4 * mean);
        }
    }
    for (int a = 0; a < COLUMNS; a++) assert_int_equal(uses[a], 1);
}

// Checks that each code is the nearest to its weight plus the feedback, and returns the row's loss.
static double check_row(const Feedback *feedback, const Weight *weight, CodeRow row, const float *weights,
                        const float *rounded) {
    double loss = 0, errors[COLUMNS + FEEDBACK_GROUP] = {0};
    for (int place = 0; place < feedback->padded; place++) {
        int column = feedback->order[place];
        if (column >= COLUMNS) continue;
        double target = weights[column];
        for (int k = 0; k < place; k++) target += factor_at(feedback, place, k) * errors[k];
        Scaling scaling = code_row_scaling(weight, row, column / FEEDBACK_GROUP);
        double miss = fabs(target - rounded[column]);
        for (int code = 0; code < 1LL << format_bits(weight->layout.format); code++)
            assert_true(miss <=
                        fabs(target - scaled_code(weight->layout, scaling, code)) + 1e-3 * fabsf(scaling.scale));
        errors[place] = (double)weights[column] - rounded[column];
        loss += feedback->importance[place] * miss * miss;
    }
    return loss * feedback->unit;
}

TEST(each_code_is_the_nearest_to_its_weight_and_the_feedback) {
    static const char *const formats[] = {"ingot2", "ingot3", "ingot4", "ingot5",
                                          "ingot6", "ingot8", "q4_1",   "int4-g32"};
    const float *inputs = draw_inputs(1, INPUTS), *weights = draw_weights(ROWS, 0.05f);
    for (size_t i = 0; i < 2 * COUNT_OF(formats); i++) {
        const Feedback *feedback = feedback_of(inputs, i % 2 * INPUTS);
        Weight weight = {.rows = ROWS, .columns = COLUMNS, .quantization = named(formats[i / 2])};
        weight_lay_out(&arena, &weight, false, NULL);
        CodeRow *rows = new_rows();
        float *rounded = arena_copy(&arena, weights, sizeof(float) * ROWS * COLUMNS), widened[COLUMNS];
        double loss = round_rows(team, feedback, weight.quantization, rounded, ROWS, rows, rounded), want = 0;
        for (int row = 0; row < ROWS; row++) {
            code_row_widen(&weight, rows[row], widened);
            assert_memory_equal(widened, rounded + row * COLUMNS, sizeof widened);
            want += check_row(feedback, &weight, rows[row], weights + row * COLUMNS, widened);
        }
        assert_near(loss / want, 1, 1e-3);
    }
}

TEST(the_bytes_depend_neither_on_the_team_nor_on_the_pieces) {
    enum { CUT = 21 };
    const float *inputs = draw_inputs(1, INPUTS), *weights = draw_weights(ROWS, 1);
    const Feedback *first = feedback_of(inputs, INPUTS);
    static float want[ROWS * COLUMNS], got[ROWS * COLUMNS];
    const Quantization format = named("ingot4");
    double loss = round_rows(team, first, format, weights, ROWS, NULL, want);
    for (int threads = 2; threads <= 6; threads += 4) {
        Team *other = team_start(threads, NULL, NULL, 0, &(Error){0});
        const Feedback *feedback = feedback_new(&arena, other, hessian_of(other, inputs, INPUTS));
        assert_memory_equal(feedback->factor, first->factor, triangle_strip(first->padded / TILE) * sizeof(float));
        assert_true(round_rows(other, feedback, format, weights, ROWS, NULL, NULL) == loss);
        round_rows(other, feedback, format, weights, CUT, NULL, got);
        round_rows(other, feedback, format, weights + CUT * COLUMNS, ROWS - CUT, NULL, got + CUT * COLUMNS);
        assert_memory_equal(got, want, sizeof want);
        team_stop(other);
    }
}

TEST(more_inputs_lose_less_and_few_do_no_harm) {
    const float *inputs = draw_inputs(1, INPUTS);
    Hessian *diagonal = hessian_of(team, inputs, INPUTS);
    memset(diagonal->sums, 0, triangle_strip(divide_up(COLUMNS, TILE)) * sizeof(float));
    double plain = held_out_loss(feedback_of(inputs, 0)),
           weighted = held_out_loss(feedback_new(&arena, team, diagonal));
    assert_true(weighted < 0.95 * plain); // only the choice of scales can gain
    assert_true(held_out_loss(feedback_of(inputs, INPUTS)) < 0.5 * weighted);
    for (int count = 1; count <= 10; count += 3) assert_true(held_out_loss(feedback_of(inputs, count)) < 1.05 * plain);
}

TEST(a_massive_input_does_not_drown_the_others) {
    float *inputs = draw_inputs(1, INPUTS);
    double usual = held_out_loss(feedback_of(inputs, INPUTS));
    for (int column = 0; column < COLUMNS; column += 20) inputs[column] = 1e4f;
    assert_true(held_out_loss(feedback_of(inputs, INPUTS)) < 1.2 * usual);
}

TEST(inputs_that_tell_nothing_count_as_none) {
    double plain = held_out_loss(feedback_of(NULL, 0));
    for (int i = 0; i < 3; i++) {
        float *inputs = draw_inputs(1, INPUTS);
        for (int j = 0; j < INPUTS * STRIDE; j++) inputs[j] *= (float[]){0, 1e-22f, 1e25f}[i];
        assert_true(held_out_loss(feedback_of(inputs, INPUTS)) == plain);
    }
}

TEST(equal_inputs_and_dead_columns_leave_every_weight_near) {
    enum { COUNT = 20000 };
    float *inputs = NEW_ARRAY(&arena, float, STRIDE), *weights = draw_weights(1, 1), rounded[COLUMNS];
    for (int column = 0; column < COLUMNS; column += 2) inputs[column] = 1;
    Hessian *hessian = hessian_new(&arena, COLUMNS);
    hessian_add(team, hessian, inputs, COUNT, 0);
    round_rows(team, feedback_new(&arena, team, hessian), named("ingot6"), weights, 1, NULL, rounded);
    double size = 0;
    for (int column = 0; column < COLUMNS; column++) size = hypot(size, weights[column] / sqrt(COLUMNS));
    for (int column = 0; column < COLUMNS; column++) assert_near(rounded[column], weights[column], 0.4 * size);
}

TEST(the_loss_goes_with_the_square_of_the_weights) {
    const Feedback *feedback = feedback_of(draw_inputs(1, INPUTS), INPUTS);
    for (int step = 0; step < LADDER_STEPS; step++) {
        Quantization format = quantization_ladder(step);
        double usual = round_rows(team, feedback, format, draw_weights(ROWS, 1), ROWS, NULL, NULL);
        for (int i = 0; i < 3; i++) {
            double size = (double[]){0, 0x1p-80, 0x1p100}[i], want = usual * size * size;
            assert_near(round_rows(team, feedback, format, draw_weights(ROWS, size), ROWS, NULL, NULL), want,
                        1e-3 * want);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hessian_sums_the_products_of_columns),
        cmocka_unit_test(the_factors_give_the_hessian_shrunk_towards_its_diagonal),
        cmocka_unit_test(each_code_is_the_nearest_to_its_weight_and_the_feedback),
        cmocka_unit_test(the_bytes_depend_neither_on_the_team_nor_on_the_pieces),
        cmocka_unit_test(more_inputs_lose_less_and_few_do_no_harm),
        cmocka_unit_test(a_massive_input_does_not_drown_the_others),
        cmocka_unit_test(inputs_that_tell_nothing_count_as_none),
        cmocka_unit_test(equal_inputs_and_dead_columns_leave_every_weight_near),
        cmocka_unit_test(the_loss_goes_with_the_square_of_the_weights),
    };
    team = team_start(1, NULL, NULL, 0, &(Error){0});
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    team_stop(team);
    arena_free(&arena);
    return failed;
}
