// Brings tools, calls and results into a prompt whose template leaves some of them out (docs/chat.md).
#pragma once

#include "runtime/text/chat/prompt.h"
#include "runtime/text/chat/syntax.h"

// What a template does by itself.
typedef struct ToolSupport {
    enum { TOOLS_UNSEEN, TOOLS_IN_VARIABLE, TOOLS_IN_SYSTEM_MESSAGE } tools;
    bool shows_calls, shows_results;
    bool needs_null; // as the content of a message, or else its calls are left out
} ToolSupport;

// For conversations with tools, or for those without, which may still have calls.
ToolSupport tool_support_of(const ChatFormat *format, bool with_tools);

// Whether the template writes a call in which the format's syntax finds none.
bool tool_calls_are_misread(const ChatFormat *format);

// As prompt_render, for a conversation whose `adapts_tools` is set.
bool tool_prompt_render(const ChatFormat *format, ToolSupport support, Conversation conversation, JinjaOutput *prompt,
                        Error *error);
