// The first worker calls each of the others to a job, and they run its stages together. To change the team's size it
// ends the job after the next stage, and calls another for the rest.
#include "runtime/base/team.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/cores.h"
#include "runtime/base/mapping_guard.h"
#include "runtime/base/numbers.h"
#include "runtime/base/team_size.h"
#include "runtime/base/thread_state.h"

// A thread spins so long before it sleeps, since waking it takes longer than most kernels of a decode step.
static const double PATIENCE_SECONDS = 3e-3;

// A thread that gets no CPU time for so long has lost its core. Waking takes less, and a scheduler's turn more.
static const double WATCH_SECONDS = 250e-6;

enum { LOOKS_BETWEEN_CLOCKS = 1 << 8, STAGES_BETWEEN_CLOCKS = 16, ANY_PROCESSOR = -1 };

enum { FETCHED_PER_LOOK = 8 * CACHE_LINE, MOST_FETCHED = 256 << 10 }; // which any second-level cache holds

// A count that threads wait for. It wraps around.
typedef struct Counter {
    _Alignas(CACHE_LINE) atomic_uint value;
    atomic_uint sleepers;
} Counter;

typedef struct Member {
    Worker worker;
    Counter calls;                             // to jobs
    _Alignas(CACHE_LINE) atomic_uint arrivals; // at this job's barriers
    int processor;                             // to move to before this job
    clockid_t cpu_clock;
    Team *team;
    pthread_t thread;
} Member;

typedef struct Job {
    TeamStage *stage; // NULL tells the threads to end
    void *context;
    int first, end;
} Job;

struct Team {
    Counter barrier; // arrivals in this job

    _Alignas(CACHE_LINE) Job job;
    atomic_uint last_round;   // no stage starts once the workers have waited so often
    atomic_int size;          // of the last job
    const Topology *topology; // NULL unless it adapts
    int count;

    // Since the last observation: the workers' waits for ones that were not running, and how many had not arrived
    _Alignas(CACHE_LINE) _Atomic int64_t held_ns;
    atomic_int late;

    // The first worker's
    int wanted;
    TeamSize policy;
    long major_faults;

    Member members[]; // and after them, their Claims
};

// Waiting

static bool has_reached(unsigned value, unsigned goal) {
    return value - goal < UINT_MAX / 2;
}

static bool is_at(const Counter *counter, unsigned goal) {
    return has_reached(atomic_load_explicit(&counter->value, memory_order_acquire), goal);
}

static void wake_sleepers(Counter *counter) {
    if (atomic_load(&counter->sleepers))
        syscall(SYS_futex, &counter->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void sleep_until(Counter *counter, unsigned goal) {
    atomic_fetch_add(&counter->sleepers, 1);
    for (unsigned seen; !has_reached(seen = atomic_load(&counter->value), goal);)
        syscall(SYS_futex, &counter->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    atomic_fetch_sub(&counter->sleepers, 1);
}

// False after `seconds`, or once the team works without this member. It yields to whoever waits for this core, but not
// within an adaptive team's job: that would hide a teammate on the same core, or give another program a whole turn.
static bool spin_until(const Member *member, const Counter *counter, unsigned goal, double seconds) {
    const Team *team = member->team;
    for (double end = 0;;) {
        for (int look = 0; look < LOOKS_BETWEEN_CLOCKS; look++, __builtin_ia32_pause())
            if (is_at(counter, goal)) return true;
        double now = clock_seconds();
        if (end == 0) end = now + seconds;
        if (now > end || member->worker.index >= team->size) return false;
        if (!team->topology || counter == &member->calls) sched_yield();
    }
}

static int64_t cpu_nanoseconds(clockid_t clock) {
    struct timespec used = {0};
    clock_gettime(clock, &used);
    return used.tv_sec * 1000000000 + used.tv_nsec;
}

static const Member *first_missing(const Member *member) {
    const Member *other = member->team->members, *last = other + member->worker.count - 1;
    while (other < last && other->arrivals > member->worker.round) other++;
    return other;
}

// A long wait may be for a teammate with more to do, or for one that is not running. Its CPU clock tells which. In the
// second case this thread sleeps at once, which frees a core for that one, and reports the time that was lost.
static void wait_watching(Member *member, unsigned goal) {
    Team *team = member->team;
    if (spin_until(member, &team->barrier, goal, WATCH_SECONDS)) return;
    for (int watches = 1; watches < PATIENCE_SECONDS / WATCH_SECONDS; watches++) {
        double start = clock_seconds() - WATCH_SECONDS;
        clockid_t missing = first_missing(member)->cpu_clock;
        int64_t used = cpu_nanoseconds(missing);
        if (spin_until(member, &team->barrier, goal, WATCH_SECONDS)) return;
        if (cpu_nanoseconds(missing) > used) continue;
        team->late = (int)(goal - team->barrier.value);
        sleep_until(&team->barrier, goal);
        int64_t waited = (int64_t)(1e9 * (clock_seconds() - start));
        team->held_ns += max_of(0, waited - (cpu_nanoseconds(missing) - used));
        return;
    }
    sleep_until(&team->barrier, goal);
}

// Whether this member is the last. After a job's last barrier its worker is no longer its own.
static bool arrive(Member *member, unsigned goal) {
    Counter *barrier = &member->team->barrier;
    atomic_store_explicit(&member->arrivals, member->worker.round + 1, memory_order_relaxed);
    if (atomic_fetch_add(&barrier->value, 1) + 1 != goal) return false;
    wake_sleepers(barrier);
    return true;
}

static unsigned next_goal(const Worker *worker) {
    return (worker->round + 1) * worker->count;
}

static void wait_for_others(Member *member, unsigned goal, const char *wanted, size_t bytes) {
    Counter *barrier = &member->team->barrier;
    for (size_t fetched = 0; fetched < bytes && fetched < MOST_FETCHED; fetched += FETCHED_PER_LOOK) {
        if (is_at(barrier, goal)) return;
        for (int line = 0; line < FETCHED_PER_LOOK; line += CACHE_LINE)
            __builtin_prefetch(wanted + fetched + line, 0, 2);
    }
    if (member->team->topology) wait_watching(member, goal);
    else if (!spin_until(member, barrier, goal, PATIENCE_SECONDS)) sleep_until(barrier, goal);
}

// The count of claims that the last round used is cleared in this one, when nobody takes from it.
void worker_wait_fetching(Worker *worker, const char *wanted, size_t bytes) {
    unsigned goal = next_goal(worker);
    if (!arrive((Member *)worker, goal)) wait_for_others((Member *)worker, goal, wanted, bytes);
    atomic_store_explicit(&worker->claims[worker->index].taken[worker->round++ % 2], 0, memory_order_relaxed);
    worker->emptied = 0;
}

// Size and processors

static long count_major_faults(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_majflt;
}

// Fewer threads would not help one that waits for the disk.
static bool has_waited_for_disk(Team *team) {
    long before = team->major_faults;
    team->major_faults = count_major_faults();
    return team->major_faults > before;
}

static int choose_size(Team *team, int stage) {
    bool was_held = atomic_load_explicit(&team->held_ns, memory_order_relaxed) > 0;
    if (!was_held && (team->policy.limit >= team->wanted || stage % STAGES_BETWEEN_CLOCKS))
        return (int)min_of(team->policy.limit, team->wanted);
    TeamObservation seen = {clock_seconds(), team->size, .late = team->late, .wanted = team->wanted};
    if (was_held) seen.held = 1e-9 * (double)atomic_exchange(&team->held_ns, 0) / (double)max_of(1, seen.size - 1);
    if (was_held && has_waited_for_disk(team)) seen.held = 0;
    if (team_size_may_grow(&team->policy, seen)) seen.idle = cores_surely_idle();
    return team_size_choose(&team->policy, seen);
}

// The scheduler may wake two threads on one core, and knows nothing of their weights' nodes. So a team that has all the
// threads that it wants places them when they wake or change their shares. The caller's stays if it can.
static void assign_processors(Team *team, int size) {
    bool is_new = size != team->size;
    for (int i = 1; i < size; i++) is_new |= team->members[i].calls.sleepers > 0;
    Processor assigned[CPU_SETSIZE];
    if (!team->topology || size != team->wanted || !is_new || !topology_assign(team->topology, size, assigned)) return;
    for (int i = 0, current = sched_getcpu(); i < size; i++) {
        team->members[i].processor = assigned[i].id;
        if (assigned[i].id == current && assigned[i].node == assigned->node)
            team->members[i].processor = assigned->id, team->members->processor = current;
    }
}

// It is not pinned there, so the scheduler can still take it away from another program.
static void move_to_processor(const Member *member) {
    cpu_set_t allowed, only;
    if (member->processor == ANY_PROCESSOR || member->processor == sched_getcpu() ||
        sched_getaffinity(0, sizeof allowed, &allowed) != 0 || !CPU_ISSET(member->processor, &allowed))
        return;
    CPU_ZERO(&only);
    CPU_SET(member->processor, &only);
    if (sched_setaffinity(0, sizeof only, &only) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

// Jobs

// Returns the stage that it stopped before. All workers stop at the same, since none passes the barrier of
// `last_round` before the first has set that.
static int run_job(Member *member) {
    Team *team = member->team;
    Worker *worker = &member->worker;
    int stage = team->job.first;
    for (; stage < team->job.end && worker->round < team->last_round; stage++) {
        if (!worker->index && team->last_round == UINT_MAX && choose_size(team, stage) != worker->count)
            team->last_round = worker->round + 1;
        team->job.stage(worker, team->job.context, stage);
    }
    return stage;
}

static void *serve(void *context) {
    Member *member = context;
    thread_use_plain_floats();
    mapping_guard_unblock_signal();
    for (unsigned call = 1;; call++) {
        if (!spin_until(member, &member->calls, call, PATIENCE_SECONDS)) sleep_until(&member->calls, call);
        if (!member->team->job.stage) return NULL;
        move_to_processor(member);
        run_job(member);
        arrive(member, next_goal(&member->worker));
    }
}

static void call_members(Team *team, int size) {
    for (Member *member = team->members + 1; member < team->members + size; member++) {
        atomic_fetch_add(&member->calls.value, 1);
        wake_sleepers(&member->calls);
    }
}

static void prepare_job(Team *team, int size) {
    for (Member *member = team->members; member < team->members + size; member++) {
        Worker *worker = &member->worker;
        worker->count = size, worker->round = 0, worker->emptied = 0;
        for (int i = 0; i < 2; i++)
            atomic_store_explicit(&worker->claims[worker->index].taken[i], 0, memory_order_relaxed);
        atomic_store_explicit(&member->arrivals, 0, memory_order_relaxed);
        member->processor = ANY_PROCESSOR;
    }
    assign_processors(team, size);
    team->size = size;
    team->last_round = UINT_MAX;
    team->barrier.value = 0;
}

void team_run_stages(Team *team, int wanted, TeamStage *stage, void *context, int first, int end) {
    Member *own = team->members;
    pthread_getcpuclockid(pthread_self(), &own->cpu_clock);
    bool was_blocked = mapping_guard_unblock_signal();
    team->wanted = (int)min_of(wanted, team->count);
    while (first < end) {
        team->job = (Job){stage, context, first, end};
        prepare_job(team, choose_size(team, first));
        move_to_processor(own);
        call_members(team, own->worker.count);
        first = run_job(own);
        worker_wait(&own->worker);
    }
    if (was_blocked) mapping_guard_block_signal();
}

typedef struct SingleStage {
    TeamJob *job;
    void *context;
} SingleStage;

static void run_single_stage(Worker *worker, void *context, int stage) {
    (void)stage;
    const SingleStage *single = context;
    single->job(worker, single->context);
}

void team_run(Team *team, TeamJob *job, void *context) {
    team_run_stages(team, team->wanted, run_single_stage, &(SingleStage){job, context}, 0, 1);
}

// The team

// Its threads sleep until the first job.
static Team *start(int threads, const Topology *topology, Error *error) {
    size_t bytes = sizeof(Team) + threads * (sizeof(Member) + sizeof(Claims));
    Team *team = aligned_alloc(CACHE_LINE, bytes);
    if (!team) return error_set(error, "out of memory"), NULL;
    memset(team, 0, bytes);
    team->size = 1;
    team->topology = topology, team->wanted = threads, team->policy = (TeamSize){.limit = threads};
    for (; team->count < threads; team->count++) {
        Member *member = &team->members[team->count];
        member->team = team;
        member->worker = (Worker){team->count, .claims = (Claims *)(team->members + threads)};
        if (!team->count) continue;
        int problem = pthread_create(&member->thread, NULL, serve, member);
        if (problem)
            return team_stop(team), error_set(error, "cannot start %d threads: %s", threads, strerror(problem)), NULL;
        pthread_getcpuclockid(member->thread, &member->cpu_clock);
    }
    return team;
}

Team *team_start(int threads, void *shared, char *own, size_t own_bytes, Error *error) {
    Team *team = start(threads, NULL, error);
    for (int i = 0; team && i < threads; i++)
        team->members[i].worker.shared = shared, team->members[i].worker.own = own ? own + i * own_bytes : NULL;
    return team;
}

// Some sandboxes count CPU time in ticks, so that every thread would seem to stand still. There the team is fixed.
Team *team_start_adaptive(int threads, const Topology *topology, Error *error) {
    int64_t used = cpu_nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    TeamSize policy = team_size_new(threads, cores_surely_idle(), cores_perhaps_idle(), clock_seconds());
    if (cpu_nanoseconds(CLOCK_THREAD_CPUTIME_ID) == used) return start(threads, NULL, error);
    Team *team = start(threads, topology, error);
    if (team) team->policy = policy, team->major_faults = count_major_faults();
    return team;
}

int team_threads(const Team *team) {
    return team->count;
}

void team_stop(Team *team) {
    if (!team) return;
    team->job.stage = NULL;
    call_members(team, team->count);
    for (int i = 1; i < team->count; i++) pthread_join(team->members[i].thread, NULL);
    free(team);
}
