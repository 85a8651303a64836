// One choice of a response, as OpenAI's JSON. It gathers a generation's news; a stream takes what has gathered after
// each, and any other response takes it all at the end.
#pragma once

#include "runtime/chat/reply.h"
#include "runtime/server/order.h"
#include "runtime/server/runner.h"

typedef struct Choice {
    Task task; // first, so that news leads here
    const Order *order;
    const Tokenizer *tokenizer;
    int index;
    unsigned long long call_seed; // for the ids of its calls
    ReplyReader *reader;          // NULL unless the reply is taken apart
    bool begun, ended, failed;    // the last for lack of memory
    int call_count;
    size_t text_offset; // in characters, of the next token with log-probabilities

    ByteBuffer content, reasoning; // not taken yet, as are these:
    json_t *calls, *logprobs;
} Choice;

// Number `index` over all of the order's prompts. Either way the caller frees it.
bool choice_begin(Choice *choice, const Order *order, const Model *model, int index, unsigned long long call_seed);
void choice_free(Choice *choice);

void choice_hear(Choice *choice, const News *news);

// An entry of `choices`. NULL if a stream has nothing new, or if `failed` is now set.
json_t *choice_take(Choice *choice);

// Any bytes as a JSON string, with U+FFFD for those that are no character.
json_t *json_of_bytes(ByteView bytes);
