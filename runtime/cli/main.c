// Where a compiled model starts.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/commands.h"

// NULL if the spec leaves it out.
static PlannedCommand *function_of(const Command *command) {
    switch (command->bit) {
    case CHAT: return model_plan.chat;
    case SERVE: return model_plan.serve;
    case LOGITS: return command_logits;
    case TOKENIZE: return command_tokenize;
    case PERPLEXITY: return command_perplexity;
    case BENCH: return command_bench;
    case VERIFY: return command_verify;
    case INFO: return command_info;
    default: return command_run;
    }
}

static bool run_command(Options *options, Error *error) {
    PlannedCommand *function = function_of(options->command);
    if (!function)
        return FAIL(error, "this executable was built without '%s'; its spec has that under 'leave_out'",
                    options->command->name);
    Model model = {0};
    bool ok = model_open(&model, &model_plan, OWN_PATH, error) && model_open_tokenizer(&model, error) &&
              (options->command->bit == SERVE || cli_open_adapters(&model, options, error)) &&
              function(&model, options, error);
    cli_close_adapters(&model, options);
    model_close_tokenizer(&model);
    model_close(&model);
    return ok;
}

static int run(Options *options) {
    Error error;
    bool ok = true;
    if (options->help) options_print_help(options);
    else if (options->version) printf("%s, compiled by ingot " INGOT_VERSION "\n", model_plan.name);
    else ok = run_command(options, &error);
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        ok = FAIL(&error, "cannot write the output: %s", strerror(errno));
    if (!ok) cli_print_error(options, &error);
    if (options->command->bit == VERIFY && !options->help && !options->version) puts(ok ? "pass" : "fail");
    return !ok;
}

static int refuse(const Options *options, const Error *error) {
    cli_print_error(options, error);
    if (options->names_command)
        fprintf(stderr, "'%s %s --help' lists its flags\n", options->program, options->command->name);
    else fprintf(stderr, "'%s --help' lists the commands and flags\n", options->program);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); // so that a write past the limit fails and is reported
    if (argc > 1 && strcmp(argv[1], COMPLETION_FLAG) == 0) return options_print_completions(argc - 2, argv + 2), 0;
    Options options;
    Error error;
    int status = options_parse(&options, argc - 1, argv + 1, &error) ? run(&options) : refuse(&options, &error);
    if (options.likely_meaning && !options.help)
        fprintf(stderr, "%s: '%s' is no command, so it is read as a prompt; did you mean '%s %s'?\n", options.program,
                options.first_operand, program_invocation_name, options.likely_meaning);
    free(options.lists);
    return status;
}
