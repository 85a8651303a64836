#include "runtime/serve/engine/runner.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct Runner {
    Scheduler *scheduler;
    pthread_t thread;
    int descriptor;
    Delta *fresh, **fresh_end; // of this step; the runner's own

    pthread_mutex_t lock; // for all below
    pthread_cond_t wake;
    Generation *inbox, **inbox_end;
    Delta *deltas, **deltas_end;
    RunnerStatus status;
    bool stopping;
};

static void report(Generation *generation, GenerationEvent event) {
    Runner *runner = generation->owner;
    ReplyPiece piece = event.piece;
    size_t name_size = piece.name ? strlen(piece.name) + 1 : 0;
    Delta *delta = event.is_last ? ((Task *)generation)->last : malloc(sizeof *delta + piece.size + name_size);
    if (!delta) {
        generation->finish = FINISH_FAILED, error_set(&generation->error, "out of memory");
        return;
    }
    *delta = (Delta){NULL, generation, event.is_last, event.logprobs != NULL, event.is_of_prompt, .piece = piece};
    if (event.logprobs) delta->logprobs = *event.logprobs;
    if (piece.size) delta->piece.text = memcpy(delta->storage, piece.text, piece.size);
    if (piece.name) delta->piece.name = memcpy(delta->storage + piece.size, piece.name, name_size);
    *runner->fresh_end = delta, runner->fresh_end = &delta->next;
}

// False once it is to stop.
static bool wait_for_work(Runner *runner) {
    pthread_mutex_lock(&runner->lock);
    while (!runner->inbox && !runner->stopping && scheduler_is_idle(runner->scheduler))
        pthread_cond_wait(&runner->wake, &runner->lock);
    for (Generation *added; (added = runner->inbox);)
        runner->inbox = added->next, scheduler_add(runner->scheduler, added);
    runner->inbox_end = &runner->inbox;
    bool goes_on = !runner->stopping;
    pthread_mutex_unlock(&runner->lock);
    return goes_on;
}

// The server gets all of a step's deltas together, and wakes once for them.
static void *run(void *context) {
    Runner *runner = context;
    while (wait_for_work(runner)) {
        Error error;
        bool ok = scheduler_step(runner->scheduler, &error);
        pthread_mutex_lock(&runner->lock);
        runner->status.counts = scheduler_counts(runner->scheduler);
        if (!ok && !runner->status.failed) runner->status.failed = true, runner->status.error = error;
        if (runner->fresh) *runner->deltas_end = runner->fresh, runner->deltas_end = runner->fresh_end;
        pthread_mutex_unlock(&runner->lock);
        if (runner->fresh) eventfd_write(runner->descriptor, 1);
        runner->fresh = NULL, runner->fresh_end = &runner->fresh;
    }
    return NULL;
}

Runner *runner_start(Scheduler *scheduler, Error *error) {
    Runner *runner = malloc(sizeof *runner);
    if (!runner) return error_set(error, "out of memory"), NULL;
    *runner = (Runner){scheduler,
                       .descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
                       .fresh_end = &runner->fresh,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .wake = PTHREAD_COND_INITIALIZER,
                       .inbox_end = &runner->inbox,
                       .deltas_end = &runner->deltas};
    int status = runner->descriptor < 0 ? errno : pthread_create(&runner->thread, NULL, run, runner);
    if (!status) return runner;
    if (runner->descriptor >= 0) close(runner->descriptor);
    free(runner);
    return error_set(error, "cannot start a thread: %s", strerror(status)), NULL;
}

void runner_stop(Runner *runner) {
    if (!runner) return;
    pthread_mutex_lock(&runner->lock);
    runner->stopping = true;
    pthread_cond_signal(&runner->wake);
    pthread_mutex_unlock(&runner->lock);
    pthread_join(runner->thread, NULL);
    close(runner->descriptor);
    free(runner);
}

bool runner_add(Runner *runner, Task *tasks, int count, Error *error) {
    for (int i = 0; i < count; i++) {
        if ((tasks[i].last = malloc(sizeof(Delta)))) continue;
        while (i-- > 0) free(tasks[i].last);
        return FAIL(error, "out of memory");
    }
    pthread_mutex_lock(&runner->lock);
    for (int i = 0; i < count; i++) {
        Generation *generation = &tasks[i].generation;
        generation->report = report, generation->owner = runner, generation->next = NULL;
        *runner->inbox_end = generation, runner->inbox_end = &generation->next;
    }
    pthread_cond_signal(&runner->wake);
    pthread_mutex_unlock(&runner->lock);
    return true;
}

int runner_descriptor(const Runner *runner) {
    return runner->descriptor;
}

// There is a limit, so that a fast model cannot keep the server from its sockets. It spans several steps of a large
// batch: a server that has fallen behind then sends each stream several tokens in one write, and catches up.
Delta *runner_take_deltas(Runner *runner) {
    enum { MOST_AT_ONCE = 4 * MAX_SEQUENCES };
    pthread_mutex_lock(&runner->lock);
    Delta *delta = runner->deltas, **end = &delta;
    for (int i = 0; *end && i < MOST_AT_ONCE; i++) end = &(*end)->next;
    runner->deltas = *end, *end = NULL;
    if (!runner->deltas) runner->deltas_end = &runner->deltas, eventfd_read(runner->descriptor, &(eventfd_t){0});
    pthread_mutex_unlock(&runner->lock);
    return delta;
}

RunnerStatus runner_status(Runner *runner) {
    pthread_mutex_lock(&runner->lock);
    RunnerStatus status = runner->status;
    pthread_mutex_unlock(&runner->lock);
    return status;
}
