// `ingot build`: compiles and links the generated code, and writes the executable.
#include "compiler/driver/build.h"

#include "compiler/base/embedded.h"
#include "compiler/driver/matrix_section.h"
#include "compiler/inspect/report.h"
#include "compiler/inspect/sources.h"
#include "compiler/link/inputs.h"
#include "compiler/link/toolchain.h"
#include "runtime/exec/cpu/instruction_set.h"
#include "runtime/exec/image.h"
#include "runtime/text/chat/parts.h"

// In the workspace, and in the folder of --emit.
static const char *file_name(const Compilation *build, const char *name) {
    return arena_format(build->arena, "%s%s", build->prefixes.files, name);
}

// --emit

static void keep(const Compilation *build, const char *name, const void *bytes, size_t size) {
    const char *folder = build->options->emit_folder;
    if (!folder) return;
    const char *path = arena_format(build->arena, "%s/%s", folder, file_name(build, name));
    inputs_protect(path);
    write_whole_file(build->arena, path, bytes, size);
}

static void keep_text(void *build, const char *name, const char *text) {
    keep(build, name, text, strlen(text));
}

static void keep_plans(Compilation *build, const DeviceCode *code, int rank) {
    const char *ending = build->source.ranks.count > 1 ? arena_format(build->arena, "-rank%d", rank) : "";
    FOR_EACH (emitted, code->programs) {
        Text text = text_new(build->arena);
        program_dump(emitted.program, &text);
        keep_text(build, arena_format(build->arena, "%s%s.plan", emitted.program->entry.name, ending), text.chars);
    }
}

static void keep_device_code(Compilation *build) {
    if (!build->options->emit_folder) return;
    const RankSource *first = build->source.ranks.items;
    if (first->cuda) keep_text(build, "cuda_kernels.cu", first->cuda->source->text.chars);
    FOR_EACH (rank, build->source.ranks) {
        keep_plans(build, rank.cpu, rank_index);
        if (rank.cuda) keep_plans(build, rank.cuda, rank_index);
    }
}

// With these beside them, the kept sources compile as they are.
static void keep_headers(Compilation *build) {
    for (const EmbeddedFile *file = embedded_files; file->path; file++)
        if (text_ends_with(file->path, ".h") || text_ends_with(file->path, ".cuh"))
            keep_text(build, file->path, file->bytes);
}

// Compiling

static void write_source(Compilation *build, const char *name, const char *text) {
    keep_text(build, name, text);
    write_whole_file(build->arena, workspace_path(build->arena, file_name(build, name)), text, strlen(text));
}

static void write_sources(Compilation *build) {
    keep_headers(build);
    write_source(build, "model.c", model_source_write(build->arena, &build->source));
    write_source(build, "cpu_kernels.c", build->source.ranks.items->cpu->source->text.chars);
    keep_device_code(build);
}

static void add_cpu_objects(const Compilation *build, Toolchain *toolchain, Jobs *jobs) {
    Arena *arena = build->arena;
    const char *prefix = build->prefixes.symbols, *kernels = file_name(build, "cpu_kernels.c");
    for (int isa = 0; isa < ISA_COUNT; isa++)
        if (!build->source.left_out.instruction_sets[isa])
            toolchain_add(toolchain, arena_format(arena, "%s%s", prefix, instruction_set_name(isa)), kernels,
                          instruction_set_flags(arena, isa, prefix), jobs);
    toolchain_add(toolchain, arena_format(arena, "%smodel", prefix), file_name(build, "model.c"), (StringList){0},
                  jobs);
}

static void check_modules(Compilation *build) {
    Arena *arena = build->arena;
    for (int i = 0; i < build->targets.gpus.count; i++) {
        const CudaModule *module = &build->modules[i];
        const char *name = module->target.name;
        keep_text(build, arena_format(arena, "%s.log", name), module->log);
        if (!module->compiled) fatal("NVRTC failed for %s (--emit DIR keeps the source):\n%s", name, module->log);
        keep_text(build, arena_format(arena, "%s.ptx", name), module->ptx);
        if (module->cubin) keep(build, arena_format(arena, "%s.cubin", name), module->cubin, module->cubin_size);
    }
}

// Returns the path of the linked code, which is that of the model and its draft.
static const char *compile(Compilation *build, const char *workspace) {
    for (Compilation *each = build; each; each = each->draft) write_sources(each);
    Cache *cache = cache_open(build->arena);
    Toolchain *toolchain = toolchain_open(build->arena, workspace, cache);
    if (build->spec->uses_mpi) toolchain_add_mpi(toolchain);
    Jobs jobs = {0}; // NVRTC's take the longest
    for (Compilation *each = build; each; each = each->draft) {
        const DeviceCode *cuda = each->source.ranks.items->cuda;
        if (cuda) each->modules = targets_add_modules(&each->targets, cache, cuda->source->text.chars, &jobs);
    }
    for (Compilation *each = build; each; each = each->draft) add_cpu_objects(each, toolchain, &jobs);
    jobs_run(build->arena, jobs);
    cache_trim(cache);
    for (Compilation *each = build; each; each = each->draft) check_modules(each);
    return toolchain_link(toolchain, build->options->library);
}

// Output

static void add_section(ImageWriter *writer, const char *name, const void *bytes, size_t size) {
    image_writer_start_section(writer, name);
    image_writer_add(writer, bytes, size);
}

static void add_json(ImageWriter *writer, const char *name, const json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT);
    if (!text) fatal("out of memory");
    add_section(writer, name, text, strlen(text));
    free(text);
}

// As PEFT saved them, so that the runtime reads built-in adapters and folders alike.
static void add_adapters(const Compilation *build, ImageWriter *writer) {
    Arena *arena = build->arena;
    FOR_EACH (adapter, build->lora->adapters) {
        add_json(writer, arena_format(arena, SECTION_ADAPTER_CONFIG, adapter_index), adapter->peft.config);
        add_json(writer, arena_format(arena, SECTION_ADAPTER_TEXT, adapter_index), adapter->text);
        MappedFile tensors = adapter->peft.file.file;
        add_section(writer, arena_format(arena, SECTION_ADAPTER_TENSORS, adapter_index), tensors.bytes, tensors.size);
        if (!adapter->tokenizer) continue;
        if (!build->tokenizer || adapter->tokenizer_size != build->tokenizer_size ||
            memcmp(adapter->tokenizer, build->tokenizer, build->tokenizer_size) != 0)
            add_section(writer, arena_format(arena, SECTION_ADAPTER_TOKENIZER, adapter_index), adapter->tokenizer,
                        adapter->tokenizer_size);
    }
}

static void add_text(const Compilation *build, ImageWriter *writer) {
    const ChatSections *chat = &build->chat;
    if (build->tokenizer) add_section(writer, SECTION_TOKENIZER, build->tokenizer, build->tokenizer_size);
    if (!chat->settings) return; // a draft that is being tuned
    add_section(writer, SECTION_CHAT, chat->settings, strlen(chat->settings));
    if (chat->template.bytes) add_section(writer, SECTION_CHAT_TEMPLATE, chat->template.bytes, chat->template.size);
    if (chat->tool_template.bytes)
        add_section(writer, SECTION_CHAT_TOOL_TEMPLATE, chat->tool_template.bytes, chat->tool_template.size);
}

// The targets' PTX differs little, so the first is the others' dictionary.
static void add_modules(const Compilation *build, ImageWriter *writer) {
    PlainSection first_ptx = {0};
    for (int i = 0; i < build->targets.gpus.count; i++) {
        const CudaModule *module = &build->modules[i];
        const char *name = module->target.name;
        PlainSection ptx = {arena_format(build->arena, "%s.ptx", name), module->ptx, module->ptx_size};
        PlainSection cubin = {arena_format(build->arena, "%s.cubin", name), module->cubin, module->cubin_size};
        image_writer_add_compressed(writer, ptx, first_ptx);
        if (module->cubin) image_writer_add_compressed(writer, cubin, (PlainSection){0});
        if (!i) first_ptx = ptx;
    }
}

static void add_model(const Compilation *build, ImageWriter *writer) {
    add_modules(build, writer);
    const char *report = report_write(build->written, &build->source, build->modules);
    const char *sources = sources_write(build->arena, &build->source);
    image_writer_add_compressed(writer, (PlainSection){SECTION_REPORT, report, strlen(report)}, (PlainSection){0});
    image_writer_add_compressed(writer, (PlainSection){SECTION_SOURCES, sources, strlen(sources)}, (PlainSection){0});
    image_writer_start_section(writer, SECTION_CONSTANTS);
    packing_write_constants(build->source.store, image_writer_add, writer);
}

void build_add_executable(Compilation *build, const char *workspace, ImageWriter *writer) {
    MappedFile code;
    Error error;
    if (!file_map(&code, compile(build, workspace), &error)) fatal("%s", error.message);
    add_section(writer, SECTION_CODE, code.bytes, code.size);
    file_unmap(&code);
    add_text(build, writer);
    add_adapters(build, writer);
    for (const Compilation *each = build; each; each = each->draft) {
        image_writer_set_prefix(writer, each->prefixes.sections);
        add_model(each, writer);
    }
}

// `apart` is the file of weights, or NULL.
static void add_matrices(const Compilation *build, ImageWriter *writer, ImageWriter *apart) {
    image_writer_set_prefix(writer, build->prefixes.sections);
    if (apart) image_writer_set_prefix(apart, build->prefixes.sections);
    MatrixChecksums checksums = matrix_section_write(apart ? apart : writer, build->source.store, build->arena);
    matrix_section_write_checksums(writer, &checksums, apart != NULL);
}

static const char *header_beside(Arena *arena, const char *library) {
    const char *slash = strrchr(library, '/');
    return arena_format(arena, "%.*singot.h", slash ? (int)(slash + 1 - library) : 0, library);
}

static void write_header(Arena *arena, const char *path) {
    const EmbeddedFile *header = embedded_files;
    while (!text_equal(header->path, "runtime/library/ingot.h")) header++;
    write_whole_file(arena, path, header->bytes, header->end - header->bytes);
}

static const char *summary(Arena *arena, const ModelPlan *facts) {
    bool billions = facts->parameters >= 1000000000;
    return arena_format(arena, "%s, %d layers, %.4g %s parameters, context %d", facts->family, facts->layers,
                        facts->parameters / (billions ? 1e9 : 1e6), billions ? "B" : "M", facts->context);
}

static void announce(const Compilation *build, size_t file_size) {
    note("wrote %s%s (%.1f MB): %s, for %s%s", build->options->output,
         build->options->external_weights ? " and its " WEIGHTS_ENDING : "", file_size / 1e6,
         summary(build->arena, &build->source.facts), compilation_target_names(build),
         build->tokenizer ? "" : "; no tokenizer");
    const ModelSource *draft = build->source.draft;
    if (draft) note("its draft model is %s, in %s", summary(build->arena, &draft->facts), draft->facts.formats);
}

void build_output(Arena *arena, const BuildOptions *options) {
    const char *workspace = workspace_open(arena);
    Compilation build = compilation_start(arena, options);
    const char *weights = options->external_weights ? arena_format(arena, "%s" WEIGHTS_ENDING, options->output) : NULL;
    const char *header = options->library ? header_beside(arena, options->output) : NULL;
    compilation_check_output(options->output);
    if (build.spec->uses_mpi && rank_count(build.spec->parallelism) > 1 && !options->library)
        toolchain_check_mpi(arena);
    ImageWriter *writer = image_writer_open(arena, options->output, 0777);
    ImageWriter *apart = weights ? image_writer_open(arena, weights, 0666) : NULL;
    build.effort = CALIBRATION_FULL, build.workspace = workspace;
    compilation_plan(&build, options->emit_folder ? keep_text : NULL);
    inputs_protect(options->output);
    if (weights) inputs_protect(weights);
    if (header) inputs_protect(header);
    build_add_executable(&build, workspace, writer);
    for (const Compilation *each = &build; each && !options->synthetic; each = each->draft)
        add_matrices(each, writer, apart);
    for (const Compilation *each = &build; each; each = each->draft) checkpoint_refuse_changes(each->checkpoint);
    size_t size = image_writer_finish(writer) + (apart ? image_writer_finish(apart) : 0);
    if (header) write_header(arena, header);
    if (apart) image_writer_commit(apart);
    image_writer_commit(writer);
    announce(&build, size);
    compilation_end(&build);
}
