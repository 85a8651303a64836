// Continuous batching. Each step gives every running generation its next token, and fills up with pieces of prompts.
// queue.h decides whose turn it is. When pages run out, snapshots go first, and then the youngest generation waits to
// be computed again. One thread uses a scheduler at a time.
//
// On a GPU a step is submitted before the previous one has ended, so the host's work on one step's tokens hides behind
// the next's forward pass. A generation may thus be fed a token after its end, which is taken back. Nothing is taken
// from a generation while it has a step in flight.
//
// A step that only decodes may have drafts (speculation.h). The next one then waits for its tokens.
//
// A pipeline has a step in flight for each of its stages, and carries no tokens. The generations that decode are spread
// over those steps, and a prompt may have a piece in each.
#pragma once

#include "runtime/serve/engine/speculation.h"

typedef struct Scheduler Scheduler;

#define ANY_PREFIX_BYTES ((uint64_t)INT64_MAX)

typedef struct SchedulerLimits {
    int batch;             // generations that run at once
    int sequence_tokens;   // that one of them may be fed; at most the context
    int cache_tokens;      // that there are pages for; at least one sequence's
    uint64_t prefix_bytes; // that snapshots may hold
    int snapshots;         // the most of those
    int scored_tokens;     // of prompts in one step, beside one for each generation
    int step_tokens;       // as in SessionLimits; at least `batch`
    int draft_tokens;      // SPECULATE_AUTO; or so many in each draft, whatever they cost, up to MAX_TENTATIVE
} SchedulerLimits;

// Those of the session that scheduler_open opens.
SessionLimits scheduler_session_limits(const Model *model, SchedulerLimits limits);

// What scheduler_open takes of a GPU's memory.
uint64_t scheduler_bytes(const Model *model, SchedulerLimits limits);

// `model` is loaded, and so is its draft model if that is to be used. The scheduler then loads and unloads its
// adapters.
Scheduler *scheduler_open(Model *model, SchedulerLimits limits, Error *error);

// One more source of drafts, beside the text, its schema and the model's draft model. Under SPECULATE_OFF it must not
// be called. The scheduler closes it.
void scheduler_add_drafter(Scheduler *scheduler, Drafter *drafter);

SchedulerLimits scheduler_limits(const Scheduler *scheduler);

// It must be idle.
void scheduler_close(Scheduler *scheduler);

// The generation is the scheduler's until its last report, which comes whatever happens. Its prompt has been checked.
void scheduler_add(Scheduler *scheduler, Generation *generation);

bool scheduler_is_idle(const Scheduler *scheduler);

// Submits a step, takes the results of an earlier one, or both. False if the device failed, and with it the running
// generations.
bool scheduler_step(Scheduler *scheduler, Error *error);

typedef struct SchedulerCounts {
    int running, waiting, snapshots;
    uint64_t snapshot_bytes, steps;
    uint64_t steps_in_flight;     // the sum of how many there were when each step was drawn
    uint64_t preemptions, yields; // generations that gave up their pages, and their place
    DecodingCounts decoding;      // of all generations
} SchedulerCounts;

SchedulerCounts scheduler_counts(const Scheduler *scheduler);
