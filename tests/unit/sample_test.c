#include "runtime/exec/cpu/sample.h"

#include <math.h>

#include "tests/unit/check.h"

enum { VOCABULARY = 5, DRAWS = 4000 };

static const float probabilities[VOCABULARY] = {0.1f, 0.4f, 0, 0.2f, 0.3f};

static int draw_plain(const float *logits, int vocabulary, Sampling sampling, int position) {
    return sample_token(logits, (Output){sampling, .vocabulary = vocabulary}, position, &(Draw){0}, NULL, NULL);
}

// Each token must come up as its weight says, within five standard deviations.
static void assert_draws(Sampling sampling, const double weights[VOCABULARY]) {
    float logits[VOCABULARY];
    double total = 0;
    for (int token = 0; token < VOCABULARY; token++) {
        logits[token] = 100 + logf(probabilities[token]);
        total += weights[token];
    }
    int counts[VOCABULARY] = {0};
    for (int draw = 0; draw < DRAWS; draw++) {
        sampling.seed = draw / 50;
        counts[draw_plain(logits, VOCABULARY, sampling, draw % 50)]++;
    }
    for (int token = 0; token < VOCABULARY; token++) {
        double p = weights[token] / total;
        if (fabs(counts[token] - DRAWS * p) > 5 * sqrt(DRAWS * p * (1 - p)))
            fail_msg("token %d came up %d times, not about %.0f", token, counts[token], DRAWS * p);
    }
}

TEST(follows_the_temperature) {
    assert_draws((Sampling){.temperature = 1, .top_p = 1}, (double[]){1, 4, 0, 2, 3});
    assert_draws((Sampling){.temperature = 0.5f, .top_p = 1}, (double[]){1, 16, 0, 4, 9});
    assert_draws((Sampling){.temperature = 1000, .top_p = 1}, (double[]){1, 1, 0, 1, 1});
    assert_draws((Sampling){.temperature = 1e-40f, .top_p = 1}, (double[]){0, 1, 0, 0, 0});
}

TEST(keeps_the_top_k) {
    assert_draws((Sampling){.temperature = 1, .top_p = 1, .top_k = 2}, (double[]){0, 4, 0, 0, 3});
    assert_draws((Sampling){.temperature = 1, .top_p = 1, .top_k = INT32_MAX}, (double[]){1, 4, 0, 2, 3});
}

TEST(keeps_the_top_p_of_what_top_k_leaves) {
    assert_draws((Sampling){.temperature = 1, .top_p = 0.75f}, (double[]){0, 4, 0, 2, 3});
    assert_draws((Sampling){.temperature = 1, .top_p = 0.75f, .top_k = 3}, (double[]){0, 4, 0, 0, 3});
    assert_draws((Sampling){.temperature = 1, .top_p = 0}, (double[]){0, 1, 0, 0, 0});
}

TEST(greedy_takes_the_first_of_the_largest) {
    assert_int_equal(draw_plain((float[]){-INFINITY, -3, -2, -2}, 4, (Sampling){0}, 0), 2);
}

TEST(refuses_logits_that_are_not_finite) {
    const float cases[][2] = {{NAN, 1}, {1, NAN}, {INFINITY, 1}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++)
        assert_int_equal(draw_plain(cases[i / 2], 2, (Sampling){.temperature = i % 2, .top_p = 1}, 0),
                         DRAWN_NOT_FINITE);
    assert_int_equal(draw_plain((float[]){-INFINITY, -INFINITY}, 2, (Sampling){0}, 0), DRAWN_NOTHING);
}

TEST(a_mask_hides_no_overflow) {
    Draw draw = {.mask = (uint8_t[]){1}};
    const float second[] = {2, NAN, INFINITY};
    const int expected[] = {0, DRAWN_NOT_FINITE, DRAWN_NOT_FINITE};
    for (size_t i = 0; i < COUNT_OF(second); i++)
        assert_int_equal(
            sample_token((float[]){1, second[i]}, (Output){.vocabulary = 2}, 0, &draw, (float[2]){0}, NULL),
            expected[i]);
}

TEST(a_mask_reaches_no_further_than_the_vocabulary) {
    float logits[10] = {9, 8, 7, 6, 5, 4, 3, 2, 1, 0}, workspace[11] = {[10] = 5};
    Draw draw = {.mask = (uint8_t[]){0, 2}};
    assert_int_equal(sample_token(logits, (Output){.vocabulary = 10}, 0, &draw, workspace, NULL), 9);
    assert_true(workspace[10] == 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(follows_the_temperature),
        cmocka_unit_test(keeps_the_top_k),
        cmocka_unit_test(keeps_the_top_p_of_what_top_k_leaves),
        cmocka_unit_test(greedy_takes_the_first_of_the_largest),
        cmocka_unit_test(refuses_logits_that_are_not_finite),
        cmocka_unit_test(a_mask_hides_no_overflow),
        cmocka_unit_test(a_mask_reaches_no_further_than_the_vocabulary),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
