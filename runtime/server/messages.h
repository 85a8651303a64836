// From OpenAI's messages and tools to what chat templates expect.
#pragma once

#include "runtime/server/fields.h"

// A new list, in which each content is one string and a developer is the system. With `parses_arguments`, those of
// earlier calls are objects, as most templates want, and otherwise the strings that were sent.
json_t *messages_for_template(const json_t *messages, bool parses_arguments, Refusal *refusal);

// Reads `tools` and `tool_choice`. `*tools` is borrowed, and NULL if the model is to call none.
bool messages_read_tools(const json_t *body, const json_t **tools, Refusal *refusal);
