// The input is a schema, then bytes that choose among the tokens that the mask allows. No walk may meet a dead end or
// disagree with the mask, and a finished one must be JSON.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/numbers.h"
#include "runtime/grammar/grammar.h"
#include "runtime/text/build/tokenizer_tables.h"
#include "runtime/text/text_stream.h"
#include "runtime/text/utf8.h"

// After a fallback token for each byte. They are spelled as in JSON.
static const char *const pieces[] = {"{\\\"", "\\\":", "\\\",\\\"", "\\\"}", "],", "true", "12",   "0.",
                                     "e-",    "1,",    "\\\\ud83d", "ab",    "é",  "日本", "\\n  "};

enum { TOKEN_COUNT = 256 + COUNT_OF(pieces), MAX_WALK = 200 };

typedef struct Vocabulary {
    void *tables;
    Tokenizer *tokenizer;
    TokenTrie *trie;
} Vocabulary;

static Vocabulary make_vocabulary(void) {
    char folder[] = "/tmp/schema-fuzz-XXXXXX", path[64];
    if (!mkdtemp(folder)) abort();
    snprintf(path, sizeof path, "%s/tokenizer.json", folder);
    FILE *file = fopen(path, "w");
    assert(file);
    fputs("{\"decoder\": {\"type\": \"ByteFallback\"},"
          " \"model\": {\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [], \"vocab\": {",
          file);
    for (int id = 0; id < 256; id++) fprintf(file, "%s\"<0x%02X>\": %d", id ? ", " : "", id, id);
    for (int id = 256; id < TOKEN_COUNT; id++) fprintf(file, ", \"%s\": %d", pieces[id - 256], id);
    fputs("}}}", file);
    fclose(file);

    Vocabulary made = {0};
    size_t size;
    Error error;
    if (tokenizer_tables_build(folder, &made.tables, &size, &error))
        made.tokenizer = tokenizer_open(made.tables, size, &error);
    if (made.tokenizer) made.trie = token_trie_new(made.tokenizer, &error);
    unlink(path);
    rmdir(folder);
    if (!made.trie) fprintf(stderr, "%s\n", error.message), abort();
    return made;
}

// -1 if the mask allows none.
static int32_t choose(GrammarState *state, uint8_t choice) {
    float logits[TOKEN_COUNT] = {0};
    int32_t allowed[TOKEN_COUNT], count = 0;
    grammar_mask(state, logits, TOKEN_COUNT);
    for (int32_t token = 0; token < TOKEN_COUNT; token++) {
        if (logits[token] == 0) allowed[count++] = token;
        else if (grammar_accept(state, token)) abort();
    }
    assert(!count == grammar_must_end(state) && (count || grammar_may_end(state)));
    return !count ? -1 : logits[choice] == 0 ? choice : allowed[choice % count];
}

static void collect(void *buffer, const char *text, size_t size) {
    bytes_append(buffer, text, size);
}

static void walk(const Vocabulary *vocabulary, const Grammar *grammar, ByteView choices) {
    Error error;
    GrammarState *state = grammar_start(grammar, vocabulary->trie, &error);
    assert(state);
    TextStream stream;
    ByteBuffer text = {0};
    text_stream_start(&stream, vocabulary->tokenizer);
    for (size_t i = 0; i < choices.size && i < MAX_WALK; i++) {
        int32_t token = choose(state, choices.bytes[i]);
        if (token < 0) break;
        if (!grammar_accept(state, token)) abort();
        text_stream_push(&stream, token, collect, &text);
    }
    text_stream_finish(&stream, collect, &text);
    if (grammar_may_end(state)) {
        json_error_t problem;
        int flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
        json_t *value = json_loadb((const char *)text.bytes, text.size, flags, &problem);
        if (!value && json_error_code(&problem) != json_error_null_byte_in_key) abort();
        json_decref(value);
    }
    free(text.bytes);
    grammar_state_free(state);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Vocabulary vocabulary; // made once, since that takes longer than most inputs do
    if (!vocabulary.trie) vocabulary = make_vocabulary();
    json_error_t end;
    json_t *schema =
        json_loadb((const char *)data, size, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, &end);
    if (!schema) return 0;
    Error error;
    Grammar *grammar = grammar_from_schema(schema, &error);
    json_decref(schema);
    if (grammar) walk(&vocabulary, grammar, bytes_between((ByteView){data, size}, end.position, size));
    else assert(utf8_scan((ByteView){(const uint8_t *)error.message, strlen(error.message)}).status == UTF8_VALID);
    grammar_free(grammar);
    return 0;
}
