// A session: some sequences, their state, and the step that advances any of them by any number of tokens.
// One thread uses it at a time. Only session_open and session_profile allocate.
#pragma once

#include "runtime/core/model.h"
#include "templates/step.h"

typedef struct Session Session;

typedef struct SessionLimits {
    int sequences; // at once; at most STEP_ROWS
    int tokens;    // in each; at most the model's context
    int outputs;   // rows of logits in one step; at most STEP_ROWS
} SessionLimits;

// One sequence's part of a step.
typedef struct Feed {
    int sequence;
    const int32_t *tokens;
    int count;
    int outputs; // how many of its last tokens need logits, and a token drawn from them
    Sampling sampling;
} Feed;

Session *session_open(const Model *model, SessionLimits limits, Error *error);
void session_close(Session *session);

// Returns a new, empty sequence, or -1 if all are taken.
int session_start(Session *session);
void session_end(Session *session, int sequence);

// At most STEP_ROWS tokens in all, each sequence at most once. A step that is refused changes nothing.
bool session_step(Session *session, const Feed *feeds, int count, Error *error);

// Feeds one sequence any number of tokens, in as many steps as that takes. `outputs` counts within the last of them.
bool session_prefill(Session *session, Feed feed, Error *error);

// The results of the last step, for its outputs in the order of its feeds.
bool session_token(const Session *session, int output, int32_t *token, Error *error);
bool session_copy_logits(Session *session, float *to, Error *error); // [outputs][vocabulary]

// Reads all the weights once, as a ceiling for the speed of decoding.
bool session_read_weights(Session *session, uint64_t *bytes, Error *error);

typedef struct KernelTime {
    int64_t launches;
    double seconds;
} KernelTime;

// From now on steps add to `times`, which has an entry for each kernel of the device's plan and then one for sampling.
// On a GPU that slows them, since launches neither overlap nor form a graph. NULL ends it.
bool session_profile(Session *session, KernelTime *times, Error *error);
