#include "runtime/exec/mpi/watchdog.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/exec/mpi/heartbeats.h"
#include "runtime/exec/parallel/transport.h"

enum { REST_MICROSECONDS = 25000, LEAVING_REST_MICROSECONDS = 1000 };
enum { USUAL_TIMEOUT_SECONDS = 5, FIRST_TIMEOUTS = 3 }; // a rank's first heartbeat may take so many timeouts
enum { GRACE_SECONDS = 5 };                             // for rank 0 after a failure; the others wait a second more

// When a rank has died, or mpirun itself is told to stop, Open MPI waits a second, sends every rank SIGTERM, and kills
// them after one more. So during that second a short silence is a death, and half of it is left for the clients.
static const double KILL_SECONDS = 1, HURRIED_TIMEOUT_SECONDS = 0.6, DRAIN_SECONDS = 0.5;

typedef struct Peer {
    PeerNews news;
    double silent_seconds;
    atomic_bool has_host;
    char host[HOST_NAME_BYTES];
} Peer;

struct Watchdog {
    Link *link;
    Heartbeats *heartbeats;
    int rank, rank_count;
    const MpiWork *work;
    pthread_t thread;
    atomic_bool is_leaving;

    // The thread's own
    RankState state;
    Error cause;
    double now, terminated_at, failed_at; // on a clock that stands while this process is stopped
    bool has_cut_short;
    Peer peers[]; // by rank
};

bool watchdog_read_timeout(double *seconds, Error *error) {
    *seconds = USUAL_TIMEOUT_SECONDS;
    return read_timeout_variable("INGOT_RANK_TIMEOUT", seconds, error);
}

static void blame(Watchdog *watchdog, int rank, const char *fault) {
    const Peer *peer = &watchdog->peers[rank];
    bool has_host = peer->has_host;
    Error cause;
    error_set(&cause, "rank %d%s%s %s", rank, has_host ? " on " : "", has_host ? peer->host : "", fault);
    link_fail(watchdog->link, &cause);
}

// Silence

// A job that was suspended as a whole has lost no rank, so a long gap counts as a short one.
static void take_news(Watchdog *watchdog, double elapsed_seconds) {
    elapsed_seconds = fmin(elapsed_seconds, BEAT_SECONDS);
    watchdog->now += elapsed_seconds;
    for (int rank = 0; rank < watchdog->rank_count; rank++) {
        Peer *peer = &watchdog->peers[rank];
        PeerNews news = heartbeats_of(watchdog->heartbeats, rank);
        bool is_silent = rank != watchdog->rank && !news.state.has_left && news.beats == peer->news.beats;
        peer->silent_seconds = is_silent ? peer->silent_seconds + elapsed_seconds : 0;
        peer->news = news;
    }
}

static bool is_lost(const Watchdog *watchdog, int rank) {
    const Peer *peer = &watchdog->peers[rank];
    double timeout = (watchdog->peers->news.beats ? watchdog->peers->news.state : watchdog->state).timeout_seconds;
    if (!peer->news.beats) return peer->silent_seconds > FIRST_TIMEOUTS * timeout;
    bool is_hurried = watchdog->state.is_terminated && watchdog->now < watchdog->terminated_at + KILL_SECONDS;
    return peer->silent_seconds > (is_hurried ? HURRIED_TIMEOUT_SECONDS : timeout);
}

// Ranks fall silent together if their machine fails, or if one's death has got this rank's MPI stuck. Returns how many.
static int list_silent_ranks(const Watchdog *watchdog, double least_seconds, char *list, size_t size) {
    int count = 0;
    for (size_t rank = 0, length = 0; rank < (size_t)watchdog->rank_count && length < size; rank++)
        if (watchdog->peers[rank].silent_seconds > least_seconds)
            length += snprintf(list + length, size - length, count++ ? ", %zu" : "%zu", rank);
    return count;
}

static void find_lost_rank(Watchdog *watchdog) {
    int rank = 0;
    while (rank < watchdog->rank_count && !is_lost(watchdog, rank)) rank++;
    if (rank == watchdog->rank_count) return;
    double seconds = watchdog->peers[rank].silent_seconds;
    Error fault, silent;
    if (!watchdog->peers[rank].news.beats) {
        error_set(&fault, "cannot be reached from rank %d, which has waited %.0f s since the start", watchdog->rank,
                  seconds);
        blame(watchdog, rank, fault.message);
    } else if (list_silent_ranks(watchdog, seconds / 2, silent.message, sizeof silent.message) == 1) {
        error_set(&fault, "has died, hung or been cut off: rank %d has heard nothing from it for %.1f s",
                  watchdog->rank, seconds);
        blame(watchdog, rank, fault.message);
    } else {
        error_set(&fault, "a rank has died, hung or been cut off: for %.1f s rank %d has heard nothing from ranks %s",
                  seconds, watchdog->rank, silent.message);
        link_fail(watchdog->link, &fault);
    }
}

// SIGTERM

static sigset_t only_sigterm(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    return set;
}

static bool take_sigterm(Watchdog *watchdog) {
    sigset_t set = only_sigterm();
    if (sigtimedwait(&set, NULL, &(struct timespec){0}) < 0) return false;
    watchdog->state.is_terminated = true, watchdog->terminated_at = watchdog->now;
    return true;
}

// It then does what it would without MPI: `serve` drains at the first and stops at the second, and others end.
static void pass_sigterm_on(void) {
    sigset_t set = only_sigterm();
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    raise(SIGTERM);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
}

// If only rank 0 had the signal, it may take its time. If all had, the launcher sent it. Any other rank has been
// killed.
static void follow_up_sigterm(Watchdog *watchdog) {
    if (!watchdog->state.is_terminated || watchdog->now < watchdog->terminated_at + DRAIN_SECONDS) return;
    if (watchdog->rank) {
        if (!watchdog->peers->news.state.is_terminated) blame(watchdog, watchdog->rank, "was ended by SIGTERM");
        return;
    }
    for (int rank = 1; rank < watchdog->rank_count; rank++)
        if (!watchdog->peers[rank].news.state.is_terminated) return;
    struct sigaction action;
    if (watchdog->has_cut_short || sigaction(SIGTERM, NULL, &action) != 0 || action.sa_handler == SIG_DFL) return;
    watchdog->has_cut_short = true;
    pass_sigterm_on();
}

// Failure

static void report(const Watchdog *watchdog) {
    watchdog->work->report(watchdog->work->context, &watchdog->cause);
}

// Returns whether that is news.
static bool notice_failure(Watchdog *watchdog) {
    if (watchdog->state.has_failed || link_check(watchdog->link, &watchdog->cause)) return false;
    watchdog->state.has_failed = true, watchdog->failed_at = watchdog->now;
    if (!watchdog->rank) report(watchdog);
    return true;
}

static void end_if_due(Watchdog *watchdog) {
    double waited = watchdog->now - watchdog->failed_at;
    bool is_due = watchdog->rank ? is_lost(watchdog, 0) || waited > GRACE_SECONDS + 1
                                 : watchdog->is_leaving || waited > GRACE_SECONDS;
    if (!is_due) return;
    if (watchdog->rank && !watchdog->peers->news.state.has_failed) report(watchdog);
    link_abort(watchdog->link);
}

// The thread

// False once all ranks have left.
static bool look_around(Watchdog *watchdog) {
    RankState *state = &watchdog->state;
    // These two come first, so that no failure before them is missed.
    bool is_leaving = watchdog->is_leaving, has_ended = heartbeats_have_ended(watchdog->heartbeats);
    bool is_signalled = !state->has_left && take_sigterm(watchdog);
    find_lost_rank(watchdog);
    bool has_news = notice_failure(watchdog) || is_signalled;
    if (is_leaving && !state->has_left && !state->has_failed) state->has_left = has_news = true;
    if (has_news) heartbeats_tell(watchdog->heartbeats, *state);
    if (state->has_failed) return end_if_due(watchdog), true;
    if (state->has_left) return !has_ended;
    if (is_signalled && !watchdog->rank) pass_sigterm_on();
    follow_up_sigterm(watchdog);
    return true;
}

static void *watch(void *context) {
    Watchdog *watchdog = context;
    for (double before = clock_seconds(); look_around(watchdog);) {
        usleep(watchdog->state.has_left ? LEAVING_REST_MICROSECONDS : REST_MICROSECONDS);
        double after = clock_seconds();
        take_news(watchdog, after - before);
        before = after;
    }
    return NULL;
}

Watchdog *watchdog_start(Link *link, int tag, int rank, int rank_count, double timeout_seconds, const MpiWork *work,
                         Error *error) {
    Watchdog *watchdog = calloc(1, sizeof *watchdog + rank_count * sizeof(Peer));
    if (!watchdog) return error_set(error, "out of memory"), NULL;
    watchdog->link = link, watchdog->rank = rank, watchdog->rank_count = rank_count, watchdog->work = work;
    watchdog->state.timeout_seconds = timeout_seconds;
    watchdog->heartbeats = heartbeats_start(link, tag, rank, rank_count, watchdog->state, error);
    int problem = watchdog->heartbeats ? pthread_create(&watchdog->thread, NULL, watch, watchdog) : 0;
    if (watchdog->heartbeats && !problem) return watchdog;
    if (problem) error_set(error, "cannot start a thread: %s", strerror(problem));
    free(watchdog);
    return NULL;
}

void watchdog_set_host(Watchdog *watchdog, int rank, const char host[HOST_NAME_BYTES]) {
    memcpy(watchdog->peers[rank].host, host, HOST_NAME_BYTES - 1);
    watchdog->peers[rank].has_host = true;
}

void watchdog_leave(Watchdog *watchdog) {
    watchdog->is_leaving = true;
    pthread_join(watchdog->thread, NULL);
    heartbeats_close(watchdog->heartbeats);
    free(watchdog);
}
