// From OpenAI's messages and tools to what chat templates expect.
#pragma once

#include "runtime/serve/engine/request.h"
#include "runtime/serve/http/fields.h"

// As request_converse, for messages as a client sent them.
char *messages_render(Request *request, const Model *model, Conversation conversation, size_t *size, Refusal *refusal);
