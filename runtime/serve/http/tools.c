#include "runtime/serve/http/tools.h"

#include <stdlib.h>

#include "runtime/base/json.h"

static bool read_list(const json_t *body, const json_t **tools, Refusal *refusal) {
    const json_t *given = field_of(body, "tools"), *choice = field_of(body, "tool_choice");
    if (given && !json_is_array(given)) return REFUSE(refusal, "tools", "'tools' must be a list");
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *tool = json_array_get(given, i), *function = field_of(tool, "function");
        if (!json_is_text(field_of(tool, "type"), "function") || !json_is_string(field_of(function, "name")))
            return REFUSE(refusal, "tools", "tool %zu must be of the type function, and have a name", i);
        if (json_is_true(field_of(function, "strict")))
            return REFUSE(refusal, "tools",
                          "tool %zu is strict, but calls are not held to their schema; only response_format is", i);
    }
    if (choice && !json_is_text(choice, "auto") && !json_is_text(choice, "none"))
        return REFUSE(refusal, "tool_choice", "'tool_choice' must be auto or none; a call cannot be forced");
    *tools = json_array_size(given) && !json_is_text(choice, "none") ? given : NULL;
    return true;
}

bool tools_read(ToolParams *params, const json_t *body, Request *request, Refusal *refusal) {
    bool several = true;
    if (!read_list(body, &params->listed, refusal) || !field_boolean(body, "parallel_tool_calls", &several, refusal))
        return false;
    if (!params->listed) return true;
    if (!chat_format_takes_tools(request->format))
        return REFUSE(refusal, "tools",
                      "this model's chat template takes no tools, or its syntax for calls is unknown");
    if (request->grammar)
        return REFUSE(refusal, "response_format", "an answer that is held to a 'response_format' cannot call 'tools'");
    if (!(request->tools = params->set = malloc(sizeof *params->set))) return FAIL(&refusal->error, "out of memory");
    params->set->allows_several = several;
    return true;
}

void tools_free(ToolParams *params) {
    free(params->set);
}

size_t tools_bytes(const ToolParams *params) {
    return params->set ? sizeof *params->set : 0;
}
