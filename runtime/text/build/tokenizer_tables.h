// Compiles a checkpoint's tokenizer files into the flat tables that tokenizer_open reads.
#pragma once

#include <jansson.h>
#include <stddef.h>

#include "runtime/base/error.h"

// The caller frees `*tables`. The same files give the same bytes. A folder without tokenizer.json is no error: it
// gives NULL. A part or option of the tokenizer that the runtime lacks is refused by name. `model_type` is
// config.json's, or "".
bool tokenizer_tables_build(const char *folder, const char *model_type, void **tables, size_t *size, Error *error);

// The same from the objects that tokenizer.json and tokenizer_config.json would hold. It may change `document`.
bool tokenizer_tables_from_json(json_t *document, json_t *settings, void **tables, size_t *size, Error *error);

// For a folder that gave tables: false, with a warning that names them, if tokenizer_config.json has keys that were
// not applied and are not known to be harmless.
bool tokenizer_settings_are_known(const char *folder, Error *warning);
