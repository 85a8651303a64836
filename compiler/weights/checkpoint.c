#include "compiler/weights/checkpoint.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "compiler/base/text.h"
#include "compiler/gguf/split.h"
#include "compiler/weights/gguf_blocks.h"
#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "templates/random.h"

static const char *in_folder(const Checkpoint *checkpoint, const char *name) {
    return arena_format(checkpoint->arena, "%s/%s", checkpoint->folder, name);
}

json_t *checkpoint_read_object(const char *path) {
    Error error;
    json_t *object = json_parse_file(path, &error);
    if (!object) fatal("%s", error.message);
    if (!json_is_object(object)) fatal("%s must hold a JSON object", path);
    return object;
}

// The names in a folder that have an ending, in no order.
static StringList names_ending(Arena *arena, const char *path, const char *ending) {
    StringList names = {0};
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        if (text_ends_with(entry->d_name, ending)) PUSH(arena, names, arena_format(arena, "%s", entry->d_name));
    if (folder) closedir(folder);
    return names;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// A folder may hold several formats of a model, and several models.
static void refuse_folder_of_gguf(Arena *arena, const char *folder) {
    enum { MOST_SHOWN = 8 };
    StringList found = names_ending(arena, folder, ".gguf"), paths = {0};
    if (!found.count) return;
    qsort((void *)found.items, found.count, sizeof *found.items, compare_texts);
    FOR_EACH (name, found) {
        if (paths.count < MOST_SHOWN && (!paths.count || !gguf_split_of(name).index))
            PUSH(arena, paths, arena_format(arena, "%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name));
    }
    fatal("%s holds GGUF files and no safetensors checkpoint; name %s %s", folder,
          paths.count > 1 ? "one of them, such as" : "the file,", text_join(arena, paths, " or "));
}

static void list_gguf_tensors(Checkpoint *checkpoint);

Checkpoint *checkpoint_open(Arena *arena, const Spec *spec, const char *path, bool synthetic) {
    Checkpoint *checkpoint = NEW(arena, Checkpoint, arena, spec, .config_path = path, .synthetic = synthetic);
    if (file_exists(path) && !file_is_folder(path) && gguf_is_at(path)) {
        checkpoint_open_gguf(checkpoint);
        list_gguf_tensors(checkpoint);
        return checkpoint;
    }
    if (!file_exists(arena_format(arena, "%s/config.json", path))) refuse_folder_of_gguf(arena, path);
    if (file_is_folder(path)) {
        checkpoint->folder = path;
        checkpoint->config_path = in_folder(checkpoint, "config.json");
    } else if (!file_exists(path)) {
        fatal_at(spec->checkpoint_location, "there is no checkpoint at %s", path);
    } else if (!synthetic) {
        fatal_at(spec->checkpoint_location, "%s is not a checkpoint folder; a config alone needs --synthetic-weights",
                 path);
    }
    checkpoint->config = checkpoint_read_object(checkpoint->config_path);
    return checkpoint;
}

// transformers reads these from the configuration of a whole multimodal model, and the rest from its text model's.
static bool is_about_whole_model(const char *key) {
    return fnmatch("@(architectures|model_type|tie_word_embeddings|quantization_config|*_token_id)", key,
                   FNM_EXTMATCH) == 0;
}

void checkpoint_lift_section(Checkpoint *checkpoint, const char *key) {
    json_t *config = checkpoint->config, *section = json_object_get(config, key), *value;
    if (!section || json_is_null(section)) return;
    if (!json_is_object(section)) fatal("%s: '%s' must be a mapping", checkpoint->config_path, key);
    checkpoint->section_config = json_incref(section);
    json_object_del(config, key);
    const char *name;
    json_object_foreach (section, name, value) {
        const json_t *outer = json_object_get(config, name);
        if (!outer || json_is_null(outer) || !is_about_whole_model(name)) json_object_set(config, name, value);
    }
}

void checkpoint_close(Checkpoint *checkpoint) {
    FOR_EACH (file, checkpoint->files) safetensors_close(&file);
    json_decref(checkpoint->config);
    json_decref(checkpoint->stored_config);
    json_decref(checkpoint->section_config);
    json_decref(checkpoint->side_config.object);
    json_decref(checkpoint->metadata);
    json_decref(checkpoint->gguf_keys);
    if (checkpoint->gguf) gguf_close(checkpoint->gguf);
}

void checkpoint_mark_read(Checkpoint *checkpoint, const char *key) {
    text_add_once(checkpoint->arena, &checkpoint->settings_read, key);
}

const json_t *checkpoint_setting(Checkpoint *checkpoint, const char *key) {
    checkpoint_mark_read(checkpoint, key);
    return json_object_get(checkpoint->config, key);
}

const char *checkpoint_model_type(const Checkpoint *checkpoint) {
    const char *type = json_string_value(json_object_get(checkpoint->config, "model_type"));
    return type ? arena_format(checkpoint->arena, "%s", type) : "";
}

// Files

static Safetensors open_file(Checkpoint *checkpoint, const char *name) {
    Safetensors file;
    Error error;
    if (!safetensors_open(&file, in_folder(checkpoint, name), &error)) fatal("%s", error.message);
    PUSH(checkpoint->arena, checkpoint->files, file);
    return file;
}

static void map_file(Checkpoint *checkpoint, const char *name) {
    Safetensors file = open_file(checkpoint, name);
    for (size_t i = 0; i < file.count; i++) PUSH(checkpoint->arena, checkpoint->tensors, {.tensor = &file.tensors[i]});
}

static void list_absent_tensors(Checkpoint *checkpoint, json_t *weight_map, StringList mapped) {
    Arena *arena = checkpoint->arena;
    const char *tensor;
    json_t *shard;
    json_object_foreach (weight_map, tensor, shard) {
        if (text_is_among(json_string_value(shard), mapped)) continue;
        PUSH(arena, checkpoint->tensors,
             {NEW(arena, Tensor, .name = arena_format(arena, "%s", tensor)),
              .absent_shard = arena_format(arena, "%s", json_string_value(shard))});
    }
}

static void map_shards(Checkpoint *checkpoint, const char *index_path) {
    json_t *index = checkpoint_read_object(index_path), *weight_map = json_object_get(index, "weight_map"), *shard;
    if (!json_object_size(weight_map)) fatal("%s has no weight_map", index_path);
    StringList shards = {0};
    const char *tensor;
    json_object_foreach (weight_map, tensor, shard) {
        const char *name = json_string_value(shard);
        if (!name || *name == '/' || text_starts_with(name, "../") || strstr(name, "/../"))
            fatal("%s: the file for '%s' must be a name inside the checkpoint's folder", index_path, tensor);
        if (text_is_among(name, shards)) continue;
        if (!spec_ignores(checkpoint->spec, tensor) || file_exists(in_folder(checkpoint, name)))
            PUSH(checkpoint->arena, shards, name);
    }
    FOR_EACH (name, shards) map_file(checkpoint, name);
    list_absent_tensors(checkpoint, weight_map, shards);
    json_decref(index);
}

// The first file that a pattern matches, other than the state that a trainer saves. NULL if there is none.
static const char *find_weights_file(const Checkpoint *checkpoint, const char *pattern) {
    const char *first = NULL;
    StringList names = names_ending(checkpoint->arena, checkpoint->folder, "");
    FOR_EACH (name, names) {
        bool is_state = fnmatch("@(optimizer|scheduler|scaler|rng_state|training_args)*", name, FNM_EXTMATCH) == 0;
        if (!is_state && fnmatch(pattern, name, FNM_EXTMATCH) == 0 && (!first || strcmp(name, first) < 0)) first = name;
    }
    return first ? in_folder(checkpoint, first) : NULL;
}

static _Noreturn void refuse_without_safetensors(const Checkpoint *checkpoint) {
    refuse_folder_of_gguf(checkpoint->arena, checkpoint->folder);
    const char *usual = find_weights_file(checkpoint, "pytorch_model*.bin");
    const char *pickle = usual ? usual : find_weights_file(checkpoint, "*.@(bin|pt|pth|ckpt)");
    if (!pickle) fatal("%s has neither model.safetensors nor model.safetensors.index.json", checkpoint->folder);
    fatal("%s is a PyTorch pickle, and ingot reads only safetensors; to convert it, %s", pickle,
          usual ? "load the folder with transformers' AutoModelForCausalLM.from_pretrained and "
                  "AutoTokenizer.from_pretrained, call save_pretrained(FOLDER) on both, and build that folder"
                : "give its tensors transformers' names and write them to model.safetensors with "
                  "safetensors.torch.save_file");
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const StoredTensor *)a)->tensor->name, ((const StoredTensor *)b)->tensor->name);
}

static void list_gguf_tensors(Checkpoint *checkpoint) {
    const Gguf *gguf = checkpoint->gguf;
    if (!gguf->count) fatal("%s has no tensors", checkpoint->config_path);
    for (size_t i = 0; i < gguf->count; i++)
        PUSH(checkpoint->arena, checkpoint->tensors, {.tensor = &gguf->tensors[i]});
    qsort(checkpoint->tensors.items, gguf->count, sizeof(StoredTensor), compare_names);
}

void checkpoint_map_tensors(Checkpoint *checkpoint) {
    if (checkpoint->synthetic || checkpoint->gguf) return;
    const char *index = in_folder(checkpoint, "model.safetensors.index.json");
    StringList files = names_ending(checkpoint->arena, checkpoint->folder, ".safetensors");
    bool freely_named = files.count == 1 && file_exists(in_folder(checkpoint, "quantize_config.json")); // by AutoGPTQ
    if (file_exists(in_folder(checkpoint, "model.safetensors"))) map_file(checkpoint, "model.safetensors");
    else if (file_exists(index)) map_shards(checkpoint, index);
    else if (freely_named) map_file(checkpoint, files.items[0]);
    else refuse_without_safetensors(checkpoint);

    StoredTensor *tensors = checkpoint->tensors.items;
    if (!tensors) fatal("the checkpoint in %s has no tensors", checkpoint->folder);
    qsort(tensors, checkpoint->tensors.count, sizeof *tensors, compare_names);
    for (int i = 1; i < checkpoint->tensors.count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            fatal("two shards in %s hold tensor '%s'", checkpoint->folder, tensors[i].tensor->name);
}

uint64_t checkpoint_bytes(const Checkpoint *checkpoint) {
    uint64_t bytes = 0;
    FOR_EACH (shard, checkpoint->files) bytes += shard.file.size;
    for (int i = 0; checkpoint->gguf && i < checkpoint->gguf->part_count; i++)
        bytes += checkpoint->gguf->parts[i].file.size;
    return bytes;
}

void checkpoint_release(const Tensor *tensor) {
    size_t into_page = (uintptr_t)tensor->bytes % sysconf(_SC_PAGESIZE);
    madvise((void *)(tensor->bytes - into_page), into_page + tensor->size, MADV_DONTNEED);
}

// Tensors

const char *shape_text(Arena *arena, Shape shape) {
    return arena_format(arena, "%s", shape_describe(shape).text);
}

static StoredTensor *find_exactly(const Checkpoint *checkpoint, const char *name) {
    StoredTensor key = {.tensor = &(Tensor){.name = name}};
    return bsearch(&key, checkpoint->tensors.items, checkpoint->tensors.count, sizeof key, compare_names);
}

const TensorView *checkpoint_stored(const Checkpoint *checkpoint, const char *name) {
    const StoredTensor *stored = find_exactly(checkpoint, name);
    return stored ? view_stored(checkpoint->arena, stored->tensor) : view_missing(checkpoint->arena, name);
}

void checkpoint_use(Checkpoint *checkpoint, const TensorView *view) {
    if (!view || view->kind == VIEW_MISSING) return;
    FOR_EACH (source, view->sources) find_exactly(checkpoint, source)->used = true;
}

// The elements of a small view as they are stored or, if they are rearranged or quantized, as floats.
static const Tensor *tensor_of_view(Arena *arena, Location location, const TensorView *view) {
    if (!view) return NULL;
    bool is_plain = !view->inputs.count && !gguf_blocks_can_read(view->tensor);
    return (is_plain ? view : view_computed(arena, view, view_floats(arena, location, view)))->tensor;
}

typedef struct Lookup {
    const Checkpoint *checkpoint;
    StoredTensor *found;
} Lookup;

static bool look_up(const char *name, void *context) {
    Lookup *lookup = context;
    return (lookup->found = find_exactly(lookup->checkpoint, name)) != NULL;
}

static StoredTensor *find_listed(const Checkpoint *checkpoint, const char *name) {
    Lookup lookup = {checkpoint, NULL};
    spec_visit_spellings(checkpoint->spec, name, look_up, &lookup);
    return lookup.found;
}

static void add_shard(Checkpoint *checkpoint, const StoredTensor *wanted) {
    checkpoint->fetch_shard(checkpoint, wanted->tensor->name);
    Safetensors file = open_file(checkpoint, wanted->absent_shard);
    for (size_t i = 0; i < file.count; i++) {
        StoredTensor *listed = find_exactly(checkpoint, file.tensors[i].name);
        if (listed && listed->absent_shard) listed->tensor = &file.tensors[i], listed->absent_shard = NULL;
    }
}

static StoredTensor *find_spelled(Checkpoint *checkpoint, const char *name) {
    StoredTensor *stored = find_listed(checkpoint, name);
    if (stored && stored->absent_shard && checkpoint->fetch_shard) add_shard(checkpoint, stored);
    return stored && !stored->absent_shard ? stored : NULL;
}

bool checkpoint_same_values(const Tensor *a, const Tensor *b) {
    bool same = a->dtype == b->dtype && a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
    checkpoint_release(a);
    checkpoint_release(b);
    return same;
}

// The first copy of a tensor that `modules` share, which is named `rest` in each. The other copies count as used.
static StoredTensor *find_shared(Checkpoint *checkpoint, StringList modules, const char *rest) {
    StoredTensor *first = NULL;
    FOR_EACH (module, modules) {
        StoredTensor *copy = find_spelled(checkpoint, arena_format(checkpoint->arena, "%s%s", module, rest));
        if (!first) first = copy;
        if (!copy || copy == first || copy->used) continue;
        if (!checkpoint_same_values(first->tensor, copy->tensor))
            fatal("tensors '%s' and '%s' differ, but the model has one weight for both", first->tensor->name,
                  copy->tensor->name);
        copy->used = true;
    }
    return first;
}

// The modules that share a tensor, and its name within them. NULL if it is not shared.
static const StringList *sharers_of(const Checkpoint *checkpoint, const char *name, const char **rest) {
    FOR_EACH (modules, checkpoint->shared)
        FOR_EACH (module, modules)
            if (text_starts_with(name, module) && name[strlen(module)] == '.')
                return *rest = name + strlen(module), &checkpoint->shared.items[modules_index];
    return NULL;
}

static StoredTensor *find(Checkpoint *checkpoint, const char *name) {
    const char *rest;
    const StringList *modules = sharers_of(checkpoint, name, &rest);
    return modules ? find_shared(checkpoint, *modules, rest) : find_spelled(checkpoint, name);
}

const char *checkpoint_first_name(const Checkpoint *checkpoint, const char *name) {
    const char *rest;
    const StringList *modules = sharers_of(checkpoint, name, &rest);
    return modules ? arena_format(checkpoint->arena, "%s%s", modules->items[0], rest) : name;
}

StringList checkpoint_other_names(const Checkpoint *checkpoint, const char *name) {
    const char *rest;
    const StringList *modules = sharers_of(checkpoint, name, &rest);
    StringList names = {0};
    for (int i = 0; modules && i < modules->count; i++) {
        const char *other = arena_format(checkpoint->arena, "%s%s", modules->items[i], rest);
        if (!text_equal(other, name)) PUSH(checkpoint->arena, names, other);
    }
    return names;
}

void checkpoint_share(Checkpoint *checkpoint, StringList modules) {
    PUSH(checkpoint->arena, checkpoint->shared, modules);
}

static void announce(const Checkpoint *checkpoint, Mismatch mismatch) {
    if (checkpoint->on_mismatch && !checkpoint->gguf)
        checkpoint->on_mismatch(checkpoint, mismatch, checkpoint->mismatch_context);
}

const Tensor *checkpoint_peek(Checkpoint *checkpoint, const char *name) {
    if (checkpoint->gguf) {
        const TensorView *view = checkpoint_find_view(checkpoint, name);
        return view ? view->tensor : NULL;
    }
    const StoredTensor *stored = checkpoint->synthetic ? NULL : find(checkpoint, name);
    return stored ? stored->tensor : NULL;
}

const Tensor *checkpoint_take(Checkpoint *checkpoint, const char *name) {
    if (checkpoint->gguf && !checkpoint->synthetic) {
        const TensorView *view = checkpoint_find_view(checkpoint, name);
        checkpoint_use(checkpoint, view);
        return tensor_of_view(checkpoint->arena, (Location){0}, view);
    }
    StoredTensor *stored = checkpoint->synthetic ? NULL : find(checkpoint, name);
    if (stored) stored->used = true;
    return stored ? stored->tensor : NULL;
}

const Tensor *checkpoint_slice(Arena *arena, const Tensor *stack, int index) {
    Tensor *slice = arena_copy(arena, stack, sizeof *stack);
    slice->name = arena_format(arena, "%s[%d]", stack->name, index);
    slice->size = stack->size / stack->shape.sizes[0];
    slice->bytes += index * slice->size;
    memmove(slice->shape.sizes, slice->shape.sizes + 1, --slice->shape.rank * sizeof *slice->shape.sizes);
    return slice;
}

// How many tensors sort before `name`.
static int count_before(const Checkpoint *checkpoint, const char *name) {
    int low = 0, high = checkpoint->tensors.count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (strcmp(checkpoint->tensors.items[middle].tensor->name, name) < 0) low = middle + 1;
        else high = middle;
    }
    return low;
}

void checkpoint_skip_module(Checkpoint *checkpoint, const char *module) {
    Arena *arena = checkpoint->arena;
    StringList starts = spec_spellings_of(arena, checkpoint->spec, arena_format(arena, "%s.", module));
    StoredTensor *tensors = checkpoint->tensors.items;
    FOR_EACH (start, starts)
        for (int i = count_before(checkpoint, start);
             i < checkpoint->tensors.count && text_starts_with(tensors[i].tensor->name, start); i++)
            tensors[i].used = true;
    if (!checkpoint->gguf) return;
    checkpoint_use(checkpoint, checkpoint_find_view(checkpoint, arena_format(arena, "%s.weight", module)));
    checkpoint_use(checkpoint, checkpoint_find_view(checkpoint, arena_format(arena, "%s.bias", module)));
}

void checkpoint_take_if_zero(Checkpoint *checkpoint, const char *name) {
    const Tensor *tensor = checkpoint_peek(checkpoint, name);
    for (size_t i = 0; tensor && i < tensor->size / (tensor->is_float ? dtype_bytes(tensor->dtype) : 1); i++)
        if (tensor->is_float ? dtype_read(tensor->dtype, tensor->bytes, i) != 0 : tensor->bytes[i] != 0) return;
    checkpoint_take(checkpoint, name);
}

const Tensor *checkpoint_take_shaped(Checkpoint *checkpoint, Location location, const char *name, Shape shape) {
    Arena *arena = checkpoint->arena;
    if (checkpoint->gguf && !checkpoint->synthetic)
        return tensor_of_view(arena, location, checkpoint_take_view(checkpoint, location, name, shape));
    const Tensor *tensor = checkpoint_take(checkpoint, name);
    if (!tensor) return NULL;
    const char *wanted = shape_text(arena, shape), *held = shape_text(arena, tensor->shape);
    if (!text_equal(wanted, held)) {
        announce(checkpoint, (Mismatch){tensor->name, wanted, held, location});
        fatal_at(location, "tensor '%s' should be %s; the checkpoint has %s", tensor->name, wanted, held);
    }
    return tensor;
}

const Tensor *checkpoint_take_floats(Checkpoint *checkpoint, Location location, const char *name, Shape shape) {
    const Tensor *tensor = checkpoint_take_shaped(checkpoint, location, name, shape);
    if (tensor && !tensor->is_float)
        fatal_at(location, "tensor '%s' is %s; ingot reads F32, F16 and BF16", tensor->name, tensor->type);
    return tensor;
}

_Noreturn void checkpoint_report_missing(const Checkpoint *checkpoint, Location location, const char *name,
                                         Shape shape) {
    Arena *arena = checkpoint->arena;
    if (checkpoint->gguf) checkpoint_report_missing_view(checkpoint, location, name, shape);
    const StoredTensor *listed = find_listed(checkpoint, name);
    if (listed && listed->absent_shard)
        fatal_at(location, "the index puts tensor '%s' in %s, but it is not there", listed->tensor->name,
                 in_folder(checkpoint, listed->absent_shard));
    announce(checkpoint, (Mismatch){name, shape_text(arena, shape), NULL, location});
    StringList unused = {0};
    FOR_EACH (stored, checkpoint->tensors)
        if (!stored.used) PUSH(arena, unused, stored.tensor->name);
    const char *nearest = text_nearest(name, unused);
    fatal_at(location, "the checkpoint has no tensor '%s' of shape %s%s", name, shape_text(arena, shape),
             nearest ? arena_format(arena, "; the nearest name in it is '%s'", nearest) : "");
}

float *checkpoint_floats(Checkpoint *checkpoint, Location location, const char *name, Shape shape, float typical,
                         float spread) {
    const Tensor *tensor = checkpoint_take_floats(checkpoint, location, name, shape);
    if (!tensor && !checkpoint->synthetic) checkpoint_report_missing(checkpoint, location, name, shape);
    int64_t count = shape_elements(shape);
    if (count > MAX_SMALL_TENSOR) fatal_at(location, "tensor '%s' is too large for a vector", name);
    float *values = NEW_ARRAY(checkpoint->arena, float, count);
    const char *first_name = checkpoint_first_name(checkpoint, name);
    uint64_t key = XXH3_64bits(first_name, strlen(first_name));
    for (int64_t i = 0; i < count; i++) {
        values[i] =
            tensor ? dtype_read(tensor->dtype, tensor->bytes, i) : typical + spread * (2 * random_fraction(key, i) - 1);
        if (!isfinite(values[i]))
            fatal("tensor '%s' holds %g at [%" PRId64 "]; the checkpoint is damaged", tensor ? tensor->name : name,
                  values[i], i);
    }
    return values;
}

const Tensor *checkpoint_take_integers(Checkpoint *checkpoint, Location location, const char *name, Shape shape) {
    const Tensor *tensor = checkpoint_take_shaped(checkpoint, location, name, shape);
    if (!tensor && !checkpoint->synthetic) checkpoint_report_missing(checkpoint, location, name, shape);
    if (tensor && !text_equal(tensor->type, "I64") && !text_equal(tensor->type, "I32"))
        fatal_at(location, "tensor '%s' is %s, but should be I64 or I32", tensor->name, tensor->type);
    return tensor;
}

int64_t checkpoint_integer(const Tensor *tensor, int64_t index) {
    int64_t wide;
    int32_t narrow;
    if (text_equal(tensor->type, "I64")) return memcpy(&wide, tensor->bytes + index * sizeof wide, sizeof wide), wide;
    return memcpy(&narrow, tensor->bytes + index * sizeof narrow, sizeof narrow), narrow;
}

float *checkpoint_indices(Checkpoint *checkpoint, Location location, const char *name, Shape shape, int limit,
                          const char *things) {
    const Tensor *tensor = checkpoint_take_integers(checkpoint, location, name, shape);
    int64_t columns = shape.sizes[1], count = shape.sizes[0] * columns;
    float *values = NEW_ARRAY(checkpoint->arena, float, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = tensor ? checkpoint_integer(tensor, i) : i % limit;
        if (tensor && (index < 0 || index >= limit))
            fatal("tensor '%s' holds %" PRId64 " at [%" PRId64 ", %" PRId64
                  "], but the %s go from 0 to %d; the checkpoint is damaged",
                  tensor->name, index, i / columns, i % columns, things, limit - 1);
        values[i] = (float)index;
    }
    return values;
}

// What is left over

static bool is_taken_out(const Checkpoint *checkpoint, const char *key) {
    return json_is_null(json_object_get(checkpoint->config, key)) && json_object_get(checkpoint->stored_config, key);
}

static void check_overrides_read(const Checkpoint *checkpoint) {
    FOR_EACH (key, checkpoint->spec->overrides)
        if (!text_is_among(key->scalar.text, checkpoint->settings_read) && !is_taken_out(checkpoint, key->scalar.text))
            fatal_at(key->location, "the model never reads '%s' from its config%s", key->scalar.text,
                     text_suggest(checkpoint->arena, key->scalar.text, checkpoint->settings_read));
}

// Only a warning, since training tools leave keys of their own.
static void warn_of_unknown_keys(const Checkpoint *checkpoint, const char *path) {
    StringList names = {0};
    FOR_EACH (key, checkpoint->unknown_keys)
        if (key.path == path && !text_is_among(key.name, checkpoint->settings_read))
            PUSH(checkpoint->arena, names, key.name);
    if (names.count)
        note("warning: %s: the model never reads '%s'; list what changes nothing under 'harmless' in a spec", path,
             text_join(checkpoint->arena, names, "', '"));
}

static void check_tensors_used(const Checkpoint *checkpoint) {
    const Tensor *first = NULL;
    int others = 0;
    FOR_EACH (stored, checkpoint->tensors) {
        if (stored.used || spec_ignores(checkpoint->spec, stored.tensor->name)) continue;
        if (first) others++;
        else first = stored.tensor;
    }
    if (!first || checkpoint->synthetic) return;
    announce(checkpoint, (Mismatch){first->name, .held = shape_text(checkpoint->arena, first->shape)});
    fatal("nothing in the model uses the checkpoint's tensor '%s' %s%s; %slist what means nothing "
          "under 'ignore' in a spec",
          first->name, shape_text(checkpoint->arena, first->shape),
          others ? arena_format(checkpoint->arena, " or %d more", others) : "",
          checkpoint->gguf ? "" : "check config.json, or ");
}

void checkpoint_check_all_used(const Checkpoint *checkpoint) {
    check_overrides_read(checkpoint);
    check_tensors_used(checkpoint);
    warn_of_unknown_keys(checkpoint, checkpoint->config_path);
    warn_of_unknown_keys(checkpoint, checkpoint->side_config.path);
}

void checkpoint_refuse_changes(const Checkpoint *checkpoint) {
    FOR_EACH (file, checkpoint->files)
        if (safetensors_has_changed(&file)) fatal("%s changed while it was being read; build again", file.path);
    const char *changed = checkpoint->gguf ? gguf_changed_part(checkpoint->gguf) : NULL;
    if (changed) fatal("%s changed while it was being read; build again", changed);
}

void checkpoint_note_towers(const Checkpoint *checkpoint) {
    int count = 0;
    FOR_EACH (stored, checkpoint->tensors)
        count += !stored.used && spec_is_tower(checkpoint->spec, stored.tensor->name);
    if (count || (checkpoint->section_config && checkpoint->spec->towers.count))
        note("note: left out the towers of this multimodal checkpoint%s; the model takes only text",
             count ? arena_format(checkpoint->arena, " (%d tensor%s)", count, count > 1 ? "s" : "") : "");
}
