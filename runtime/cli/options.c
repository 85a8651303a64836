// The commands and flags of a compiled model, their defaults, and the help.
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "runtime/base/clock.h"
#include "runtime/base/count.h"
#include "runtime/base/numbers.h"
#include "runtime/cli/commands.h"
#include "runtime/serve/engine/scheduler.h"

enum { ALL = 511, SAMPLES = RUN | CHAT | SERVE | BENCH, MAX_FLAGS = 64 };

static const Command commands[] = {
    {RUN, "run", "[run] PROMPT", "continue the prompt as plain text; '-' reads it from standard input"},
    {CHAT, "chat", "chat [QUESTION]", "converse, or answer one question; '-' reads it from standard input"},
    {SERVE, "serve", "serve [--port N]", "serve the HTTP API and a chat page"},
    {LOGITS, "logits", "logits --tokens IN --output OUT.npy", "write each token's logits"},
    {TOKENIZE, "tokenize", "tokenize", "print the token ids of standard input"},
    {PERPLEXITY, "perplexity", "perplexity TEXT", "score a text file; '-' is standard input"},
    {BENCH, "bench", "bench", "measure prefill and decoding"},
    {VERIFY, "verify", "verify", "check the checksums, and the device against the CPU"},
    {INFO, "info", "info", "describe the model"},
    {0},
};

// Where neither the checkpoint nor a flag asks for sampling, `chat` takes the likeliest token, as transformers does.
static bool is_greedy_unless_asked(const Command *command) {
    return command->bit == CHAT && !model_plan.defaults.states_sampling;
}

static Options default_options(const Command *command) {
    unsigned bit = command->bit;
    int usual_batch = bit == SERVE ? 0 : bit == LOGITS ? MAX_SEQUENCES : 1;
    GenerationSettings greedy = {.sampling.top_p = 1, .repetition_penalty = 1};
    Options options = {.program = program_invocation_short_name,
                       .command = command,
                       .device_name = "auto",
                       .generation = bit & (RUN | BENCH) ? greedy : model_plan.defaults,
                       .max_tokens = bit == RUN ? 256 : -1,
                       .speculate = "auto",
                       .prefill = INT_MAX,
                       .chunk = MAX_OUTPUTS,
                       .step_tokens = bit & (LOGITS | PERPLEXITY) ? MAX_OUTPUTS : 0,
                       .batch = model_plan.batch ? model_plan.batch : usual_batch,
                       .prompt_tokens = 256,
                       .new_tokens = 32,
                       .logprobs = -1,
                       .window = min_of(512, model_plan.context),
                       .host = "127.0.0.1",
                       .port = 8080,
                       .queue = 256,
                       .timeout = 60,
                       .prefix_mib = -1,
                       .request_mib = 384};
    if (is_greedy_unless_asked(command)) options.generation.sampling.temperature = 0;
    return options;
}

// The flags of all commands, which write into `o`. The result points into `flags`.
static Usage list_flags(Options *o, Flag flags[MAX_FLAGS]) {
    Sampling *sampling = &o->generation.sampling;
    bool limits_answers = model_plan.defaults.max_new_tokens || model_plan.defaults.max_length;
    // clang-format off
    const Flag all[] = {
        {RUN, "--max-tokens", NULL, "N", "stop after this many", .shows_default = true,
         .integer = &o->max_tokens, .most = INT_MAX},
        {CHAT, "--max-tokens", NULL, "N",
         limits_answers ? "stop an answer after this many (default: the length in generation_config.json)"
                        : "stop an answer after this many (default: when the context is full)",
         .integer = &o->max_tokens, .most = INT_MAX},
        {SAMPLES, "--temperature", NULL, "T",
         is_greedy_unless_asked(o->command) ? "0 takes the likeliest token; --top-k, --top-p, --min-p or --seed makes it 1"
                                            : "0 takes the likeliest token",
         .shows_default = true, .real = &sampling->temperature, .most = 1000},
        {SAMPLES, "--top-k", NULL, "K", "draw from the K likeliest; 0 for all", .shows_default = true,
         .integer = &sampling->top_k, .most = INT_MAX},
        {SAMPLES, "--top-p", NULL, "P", "draw from the likeliest that hold this much probability; 1 for all",
         .shows_default = true, .real = &sampling->top_p, .most = 1},
        {SAMPLES, "--min-p", NULL, "P", "draw from those at least P times as likely as the likeliest; 0 for all",
         .shows_default = true, .real = &sampling->min_p, .most = 1},
        {CHAT | SERVE | BENCH, "--repetition-penalty", NULL, "R", "on tokens that have occurred; 1 for none",
         .shows_default = true, .real = &o->generation.repetition_penalty, .least = 0.01, .most = 100},
        {RUN | CHAT | BENCH, "--seed", NULL, "S", "repeat a draw (default: a random seed)", .seed = &sampling->seed},
        {SAMPLES, "--speculate", NULL, "auto|off|N", "check guessed tokens in each step, which changes no text; N fixes how many",
         .shows_default = true, .choices = "auto off", .text = &o->speculate},
        {CHAT | SERVE | BENCH, "--chat-template", NULL, "FILE", "a Jinja template in place of the model's",
         .text = &o->chat_template},
        {CHAT, "--system", NULL, "TEXT", "the system message", .text = &o->system},
        {SERVE, "--host", NULL, "ADDRESS", "where to listen", .shows_default = true, .text = &o->host},
        {SERVE, "--port", NULL, "N", "0 takes any that is free", .shows_default = true,
         .integer = &o->port, .most = 65535},
        {SERVE, "--api-key-file", NULL, "FILE", "require one of its keys (default: $INGOT_API_KEY, or none)",
         .text = &o->api_key_file},
        {SERVE, "--served-model-name", NULL, "NAME", "in place of the checkpoint's; repeat it for more", .texts = &o->model_names},
        {SERVE, "--cors", NULL, "ORIGIN", "let that site's pages use the API; repeat it for more", .texts = &o->origins},
        {SERVE, "--queue", NULL, "N", "answers that may wait beside the batch", .shows_default = true,
         .integer = &o->queue, .most = 1 << 16},
        {SERVE, "--timeout", NULL, "SECONDS", "for a request to arrive, or for a client to read on",
         .shows_default = true, .integer = &o->timeout, .least = 1, .most = 86400},
        {SERVE, "--cache-tokens", NULL, "N",
         "tokens in the KV cache, at least one context (default: what fits a GPU; --batch contexts up to 65536 on the CPU)",
         .integer = &o->cache_tokens, .least = 1, .most = 1 << 30},
        {SERVE, "--prefix-memory", NULL, "MIB", "state to keep for later prompts; 0 for none (default: what fits a GPU; 1024 on the CPU)",
         .integer = &o->prefix_mib, .most = 1 << 24},
        {SERVE, "--request-memory", NULL, "MIB", "for all requests and responses together", .shows_default = true,
         .integer = &o->request_mib, .least = 1, .most = 1 << 24},
        {SERVE, "--manage-adapters", .help = "let clients load and unload adapters", .on = &o->manages_adapters},
        {RUN, "--ids", .help = "print token ids in place of text", .on = &o->print_ids},
        {LOGITS, "--tokens", NULL, "IN", "a file of token ids; repeat it for a batch", .texts = &o->token_files},
        {LOGITS, "--output", NULL, "OUT.npy", "one for each --tokens", .texts = &o->output_files},
        {LOGITS, "--prefill", NULL, "N", "prefill the first N tokens, and decode the rest (default: all)",
         .integer = &o->prefill, .most = INT_MAX},
        {LOGITS, "--chunk", NULL, "N", "prefill in pieces of N", .shows_default = true,
         .integer = &o->chunk, .least = 1, .most = INT_MAX},
        {BENCH, "--prompt", NULL, "FILE", "answer its text as chat does, in place of made-up tokens; repeat it for more",
         .texts = &o->prompt_files},
        {BENCH, "--prompt-tokens", NULL, "N", "tokens to prefill", .shows_default = true,
         .integer = &o->prompt_tokens, .most = INT_MAX},
        {BENCH, "--new-tokens", NULL, "N", "tokens to decode", .shows_default = true,
         .integer = &o->new_tokens, .most = INT_MAX},
        {BENCH, "--depth", NULL, "N", "tokens before those that are timed", .shows_default = true,
         .integer = &o->depth, .most = INT_MAX},
        {BENCH, "--first-depth", NULL, "N", "the same for the first sequence (default: --depth)",
         .integer = &o->first_depth, .least = 1, .most = INT_MAX},
        {BENCH, "--piece", NULL, "N", "tokens of another sequence's prompt in each decoding step", .shows_default = true,
         .integer = &o->piece, .most = INT_MAX},
        {BENCH, "--logprobs", NULL, "N", "return log-probabilities with the N likeliest tokens (default: none)",
         .integer = &o->logprobs, .most = MAX_TOP_LOGPROBS},
        {BENCH, "--mask", .help = "send a mask for each token, as a schema does", .on = &o->masks},
        {BENCH, "--bandwidth", .help = "also time plain reading of the weights", .on = &o->bandwidth},
        {BENCH, "--profile", .help = "also time each kernel", .on = &o->profile},
        {SERVE | LOGITS | BENCH, "--batch", NULL, "N",
         o->batch ? "sequences at once" : "sequences at once (default: what fits a GPU, up to 256; 8 on the CPU)",
         .shows_default = o->batch,
         .integer = &o->batch, .least = 1, .most = MAX_SEQUENCES},
        {SAMPLES | BENCH, "--step-tokens", NULL, "N", "the most tokens in one step (default: what fits a GPU, up to 2048; 512 on the CPU)",
         .integer = &o->step_tokens, .least = 1, .most = MAX_STEP_ROWS},
        {LOGITS | PERPLEXITY, "--step-tokens", NULL, "N", "the most tokens in one step (default: 512)",
         .integer = &o->step_tokens, .least = 1, .most = MAX_OUTPUTS},
        {PERPLEXITY, "--window", NULL, "N", "tokens in each sequence", .shows_default = true,
         .integer = &o->window, .least = 2, .most = INT_MAX},
        {BENCH | INFO | PERPLEXITY, "--json", .help = "print JSON", .on = &o->json},
        {SERVE, "--adapter", NULL, "NAME=DIR", "offer a PEFT folder under a name; repeat it for more",
         .texts = &o->adapter_names},
        {LOGITS | BENCH, "--adapter", NULL, "NAME|DIR",
         "a built-in adapter, a PEFT folder, or none; sequences take several in turn", .texts = &o->adapter_names},
        {ALL & ~(SERVE | LOGITS | BENCH), "--adapter", NULL, "NAME|DIR",
         "a built-in adapter or a PEFT folder (default: none)", .texts = &o->adapter_names},
        {ALL, "--device", NULL, "D", "auto, cpu, cuda or cuda:N", .shows_default = true, .choices = "auto cpu cuda",
         .text = &o->device_name},
        {ALL, "--threads", NULL, "N", "the most on the CPU (default: by the cores and their load)",
         .integer = &o->device.threads, .least = 1, .most = 1024},
        {ALL, "--help", "-h", .help = "print this", .on = &o->help},
        {ALL, "--version", .help = "print the model's name, and the version of ingot", .on = &o->version},
        {0},
    };
    // clang-format on
    _Static_assert(COUNT_OF(all) <= MAX_FLAGS, "too many flags");
    return (Usage){commands, memcpy(flags, all, sizeof all)};
}

// The word that may be a command, or NULL.
static const char *first_operand(int count, char **words) {
    return flags_first_operand(list_flags(&(Options){.command = commands}, (Flag[MAX_FLAGS]){0}), count, words);
}

static const Command *named_command(const char *operand) {
    return flags_find_command((Usage){.commands = commands}, operand);
}

// Words that run as prompts, but were more likely meant as commands.
static const char *likely_meaning(const char *operand) {
    static const char *const meanings[][2] = {{"help", "--help"}, {"version", "--version"}, {"server", "serve"}};
    for (size_t i = 0; operand && i < COUNT_OF(meanings); i++)
        if (strcmp(operand, meanings[i][0]) == 0) return meanings[i][1];
    return NULL;
}

static bool check_operands(const Options *options, Error *error) {
    unsigned bit = options->command->bit;
    int count = options->words.count;
    if (bit & (RUN | CHAT) && count > 1)
        return FAIL(error, "the %s is one argument; put it in quotes", bit == RUN ? "prompt" : "question");
    if (bit == RUN && !count) return FAIL(error, "there is no prompt");
    if (bit == PERPLEXITY && count != 1)
        return FAIL(error, "perplexity takes one text file, or '-' for standard input");
    if (!(bit & (RUN | CHAT | PERPLEXITY)) && count)
        return FAIL(error, "%s does not take '%s'", options->command->name, options->words.items[0]);
    return bit != LOGITS || logits_check_files(options, error);
}

static bool check_adapters(const Options *options, Error *error) {
    unsigned bit = options->command->bit;
    int adapters = options->adapter_names.count;
    int sequences = bit == LOGITS          ? options->token_files.count
                    : bit == BENCH         ? options->batch
                    : bit & (INFO | SERVE) ? adapters
                                           : 1;
    return adapters <= sequences || FAIL(error, "there are %d adapters for %d sequence%s; a sequence has one", adapters,
                                         sequences, sequences == 1 ? "" : "s");
}

static bool check_budget(const Options *options, Error *error) {
    if (!(options->command->bit & (SERVE | BENCH)) || !options->step_tokens) return true;
    return options->step_tokens >= options->batch ||
           FAIL(error, "--step-tokens is %d, but a step needs a token for each of the %d sequences of --batch",
                options->step_tokens, options->batch);
}

// `bench` has made-up tokens or real prompts, and some flags are for only one of them.
static bool check_bench(const Options *options, Error *error) {
    if (options->command->bit != BENCH) return true;
    const struct {
        const char *name;
        bool is_given, needs_prompts;
    } flags[] = {
        {"--speculate", options->draft_tokens > 0, true},
        {"--chat-template", options->chat_template != NULL, true},
        {"--prompt-tokens", options->prompt_tokens != default_options(options->command).prompt_tokens, false},
        {"--new-tokens 0", !options->new_tokens, false},
        {"--depth", options->depth, false},
        {"--first-depth", options->first_depth, false},
        {"--piece", options->piece, false},
        {"--mask", options->masks, false},
        {"--bandwidth", options->bandwidth, false},
        {"--profile", options->profile, false},
    };
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (flags[i].is_given && flags[i].needs_prompts != (options->prompt_files.count > 0))
            return FAIL(error, "bench takes %s only %s --prompt", flags[i].name,
                        flags[i].needs_prompts ? "with" : "without");
    return true;
}

static bool parse_speculation(const char *text, int *draft_tokens, Error *error) {
    double count;
    if (strcmp(text, "auto") == 0) *draft_tokens = SPECULATE_AUTO;
    else if (strcmp(text, "off") == 0) *draft_tokens = SPECULATE_OFF;
    else if (count_parse(text, &count) && count >= 1 && count <= MAX_TENTATIVE) *draft_tokens = (int)count;
    else return FAIL(error, "--speculate takes auto, off or a number from 1 to %d, not '%s'", MAX_TENTATIVE, text);
    return true;
}

static bool read_flags(Options *options, int count, char **words, Error *error) {
    options->words.count = options->adapter_names.count = 0;
    return flags_parse(list_flags(options, (Flag[MAX_FLAGS]){0}), options->command, count, words, &options->words,
                       error);
}

bool options_parse(Options *options, int count, char **words, Error *error) {
    const char *operand = first_operand(count, words);
    const Command *named = named_command(operand);
    *options = default_options(named ? named : commands);
    options->names_command = named != NULL;
    options->first_operand = operand;
    options->likely_meaning = likely_meaning(operand);

    Words *lists[] = {&options->words,       &options->token_files, &options->output_files, &options->adapter_names,
                      &options->model_names, &options->origins,     &options->prompt_files};
    options->lists = calloc(COUNT_OF(lists) * count + 1, sizeof *options->lists);
    if (!options->lists) return FAIL(error, "out of memory");
    for (size_t i = 0; i < COUNT_OF(lists); i++) lists[i]->items = options->lists + i * count;

    Sampling *sampling = &options->generation.sampling;
    if (getrandom(&sampling->seed, sizeof sampling->seed, GRND_NONBLOCK) < 0)
        sampling->seed = (unsigned long long)(clock_seconds() * 1e9);
    unsigned long long drawn_seed = sampling->seed;
    if (!read_flags(options, count, words, error)) return false;
    bool asks_to_sample = sampling->seed != drawn_seed || sampling->top_k || sampling->top_p != 1 || sampling->min_p;
    if (is_greedy_unless_asked(options->command) && asks_to_sample) {
        sampling->temperature = model_plan.defaults.sampling.temperature;
        read_flags(options, count, words, error); // again, for --temperature
    }
    options->words.items += options->names_command;
    options->words.count -= options->names_command;
    return options->help || options->version ||
           (check_operands(options, error) && check_adapters(options, error) && check_budget(options, error) &&
            parse_speculation(options->speculate, &options->draft_tokens, error) && check_bench(options, error) &&
            device_choice_parse(&options->device, options->device_name, error));
}

void options_print_help(const Options *given) {
    Options defaults = default_options(given->command);
    for (const Command *command = commands; command->name; command++) {
        bool is_left_out = (command->bit == CHAT && !model_plan.chat) || (command->bit == SERVE && !model_plan.serve);
        if (!given->names_command || command == given->command)
            printf("%s %-38s %s\n", given->program, command->usage,
                   is_left_out ? "left out of this executable" : command->help);
    }
    printf("\nFlags of %s%s:\n", given->command->name,
           given->names_command ? "" : " ('COMMAND --help' gives another's)");
    flags_print_help(list_flags(&defaults, (Flag[MAX_FLAGS]){0}), given->command);
}

void options_print_completions(int count, char **words) {
    const Command *named = named_command(first_operand(count - 1, words));
    Options defaults = default_options(named ? named : commands);
    flags_print_completions(list_flags(&defaults, (Flag[MAX_FLAGS]){0}), commands, count, words);
}
