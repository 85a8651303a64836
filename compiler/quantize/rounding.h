// Quantizes rows of weights with error feedback (GPTQ): the columns that are still to be rounded make up for the
// errors of those before them.
//
// `weights` is [rows][feedback->columns], all finite. The format has groups of FEEDBACK_GROUP columns, and codes that
// are not FP8. A loss is what the rows' errors add to the squared length of an output, on average over the inputs.
#pragma once

#include "compiler/quantize/feedback.h"
#include "compiler/weights/code_row.h"

// Returns the loss. `to` has a CodeRow for each row, of which only the members that the format has are written.
// `rounded` gets the values of the codes, and may be `weights`. Either may be NULL. A row's codes depend neither on the
// team nor on the other rows, so a large matrix can come in pieces.
double round_rows(Team *team, const Feedback *feedback, Quantization quantization, const float *weights, int rows,
                  const CodeRow *to, float *rounded);
