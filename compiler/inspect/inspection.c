#include "compiler/inspect/inspection.h"

#include <elf.h>

#include "compiler/inspect/sources.h"

static bool ends_as_image(MappedFile file) {
    size_t length = strlen(IMAGE_MAGIC);
    return file.size >= length && memcmp(file.bytes + file.size - length, IMAGE_MAGIC, length) == 0;
}

static bool starts_as_executable(MappedFile file) {
    return file.size >= SELFMAG && memcmp(file.bytes, ELFMAG, SELFMAG) == 0;
}

static bool file_passes(const char *path, bool test(MappedFile)) {
    MappedFile file;
    bool passes = file_share(&file, path, NULL, &(Error){0}) && test(file);
    file_unmap(&file);
    return passes;
}

bool inspection_is_executable(const char *path) {
    return file_passes(path, starts_as_executable) || file_passes(path, ends_as_image);
}

static json_t *parse(const char *text, const char *path, const char *section) {
    json_error_t error;
    json_t *value = json_loads(text, 0, &error);
    if (!json_is_object(value)) fatal("%s is damaged: section '%s' is not a JSON object", path, section);
    return value;
}

// Followed by a zero byte. `size` may be NULL.
static const char *copy_section(Arena *arena, const Image *image, const char *path, const char *name, size_t *size) {
    size_t inflated_size;
    Error error;
    void *inflated = image_inflate(image, name, &inflated_size, &error);
    if (!inflated) fatal("%s: %s", path, error.message);
    const char *copy = arena_copy(arena, inflated, inflated_size);
    free(inflated);
    if (size) *size = inflated_size;
    return copy;
}

static void read_modules(Inspection *inspection, const Image *image, const char *path) {
    Arena *arena = inspection->arena;
    const json_t *gpu = json_item_with(json_object_get(inspection->report, "devices"), "name", "cuda");
    FOR_EACH_ITEM (target, json_object_get(gpu, "targets")) {
        const char *name = string_at(target, "name");
        CudaModule module = {.target.name = name};
        module.ptx = copy_section(arena, image, path, arena_format(arena, "%s.ptx", name), &module.ptx_size);
        if (json_is_true(json_object_get(target, "has_cubin")))
            module.cubin = copy_section(arena, image, path, arena_format(arena, "%s.cubin", name), &module.cubin_size);
        PUSH(arena, inspection->modules, module);
    }
}

Inspection inspection_read(Arena *arena, const char *path, bool of_draft) {
    if (!file_passes(path, ends_as_image))
        fatal("%s holds no model: ingot did not build it, or it was stripped or cut off", path);
    Image whole;
    Error error;
    if (!image_open(&whole, path, &error)) fatal("%s: %s", path, error.message);
    if (!image_find(&whole, SECTION_REPORT).bytes) fatal("%s holds no report; build it again with this ingot", path);
    Image image = of_draft ? image_part(whole, DRAFT_SECTIONS) : whole;
    if (!image_find(&image, SECTION_REPORT).bytes) fatal("%s has no draft model; it was built without --draft", path);
    Inspection inspection = {.arena = arena};
    inspection.report = parse(copy_section(arena, &image, path, SECTION_REPORT, NULL), path, SECTION_REPORT);
    double version = number_at(inspection.report, "version");
    if (version != REPORT_VERSION)
        fatal("%s has a report of version %g; this ingot reads version %d", path, version, REPORT_VERSION);
    inspection.sources = parse(copy_section(arena, &image, path, SECTION_SOURCES, NULL), path, SECTION_SOURCES);
    read_modules(&inspection, &image, path);
    image_close(&whole);
    return inspection;
}

// By way of the text that an executable would hold, so that numbers are rounded alike.
Inspection inspection_make(const Graph *written, const ModelSource *model, const CudaModule *modules) {
    Arena *arena = written->arena;
    Inspection inspection = {arena, parse(report_write(written, model, modules), model->facts.name, SECTION_REPORT),
                             .sources = parse(sources_write(arena, model), model->facts.name, SECTION_SOURCES)};
    for (int i = 0; i < model->targets.count; i++) PUSH(arena, inspection.modules, modules[i]);
    return inspection;
}

void inspection_close(Inspection *inspection) {
    json_decref(inspection->report);
    json_decref(inspection->sources);
}

// Selections

static void add_names(Arena *arena, StringList *names, const json_t *array) {
    FOR_EACH_ITEM (item, array) PUSH(arena, *names, string_at(item, "name"));
}

static Selection select_device(const Inspection *inspection, const char *name) {
    const json_t *devices = json_object_get(inspection->report, "devices");
    StringList known = {0};
    add_names(inspection->arena, &known, devices);
    FOR_EACH_ITEM (device, devices) {
        const json_t *targets = json_object_get(device, "targets");
        if (text_equal(string_at(device, "name"), name)) return (Selection){.device = device};
        if (json_item_with(targets, "name", name)) return (Selection){device, .target = name};
        add_names(inspection->arena, &known, targets);
    }
    fatal("this model has no kernels for '%s'; --device takes %s", name, text_join(inspection->arena, known, ", "));
}

static Selection select_kernel(const Inspection *inspection, const char *device_name, const char *kernel) {
    Selection selection = device_name ? select_device(inspection, device_name) : (Selection){0};
    if (!kernel) return selection;
    StringList known = {0};
    FOR_EACH_ITEM (device, json_object_get(inspection->report, "devices")) {
        if (selection.device && selection.device != device) continue;
        const json_t *kernels = json_object_get(device, "kernels");
        if (json_item_with(kernels, "name", kernel)) return (Selection){device, selection.target, .kernel = kernel};
        add_names(inspection->arena, &known, kernels);
    }
    fatal("there is no kernel '%s'%s", kernel, text_suggest(inspection->arena, kernel, known));
}

const json_t *inspection_schedule(const json_t *device, int rank) {
    const json_t *ranks = json_object_get(device, "ranks");
    json_int_t first = json_integer_value(json_object_get(json_array_get(ranks, rank), "described_by"));
    return first ? json_array_get(ranks, first) : device;
}

bool inspection_rank_launches(const json_t *device, int rank, const char *kernel) {
    const json_t *schedule = inspection_schedule(device, rank);
    FOR_EACH_ITEM (program, json_object_get(schedule, "programs"))
        if (json_item_with(json_object_get(program, "launches"), "kernel", kernel)) return true;
    return schedule == device && text_equal(kernel, SAMPLE_KERNEL);
}

Selection inspection_select(const Inspection *inspection, const char *device_name, const char *kernel, int rank) {
    const json_t *parallel = json_object_get(inspection->report, "parallel");
    int ranks = max_of(json_array_size(json_object_get(parallel, "ranks")), 1);
    if (rank >= ranks) fatal("there is no rank %d: the model has %d, numbered from 0", rank, ranks);
    Selection selection = select_kernel(inspection, device_name, kernel);
    selection.rank = max_of(rank, 0);
    if (!kernel || !parallel) return selection;
    for (int end = rank < 0 ? ranks : rank + 1; selection.rank < end; selection.rank++)
        if (inspection_rank_launches(selection.device, selection.rank, kernel)) return selection;
    fatal("the pipeline stage of rank %d has no kernel '%s'; leave out --rank to find one that has", selection.rank - 1,
          kernel);
}
