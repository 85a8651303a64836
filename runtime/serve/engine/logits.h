// Sampling on the host, for a request that needs more than the device's: biases, penalties, masks or log-probabilities.
#pragma once

#include "runtime/serve/engine/generation.h"

bool logits_need_processing(const Generation *generation);

// For every token, two logits and a count. The counts are zero between calls.
typedef struct LogitsWorkspace {
    float *logits;
    int *counts;
} LogitsWorkspace;

// Returns -1 if the logits are not finite. Fills `logprobs` if the request asks for them.
int32_t logits_process_and_sample(Generation *generation, const Model *model, const float *logits,
                                  LogitsWorkspace workspace, Logprobs *logprobs);

// The log-probabilities of a token and of the likeliest in its place, from the logits of the one before it.
Logprobs logits_score(const float *logits, int vocabulary, int32_t token, int top_count);

// The parts of sampling, for that under a grammar.

// Gives each end token and stop token the logit that it has in `from`, or `otherwise` if that is NULL.
void logits_set_end_tokens(const Generation *generation, const Model *model, float *logits, const float *from,
                           float otherwise);
int32_t logits_sample(const Generation *generation, const float *logits, int vocabulary);
