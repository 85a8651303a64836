// What comes out of a step: a token or a prompt's score for each output of its batch.
//
// Each row of a draft is drawn in the ordinary way, and counts if the rows before it have drawn the draft's tokens. So
// a draft changes no token. Where a draw depends on the tokens before it, the rows are drawn one after another, in
// rounds.
#pragma once

#include "runtime/serve/engine/batch.h"

// Starts drawing for the oldest batch that has been submitted. Its generations have had the results of all steps
// before.
bool batch_draw(Batch *batch, const Model *model, Session *session, Error *error);

// Whether the step after it depends on its results, or these may have to be drawn again.
bool batch_holds_up_next(const Batch *batch);

// After session_wait: hands the results to the generations. Each token is one that its generation allows.
// Logits that are not finite fail a generation. If it has a draft, they only set its `draft_overflowed`.
bool batch_take_results(Batch *batch, const Model *model, Session *session, Error *error);
