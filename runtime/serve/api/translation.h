// Rewriting another API's body into one of /v1/chat/completions.
#pragma once

#include "runtime/serve/api/params.h"

// Each is an Api's `read`.
bool translate_responses(CompletionParams *params, json_t *body, Refusal *refusal);
bool translate_messages(CompletionParams *params, json_t *body, Refusal *refusal);

// What they share. A NULL result stands for a lack of memory.

// An entry of `tools`, with the description and strictness of `tool`. With only a name, it is a `tool_choice`.
json_t *function_tool(const json_t *name, const json_t *tool, const json_t *schema);

// The text of a call's arguments.
json_t *json_as_string(const json_t *value);

// Sets the variables by which templates turn reasoning on and dose it, unless the body's own do. `is_enabled` is a
// boolean or NULL, and `settings` may have an `effort`. Agents send these to any model, so a template may ignore them.
bool set_reasoning(json_t *body, json_t *is_enabled, const json_t *settings, Refusal *refusal);
