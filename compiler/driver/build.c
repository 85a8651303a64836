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

// --emit

static void keep(const Compilation *build, const char *name, const void *bytes, size_t size) {
    const char *folder = build->options->emit_folder;
    if (!folder) return;
    const char *path = arena_format(build->arena, "%s/%s", folder, name);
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
    keep_text(build, "cpu_kernels.c", first->cpu->source->text.chars);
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

static void write_source(Arena *arena, const char *name, const char *text) {
    write_whole_file(arena, workspace_path(arena, name), text, strlen(text));
}

static void add_cpu_objects(const ModelSource *source, Toolchain *toolchain, Jobs *jobs) {
    Arena *arena = toolchain->arena;
    for (int isa = 0; isa < ISA_COUNT; isa++) {
        if (source->left_out.instruction_sets[isa]) continue;
        toolchain_add(toolchain, instruction_set_name(isa), "cpu_kernels.c", instruction_set_flags(arena, isa), jobs);
    }
    toolchain_add(toolchain, "model", "model.c", (StringList){0}, jobs);
}

static void check_modules(Compilation *build, const CudaModule *modules) {
    Arena *arena = build->arena;
    for (const CudaModule *module = modules; module < modules + build->targets.gpus.count; module++) {
        const char *name = module->target.name;
        keep_text(build, arena_format(arena, "%s.log", name), module->log);
        if (!module->compiled) fatal("NVRTC failed for %s (--emit DIR keeps the source):\n%s", name, module->log);
        keep_text(build, arena_format(arena, "%s.ptx", name), module->ptx);
        if (module->cubin) keep(build, arena_format(arena, "%s.cubin", name), module->cubin, module->cubin_size);
    }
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

static void add_chat(const ChatSections *chat, ImageWriter *writer) {
    add_section(writer, SECTION_CHAT, chat->settings, strlen(chat->settings));
    if (chat->template.bytes) add_section(writer, SECTION_CHAT_TEMPLATE, chat->template.bytes, chat->template.size);
    if (chat->tool_template.bytes)
        add_section(writer, SECTION_CHAT_TOOL_TEMPLATE, chat->tool_template.bytes, chat->tool_template.size);
}

// The targets' PTX differs little, so the first is the others' dictionary.
static void add_modules(const Compilation *build, ImageWriter *writer, const CudaModule *modules) {
    PlainSection first_ptx = {0};
    for (const CudaModule *module = modules; module < modules + build->targets.gpus.count; module++) {
        const char *name = module->target.name;
        PlainSection ptx = {arena_format(build->arena, "%s.ptx", name), module->ptx, module->ptx_size};
        PlainSection cubin = {arena_format(build->arena, "%s.cubin", name), module->cubin, module->cubin_size};
        image_writer_add_compressed(writer, ptx, first_ptx);
        if (module->cubin) image_writer_add_compressed(writer, cubin, (PlainSection){0});
        if (module == modules) first_ptx = ptx;
    }
}

static void write_image(const Compilation *build, ImageWriter *writer, const char *code_path,
                        const CudaModule *modules) {
    MappedFile code;
    Error error;
    if (!file_map(&code, code_path, &error)) fatal("%s", error.message);
    add_section(writer, SECTION_CODE, code.bytes, code.size);
    file_unmap(&code);
    if (modules) add_modules(build, writer, modules);
    const char *report = report_write(build->written, &build->source, modules);
    const char *sources = sources_write(build->arena, &build->source);
    image_writer_add_compressed(writer, (PlainSection){SECTION_REPORT, report, strlen(report)}, (PlainSection){0});
    image_writer_add_compressed(writer, (PlainSection){SECTION_SOURCES, sources, strlen(sources)}, (PlainSection){0});
    if (build->tokenizer) add_section(writer, SECTION_TOKENIZER, build->tokenizer, build->tokenizer_size);
    add_chat(&build->chat, writer);
    add_adapters(build, writer);
    image_writer_start_section(writer, SECTION_CONSTANTS);
    packing_write_constants(build->source.store, image_writer_add, writer);
}

void build_add_executable(Compilation *build, const char *workspace, ImageWriter *writer, const uint64_t *external) {
    const ModelSource *source = &build->source;
    const RankSource *first = source->ranks.items;
    const char *model_text = model_source_write(build->arena, source);
    keep_headers(build);
    keep_text(build, "model.c", model_text);
    keep_device_code(build);

    write_source(build->arena, "model.c", model_text);
    write_source(build->arena, "cpu_kernels.c", first->cpu->source->text.chars);
    Cache *cache = cache_open(build->arena);
    Toolchain *toolchain = toolchain_open(build->arena, workspace, cache);
    if (build->spec->uses_mpi) toolchain_add_mpi(toolchain);
    Jobs jobs = {0}; // NVRTC's take the longest
    const CudaModule *modules =
        first->cuda ? targets_add_modules(&build->targets, cache, first->cuda->source->text.chars, &jobs) : NULL;
    add_cpu_objects(source, toolchain, &jobs);
    jobs_run(build->arena, jobs);
    cache_trim(cache);
    if (modules) check_modules(build, modules);
    write_image(build, writer, toolchain_link(toolchain, build->options->library), modules);
    if (external) add_section(writer, SECTION_EXTERNAL, external, sizeof *external);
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

static void announce(const Compilation *build, size_t file_size) {
    const ModelPlan *facts = &build->source.facts;
    bool billions = facts->parameters >= 1000000000;
    note("wrote %s%s (%.1f MB): %s, %d layers, %.4g %s parameters, context %d, for %s%s", build->options->output,
         build->options->external_weights ? " and its " WEIGHTS_ENDING : "", file_size / 1e6, facts->family,
         facts->layers, facts->parameters / (billions ? 1e9 : 1e6), billions ? "B" : "M", facts->context,
         compilation_target_names(build), build->tokenizer ? "" : "; no tokenizer");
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
    compilation_plan(&build, options->emit_folder ? keep_text : NULL, &build);
    inputs_protect(options->output);
    if (weights) inputs_protect(weights);
    if (header) inputs_protect(header);
    MatrixChecksums checksums = {0};
    if (apart) checksums = matrix_section_write(apart, build.source.store, arena);
    build_add_executable(&build, workspace, writer, apart ? &checksums.whole : NULL);
    if (!apart && !options->synthetic) checksums = matrix_section_write(writer, build.source.store, arena);
    matrix_section_write_checksums(writer, &checksums);
    checkpoint_refuse_changes(build.checkpoint);
    size_t size = image_writer_finish(writer) + (apart ? image_writer_finish(apart) : 0);
    if (header) write_header(arena, header);
    if (apart) image_writer_commit(apart);
    image_writer_commit(writer);
    announce(&build, size);
    compilation_end(&build);
}
