// `ingot check` summarizes what a build would make, `ingot init` prints a spec to start from, and `ingot schema` what
// lets an editor complete it.
#include <inttypes.h>
#include <stdio.h>

#include "compiler/cli/commands.h"
#include "compiler/cli/fit.h"
#include "compiler/inspect/cost.h"
#include "compiler/inspect/footprint.h"
#include "compiler/inspect/inspection.h"
#include "runtime/exec/cpu/instruction_set.h"

#define SCHEMA_NAME "spec.schema.json"

static const char *size_text(Arena *arena, double bytes) {
    return bytes >= 1e9 ? arena_format(arena, "%.2f GB", bytes / 1e9) : arena_format(arena, "%.2f MB", bytes / 1e6);
}

static void print_memory(Arena *arena, const ModelSource *model, bool on_gpu) {
    Footprint most = footprint_largest(model, on_gpu);
    printf("%-4s memory  %s%s%s: weights %s, activations %s, and %s for each sequence at the full context\n",
           on_gpu ? "cuda" : "cpu", size_text(arena, footprint_total(model, most)),
           model->ranks.count > 1 ? " on the largest rank" : "", model->draft ? ", with the draft model" : "",
           size_text(arena, most.matrix_bytes + most.constant_bytes),
           size_text(arena, most.scratch_bytes + max_of(model->facts.batch, 1) * most.logit_bytes),
           size_text(arena, most.slot_bytes + most.cache_bytes));
}

// A line for each target whose card is too small.
static void print_fits(const Compilation *compilation) {
    Arena *arena = compilation->arena;
    const ModelSource *model = &compilation->source;
    uint64_t searched = 0;
    Fit fit = {0};
    FOR_EACH (target, model->targets) {
        const Card *card = card_for(target);
        if (!card || footprint_total(model, footprint_largest(model, true)) <= card->memory_bytes) continue;
        fflush(stdout); // the search may take seconds
        if (card->memory_bytes != searched) fit = fit_find(compilation, searched = card->memory_bytes);
        printf("too large    for the %.0f GB of the %s (%s); ", card->memory_bytes / 1e9, card->name, target.name);
        if (fit.bytes)
            printf("--parallel %s would need %s on each\n", parallel_spec_text(arena, fit.parallelism),
                   size_text(arena, fit.bytes));
        else puts("more ranks would not be enough, so try --quant, or a smaller --context or --batch");
    }
}

static void print_ranks(Arena *arena, const ModelSource *model) {
    json_t *parallel = report_parallel(model);
    putchar('\n');
    view_collectives(arena, parallel);
    json_decref(parallel);
    for (int on_gpu = 0; on_gpu <= (model->targets.count > 0); on_gpu++) {
        json_t *ranks = report_rank_memories(model, on_gpu);
        putchar('\n');
        view_rank_memories(arena, on_gpu ? "cuda" : "cpu", ranks);
        json_decref(ranks);
    }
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

static uint64_t weight_bytes(const ModelSource *model) {
    return (model->facts.synthetic ? 0 : model->store->matrix_bytes) + model->store->constant_bytes;
}

// As print_adapters.
static uint64_t print_draft(const ModelSource *draft) {
    if (!draft) return 0;
    const ModelPlan *facts = &draft->facts;
    printf("draft        %s, %d layers, %" PRIu64 " parameters in %s, context %d\n", facts->family, facts->layers,
           facts->parameters, facts->formats, facts->context);
    return weight_bytes(draft);
}

void command_check(Arena *arena, const BuildOptions *options) {
    Compilation compilation = compilation_start(arena, options);
    compilation_plan(&compilation, NULL);
    const ModelSource *source = &compilation.source;
    uint64_t stored = weight_bytes(source) + compilation.tokenizer_size;
    printf("family       %s\n", source->facts.family);
    printf("layers       %d: %s\n", source->facts.layers, graph_schedule(compilation.model.graph));
    printf("parameters   %" PRIu64 "\n", source->facts.parameters);
    printf("matrices     %s\n", source->facts.formats);
    stored += print_adapters(compilation.lora);
    stored += print_draft(source->draft);
    printf("context      %d\n", source->facts.context);
    printf("batch        %d\n", (int)max_of(source->facts.batch, 1));
    printf("tokenizer    %s\n", compilation.tokenizer ? "yes" : "no");
    printf("chat         %s\n", compilation.chat.summary);
    printf("targets      %s\n", compilation_target_names(&compilation));
    printf("cpu_isa      %s\n", instruction_set_names(&compilation));
    printf("file         %s, and the code\n", size_text(arena, stored));
    print_memory(arena, source, false);
    if (source->targets.count) print_memory(arena, source, true);
    print_fits(&compilation);
    if (source->ranks.count > 1) print_ranks(arena, source);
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
    const DraftSpec *draft = &compilation->spec->draft;
    if (flags.quant || flags.quant_head) {
        printf("quant: {format: %s, head: %s", flags.quant ? flags.quant : "none",
               flags.quant_head ? flags.quant_head : "none");
        if (flags.calibrate) fputs(", ", stdout), print_quoted("calibrate", flags.calibrate);
        puts("}");
    } else if (!compilation_is_quantized(compilation)) {
        puts("# quant: {format: int8-g32, head: int8-g32} # smaller weights");
    }
    if (flags.activations) printf("activations: %s\n", flags.activations);
    if (flags.kv_cache) printf("kv_cache: %s\n", flags.kv_cache);
    if (compilation->options->cpu_isa) printf("cpu_isa: [%s]\n", instruction_set_names(compilation));
    if (compilation->options->gemm) printf("gemm: %s\n", compilation->options->gemm);
    Parallelism degrees = compilation->source.parallelism;
    if (compilation->options->parallel)
        printf("parallel: {tensor: %d, pipeline: %d, experts: %d}\n", degrees.tensor, degrees.pipeline,
               degrees.experts);
    if (compilation->options->mpi) puts("mpi: true");
    if (compilation->options->tuning) print_quoted("tuning", compilation->options->tuning), putchar('\n');
    if (draft->source) print_quoted("draft", draft->source), putchar('\n');
    if (draft->quant) printf("draft_quant: %s\n", draft->quant);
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
    compilation_plan(&compilation, NULL);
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
           graph_schedule(compilation.model.graph));
    print_choices(&compilation);
    printf("# Values to use in place of config.json's:\n# config: {vocab_size: %d}\n", facts->vocabulary);
    compilation_end(&compilation);
}

void command_schema(Arena *arena) {
    fputs(families_schema(arena), stdout);
}
