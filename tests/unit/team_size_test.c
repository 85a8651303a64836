#include "runtime/base/team_size.h"

#include "tests/unit/check.h"

// A made-up machine, on which time passes in a scheduler's turns. While more threads want to run than it has cores,
// the teams on it lose every second turn.
static const double TURN = 0.004;

typedef struct Program {
    TeamSize policy;
    int wanted, size;
    double work; // seconds of one thread
} Program;

typedef struct Machine {
    int cores, busy;
    bool hides_idle; // as where a process may use only some processors
    int turn, count;
    Program programs[2];
} Machine;

static int spare_cores(const Machine *machine) {
    int spare = machine->cores - machine->busy;
    for (int i = 0; i < machine->count; i++) spare -= machine->programs[i].size;
    return spare;
}

static Program *start(Machine *machine, int threads) {
    int idle = (int)max_of(0, spare_cores(machine) - 1);
    Program *program = &machine->programs[machine->count++];
    double now = machine->turn * TURN;
    TeamSize policy =
        machine->hides_idle ? team_size_new(threads, 0, 1000, now) : team_size_new(threads, idle, idle, now);
    *program = (Program){policy, threads, .size = policy.limit};
    return program;
}

// Returns the first program's speed, in threads.
static double run_for(Machine *machine, double seconds) {
    machine->programs->work = 0;
    for (int end = machine->turn + (int)(seconds / TURN + 0.5); machine->turn < end;) {
        int spare = spare_cores(machine);
        bool is_lost = ++machine->turn % 2 == 0 && spare < 0;
        for (Program *program = machine->programs; program < machine->programs + machine->count; program++) {
            bool is_held = is_lost && program->size > 1;
            if (!is_held) program->work += TURN * program->size;
            program->size = team_size_choose(
                &program->policy, (TeamObservation){machine->turn * TURN, program->size, is_held ? TURN : 0, -spare,
                                                    program->wanted, machine->hides_idle ? 0 : (int)max_of(0, spare)});
            assert_in_range(program->size, 1, program->wanted);
        }
    }
    return machine->programs->work / seconds;
}

static int hold(TeamSize *policy, int size, double now, double held, int late) {
    return team_size_choose(policy, (TeamObservation){now, size, held, late, .wanted = size});
}

TEST(an_idle_machine_is_used_whole_from_the_start) {
    for (int hides_idle = 0; hides_idle < 2; hides_idle++) {
        Machine machine = {16, .hides_idle = hides_idle};
        start(&machine, 16);
        assert_true(run_for(&machine, 2) > 15.999);
    }
}

TEST(a_team_starts_without_the_cores_that_are_busy) {
    assert_int_equal(start(&(Machine){2, .busy = 1}, 2)->size, 1);
    assert_int_equal(start(&(Machine){16, .busy = 3}, 16)->size, 13);
    assert_int_equal(start(&(Machine){16, .busy = 3}, 8)->size, 8);
    assert_int_equal(start(&(Machine){16, .busy = 99}, 16)->size, 1);
}

TEST(a_team_settles_on_the_free_cores_and_returns_when_all_are) {
    static const int cases[][2] = {{2, 1}, {4, 1}, {16, 1}, {16, 5}, {16, 15}, {64, 40}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        int cores = cases[i / 2][0], busy = cases[i / 2][1];
        Machine machine = {cores, .hides_idle = i % 2};
        Program *program = start(&machine, cores);
        run_for(&machine, 1);
        machine.busy = busy;
        run_for(&machine, 2);
        assert_true(run_for(&machine, 10) > 0.98 * (cores - busy));
        machine.busy = 0;
        run_for(&machine, 1.2);
        assert_int_equal(program->size, cores);
    }
}

TEST(trials_that_fail_become_rare_but_do_not_end) {
    Machine machine = {2, .busy = 1};
    Program *program = start(&machine, 2);
    int trials = 0;
    for (int before = 1; machine.turn * TURN < 10; before = program->size) {
        run_for(&machine, TURN);
        trials += program->size > before;
    }
    assert_in_range(trials, 10, 13);
}

TEST(two_teams_divide_the_cores) {
    for (int cores = 2; cores <= 32; cores *= 2) {
        Machine machine = {.cores = cores};
        Program *first = start(&machine, cores), *second = start(&machine, cores);
        run_for(&machine, 2);
        second->work = 0;
        run_for(&machine, 10);
        assert_true(first->work > 9.5 && second->work > 9.5);
        assert_true(first->work + second->work > 9.5 * cores);
    }
}

TEST(a_lone_delay_and_a_steady_small_one_are_tolerated) {
    TeamSize policy = team_size_new(2, 1, 1, 0);
    assert_int_equal(hold(&policy, 2, 1, 0.01, 1), 2);
    for (int i = 0; i < 100; i++) assert_int_equal(hold(&policy, 2, 2 + 0.01 * i, 0.002, 1), 2);
}

TEST(a_large_team_tolerates_less_and_loses_half_at_most) {
    TeamSize policy = team_size_new(32, 31, 31, 0);
    int size = 32;
    for (int i = 0; i < 5 && size == 32; i++) size = hold(&policy, 32, 2 + 0.01 * i, 0.002, 30);
    assert_int_equal(size, 16);
    for (int i = 0; i < 3; i++)
        assert_int_equal(hold(&policy, 32, 2.03 + 0.004 * i, 0.004, 30), 16); // not yet in force
}

TEST(a_limit_from_prefill_spares_decoding) {
    TeamSize policy = team_size_new(16, 15, 15, 0);
    hold(&policy, 16, 1, TURN, 2);
    assert_int_equal(hold(&policy, 16, 1 + 2 * TURN, TURN, 2), 14);
    assert_int_equal(team_size_choose(&policy, (TeamObservation){5, 14, .wanted = 8, .idle = 2}), 8);
    assert_int_equal(team_size_choose(&policy, (TeamObservation){6, 8, .wanted = 16, .idle = 2}), 15);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_idle_machine_is_used_whole_from_the_start),
        cmocka_unit_test(a_team_starts_without_the_cores_that_are_busy),
        cmocka_unit_test(a_team_settles_on_the_free_cores_and_returns_when_all_are),
        cmocka_unit_test(trials_that_fail_become_rare_but_do_not_end),
        cmocka_unit_test(two_teams_divide_the_cores),
        cmocka_unit_test(a_lone_delay_and_a_steady_small_one_are_tolerated),
        cmocka_unit_test(a_large_team_tolerates_less_and_loses_half_at_most),
        cmocka_unit_test(a_limit_from_prefill_spares_decoding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
