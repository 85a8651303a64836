// A choice's log-probabilities, as JSON: in the shape of a chat or the older one, and vLLM's `prompt_logprobs`.
#pragma once

#include "runtime/serve/api/params.h"
#include "runtime/serve/engine/generation.h"

enum { LOGPROB_LISTS = 5 };

// The owner sets the first two, and zeroes the rest.
typedef struct LogprobLists {
    const CompletionParams *params;
    const Request *request;
    int64_t text_offset;             // in characters, of the next token
    JsonWriter items[LOGPROB_LISTS]; // not written out yet
} LogprobLists;

// Adds the prompt's first token, which has no probability, where the request asks for the prompt's.
void logprobs_begin(LogprobLists *lists);
void logprobs_add(LogprobLists *lists, const Logprobs *logprobs, bool is_of_prompt);

// These move what has been added. The first writes a value, and the second a comma and a member, or nothing.
void logprobs_write(LogprobLists *lists, JsonWriter *json);
void logprobs_write_prompt(LogprobLists *lists, JsonWriter *json);

size_t logprobs_bytes(const LogprobLists *lists);
void logprobs_free(LogprobLists *lists);
