// A team of threads that stay alive between steps. The caller's thread is worker 0.
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/topology.h"
#include "templates/cpu/worker.h"

typedef struct Team Team;

// All of its threads run every job. Worker i gets `shared`, and the i-th `own_bytes` of `own`.
Team *team_start(int threads, void *shared, char *own, size_t own_bytes, Error *error);

// Fewer of its threads work while other programs hold it up (team_size.h). It borrows `topology`.
Team *team_start_adaptive(int threads, const Topology *topology, Error *error);

void team_stop(Team *team);

int team_threads(const Team *team);

// Runs `job` on every worker, and returns when all are done. It may read guarded mappings. An adaptive team wants as
// many workers for it as for its last stages.
typedef void TeamJob(Worker *worker, void *context);
void team_run(Team *team, TeamJob *job, void *context);

// The same for the stages from `first` to before `end`, with at most `wanted` workers. Their count may change between
// stages. A stage waits for the one before it by itself, and keeps nothing in a worker for the next.
typedef void TeamStage(Worker *worker, void *context, int stage);
void team_run_stages(Team *team, int wanted, TeamStage *stage, void *context, int first, int end);
