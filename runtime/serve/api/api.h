// An API is a way to read a body into CompletionParams, and to write what the model then generates.
//
// /v1/chat/completions has the most fields, so /v1/responses and /v1/messages rewrite their bodies into one of its own.
#pragma once

#include "runtime/serve/api/params.h"
#include "runtime/serve/api/response.h"

typedef struct Api {
    // On a worker. It may change the body.
    bool (*read)(CompletionParams *params, json_t *body, Refusal *refusal);

    // NULL if nothing is generated: `read` then leaves the whole response in the parameters.
    const ResponseWriter *writer;

    // The body of an error. The refusal has a status.
    json_t *(*error)(const Refusal *refusal);

    bool reads_metadata;
} Api;

extern const Api chat_api, completions_api;
extern const Api responses_api, input_tokens_api;
extern const Api messages_api, count_tokens_api;
extern const Api tokenize_api, detokenize_api;

// That of all but Anthropic's routes.
json_t *openai_error(const Refusal *refusal);
