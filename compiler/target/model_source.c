#include "compiler/target/model_source.h"

#include <inttypes.h>

#include "compiler/target/lora_source.h"
#include "runtime/base/numbers.h"

#define AVX512_FLAGS "-mfma", "-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq", "-mavx512vnni"

const InstructionSetBuild instruction_set_builds[ISA_COUNT] = {
    [ISA_PORTABLE] = {"portable_kernels", {0}},
    [ISA_AVX2] = {"avx2_kernels", {"-mavx2", "-mfma", "-mf16c"}},
    [ISA_AVX512] = {"avx512_kernels", {AVX512_FLAGS}},
    [ISA_AVX512_BF16] = {"avx512bf16_kernels", {AVX512_FLAGS, "-mavx512bf16"}},
    [ISA_AMX] = {"amx_kernels", {AVX512_FLAGS, "-mavx512bf16", "-mamx-tile", "-mamx-bf16"}},
};

static const char *table_name(Arena *arena, InstructionSet isa, const char *symbol_prefix) {
    return arena_format(arena, "%s%s", symbol_prefix, instruction_set_builds[isa].table);
}

StringList instruction_set_flags(Arena *arena, InstructionSet isa, const char *symbol_prefix) {
    StringList flags = {0};
    for (const char *const *flag = instruction_set_builds[isa].flags; *flag; flag++) PUSH(arena, flags, *flag);
    PUSH(arena, flags, arena_format(arena, "-DKERNEL_TABLE=%s", table_name(arena, isa, symbol_prefix)));
    return flags;
}

static const char *boolean(bool value) {
    return value ? "true" : "false";
}

static const char *region_name(Region region) {
    static const char *const regions[] = {"STEP",     "PAGE_TABLE", "CONSTANTS", "MATRICES",   "SCRATCH", "ROWS",
                                          "COUNTERS", "SLOTS",      "LOGITS",    "EMBEDDINGS", "HIDDEN",  "MAPS",
                                          "PAGES",    "PAGES + 1",  "PAGES + 2", "PAGES + 3"};
    _Static_assert(COUNT_OF(regions) == REGION_COUNT, "a name for each");
    return regions[region];
}

// A program's tables, as they grow.
typedef struct Tables {
    Text launches, arguments;
    int launch_count, argument_count;
    int stage_ends[STAGE_COUNT];
} Tables;

static void add_argument(Tables *tables, Address address) {
    text_add(&tables->arguments, " AT(%s, %" PRIu64 "),", region_name(address.region), address.offset);
    tables->argument_count++;
}

// Its arguments follow.
static void add_launch(Tables *tables, const char *kind, int index, int arguments, const char *comment) {
    text_add(&tables->launches, "    {%s, %d, %d, %d}, // %s\n", kind, index, tables->argument_count, arguments,
             comment);
    text_add(&tables->arguments, "\n   ");
    tables->launch_count++;
}

// Writes a program's tables, and adds its GEMMs to those. Returns the initializer of its ProgramPlan.
static const char *write_program(Text *text, const char *prefix, const EmittedProgram *emitted, StringList *gemms) {
    Arena *arena = text->arena;
    const EntryPoint *entry = &emitted->program->entry;
    const char *name = arena_format(arena, "%s%s", prefix, text_only(arena, entry->name, ""));
    Tables tables = {text_new(arena), .arguments = text_new(arena)};
    int layer = -1;
    FOR_EACH (launch, emitted->launches) {
        const Node *anchor = launch_anchor(&launch);
        if (anchor->layer != layer)
            text_add(&tables.launches, anchor->layer < 0 ? "    // after the layers\n" : "    // layer %d\n",
                     anchor->layer);
        layer = anchor->layer;
        if (launch.call) {
            GemmPlan gemm = launch.call->gemm;
            add_launch(&tables, "LAUNCH_GEMM", gemms->count, GEMM_ARGUMENTS, "cuBLAS");
            for (int i = 0; i < GEMM_ARGUMENTS; i++) add_argument(&tables, launch.call->arguments[i]);
            PUSH(arena, *gemms,
                 arena_format(arena, "    {%d, %d, %d},\n", gemm.packed_rows, gemm.columns, gemm.stride));
        }
        add_launch(&tables, launch_is_collective(&launch) ? "LAUNCH_COLLECTIVE" : "LAUNCH_KERNEL", launch.emitted,
                   launch.arguments.count, launch_summary(arena, launch.kernels));
        FOR_EACH (argument, launch.arguments) add_argument(&tables, argument);
        tables.stage_ends[anchor->stage] = tables.launch_count;
    }
    text_add(text, "// One line for each launch.\nstatic const PackedAddress %s_arguments[] = {%s\n};\n\n", name,
             tables.arguments.chars);
    text_add(text, "static const Launch %s_launches[] = {\n%s};\n\n", name, tables.launches.chars);
    return arena_format(arena, "{\"%s\", %d, {0, %d, %d}, %s_launches, %s_arguments}", entry->name, entry->max_rows,
                        tables.stage_ends[STAGE_BODY], tables.launch_count, name, name);
}

static void write_kernel_names(Text *text, const char *device, const KernelSource *source) {
    text_add(text, "static const char *const %s_kernel_names[] = {\n", device);
    FOR_EACH (kernel, source->kernels) text_add(text, "    \"%s\",\n", kernel.name);
    text_add(text, "};\n\n");
}

static void write_collectives(Text *text, const char *name, const DeviceCode *code) {
    static const char *const kinds[] = {"ALL_REDUCE", "SEND", "RECEIVE"};
    text_add(text, "// Kind, width, peer.\nstatic const CollectivePlan %s[] = {\n", name);
    FOR_EACH (collective, code->collectives)
        text_add(text, "    {COLLECTIVE_%s, %d, %d},\n", kinds[collective.kind], collective.width, collective.peer);
    text_add(text, "};\n\n");
}

// Writes a rank's tables for a device, whose names start with `prefix`. Returns the initializer of its DevicePlan.
static const char *write_device(Text *text, const char *prefix, const char *device, const DeviceCode *code,
                                StringList *gemms) {
    Text programs = text_new(text->arena);
    FOR_EACH (emitted, code->programs) text_add(&programs, "    %s,\n", write_program(text, prefix, &emitted, gemms));
    text_add(text, "static const ProgramPlan %s%s_programs[] = {\n%s};\n\n", prefix, device, programs.chars);
    const Program *any = code->programs.items[0].program;
    Text plan = text_new(text->arena);
    text_add(&plan, "{.scratch_bytes = %" PRIu64 ", .scratch_row_bytes = %" PRIu64 ",\n", code->scratch.bytes,
             code->scratch.row_bytes);
    text_add(&plan, "%15s.counter_bytes = %zu, .slot_bytes = %" PRIu64 ", .pool_count = %d,\n", "",
             code->counters * sizeof(unsigned), any->slot_bytes, any->pools.count);
    FOR_EACH (pool, any->pools)
        text_add(&plan, "%15s.pools[%d] = {.window = %d, .page_bytes = %" PRIu64 "},\n", "", pool_index, pool.window,
                 pool.page_bytes);
    if (code->collectives.count) {
        const char *name = arena_format(text->arena, "%s%s_collectives", prefix, device);
        write_collectives(text, name, code);
        text_add(&plan, "%15s.collective_count = %d, .collectives = %s,\n", "", code->collectives.count, name);
    }
    text_add(&plan, "%15s.kernel_names = %s_kernel_names,\n", "", device);
    text_add(&plan, "%15s.kernel_count = %d, .program_count = %d, .programs = %s%s_programs}", "",
             code->source->kernels.count, code->programs.count, prefix, device);
    return plan.chars;
}

static void write_maps(Text *text, const char *prefix, const DeviceCode *code) {
    if (!code->maps.count) return;
    text_add(text,
             "// Start, blocks and columns, and the blocks and rows of a box.\nstatic const TensorMapPlan "
             "%scuda_maps[] = {\n",
             prefix);
    FOR_EACH (map, code->maps)
        text_add(text, "    {{REGION_%s, %" PRIu64 "}, %d, %d, %d, %d},\n", region_name(map.start.region),
                 map.start.offset, map.blocks, map.columns, map.box_blocks, map.box_rows);
    text_add(text, "};\n\n");
}

static void write_cuda_kernels(Text *text, const KernelSource *source, CudaTargets targets) {
    write_kernel_names(text, "cuda", source);
    text_add(text, "// Name, threads, the grid's x, z and y, and shared bytes.\n"
                   "static const CudaKernelPlan cuda_kernels[] = {\n");
    FOR_EACH (kernel, source->kernels) {
        const CudaKernelPlan *launch = &kernel.launch;
        GridRule y = launch->grid_y;
        text_add(text, "    {\"%s\", %d, %d, %d, {%d, %d, %d, %d}, %d", kernel.name, launch->threads, launch->grid_x,
                 launch->grid_z, y.per_row, y.per_span, y.constant, y.divisor, launch->shared_bytes);
        if (launch->warpgroup_shared_bytes)
            text_add(text, ", .warpgroup_shared_bytes = %d", launch->warpgroup_shared_bytes);
        if (launch->warpgroup_threads) text_add(text, ", .warpgroup_threads = %d", launch->warpgroup_threads);
        if (launch->warpgroup_blocks) text_add(text, ", .warpgroup_blocks = %d", launch->warpgroup_blocks);
        if (launch->blocks_per_multiprocessor)
            text_add(text, ", .blocks_per_multiprocessor = %d", launch->blocks_per_multiprocessor);
        if (launch->spans) text_add(text, ", .spans = %s", span_kind_name(launch->spans));
        text_add(text, "},\n");
    }
    text_add(text, "};\n\nstatic const CudaTarget cuda_targets[] = {\n");
    FOR_EACH (target, targets)
        text_add(text, "    {\"%s\", %d, .exact = %s, .has_cubin = %s},\n", target.name, target.capability,
                 boolean(target.exact), boolean(target.has_cubin));
    text_add(text, "};\n\nextern const struct Backend cuda_backend;\n\n");
}

static void write_cuda(Text *text, const char *prefix, const RankSource *rank, int target_count) {
    StringList gemms = {0};
    write_maps(text, prefix, rank->cuda);
    const char *device = write_device(text, prefix, "cuda", rank->cuda, &gemms);
    if (gemms.count)
        text_add(text, "// Packed rows, columns and stride.\nstatic const GemmPlan %scuda_gemms[] = {\n%s};\n\n",
                 prefix, text_join(text->arena, gemms, ""));
    text_add(text,
             "static const CudaPlan %scuda_plan = {\n    .device = %s,\n    .backend = &cuda_backend,\n"
             "    .matrix_bytes = %" PRIu64 ",\n    .operand_dtype = DTYPE_%s,\n    .kernels = cuda_kernels,\n"
             "    .target_count = %d,\n    .targets = cuda_targets,\n",
             prefix, device, rank->packing->device_matrix_bytes, format_name((Format)rank->packing->half_dtype),
             target_count);
    if (rank->cuda->maps.count)
        text_add(text, "    .map_count = %d,\n    .maps = %scuda_maps,\n", rank->cuda->maps.count, prefix);
    if (gemms.count) text_add(text, "    .gemms = %scuda_gemms,\n", prefix);
    text_add(text, "};\n\n");
}

// Returns the widest matrix's columns.
static int write_matrices(Text *text, const char *prefix, const Packing *packing) {
    int widest = 0;
    if (!packing->matrices.count) return widest;
    text_add(text,
             "// Offsets in the image and on a GPU, rows, layout, seed, and whether it lies within another.\n"
             "static const MatrixPlan %smatrices[] = {\n",
             prefix);
    FOR_EACH (matrix, packing->matrices) {
        const MatrixPlan *plan = &matrix->plan;
        StringList modules = {0};
        FOR_EACH (segment, matrix->segments)
            for (int side = 0; side < 2; side++)
                text_add_once(text->arena, &modules, text_only(text->arena, segment.weights[side]->module, "."));
        text_add(text, "    {%" PRIu64 ", %" PRIu64 ", %d, %s, %d, %d}, // %s\n", plan->offset, plan->device_offset,
                 plan->rows, layout_literal(text->arena, plan->layout), plan->seed, plan->is_view,
                 text_join(text->arena, modules, ", "));
        widest = max_of(widest, plan->layout.columns);
    }
    text_add(text, "};\n\n");
    return widest;
}

static const char *token_list(Arena *arena, const int32_t *tokens, int count) {
    Text text = text_new(arena);
    for (int i = 0; i < count; i++) text_add(&text, i ? ", %d" : "%d", tokens[i]);
    return arena_format(arena, "(const int32_t[]){%s}", text.chars);
}

static void write_defaults(Text *text, const GenerationSettings *settings) {
    Arena *arena = text->arena;
    const struct {
        const char *name;
        double value;
    } numbers[] = {
#define FIELD(name) {#name, settings->name}
        FIELD(sampling.temperature), FIELD(sampling.top_p),   FIELD(sampling.top_k),    FIELD(sampling.min_p),
        FIELD(states_sampling),      FIELD(presence_penalty), FIELD(frequency_penalty), FIELD(repetition_penalty),
        FIELD(no_repeat_ngram_size), FIELD(min_new_tokens),   FIELD(max_new_tokens),    FIELD(min_length),
        FIELD(max_length),           FIELD(bias_count),       FIELD(stop_count),
#undef FIELD
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (numbers[i].value != 0) text_add(text, "    .defaults.%s = %.10g,\n", numbers[i].name, numbers[i].value);
    for (int i = 0; i < settings->stop_count; i++)
        text_add(text, "    .defaults.stops[%d] = {%s, %" PRIu64 "},\n", i,
                 text_literal(arena, settings->stops[i].text), settings->stops[i].size);
    if (!settings->bias_count) return;
    text_add(text, "    .defaults.biases = (const SequenceBias[]){\n");
    for (const SequenceBias *bias = settings->biases; bias < settings->biases + settings->bias_count; bias++)
        text_add(text, "        {%s, %d, %s, %s},\n", token_list(arena, bias->tokens, bias->count), bias->count,
                 float_literal(arena, bias->bias), boolean(bias->first_only));
    text_add(text, "    },\n");
}

static const char *plan_name(Arena *arena, const ModelSource *model, int rank) {
    return rank ? arena_format(arena, "rank%d_plan", rank) : arena_format(arena, "%smodel_plan", model->symbol_prefix);
}

// The fields that all ranks' plans have alike. Declares what they name.
static const char *write_facts(Text *declarations, const ModelSource *model) {
    const ModelPlan *facts = &model->facts;
    Arena *arena = declarations->arena;
    StringList tables = {0};
    for (int isa = 0; isa < ISA_COUNT; isa++) {
        bool left_out = model->left_out.instruction_sets[isa];
        const char *table = table_name(arena, isa, model->symbol_prefix);
        PUSH(arena, tables, left_out ? "0" : table);
        if (!left_out) text_add(declarations, "extern CpuKernel *const %s[];\n", table);
    }
    if (model->draft) text_add(declarations, "extern const ModelPlan %s;\n", plan_name(arena, model->draft, 0));
    text_add(declarations, "PlannedCommand command_chat, command_bench_prompts, command_serve;\n\n");
    Text text = text_new(arena);
    text_add(&text, "    .name = %s,\n    .family = %s,\n", text_literal(arena, facts->name),
             text_literal(arena, facts->family));
    text_add(&text, "    .vocabulary = %d,\n    .context = %d,\n    .layers = %d,\n    .parameters = %" PRIu64 ",\n",
             facts->vocabulary, facts->context, facts->layers, facts->parameters);
    text_add(&text, "    .precise = %s,\n    .fused = %s,\n    .synthetic = %s,\n", boolean(facts->precise),
             boolean(facts->fused), boolean(facts->synthetic));
    if (facts->batch) text_add(&text, "    .batch = %d,\n", facts->batch);
    text_add(&text, "    .formats = \"%s\",\n    .activations = \"%s\",\n    .kv_cache = \"%s\",\n", facts->formats,
             facts->activations, facts->kv_cache);
    text_add(&text, "    .logits_width = %d,\n", facts->logits_width);
    if (facts->embedding_width)
        text_add(&text, "    .embedding_width = %d,\n    .hidden_width = %d,\n", facts->embedding_width,
                 facts->hidden_width);
    write_defaults(&text, &facts->defaults);
    if (!model->left_out.chat)
        text_add(&text, "    .chat = command_chat,\n    .bench_prompts = command_bench_prompts,\n");
    if (!model->left_out.serve) text_add(&text, "    .serve = command_serve,\n");
    if (facts->end_token_count)
        text_add(&text, "    .end_token_count = %d,\n    .end_tokens = %s,\n", facts->end_token_count,
                 token_list(arena, facts->end_tokens, facts->end_token_count));
    if (model->ranks.count > 1) text_add(&text, "    .parallel = &parallel_plan,\n");
    if (model->draft) text_add(&text, "    .draft = &%s,\n", plan_name(arena, model->draft, 0));
    text_add(&text, "    .matrix_bytes = %" PRIu64 ",\n    .cpu.kernels = {%s},\n", model->store->matrix_bytes,
             text_join(arena, tables, ", "));
    return text.chars;
}

static void write_parallel_plan(Text *text, const ModelSource *model) {
    Parallelism degrees = model->parallelism;
    StringList plans = {0};
    for (int rank = 0; rank < model->ranks.count; rank++) {
        if (rank) text_add(text, "static const ModelPlan %s;\n", plan_name(text->arena, model, rank));
        PUSH(text->arena, plans, plan_name(text->arena, model, rank));
    }
    text_add(
        text,
        "extern const struct Backend parallel_backend;\nextern const struct Mpi mpi_ranks;\n"
        "extern const struct GpuCollectives gpu_collectives;\n\n"
        "static const ParallelPlan parallel_plan = {\n    .degrees = {.tensor = %d, .pipeline = %d, .experts = %d},\n"
        "    .ranks = (const ModelPlan *const[]){&%s},\n    .backend = &parallel_backend,\n%s%s};\n\n",
        degrees.tensor, degrees.pipeline, degrees.experts, text_join(text->arena, plans, ", &"),
        model->uses_mpi ? "    .mpi = &mpi_ranks,\n" : "",
        model->targets.count ? "    .gpu_collectives = &gpu_collectives,\n" : "");
}

static void write_rank(Text *text, const ModelSource *model, const RankSource *rank, const char *facts) {
    const Packing *packing = rank->packing;
    const Graph *graph = packing->graph;
    const char *prefix = model->ranks.count > 1 ? arena_format(text->arena, "rank%d_", graph->rank) : "";
    int widest_input = write_matrices(text, prefix, packing);
    const char *cpu = write_device(text, prefix, "cpu", rank->cpu, &(StringList){0});
    if (rank->cuda) write_cuda(text, prefix, rank, model->targets.count);
    const char *lora = rank->lora ? lora_source_write_rank(text, rank->lora, prefix) : NULL;

    text_add(text, "%sconst ModelPlan %s = {\n%s", graph->rank ? "static " : "",
             plan_name(text->arena, model, graph->rank), facts);
    text_add(text, "    .rank = %d,\n    .first_layer = %d,\n    .layer_count = %d,\n", graph->rank, graph->first_layer,
             graph->layer_count);
    if (packing->matrices.count)
        text_add(text, "    .matrix_count = %d,\n    .matrices = %smatrices,\n    .own_matrix_bytes = %" PRIu64 ",\n",
                 packing->matrices.count, prefix, packing->matrix_bytes);
    text_add(text, "    .cpu.device = %s,\n    .cpu.widest_input = %d,\n", cpu, widest_input);
    if (rank->cuda) text_add(text, "    .cuda = &%scuda_plan,\n", prefix);
    if (lora) text_add(text, "    .lora = &%s,\n", lora);
    text_add(text, "};\n");
}

const char *model_source_write(Arena *arena, const ModelSource *model) {
    const RankSource *first = model->ranks.items;
    Text text = text_new(arena);
    text_add(&text,
             "// The plan of a model, written by ingot " INGOT_VERSION ".\n\n#include \"runtime/exec/plan.h\"\n\n"
             "#define AT(region, offset) PACKED_ADDRESS(REGION_##region, offset)\n\n");
    const char *facts = write_facts(&text, model);
    write_kernel_names(&text, "cpu", first->cpu->source);
    if (first->cuda) write_cuda_kernels(&text, first->cuda->source, model->targets);
    if (first->lora) lora_source_write_modules(&text, first->lora);
    if (model->ranks.count > 1) write_parallel_plan(&text, model);
    FOR_EACH (rank, model->ranks) {
        if (rank_index) text_add(&text, "\n");
        write_rank(&text, model, &rank, facts);
    }
    return text.chars;
}
