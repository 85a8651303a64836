// The rules named here are from NCCL's user guide.
//
// A collective whose peer has failed never ends, and then any call of the driver may block: a wait, a launch, a free.
// So a watchdog thread polls for failures and aborts the communicators, which ends their kernels and those calls.
//
// A kernel or a link may also be stuck with no error. Every rank's work leads to rank 0, so that one limits its waits.
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/exec/cuda/exchange.h"
#include "runtime/exec/cuda/nccl.h"

enum { POLL_NANOSECONDS = 20000000, NEWS_NANOSECONDS = 500000000 };      // the watchdog's
enum { EAGER_POLLS = 1000, NAP_NANOSECONDS = 100000, LAST_NAPS = 1000 }; // of the wait for a call

// It must allow for a long prefill on a slow card, and for what libraries load in a first step.
enum { USUAL_STEP_TIMEOUT_SECONDS = 60 };

typedef struct NcclExchange {
    Exchange base;
    Nccl nccl;
    const Gpu *gpu;
    Transport *transport;

    // The first has all ranks. The last is the group's, unless that has one rank. They share the rank's one stream,
    // which gives them the same order everywhere ("Using multiple NCCL communicators concurrently").
    Communicator communicators[2];
    int count;

    // One thread at a time may use a communicator ("Thread Safety"), and none during an abort ("Fault Tolerance"). So
    // calls are made under the lock, and only while the transport reports no failure.
    pthread_mutex_t lock;
    pthread_cond_t closing;
    pthread_t watchdog;
    bool is_watched;

    bool is_waiting; // rank 0 is, for its GPU
    double waited_seconds, timeout_seconds;
} NcclExchange;

// Under the lock. Only sleeps count, and not the clock, so a process that was suspended has not waited.
static void count_sleep(NcclExchange *self, int nanoseconds) {
    if (!self->is_waiting || (self->waited_seconds += nanoseconds / 1e9) < self->timeout_seconds) return;
    Error cause;
    error_set(&cause, "a step has not ended after %g s: a GPU or a link is stuck, or INGOT_STEP_TIMEOUT is too short",
              self->timeout_seconds);
    transport_fail(self->transport, &cause);
}

// A call on a non-blocking communicator goes on in another thread. Until it is done, neither the communicator nor the
// stream may be used ("Nonblocking Group Operation"). Most take microseconds, so they are seen to their end even after
// a failure. One that connects waits for its peers, and is then left to the abort, with nothing on the stream.
static bool wait_for_call(NcclExchange *self, Communicator communicator, const char *what, Error *error) {
    for (int polls = 0, naps_since_failure = 0; naps_since_failure < LAST_NAPS; polls++) {
        unsigned status;
        if (!NCCL(&self->nccl, error, CommGetAsyncError, communicator, &status)) return false;
        if (status != CALL_IN_PROGRESS) return nccl_check(&self->nccl, status, what, error);
        if (polls < EAGER_POLLS) sched_yield();
        else {
            nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
            count_sleep(self, NAP_NANOSECONDS);
            naps_since_failure += !self->transport->check(self->transport, error);
        }
    }
    return false;
}

static bool settle(NcclExchange *self, const char *what, Error *error) {
    for (int i = 0; i < self->count; i++)
        if (!wait_for_call(self, self->communicators[i], what, error)) transport_fail(self->transport, error);
    return self->transport->check(self->transport, error);
}

static bool begin_calls(NcclExchange *self, Error *error) {
    pthread_mutex_lock(&self->lock);
    return self->transport->check(self->transport, error);
}

static bool end_calls(NcclExchange *self, bool ok, const char *what, Error *error) {
    ok = (ok && settle(self, what, error)) || transport_fail(self->transport, error);
    pthread_mutex_unlock(&self->lock);
    return ok;
}

// Collectives

static bool all_gather(Exchange *exchange, DevicePointer input, DevicePointer result, size_t count, Error *error) {
    NcclExchange *self = (NcclExchange *)exchange;
    bool ok = begin_calls(self, error) && NCCL(&self->nccl, error, AllGather, (void *)input, (void *)result, count,
                                               ELEMENTS_F32, self->communicators[self->count - 1], self->gpu->stream);
    return end_calls(self, ok, "ncclAllGather", error);
}

static bool all_reduce(Exchange *exchange, DevicePointer input, DevicePointer result, size_t count, Error *error) {
    NcclExchange *self = (NcclExchange *)exchange;
    bool ok = begin_calls(self, error) &&
              NCCL(&self->nccl, error, AllReduce, (void *)input, (void *)result, count, ELEMENTS_F32, REDUCE_BY_SUM,
                   self->communicators[self->count - 1], self->gpu->stream);
    return end_calls(self, ok, "ncclAllReduce", error);
}

static bool transfer_in_group(const NcclExchange *self, CollectiveKind kind, const Transfer *transfers, int count,
                              Error *error) {
    const Nccl *nccl = &self->nccl;
    Communicator all = self->communicators[0];
    Stream stream = self->gpu->stream;
    if (!NCCL(nccl, error, GroupStart, )) return false;
    bool ok = true;
    for (const Transfer *each = transfers; ok && each < transfers + count; each++)
        ok = kind == COLLECTIVE_SEND
                 ? NCCL(nccl, error, Send, (void *)each->values, each->count, ELEMENTS_F32, each->peer, all, stream)
                 : NCCL(nccl, error, Recv, (void *)each->values, each->count, ELEMENTS_F32, each->peer, all, stream);
    unsigned ended = nccl->GroupEnd();
    return ok && nccl_check(nccl, ended, "ncclGroupEnd", error);
}

static bool transfer(Exchange *exchange, CollectiveKind kind, const Transfer *transfers, int count, Error *error) {
    NcclExchange *self = (NcclExchange *)exchange;
    bool ok = begin_calls(self, error) && transfer_in_group(self, kind, transfers, count, error);
    return end_calls(self, ok, kind == COLLECTIVE_SEND ? "ncclSend" : "ncclRecv", error);
}

// Failures

static bool poll_errors(NcclExchange *self, Error *error) {
    return end_calls(self, begin_calls(self, error), "a collective of NCCL's", error);
}

static void set_waiting(NcclExchange *self, bool is_waiting) {
    pthread_mutex_lock(&self->lock);
    self->is_waiting = is_waiting, self->waited_seconds = 0;
    pthread_mutex_unlock(&self->lock);
}

// Other ranks may wait for as long as rank 0 likes.
static void begin_wait(Exchange *exchange) {
    NcclExchange *self = (NcclExchange *)exchange;
    set_waiting(self, self->transport->rank == 0);
}

static bool check(Exchange *exchange, Error *error) {
    NcclExchange *self = (NcclExchange *)exchange;
    set_waiting(self, false);
    return poll_errors(self, error);
}

// An abort first ends the communicator's kernels, and then waits for the stream and until the graphs that hold it are
// destroyed. In a group, neither communicator waits for a kernel of the other's.
static void abort_communicators(NcclExchange *self) {
    self->gpu->driver.CtxSetCurrent(self->gpu->context);
    self->nccl.GroupStart();
    for (int i = 0; i < self->count; i++) self->nccl.CommAbort(self->communicators[i]);
    self->nccl.GroupEnd();
    self->count = 0;
}

static bool sleep_unless_closed(NcclExchange *self) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + POLL_NANOSECONDS) / 1000000000;
    until.tv_nsec = (until.tv_nsec + POLL_NANOSECONDS) % 1000000000;
    pthread_mutex_lock(&self->lock);
    if (self->is_watched) pthread_cond_timedwait(&self->closing, &self->lock, &until);
    count_sleep(self, POLL_NANOSECONDS);
    bool is_watched = self->is_watched;
    pthread_mutex_unlock(&self->lock);
    return is_watched;
}

// An aborted kernel may pass on values that it never received. So rank 0, which would draw from them, must know of the
// failure first. A thread does at once, and a process is given time.
static void *watch(void *context) {
    NcclExchange *self = context;
    do {
        if (!sleep_unless_closed(self)) return NULL;
    } while (poll_errors(self, &(Error){0}));
    if (self->transport->rank && !self->transport->shares_memory)
        nanosleep(&(struct timespec){.tv_nsec = NEWS_NANOSECONDS}, NULL);
    abort_communicators(self);
    return NULL;
}

// Opening and closing

static void stop_watchdog(NcclExchange *self) {
    pthread_mutex_lock(&self->lock);
    self->is_watched = false;
    pthread_cond_signal(&self->closing);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->watchdog, NULL);
}

// Destroying may block, unless the communicator has been finalized ("Destroying a communicator").
static bool destroy_last(NcclExchange *self, Error *error) {
    Communicator last = self->communicators[self->count - 1];
    if (!self->transport->check(self->transport, error) || !NCCL(&self->nccl, error, CommFinalize, last) ||
        !settle(self, "ncclCommFinalize", error))
        return transport_fail(self->transport, error);
    self->count--;
    self->nccl.CommDestroy(last);
    return true;
}

static void close_exchange(Exchange *exchange) {
    NcclExchange *self = (NcclExchange *)exchange;
    if (self->is_watched) stop_watchdog(self);
    while (self->count)
        if (!destroy_last(self, &(Error){0})) abort_communicators(self);
    pthread_cond_destroy(&self->closing);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

// The first of the ranks makes the id, and the others receive it.
static bool share_id(const NcclExchange *self, int first, int ranks, CommunicatorId *id, Error *error) {
    Transport *transport = self->transport;
    if (transport->rank != first) return transport->receive(transport, CHANNEL_VALUES, first, id, sizeof *id, error);
    bool ok = NCCL(&self->nccl, error, GetUniqueId, id);
    for (int peer = first + 1; ok && peer < first + ranks; peer++)
        ok = transport->send(transport, CHANNEL_VALUES, peer, (ByteView){(const uint8_t *)id, sizeof *id}, error);
    return ok;
}

// Among the run of so many ranks that has this one, on the GPU of the current context. Only a non-blocking communicator
// can be aborted while it waits for a rank that will never come ("Fault Tolerance").
static bool add_communicator(NcclExchange *self, int ranks, Error *error) {
    int own = self->transport->rank % ranks;
    CommunicatorId id;
    CommunicatorConfig config = NON_BLOCKING_CONFIG;
    Communicator *added = &self->communicators[self->count];
    bool ok = share_id(self, self->transport->rank - own, ranks, &id, error) &&
              NCCL(&self->nccl, error, CommInitRankConfig, added, ranks, id, own, &config);
    self->count += *added != NULL;
    return ok && settle(self, "ncclCommInitRankConfig", error);
}

static bool start_watchdog(NcclExchange *self, Error *error) {
    self->is_watched = true;
    if (pthread_create(&self->watchdog, NULL, watch, self) == 0) return true;
    self->is_watched = false;
    return FAIL(error, "cannot start a thread");
}

Exchange *nccl_exchange_open(const Gpu *gpu, Transport *transport, int group_size, Error *error) {
    NcclExchange *self = malloc(sizeof *self);
    if (!self) return error_set(error, "out of memory"), NULL;
    *self = (NcclExchange){{all_gather, all_reduce, transfer, begin_wait, check, close_exchange},
                           .gpu = gpu,
                           .transport = transport,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .closing = PTHREAD_COND_INITIALIZER,
                           .timeout_seconds = USUAL_STEP_TIMEOUT_SECONDS};
    bool has_groups = group_size > 1 && group_size < transport->rank_count;
    if (read_timeout_variable("INGOT_STEP_TIMEOUT", &self->timeout_seconds, error) &&
        nccl_load(&self->nccl, gpu->driver.version, error) && add_communicator(self, transport->rank_count, error) &&
        (!has_groups || add_communicator(self, group_size, error)) && start_watchdog(self, error))
        return &self->base;
    transport_fail(transport, error);
    close_exchange(&self->base);
    return NULL;
}
