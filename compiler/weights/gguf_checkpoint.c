// The parts of a checkpoint (checkpoint.h) that only a GGUF file has: its metadata, and views of its tensors.
#include "compiler/base/text.h"
#include "compiler/weights/checkpoint.h"
#include "runtime/base/json.h"

void checkpoint_set_nested(json_t *object, const char *path, json_t *value) {
    for (size_t length; path[length = strcspn(path, ".")]; path += length + 1) {
        if (!json_is_object(json_object_getn(object, path, length)))
            json_object_setn_new_nocheck(object, path, length, json_object());
        object = json_object_getn(object, path, length);
    }
    json_object_set_new_nocheck(object, path, value);
}

static const char *read_architecture(Arena *arena, const json_t *metadata, const char *path) {
    const char *type = json_string_value(json_object_get(metadata, "general.type"));
    if (type && text_equal(type, "adapter"))
        fatal("%s is an adapter, not a model; ingot reads adapters as PEFT saves them", path);
    const char *name = json_string_value(json_object_get(metadata, "general.architecture"));
    if (!name || !*name) fatal("%s has no 'general.architecture', so it is no model", path);
    if (text_equal(name, "clip"))
        fatal("%s is the projector (mmproj) of a multimodal model; name the file of its text model", path);
    return text_only(arena, arena_format(arena, "%.200s", name), "-.");
}

static json_t *nest_metadata(const Checkpoint *checkpoint) {
    json_t *nested = json_object(), *value;
    const char *key, *start = arena_format(checkpoint->arena, "%s.", checkpoint->architecture);
    json_object_foreach (checkpoint->gguf->metadata, key, value)
        if (text_starts_with(key, start)) checkpoint_set_nested(nested, key + strlen(start), gguf_unrounded(value));
    return nested;
}

void checkpoint_open_gguf(Checkpoint *checkpoint) {
    Gguf *gguf = NEW(checkpoint->arena, Gguf, 0);
    Error error;
    if (!gguf_open(gguf, checkpoint->config_path, &error)) fatal("%s", error.message);
    checkpoint->gguf = gguf;
    checkpoint->architecture = read_architecture(checkpoint->arena, gguf->metadata, checkpoint->config_path);
    checkpoint->metadata = nest_metadata(checkpoint);
    checkpoint->config = json_object(), checkpoint->gguf_keys = json_object();
}

const char *checkpoint_gguf_key(const Checkpoint *checkpoint, const char *key) {
    const char *source = json_string_value(json_object_get(checkpoint->gguf_keys, key));
    return source ? source : key;
}

const TensorView *checkpoint_find_view(const Checkpoint *checkpoint, const char *name) {
    const TensorView *view = checkpoint->find_view ? checkpoint->find_view(checkpoint->view_context, name) : NULL;
    return view && view->kind != VIEW_MISSING ? view : NULL;
}

const TensorView *checkpoint_take_view(Checkpoint *checkpoint, Location location, const char *name, Shape shape) {
    Arena *arena = checkpoint->arena;
    const TensorView *view = checkpoint_find_view(checkpoint, name);
    if (!view) return NULL;
    if (!view_fits(view, shape))
        fatal_at(location, "tensor %s should be %s; %s has %s", view_name(arena, view), shape_text(arena, shape),
                 checkpoint->config_path, shape_text(arena, view->shape));
    checkpoint_use(checkpoint, view);
    return view;
}

_Noreturn void checkpoint_report_missing_view(const Checkpoint *checkpoint, Location location, const char *name,
                                              Shape shape) {
    Arena *arena = checkpoint->arena;
    const TensorView *view = checkpoint->find_view(checkpoint->view_context, name);
    if (!view) fatal_at(location, "no rule under 'gguf' in the spec says which tensor of a GGUF file holds '%s'", name);
    fatal_at(location, "%s has no tensor %s, from which the model reads '%s' of shape %s", checkpoint->config_path,
             view_name(arena, view), name, shape_text(arena, shape));
}
