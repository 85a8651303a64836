#include "runtime/exec/mpi/watchdog.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/base/clock.h"

enum { REST_MILLISECONDS = 50 };
enum { USUAL_TIMEOUT_SECONDS = 5, FIRST_TIMEOUTS = 3 }; // a rank's first heartbeat may take so many timeouts
static const double BEAT_SECONDS = 0.2;
static const double GRACE_SECONDS = 5; // for rank 0 after a failure; the others wait a second more

// When a rank has died, or mpirun itself is told to stop, Open MPI waits a second, sends every rank SIGTERM, and kills
// them after one more. So during that second a short silence is a death, and half of it is left for the clients.
static const double KILL_SECONDS = 1, HURRIED_TIMEOUT_SECONDS = 0.6, DRAIN_SECONDS = 0.5;

typedef struct RankState {
    bool is_terminated; // it has had SIGTERM
    bool has_left;      // it sends no more heartbeats
    bool has_failed;
} RankState;

typedef struct Heartbeat {
    int rank;
    RankState state;
    double timeout_seconds;
    Error cause; // sent only if it has failed
} Heartbeat;

typedef struct Peer {
    RankState state;
    bool was_heard;
    double silent_seconds;
    atomic_bool has_host;
    char host[HOST_NAME_BYTES];
} Peer;

struct Watchdog {
    Link *link;
    int tag, rank_count;
    const MpiWork *work;
    pthread_t thread;
    atomic_bool is_leaving;

    // The thread's own
    Heartbeat own, heard;
    double now, next_beat, terminated_at, failed_at; // on a clock that stands while this process is stopped
    bool has_cut_short;
    Peer peers[]; // by rank; its own is not used
};

bool watchdog_read_timeout(double *seconds, Error *error) {
    *seconds = USUAL_TIMEOUT_SECONDS;
    const char *text = getenv("INGOT_RANK_TIMEOUT");
    if (!text || !*text) return true;
    char *end;
    double given = strtod(text, &end);
    if (*end || !(given >= 1)) return FAIL(error, "INGOT_RANK_TIMEOUT takes seconds, at least 1, not '%s'", text);
    *seconds = given;
    return true;
}

static bool has_everyone_left(const Watchdog *watchdog) {
    for (int rank = 0; rank < watchdog->rank_count; rank++)
        if (rank != watchdog->own.rank && !watchdog->peers[rank].state.has_left) return false;
    return true;
}

static void blame(Watchdog *watchdog, int rank, const char *fault) {
    const Peer *peer = &watchdog->peers[rank];
    bool has_host = peer->has_host;
    Error cause;
    error_set(&cause, "rank %d%s%s %s", rank, has_host ? " on " : "", has_host ? peer->host : "", fault);
    link_fail(watchdog->link, &cause);
}

// Heartbeats

static void beat(Watchdog *watchdog) {
    const Heartbeat *own = &watchdog->own;
    ByteView message = {(const uint8_t *)own, own->state.has_failed ? sizeof *own : offsetof(Heartbeat, cause)};
    for (int rank = 0; rank < watchdog->rank_count; rank++)
        if (rank != own->rank) link_send(watchdog->link, watchdog->tag, rank, message, SENDER_LEAVES);
    watchdog->next_beat = own->state.has_left && !own->state.has_failed ? INFINITY : watchdog->now + BEAT_SECONDS;
}

static void take_heartbeats(Watchdog *watchdog) {
    const Heartbeat *heard = &watchdog->heard;
    while (!has_everyone_left(watchdog) && link_poll(watchdog->link, watchdog->tag, &watchdog->heard, sizeof *heard)) {
        Peer *peer = &watchdog->peers[heard->rank];
        peer->state = heard->state, peer->was_heard = true, peer->silent_seconds = 0;
        if (heard->rank == 0) watchdog->own.timeout_seconds = heard->timeout_seconds;
        if (heard->state.has_failed) link_fail(watchdog->link, &heard->cause);
    }
}

static bool is_lost(const Watchdog *watchdog, int rank) {
    const Peer *peer = &watchdog->peers[rank];
    double timeout = watchdog->own.timeout_seconds;
    if (rank == watchdog->own.rank || peer->state.has_left) return false;
    if (!peer->was_heard) return peer->silent_seconds > FIRST_TIMEOUTS * timeout;
    bool is_hurried = watchdog->own.state.is_terminated && watchdog->now < watchdog->terminated_at + KILL_SECONDS;
    return peer->silent_seconds > (is_hurried ? HURRIED_TIMEOUT_SECONDS : timeout);
}

static void find_lost_ranks(Watchdog *watchdog) {
    for (int rank = 0; rank < watchdog->rank_count; rank++) {
        if (!is_lost(watchdog, rank)) continue;
        Error fault;
        error_set(&fault,
                  watchdog->peers[rank].was_heard
                      ? "has died, hung or been cut off: rank %d has heard nothing from it for %.1f s"
                      : "cannot be reached from rank %d, which has waited %.0f s since the start",
                  watchdog->own.rank, watchdog->peers[rank].silent_seconds);
        blame(watchdog, rank, fault.message);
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
    watchdog->own.state.is_terminated = true, watchdog->terminated_at = watchdog->now;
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
    if (!watchdog->own.state.is_terminated || watchdog->now < watchdog->terminated_at + DRAIN_SECONDS) return;
    if (watchdog->own.rank) {
        if (!watchdog->peers[0].state.is_terminated) blame(watchdog, watchdog->own.rank, "was ended by SIGTERM");
        return;
    }
    for (int rank = 1; rank < watchdog->rank_count; rank++)
        if (!watchdog->peers[rank].state.is_terminated) return;
    struct sigaction action;
    if (watchdog->has_cut_short || sigaction(SIGTERM, NULL, &action) != 0 || action.sa_handler == SIG_DFL) return;
    watchdog->has_cut_short = true;
    pass_sigterm_on();
}

// Failure

static void report(const Watchdog *watchdog) {
    watchdog->work->report(watchdog->work->context, &watchdog->own.cause);
}

// Returns whether that is news.
static bool notice_failure(Watchdog *watchdog) {
    if (watchdog->own.state.has_failed || link_check(watchdog->link, &watchdog->own.cause)) return false;
    watchdog->own.state.has_failed = true, watchdog->failed_at = watchdog->now;
    if (!watchdog->own.rank) report(watchdog);
    return true;
}

static void end_if_due(Watchdog *watchdog) {
    double waited = watchdog->now - watchdog->failed_at;
    bool is_due = watchdog->own.rank ? is_lost(watchdog, 0) || waited > GRACE_SECONDS + 1
                                     : watchdog->is_leaving || waited > GRACE_SECONDS;
    if (!is_due) return;
    if (watchdog->own.rank && !watchdog->peers[0].state.has_failed) report(watchdog);
    link_abort(watchdog->link);
}

// The thread

// A job that was suspended as a whole has lost no rank, so a long gap counts as a short one.
static void advance_clock(Watchdog *watchdog, double elapsed_seconds) {
    elapsed_seconds = fmin(elapsed_seconds, BEAT_SECONDS);
    watchdog->now += elapsed_seconds;
    for (int rank = 0; rank < watchdog->rank_count; rank++) watchdog->peers[rank].silent_seconds += elapsed_seconds;
}

// False once all ranks have left.
static bool look_around(Watchdog *watchdog) {
    RankState *state = &watchdog->own.state;
    bool is_leaving = watchdog->is_leaving; // first, so that no failure before it is missed
    take_heartbeats(watchdog);
    bool is_signalled = take_sigterm(watchdog);
    find_lost_ranks(watchdog);
    bool has_news = notice_failure(watchdog);
    if (is_leaving && !state->has_left && !state->has_failed) state->has_left = has_news = true;
    if (has_news || (is_signalled && !state->has_left) || watchdog->now >= watchdog->next_beat) beat(watchdog);
    if (state->has_failed) return end_if_due(watchdog), true;
    if (state->has_left) return !has_everyone_left(watchdog) || link_is_sending(watchdog->link, watchdog->tag);
    if (is_signalled && !watchdog->own.rank) pass_sigterm_on();
    follow_up_sigterm(watchdog);
    return true;
}

static void *watch(void *context) {
    Watchdog *watchdog = context;
    for (double before = clock_seconds(); look_around(watchdog);) {
        link_rest(watchdog->link, watchdog->own.state.has_left ? 1 : REST_MILLISECONDS);
        double after = clock_seconds();
        advance_clock(watchdog, after - before);
        before = after;
    }
    return NULL;
}

Watchdog *watchdog_start(Link *link, int tag, int rank, int rank_count, double timeout_seconds, const MpiWork *work,
                         Error *error) {
    Watchdog *watchdog = calloc(1, sizeof *watchdog + rank_count * sizeof(Peer));
    if (!watchdog) return error_set(error, "out of memory"), NULL;
    watchdog->link = link, watchdog->tag = tag, watchdog->rank_count = rank_count, watchdog->work = work;
    watchdog->own.rank = rank, watchdog->own.timeout_seconds = timeout_seconds;
    int problem = pthread_create(&watchdog->thread, NULL, watch, watchdog);
    if (!problem) return watchdog;
    free(watchdog);
    return error_set(error, "cannot start a thread: %s", strerror(problem)), NULL;
}

void watchdog_set_host(Watchdog *watchdog, int rank, const char host[HOST_NAME_BYTES]) {
    memcpy(watchdog->peers[rank].host, host, HOST_NAME_BYTES - 1);
    watchdog->peers[rank].has_host = true;
}

void watchdog_leave(Watchdog *watchdog) {
    watchdog->is_leaving = true;
    link_wake(watchdog->link);
    pthread_join(watchdog->thread, NULL);
    free(watchdog);
}
