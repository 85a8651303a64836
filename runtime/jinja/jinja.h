// Jinja templates, rendered as transformers renders a chat template. docs/chat.md says what is supported.
#pragma once

#include <jansson.h>

#include "runtime/base/error.h"
#include "runtime/text/bytes.h"

enum {
    JINJA_MAX_SOURCE_BYTES = 1 << 20,
    JINJA_MAX_NESTING = 100, // of blocks and brackets as written
    JINJA_MAX_DEPTH = 2000,  // of blocks, operators, calls and values during a render
};

typedef struct JinjaLimits {
    uint64_t steps; // one is a node of the template, an item of a list, or a few bytes of a string
    size_t memory_bytes, output_bytes;
} JinjaLimits;

#define JINJA_LIMITS ((JinjaLimits){50000000, 512 << 20, 64 << 20})

// Immutable: any number of threads may render one at the same time.
typedef struct JinjaTemplate JinjaTemplate;

// Keeps nothing of `source`. Here and in a render, an error about a place in the template starts with "line N: ".
JinjaTemplate *jinja_compile(ByteView source, Error *error);
void jinja_free(JinjaTemplate *template);

// Whether the template names this variable anywhere.
bool jinja_mentions(const JinjaTemplate *template, const char *variable);

typedef struct JinjaVariable {
    const char *name;
    const json_t *value; // NULL is none
} JinjaVariable;

// Of variables with one name, the last counts. Returns valid UTF-8 with a zero byte after it, which the caller frees.
char *jinja_render(const JinjaTemplate *template, const JinjaVariable *variables, size_t count, JinjaLimits limits,
                   size_t *size, Error *error);
