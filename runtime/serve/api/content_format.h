// The fields that hold an answer's content to a schema, a regular expression or a list of choices.
#pragma once

#include "runtime/serve/api/params.h"

#define CONTENT_FORMAT_FIELDS                                                                                          \
    "response_format", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "json_schema"

// Sets the request's `grammar` and `trie` if the body has one of those. The parameters own the grammar.
bool content_format_read(CompletionParams *params, const json_t *body, Request *request, Refusal *refusal);
