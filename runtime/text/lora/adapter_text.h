// What an adapter's folder says about text, apart from a tokenizer.json.
#pragma once

#include <jansson.h>

#include "runtime/text/tokenizer.h"

// An object with "templates" and "tokens", as runtime/text/chat/files.h gives them. The caller owns it.
json_t *adapter_text_read(const char *folder, Error *error);

// For a folder without a tokenizer.json: refuses its other files if they describe another tokenizer than `base`.
bool adapter_text_check(const char *folder, const char *model_type, const Tokenizer *base, Error *error);

// The id of the adapter's eos_token under `tokenizer`. If it names none, `*id` stays as it is.
bool adapter_text_end_token(const json_t *text, const Tokenizer *tokenizer, int32_t *id, Error *error);
