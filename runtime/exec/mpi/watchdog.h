// A thread that fails the link when a rank's heartbeats cease, and ends the process after any failure. It makes no call
// into MPI before that, since one may not return: Open MPI reports a broken connection to mpirun, and waits for it.
//
// Rank 0 reports a failure at once, and has a few seconds to answer its clients. Then all processes end. The others
// wait for that, since mpirun kills the rest as soon as one has gone, and report only what rank 0 could not.
#pragma once

#include "runtime/exec/mpi/job.h"
#include "runtime/exec/mpi/link.h"

typedef struct Watchdog Watchdog;

enum { HOST_NAME_BYTES = 65 };

// INGOT_RANK_TIMEOUT, or the default, which it also gives after a failure.
bool watchdog_read_timeout(double *seconds, Error *error);

// Starts the heartbeats too, under `tag`. Every thread must have SIGTERM blocked: the watchdog takes that first, and on
// rank 0 passes it on. Rank 0's timeout holds for all.
Watchdog *watchdog_start(Link *link, int tag, int rank, int rank_count, double timeout_seconds, const MpiWork *work,
                         Error *error);

// For messages. Once for each rank.
void watchdog_set_host(Watchdog *watchdog, int rank, const char host[HOST_NAME_BYTES]);

// Returns once all ranks have come here, and never after a failure.
void watchdog_leave(Watchdog *watchdog);
