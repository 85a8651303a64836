// What the command line cannot reach: the stream, the calling conventions, and damaged files under the sanitizers.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"
#include "runtime/text/build/tokenizer_tables.h"
#include "runtime/text/text_stream.h"

// In the byte alphabet "Ġ" is a space, "â Ĥ ¬" are the bytes of "€", "ð Ł ĺ Ģ" those of "😀", and "í" and "ł" are
// 0xed and 0xa0, with which a surrogate would start. Single quotes stand for double ones.
static const char tokenizer_json[] =
    "{'version': '1.0', 'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'NFC'}]},"
    " 'added_tokens': [{'id': 16, 'content': '<s>', 'special': true, 'normalized': false},"
    "                  {'id': 17, 'content': '</s>', 'special': true, 'rstrip': true},"
    "                  {'id': 18, 'content': '中 文', 'special': false, 'single_word': true, 'lstrip': true}],"
    " 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["
    "     {'type': 'Split', 'pattern': {'Regex': '(?i:x|y{1,2})|[^\\\\s[a-c]\\\\p{L}]+|\\\\u00e9'}, 'behavior': "
    "'Isolated'},"
    "     {'type': 'Digits', 'individual_digits': true}, {'type': 'ByteLevel', 'add_prefix_space': false}]},"
    " 'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {'<s>': {'ids': [16]}},"
    "                    'single': [{'SpecialToken': {'id': '<s>'}}, {'Sequence': {'id': 'A'}}]},"
    " 'decoder': {'type': 'ByteLevel'},"
    " 'model': {'type': 'BPE', 'ignore_merges': true, 'unk_token': 'b', 'merges': [['a', 'b'], 'Ġ ab'],"
    "           'vocab': {'a': 0, 'b': 1, 'Ġ': 2, 'ab': 3, 'Ġab': 4, 'â': 5, 'Ĥ': 6, '¬': 7, 'ð': 8, 'Ł': 9, 'ĺ': 10,"
    "                     'Ģ': 11, 'í': 12, 'ł': 13, 'aâĤ': 14, '¬bðŁ': 15}}}";

enum { A, B, SPACE, AB, SPACE_AB, EURO_1, EURO_2, EURO_3, GRIN_1, GRIN_2, GRIN_3, GRIN_4, BYTE_ED, BYTE_A0 };
enum { A_AND_HALF_EURO = 14, REST_OF_EURO_B_HALF_GRIN, BEGIN, END, CHINESE, TOKEN_COUNT };

// SentencePiece's style. The fallback bytes are those of "€", a line feed and a space.
static const char pieces_json[] =
    "{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'},"
    "                {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"
    " 'added_tokens': [{'content': '<s>', 'special': true}],"
    " 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '▁', 'prepend_scheme': 'never', 'split': true},"
    " 'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Replace', 'pattern': {'String': '▁'}, 'content': ' '},"
    "             {'type': 'ByteFallback'}, {'type': 'Fuse'},"
    "             {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]},"
    " 'model': {'type': 'BPE', 'byte_fallback': true, 'unk_token': '<s>', 'fuse_unk': true, 'merges': ['▁ a'],"
    "           'vocab': {'<s>': 0, '▁': 1, 'a': 2, '▁a': 3, '<0xE2>': 4, '<0x82>': 5, '<0xAC>': 6, '<0x0A>': 7,"
    "                     '<0x20>': 8}}}";

enum { PIECE_BEGIN, MARK, PIECE_A, MARK_A, FALLBACK_E2, FALLBACK_82, FALLBACK_AC, FALLBACK_LINE, FALLBACK_SPACE };

static const char *const file_names[] = {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"};

typedef struct Fixture {
    char folder[32];
    void *tables;
    size_t size;
    Tokenizer *tokenizer;
    Error error;
} Fixture;

// NULL removes the file.
static void write_file(const Fixture *fixture, const char *name, const char *text) {
    char path[128];
    snprintf(path, sizeof path, "%s/%s", fixture->folder, name);
    unlink(path);
    if (!text) return;
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (; *text; text++) fputc(*text == '\'' ? '"' : *text, file);
    assert_int_equal(fclose(file), 0);
}

static bool rebuild(Fixture *fixture) {
    tokenizer_close(fixture->tokenizer);
    free(fixture->tables);
    fixture->tokenizer = NULL;
    fixture->tables = NULL;
    if (!tokenizer_tables_build(fixture->folder, "", &fixture->tables, &fixture->size, &fixture->error)) return false;
    if (!fixture->tables) return true;
    fixture->tokenizer = tokenizer_open(fixture->tables, fixture->size, &fixture->error);
    assert_non_null(fixture->tokenizer); // what was built must open
    return true;
}

static int set_up_with(void **state, const char *json) {
    Fixture *fixture = *state = calloc(1, sizeof *fixture);
    assert_non_null(fixture);
    snprintf(fixture->folder, sizeof fixture->folder, "/tmp/ingot-text-XXXXXX");
    assert_non_null(mkdtemp(fixture->folder));
    write_file(fixture, "tokenizer.json", json);
    if (!rebuild(fixture)) fail_msg("%s", fixture->error.message);
    return 0;
}

static int set_up(void **state) {
    return set_up_with(state, tokenizer_json);
}

static int set_up_pieces(void **state) {
    return set_up_with(state, pieces_json);
}

static int tear_down(void **state) {
    Fixture *fixture = *state;
    for (size_t i = 0; i < COUNT_OF(file_names); i++) write_file(fixture, file_names[i], NULL);
    rmdir(fixture->folder);
    tokenizer_close(fixture->tokenizer);
    free(fixture->tables);
    free(fixture);
    return 0;
}

// ---- Encoding ----

static bool encode(Fixture *fixture, const char *text, bool add_special, TokenList *tokens) {
    return tokenizer_encode(fixture->tokenizer, text, strlen(text), add_special, tokens, &fixture->error);
}

static void encoding_appends_and_adds_special_tokens_on_request(void **state) {
    TokenList tokens = {0};
    assert_true(encode(*state, "ab ab", true, &tokens));
    assert_true(encode(*state, "", false, &tokens));
    assert_true(encode(*state, "€</s>  a", false, &tokens));
    const int32_t expected[] = {BEGIN, AB, SPACE_AB, EURO_1, EURO_2, EURO_3, END, A};
    assert_int_equal(tokens.count, COUNT_OF(expected));
    assert_memory_equal(tokens.ids, expected, sizeof expected);
    free(tokens.ids);
}

static void invalid_utf8_is_refused_with_its_offset(void **state) {
    Fixture *fixture = *state;
    // A stray continuation, a cut-off character, overlong forms, a surrogate, and a code point past the last.
    const char *const texts[] = {
        "a€\x80",         "a€\xe2\x82",        "a€\xc0\xaf", "a€\xe0\x9f\xbf", "a€\xf0\x8f\xbf\xbf",
        "a€\xed\xa0\x80", "a€\xf4\x90\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        TokenList tokens = {0};
        assert_false(encode(fixture, texts[i], true, &tokens));
        assert_string_equal(fixture->error.message, "the text is not valid UTF-8 at byte 4");
        assert_int_equal(tokens.count, 0);
    }
}

// ---- The stream ----

enum { TRANSCRIPT_SIZE = 256 };

static void record(void *transcript, const char *text, size_t size) {
    assert_int_equal(utf8_scan((ByteView){(const uint8_t *)text, size}).status, UTF8_VALID);
    assert_true(strlen(transcript) + size < TRANSCRIPT_SIZE);
    strncat(transcript, text, size);
}

#define IDS(...) (const int32_t[]){__VA_ARGS__}, COUNT_OF(((const int32_t[]){__VA_ARGS__}))

// In `expected`, a bar follows what each token emits.
static void assert_continuation(const Fixture *fixture, const int32_t *prompt, size_t prompt_count,
                                const char *expected, const int32_t *ids, size_t count) {
    char transcript[TRANSCRIPT_SIZE] = "";
    TextStream stream;
    text_stream_start(&stream, fixture->tokenizer);
    text_stream_skip(&stream, prompt, prompt_count);
    for (size_t i = 0; i < count; i++) {
        text_stream_push(&stream, ids[i], record, transcript);
        record(transcript, "|", 1);
    }
    assert_true(text_stream_finish(&stream, record, transcript));
    assert_string_equal(transcript, expected);
}

static void assert_stream(const Fixture *fixture, const char *expected, const int32_t *ids, size_t count) {
    assert_continuation(fixture, NULL, 0, expected, ids, count);
}

static void stream_holds_a_character_until_it_is_whole(void **state) {
    assert_stream(*state, " ab||||😀|中 文|", IDS(SPACE_AB, GRIN_1, GRIN_2, GRIN_3, GRIN_4, CHINESE));
    assert_stream(*state, "a|€b||😀|", IDS(A_AND_HALF_EURO, REST_OF_EURO_B_HALF_GRIN, GRIN_3, GRIN_4));
}

static void stream_skips_special_and_unknown_ids_even_inside_a_character(void **state) {
    assert_stream(*state, "||||||€|", IDS(BEGIN, EURO_1, END, TOKEN_COUNT, EURO_2, -1, EURO_3));
}

static void stream_replaces_each_broken_character_once(void **state) {
    assert_stream(*state, "||\ufffda|", IDS(EURO_1, EURO_2, A));
    assert_stream(*state, "|\ufffd||€|", IDS(GRIN_1, EURO_1, EURO_2, EURO_3));
    assert_stream(*state, "|\ufffd\ufffd|\ufffd|", IDS(BYTE_ED, BYTE_A0, GRIN_4));
    assert_stream(*state, "\ufffdb|\ufffd", IDS(REST_OF_EURO_B_HALF_GRIN));
}

static void stream_holds_fallback_bytes_until_their_run_ends(void **state) {
    assert_stream(*state, "|||||€\na|",
                  IDS(FALLBACK_E2, PIECE_BEGIN, FALLBACK_82, FALLBACK_AC, FALLBACK_LINE, PIECE_A));
    assert_stream(*state, "a|||\ufffd\ufffd a||\n", IDS(PIECE_A, FALLBACK_LINE, FALLBACK_E2, MARK_A, FALLBACK_LINE));
    assert_stream(*state, "||\ufffd\ufffd", IDS(FALLBACK_E2, FALLBACK_82));
}

static void stream_strips_only_the_start_of_the_whole_text(void **state) {
    assert_stream(*state, "|a| a|", IDS(PIECE_BEGIN, MARK_A, MARK_A));
    assert_stream(*state, "| a|", IDS(FALLBACK_SPACE, MARK_A));
    assert_continuation(*state, IDS(PIECE_BEGIN), "a|", IDS(MARK_A));
    assert_continuation(*state, IDS(PIECE_BEGIN, MARK), " a|", IDS(MARK_A));
    assert_continuation(*state, IDS(FALLBACK_LINE), " a|", IDS(MARK_A));
    assert_continuation(*state, IDS(FALLBACK_LINE), "|\ufffd", IDS(FALLBACK_E2));
}

// ---- Tables ----

static void end_token_comes_from_the_file_that_transformers_prefers(void **state) {
    Fixture *fixture = *state;
    const struct {
        const char *config, *map;
        int32_t id;
    } cases[] = {
        {NULL, NULL, -1},
        {"{'eos_token': '<s>'}", "{'eos_token': '</s>'}", END},
        {"{'eos_token': '</s>', 'added_tokens_decoder': {}}", "{'eos_token': '<s>'}", END},
        {"{'eos_token': '<absent>'}", NULL, TOKEN_COUNT},
        {"{'eos_token': null}", "{'eos_token': {'content': 'ab'}}", AB},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_file(fixture, "tokenizer_config.json", cases[i].config);
        write_file(fixture, "special_tokens_map.json", cases[i].map);
        assert_true(rebuild(fixture));
        assert_int_equal(tokenizer_end_token(fixture->tokenizer), cases[i].id);
    }
    assert_int_equal(tokenizer_size(fixture->tokenizer), TOKEN_COUNT);
}

static void unknown_settings_are_named(void **state) {
    Fixture *fixture = *state;
    write_file(fixture, "tokenizer_config.json",
               "{'tokenizer_class': 'GPT2TokenizerFast', 'legacy': true, 'stride': 0, 'image_token': 'ab', 'new': null,"
               " 'split_special_tokens': false, 'extra_special_tokens': {}, 'auto_map': {'AutoProcessor': 'own.Own'}}");
    assert_true(tokenizer_settings_are_known(fixture->folder, &fixture->error));
    write_file(
        fixture, "tokenizer_config.json",
        "{'tokenizer_class': 'OwnTokenizer', 'stride': 0, 'add_mask_token': true, 'auto_map': ['own.Own', null]}");
    assert_false(tokenizer_settings_are_known(fixture->folder, &fixture->error));
    assert_non_null(strstr(fixture->error.message, "of 'tokenizer_class', 'add_mask_token', 'auto_map' here"));
}

static void a_folder_without_a_tokenizer_gives_no_tables(void **state) {
    Fixture *fixture = *state;
    write_file(fixture, "tokenizer.json", NULL);
    assert_true(rebuild(fixture));
    assert_null(fixture->tables);
}

static void tables_are_reproducible(void **state) {
    Fixture *fixture = *state;
    void *again;
    size_t size;
    assert_true(tokenizer_tables_build(fixture->folder, "", &again, &size, &fixture->error));
    assert_int_equal(size, fixture->size);
    assert_memory_equal(again, fixture->tables, size);
    free(again);
}

static void cut_or_foreign_tables_do_not_open(void **state) {
    Fixture *fixture = *state;
    assert_null(tokenizer_open(fixture->tables, 3, &fixture->error));
    assert_null(tokenizer_open(fixture->tables, fixture->size - 1, &fixture->error));
    *(uint8_t *)fixture->tables ^= 1;
    assert_null(tokenizer_open(fixture->tables, fixture->size, &fixture->error));
}

// ---- Damaged files ----

// The file is refused with a message that names it, or else gives a tokenizer that works.
static void assert_refused_or_usable(Fixture *fixture, const char *text) {
    write_file(fixture, "tokenizer.json", text);
    if (!rebuild(fixture)) {
        assert_non_null(strstr(fixture->error.message, "tokenizer.json"));
        return;
    }
    TokenList tokens = {0};
    assert_true(encode(fixture, "<s>ab xY 12 e\u0301\u0323 中 文</s> 😀", true, &tokens));
    for (size_t i = 0; i < tokens.count; i++) assert_in_range(tokens.ids[i], 0, tokenizer_size(fixture->tokenizer) - 1);
    TextStream stream;
    text_stream_start(&stream, fixture->tokenizer);
    text_stream_skip(&stream, tokens.ids, tokens.count);
    assert_true(text_stream_finish(&stream, NULL, NULL)); // nothing is held
    free(tokens.ids);
}

static void set_child(json_t *parent, const char *key, size_t index, json_t *child) {
    assert_int_equal(key ? json_object_set(parent, key, child) : json_array_set(parent, index, child), 0);
}

// Puts each of `strangers` in the place of each value below `parent`, one at a time.
static void replace_each_value(Fixture *fixture, const json_t *document, json_t *parent, const json_t *strangers) {
    void *member = json_object_iter(parent);
    for (size_t index = 0; member || index < json_array_size(parent); index++) {
        const char *key = json_object_iter_key(member);
        json_t *child = json_incref(key ? json_object_iter_value(member) : json_array_get(parent, index));
        for (size_t i = 0; i < json_array_size(strangers); i++) {
            set_child(parent, key, index, json_array_get(strangers, i));
            char *text = json_dumps(document, 0);
            assert_refused_or_usable(fixture, text);
            free(text);
        }
        set_child(parent, key, index, child);
        replace_each_value(fixture, document, child, strangers);
        json_decref(child);
        member = json_object_iter_next(parent, member);
    }
}

static void any_value_may_have_the_wrong_type(void **state) {
    Fixture *fixture = *state;
    static const char values[] = "[null, true, -1, 20, 1e9, 4294967296, \"\", \"a\", \"a\\u0000 b\", [], [[]], {}]";
    char path[128];
    snprintf(path, sizeof path, "%s/tokenizer.json", fixture->folder);
    json_t *document = json_parse_file(path, &fixture->error);
    json_t *strangers = json_parse(values, strlen(values), "values", &fixture->error);
    assert_true(document && strangers);
    replace_each_value(fixture, document, document, strangers);
    json_decref(document);
    json_decref(strangers);
}

static void any_byte_may_be_missing(void **state) {
    for (int i = 0; tokenizer_json[i]; i++) {
        char text[sizeof tokenizer_json];
        memcpy(text, tokenizer_json, i);
        memcpy(text + i, tokenizer_json + i + 1, sizeof tokenizer_json - i - 1);
        assert_refused_or_usable(*state, text);
    }
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
#define PIECES_TEST(function) cmocka_unit_test_setup_teardown(function, set_up_pieces, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(encoding_appends_and_adds_special_tokens_on_request),
        TEST(invalid_utf8_is_refused_with_its_offset),
        TEST(stream_holds_a_character_until_it_is_whole),
        TEST(stream_skips_special_and_unknown_ids_even_inside_a_character),
        TEST(stream_replaces_each_broken_character_once),
        TEST(end_token_comes_from_the_file_that_transformers_prefers),
        TEST(unknown_settings_are_named),
        TEST(a_folder_without_a_tokenizer_gives_no_tables),
        TEST(tables_are_reproducible),
        TEST(cut_or_foreign_tables_do_not_open),
        TEST(any_value_may_have_the_wrong_type),
        TEST(any_byte_may_be_missing),
        PIECES_TEST(stream_holds_fallback_bytes_until_their_run_ends),
        PIECES_TEST(stream_strips_only_the_start_of_the_whole_text),
        PIECES_TEST(any_value_may_have_the_wrong_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
