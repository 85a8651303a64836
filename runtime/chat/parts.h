// What a chat format is made of, for the compiler, which stores it, and for the reader of replies.
#pragma once

#include "runtime/chat/format.h"
#include "runtime/chat/syntax.h"

// JSON: "tokens" has the special tokens by name, and "replies" the syntaxes to choose from. Every image has it.
#define SECTION_CHAT "chat"

// Jinja source, if the model has it. The second is for conversations with tools, where those have their own.
#define SECTION_CHAT_TEMPLATE "chat.template"
#define SECTION_CHAT_TOOL_TEMPLATE "chat.tool_template"

const ReplySyntax *chat_format_syntax(const ChatFormat *format);
