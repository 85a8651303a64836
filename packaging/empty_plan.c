// Stands in for a model whose checkpoint has no generation settings, so that its --help can become a manual page.
#include "runtime/cli/commands.h"

const ModelPlan model_plan = {
    .context = 8192,
    .defaults = {.sampling = {.temperature = 1, .top_p = 1}, .repetition_penalty = 1},
    .chat = command_chat,
    .bench_prompts = command_bench_prompts,
    .serve = command_serve,
};
