// The body of a request in any API, checked and turned into the engine's requests.
#pragma once

#include "runtime/serve/api/catalog.h"
#include "runtime/serve/api/json_writer.h"
#include "runtime/serve/api/tools.h"
#include "runtime/serve/engine/request.h"

enum { MAX_CHOICES = 128, MAX_STOP_TOKENS = 256, MAX_COUNTED_TOKENS = 1 << 20 };

// What a choice repeats of its prompt.
typedef struct Echo {
    ByteBuffer text;
    int64_t first_offset; // in characters; negative by as much as the tokens have before the text, such as a BOS
} Echo;

typedef struct CompletionParams {
    // The owner sets these, and zeroes the rest.
    const struct Api *api;
    Catalog *catalog;
    ClientId client;
    unsigned long long seed; // for a request that gives none

    ServedModel *served; // acquired
    Renames renames;
    bool is_chat, streams, streams_usage;
    bool may_draw_nothing; // the API takes a `max_tokens` of 0
    int answers;           // to each request
    Request *requests;     // one for each prompt
    int request_count;

    // What the requests borrow
    char *stops[MAX_STOPS];
    int32_t *stop_tokens;
    TokenBias *biases;
    Grammar *grammar;
    ToolParams tools;

    // What the response needs
    Echo *echoes;        // for each request, or NULL
    int prompt_logprobs; // how many of the likeliest to list beside each of the prompt's tokens; -1 for no list
    char *repeated;      // /v1/responses: members that it repeats of the body
    json_t *sent_tools;  // /v1/responses: from the model's name for a tool to the client's, where they differ
    size_t sent_tools_bytes;
    JsonWriter response; // all of it, if nothing is generated
} CompletionParams;

// On any thread. It keeps nothing of the body. Whether or not it succeeds, the caller frees the parameters.
bool params_read(CompletionParams *params, ByteBuffer *body, Refusal *refusal);
void params_free(CompletionParams *params);

// The memory that they hold.
size_t params_bytes(const CompletionParams *params);

// For an API's `read`, which has refused the fields that it does not know.

// What every API that generates takes, whether or not its own specification has them.
#define GENERATION_FIELDS                                                                                              \
    "model", "stream", "stream_options", "temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty",         \
        "frequency_penalty", "repetition_penalty", "repeat_last_n", "logit_bias", "min_tokens", "ignore_eos",          \
        "stop_token_ids", "user", "safety_identifier", "prompt_cache_key", "cache_salt", "cache_prompt"

#define CONVERSATION_FIELDS                                                                                            \
    "messages", "tools", "tool_choice", "parallel_tool_calls", "reasoning_effort", "chat_template_kwargs",             \
        "add_generation_prompt", "continue_final_message"

bool params_read_model(CompletionParams *params, const json_t *body, Refusal *refusal);

// These read the model too. The body is in the shape of /v1/chat/completions, and of /v1/completions.
bool params_read_chat(CompletionParams *params, const json_t *body, Refusal *refusal);
bool params_read_prompts(CompletionParams *params, const json_t *body, Refusal *refusal);

// False if `list` is not one of whole numbers, or there is no memory. The caller frees the ids in any case.
bool read_token_ids(const json_t *list, TokenList *tokens);

static inline const Tokenizer *params_tokenizer(const CompletionParams *params) {
    return model_tokenizer(params->catalog->model, params->served->adapter);
}
