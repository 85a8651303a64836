// The commands of a compiled model.
#pragma once

#include "runtime/base/flags.h"
#include "runtime/core/session.h"

// Every command's flags, with their values.
typedef struct Options {
    const char *program; // the executable's name, for messages
    Words words;         // what is neither a flag nor the command
    DeviceChoice device;
    bool json;

    int max_tokens; // run
    Sampling sampling;
    bool print_ids;

    Words token_files, output_files; // logits
    int prefill, chunk;
    int batch; // logits and bench; 0 if neither they nor the build were given one

    int prompt_tokens, new_tokens, depth; // bench
    bool bandwidth, profile;

    int window; // perplexity; 0 if not given
} Options;

// Each gets a model that is open but on no device yet.
bool command_run(Model *model, const Options *options, Error *error);
bool command_logits(Model *model, const Options *options, Error *error);
bool command_tokenize(Model *model, const Options *options, Error *error);
bool command_perplexity(Model *model, const Options *options, Error *error);
bool command_bench(Model *model, const Options *options, Error *error);
bool command_info(Model *model, const Options *options, Error *error);

// Loads the model on the device that the options choose, says which and why, and opens a session.
Session *cli_open_session(Model *model, const Options *options, SessionLimits limits, Error *error);

// All of a stream, with a zero byte after it. The caller frees it.
char *cli_read_all(FILE *stream, const char *name, size_t *size, Error *error);

bool cli_require_tokenizer(const Model *model, Error *error);

// The tokens of some text, with the special ones that the tokenizer adds.
bool cli_tokenize(const Model *model, const char *text, size_t size, TokenList *tokens, Error *error);

void cli_print_json_string(const char *text);
