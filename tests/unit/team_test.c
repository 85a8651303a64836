#include "runtime/base/team.h"

#include "runtime/base/clock.h"
#include "tests/unit/check.h"

enum { MOST_THREADS = 9, ROUNDS = 200, TASKS = 23 };

typedef struct Record {
    int rounds[MOST_THREADS]; // plain memory, which only the barrier orders
    int done[TASKS];
    atomic_int mistakes;
} Record;

static void meet(Worker *worker, void *context) {
    Record *record = context;
    for (int round = 1; round <= ROUNDS; round++) {
        if (round == 7 && worker->index == worker->count - 1) usleep(50000); // so that the others go to sleep
        record->rounds[worker->index] = round;
        worker_wait(worker);
        for (int i = 0; i < worker->count; i++) record->mistakes += record->rounds[i] != round;
        worker_wait(worker);
    }
}

static void take_tasks(Worker *worker, void *context) {
    Record *record = context;
    for (int task; (task = worker_claim(worker, TASKS)) >= 0;) record->done[task]++;
    worker_wait(worker);
    Share share = worker_share(worker, TASKS);
    for (int task = share.begin; task < share.end; task++) record->done[task]++;
    ++*(char *)worker->own;
}

static const int team_sizes[] = {1, 2, 3, MOST_THREADS};

TEST(nobody_passes_the_barrier_early) {
    for (size_t i = 0; i < COUNT_OF(team_sizes); i++) {
        Record record = {0};
        Team *team = team_start(team_sizes[i], NULL, (char[1]){0}, 0, &(Error){0});
        team_run(team, meet, &record);
        assert_int_equal(record.mistakes, 0);
        assert_int_equal(record.rounds[team_sizes[i] - 1], ROUNDS);
        team_stop(team);
    }
}

TEST(every_task_is_done_once_in_every_job) {
    enum { JOBS = 100 };
    for (size_t i = 0; i < COUNT_OF(team_sizes); i++) {
        Record record = {0};
        char own[MOST_THREADS] = {0};
        Team *team = team_start(team_sizes[i], NULL, own, 1, &(Error){0});
        for (int job = 0; job < JOBS; job++) team_run(team, take_tasks, &record);
        for (int task = 0; task < TASKS; task++) assert_int_equal(record.done[task], 2 * JOBS);
        for (int j = 0; j < MOST_THREADS; j++) assert_int_equal(own[j], j < team_sizes[i] ? JOBS : 0);
        team_stop(team);
    }
}

// The second thread claims nothing until the first has found no more.
static void wait_to_be_relieved(Worker *worker, void *context) {
    Record *record = context;
    while (worker->index && !record->mistakes) usleep(1000);
    while (worker_claim(worker, TASKS) >= 0) record->rounds[worker->index]++;
    record->mistakes = 1;
}

TEST(a_slow_thread_is_relieved_of_its_share) {
    Record record = {0};
    Team *team = team_start(2, NULL, (char[1]){0}, 0, &(Error){0});
    team_run(team, wait_to_be_relieved, &record);
    assert_int_equal(record.rounds[0], TASKS);
    assert_int_equal(record.rounds[1], 0);
    team_stop(team);
}

// Each stage adds one to every task's count, and finds the counts that the last left.
typedef struct Stages {
    int done[TASKS], total;
    int size, changes_within; // of the team, and how often it changed after a job's first stage
    bool stalls;              // the last worker is not running for a while in each stage
    atomic_int mistakes;
} Stages;

enum { STAGES = 40 };

static void count_stage(Worker *worker, void *context, int stage) {
    Stages *stages = context;
    worker_wait(worker);
    if (stages->stalls && worker->index && worker->index == worker->count - 1) usleep(3000);
    if (!worker->index) {
        stages->changes_within += stage && worker->count != stages->size;
        stages->size = worker->count;
    }
    for (int task; (task = worker_claim(worker, TASKS)) >= 0;)
        stages->mistakes += stages->done[task]++ != stages->total + stage;
}

static void run_stages(Team *team, int wanted, Stages *stages) {
    team_run_stages(team, wanted, count_stage, stages, 0, STAGES);
    stages->total += STAGES;
    assert_int_equal(stages->mistakes, 0);
    for (int task = 0; task < TASKS; task++) assert_int_equal(stages->done[task], stages->total);
}

TEST(a_job_has_the_workers_that_it_wants) {
    Stages stages = {0};
    Team *team = team_start(MOST_THREADS, NULL, NULL, 0, &(Error){0});
    for (int job = 0; job < 30; job++) {
        int wanted = 1 + job * 7 % (MOST_THREADS + 1);
        run_stages(team, wanted, &stages);
        assert_int_equal(stages.size, min_of(wanted, MOST_THREADS));
    }
    team_stop(team);
}

static void read_own_topology(Topology *topology, cpu_set_t *allowed) {
    assert_int_equal(sched_getaffinity(0, sizeof *allowed, allowed), 0);
    topology_read(topology, "/sys/devices", allowed);
}

// However busy the machine is, the team tries more threads at times. The deadline only ends a failure.
TEST(a_team_that_is_held_up_shrinks_within_a_job_and_tries_again) {
    static Topology topology;
    read_own_topology(&topology, &(cpu_set_t){0});
    Stages stages = {.stalls = true};
    Team *team = team_start_adaptive(2, &topology, &(Error){0});
    double deadline = clock_seconds() + 60;
    while ((stages.changes_within < 3 || stages.size > 1) && clock_seconds() < deadline) {
        run_stages(team, 2, &stages);
        usleep(10000);
    }
    assert_true(stages.changes_within >= 3);
    assert_int_equal(stages.size, 1);
    team_stop(team);
}

typedef struct Affinities {
    cpu_set_t allowed;
    atomic_int most_workers, pinned;
} Affinities;

static void compare_affinity(Worker *worker, void *context) {
    Affinities *affinities = context;
    cpu_set_t own;
    sched_getaffinity(0, sizeof own, &own);
    affinities->pinned += !CPU_EQUAL(&own, &affinities->allowed);
    if (worker->index) affinities->most_workers = worker->count;
}

// Each processor is made a node of its own, in both orders, so that even the caller's thread has to move.
TEST(placing_threads_pins_none) {
    static Topology topology;
    Affinities affinities = {0};
    read_own_topology(&topology, &affinities.allowed);
    if (topology.count < 2) skip();
    topology.count = 2;
    for (int order = 0; order < 2; order++) {
        Processor *both = topology.processors, first = both[0];
        both[0] = (Processor){both[1].id, .node = 0}, both[1] = (Processor){first.id, .node = 1};
        Team *team = team_start_adaptive(2, &topology, &(Error){0});
        for (affinities.most_workers = 0; affinities.most_workers < 2; usleep(1000))
            team_run(team, compare_affinity, &affinities);
        assert_int_equal(affinities.pinned, 0);
        team_stop(team);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nobody_passes_the_barrier_early),
        cmocka_unit_test(every_task_is_done_once_in_every_job),
        cmocka_unit_test(a_slow_thread_is_relieved_of_its_share),
        cmocka_unit_test(a_job_has_the_workers_that_it_wants),
        cmocka_unit_test(a_team_that_is_held_up_shrinks_within_a_job_and_tries_again),
        cmocka_unit_test(placing_threads_pins_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
