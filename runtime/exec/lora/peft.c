#include "runtime/exec/lora/peft.h"

#include <fnmatch.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/exec/lora/peft_options.h"
#include "templates/update.h"

#define KEY_PREFIX "base_model.model."

enum { MAX_SIZE = 1 << 24 }; // of a tensor's dimension, and of a token's id

// Tensors' names

static bool cut_ending(char *name, const char *ending) {
    size_t length = strlen(name), cut = strlen(ending);
    if (length <= cut || strcmp(name + length - cut, ending) != 0) return false;
    name[length - cut] = 0;
    return true;
}

// Takes a wrapper's part out of the middle of a name.
static bool cut_wrapper(char *name, const char *wrapper) {
    char *found = strstr(name, wrapper);
    if (found) memmove(found + 1, found + strlen(wrapper), strlen(found + strlen(wrapper)) + 1);
    return found != NULL;
}

// Turns a tensor's name into its module's.
static PeftRole classify(char *name, const Tensor *tensor) {
    static const struct {
        const char *ending;
        PeftRole role;
    } endings[] = {
        {".lora_A.weight", PEFT_A},
        {".lora_B.weight", PEFT_B},
        {".lora_B.bias", PEFT_B_BIAS},
        {".lora_embedding_A", PEFT_EMBEDDING_A},
        {".lora_embedding_B", PEFT_EMBEDDING_B},
        {".lora_magnitude_vector", PEFT_MAGNITUDE},
        {".lora_magnitude_vector.weight", PEFT_MAGNITUDE},
        {".token_adapter.trainable_tokens_delta", PEFT_TOKEN_ROWS},
    };
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (cut_ending(name, endings[i].ending)) return endings[i].role;
    cut_wrapper(name, ".token_adapter.");
    cut_wrapper(name, ".base_layer.");
    cut_wrapper(name, ".modules_to_save.");
    if (tensor->shape.rank == 2) cut_ending(name, ".weight");
    return PEFT_VALUES;
}

static const char *after(const char *start, const char *name) {
    return strncmp(name, start, strlen(start)) == 0 ? name + strlen(start) : name;
}

// transformers 4.52 moved the towers under "model.", and checkpoints and adapters are named in either way.
static bool is_for_tower(const char *name, const char *const *towers) {
    name = after("model.", after(KEY_PREFIX, name));
    while (*towers && fnmatch(after("model.", *towers), name, 0) != 0) towers++;
    return *towers != NULL;
}

const PeftModule *peft_find(const Peft *peft, const char *const *names) {
    for (; names && *names; names++)
        for (int i = 0; i < peft->module_count; i++)
            if (strcmp(peft->modules[i].name, *names) == 0) return &peft->modules[i];
    return NULL;
}

static bool check_values(const Tensor *tensor, Error *error) {
    if (!tensor->is_float)
        return FAIL(error, "tensor '%s' is %s; an adapter holds F32, F16 or BF16", tensor->name, tensor->type);
    for (int i = 0; i < tensor->shape.rank; i++)
        if (tensor->shape.sizes[i] > MAX_SIZE) return FAIL(error, "tensor '%s' is too large", tensor->name);
    float values[1024];
    for (size_t first = 0, all = tensor->size / dtype_bytes(tensor->dtype); first < all; first += COUNT_OF(values)) {
        int count = min_of(COUNT_OF(values), all - first);
        dtype_read_many(tensor->dtype, tensor->bytes + first * dtype_bytes(tensor->dtype), count, values);
        for (int i = 0; i < count; i++)
            if (!isfinite(values[i]))
                return FAIL(error, "tensor '%s' holds %g at [%zu]; the adapter is damaged", tensor->name, values[i],
                            first + i);
    }
    return true;
}

// An update of a parameter is saved under the parameter's module, within a wrapper for each later one that has an
// update too. Replaces `*name` with the parameter's own, less any ".weight".
static bool name_parameter(const Peft *peft, char **name, bool *is_parameter, Error *error) {
    char *module = strdup(*name), *whole = NULL;
    if (!module) return FAIL(error, "out of memory");
    int depth = 0;
    while (cut_ending(module, ".base_layer")) depth++;
    const char *parameter = peft_options_parameter(peft->config, module, depth);
    *is_parameter = parameter != NULL;
    bool ok = !parameter || asprintf(&whole, "%s.%s", module, parameter) >= 0;
    free(module);
    if (!ok) return FAIL(error, "out of memory");
    if (parameter) cut_ending(whole, ".weight"), free(*name), *name = whole;
    return true;
}

static bool add_tensor(Peft *peft, const Tensor *tensor, Error *error) {
    const char *last = strrchr(tensor->name, '.');
    if (strstr(tensor->name, ".original_module.") && (strcmp(last, ".weight") == 0 || strcmp(last, ".bias") == 0))
        return true;                                             // what modules_to_save was before training
    if (strstr(tensor->name, ".lora_velora_embed")) return true; // for the backward pass
    if (strncmp(tensor->name, KEY_PREFIX, strlen(KEY_PREFIX)) != 0)
        return FAIL(error, "nothing uses tensor '%s': PEFT's names start with '" KEY_PREFIX "'", tensor->name);
    if (!check_values(tensor, error)) return false;
    char *name = strdup(tensor->name + strlen(KEY_PREFIX));
    if (!name) return FAIL(error, "out of memory");
    PeftRole role = classify(name, tensor);
    bool is_parameter = false;
    if (role <= PEFT_B && !name_parameter(peft, &name, &is_parameter, error)) return free(name), false;
    PeftModule *module = (PeftModule *)peft_find(peft, (const char *const[]){name, NULL});
    if (module) free(name);
    else *(module = &peft->modules[peft->module_count++]) = (PeftModule){name, .first = tensor};
    module->is_parameter |= is_parameter;

    const Tensor *duplicate = module->tensors[role];
    if (duplicate && (duplicate->dtype != tensor->dtype || duplicate->size != tensor->size ||
                      memcmp(duplicate->bytes, tensor->bytes, duplicate->size) != 0))
        return FAIL(error, "tensors '%s' and '%s' stand for the same values, but differ", duplicate->name,
                    tensor->name);
    module->tensors[role] = tensor;
    return true;
}

// Modules

static bool require_partner(const Tensor *present, const Tensor *partner, const char *what, Error *error) {
    return !present || partner ||
           FAIL(error, "nothing uses tensor '%s', since its module has no %s", present->name, what);
}

// A tensor is there exactly if its option is on.
static bool check_switch(const Peft *peft, const PeftModule *module, PeftRole role, const char *option, Error *error) {
    bool on = json_is_true(json_object_get(peft->config, option));
    const Tensor *tensor = module->tensors[role];
    if (tensor && !on) return FAIL(error, "nothing uses tensor '%s', since '%s' is off", tensor->name, option);
    return tensor || !on || FAIL(error, "'%s' is on, but '%s' has no tensor for it", option, module->name);
}

// `to` is [rows][columns] of the tensor or, if `transposed`, of its transpose.
static float *widen(const Tensor *tensor, bool transposed, float scale) {
    int64_t rows = tensor->shape.sizes[0], columns = tensor->shape.sizes[1];
    float *values = calloc(max_of(rows * columns, 1), sizeof *values);
    if (values && !transposed) dtype_read_many(tensor->dtype, tensor->bytes, rows * columns, values);
    for (int64_t i = 0; values && transposed && i < rows * columns; i++)
        values[i % columns * rows + i / columns] = dtype_read(tensor->dtype, tensor->bytes, i);
    for (int64_t i = 0; values && scale != 1 && i < rows * columns; i++) values[i] *= scale;
    return values;
}

// ensure_weight_tying gives the update of an embedding to its head, or the reverse, whichever the targets name.
static bool is_tied_to_a_target(const Peft *peft, const PeftModule *module) {
    PeftRole own = module->tensors[PEFT_A] ? PEFT_B : PEFT_EMBEDDING_A,
             theirs = own == PEFT_B ? PEFT_EMBEDDING_A : PEFT_B;
    for (const PeftModule *other = peft->modules; other < peft->modules + peft->module_count; other++)
        if (other->tensors[theirs] && other->tensors[theirs]->size == module->tensors[own]->size) return true;
    return false;
}

// Patterns see a parameter's whole name.
static bool read_rank(const Peft *peft, PeftModule *module, Error *error) {
    const char *parameter = module->is_parameter ? peft_options_parameter(peft->config, module->name, 0) : NULL;
    char *name;
    if (asprintf(&name, "%s%s", module->name, parameter ? ".weight" : "") < 0) return FAIL(error, "out of memory");
    bool ok = peft_options_rank(peft->config, name, &module->rank, &module->scale, error);
    free(name);
    return ok;
}

static bool read_low_rank(const Peft *peft, PeftModule *module, Error *error) {
    const Tensor *const *tensors = module->tensors;
    bool embeds = tensors[PEFT_EMBEDDING_A] || tensors[PEFT_EMBEDDING_B];
    const Tensor *a = tensors[embeds ? PEFT_EMBEDDING_A : PEFT_A], *b = tensors[embeds ? PEFT_EMBEDDING_B : PEFT_B];
    if (embeds && (tensors[PEFT_A] || tensors[PEFT_B] || tensors[PEFT_B_BIAS]))
        return FAIL(error, "'%s' has tensors for both a linear layer and an embedding", module->name);
    if (!require_partner(a, b, "B", error) || !require_partner(b, a, "A", error) ||
        !require_partner(tensors[PEFT_B_BIAS], a, "A and B", error) ||
        !require_partner(tensors[PEFT_MAGNITUDE], a, "A and B", error))
        return false;
    if (!a) return true;

    const char *exclusion = NULL;
    if ((!module->is_parameter && !peft_options_exclusion(peft->config, module->name, &exclusion, error)) ||
        !read_rank(peft, module, error) || !check_switch(peft, module, PEFT_MAGNITUDE, "use_dora", error) ||
        (!embeds && !check_switch(peft, module, PEFT_B_BIAS, "lora_bias", error)))
        return false;
    if (exclusion && !(peft->ties && is_tied_to_a_target(peft, module)))
        return FAIL(error, "nothing uses tensor '%s', since '%s' leaves its module out", a->name, exclusion);
    if (module->rank < 1 || module->rank > MAX_LORA_RANK)
        return FAIL(error, "'%s' has rank %d; ingot takes ranks from 1 to %d", module->name, module->rank,
                    MAX_LORA_RANK);
    if (a->shape.rank > 2)
        return FAIL(error, "tensor '%s' is %s, as for a convolution, and ingot has no LoRA on those", a->name,
                    shape_describe(a->shape).text);
    for (int side = 0; side < 2; side++) {
        const Tensor *tensor = side ? b : a;
        int64_t ranks = tensor->shape.sizes[side];
        if (tensor->shape.rank != 2 || (module->is_parameter ? ranks % module->rank : ranks != module->rank))
            return FAIL(error, "tensor '%s' is %s, but 'r' and 'rank_pattern' give its module rank %d", tensor->name,
                        shape_describe(tensor->shape).text, module->rank);
    }
    module->rows = (int)(embeds ? a->shape.sizes[1] : b->shape.sizes[0]);
    module->columns = (int)(embeds ? b->shape.sizes[0] : a->shape.sizes[1]);
    module->up = widen(embeds ? a : b, embeds, module->scale);
    module->down = widen(embeds ? b : a, embeds, 1);
    if (!module->up || !module->down) return FAIL(error, "out of memory");
    for (size_t i = 0; i < (size_t)module->rows * b->shape.sizes[1]; i++)
        if (!isfinite(module->up[i]))
            return FAIL(error,
                        "the update of '%s' is too large for float32 at the scale that 'lora_alpha' and "
                        "'alpha_pattern' give it",
                        module->name);
    return true;
}

static bool read_tokens(const Peft *peft, PeftModule *module, Error *error) {
    const Tensor *rows = module->tensors[PEFT_TOKEN_ROWS];
    if (!rows) return true;
    const json_t *ids = peft_options_tokens(peft->config, module->name);
    if (rows->shape.rank != 2 || (size_t)rows->shape.sizes[0] != json_array_size(ids))
        return FAIL(error, "tensor '%s' is %s, but 'trainable_token_indices' lists %zu tokens for it", rows->name,
                    shape_describe(rows->shape).text, json_array_size(ids));
    for (size_t i = 0; i < json_array_size(ids); i++)
        module->token_limit =
            max_of(module->token_limit, min_of(json_number_value(json_array_get(ids, i)), MAX_SIZE) + 1);
    if (module->token_limit > MAX_SIZE) return FAIL(error, "'trainable_token_indices' has an id beyond any vocabulary");
    module->token_places = malloc(max_of(module->token_limit, 1) * sizeof(int));
    if (!module->token_places) return FAIL(error, "out of memory");
    memset(module->token_places, -1, module->token_limit * sizeof(int));
    for (size_t i = 0; i < json_array_size(ids); i++) {
        int id = (int)json_number_value(json_array_get(ids, i));
        if (module->token_places[id] >= 0) return FAIL(error, "'trainable_token_indices' lists token %d twice", id);
        module->token_places[id] = (int)i;
    }
    return true;
}

// PEFT would fail to load an adapter that lacks these.
static bool check_promises(const Peft *peft, Error *error) {
    bool has_tokens = false;
    for (int i = 0; i < peft->module_count; i++) has_tokens |= peft->modules[i].tensors[PEFT_TOKEN_ROWS] != NULL;
    const json_t *tokens = json_object_get(peft->config, "trainable_token_indices");
    if (!has_tokens && (json_array_size(tokens) || json_object_size(tokens)))
        return FAIL(error, "'trainable_token_indices' is set, but there is no tensor for those tokens");
    return peft->module_count || FAIL(error, PEFT_TENSORS " has no tensors%s",
                                      peft->tower_tensors ? " for the text model, only for its towers" : "");
}

// Files

static bool read_modules(Peft *peft, const char *const *towers, Error *error) {
    peft->ties = json_is_true(json_object_get(peft->config, "ensure_weight_tying"));
    peft->modules = calloc(peft->file.count + 1, sizeof *peft->modules);
    peft->module_count = 0;
    if (!peft->modules) return FAIL(error, "out of memory");
    for (size_t i = 0; i < peft->file.count; i++)
        if (is_for_tower(peft->file.tensors[i].name, towers)) peft->tower_tensors++;
        else if (!add_tensor(peft, &peft->file.tensors[i], error)) return false;
    for (PeftModule *module = peft->modules; module < peft->modules + peft->module_count; module++) {
        module->is_copy = peft_options_saves(peft->config, module->name, false);
        if (!read_low_rank(peft, module, error) || !read_tokens(peft, module, error)) return false;
    }
    return check_promises(peft, error);
}

static bool check_config(const Peft *peft, Error *error) {
    if (!peft->config) return false;
    return peft_options_check(peft->config, error) || (error_prefix(error, PEFT_CONFIG), false);
}

bool peft_open(Peft *peft, const char *folder, const char *const *towers, Error *error) {
    *peft = (Peft){0};
    char path[PATH_MAX];
    if (!file_is_folder(folder))
        return FAIL(error, "%s is not a folder; an adapter is the folder that holds " PEFT_CONFIG, folder);
    snprintf(path, sizeof path, "%s/" PEFT_CONFIG, folder);
    peft->config = json_parse_file(path, error);
    if (!check_config(peft, error)) return false;
    snprintf(path, sizeof path, "%s/adapter_model.bin", folder);
    bool pickled = file_exists(path);
    snprintf(path, sizeof path, "%s/" PEFT_TENSORS, folder);
    if (pickled && !file_exists(path))
        return FAIL(error,
                    "adapter_model.bin is a pickle, which can run code and which ingot does not read; save the adapter "
                    "with safe_serialization=True, as " PEFT_TENSORS);
    return safetensors_read(&peft->file, path, error) && read_modules(peft, towers, error);
}

bool peft_parse(Peft *peft, MappedFile config, MappedFile tensors, const char *const *towers, Error *error) {
    *peft = (Peft){.config = json_parse((const char *)config.bytes, config.size, PEFT_CONFIG, error)};
    return check_config(peft, error) && safetensors_parse(&peft->file, tensors, error) &&
           read_modules(peft, towers, error);
}

void peft_close(Peft *peft) {
    for (int i = 0; i < peft->module_count; i++) {
        free(peft->modules[i].name);
        free(peft->modules[i].up);
        free(peft->modules[i].down);
        free(peft->modules[i].token_places);
    }
    free(peft->modules);
    safetensors_close(&peft->file);
    json_decref(peft->config);
    *peft = (Peft){0};
}
