// The tools that a reply may call, and what the request asks of its calls.
#pragma once

#include "runtime/text/chat/format.h"
#include "runtime/text/chat/names.h"
#include "runtime/text/grammar/grammar.h"

typedef struct Tool {
    Names parameters;
    uint8_t *types;      // by parameter: at least those that its schema allows (literal.h)
    uint8_t other_types; // of any other key
    Grammar *grammar;    // of its arguments; NULL if any object will do
} Tool;

// Those of the key that ends at `key`.
unsigned tool_types(const Tool *tool, NameRange key);

// Immutable once it has its tools.
typedef struct ToolSet {
    // The owner sets these, and zeroes the rest.
    bool requires_call;  // and the reply has no content
    bool allows_several; // or else the reply ends with its first call
    bool streams;        // arguments are passed on as they come
    bool is_held;        // sampling keeps calls to the syntax's form, to these tools, and strict ones to their schemas
    bool holds_all;      // and the others too, where that can be done

    Names names;
    Tool *tools;         // by name
    Grammar *any_object; // if it is held
    size_t bytes;        // of the heap that it holds
    size_t steps;        // that compiling has taken
    size_t type_steps;   // and finding the parameters' types
} ToolSet;

// `functions` maps names to objects with `parameters` and `strict`. Fails if a strict tool's schema cannot be enforced.
// Keeps nothing of them. Whether or not it succeeds, call tool_set_free.
bool tool_set_fill(ToolSet *set, const ChatFormat *format, const json_t *functions, Error *error);
void tool_set_free(ToolSet *set);
