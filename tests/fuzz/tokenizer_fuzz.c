// The input is a tokenizer.json and, after a form feed, a tokenizer_config.json. It is also the text for them. What a
// stream makes of the ids must be UTF-8.
#include "runtime/base/utf8.h"
#include "runtime/text/build/tokenizer_tables.h"
#include "runtime/text/text_stream.h"
#include "tests/fuzz/scratch.h"

static void check_piece(void *context, const char *text, size_t size) {
    (void)context;
    if (utf8_scan((ByteView){(const uint8_t *)text, size}).status != UTF8_VALID) abort();
}

static void encode_and_decode(const Tokenizer *tokenizer, const uint8_t *text, size_t size) {
    TokenList tokens = {0};
    tokenizer_encode(tokenizer, (const char *)text, size, true, &tokens, &(Error){0});
    TextStream stream;
    text_stream_start(&stream, tokenizer);
    for (size_t i = 0; i < tokens.count; i++) text_stream_push(&stream, tokens.ids[i], check_piece, NULL);
    for (int32_t id = -1; id < 16; id++) text_stream_push(&stream, id, check_piece, NULL);
    text_stream_finish(&stream, check_piece, NULL);
    free(tokens.ids);
}

static void write_config(const char *path, ByteView text) {
    FILE *file = fopen(path, "we");
    if (!file || fwrite(text.bytes, 1, text.size, file) != text.size || fclose(file) != 0) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const uint8_t *feed = memchr(bytes, '\f', size);
    size_t first_size = feed ? (size_t)(feed - bytes) : size;
    Scratch scratch = scratch_write("tokenizer.json", bytes, first_size);
    char config[sizeof scratch.path];
    snprintf(config, sizeof config, "%s/tokenizer_config.json", scratch.folder);
    if (feed) write_config(config, bytes_between((ByteView){bytes, size}, first_size + 1, size));
    void *tables = NULL;
    size_t tables_size;
    bool built = tokenizer_tables_build(scratch.folder, "", &tables, &tables_size, &(Error){0});
    unlink(config);
    scratch_remove(&scratch);
    if (!built) return 0;
    Tokenizer *tokenizer = tokenizer_open(tables, tables_size, &(Error){0});
    if (!tokenizer) abort();
    encode_and_decode(tokenizer, bytes, size);
    tokenizer_close(tokenizer);
    free(tables);
    return 0;
}
