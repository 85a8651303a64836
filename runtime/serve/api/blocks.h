// An answer as a list of blocks, each a run of reasoning, a run of content, or a call. Those are the `output` of
// /v1/responses and the `content` of /v1/messages.
#pragma once

#include "runtime/serve/api/response.h"

typedef struct Block {
    int kind; // a ReplyPiece's
    int index;
    ByteBuffer text; // so far
    char *name;      // of a call's tool
    CallId id;       // of a call
    bool is_cut_off;
} Block;

typedef struct Blocks {
    bool has_begun, is_open;
    Block last;
    int count, call_count, event_count;
    JsonWriter closed; // the items of a list, which the format adds to
} Blocks;

// All but `close` are called only for a stream.
typedef struct BlockFormat {
    void (*begin)(Response *response);
    void (*open)(Response *response, const Block *block);
    void (*add)(Response *response, const Block *block, ByteView text);
    void (*close)(Response *response, const Block *block);
} BlockFormat;

// For a ResponseWriter. The response has one generation.
bool blocks_open(Response *response);
void blocks_add(Response *response, const BlockFormat *format, const Delta *delta);
void blocks_close(Response *response);
