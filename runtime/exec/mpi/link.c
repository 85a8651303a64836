#include "runtime/exec/mpi/link.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime/base/clock.h"

enum { MOST_KEPT_BYTES = 64 << 20 };               // of a buffer for sending
enum { FINALIZE_SECONDS = 30, ABORT_SECONDS = 3 }; // after which SIGALRM ends a process that MPI has not let go

// A wait spins at first, and then yields, in case its peer needs this core. Later it sleeps for a part of the time that
// it has taken so far, which bounds the delay.
static const double SPIN_SECONDS = 2e-4, YIELD_SECONDS = 2e-3, NAP_SHARE = 1.0 / 16, LONGEST_NAP_SECONDS = 4e-3;

typedef struct Outgoing {
    ByteBuffer copy;
    MpiRequest request;
    int tag;
    Sender sender;
} Outgoing;

struct Link {
    const Mpi *mpi;
    int rank;
    int wake; // an eventfd
    ByteBuffer inbox;
    MpiRequest polled;
    bool is_polling;

    atomic_flag has_cause;
    atomic_bool has_failed; // set once `cause` is whole
    Error cause;

    pthread_mutex_t turnstile, lock; // for MPI and all below
    Outgoing *outgoing;              // those on their way come first; the others keep their buffers
    int sending, capacity;
    bool rests_long; // the heartbeats' thread does
};

Link *link_open(const Mpi *mpi, int rank, Error *error) {
    int wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (wake < 0) return error_set(error, "cannot start: %s", strerror(errno)), NULL;
    Link *link = malloc(sizeof *link);
    if (!link) return close(wake), error_set(error, "out of memory"), NULL;
    *link = (Link){mpi,
                   rank,
                   wake,
                   .has_cause = ATOMIC_FLAG_INIT,
                   .turnstile = PTHREAD_MUTEX_INITIALIZER,
                   .lock = PTHREAD_MUTEX_INITIALIZER};
    return link;
}

// A thread that spins would otherwise take the lock again before the other has woken.
static void lock(Link *link) {
    pthread_mutex_lock(&link->turnstile);
    pthread_mutex_lock(&link->lock);
    pthread_mutex_unlock(&link->turnstile);
}

static void unlock(Link *link) {
    pthread_mutex_unlock(&link->lock);
}

void link_close(Link *link) {
    alarm(FINALIZE_SECONDS);
    link->mpi->finish();
    alarm(0);
    for (int i = 0; i < link->capacity; i++) free(link->outgoing[i].copy.bytes);
    free(link->outgoing);
    free(link->inbox.bytes);
    close(link->wake);
    free(link);
}

void link_abort(Link *link) {
    alarm(ABORT_SECONDS);
    lock(link);
    link->mpi->abort(EXIT_FAILURE);
    _exit(EXIT_FAILURE);
}

// Failure

void link_fail(Link *link, const Error *cause) {
    if (atomic_flag_test_and_set(&link->has_cause)) {
        while (!link->has_failed) sched_yield(); // the other thread is copying its own
        return;
    }
    link->cause = *cause;
    link->has_failed = true;
}

bool link_check(Link *link, Error *error) {
    if (!link->has_failed) return true;
    *error = link->cause;
    return false;
}

// Returns false.
static bool fail_here(Link *link, Error *cause) {
    error_prefix(cause, "rank %d", link->rank);
    link_fail(link, cause);
    return false;
}

// Between two looks of a wait. A message that is under way moves only while MPI is called, so it allows no sleep.
static void pause_since(double start, bool may_sleep) {
    double waited = clock_seconds() - start;
    if (waited < SPIN_SECONDS) __builtin_ia32_pause();
    else if (waited < YIELD_SECONDS || !may_sleep) sched_yield();
    else nanosleep(&(struct timespec){.tv_nsec = 1e9 * fmin(waited * NAP_SHARE, LONGEST_NAP_SECONDS)}, NULL);
}

// Sending

// Returns whether it is still on its way. If not, another takes its place.
static bool test_send(Link *link, int index) {
    Error error;
    bool is_done;
    Outgoing *outgoing = &link->outgoing[index];
    if (!link->mpi->test(&outgoing->request, &is_done, &error)) fail_here(link, &error);
    else if (!is_done) return true;
    Outgoing ended = *outgoing;
    if (ended.copy.capacity > MOST_KEPT_BYTES) free(ended.copy.bytes), ended.copy = (ByteBuffer){0};
    *outgoing = link->outgoing[--link->sending];
    link->outgoing[link->sending] = ended;
    return false;
}

static bool start_send(Link *link, int tag, int peer, ByteView message, Sender sender, Error *error) {
    if (message.size > INT_MAX) return FAIL(error, "a message of %zu bytes is more than MPI takes", message.size);
    for (int i = link->sending == link->capacity ? link->sending : 0; i-- > 0;) test_send(link, i);
    if (link->sending == link->capacity) {
        Outgoing *grown = realloc(link->outgoing, (link->capacity + 1) * sizeof *grown);
        if (!grown) return FAIL(error, "out of memory");
        link->outgoing = grown;
        link->outgoing[link->capacity++] = (Outgoing){0};
    }
    Outgoing *outgoing = &link->outgoing[link->sending];
    outgoing->tag = tag, outgoing->sender = sender;
    outgoing->copy.size = 0, outgoing->copy.failed = false;
    bytes_append(&outgoing->copy, message.bytes, message.size);
    if (outgoing->copy.failed) return FAIL(error, "out of memory");
    return link->mpi->send(outgoing->copy.bytes, (int)message.size, peer, tag, &outgoing->request, error);
}

void link_send(Link *link, int tag, int peer, ByteView message, Sender sender) {
    Error error;
    lock(link);
    if (!start_send(link, tag, peer, message, sender, &error)) fail_here(link, &error);
    else if (test_send(link, link->sending++) && sender == SENDER_LEAVES && link->rests_long)
        link->rests_long = false, link_wake(link);
    unlock(link);
}

bool link_await_sends(Link *link, Error *error) {
    for (double start = clock_seconds(); link_check(link, error); pause_since(start, false)) {
        bool is_waiting = false;
        lock(link);
        for (int i = link->sending; i-- > 0;)
            is_waiting |= link->outgoing[i].sender == SENDER_WAITS && test_send(link, i);
        unlock(link);
        if (!is_waiting) return link_check(link, error);
    }
    return false;
}

bool link_is_sending(Link *link, int tag) {
    bool is_sending = false;
    lock(link);
    for (int i = 0; i < link->sending; i++) is_sending |= link->outgoing[i].tag == tag;
    unlock(link);
    return is_sending;
}

// Receiving

// If the message has begun to arrive.
static bool start_receive(Link *link, int tag, int peer, MpiRequest *request, int *size, Error *error) {
    if (!link->mpi->probe(peer, tag, size, error)) return false;
    if (*size == NO_MESSAGE) return true;
    link->inbox.size = 0;
    if (!bytes_extend(&link->inbox, *size)) return FAIL(error, "out of memory");
    return link->mpi->receive(link->inbox.bytes, *size, peer, tag, request, error);
}

bool link_receive(Link *link, int tag, int peer, ByteView *message, Error *error) {
    MpiRequest request;
    int size = NO_MESSAGE;
    for (double start = clock_seconds(); link_check(link, error);) {
        bool is_done = false;
        lock(link);
        bool ok = (size != NO_MESSAGE || start_receive(link, tag, peer, &request, &size, error)) &&
                  (size == NO_MESSAGE || link->mpi->test(&request, &is_done, error));
        unlock(link);
        if (!ok) fail_here(link, error);
        else if (is_done) return *message = bytes_view(&link->inbox), true;
        else pause_since(start, size == NO_MESSAGE);
    }
    return false;
}

// For the heartbeats

bool link_poll(Link *link, int tag, void *to, int most_bytes) {
    Error error;
    bool is_done = false;
    lock(link);
    bool ok = (link->is_polling || link->mpi->receive(to, most_bytes, ANY_PEER, tag, &link->polled, &error)) &&
              link->mpi->test(&link->polled, &is_done, &error);
    unlock(link);
    link->is_polling = ok && !is_done;
    return ok ? is_done : fail_here(link, &error);
}

void link_rest(Link *link, int milliseconds) {
    bool is_sending = false;
    lock(link);
    for (int i = link->sending; i-- > 0;) is_sending |= link->outgoing[i].sender == SENDER_LEAVES && test_send(link, i);
    link->rests_long = !is_sending;
    unlock(link);
    if (poll(&(struct pollfd){link->wake, POLLIN, 0}, 1, is_sending ? 1 : milliseconds) > 0)
        eventfd_read(link->wake, &(eventfd_t){0});
}

void link_wake(Link *link) {
    eventfd_write(link->wake, 1);
}
