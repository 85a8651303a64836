#include "runtime/serve/api/translation.h"

#include <stdlib.h>

json_t *function_tool(const json_t *name, const json_t *tool, const json_t *schema) {
    json_t *strict = json_is_true(field_of(tool, "strict")) ? json_true() : NULL;
    return json_pack("{ss s{sO sO* sO* sO*}}", "type", "function", "function", "name", name, "description",
                     field_of(tool, "description"), "parameters", schema, "strict", strict);
}

json_t *json_as_string(const json_t *value) {
    char *text = json_dumps(value, 0);
    json_t *string = json_string_nocheck(text);
    free(text);
    return string;
}

bool set_reasoning(json_t *body, json_t *is_enabled, const json_t *settings, Refusal *refusal) {
    const json_t *given;
    const char *effort = NULL;
    if (!field_object(body, "chat_template_kwargs", &given, refusal) ||
        !field_text(settings, "effort", &effort, refusal))
        return false;
    json_t *variables = json_pack("{sO* ss*}", "enable_thinking", is_enabled, "reasoning_effort", effort);
    if (given && json_object_update(variables, (json_t *)given) != 0) json_decref(variables), variables = NULL;
    return field_set(body, "chat_template_kwargs", variables, refusal);
}
