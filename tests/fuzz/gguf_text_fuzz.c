// The input is a GGUF file, whose tokenizer, templates and end tokens are converted. The tokenizer must turn the
// spellings of its tokens into ids that the file has.
#include "compiler/gguf/tokenizer.h"
#include "runtime/text/tokenizer.h"
#include "tests/fuzz/refusal.h"
#include "tests/fuzz/scratch.h"

static void read_settings(Arena *arena, const void *gguf) {
    json_decref(gguf_chat_templates(arena, gguf, &(Error){0}));
    json_decref(gguf_generation_config(gguf, NULL));
    json_decref(gguf_special_tokens(gguf, NULL));
}

static void read_tokenizer(Arena *arena, const void *input) {
    (void)arena;
    const Gguf *gguf = input;
    size_t size;
    void *tables = gguf_tokenizer_tables(gguf, NULL, &size);
    if (!tables) return;
    Tokenizer *tokenizer = tokenizer_open(tables, size, &(Error){0});
    if (!tokenizer) abort();
    const json_t *spellings = json_object_get(gguf->metadata, "tokenizer.ggml.tokens");
    TokenList tokens = {0};
    for (size_t i = 0; i < json_array_size(spellings); i++) {
        const json_t *text = json_array_get(spellings, i);
        if (json_is_string(text))
            tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text), true, &tokens, &(Error){0});
    }
    for (size_t i = 0; i < tokens.count; i++)
        if (tokens.ids[i] < 0 || (size_t)tokens.ids[i] >= json_array_size(spellings)) abort();
    free(tokens.ids);
    tokenizer_close(tokenizer);
    free(tables);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Scratch scratch = scratch_write("model.gguf", bytes, size);
    Gguf gguf;
    bool opened = gguf_open(&gguf, scratch.path, &(Error){0});
    scratch_remove(&scratch);
    if (!opened) return 0;
    survives(read_settings, &gguf);
    survives(read_tokenizer, &gguf);
    gguf_close(&gguf);
    return 0;
}
