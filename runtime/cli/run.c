// `run` continues a prompt, and `tokenize` shows how text becomes one.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/base/text_file.h"
#include "runtime/cli/fit.h"
#include "runtime/serve/engine/scheduler.h"
#include "runtime/text/chat/format.h"

static bool tokenize_input(const Tokenizer *tokenizer, TokenList *tokens, Error *error) {
    size_t size;
    char *text = stream_read_all(stdin, "standard input", &size, error);
    bool ok = text && cli_tokenize(tokenizer, text, size, tokens, error);
    free(text);
    return ok;
}

bool command_tokenize(Model *model, const Options *options, Error *error) {
    TokenList tokens = {0};
    bool ok = tokenize_input(model_tokenizer(model, cli_adapter(options, 0)), &tokens, error);
    for (size_t i = 0; ok && i < tokens.count; i++) printf(i ? " %d" : "%d", tokens.ids[i]);
    if (ok) putchar('\n');
    free(tokens.ids);
    return ok;
}

static void print_text(Generation *generation, GenerationEvent event) {
    bool *has_text = generation->owner;
    for (size_t i = 0; i < event.piece.size; i++) *has_text |= !isspace((unsigned char)event.piece.text[i]);
    if (event.piece.size) cli_print_text(stdout, event.piece.text, event.piece.size);
}

static void print_id(Generation *generation, GenerationEvent event) {
    if (event.token) printf(generation->new_tokens > 1 ? " %d" : "%d", *event.token);
}

// A word for the user to type between double quotes, or `placeholder` if it is long or a shell would change it.
static const char *quotable(const char *word, const char *placeholder) {
    for (const char *c = word; *c; c++)
        if (iscntrl((unsigned char)*c) || strchr("\"$`\\!", *c)) return placeholder;
    return *word && *word != '-' && strlen(word) <= 100 ? word : placeholder;
}

// A model that is tuned for chat takes a bare question for a finished text.
static void suggest_chat(const Model *model, const Options *options) {
    if (!model->plan->chat || !chat_format_has_template(model, cli_adapter(options, 0))) return;
    fprintf(stderr, "%s: the model added no text. 'run' applies no chat template; for an answer, type:\n    %s chat",
            options->program, program_invocation_name);
    if (cli_adapter(options, 0))
        fprintf(stderr, " --adapter \"%s\"", quotable(options->adapter_names.items[0], "NAME"));
    fprintf(stderr, " \"%s\"\n", quotable(options->words.items[0], "QUESTION"));
}

static bool generate(const Model *model, Scheduler *scheduler, const Request *request, const Options *options,
                     Error *error) {
    bool has_text = options->print_ids;
    Generation generation = {request, .report = options->print_ids ? print_id : print_text, .owner = &has_text};
    if (options->max_tokens) scheduler_add(scheduler, &generation);
    while (!scheduler_is_idle(scheduler)) {
        scheduler_step(scheduler, error); // a failure reaches the generation
        if (fflush(stdout) != 0 || ferror(stdout)) atomic_store(&generation.cancelled, true);
    }
    putchar('\n');
    fflush(stdout);
    if (generation.finish == FINISH_LENGTH && generation.new_tokens < request->settings.max_new_tokens)
        fprintf(stderr, "%s: stopped because the context of %d tokens is full\n", options->program,
                generation.count - 1);
    if (generation.finish == FINISH_STOP && !has_text) suggest_chat(model, options);
    if (generation.finish == FINISH_FAILED) *error = generation.error;
    return generation.finish != FINISH_FAILED;
}

// The checkpoint's generation settings do not apply, and memory is taken only for the tokens that can come.
static bool continue_prompt(Model *model, const Options *options, TokenList prompt, Error *error) {
    int max_tokens = options->max_tokens;
    Request request = {
        .adapter = cli_adapter(options, 0),
        .prompt = prompt,
        .settings = {options->generation.sampling, .repetition_penalty = 1, .max_new_tokens = max_tokens},
        .reports_tokens = options->print_ids};
    if (!request_check_prompt(&request, model, error) || !cli_load_model(model, options, error) ||
        !model_make_ready(model, request.adapter, error))
        return false;
    int tokens = min_of(prompt.count + max_of(max_tokens - 1, 0), model->context); // the last is not fed back
    int rows = max_of(prompt.count, options->draft_tokens == SPECULATE_OFF ? 1 : 1 + MAX_TENTATIVE);
    SchedulerLimits most = {1, tokens, tokens, .step_tokens = min_of(rows, fit_step_tokens(model, options)),
                            .draft_tokens = options->draft_tokens};
    SchedulerLimits least = fit_least_limits(options, most);
    least.sequence_tokens = prompt.count;
    Scheduler *scheduler = fit_open_scheduler(model, options, least, most, 0, error);
    bool ok = scheduler && generate(model, scheduler, &request, options, error);
    scheduler_close(scheduler);
    return ok;
}

bool command_run(Model *model, const Options *options, Error *error) {
    const char *text = options->words.items[0];
    TokenList prompt = {0};
    const Tokenizer *tokenizer = model_tokenizer(model, cli_adapter(options, 0));
    bool ok = strcmp(text, "-") == 0 ? tokenize_input(tokenizer, &prompt, error)
                                     : cli_tokenize(tokenizer, text, strlen(text), &prompt, error);
    ok = ok && continue_prompt(model, options, prompt, error);
    free(prompt.ids);
    return ok;
}
