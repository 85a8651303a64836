// Texts here have a token for each character.
#include <stdlib.h>

#include "runtime/serve/engine/drafter.h"
#include "templates/random.h"
#include "tests/unit/check.h"

enum { MOST_TOKENS = 512 };

static Guess ask(Drafter *drafter, const Generation *generation, int guessed) {
    Guess guess = {0};
    assert_true(drafter->guess(drafter, &(Draft){generation, guessed}, 1, &guess, NULL));
    assert_true(guess.chance >= 0 && guess.chance < 1);
    return guess;
}

// It is the same however many of the answer's last tokens are only a draft, and however often it is asked for.
static Guess guess_after(const char *prompt, const char *answer) {
    int32_t tokens[MOST_TOKENS];
    int count = 0;
    for (const char *c = prompt; *c; c++) tokens[count++] = (uint8_t)*c;
    Request request = {.prompt.count = count};
    for (const char *c = answer; *c; c++) tokens[count++] = (uint8_t)*c;
    Drafter *drafter = suffix_drafter_open();
    Generation generation = {.request = &request, .tokens = tokens, .count = count};
    Guess guess = ask(drafter, &generation, 0);
    drafter->forget(drafter, &generation);
    int guessed = min_of(strlen(answer), 2);
    generation.count -= guessed;
    for (int i = 0; i < 2; i++) assert_int_equal(ask(drafter, &generation, guessed).token, guess.token);
    drafter->close(drafter);
    return guess;
}

#define check_guess(prompt, answer, expected, least, most)                                                             \
    do {                                                                                                               \
        Guess guess = guess_after(prompt, answer);                                                                     \
        assert_int_equal(guess.token, expected);                                                                       \
        assert_in_range(100 * guess.chance, least, most);                                                              \
    } while (0)

TEST(a_longer_match_is_surer) {
    check_guess("abcdefghijklmnopqrstuvwxyz.", "a", 'b', 1, 35);
    check_guess("abcdefghijklmnopqrstuvwxyz.", "abcd", 'e', 50, 80);
    check_guess("abcdefghijklmnopqrstuvwxyz.", "abcdefghijklmnopq", 'r', 95, 99);
    assert_true(guess_after("abcdef", "x").chance == 0);
}

TEST(the_copy_is_picked_up_after_an_edit) {
    const char *prompt = "abcdefghijklmnop: i1 i2 k3 k4.";
    check_guess(prompt, "abcdefghXi", 'j', 50, 99);   // put in
    check_guess(prompt, "abcdefghXYZi", 'j', 50, 99); // several
    check_guess(prompt, "abcdefghXYk", 'l', 40, 99);  // in the place of two
    check_guess(prompt, "abcdefghXjk", 'l', 60, 99);
}

TEST(the_copy_counts_for_more_than_a_later_place) {
    check_guess("ABCDEFGHIJ-wxyz1 wxyz2 wxyz2.", "ABCDEFGHIJ+wxyz", '1', 50, 99);
}

TEST(places_that_disagree_are_less_sure) {
    check_guess("1abcdX 2abcdX ", "abcd", 'X', 75, 99);
    check_guess("1abcdX 2abcdY ", "abcd", 'Y', 30, 50);
}

TEST(a_substitution_is_repeated_until_it_is_left_out) {
    const char *prompt = "abcdefgh#ijk#lmn#opq#rst.";
    check_guess(prompt, "abcdefgh%ijk", '%', 40, 99);
    check_guess(prompt, "abcdefgh%ijk%l", 'm', 50, 99);
    check_guess(prompt, "abcdefgh%ijk#lmn", '#', 70, 99);
}

TEST(a_draft_may_repeat_itself) {
    check_guess("xy", "ababababab", 'a', 80, 99);
}

TEST(generations_share_nothing) {
    int32_t first[] = {1, 2, 3, 4, 1, 2, 3}, second[] = {7, 1, 2, 3};
    Request request = {.prompt.count = 1};
    Generation generations[] = {{.request = &request, .tokens = first, .count = 7, .sequence = MAX_SEQUENCES - 1},
                                {.request = &request, .tokens = second, .count = 4}};
    Drafter *drafter = suffix_drafter_open();
    Guess guesses[2] = {0};
    assert_true(drafter->guess(drafter, (Draft[]){{generations, 0}, {generations + 1, 0}}, 2, guesses, NULL));
    assert_true(guesses[0].token == 4 && guesses[0].chance > 0 && guesses[1].chance == 0);
    drafter->forget(drafter, generations);
    drafter->forget(drafter, generations + 1);
    generations[1].sequence = generations[0].sequence;
    assert_true(ask(drafter, generations + 1, 0).chance == 0);
    drafter->close(drafter);
}

// A search of all earlier places would not end in the test's time.
TEST(a_long_text_is_copied_while_the_index_grows) {
    enum { PROMPT = 100000, COUNT = 3 * PROMPT, BEGINNING = 8 };
    int32_t *tokens = malloc(COUNT * sizeof *tokens);
    for (int vocabulary = 1; vocabulary <= 1000; vocabulary *= 1000) {
        for (int i = 0; i < COUNT; i++) tokens[i] = random_bits(0, i % PROMPT) % vocabulary;
        Request request = {.prompt.count = PROMPT};
        Generation generation = {.request = &request, .tokens = tokens, .count = PROMPT + BEGINNING};
        Drafter *drafter = suffix_drafter_open();
        for (; generation.count + 3 < COUNT; generation.count += 1 + generation.count % 7)
            assert_int_equal(ask(drafter, &generation, 3).token, tokens[generation.count + 3]);
        drafter->close(drafter);
    }
    free(tokens);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_longer_match_is_surer),
                                       cmocka_unit_test(the_copy_is_picked_up_after_an_edit),
                                       cmocka_unit_test(the_copy_counts_for_more_than_a_later_place),
                                       cmocka_unit_test(places_that_disagree_are_less_sure),
                                       cmocka_unit_test(a_substitution_is_repeated_until_it_is_left_out),
                                       cmocka_unit_test(a_draft_may_repeat_itself),
                                       cmocka_unit_test(generations_share_nothing),
                                       cmocka_unit_test(a_long_text_is_copied_while_the_index_grows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
