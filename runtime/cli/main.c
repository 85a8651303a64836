// Where a compiled model starts.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/commands.h"
#include "runtime/exec/mpi/job.h"
#include "runtime/exec/parallel/transport.h"

typedef struct CommandLine {
    Options options;
    bool is_valid;
    Error mistake; // if it is not
} CommandLine;

// NULL if the spec leaves it out.
static PlannedCommand *function_of(const Options *options) {
    switch (options->command->bit) {
    case CHAT: return model_plan.chat;
    case SERVE: return model_plan.serve;
    case LOGITS: return command_logits;
    case TOKENIZE: return command_tokenize;
    case PERPLEXITY: return command_perplexity;
    case BENCH: return options->prompt_files.count ? model_plan.bench_prompts : command_bench;
    case VERIFY: return command_verify;
    case INFO: return command_info;
    default: return command_run;
    }
}

static bool run_command(Options *options, Transport *transport, Error *error) {
    PlannedCommand *function = function_of(options);
    if (!function)
        return FAIL(error, "this executable was built without '%s'; its spec has that under 'leave_out'",
                    options->command->bit == SERVE ? "serve" : "chat");
    Model model = {0};
    bool ok = model_open(&model, &model_plan, OWN_PATH, error);
    model.transport = transport;
    ok = ok && model_open_tokenizer(&model, error) &&
         (options->command->bit == SERVE || cli_open_adapters(&model, options, error)) &&
         function(&model, options, error);
    cli_close_adapters(&model, options);
    model_close_tokenizer(&model);
    model_close(&model);
    return ok;
}

static int run(Options *options, Transport *transport) {
    Error error;
    bool ok = true;
    if (options->help) options_print_help(options);
    else if (options->version) printf("%s, compiled by ingot " INGOT_VERSION "\n", model_plan.name);
    else ok = run_command(options, transport, &error);
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        ok = FAIL(&error, "cannot write the output: %s", strerror(errno));
    if (transport && !transport->check(transport, &error)) ok = false; // which has been reported
    else if (!ok) cli_print_error(options, &error);
    if (options->command->bit == VERIFY && !options->help && !options->version) puts(ok ? "pass" : "fail");
    fflush(stdout);
    return !ok;
}

static int refuse(const Options *options, const Error *error) {
    cli_print_error(options, error);
    if (options->names_command)
        fprintf(stderr, "'%s %s --help' lists its flags\n", options->program, options->command->name);
    else fprintf(stderr, "'%s --help' lists the commands and flags\n", options->program);
    return EXIT_USAGE;
}

// `transport` is NULL unless other processes follow this one.
static int obey(void *context, Transport *transport) {
    CommandLine *line = context;
    Options *options = &line->options;
    int status = line->is_valid ? run(options, transport) : refuse(options, &line->mistake);
    if (options->likely_meaning && !options->help)
        fprintf(stderr, "%s: '%s' is no command, so it is read as a prompt; did you mean '%s %s'?\n", options->program,
                options->first_operand, program_invocation_name, options->likely_meaning);
    return status;
}

static void report(void *line, const Error *error) {
    flockfile(stderr); // the server may be writing its log
    cli_print_error(&((CommandLine *)line)->options, error);
    funlockfile(stderr);
}

static bool takes_steps(const CommandLine *line) {
    const Options *options = &line->options;
    return line->is_valid && !options->help && !options->version && !(options->command->bit & (INFO | TOKENIZE)) &&
           function_of(options);
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); // so that a write past the limit fails and is reported
    if (argc > 1 && strcmp(argv[1], COMPLETION_FLAG) == 0) return options_print_completions(argc - 2, argv + 2), 0;
    CommandLine line;
    line.is_valid = options_parse(&line.options, argc - 1, argv + 1, &line.mistake);
    const Mpi *mpi = model_plan.parallel ? model_plan.parallel->mpi : NULL;
    int status = mpi ? mpi->run(mpi, &(MpiWork){&model_plan, OWN_PATH, takes_steps(&line), &line, obey, report})
                     : obey(&line, NULL);
    free(line.options.lists);
    return status;
}
