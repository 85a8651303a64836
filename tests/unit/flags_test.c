#include "runtime/base/flags.h"

#include <limits.h>

#include "tests/unit/check.h"

typedef struct Line {
    bool on;
    const char *text, *first_operand;
    int integer;
    float real;
    unsigned long long seed;
    const char *room[2][16];
    Words texts, others;
    Error error;
} Line;

#define PARSE(line, ...) parse(line, (char *[]){__VA_ARGS__, NULL})

enum { FIRST = 1, SECOND = 2, THIRD = 4 };

static const Command commands[] = {{FIRST, .name = "first"}, {SECOND, .name = "second"}, {THIRD, .name = "third"}, {0}};

static bool parse(Line *line, char **words) {
    *line = (Line){.texts.items = line->room[0], .others.items = line->room[1]};
    const Flag flags[] = {
        {FIRST, "--on", .on = &line->on},
        {FIRST, "--text", "-t", .text = &line->text},
        {FIRST, "--texts", .texts = &line->texts},
        {FIRST, "--integer", .integer = &line->integer, .least = -1, .most = INT_MAX},
        {FIRST, "--real", .real = &line->real, .most = 1},
        {FIRST, "--seed", .seed = &line->seed},
        {SECOND | THIRD, "--other", .on = &line->on},
        {0},
    };
    int count = 0;
    while (words[count]) count++;
    line->first_operand = flags_first_operand((Usage){commands, flags}, count, words);
    return flags_parse((Usage){commands, flags}, commands, count, words, &line->others, &line->error);
}

TEST(reads_every_kind_of_value) {
    Line line;
    assert_true(PARSE(&line, "--on", "word", "-t", "--on", "--integer=2147483647", "--real", ".5", "--texts=a=b",
                      "--texts", "c", "--seed", "18446744073709551615"));
    assert_true(line.on && line.integer == INT_MAX && line.real == 0.5f && line.seed == ULLONG_MAX);
    assert_string_equal(line.text, "--on");
    assert_true(line.texts.count == 2 && line.others.count == 1);
    assert_string_equal(line.texts.items[0], "a=b");
    assert_true(PARSE(&line, "--integer", "010", "--real=0"));
    assert_int_equal(line.integer, 10);
}

TEST(leaves_what_is_no_flag) {
    Line line;
    assert_true(PARSE(&line, "", "-", "- item", "-5", "---", "--", "--on", "--"));
    assert_int_equal(line.others.count, 7);
    assert_false(line.on);
}

TEST(finds_the_first_operand) {
    Line line;
    assert_true(PARSE(&line, "--on", "-t", "second", "--real=1", "third", "first"));
    assert_string_equal(line.first_operand, "third");
    assert_true(PARSE(&line, "--on", "--", "third"));
    assert_null(line.first_operand);
}

TEST(names_what_is_wrong) {
    static char *const cases[][2] = {
        {"--tex=a", "unknown flag '--tex'"},
        {"--other=1", "first takes no --other; it is a flag of second, third"},
        {"--on=1", "--on takes no value"},
        {"-t", "--text needs a value"},
        {"--text=", "--text needs a value"},
        {"--integer=2147483648", "from -1 to 2147483647, not '2147483648'"},
        {"--integer=18446744073709551617", "a whole number"},
        {"--integer=-2", "a whole number"},
        {"--integer=1e3", "a whole number"},
        {"--integer= ", "a whole number"},
        {"--real=nan", "from 0 to 1"},
        {"--real=0,5", "not '0,5'"},
        {"--seed=-1", "from 0 to 2^64 - 1"},
        {"--seed=18446744073709551616", "from 0 to 2^64 - 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Line line;
        assert_false(PARSE(&line, cases[i][0]));
        assert_contains(line.error.message, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_kind_of_value),
        cmocka_unit_test(leaves_what_is_no_flag),
        cmocka_unit_test(finds_the_first_operand),
        cmocka_unit_test(names_what_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
