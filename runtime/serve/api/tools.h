// A request's `tools`, `tool_choice` and `parallel_tool_calls`, as /v1/chat/completions has them.
#pragma once

#include "runtime/serve/api/catalog.h"
#include "runtime/serve/engine/request.h"

typedef struct ToolParams {
    // The owner sets these, and zeroes the rest.
    Catalog *catalog;
    ServedModel *served;
    bool streams;

    const json_t *listed; // for the template, borrowed from the body; NULL if the model is to call none
    ToolSet *set;         // which the request borrows
} ToolParams;

// Sets the `tools` and `trie` of a request that has its `format` and `grammar`. Whether or not it succeeds, the caller
// frees the parameters.
bool tools_read(ToolParams *params, const json_t *body, Request *request, Refusal *refusal);
void tools_free(ToolParams *params);

// The memory that they hold.
size_t tools_bytes(const ToolParams *params);
