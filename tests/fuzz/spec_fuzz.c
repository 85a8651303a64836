// The input is a spec: YAML, with the layer language inside it. It goes all the way to the kernels' source.
#include "compiler/driver/compilation.h"
#include "tests/fuzz/refusal.h"
#include "tests/fuzz/scratch.h"

static const char config[] =
    "{\"model_type\": \"llama\", \"hidden_size\": 64, \"intermediate_size\": 96, \"num_hidden_layers\": 2,"
    " \"num_attention_heads\": 2, \"vocab_size\": 40, \"max_position_embeddings\": 128}";

// Whatever checkpoint and adapters the spec names, it gets this config and nothing is downloaded.
static void compile(Arena *arena, const void *paths) {
    const char *spec_path = ((const char *const *)paths)[0], *config_path = ((const char *const *)paths)[1];
    BuildOptions options = {spec_path, .targets = "cpu", .fuse = true, .synthetic = true};
    Compilation compilation = compilation_start(arena, &options);
    compilation.spec->checkpoint = config_path;
    compilation.spec->lora.adapters.count = 0;
    PUSH(arena, compilation.targets.gpus, {.name = "sm_90a", .capability = 90});
    compilation_plan(&compilation, NULL);
    compilation_end(&compilation);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Scratch scratch = scratch_write("spec.yaml", bytes, size);
    Scratch checkpoint = scratch_write("config.json", (const uint8_t *)config, strlen(config));
    survives(compile, (const char *[]){scratch.path, checkpoint.path});
    scratch_remove(&scratch);
    scratch_remove(&checkpoint);
    return 0;
}
