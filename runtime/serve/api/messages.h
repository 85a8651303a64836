// From OpenAI's messages and tools to what chat templates expect.
#pragma once

#include "runtime/serve/api/fields.h"
#include "runtime/serve/engine/request.h"

// Sets the request's prompt from messages as a client sent them. It stops within the last message if the answer
// `continues` that. A prompt may be longer than `most_tokens`; one that is far longer is refused, and leaves more.
bool messages_render(Request *request, const Model *model, Conversation conversation, bool continues, int most_tokens,
                     Refusal *refusal);
