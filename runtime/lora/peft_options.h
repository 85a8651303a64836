// What adapter_config.json says, by PEFT's rules.
#pragma once

#include <jansson.h>

#include "runtime/base/error.h"

// Refuses an option that is not plain LoRA, not known, or of the wrong type. The functions below rely on that.
bool peft_options_check(json_t *config, Error *error);

// Names the option that leaves `module` out, or gives NULL if the options choose it for a low-rank update.
bool peft_options_exclusion(json_t *config, const char *module, const char **option, Error *error);

bool peft_options_rank(json_t *config, const char *module, int *rank, float *scale, Error *error);

// Whether `name` is, or lies in, one of modules_to_save.
// Releases of PEFT differ on whether an entry may start inside a part of the path, as 'norm' in 'input_layernorm'.
bool peft_options_saves(const json_t *config, const char *name, bool whole_parts);

// The list of trainable tokens for `module`, or NULL.
const json_t *peft_options_tokens(json_t *config, const char *module);
