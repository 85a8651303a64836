// How a model converses: its template, its special tokens, and the syntax of its reasoning and tool calls.
#pragma once

#include <jansson.h>

#include "runtime/text/model_text.h"

// Immutable once open: any number of threads may use one at the same time.
typedef struct ChatFormat ChatFormat;

// That of a model under `adapter`, which is NULL for the base. The file `template_path`, unless that is NULL, takes the
// place of its template. Fails if there is no template. It keeps nothing of the adapter.
ChatFormat *chat_format_open(const Model *model, const Adapter *adapter, const char *template_path, Error *error);
void chat_format_close(ChatFormat *format);

// Whether there is a template with no file given.
bool chat_format_has_template(const Model *model, const Adapter *adapter);

// The names under which templates read an assistant's reasoning, and then NULL.
extern const char *const reasoning_keys[];

typedef struct Conversation {
    const json_t *messages;
    const json_t *tools;     // may be NULL
    const json_t *variables; // an object of more that the template sees, such as enable_thinking; may be NULL
    bool add_generation_prompt;
    bool refuses_non_text; // a template that prints a content which is null or a list fails, and does not write Python
    bool adapts_tools;     // what the template would leave out of tools, calls and results is written into the messages
} Conversation;

// Whether the template for a conversation with or without tools has this variable anywhere.
bool chat_format_reads(const ChatFormat *format, bool with_tools, const char *variable);

// Whether it has this word as a string or as the name of an attribute, as it does a message's key or a role.
bool chat_format_quotes(const ChatFormat *format, bool with_tools, const char *word);

// Whether its syntax has a form, to which sampling can keep calls.
bool chat_format_can_hold_calls(const ChatFormat *format);

// Whether tools can be brought into the prompt.
bool chat_format_takes_tools(const ChatFormat *format);

// The text of a special token that is part of the syntax, and that a reply's reader must therefore see; otherwise NULL.
// It is not terminated, and lasts as long as the tokenizer.
const char *chat_format_marker(const ChatFormat *format, const Tokenizer *tokenizer, int32_t token, size_t *size);
