#include "runtime/serve/api/tools.h"

#include <stdlib.h>

#include "runtime/base/json.h"

// NULL unless it is as in `tools`, and in a `tool_choice` that names one.
static json_t *function_of(const json_t *tool) {
    json_t *function = field_of(tool, "function"), *name = field_of(function, "name");
    bool has_name = json_string_length(name) && strlen(json_string_value(name)) == json_string_length(name);
    return has_name && json_is_text(field_of(tool, "type"), "function") ? function : NULL;
}

static const char *name_of(const json_t *function) {
    return json_string_value(field_of(function, "name"));
}

static bool add_function(json_t *by_name, json_t *function, Refusal *refusal) {
    return json_object_set(by_name, name_of(function), function) == 0 || FAIL(&refusal->error, "out of memory");
}

static bool read_functions(const json_t *tools, json_t *by_name, Refusal *refusal) {
    if (tools && !json_is_array(tools)) return REFUSE(refusal, "tools", "'tools' must be a list");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = function_of(json_array_get(tools, i));
        if (!function) return REFUSE(refusal, "tools", "tool %zu must be of the type function, and have a name", i);
        if (!field_boolean(function, "strict", &(bool){false}, refusal) || !add_function(by_name, function, refusal))
            return false;
    }
    return true;
}

static bool choose(const json_t *tool, const json_t *all, json_t *chosen, Refusal *refusal) {
    const char *name = name_of(function_of(tool));
    if (!name)
        return REFUSE(refusal, "tool_choice",
                      "'tool_choice' must be auto, none, required, a function with a name, or allowed_tools with a "
                      "mode and such functions");
    if (json_object_get(all, name)) return add_function(chosen, json_object_get(all, name), refusal);
    return REFUSE(refusal, "tool_choice", "'tool_choice' names '%.100s', which is not among 'tools'", name);
}

// Puts those that may be called into `chosen`.
static bool read_choice(const json_t *choice, json_t *all, json_t *chosen, ToolSet *set, Refusal *refusal) {
    if (json_is_text(choice, "none")) return true;
    const json_t *allowed =
        json_is_text(field_of(choice, "type"), "allowed_tools") ? field_of(choice, "allowed_tools") : NULL;
    const json_t *mode = allowed ? field_of(allowed, "mode") : choice, *tools = field_of(allowed, "tools");
    set->requires_call = mode && !json_is_text(mode, "auto");
    if (set->requires_call && !json_is_text(mode, "required"))
        return set->allows_several = false, choose(choice, all, chosen, refusal);
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (!choose(json_array_get(tools, i), all, chosen, refusal)) return false;
    if (!allowed && json_object_update(chosen, all)) return FAIL(&refusal->error, "out of memory");
    return json_object_size(chosen) || !set->requires_call ||
           REFUSE(refusal, "tool_choice", "'tool_choice' requires a call, but there is no tool");
}

static bool has_strict(json_t *functions) {
    const char *name;
    json_t *function;
    json_object_foreach (functions, name, function)
        if (json_is_true(field_of(function, "strict"))) return true;
    return false;
}

static bool make_set(ToolParams *params, ToolSet set, const json_t *functions, Request *request, Refusal *refusal) {
    if (!chat_format_takes_tools(request->format))
        return REFUSE(refusal, "tools",
                      "this model's chat template takes no tools, and its syntax has a 'header' and no 'form' to show");
    if (!(request->tools = params->set = malloc(sizeof *params->set))) return FAIL(&refusal->error, "out of memory");
    *params->set = set;
    if (!tool_set_fill(params->set, request->format, functions, &refusal->error))
        return refusal_name(refusal, "tools"), false;
    return !set.is_held || (request->trie = catalog_trie(params->catalog, params->served, &refusal->error));
}

bool tools_read(ToolParams *params, const json_t *body, Request *request, Refusal *refusal) {
    ToolSet set = {.allows_several = true, .streams = params->streams};
    json_t *all = json_object(), *chosen = json_object();
    bool ok = ((all && chosen) || FAIL(&refusal->error, "out of memory")) &&
              read_functions(field_of(body, "tools"), all, refusal) &&
              field_boolean(body, "parallel_tool_calls", &set.allows_several, refusal) &&
              read_choice(field_of(body, "tool_choice"), all, chosen, &set, refusal);
    if (ok && json_object_size(chosen)) {
        set.holds_all = set.requires_call || request->grammar ||
                        (!set.allows_several && chat_format_can_hold_calls(request->format));
        set.is_held = set.holds_all || has_strict(chosen) || json_object_size(chosen) < json_object_size(all);
        params->listed = field_of(body, "tools");
        ok = make_set(params, set, chosen, request, refusal);
    }
    json_decref(all);
    json_decref(chosen);
    return ok;
}

void tools_free(ToolParams *params) {
    if (params->set) tool_set_free(params->set);
    free(params->set);
}

size_t tools_bytes(const ToolParams *params) {
    return params->set ? params->set->bytes : 0;
}
