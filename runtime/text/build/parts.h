// One reader for each part of tokenizer.json. `part` is NULL if the file lacks it.
#pragma once

#include "runtime/text/build/table_builder.h"

// vocabulary.c; needs the pre-tokenizer
bool tokenizer_read_model(TableBuilder *builder, const json_t *part);

// added_vocabulary.c; needs the model and the normalizer
bool tokenizer_read_added_tokens(TableBuilder *builder, const json_t *part);

// pipeline.c; the pre-tokenizer needs the normalizer, and the post-processor all tokens
bool tokenizer_read_normalizer(TableBuilder *builder, const json_t *part);
bool tokenizer_read_pre_tokenizer(TableBuilder *builder, const json_t *part);
bool tokenizer_read_post_processor(TableBuilder *builder, const json_t *part);

// decoder.c; needs the pre-tokenizer and all tokens
bool tokenizer_read_decoder(TableBuilder *builder, const json_t *part);

// ---- Steps that are written alike in several parts (pipeline.c) ----

typedef struct Replacement {
    ByteView target, content;
} Replacement;

typedef struct Metaspace {
    ByteView mark;
    PrefixScheme prefix_scheme;
    bool split;
} Metaspace;

bool step_read_replace(const json_t *part, Replacement *replacement, Error *error);
bool step_read_metaspace(const json_t *part, Metaspace *metaspace, Error *error);
bool step_check_byte_level(const json_t *part, Error *error);
