// Draws a token on the CPU (templates/sampling.h).
#pragma once

#include "runtime/exec/draw.h"

// Returns a token, DRAWN_NOT_FINITE or DRAWN_NOTHING. `workspace` holds as many logits, and a plain draw needs none.
// `logprobs` is filled if it is wanted and there is a token.
int sample_token(const float *logits, Output output, int position, const Draw *draw, float *workspace,
                 Logprobs *logprobs);
