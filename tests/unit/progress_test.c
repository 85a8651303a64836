#include "compiler/base/progress.h"

#include "tests/unit/check.h"

// Of a task that takes so many updates, which are `seconds` apart.
static int lines_logged(int updates, double seconds) {
    MemoryFile log = memory_file("", 0);
    int own = dup(STDERR_FILENO);
    dup2(log.descriptor, STDERR_FILENO);
    Countdown countdown = countdown_start("working", 1);
    countdown_begin_stage(&countdown, "the only stage", 1);
    for (int i = 1; i <= updates; i++) {
        countdown.started_s -= seconds, countdown.shown_s -= seconds;
        countdown_update(&countdown, (double)i / updates);
    }
    dup2(own, STDERR_FILENO);
    close(own);
    int lines = 0;
    char c;
    for (off_t at = 0; pread(log.descriptor, &c, 1, at) == 1; at++) lines += c == '\n';
    close(log.descriptor);
    return lines;
}

TEST(a_log_gets_a_line_for_each_twentieth_of_a_long_task) {
    assert_in_range(lines_logged(3600, 1), 20, 21);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_log_gets_a_line_for_each_twentieth_of_a_long_task)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
