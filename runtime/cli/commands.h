// The commands of a compiled model.
#pragma once

#include <stdio.h>

#include "runtime/base/flags.h"
#include "runtime/exec/session.h"
#include "runtime/text/model_text.h"

#define OWN_PATH "/proc/self/exe"

enum { RUN = 1, LOGITS = 2, TOKENIZE = 4, BENCH = 8, INFO = 16, PERPLEXITY = 32, CHAT = 64, SERVE = 128, VERIFY = 256 };

// Every command's flags, with their values.
typedef struct Options {
    const char *program; // the executable's name, for messages
    const Command *command;
    const char *first_operand, *likely_meaning; // such as "server" and "serve"; the second is usually NULL
    const char **lists;                         // the items of all Words here; the caller of options_parse frees it

    Words words; // what is neither a flag nor the command
    const char *device_name;
    DeviceChoice device;
    bool names_command; // otherwise it is `run`
    bool help, version, json;
    Words adapter_names;
    Adapter **adapters; // for each of those, or one NULL

    GenerationSettings generation; // run, chat, serve and bench
    int max_tokens;                // run; and chat, where it is negative if not given
    const char *speculate;         // run, chat, serve and bench
    int draft_tokens;              // what that means, as in SchedulerLimits
    bool print_ids;

    Words token_files, output_files; // logits
    int prefill, chunk;
    int step_tokens; // 0 leaves that to the session
    int batch;       // logits, bench and serve

    int prompt_tokens, new_tokens, depth, first_depth, piece; // bench
    int logprobs;                                             // negative for none
    bool masks, bandwidth, profile;
    Words prompt_files; // in place of made-up tokens

    int window; // perplexity

    const char *chat_template; // chat, serve and bench; may be NULL, as may the other texts
    const char *system;        // chat

    const char *host, *api_key_file; // serve
    int port, queue, timeout, cache_tokens, prefix_mib,
        request_mib; // the KV cache is 0 and the prefixes are -1 if not given
    bool manages_adapters;
    Words model_names, origins;
} Options;

// options.c. `words` start after the program's name, or after COMPLETION_FLAG.
bool options_parse(Options *options, int count, char **words, Error *error);
void options_print_help(const Options *given);
void options_print_completions(int count, char **words);

// The files of `logits` come in pairs, and no output replaces an input or a part of the model.
bool logits_check_files(const Options *options, Error *error);

// Each gets a model that is open but on no device yet.
bool command_run(Model *model, const Options *options, Error *error);
bool command_logits(Model *model, const Options *options, Error *error);
bool command_tokenize(Model *model, const Options *options, Error *error);
bool command_perplexity(Model *model, const Options *options, Error *error);
bool command_bench(Model *model, const Options *options, Error *error);
bool command_verify(Model *model, const Options *options, Error *error);
bool command_info(Model *model, const Options *options, Error *error);

// These are reached through the plan, so that an executable without them does not link them. `bench --prompt` needs a
// chat template, and is left out with `chat`.
bool command_chat(Model *model, const Options *options, Error *error);
bool command_bench_prompts(Model *model, const Options *options, Error *error);
bool command_serve(Model *model, const Options *options, Error *error);

// All of a file, or of standard input if `path` is "-", without its last line ends.
bool chat_read_question(const char *path, ByteBuffer *question, Error *error);

// Loads the model on the device that the options choose, and says which and why.
bool cli_load_model(Model *model, const Options *options, Error *error);

// The same, and then loads the first sequence's adapter and opens a session under --step-tokens.
Session *cli_open_session(Model *model, const Options *options, SessionLimits limits, Error *error);

// adapters.c. The adapter of a command's sequence number `sequence` is NULL for the base model.
bool cli_open_adapters(const Model *model, Options *options, Error *error);
void cli_close_adapters(Model *model, Options *options);
Adapter *cli_adapter(const Options *options, int sequence);

bool cli_require_tokenizer(const Tokenizer *tokenizer, Error *error);

// The tokens of some text, with the special ones that the tokenizer adds.
bool cli_tokenize(const Tokenizer *tokenizer, const char *text, size_t size, TokenList *tokens, Error *error);

// Neither lets text steer a terminal. In a model's text, a control character appears there as U+FFFD.
void cli_print_text(FILE *stream, const char *text, size_t size);
void cli_print_error(const Options *options, const Error *error);

void cli_print_json_bytes(ByteView text);
void cli_print_json_string(const char *text);
