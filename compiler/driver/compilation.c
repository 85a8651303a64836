#include "compiler/driver/compilation.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#include "compiler/driver/draft.h"
#include "compiler/driver/source.h"
#include "compiler/driver/text_sections.h"
#include "compiler/target/lora_sites.h"
#include "runtime/base/numbers.h"

// "OWNER/NAME" for ".../models--OWNER--NAME/snapshots/COMMIT" and what lies in that; NULL for any other path.
static const char *cached_repository(Arena *arena, const char *path) {
    const char *start = strstr(path, "/models--"), *end = start ? strchr(start + 1, '/') : NULL;
    if (!end || !text_starts_with(end, "/snapshots/")) return NULL;
    start += strlen("/models--");
    const char *dashes = memmem(start, end - start, "--", 2), *name = dashes ? dashes + 2 : start;
    return arena_format(arena, "%.*s%s%.*s", dashes ? (int)(dashes - start) : 0, start, dashes ? "/" : "",
                        (int)(end - name), name);
}

// The hub's name for the checkpoint, or that of its folder or file.
static const char *model_name(Arena *arena, const char *checkpoint) {
    if (text_starts_with(checkpoint, "hf:")) return checkpoint + strlen("hf:");
    if (gguf_is_at(checkpoint)) // in the hub's cache it is a link to a hash
        return basename(arena_format(arena, "%s", checkpoint));
    char *path = arena_alloc(arena, PATH_MAX);
    if (!realpath(checkpoint, path)) return checkpoint;
    const char *repository = cached_repository(arena, path);
    return repository ? repository : basename(path);
}

static const char *formats_of(const Graph *graph) {
    StringList names = {0};
    FOR_EACH (node, graph->nodes)
        if (node->weight) text_add_once(graph->arena, &names, weight_format_name(graph->arena, node->weight));
    return text_join(graph->arena, names, ", ");
}

// The flag overrides the variable, and the variable the spec.
static void choose_instruction_sets(Arena *arena, const char *flag, LeftOut *left_out) {
    const char *list = flag ? flag : getenv("INGOT_CPU_ISA");
    const char *problem = list && *list ? spec_parse_cpu_isa(arena, list, left_out) : NULL;
    if (problem) fatal("INGOT_CPU_ISA: %s", problem); // main has checked the flag
}

static void apply_model_flags(Arena *arena, const BuildOptions *options, Spec *spec) {
    Precision *precision = &spec->precision;
    precision_apply_flags(arena, precision, options->precision); // main has checked them
    precision->precise = options->precise;
    if (options->precise) precision->activations = ACTIVATIONS_FLOAT, precision->fp8_cache = false;
    FOR_EACH (flag, options->adapters) lora_spec_apply_flag(arena, &spec->lora, flag);
    if (options->gemm) spec_parse_gemm(arena, options->gemm, &spec->uses_cublas);
    if (options->parallel) parallel_spec_parse(arena, options->parallel, &spec->parallelism);
    if (options->mpi) spec->uses_mpi = true, spec->mpi_location = (Location){0};
    if (options->draft) spec_set_draft(arena, &spec->draft, NULL, options->draft, (Location){0});
    if (options->draft_quant) spec->draft.quant = options->draft_quant, spec->draft.quant_location = (Location){0};
}

// A --parallel of one rank overrides both of a spec's keys.
static void check_mpi(const BuildOptions *options, Spec *spec) {
    if (spec->uses_mpi && options->library && rank_count(spec->parallelism) > 1)
        fatal_at(spec->mpi_location, "--library cannot go with MPI: a library's ranks are threads of its caller");
    if (!spec->uses_mpi || rank_count(spec->parallelism) > 1) return;
    if (options->parallel && !options->mpi) spec->uses_mpi = false;
    else
        fatal_at(spec->mpi_location, "MPI needs several ranks; say how to divide the model, as in --parallel tensor=2");
}

Compilation compilation_start(Arena *arena, const BuildOptions *options) {
    Spec *spec = source_read_spec(arena, options->source, (Location){0});
    apply_model_flags(arena, options, spec);
    Compilation compilation = {arena, options, spec, .targets = targets_choose(arena, options->targets, spec),
                               .prefixes = NO_PREFIXES};
    if (options->library) spec->left_out.chat = spec->left_out.serve = true;
    choose_instruction_sets(arena, options->cpu_isa, &spec->left_out);
    if (options->tuning) spec->tuning = options->tuning, spec->tuning_location = (Location){0};
    compilation.tuning = NEW(arena, Tuning, .arena = arena);
    if (spec->tuning && !text_equal(spec->tuning, "none"))
        tuning_read(compilation.tuning, spec_read_source(arena, spec->tuning, "a tuning file", spec->tuning_location));
    compilation.draft = draft_start(&compilation);
    return compilation;
}

void compilation_write_kernels(Compilation *compilation) {
    ModelSource *source = &compilation->source;
    const DeviceCode *cpu = cpu_code(source->store, compilation->code_options);
    const DeviceCode *cuda = source->targets.count ? cuda_code(source->store, compilation->code_options) : NULL;
    for (int rank = 0; rank < source->ranks.count; rank++) {
        source->ranks.items[rank].cpu = &cpu[rank];
        source->ranks.items[rank].cuda = cuda ? &cuda[rank] : NULL;
    }
}

// From the graph as it was written to each rank's graph and weights.
static void plan_ranks(Compilation *compilation, StageSink *sink) {
    ModelSource *source = &compilation->source;
    Graph *graph = compilation->model.graph;
    GraphList graphs = passes_run(graph, source->parallelism, compilation->options->fuse, sink, compilation);
    compilation->code_options.divides_experts = source->parallelism.experts > 1;
    compilation->code_options.pools = graph_page_pools(graph);
    source->store = packing_plan(graphs, compilation->spec->narrow_f32 == DTYPE_F16);
    for (const Packing *packing = source->store->ranks; packing < source->store->ranks + graphs.count; packing++)
        PUSH(compilation->arena, source->ranks, {packing, .lora = lora_plan(compilation->lora, packing)});
}

ModelSource compilation_try_parallelism(Arena *arena, const Compilation *compilation, Parallelism parallelism) {
    Compilation trial = *compilation;
    Graph written = *compilation->written;
    trial.arena = written.arena = arena;
    trial.model.graph = graph_snapshot(&written);
    trial.code_options.tuning = NEW(arena, Tuning, .arena = arena);
    trial.source = (ModelSource){compilation->source.facts, .parallelism = parallelism, .targets = trial.targets.gpus,
                                 .draft = compilation->source.draft};
    plan_ranks(&trial, NULL);
    const DeviceCode *cuda = cuda_code(trial.source.store, trial.code_options);
    for (int rank = 0; rank < trial.source.ranks.count; rank++) trial.source.ranks.items[rank].cuda = &cuda[rank];
    return trial.source;
}

// `owner` is NULL unless the compilation is a draft.
static Checkpoint *open_checkpoint(Compilation *compilation, const Compilation *owner) {
    Arena *arena = compilation->arena;
    const BuildOptions *options = compilation->options;
    Spec *spec = compilation->spec;
    Checkpoint *checkpoint = source_open_checkpoint(arena, spec, options->synthetic);
    if (spec_choose_family(arena, spec, checkpoint->config, checkpoint->config_path) || owner)
        apply_model_flags(arena, options, spec);
    if (owner) draft_follow(compilation, owner);
    check_mpi(options, spec);
    precision_check(&spec->precision);
    if (spec->config_section) checkpoint_lift_section(checkpoint, spec->config_section);
    checkpoint_map_tensors(checkpoint);
    return checkpoint;
}

static bool calibrates(const Compilation *compilation) {
    return compilation->spec->precision.layers.auto_bits > 0;
}

// All that is quick, and can refuse a checkpoint.
static void read_model(Compilation *compilation, const Compilation *owner) {
    Arena *arena = compilation->arena;
    const BuildOptions *options = compilation->options;
    Spec *spec = compilation->spec;
    Checkpoint *checkpoint = compilation->checkpoint = open_checkpoint(compilation, owner);
    compilation->lora = lora_open(arena, checkpoint);
    compilation->model = build_model(arena, spec, checkpoint, compilation->lora, options->context, options->library);
    compilation->code_options = (CodeOptions){compilation->model.context,
                                              options->fuse,
                                              options->precise,
                                              .integer_input = spec->precision.activations != ACTIVATIONS_FLOAT,
                                              .fp8_cache = spec->precision.fp8_cache,
                                              spec->uses_cublas,
                                              .tuning = compilation->tuning};
    compilation->generation = generation_config_read(checkpoint);
    checkpoint_check_all_used(checkpoint);
    checkpoint_note_towers(checkpoint);
    text_sections_read_tokenizer(compilation);
    if (!owner || calibrates(compilation)) text_sections_read_chat(compilation);
}

static void quantize_layers(const Compilation *compilation) {
    const Precision *precision = &compilation->spec->precision;
    const BuiltModel *model = &compilation->model;
    TextSource text = {.vocabulary = model->vocabulary,
                       .context = model->context,
                       .tokenizer = {compilation->tokenizer, compilation->tokenizer_size},
                       .chat = &compilation->chat,
                       .end_tokens = compilation->generation.end_tokens.items,
                       .end_token_count = compilation->generation.end_tokens.count,
                       .path = precision->text_path,
                       .named_at = precision->text_location};
    const BuildOptions *options = compilation->options;
    if (rank_count(compilation->spec->parallelism) > 1) // so that a model that cannot be divided is refused at once
        passes_run(graph_snapshot(model->graph), compilation->spec->parallelism, options->fuse, NULL, NULL);
    calibrate(model->graph, &(CalibrationRequest){precision->layers.auto_bits, compilation->checkpoint, text,
                                                  compilation->code_options,
                                                  options->synthetic ? CALIBRATION_NONE : compilation->effort,
                                                  compilation->workspace, options->output});
}

static void plan_code(Compilation *compilation, StageSink *sink) {
    const BuildOptions *options = compilation->options;
    const Spec *spec = compilation->spec;
    const BuiltModel *model = &compilation->model;
    const GenerationConfig *generation = &compilation->generation;
    Graph *graph = model->graph;
    compilation->written = graph_snapshot(graph);
    compilation->source = (ModelSource){
        .facts = {model_name(compilation->arena, spec->checkpoint), spec->family ? spec->family : "custom",
                  model->vocabulary, model->context, graph->layers.count, model->parameters, options->precise,
                  options->fuse, options->synthetic, generation->end_tokens.count,
                  .end_tokens = generation->end_tokens.items, .batch = options->batch ? options->batch : spec->batch,
                  .formats = formats_of(graph), .activations = activations_names[spec->precision.activations],
                  .kv_cache = spec->precision.fp8_cache ? "fp8" : "auto", .logits_width = model->logits_width,
                  .embedding_width = model->embedding_width, .hidden_width = graph->hidden ? graph->hidden->width : 0,
                  .defaults = generation->defaults},
        .left_out = spec->left_out,
        .parallelism = spec->parallelism,
        .uses_mpi = spec->uses_mpi,
        .targets = compilation->targets.gpus,
        .symbol_prefix = compilation->prefixes.symbols,
        .draft = compilation->draft ? &compilation->draft->source : NULL,
    };
    plan_ranks(compilation, sink);
    compilation_write_kernels(compilation);
    lora_check_built_ins(compilation->lora, lora_plan(compilation->lora, compilation->source.store->ranks));
}

void compilation_plan(Compilation *compilation, StageSink *sink) {
    read_model(compilation, NULL);
    if (compilation->draft) {
        read_model(compilation->draft, compilation);
        draft_check_vocabulary(compilation->draft, compilation);
    }
    for (Compilation *each = compilation; each; each = each->draft)
        if (calibrates(each)) quantize_layers(each);
    for (Compilation *each = compilation; each; each = each->draft) plan_code(each, sink);
    tuning_warn_of_unused(compilation->tuning);
}

bool compilation_is_quantized(const Compilation *compilation) {
    FOR_EACH (node, compilation->model.graph->nodes)
        if (node->weight && format_is_quantized(node->weight->layout.format)) return true;
    return calibrates(compilation);
}

Compilation compilation_alone(const Compilation *compilation) {
    Compilation alone = *compilation;
    alone.prefixes = NO_PREFIXES, alone.source.symbol_prefix = alone.prefixes.symbols;
    alone.draft = NULL, alone.source.draft = NULL;
    return alone;
}

void compilation_check_output(const char *output) {
    static const char *const endings[] = {".safetensors", ".gguf", ".json", ".yaml", ".yml"};
    const char *ending = file_exists(output) ? strrchr(output, '.') : NULL;
    for (size_t i = 0; ending && i < COUNT_OF(endings); i++)
        if (strcasecmp(ending, endings[i]) == 0)
            fatal("the output would replace %s, which is a spec or part of a checkpoint", output);
}

const char *compilation_target_names(const Compilation *compilation) {
    StringList names = {0};
    FOR_EACH (target, compilation->targets.gpus)
        if (target.has_cubin) PUSH(compilation->arena, names, target.name);
    PUSH(compilation->arena, names, "cpu");
    return text_join(compilation->arena, names, ", ");
}

void compilation_end(Compilation *compilation) {
    if (compilation->draft) compilation_end(compilation->draft);
    free(compilation->tokenizer);
    lora_close(compilation->lora);
    checkpoint_close(compilation->checkpoint);
}
