// The input is a schema, then bytes that choose among the tokens that the mask allows. No walk may meet a dead end or
// disagree with the mask, and a finished one must be JSON.
#include "runtime/base/bitset.h"
#include "runtime/base/utf8.h"
#include "runtime/text/text_stream.h"
#include "tests/fuzz/vocabulary.h"

enum { MAX_WALK = 200 };

// -1 if the mask allows none.
static int32_t choose(GrammarState *state, uint8_t choice) {
    uint8_t mask[TOKEN_COUNT / 8 + 1];
    int32_t allowed[TOKEN_COUNT], count = 0;
    grammar_mask(state, mask, TOKEN_COUNT);
    for (int32_t token = 0; token < TOKEN_COUNT; token++) {
        if (bitset_has(mask, token)) allowed[count++] = token;
        else if (grammar_accept(state, token)) abort();
    }
    assert(!count == grammar_must_end(state) && (count || grammar_may_end(state)));
    return !count ? -1 : bitset_has(mask, choice) ? choice : allowed[choice % count];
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
