#include "runtime/exec/mpi/job.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/cores.h"
#include "runtime/exec/mpi/transport.h"
#include "runtime/exec/mpi/watchdog.h"
#include "runtime/exec/parallel/parallel.h"

enum { TAG_HEARTBEATS = CHANNEL_COUNT };

// What each rank tells all others at the start.
typedef struct Greeting {
    uint64_t checksum; // of its image's table, which has every section's; 0 if it cannot be read
    cpu_set_t cores;
    char host[HOST_NAME_BYTES];
} Greeting;

typedef struct MpiJob {
    const MpiWork *work;
    MpiTransport transport;
    Watchdog *watchdog;
    Greeting own;
    Error refusal; // on rank 0, why no step can be taken; otherwise empty
} MpiJob;

// Only spares a command that takes no steps the start of MPI. An unknown launcher has each rank run such a command.
static bool was_launched(void) {
    static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PMI_ID", "SLURM_PROCID"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (getenv(names[i])) return true;
    return false;
}

// Starting

static bool start_threads(MpiJob *job, const Mpi *mpi, Error *error) {
    int rank, count;
    double timeout;
    Link *link = mpi->start(&rank, &count, error) ? link_open(mpi, rank, error) : NULL;
    if (!link) return false;
    job->transport = mpi_transport(link, rank, count, group_ranks(job->work->plan->parallel->degrees));
    watchdog_read_timeout(&timeout, &job->refusal);
    job->watchdog = watchdog_start(link, TAG_HEARTBEATS, rank, count, timeout, job->work, error);
    return job->watchdog != NULL;
}

// The threads that start here take no signal of the command's. Some launchers pass SIGINT on to every rank, and what
// it means is for rank 0 to say.
static bool start(MpiJob *job, const Mpi *mpi, Error *error) {
    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    signal(SIGPIPE, SIG_IGN); // MPI may write to the socket of a rank that has died
    bool ok = start_threads(job, mpi, error);
    if (job->transport.base.rank) signal(SIGINT, SIG_IGN);
    sigaddset(&before, SIGTERM);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return ok;
}

// Greeting

static void describe_self(Greeting *own, const char *path) {
    Image image;
    if (image_open(&image, path, &(Error){0}))
        own->checksum = XXH3_64bits(image.sections, image.section_count * sizeof *image.sections);
    image_close(&image);
    if (sched_getaffinity(0, sizeof own->cores, &own->cores) != 0) memset(&own->cores, 0xff, sizeof own->cores);
    gethostname(own->host, sizeof own->host - 1);
}

static void take_greeting(MpiJob *job, int rank, Greeting *greeting) {
    Transport *transport = &job->transport.base;
    watchdog_set_host(job->watchdog, rank, greeting->host);
    if (greeting->checksum != job->own.checksum && !*job->refusal.message)
        error_set(&job->refusal,
                  "rank %d on %s has a different file from rank %d on %s; copy one build to every machine", rank,
                  greeting->host, transport->rank, job->own.host);
    if (strcmp(greeting->host, job->own.host) != 0) return;
    transport->local_count++;
    transport->local_rank += rank < transport->rank;
    cpu_set_t shared;
    CPU_AND(&shared, &greeting->cores, &job->own.cores);
    transport->core_sharers += CPU_COUNT(&shared) > 0;
}

// Not one of MPI's collectives, which would wait for ever where a firewall lies between two ranks.
static bool greet(MpiJob *job, Error *error) {
    Transport *transport = &job->transport.base;
    describe_self(&job->own, job->work->path);
    for (int rank = 0; rank < transport->rank_count; rank++)
        if (rank != transport->rank)
            link_send(job->transport.link, CHANNEL_VALUES, rank,
                      (ByteView){(const uint8_t *)&job->own, sizeof job->own}, SENDER_LEAVES);
    for (int rank = 0; rank < transport->rank_count; rank++) {
        Greeting greeting = job->own;
        if (rank != transport->rank &&
            !transport->receive(transport, CHANNEL_VALUES, rank, &greeting, sizeof greeting, error))
            return false;
        take_greeting(job, rank, &greeting);
    }
    // Ranks that are bound to cores of their own may still share a control group's quota.
    int64_t wanted_cores = (int64_t)transport->local_count * CPU_COUNT(&job->own.cores);
    int64_t quota = cores_of_quota(OWN_CGROUPS), own_cores = min_of(quota, CPU_COUNT(&job->own.cores));
    if (wanted_cores > quota)
        transport->core_sharers = max_of(transport->core_sharers, divide_up(transport->local_count * own_cores, quota));
    return true;
}

// Working

static int lead(MpiJob *job) {
    const MpiWork *work = job->work;
    Transport *transport = &job->transport.base;
    int started = transport->rank_count, wanted = rank_count(work->plan->parallel->degrees);
    if (started != wanted)
        error_set(&job->refusal, "this executable was built for %d ranks, but %d %s started; use 'mpirun -n %d'",
                  wanted, started, started == 1 ? "was" : "were", wanted);
    uint8_t is_followed = work->takes_steps && !*job->refusal.message;
    for (int rank = 1; rank < started; rank++)
        link_send(job->transport.link, CHANNEL_COMMANDS, rank, (ByteView){&is_followed, 1}, SENDER_LEAVES);
    if (!work->takes_steps) return work->lead(work->context, NULL);
    if (!is_followed) return work->report(work->context, &job->refusal), EXIT_FAILURE;
    int status = work->lead(work->context, transport);
    parallel_dismiss(transport);
    return status;
}

static void follow(MpiJob *job) {
    Transport *transport = &job->transport.base;
    Error error;
    uint8_t is_needed;
    if (!transport->receive(transport, CHANNEL_COMMANDS, 0, &is_needed, 1, &error) || !is_needed) return;
    Model model;
    if (!model_open(&model, job->work->plan, job->work->path, &error)) {
        error_prefix(&error, "rank %d on %s", transport->rank, job->own.host);
        transport->abort(transport, &error);
        return;
    }
    parallel_follow(&model, transport, &error);
    model_close(&model);
}

int mpi_job_run(const Mpi *mpi, const MpiWork *work) {
    if (!work->takes_steps && !was_launched()) return work->lead(work->context, NULL);
    MpiJob job = {.work = work};
    Error error;
    if (!start(&job, mpi, &error)) return work->report(work->context, &error), EXIT_FAILURE;
    int status = EXIT_SUCCESS;
    if (greet(&job, &error)) {
        if (job.transport.base.rank) follow(&job);
        else status = lead(&job);
    }
    watchdog_leave(job.watchdog);
    link_close(job.transport.link);
    return status;
}
