// The body of a request for completions, checked and turned into the engine's requests.
#pragma once

#include "runtime/serve/engine/request.h"
#include "runtime/serve/http/catalog.h"
#include "runtime/serve/http/tools.h"

enum { MAX_CHOICES = 128 };

typedef struct CompletionParams {
    // The owner sets these, and zeroes the rest.
    Catalog *catalog;
    ClientId client;
    unsigned long long seed; // for a request that gives none
    bool is_chat;

    ServedModel *served; // acquired
    bool streams, streams_usage;
    int answers;       // to each request
    Request *requests; // one for each prompt
    int request_count;

    // What the requests borrow
    char *stops[MAX_STOPS];
    TokenBias *biases;
    Grammar *grammar;
    ToolParams tools;
} CompletionParams;

// On any thread. It keeps nothing of the body. Whether or not it succeeds, the caller frees the parameters.
bool params_read(CompletionParams *params, ByteBuffer *body, Refusal *refusal);
void params_free(CompletionParams *params);

// The memory that they hold.
size_t params_bytes(const CompletionParams *params);
