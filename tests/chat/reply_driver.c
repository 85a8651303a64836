// usage: reply_driver TOKENIZER_FOLDER [SPEC]
//
// Answers each line of JSON with another. A request has a "template", its "functions" by name, and may have the flags
// of a ToolSet, a "schema" for the content, and "reasons" if the prompt has opened the reasoning. The answer has an
// "error", or else for each of these:
//
//     "messages", "tools"  the prompt, as a server renders it
//     "read": [TEXT...]    the pieces of each, as [kind, text, name], when it is pushed a character at a time
//     "tokens": [ID...]    how many the constraint takes, whether the reply may then end, and each mask's microseconds
//     "draft": [ID...]     the guess before each, as [token, chance, microseconds]
//     "walks": N           N replies that go on from those tokens at random; null for one that is unfinished
//
// It aborts at a dead end, and where a mask or the look-ahead rules out a token that is allowed.
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "compiler/chat/chat.h"
#include "compiler/spec/spec.h"
#include "runtime/base/bitset.h"
#include "runtime/text/build/tokenizer_tables.h"
#include "runtime/text/chat/constraint.h"
#include "runtime/text/chat/lookahead.h"
#include "runtime/text/chat/prompt.h"
#include "runtime/text/text_stream.h"
#include "tests/chat/replies.h"

enum { MAX_WALK = 400 };

typedef struct Driver {
    const char *settings;
    Tokenizer *tokenizer;
    ReplyRules rules;
    const ToolSet *tools;
    uint8_t *mask;
    int count;
    uint64_t seed;
    Error error;
} Driver;

static void require(bool condition, const char *what) {
    if (!condition) fprintf(stderr, "%s\n", what), abort();
}

static bool flag(const json_t *request, const char *name) {
    return json_is_true(json_object_get(request, name));
}

static json_t *render(Driver *driver, const json_t *request) {
    Conversation conversation = {json_object_get(request, "messages"), json_object_get(request, "tools"),
                                 .add_generation_prompt = flag(request, "opens"), .adapts_tools = true};
    JinjaOutput prompt = {0};
    bool ok = conversation.messages && prompt_render(driver->rules.format, conversation, &prompt, &driver->error);
    json_t *text = ok ? json_stringn(prompt.text, prompt.size) : NULL;
    if (ok) driver->error = (Error){0};
    free(prompt.text);
    return text;
}

static void list_piece(void *pieces, ReplyPiece piece) {
    static const char *const kinds[] = {"content", "reasoning", "call"};
    json_t *item = json_pack("[s s% s?]", kinds[piece.kind], piece.text, piece.size, piece.name);
    require(piece.size && !json_array_append_new(pieces, item), "a piece is empty, or is not whole characters");
}

static json_t *read_reply(const Driver *driver, const json_t *string) {
    ByteView text = {(const uint8_t *)json_string_value(string), json_string_length(string)};
    ReplyReader *reader = reply_reader_new(driver->rules.format, driver->rules.opens_reasoning, driver->tools);
    json_t *pieces = json_array();
    for (size_t at = 0, size; at < text.size; at += size)
        reply_reader_push(reader, (const char *)text.bytes + at, size = utf8_character_at(text, at).size, list_piece,
                          pieces);
    reply_reader_finish(reader, list_piece, pieces);
    reply_reader_free(reader);
    return pieces;
}

// Returns its microseconds.
static double mask(Driver *driver, Constraint *constraint) {
    clock_t before = clock();
    constraint_mask(constraint, driver->mask, driver->count);
    return 1e6 * (double)(clock() - before) / CLOCKS_PER_SEC;
}

static json_t *feed(Driver *driver, const json_t *tokens) {
    Constraint *constraint = constraint_new(driver->rules, &driver->error);
    json_t *times = json_array();
    size_t taken = 0;
    for (; taken < json_array_size(tokens); taken++) {
        int32_t token = json_integer_value(json_array_get(tokens, taken));
        json_array_append_new(times, json_real(mask(driver, constraint)));
        if (!constraint_allows(constraint, token)) break;
        require(bitset_has(driver->mask, token), "a mask rules out a token that is allowed");
        constraint_accept(constraint, token);
    }
    json_t *result = json_pack("[i b o]", (int)taken, constraint_may_end(constraint), times);
    constraint_free(constraint);
    return result;
}

// Up to three of the tokens before each guess are themselves guessed.
static json_t *draft(Driver *driver, const json_t *list) {
    Lookahead *lookahead = lookahead_new(driver->rules);
    int32_t *tokens = malloc((json_array_size(list) + 1) * sizeof *tokens), token = -1;
    json_t *guesses = json_array();
    for (int i = 0; i < (int)json_array_size(list); i++) {
        clock_t before = clock();
        float chance = lookahead_guess(lookahead, (GuessedReply){tokens, i - i % 4, i % 4}, &token);
        double microseconds = 1e6 * (double)(clock() - before) / CLOCKS_PER_SEC;
        json_array_append_new(guesses, json_pack("[i f f]", chance > 0 ? token : -1, chance, microseconds));
        tokens[i] = json_integer_value(json_array_get(list, i));
    }
    free(tokens);
    lookahead_free(lookahead);
    return guesses;
}

static void check_lookahead(Lookahead *lookahead, GuessedReply reply, int32_t allowed) {
    int32_t token;
    float chance = lookahead_guess(lookahead, reply, &token);
    require(chance >= 0 && chance <= 1, "a chance is out of range");
    require(!chance || !lookahead_rules_out(lookahead, reply, token), "the look-ahead rules out its own guess");
    require(!lookahead_rules_out(lookahead, reply, allowed), "the look-ahead rules out a token that is allowed");
}

// Half of the time it tries the ids from 256 on first, which the tests give to tokens of several bytes. -1 if none is
// allowed.
static int32_t draw_token(Driver *driver, Constraint *constraint) {
    mask(driver, constraint);
    bool prefers_long = draw(&driver->seed, 2);
    for (int tries = 0; tries < 3 * driver->count; tries++) {
        int32_t token = tries >= 2 * driver->count ? tries % driver->count
                        : prefers_long && tries < driver->count
                            ? 256 + (int32_t)draw(&driver->seed, driver->count - 256)
                            : (int32_t)draw(&driver->seed, driver->count);
        if (bitset_has(driver->mask, token) && constraint_allows(constraint, token)) return token;
    }
    return -1;
}

static void collect(void *buffer, const char *text, size_t size) {
    bytes_append(buffer, text, size);
}

static json_t *walk(Driver *driver, const json_t *start) {
    Constraint *constraint = constraint_new(driver->rules, &driver->error);
    Lookahead *lookahead = lookahead_new(driver->rules);
    int32_t tokens[MAX_WALK];
    TextStream stream;
    ByteBuffer text = {0};
    text_stream_start(&stream, driver->tokenizer);
    size_t step = 0;
    for (size_t size; step < MAX_WALK; step++) {
        bool is_given = step < json_array_size(start);
        int32_t token = is_given ? json_integer_value(json_array_get(start, step)) : draw_token(driver, constraint);
        if (token < 0 && !constraint_may_end(constraint))
            fprintf(stderr, "%.*s\n", (int)text.size, text.bytes), require(false, "a dead end");
        if (token < 0 || (!is_given && constraint_may_end(constraint) && draw(&driver->seed, 2))) break;
        check_lookahead(lookahead, (GuessedReply){tokens, step - step % 4, step % 4}, token);
        constraint_accept(constraint, tokens[step] = token);
        const char *marker = chat_format_marker(driver->rules.format, driver->tokenizer, token, &size);
        if (marker) text_stream_finish(&stream, collect, &text), collect(&text, marker, size);
        else text_stream_push(&stream, token, collect, &text);
    }
    text_stream_finish(&stream, collect, &text);
    json_t *reply = step < MAX_WALK ? json_stringn(text.size ? (char *)text.bytes : "", text.size) : json_null();
    free(text.bytes);
    lookahead_free(lookahead);
    constraint_free(constraint);
    return reply;
}

static json_t *answer_with_rules(Driver *driver, const json_t *request) {
    const json_t *texts = json_object_get(request, "read"), *tokens = json_object_get(request, "tokens");
    json_t *read = json_array(), *walks = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(read, read_reply(driver, json_array_get(texts, i)));
    for (json_int_t i = 0; i < json_integer_value(json_object_get(request, "walks")); i++)
        json_array_append_new(walks, walk(driver, tokens));
    return json_pack("{so so so so? so?}", "draft", draft(driver, json_object_get(request, "draft")), "read", read,
                     "walks", walks, "tokens", tokens ? feed(driver, tokens) : NULL, "prompt", render(driver, request));
}

static json_t *answer(Driver *driver, const json_t *request) {
    ChatFormat *format = format_from(driver->settings, json_string_value(json_object_get(request, "template")));
    require(format, "the template does not compile");
    const json_t *schema = json_object_get(request, "schema");
    Grammar *grammar = schema ? grammar_from_schema(schema, &driver->error) : NULL;
    ToolSet tools = {flag(request, "requires_call"), !flag(request, "one_call"), flag(request, "streams"),
                     flag(request, "is_held"), .holds_all = flag(request, "is_held")};
    driver->tools = &tools, driver->seed = 1, driver->error = (Error){0};
    driver->rules = (ReplyRules){format, driver->rules.trie, &tools, grammar, flag(request, "reasons")};
    json_t *reply = tool_set_fill(&tools, format, json_object_get(request, "functions"), &driver->error)
                        ? answer_with_rules(driver, request)
                        : json_object();
    json_object_set_new(reply, "error", json_string(driver->error.message));
    driver->tools = driver->rules.tools = NULL;
    tool_set_free(&tools);
    if (grammar) grammar_free(grammar);
    chat_format_close(format);
    return reply;
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Driver driver = {.error = {"expected a folder with a tokenizer.json"}};
    Spec *spec = argc > 2 ? spec_read(&arena, argv[2]) : spec_new(&arena);
    driver.settings = chat_gather(&arena, &spec->chat, &(Checkpoint){0}, &(Lora){0}).settings;
    void *tables = NULL;
    size_t size;
    if (argc > 1 && tokenizer_tables_build(argv[1], "", &tables, &size, &driver.error) && tables)
        driver.tokenizer = tokenizer_open(tables, size, &driver.error);
    TokenTrie *trie = driver.tokenizer ? token_trie_new(driver.tokenizer, &driver.error) : NULL;
    require((driver.rules.trie = trie), driver.error.message);
    driver.count = tokenizer_size(driver.tokenizer);
    driver.mask = arena_alloc(&arena, bitset_bytes(driver.count));
    for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));) {
        json_t *reply = answer(&driver, request);
        json_dumpf(reply, stdout, JSON_ENSURE_ASCII);
        puts("");
        fflush(stdout);
        json_decref(reply);
        json_decref(request);
    }
    token_trie_free(trie);
    tokenizer_close(driver.tokenizer);
    free(tables);
    arena_free(&arena);
}
