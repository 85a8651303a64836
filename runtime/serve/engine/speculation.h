// Adds drafts to a step that only decodes. They grow a token at a time, from the drafter that is surest of it, for as
// long as that promises more tokens a second than the step would bring without.
#pragma once

#include "runtime/serve/engine/batch.h"
#include "runtime/serve/engine/drafter.h"

enum { SPECULATE_AUTO = -1, SPECULATE_OFF = 0 };

typedef struct Speculation Speculation;

// `draft_tokens` is as in SchedulerLimits, and not SPECULATE_OFF. It has no drafters yet. NULL if there is no memory.
Speculation *speculation_open(const Model *model, SessionLimits limits, int draft_tokens);
void speculation_close(Speculation *speculation);

// Takes the drafter over. One that takes time is weighed against those before it. False if it is NULL.
bool speculation_add_drafter(Speculation *speculation, Drafter *drafter);

// Lengthens the feeds of a batch that is about to be submitted. False if a drafter's device failed.
bool speculation_draft(Speculation *speculation, Batch *batch, Error *error);

// A draft follows a token that the host has seen. This says whether to wait for the tokens of the batch that is being
// drawn, rather than carry them over.
bool speculation_is_worth_waiting(Speculation *speculation, const Batch *batch);

// Takes the time of a batch's step.
void speculation_add_time(Speculation *speculation, const Batch *batch, double seconds);

// The generation stops running.
void speculation_forget(Speculation *speculation, const Generation *generation);
