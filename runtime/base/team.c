#include "runtime/base/team.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/mapping_guard.h"
#include "runtime/base/numbers.h"
#include "runtime/base/thread_state.h"

// Looks at the barrier before sleeping: some milliseconds' worth, since waking a thread takes longer than most kernels
// of a decode step.
enum { PATIENCE = 1 << 16, LOOKS_BETWEEN_YIELDS = 1 << 8 };

enum { FETCHED_PER_LOOK = 8 * CACHE_LINE, MOST_FETCHED = 256 << 10 }; // which any second-level cache holds

typedef struct Member {
    Worker worker;
    Team *team;
    pthread_t thread;
} Member;

struct Team {
    Barrier barrier;
    pthread_mutex_t starting; // held until the team knows its size
    TeamJob *job;             // NULL tells the threads to end
    void *context;
    int count;
    Member members[]; // and after them, their Claims
};

// The count wraps around.
static bool has_reached(unsigned arrivals, unsigned goal) {
    return arrivals - goal < UINT_MAX / 2;
}

static void sleep_until(Barrier *barrier, unsigned goal) {
    atomic_fetch_add(&barrier->sleepers, 1);
    for (unsigned seen; !has_reached(seen = atomic_load(&barrier->arrivals), goal);)
        syscall(SYS_futex, &barrier->arrivals, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    atomic_fetch_sub(&barrier->sleepers, 1);
}

static void barrier_wait(Barrier *barrier, unsigned goal, const char *wanted, size_t bytes) {
    if (atomic_fetch_add(&barrier->arrivals, 1) + 1 == goal) {
        if (atomic_load(&barrier->sleepers))
            syscall(SYS_futex, &barrier->arrivals, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
        return;
    }
    for (size_t look = 1, fetched = 0; look <= PATIENCE; look++, fetched += FETCHED_PER_LOOK) {
        if (has_reached(atomic_load_explicit(&barrier->arrivals, memory_order_acquire), goal)) return;
        if (fetched < bytes && fetched < MOST_FETCHED)
            for (int line = 0; line < FETCHED_PER_LOOK; line += CACHE_LINE)
                __builtin_prefetch(wanted + fetched + line, 0, 2);
        else if (look % LOOKS_BETWEEN_YIELDS) __builtin_ia32_pause();
        else sched_yield(); // in case another process has pushed a teammate onto this core
    }
    sleep_until(barrier, goal);
}

// The count of claims that the last round used is cleared in this one, when nobody takes from it.
void worker_wait_fetching(Worker *worker, const char *wanted, size_t bytes) {
    barrier_wait(worker->barrier, (worker->round + 1) * worker->count, wanted, bytes);
    atomic_store_explicit(&worker->claims[worker->index].taken[worker->round++ % 2], 0, memory_order_relaxed);
    worker->emptied = 0;
}

static void *serve(void *context) {
    Member *member = context;
    Team *team = member->team;
    thread_use_plain_floats();
    mapping_guard_unblock_signal();
    pthread_mutex_lock(&team->starting);
    pthread_mutex_unlock(&team->starting);
    for (worker_wait(&member->worker); team->job; worker_wait(&member->worker)) {
        team->job(&member->worker, team->context);
        worker_wait(&member->worker);
    }
    return NULL;
}

Team *team_start(int threads, void *shared, char *own, size_t own_bytes, Error *error) {
    size_t bytes = sizeof(Team) + threads * (sizeof(Member) + sizeof(Claims));
    Team *team = aligned_alloc(CACHE_LINE, bytes);
    if (!team) return error_set(error, "out of memory"), NULL;
    memset(team, 0, bytes);
    pthread_mutex_init(&team->starting, NULL);
    pthread_mutex_lock(&team->starting);
    int problem = 0;
    for (team->count = 1; team->count < threads; team->count++) {
        Member *member = &team->members[team->count];
        member->team = team;
        problem = pthread_create(&member->thread, NULL, serve, member);
        if (problem) break;
    }
    Claims *claims = (Claims *)(team->members + threads);
    for (int i = 0; i < team->count; i++)
        team->members[i].worker =
            (Worker){i, team->count, &team->barrier, claims, .shared = shared, .own = own ? own + i * own_bytes : NULL};
    pthread_mutex_unlock(&team->starting);
    if (!problem) return team;
    team_stop(team);
    error_set(error, "cannot start %d threads: %s", threads, strerror(problem));
    return NULL;
}

int team_threads(const Team *team) {
    return team->count;
}

void team_run(Team *team, TeamJob *job, void *context) {
    Worker *first = &team->members[0].worker;
    team->job = job;
    team->context = context;
    worker_wait(first);
    bool was_blocked = mapping_guard_unblock_signal();
    job(first, context);
    if (was_blocked) mapping_guard_block_signal();
    worker_wait(first);
}

void team_stop(Team *team) {
    if (!team) return;
    team->job = NULL;
    worker_wait(&team->members[0].worker);
    for (int i = 1; i < team->count; i++) pthread_join(team->members[i].thread, NULL);
    pthread_mutex_destroy(&team->starting);
    free(team);
}
