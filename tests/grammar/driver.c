// usage: grammar_driver TOKENIZER_FOLDER
//
// Answers each line of JSON with another. A request has a "regex", "choices" or else a "schema", and the answer an
// "error" or else the grammar's "bytes" and these:
//
//     "walks": N           N texts drawn at random through the mask, as the stream decodes them; null if unfinished
//     "tokens": [[ID...]]  for each list, how many are taken, and whether the text then may and must end
//     "unmasked": true     takes those tokens without making masks, which is much quicker
//     "timed": TEXT        the microseconds that the mask takes before each token of the text
//
// It aborts at a dead end, and where the mask and grammar_accept disagree.
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/base/bitset.h"
#include "runtime/text/build/tokenizer_tables.h"
#include "runtime/text/grammar/raw_text.h"
#include "runtime/text/text_stream.h"

enum { PADDING = 3, MAX_WALK = 1500 }; // models have more logits than their tokenizers have tokens

typedef struct Driver {
    Tokenizer *tokenizer;
    TokenTrie *trie;
    Grammar *grammar;
    uint8_t *mask;
    int count;
    int32_t closers[3];
    unsigned short seed[3];
    Error error;
} Driver;

static GrammarState *start(Driver *driver) {
    GrammarState *state = grammar_start(driver->grammar, driver->trie, &driver->error);
    assert(state);
    return state;
}

static TokenList encode(Driver *driver, const char *text) {
    TokenList tokens = {0};
    bool encoded = tokenizer_encode(driver->tokenizer, text, strlen(text), false, &tokens, &driver->error);
    assert(encoded);
    return tokens;
}

static void mask(Driver *driver, GrammarState *state) {
    grammar_mask(state, driver->mask, driver->count);
}

// The longer the walk, the likelier it is to close what is open. -1 if no token is allowed.
static int32_t draw(Driver *driver, GrammarState *state, int step) {
    int32_t drawn = -1, allowed = 0;
    bool is_checked = erand48(driver->seed) < 0.1;
    for (int32_t token = 0; token < driver->count; token++) {
        allowed += bitset_has(driver->mask, token);
        if (is_checked && !bitset_has(driver->mask, token) && grammar_accept(state, token)) abort();
    }
    for (int32_t skipped = (int32_t)(erand48(driver->seed) * allowed); allowed && skipped >= 0;)
        skipped -= bitset_has(driver->mask, ++drawn);
    for (int tries = 0; tries < 1 + step / 20; tries++) {
        int32_t closer = driver->closers[nrand48(driver->seed) % 3];
        if (bitset_has(driver->mask, closer) && erand48(driver->seed) < 0.3) return closer;
    }
    return drawn;
}

static void collect(void *buffer, const char *text, size_t size) {
    bytes_append(buffer, text, size);
}

static json_t *walk(Driver *driver) {
    GrammarState *state = start(driver);
    TextStream stream;
    ByteBuffer text = {0};
    text_stream_start(&stream, driver->tokenizer);
    int step = 0;
    for (; step < MAX_WALK; step++) {
        mask(driver, state);
        int32_t token = draw(driver, state, step);
        assert((token < 0) == grammar_must_end(state));
        assert(token >= 0 || grammar_may_end(state));
        if (token < 0 || (grammar_may_end(state) && erand48(driver->seed) < 0.15)) break;
        if (!grammar_accept(state, token)) abort();
        text_stream_push(&stream, token, collect, &text);
    }
    text_stream_finish(&stream, collect, &text);
    json_t *result = step < MAX_WALK ? json_stringn(text.size ? (const char *)text.bytes : "", text.size) : json_null();
    free(text.bytes);
    grammar_state_free(state);
    return result;
}

static json_t *feed(Driver *driver, const json_t *tokens, bool is_masked) {
    GrammarState *state = start(driver);
    size_t taken = 0;
    for (; taken < json_array_size(tokens); taken++) {
        int32_t token = json_integer_value(json_array_get(tokens, taken));
        if (is_masked) mask(driver, state);
        bool is_allowed = grammar_accept(state, token);
        if (is_masked && is_allowed != bitset_has(driver->mask, token)) abort();
        if (!is_allowed) break;
    }
    json_t *result = json_pack("[ibb]", (int)taken, grammar_may_end(state), grammar_must_end(state));
    grammar_state_free(state);
    return result;
}

static double cpu_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return 1e6 * now.tv_sec + 1e-3 * now.tv_nsec;
}

static json_t *time_masks(Driver *driver, const char *text) {
    GrammarState *state = start(driver);
    TokenList tokens = encode(driver, text);
    json_t *times = json_array();
    for (size_t i = 0; i < tokens.count; i++) {
        double before = cpu_microseconds();
        grammar_mask(state, driver->mask, driver->count);
        json_array_append_new(times, json_real(cpu_microseconds() - before));
        if (!grammar_accept(state, tokens.ids[i])) abort();
    }
    free(tokens.ids);
    grammar_state_free(state);
    return times;
}

static Grammar *compile(const json_t *request, Error *error) {
    const json_t *regex = json_object_get(request, "regex"), *choices = json_object_get(request, "choices");
    if (regex)
        return grammar_from_regex((ByteView){(const uint8_t *)json_string_value(regex), json_string_length(regex)},
                                  error);
    return choices ? grammar_from_choices(choices, error)
                   : grammar_from_schema(json_object_get(request, "schema"), error);
}

static json_t *answer(Driver *driver, json_t *request) {
    driver->grammar = compile(request, &driver->error);
    json_object_del(request, "schema"); // the grammar borrows nothing from it
    if (!driver->grammar) return json_pack("{ss}", "error", driver->error.message);
    json_t *walks = json_array(), *fed = json_array();
    const json_t *tokens = json_object_get(request, "tokens");
    const char *timed = json_string_value(json_object_get(request, "timed"));
    memset(driver->seed, 1, sizeof driver->seed);
    for (json_int_t i = 0; i < json_integer_value(json_object_get(request, "walks")); i++)
        json_array_append_new(walks, walk(driver));
    for (size_t i = 0; i < json_array_size(tokens); i++)
        json_array_append_new(fed, feed(driver, json_array_get(tokens, i), !json_object_get(request, "unmasked")));
    json_t *times = timed ? time_masks(driver, timed) : json_null();
    json_int_t bytes = grammar_bytes(driver->grammar);
    grammar_free(driver->grammar);
    return json_pack("{sIsososo}", "bytes", bytes, "walks", walks, "tokens", fed, "timed", times);
}

static void serve(Driver *driver) {
    for (int i = 0; i < 3; i++) {
        TokenList tokens = encode(driver, (const char *[]){"\"", "]", "}"}[i]);
        driver->closers[i] = tokens.ids[tokens.count - 1];
        free(tokens.ids);
    }
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_error_t problem;
        json_t *request = json_loads(line, JSON_ALLOW_NUL, &problem);
        json_t *reply = request ? answer(driver, request) : json_pack("{ss}", "error", problem.text);
        json_dumpf(reply, stdout, JSON_ENSURE_ASCII);
        puts("");
        fflush(stdout);
        json_decref(reply);
        json_decref(request);
    }
    free(line);
}

int main(int argc, char **argv) {
    Driver driver = {.error = {"expected a folder with a tokenizer.json"}};
    void *tables = NULL;
    size_t size;
    if (argc == 2 && tokenizer_tables_build(argv[1], "", &tables, &size, &driver.error) && tables)
        driver.tokenizer = tokenizer_open(tables, size, &driver.error);
    if (driver.tokenizer) driver.trie = token_trie_new(driver.tokenizer, &driver.error);
    if (!driver.trie) return fprintf(stderr, "%s\n", driver.error.message), 1;
    driver.count = tokenizer_size(driver.tokenizer) + PADDING;
    driver.mask = malloc(bitset_bytes(driver.count));
    assert(driver.mask);
    serve(&driver);
    free(driver.mask);
    token_trie_free(driver.trie);
    tokenizer_close(driver.tokenizer);
    free(tables);
}
