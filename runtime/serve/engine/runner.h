// The thread that runs the scheduler, so that the server's own stays free for its clients.
#pragma once

#include "runtime/serve/engine/scheduler.h"

typedef struct Runner Runner;

// A GenerationEvent, on its way to the server's thread.
typedef struct Delta {
    struct Delta *next;
    Generation *generation;
    bool is_last, has_logprobs, is_of_prompt;
    Logprobs logprobs;
    ReplyPiece piece;
    char storage[]; // for its text and name
} Delta;

// The runner borrows the scheduler until it stops.
Runner *runner_start(Scheduler *scheduler, Error *error);

// Every generation must have had its last delta.
void runner_stop(Runner *runner);

// What a runner needs beside a generation. The owner sets the generation's `request` and `choice`, and `owner` here.
typedef struct Task {
    Generation generation;
    void *owner;
    Delta *last; // allocated beforehand, so that the end is always heard of
} Task;

// All or none. They reach the scheduler together, so their first step does not depend on timing.
bool runner_add(Runner *runner, Task *tasks, int count, Error *error);

// A descriptor that is readable when there are deltas.
int runner_descriptor(const Runner *runner);

// The oldest deltas, as a list. The caller frees each.
Delta *runner_take_deltas(Runner *runner);

typedef struct RunnerStatus {
    SchedulerCounts counts;
    bool failed; // the device has
    Error error;
} RunnerStatus;

RunnerStatus runner_status(Runner *runner);
