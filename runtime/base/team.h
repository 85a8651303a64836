// A team of threads that stay alive between steps. The caller's thread is worker 0.
#pragma once

#include "runtime/base/error.h"
#include "templates/cpu/worker.h"

typedef struct Team Team;

// Worker i gets `shared`, and the i-th `own_bytes` of `own`.
Team *team_start(int threads, void *shared, char *own, size_t own_bytes, Error *error);
void team_stop(Team *team);

int team_threads(const Team *team);

// Runs `job` on every worker, and returns when all are done. It may read guarded mappings.
typedef void TeamJob(Worker *worker, void *context);
void team_run(Team *team, TeamJob *job, void *context);
