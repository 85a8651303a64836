// Reads one HTTP/1.x request as its bytes arrive. http-parser does the parsing.
#pragma once

#include <event2/buffer.h>
#include <http_parser.h>

#include "runtime/base/bytes.h"
#include "runtime/serve/api/body.h"

enum { MAX_HEAD_BYTES = 64 << 10 };

typedef enum ParseEvent { PARSE_NEEDS_MORE, PARSE_HEAD, PARSE_WHOLE, PARSE_FAILED } ParseEvent;

typedef struct RequestParser {
    http_parser parser;
    ByteBuffer head; // the target, and each header's name and value, with a zero byte after each
    ByteBuffer body;
    enum { IN_TARGET, IN_NAME, IN_VALUE } part;
    ParseEvent event;
    bool has_begun;

    // Known from PARSE_HEAD on
    const char *method, *path;
    uint64_t announced_size; // of the body; 0 if it comes in chunks
    bool has_body, keeps_alive;
    bool is_1_1; // or later
} RequestParser;

void request_parser_start(RequestParser *request);

// Frees the head and the body, and may be called again.
void request_parser_free(RequestParser *request);

// Takes bytes from `input` up to the next event.
ParseEvent request_parser_read(RequestParser *request, struct evbuffer *input, Refusal *refusal);

// The value of the first header of that name, or "".
const char *request_parser_header(const RequestParser *request, const char *name);
