// `ingot inspect`: gets the report from an executable or makes it from a source, and shows it.
#include <signal.h>

#include "compiler/cli/commands.h"
#include "compiler/driver/compilation.h"
#include "compiler/inspect/inspection.h"
#include "compiler/link/inputs.h"
#include "runtime/base/numbers.h"
#include "runtime/base/staged_file.h"

typedef void Viewer(const Inspection *inspection, Selection selection);

// NULL if --show has no such value.
static Viewer *viewer_for(const char *show) {
    static const struct {
        const char *name;
        Viewer *view;
    } viewers[] = {{"source", view_source}, {"ptx", view_ptx}, {"cubin", view_cubin}, {"sass", view_sass}};
    for (size_t i = 0; show && i < COUNT_OF(viewers); i++)
        if (text_equal(viewers[i].name, show)) return viewers[i].view;
    return show ? NULL : view_text;
}

static bool wants_draft(const InspectOptions *inspect) {
    return inspect->model && text_equal(inspect->model, "draft");
}

const char *inspect_check_flags(Arena *arena, const BuildOptions *options, const InspectOptions *inspect) {
    if (inspect->model && !wants_draft(inspect) && !text_equal(inspect->model, "main"))
        return arena_format(arena, "--model takes main or draft, not '%s'", inspect->model);
    if (!viewer_for(inspect->show))
        return arena_format(arena, "--show takes source, ptx, cubin or sass, not '%s'", inspect->show);
    if ((inspect->json || inspect->html) && (inspect->show || inspect->kernel || inspect->device))
        return "--json and --html hold the whole report, so they take no --show, --kernel or --device";
    if (inspect->rank >= 0 && (inspect->json || inspect->html || inspect->show))
        return "--json, --html and --show are the same for all ranks, so they take no --rank";
    if (viewer_for(inspect->show) == view_cubin && inspect->kernel)
        return "a cubin holds all of a target's kernels, so --show cubin takes no --kernel";
    PrecisionFlags numbers = options->precision;
    bool shapes_a_build = numbers.quant || numbers.quant_head || numbers.calibrate || numbers.activations ||
                          numbers.kv_cache || options->gemm || options->tuning || options->adapters.count ||
                          options->batch || options->targets || options->cpu_isa || options->context ||
                          options->precise || !options->fuse || options->synthetic || options->library ||
                          options->parallel || options->mpi || options->draft || options->draft_quant;
    if (shapes_a_build && inspection_is_executable(options->source))
        return "an executable is already built, so it takes none of build's flags; --device chooses among its targets";
    return NULL;
}

static Inspection inspect_source(Arena *arena, const BuildOptions *options, bool of_draft) {
    Compilation compilation = compilation_start(arena, options);
    const Compilation *shown = of_draft ? compilation.draft : &compilation;
    if (!shown) fatal("%s has no draft model; --draft SOURCE gives it one", options->source);
    compilation_plan(&compilation, NULL);
    const ModelSource *model = &shown->source;
    const CudaModule *modules = model->ranks.items->cuda ? targets_compile(arena, &compilation.targets,
                                                                           model->ranks.items->cuda->source->text.chars)
                                                         : NULL;
    for (int i = 0; modules && i < model->targets.count; i++)
        if (!modules[i].compiled) fatal("NVRTC failed for %s:\n%s", modules[i].target.name, modules[i].log);
    Inspection inspection = inspection_make(shown->written, model, modules);
    compilation_end(&compilation);
    return inspection;
}

static void write_page(const Inspection *inspection, const char *path) {
    inputs_protect(path);
    signal(SIGXFSZ, SIG_IGN); // so that a write past the limit fails and is reported
    const char *page = view_page(inspection);
    StagedFile file;
    Error error;
    bool written = staged_file_open(&file, path, 0666, &error) &&
                   staged_file_write(&file, page, strlen(page), &error) && staged_file_commit(&file, &error);
    staged_file_discard(&file);
    if (!written) fatal("%s", error.message);
    note("wrote %s (%.1f MB)", path, strlen(page) / 1e6);
}

void command_inspect(Arena *arena, const BuildOptions *options, const InspectOptions *inspect) {
    bool is_built = inspection_is_executable(options->source);
    if (inspect->html) compilation_check_output(inspect->html);
    Inspection inspection = is_built ? inspection_read(arena, options->source, wants_draft(inspect))
                                     : inspect_source(arena, options, wants_draft(inspect));
    if (inspect->html) write_page(&inspection, inspect->html);
    if (inspect->json) puts(json_text(arena, inspection.report, JSON_COMPACT));
    if (!inspect->html && !inspect->json)
        viewer_for(inspect->show)(&inspection,
                                  inspection_select(&inspection, inspect->device, inspect->kernel, inspect->rank));
    inspection_close(&inspection);
}
