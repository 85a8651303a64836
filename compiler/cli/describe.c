// `ingot check` summarizes what a build would make, `ingot init` prints a spec to start from, and `ingot schema` what
// lets an editor complete it.
#include <inttypes.h>
#include <stdio.h>

#include "compiler/cli/commands.h"
#include "compiler/driver/compilation.h"
#include "runtime/exec/cpu/instruction_set.h"

#define SCHEMA_NAME "spec.schema.json"

static const char *size_text(Arena *arena, double bytes) {
    return bytes >= 1e9 ? arena_format(arena, "%.2f GB", bytes / 1e9) : arena_format(arena, "%.2f MB", bytes / 1e6);
}

static void print_memory(const Compilation *compilation, const char *device, const DeviceCode *code,
                         uint64_t matrix_bytes) {
    Arena *arena = compilation->arena;
    const ModelPlan *facts = &compilation->source.facts;
    const Program *any = code->programs.items[0].program;
    uint64_t batch = max_of(facts->batch, 1);
    uint64_t weights = matrix_bytes + compilation->source.store->constant_bytes, state = any->slot_bytes;
    int rows = device_code_usual_rows(code);
    uint64_t scratch = scratch_bytes(code->scratch, rows);
    FOR_EACH (pool, any->pools) state += pool.page_bytes * pool_sequence_pages(pool, facts->context, rows);
    scratch += batch * facts->logits_width * sizeof(float); // a row of logits for each sequence
    printf("%-4s memory  %s: weights %s, activations %s, and %s for each sequence at the full context\n", device,
           size_text(arena, weights + scratch + batch * state), size_text(arena, weights), size_text(arena, scratch),
           size_text(arena, state));
}

static const char *instruction_set_names(const Compilation *compilation) {
    StringList names = {0};
    for (int isa = 0; isa < ISA_COUNT; isa++)
        if (!compilation->spec->left_out.instruction_sets[isa])
            PUSH(compilation->arena, names, instruction_set_name(isa));
    return text_join(compilation->arena, names, ", ");
}

// Returns the bytes that the file will hold of them.
static uint64_t print_adapters(const Lora *lora) {
    if (lora->merged) printf("merged       %s\n", lora->merged->spec.name);
    if (!lora->at_run_time) return 0;
    StringList names = {0};
    uint64_t bytes = 0;
    FOR_EACH (adapter, lora->adapters) {
        PUSH(lora->arena, names, adapter->spec.name);
        bytes += adapter->peft.file.file.size;
    }
    printf("adapters     %s; %d slots, ranks up to %d\n",
           names.count ? text_join(lora->arena, names, ", ") : "none built in", lora->slots, lora->max_rank);
    return bytes;
}

void command_check(Arena *arena, const BuildOptions *options) {
    Compilation compilation = compilation_start(arena, options);
    compilation_plan(&compilation, NULL, NULL);
    const ModelSource *source = &compilation.source;
    const Packing *packing = source->ranks.items->packing;
    uint64_t stored =
        (options->synthetic ? 0 : packing->matrix_bytes) + packing->constant_bytes + compilation.tokenizer_size;
    printf("family       %s\n", source->facts.family);
    printf("layers       %d: %s\n", source->facts.layers, graph_schedule(compilation.graph));
    printf("parameters   %" PRIu64 "\n", source->facts.parameters);
    printf("matrices     %s\n", source->facts.formats);
    stored += print_adapters(compilation.lora);
    printf("context      %d\n", source->facts.context);
    printf("batch        %d\n", (int)max_of(source->facts.batch, 1));
    printf("tokenizer    %s\n", compilation.tokenizer ? "yes" : "no");
    printf("chat         %s\n", compilation.chat.summary);
    printf("targets      %s\n", compilation_target_names(&compilation));
    printf("cpu_isa      %s\n", instruction_set_names(&compilation));
    printf("file         %s, and the code\n", size_text(arena, stored));
    print_memory(&compilation, "cpu", source->ranks.items->cpu, packing->matrix_bytes);
    if (source->ranks.items->cuda)
        print_memory(&compilation, "cuda", source->ranks.items->cuda, packing->device_matrix_bytes);
    compilation_end(&compilation);
}

// JSON's strings are YAML's too.
static void print_quoted(const char *key, const char *text) {
    json_t *string = json_string(text);
    if (!string) fatal("a spec is UTF-8 text, and the %s's name is not", key);
    printf("%s: ", key);
    json_dumpf(string, stdout, JSON_ENCODE_ANY);
    json_decref(string);
}

// What the flags chose, and otherwise what there is to choose.
static void print_choices(const Compilation *compilation) {
    PrecisionFlags flags = compilation->options->precision;
    const LoraSpec *lora = &compilation->spec->lora;
    bool is_quantized = false;
    FOR_EACH (node, compilation->graph->nodes) is_quantized |= node->weight && node->weight->layout.group;
    if (flags.quant || flags.quant_head)
        printf("quant: {format: %s, head: %s}\n", flags.quant ? flags.quant : "none",
               flags.quant_head ? flags.quant_head : "none");
    else if (!is_quantized) puts("# quant: {format: int8-g32, head: int8-g32} # smaller weights");
    if (flags.activations) printf("activations: %s\n", flags.activations);
    if (flags.kv_cache) printf("kv_cache: %s\n", flags.kv_cache);
    if (compilation->options->cpu_isa) printf("cpu_isa: [%s]\n", instruction_set_names(compilation));
    if (compilation->options->gemm) printf("gemm: %s\n", compilation->options->gemm);
    if (compilation->options->tuning) print_quoted("tuning", compilation->options->tuning), putchar('\n');
    puts(lora->adapters.count ? "lora:\n  adapters:"
                              : "# lora: {adapters: {NAME: FOLDER}} # to choose from when the model runs");
    FOR_EACH (adapter, lora->adapters) {
        print_quoted(arena_format(compilation->arena, "    %s", adapter.name), adapter.source);
        putchar('\n');
    }
    putchar('\n');
}

void command_init(Arena *arena, const BuildOptions *options) {
    Compilation compilation = compilation_start(arena, options);
    if (compilation.spec->file) fatal("%s is a spec already; init takes a checkpoint", options->source);
    compilation_plan(&compilation, NULL, NULL);
    const ModelPlan *facts = &compilation.source.facts;
    puts("# yaml-language-server: $schema=" SCHEMA_NAME
         "\n# For an editor to complete keys, run beside this file: ingot schema > " SCHEMA_NAME);
    printf("# Compile this with: ingot build THIS_FILE -o model%s%s%s\nextends: %s\n",
           options->precise ? " --precise" : "", options->fuse ? "" : " --no-fuse",
           options->synthetic ? " --synthetic-weights" : "", facts->family);
    print_quoted("checkpoint", options->source);
    printf(" # a path is relative to this file\ntargets: [%s]\ncontext: %d # the most tokens in a sequence\n",
           compilation_target_names(&compilation), facts->context);
    printf("%sbatch: %d # the sequences to make room for\n\n", facts->batch ? "" : "# ", (int)max_of(facts->batch, 1));
    printf("# The layers, as the family derives them from config.json:\n# schedule: %s\n\n",
           graph_schedule(compilation.graph));
    print_choices(&compilation);
    printf("# Values to use in place of config.json's:\n# config: {vocab_size: %d}\n", facts->vocabulary);
    compilation_end(&compilation);
}

void command_schema(Arena *arena) {
    fputs(families_schema(arena), stdout);
}
