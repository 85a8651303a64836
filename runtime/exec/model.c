#include "runtime/exec/model.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"
#include "runtime/base/cores.h"
#include "runtime/exec/backend.h"

int device_choice_threads(DeviceChoice choice) {
    int cores = cores_available();
    return choice.threads ? min_of(choice.threads, cores) : cores;
}

bool device_choice_parse(DeviceChoice *choice, const char *name, Error *error) {
    choice->instruction_set = getenv("INGOT_ISA");
    if (choice->instruction_set && !*choice->instruction_set) choice->instruction_set = NULL;
    choice->kind = strcmp(name, "auto") == 0 ? DEVICE_AUTO : strcmp(name, "cpu") == 0 ? DEVICE_CPU : DEVICE_CUDA;
    if (choice->kind != DEVICE_CUDA || strcmp(name, "cuda") == 0) return true;
    const char *ordinal = strncmp(name, "cuda:", 5) == 0 ? name + 5 : "";
    size_t digits = strspn(ordinal, "0123456789");
    choice->ordinal = (int)strtol(ordinal, NULL, 10);
    return (digits && digits < 6 && !ordinal[digits]) ||
           FAIL(error, "--device takes auto, cpu, cuda or cuda:N, not '%s'", name);
}

static bool open_external(Model *model, const char *own_path, Error *error) {
    char path[PATH_MAX + sizeof WEIGHTS_ENDING];
    if (!realpath(own_path, path)) return FAIL(error, "cannot find this executable's folder, which has its weights");
    memcpy(path + strlen(path), WEIGHTS_ENDING, sizeof WEIGHTS_ENDING);
    if (!file_exists(path)) return FAIL(error, "this executable's weights belong in %s, which does not exist", path);
    MappedFile file;
    if (!file_share(&file, path, NULL, error)) return false;
    file_unmap(&file);
    return image_open(&model->external, path, error) || FAIL(error, "%s is cut off, or is no file of weights", path);
}

static const Image *image_with_matrices(const Model *model) {
    return model->external.file.size ? &model->external : &model->image;
}

static bool find_matrices(Model *model, Error *error) {
    model->matrices = image_find(image_with_matrices(model), SECTION_MATRICES);
    if (!model->external.file.size) return true;
    Section wanted;
    if (!image_read(&model->image, SECTION_EXTERNAL, &wanted, error)) return false;
    return (wanted.size == sizeof(uint64_t) && memcmp(wanted.bytes, &model->matrices.checksum, wanted.size) == 0) ||
           FAIL(error, "%s holds the weights of another build", model->external.path);
}

bool model_open(Model *model, const ModelPlan *plan, const char *path, Error *error) {
    *model = (Model){plan, .context = plan->context};
    if (!image_open(&model->image, path, error)) return false;
    if (image_verify(&model->image, SECTION_CODE, error) &&
        (!image_find(&model->image, SECTION_EXTERNAL).bytes || open_external(model, path, error)) &&
        find_matrices(model, error))
        return true;
    model_close(model);
    return false;
}

static bool load_on(Model *model, const Backend *backend, const DevicePlan *plan, DeviceChoice choice, Error *error) {
    if (!backend->load(model, choice, error)) return false;
    model->backend = backend;
    model->device_plan = plan;
    model->choice = choice;
    model->choice.kind = model_is_on_gpu(model) ? DEVICE_CUDA : DEVICE_CPU;
    return true;
}

static bool may_use_gpu(const ModelPlan *plan, bool is_asked_for, Error *error) {
    if (!plan->cuda) return FAIL(error, "this executable was built with no GPU target");
    return !plan->precise || is_asked_for || FAIL(error, "--precise holds only on the CPU");
}

bool model_find_gpu(const Model *model, Error *error) {
    return may_use_gpu(model->plan, false, error) && model->plan->cuda->backend->find(error);
}

static bool load_on_gpu(Model *model, DeviceChoice choice, Error *error) {
    const CudaPlan *cuda = model->plan->cuda;
    return may_use_gpu(model->plan, choice.kind == DEVICE_CUDA, error) &&
           load_on(model, cuda->backend, &cuda->device, choice, error);
}

// A GPU checks the matrices as it takes them. The CPU uses them where they are mapped.
static bool load_on_device(Model *model, DeviceChoice choice, Error *error) {
    if (choice.kind == DEVICE_CUDA) return load_on_gpu(model, choice, error);
    if (choice.kind == DEVICE_AUTO && load_on_gpu(model, choice, &model->why_no_gpu)) return true;
    return load_on(model, &cpu_backend, &model->plan->cpu.device, choice, error) &&
           weight_watch_check(model->watch, error);
}

static bool watch_matrices(Model *model, int threads, Error *error) {
    if (model->matrices.size != model->plan->matrix_bytes)
        return FAIL(error, "this executable is damaged: its weights do not belong to its code");
    model->watch = weight_watch_open(&model->image, image_with_matrices(model), threads, error);
    if (model->watch && model->plan->parallel) weight_watch_narrow(model->watch, model->plan);
    return model->watch != NULL;
}

typedef bool Loader(Model *model, DeviceChoice choice, Error *error);

static bool load_watched(Model *model, Loader *load, DeviceChoice choice, Error *error) {
    double start = clock_seconds();
    FileStamp stamp = {0};
    bool ok = (model->plan->synthetic || watch_matrices(model, device_choice_threads(choice), error)) &&
              weight_watch_begin(model->watch, &stamp, error) && load(model, choice, error) &&
              weight_watch_end(model->watch, stamp, error);
    model->load_seconds = clock_seconds() - start;
    return ok;
}

bool model_load(Model *model, DeviceChoice choice, Error *error) {
    const ParallelPlan *parallel = model->plan->parallel;
    return load_watched(model, parallel ? parallel->backend->load : load_on_device, choice, error);
}

bool model_load_rank(Model *model, DeviceChoice choice, Error *error) {
    return load_watched(model, load_on_device, choice, error);
}

void model_unload_draft(Model *model) {
    if (model->draft) model_unload(model->draft);
    free(model->draft);
    model->draft = NULL;
}

bool model_load_draft(Model *model, Error *error) {
    const ModelPlan *plan = model->plan->draft;
    if (!plan) return FAIL(error, "this executable was built without --draft");
    if (model->draft) return true;
    Model *draft = model->draft = malloc(sizeof *draft);
    if (!draft) return FAIL(error, "out of memory");
    *draft = (Model){plan, plan->context, image_part(model->image, DRAFT_SECTIONS),
                     image_part(model->external, DRAFT_SECTIONS), .owner = model};
    if (find_matrices(draft, error) && model_load(draft, model->choice, error)) return true;
    model->lacks_memory = draft->lacks_memory;
    model_unload_draft(model);
    return error_prefix(error, "cannot load the draft model"), false;
}

void model_unload(Model *model) {
    model_unload_draft(model);
    if (model->backend) model->backend->unload(model);
    weight_watch_close(model->watch);
    model->backend = NULL, model->device = NULL, model->device_plan = NULL, model->watch = NULL;
}

bool model_is_on_gpu(const Model *model) {
    return model->backend->free_bytes != NULL;
}

bool model_free_bytes(const Model *model, uint64_t *bytes, Error *error) {
    return model->backend->free_bytes(model, bytes, error);
}

void model_close(Model *model) {
    model_unload(model);
    image_close(&model->external);
    image_close(&model->image);
    *model = (Model){0};
}
