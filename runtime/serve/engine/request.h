// What is asked of the model: a prompt, and how to go on from it.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/exec/session.h"
#include "runtime/text/chat/format.h"
#include "runtime/text/chat/tool_set.h"
#include "runtime/text/grammar/grammar.h"

typedef struct TokenBias {
    int32_t token;
    float bias;
} TokenBias;

// Who sent a request: an API key, or an address. Clients get equal shares of the batch.
typedef struct ClientId {
    uint8_t bytes[16];
} ClientId;

static inline bool client_is_same(ClientId a, ClientId b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

// Prefixes are reused only within a scope.
typedef struct Scope {
    ClientId client;
    uint64_t salt[2]; // a hash of what the client says of its own users
} Scope;

// It borrows all but `prompt`, and does not change while a generation has it.
typedef struct Request {
    enum { REQUEST_ANSWER, REQUEST_LOAD_ADAPTER, REQUEST_UNLOAD_ADAPTER } kind;
    Adapter *adapter;
    Scope scope;
    const void *group; // the same for requests that came as one, which have one share of their client's
    TokenList prompt;
    int turn_end;      // how many of its tokens the conversation's next prompt should start with; 0 if unknown
    bool has_siblings; // several generations answer it

    const struct StructuredOutput *structured; // &structured_output if it may have a format or a grammar
    const ChatFormat *format;                  // NULL if the answer continues the prompt's text
    const ToolSet *tools;                      // NULL if the answer calls none
    bool opens_reasoning;
    bool keeps_first_space; // which some decoders take from the start of a text

    GenerationSettings settings;
    const TokenBias *biases;
    int bias_count;
    const Grammar *grammar; // for the content; may be NULL
    const TokenTrie *trie;  // with a grammar or tools
    bool reports_tokens;    // even without their log-probabilities
    bool reports_end;       // an end token is reported like any other
    bool logprobs;
    int top_logprobs;
    bool scores_prompt; // its tokens after the first are reported with their log-probabilities
    int top_prompt_logprobs;

    bool draws_nothing; // the answer ends where it would begin
    bool ignores_end;   // the model's end tokens are like any other
    int min_tokens;     // before which no token and no stop string ends the answer
    const int32_t *stop_tokens;
    int stop_token_count;
} Request;

// Renders and tokenizes the prompt, with the request's format and adapter. Returns the text, which the caller frees.
char *request_converse(Request *request, const Model *model, Conversation conversation, size_t *size, Error *error);

// Refuses a prompt that is empty, longer than the context, or has tokens that the model lacks.
bool request_check_prompt(const Request *request, const Model *model, Error *error);
