// From the deltas of a request's generations to the text of its response: a JSON body, or server-sent events.
#pragma once

#include "runtime/serve/api/params.h"
#include "runtime/serve/engine/runner.h"

typedef struct Response {
    // The owner sets these, and zeroes the rest.
    const CompletionParams *params;
    const Task *tasks; // each answer to each prompt
    int count;
    unsigned long long seed; // for ids
    json_int_t created;

    JsonWriter text;       // for the owner to send; it has failed if any part ran out of memory
    size_t gathered_bytes; // that the writer holds beside it
    union {                // the writer's
        struct {
            struct Choice *choices;
            char *common_members;
        };
        struct Blocks *blocks;
    };
} Response;

typedef struct ResponseWriter {
    bool (*open)(Response *response); // false if there is no memory
    void (*add)(Response *response, const Delta *delta);
    void (*keep_alive)(Response *response);                   // for a stream that has been silent for a while
    void (*end)(Response *response);                          // after every generation's last delta
    void (*fail)(Response *response, const Refusal *failure); // in place of that, once a stream has begun
    void (*close)(Response *response);
} ResponseWriter;

typedef struct TokenUsage {
    int prompt_tokens, cached_tokens, new_tokens;
} TokenUsage;

// Once all generations have ended.
TokenUsage response_usage(const Response *response);
DecodingCounts response_decoding(const Response *response);

// Such as "msg_" and 16 digits. The response itself has the number 0.
json_t *response_id(const Response *response, const char *prefix, int number);

typedef struct CallId {
    char text[10];
} CallId;

CallId response_call_id(const Response *response, int choice, int call);

// The caller writes an event's data between these. The `name` may be NULL.
void response_begin_event(Response *response, const char *name);
void response_end_event(Response *response);
