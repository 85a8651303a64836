#include "runtime/serve/engine/ngram_index.h"

#include <stdlib.h>

#include "templates/random.h"
#include "tests/unit/check.h"

enum { VOCABULARY = 4, LENGTH = 300 };

static void count_visit(void *visits, int32_t token) {
    ((int *)visits)[token]++;
}

TEST(finds_each_repeat_once) {
    int32_t tokens[LENGTH];
    for (int i = 0; i < LENGTH; i++) tokens[i] = random_bits(0, i) % VOCABULARY;
    for (int n = 2; n <= 6; n++) {
        NgramIndex *index = ngram_index_new(tokens, LENGTH, n);
        for (int count = 1; count <= LENGTH; count += count == 20 ? 50 : 1) {
            int visits[VOCABULARY] = {0}, expected[VOCABULARY] = {0};
            for (int start = 0; start + n <= count; start++)
                if (memcmp(tokens + start, tokens + count - n + 1, (n - 1) * sizeof *tokens) == 0)
                    expected[tokens[start + n - 1]] = 1;
            ngram_index_find_repeats(index, count, count_visit, visits);
            assert_memory_equal(visits, expected, sizeof visits);
        }
        free(index);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(finds_each_repeat_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
