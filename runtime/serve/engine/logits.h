// What a generation's settings do to its logits: biases, penalties, bans and masks. The device applies them.
#pragma once

#include "runtime/serve/engine/generation.h"

// Make and free the generation's `logits`. The first returns false if there is no memory.
bool logits_begin(Generation *generation, const Model *model, int most_tokens);
void logits_end(Generation *generation);

// For the logits of the token at `position`. That is the generation's last, unless its prompt is being scored.
Draw logits_describe(Generation *generation, const Model *model, int position);

// Whether a draw has to know the tokens before it. If not, any later position can be described too.
bool logits_follow_tokens(const Generation *generation);

// Whether the token of the draw that was last described has to pass logits_refuse.
bool logits_may_refuse(const Generation *generation);

// If the token is not allowed after all, returns true and rules it out in `draw`, which is to be drawn again.
bool logits_refuse(Generation *generation, const Model *model, int32_t token, Draw *draw);
