// What is asked of the model: a prompt, and how to go on from it.
#pragma once

#include "runtime/chat/format.h"
#include "runtime/core/session.h"
#include "runtime/grammar/grammar.h"
#include "runtime/text/bytes.h"

enum { MAX_TOP_LOGPROBS = 20, MAX_STOPS = 16 };

typedef struct TokenBias {
    int32_t token;
    float bias;
} TokenBias;

// Changes to the logits before a token is drawn.
typedef struct Steering {
    float presence_penalty, frequency_penalty; // on the answer's own tokens
    float repetition_penalty;                  // on the prompt's too; 0 or 1 for none
    const TokenBias *biases;
    int bias_count;
    const Grammar *grammar; // may be NULL
    const TokenTrie *trie;
} Steering;

// It borrows all but `prompt`, and does not change while a generation has it.
typedef struct Request {
    enum { REQUEST_ANSWER, REQUEST_LOAD_ADAPTER, REQUEST_UNLOAD_ADAPTER } kind;
    Adapter *adapter;
    TokenList prompt;
    int turn_end;             // how many of its tokens the conversation's next prompt should start with; 0 if unknown
    bool has_twins;           // several generations answer it
    const ChatFormat *format; // NULL if the answer continues the prompt's text

    int max_tokens;
    Sampling sampling;
    Steering steering;
    ByteView stops[MAX_STOPS]; // none is empty
    int stop_count;
    bool logprobs;
    int top_logprobs;
} Request;

// Renders and tokenizes the prompt, with the request's format and adapter. Returns the text, which the caller frees.
char *request_converse(Request *request, const Model *model, Conversation conversation, size_t *size, Error *error);

// Refuses a prompt that is empty, longer than the context, or has tokens that the model lacks.
bool request_check_prompt(const Request *request, const Model *model, Error *error);
