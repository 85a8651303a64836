// Answers to schemas, with a tokenizer in SentencePiece's style, which puts a space before any text. In schemas and
// answers an apostrophe stands for a double quote. tests/chat/test_calls.py drafts calls.
#include <stdlib.h>

#include "runtime/serve/engine/drafter.h"
#include "runtime/text/build/tokenizer_tables.h"
#include "runtime/text/grammar/raw_text.h"
#include "runtime/text/text_stream.h"
#include "tests/unit/check.h"

enum { MOST_TOKENS = 256, PROMPT = 2 };

static void *tables;
static Tokenizer *tokenizer;
static TokenTrie *trie;

static json_t *parse(const char *text) {
    char *copy = strdup(text);
    for (char *c = copy; (c = strchr(c, '\''));) *c = '"';
    json_t *json = json_loads(copy, 0, NULL);
    assert_non_null(json);
    free(copy);
    return json;
}

static void add_piece(json_t *vocabulary, json_t *piece) {
    json_object_set_new(vocabulary, json_string_value(piece), json_integer(json_object_size(vocabulary)));
    json_decref(piece);
}

// By its merges "name" is n|ame, though "nam" is a token too.
static int set_up(void **state __attribute__((unused))) {
    json_t *document = parse(
        "{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'},"
        "                {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"
        " 'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Replace', 'pattern': {'String': '▁'}, 'content': ' '},"
        "             {'type': 'ByteFallback'}, {'type': 'Fuse'}]},"
        " 'model': {'type': 'BPE', 'byte_fallback': true, 'vocab': {'▁': 0}, 'merges': [['\\'', ':'], ['\\'', ','],"
        "           ['▁', '\\''], ['▁', '▁'], ['a', 'm'], ['am', 'e'], ['n', 'am']]}}");
    json_t *model = json_object_get(document, "model"), *vocabulary = json_object_get(model, "vocab"), *merge;
    for (int byte = 0; byte < 256; byte++)
        if (byte != ' ') add_piece(vocabulary, json_sprintf(byte > ' ' && byte <= '~' ? "%c" : "<0x%02X>", byte));
    size_t i, size;
    json_array_foreach (json_object_get(model, "merges"), i, merge)
        add_piece(vocabulary, json_sprintf("%s%s", json_string_value(json_array_get(merge, 0)),
                                           json_string_value(json_array_get(merge, 1))));
    json_t *settings = json_object();
    Error error;
    if (!tokenizer_tables_from_json(document, settings, &tables, &size, &error) ||
        !(tokenizer = tokenizer_open(tables, size, &error)) || !(trie = token_trie_new(tokenizer, &error)))
        fail_msg("%s", error.message);
    json_decref(settings);
    json_decref(document);
    return 0;
}

static int tear_down(void **state __attribute__((unused))) {
    token_trie_free(trie);
    tokenizer_close(tokenizer);
    free(tables);
    return 0;
}

static int32_t token_of(const char *piece, size_t size) {
    for (int32_t token = 0; token < tokenizer_size(tokenizer); token++) {
        ByteView text = text_of_token(tokenizer, token);
        size_t same = 0;
        while (text.size == size && same < size &&
               text.bytes[same] == (piece[same] == '\'' ? '"' : (uint8_t)piece[same]))
            same++;
        if (same == size) return token;
    }
    fail_msg("%.*s is no token", (int)size, piece);
    return -1;
}

static Grammar *grammar_of(const char *text) {
    json_t *schema = parse(text);
    Grammar *grammar = grammar_from_schema(schema, &(Error){0});
    assert_non_null(grammar);
    json_decref(schema);
    return grammar;
}

// A sign comes before each of the answer's tokens: `+` if it is guessed as likelier than not, `~` if it is guessed but
// not so, and `?` if it is not guessed. Up to three tokens before each are only a draft. All along, the drafter rules
// out just those tokens that the constraint refuses. Frees the grammar.
static void check(Grammar *grammar, const char *answer) {
    int32_t tokens[MOST_TOKENS] = {0};
    Request request = {.prompt.count = PROMPT,
                       .structured = &structured_output,
                       .grammar = grammar,
                       .trie = trie,
                       .ignores_end = true};
    Generation generation = {.request = &request, .tokens = tokens, .count = PROMPT, .sequence = 3};
    assert_true(structured_output.begin(&generation));
    Drafter *drafter = schema_drafter_open(NULL);
    char *signed_anew = strdup(answer), *sign = signed_anew;
    for (int count = PROMPT; *sign; count++) {
        if (count % 4 == 0) generation.count = count;
        if (count % 7 == 0) drafter->forget(drafter, &generation);
        Draft draft = {&generation, count - generation.count};
        Guess guess = {0};
        assert_true(drafter->guess(drafter, &draft, 1, &guess, NULL));
        for (int32_t token = 0; token < tokenizer_size(tokenizer); token++)
            assert_int_equal(drafter->rules_out(drafter, draft, token),
                             !constraint_allows(generation.constraint, token));
        size_t size = strcspn(sign + 1, "+~?");
        tokens[count] = token_of(sign + 1, size);
        assert_true(constraint_allows(generation.constraint, tokens[count]));
        constraint_accept(generation.constraint, tokens[count]);
        *sign = !guess.chance || guess.token != tokens[count] ? '?' : guess.chance > 0.5f ? '+' : '~';
        sign += 1 + size;
    }
    assert_string_equal(signed_anew, answer);
    free(signed_anew);
    drafter->forget(drafter, &generation);
    drafter->close(drafter);
    structured_output.end(&generation);
    grammar_free(grammar);
}

#define PERSON                                                                                                         \
    "{'type': 'object', 'properties': {'name': {'type': 'string'}, 'id': {'type': 'integer'}},"                        \
    " 'required': ['name', 'id'], 'additionalProperties': false}"

TEST(keys_and_punctuation_are_split_as_the_tokenizer_does) {
    check(grammar_of(PERSON), "~{~'+n+ame+':+ '?x?',+ '+i+d+':+ ?4~}");
    check(grammar_of(PERSON), "~{~'?nam+e+':");
}

TEST(white_space_follows_the_answer) {
    check(grammar_of(PERSON), "~{~'+n+ame+':?'?x?',+'+i+d+':?4~}");
    check(grammar_of(PERSON), "~{?\n?  ? '+n+ame+':+ '?x?',+\n+  + '+i+d+':+ ?4~\n+}");
    check(grammar_of("{'const': {'a': {'b': null}}}"), "~{?\n?\t+'+a+':+ +{+\n+\t+\t+'+b+':+ +n+u+l+l+\n+\t+}+\n+}");
}

TEST(a_value_is_sure_once_it_is_told_from_the_others) {
    check(grammar_of("{'enum': ['red', 'rose', 'rust', 'tan']}"), "+'~r?u+s+t+'");
    check(grammar_of("{'enum': [1.25, false]}"), "~1+.+2~5");
    check(grammar_of("{'type': 'string', 'pattern': '^[0-9]-ab?$'}"), "+'?1+-~a?b+'");
    check(grammar_of("{'const': '\\u00e9\\n\\u0001'}"), "+'+\xc3+\xa9+\\+n+\\+u+0+0+0+1+'");
    check(grammar_from_regex(BYTES_OF("name: [a-z]"), &(Error){0}), "+n+ame+:+ ?q");
}

TEST(optional_properties_are_expected_in_order) {
    const char *schema =
        "{'type': 'object', 'properties': {'z': {'const': 1}, 'yes': {'const': 2}, 'x': {'const': 3}}}";
    check(grammar_of(schema), "~{~'+z+':+ +1+,+ '+y+e+s+':+ +2+,+ '+x+':+ +3+}");
    check(grammar_of(schema), "~{~'?y+e+s+':+ +2?}");
}

TEST(free_text_gets_no_guess) {
    check(grammar_of("{'type': 'string', 'maxLength': 4}"), "+'?a?b?c?d+'");
    int32_t tokens[] = {1, 2};
    Generation generation = {.request = &(Request){.prompt.count = 2}, .tokens = tokens, .count = 2};
    Drafter *drafter = schema_drafter_open(NULL);
    Guess guess = {0};
    assert_true(drafter->guess(drafter, &(Draft){&generation, 0}, 1, &guess, NULL) && !guess.chance);
    assert_false(drafter->rules_out(drafter, (Draft){&generation, 0}, 1));
    drafter->forget(drafter, &generation);
    drafter->close(drafter);
}

// Each character of it is a state of its own, and there are more than a recognizer holds.
TEST(a_long_string_is_followed_to_its_end) {
    enum { LENGTH = 50000 };
    Grammar *grammar = grammar_of("{'type': 'string', 'maxLength': 50000}");
    int32_t *tokens = malloc((1 + LENGTH) * sizeof *tokens), letter = token_of("a", 1), token;
    for (int i = 0; i <= LENGTH; i++) tokens[i] = i ? letter : token_of("'", 1);
    Lookahead *lookahead = lookahead_new((ReplyRules){.trie = trie, .content = grammar});
    assert_false(lookahead_rules_out(lookahead, (GuessedReply){tokens, LENGTH - 1, 1}, letter));
    assert_true(lookahead_rules_out(lookahead, (GuessedReply){tokens, LENGTH - 1, 2}, letter));
    assert_true(lookahead_guess(lookahead, (GuessedReply){tokens, LENGTH, 1}, &token) > 0.5f);
    assert_int_equal(token, tokens[0]);
    lookahead_free(lookahead);
    free(tokens);
    grammar_free(grammar);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(keys_and_punctuation_are_split_as_the_tokenizer_does),
                                       cmocka_unit_test(white_space_follows_the_answer),
                                       cmocka_unit_test(a_value_is_sure_once_it_is_told_from_the_others),
                                       cmocka_unit_test(optional_properties_are_expected_in_order),
                                       cmocka_unit_test(free_text_gets_no_guess),
                                       cmocka_unit_test(a_long_string_is_followed_to_its_end)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
