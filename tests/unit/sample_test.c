#include "runtime/exec/cpu/sample.h"

#include <math.h>
#include <stdlib.h>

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

enum { MANY = 1003 };

static int compare_gaps(const void *a, const void *b) {
    return (*(const unsigned *)a > *(const unsigned *)b) - (*(const unsigned *)a < *(const unsigned *)b);
}

// What templates/sampling.h describes, by sorting, and with no token left unseen.
static int draw_slowly(const float *logits, Sampling sampling) {
    unsigned gaps[MANY], sorted[MANY];
    float largest = -INFINITY, best_score = -INFINITY;
    for (int i = 0; i < MANY; i++) largest = fmaxf(largest, logits[i]);
    for (int i = 0; i < MANY; i++) sorted[i] = gaps[i] = sampling_gap(logits[i], largest, sampling.temperature);
    qsort(sorted, MANY, sizeof *sorted, compare_gaps);
    unsigned widest =
        sampling.top_k && sorted[sampling.top_k - 1] != GAP_NEVER ? sorted[sampling.top_k - 1] : GAP_NEVER - 1;
    unsigned long long total = 0, kept = 0;
    for (int i = 0; i < MANY && sorted[i] <= widest; i++) total += sampling_mass(sorted[i]);
    for (int i = 0; sampling.top_p < 1 && kept < sampling_kept_mass(total, sampling.top_p); i++)
        kept += sampling_mass(widest = sorted[i]);
    int best = -1;
    for (int i = 0; i < MANY; i++) {
        float score = sampling_score(gaps[i], sampling_noise_key(sampling.seed, 0), i);
        if (gaps[i] <= widest && score > best_score) best_score = score, best = i;
    }
    return best;
}

// One token stands out, by more or less, from many that together often outweigh it. Some of those tie.
static void draw_many(float *logits, int seed) {
    for (int i = 0; i < MANY; i++) {
        float fraction = random_fraction(seed, i);
        logits[i] = i % 97 == 5 ? -INFINITY : 20 - (seed % 3 ? 3 * fraction : floorf(30 * fraction));
    }
    logits[MANY - 1 - seed % 40] = 20 + 9 * random_fraction(seed, MANY);
}

TEST(far_tokens_count_as_near_ones_do) {
    const float top_ps[] = {1, 0.5f, 0.9f, 0.99f, 0.99999f};
    float logits[MANY];
    for (int seed = 0; seed < 2100; seed++) {
        Sampling sampling = {.temperature = seed % 4 ? 1 : 0.7f, .top_p = top_ps[seed % 5], .seed = seed};
        sampling.top_k = seed % 7 ? 0 : 1 + seed % 999;
        draw_many(logits, seed);
        assert_int_equal(draw_plain(logits, MANY, sampling, 0), draw_slowly(logits, sampling));
    }
}

TEST(log_probabilities_and_ranks_are_those_of_float64) {
    float logits[MANY];
    for (int seed = 0; seed < 200; seed++) {
        const int given = seed * 5 + 6;
        Logprobs got;
        draw_many(logits, seed);
        sample_token(logits, (Output){.vocabulary = MANY}, 0, &(Draw){.logprobs = {LOGPROBS_OF_GIVEN, given, 0}}, NULL,
                     &got);
        double total = 0;
        int rank = 1;
        for (int i = 0; i < MANY; i++)
            total += exp((double)logits[i]),
                rank += logits[i] > logits[given] || (logits[i] == logits[given] && i < given);
        const double want = logits[given] - log(total);
        assert_true(got.drawn.value == want || fabs(got.drawn.value - want) < 4e-6);
        assert_int_equal(got.rank, rank);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(follows_the_temperature),
        cmocka_unit_test(keeps_the_top_k),
        cmocka_unit_test(keeps_the_top_p_of_what_top_k_leaves),
        cmocka_unit_test(far_tokens_count_as_near_ones_do),
        cmocka_unit_test(log_probabilities_and_ranks_are_those_of_float64),
        cmocka_unit_test(greedy_takes_the_first_of_the_largest),
        cmocka_unit_test(refuses_logits_that_are_not_finite),
        cmocka_unit_test(a_mask_hides_no_overflow),
        cmocka_unit_test(a_mask_reaches_no_further_than_the_vocabulary),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
