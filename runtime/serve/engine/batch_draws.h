// What comes out of a step: a token or a prompt's score for each output of its batch.
#pragma once

#include "runtime/serve/engine/batch.h"

// Starts drawing for the oldest batch that has been submitted. Its generations have had the results of all steps
// before.
bool batch_draw(Batch *batch, const Model *model, Session *session, Error *error);

// Whether batch_wait may have to draw again, so that no step can be submitted before it.
bool batch_may_redraw(const Batch *batch);

// Waits until each output has a token that its generation allows, or has failed.
bool batch_wait(Batch *batch, const Model *model, Session *session, Error *error);

// Hands one output's result to its generation.
void batch_take_output(const Batch *batch, const Model *model, const Session *session, Generation *generation,
                       int output);
