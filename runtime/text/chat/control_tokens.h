// Which tokens structure a conversation, and so must not come from a client's text: special tokens, and the added
// tokens that the template uses as markers.
#pragma once

#include "runtime/text/chat/parts.h"

// The text in which markers are looked for.
typedef struct TemplateText {
    ByteBuffer turns; // what the template puts around messages, and the special tokens; empty if that is unknown
    ByteBuffer other; // all else that it can write
} TemplateText;

// Adds to the template's literals what it writes for some samples, and the special tokens. False if memory runs out.
bool template_text_complete(TemplateText *text, const ChatFormat *format, json_t *tokens);

// The `needed_origins` of EncodeOptions, which the caller frees. NULL if memory runs out.
uint8_t *control_tokens_find(const Tokenizer *tokenizer, const TemplateText *text, const ReplySyntax *syntax);

// Lists the hidden tokens that are part of the syntax. False if memory runs out.
bool control_tokens_of_syntax(const Tokenizer *tokenizer, const ReplySyntax *syntax, TokenList *tokens);

// Whether decoding leaves it out, as it does special tokens.
bool control_token_is_hidden(const Tokenizer *tokenizer, int32_t id);
