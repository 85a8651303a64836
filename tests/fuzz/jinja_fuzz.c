// The input is a template. If it renders, the output must be valid UTF-8.
#include <stdlib.h>

#include "runtime/jinja/jinja.h"
#include "runtime/text/utf8.h"

static const char messages_text[] =
    "[{\"role\": \"user\", \"content\": \" Gr\\u00f6\\u00dfe\\u0000 \\ud83d\\ude00\\n\"},"
    " {\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"name\": \"f\", \"arguments\": {\"a\": [0.1, "
    "2]}}]}]";

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Error error;
    JinjaTemplate *template = jinja_compile((ByteView){bytes, size}, &error);
    if (!template) return 0;
    json_t *messages = json_loads(messages_text, JSON_ALLOW_NUL, NULL);
    JinjaLimits limits = {.steps = 20000, .memory_bytes = 1 << 20, .output_bytes = 1 << 16}; // for many runs a second
    char *text = jinja_render(template, &(JinjaVariable){"messages", messages}, 1, limits, &size, &error);
    if (!messages || (text && utf8_scan((ByteView){(const uint8_t *)text, size}).status != UTF8_VALID)) abort();
    free(text);
    json_decref(messages);
    jinja_free(template);
    return 0;
}
