// One choice of a response, as OpenAI's JSON. It gathers a generation's deltas, and writes them out: for a stream
// whenever there is text, and otherwise at the end.
#pragma once

#include "runtime/serve/api/logprobs.h"
#include "runtime/serve/api/response.h"

// The owner sets the first two, and zeroes the rest.
typedef struct Choice {
    const Response *response;
    int index; // over all of the request's prompts
    bool has_delta, has_begun;
    int call_count;

    // Not written out yet
    ByteBuffer content, reasoning;
    JsonWriter calls; // the items of a list
    LogprobLists logprobs;

    JsonWriter json; // an entry of `choices`, for the owner to take
} Choice;

void choice_free(Choice *choice);

// False if there is no memory.
bool choice_add(Choice *choice, const Delta *delta);

// The memory that it has gathered.
size_t choice_bytes(const Choice *choice);
