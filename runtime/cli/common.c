// What several commands need.
#include <string.h>
#include <unistd.h>

#include "runtime/base/utf8.h"
#include "runtime/cli/commands.h"

bool cli_load_model(Model *model, const Options *options, Error *error) {
    if (!model_load(model, options->device, error)) return false;
    const char *reason = options->device.kind != DEVICE_AUTO ? "as --device asks"
                         : *model->why_no_gpu.message        ? "because "
                         : model->plan->parallel             ? "the first GPUs"
                                                             : "the first GPU";
    fprintf(stderr, "%s: running on %s, %s%s\n", options->program, model->device_name, reason,
            model->why_no_gpu.message);
    return true;
}

Session *cli_open_session(Model *model, const Options *options, SessionLimits limits, Error *error) {
    limits.step_tokens = options->step_tokens;
    bool ok = cli_load_model(model, options, error) && model_make_ready(model, cli_adapter(options, 0), error);
    return ok ? session_open(model, limits, error) : NULL;
}

bool cli_require_tokenizer(const Tokenizer *tokenizer, Error *error) {
    if (tokenizer) return true;
    return FAIL(error, "this executable has no tokenizer, since its checkpoint had no tokenizer.json; "
                       "'logits' and 'bench' work without one");
}

bool cli_tokenize(const Tokenizer *tokenizer, const char *text, size_t size, TokenList *tokens, Error *error) {
    return cli_require_tokenizer(tokenizer, error) && tokenizer_encode(tokenizer, text, size, true, tokens, error);
}

// How many bytes a control character at `c` takes; 0 for any other character, and for a line feed or a tab.
static int control_size(const unsigned char *c, const unsigned char *end) {
    if (c[0] == 0xc2 && c + 1 < end && c[1] < 0xa0) return 2;
    return *c == 0x7f || (*c < ' ' && *c != '\n' && *c != '\t');
}

static void print_replacing_controls(FILE *stream, const char *text, size_t size, const char *replacement) {
    for (const unsigned char *c = (const unsigned char *)text, *end = c + size; c < end;) {
        int control = control_size(c, end);
        if (control) fputs(replacement, stream), c += control;
        else putc(*c++, stream);
    }
}

void cli_print_text(FILE *stream, const char *text, size_t size) {
    if (isatty(fileno(stream))) print_replacing_controls(stream, text, size, "\xef\xbf\xbd");
    else fwrite(text, 1, size, stream);
    fflush(stream);
}

// A message may quote an adapter's files or a model's answer.
void cli_print_error(const Options *options, const Error *error) {
    fprintf(stderr, "%s: error: ", options->program);
    print_replacing_controls(stderr, error->message, strlen(error->message), "?");
    fputc('\n', stderr);
}

void cli_print_json_bytes(ByteView text) {
    putchar('"');
    for (const uint8_t *c = text.bytes, *end = text.size ? c + text.size : c; c < end;) {
        Utf8Scan scan = utf8_scan((ByteView){c, end - c}); // a file's name may be any bytes
        for (const uint8_t *valid_end = c + scan.valid_size; c < valid_end; c++)
            printf(*c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
        if (scan.status != UTF8_VALID) fputs("\\ufffd", stdout), c += scan.bad_size;
    }
    putchar('"');
}

void cli_print_json_string(const char *text) {
    cli_print_json_bytes((ByteView){(const uint8_t *)text, strlen(text)});
}
