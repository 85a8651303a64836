#include "runtime/core/model.h"

#include "runtime/core/backend.h"

bool model_open(Model *model, const ModelPlan *plan, const char *path, Error *error) {
    *model = (Model){.plan = plan};
    if (!image_open(&model->image, path, error)) return false;
    Section tables;
    if (!image_find(&model->image, SECTION_TOKENIZER).bytes) return true;
    if (image_read(&model->image, SECTION_TOKENIZER, &tables, error))
        model->tokenizer = tokenizer_open(tables.bytes, tables.size, error);
    if (model->tokenizer) return true;
    model_close(model);
    return false;
}

static bool load_on(Model *model, const Backend *backend, const DevicePlan *plan, DeviceChoice choice, Error *error) {
    if (!backend->load(model, choice, error)) return false;
    model->backend = backend;
    model->device_plan = plan;
    return true;
}

static bool load_on_gpu(Model *model, DeviceChoice choice, Error *error) {
    const CudaPlan *cuda = model->plan->cuda;
    if (!cuda) return FAIL(error, "this executable was built with no GPU target");
    if (model->plan->precise && choice.kind == DEVICE_AUTO) return FAIL(error, "--precise holds only on the CPU");
    return load_on(model, cuda->backend, &cuda->device, choice, error);
}

bool model_load(Model *model, DeviceChoice choice, Error *error) {
    if (!model->plan->synthetic && image_find(&model->image, SECTION_MATRICES).size != model->plan->matrix_bytes)
        return FAIL(error, "this executable is damaged: its weights do not belong to its code");
    if (choice.kind == DEVICE_CUDA) return load_on_gpu(model, choice, error);
    if (choice.kind == DEVICE_AUTO && load_on_gpu(model, choice, &model->why_no_gpu)) return true;
    return load_on(model, &cpu_backend, &model->plan->cpu.device, choice, error);
}

void model_close(Model *model) {
    if (model->backend) model->backend->unload(model);
    if (model->tokenizer) tokenizer_close(model->tokenizer);
    image_close(&model->image);
    *model = (Model){0};
}

bool model_ends_at(const Model *model, const Adapter *adapter, int32_t token) {
    for (int i = 0; i < model->plan->end_token_count; i++)
        if (model->plan->end_tokens[i] == token) return true;
    const Tokenizer *tokenizer = model_tokenizer(model, adapter);
    return tokenizer && token == tokenizer_end_token(tokenizer);
}
