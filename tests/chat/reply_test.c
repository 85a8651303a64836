// The reader of replies, with the syntaxes that the families state.
#include <time.h>

#include "compiler/chat/chat.h"
#include "compiler/spec/spec.h"
#include "tests/chat/replies.h"
#include "tests/unit/check.h"

enum { TAGS, BARE, LIST_OF_CALLS, TAGGED_LIST, SEPARATED, CHANNELS, REASONING_ONLY, SYNTAXES };

static ChatFormat *formats[SYNTAXES];

static int set_up(void **state __attribute__((unused))) {
    static const char *const sources[SYNTAXES][2] = {
        {"qwen3", "{{ tools }}<tool_call>"},
        {"llama", "{{ tools }}<|start_header_id|>ipython"},
        {"mistral", "{{ tools }}[TOOL_CALLS]"},
        {"nemotron_h", "{{ tools }}<TOOLCALL>"},
        {"deepseek_v3", "<｜tool▁call▁begin｜>"},
        {"gpt_oss", "{{ tools }}<|channel|>"},
        {"llama", "{{ tools }}"},
    };
    Arena arena = {0};
    for (int i = 0; i < SYNTAXES; i++) {
        Spec *spec = spec_new(&arena);
        json_t *config = json_pack("{s:s}", "model_type", sources[i][0]);
        spec_choose_family(&arena, spec, config, "config.json");
        formats[i] = format_from(chat_gather(&arena, &spec->chat, NULL, &(Lora){0}).settings, sources[i][1]);
        assert_non_null(formats[i]);
        json_decref(config);
    }
    arena_free(&arena);
    return 0;
}

static int tear_down(void **state __attribute__((unused))) {
    for (int i = 0; i < SYNTAXES; i++) chat_format_close(formats[i]);
    return 0;
}

static ByteView view(const char *text) {
    return (ByteView){(const uint8_t *)text, strlen(text)};
}

static ReplyReader *reader_after(const ChatFormat *format, const char *prompt, bool with_tools) {
    static const ToolSet tools = {true};
    return reply_reader_new(format, reply_opens_reasoning(format, prompt, strlen(prompt)), with_tools ? &tools : NULL);
}

static void check_after(int syntax, const char *prompt, bool with_tools, const char *reply, const char *expected) {
    for (int longest_cut = 0; longest_cut < 4; longest_cut++) {
        ReplyReader *reader = reader_after(formats[syntax], prompt, with_tools);
        ByteBuffer read = read_in_cuts(reader, view(reply), longest_cut, 1);
        assert_string_equal((const char *)read.bytes, expected);
        free(read.bytes);
    }
}

static void check(int syntax, const char *reply, const char *expected) {
    check_after(syntax, "", true, reply, expected);
}

static void check_stays_content(int syntax, bool with_tools, const char *reply) {
    char expected[256];
    snprintf(expected, sizeof expected, "(content)%s", reply);
    check_after(syntax, "", with_tools, reply, expected);
}

#define WEATHER "{\"name\": \"weather\", \"arguments\": {\"city\": \"Zürich }\\\"\", \"within\": 0.1}}"
#define WEATHER_CALL "(call weather){\"city\": \"Zürich }\\\"\", \"within\": 0.1}"

TEST(calls_in_tags) {
    check(TAGS, "Let me see.\n<tool_call>\n" WEATHER "\n</tool_call>\n<tool_call>{\"name\": \"now\"}</tool_call>\n",
          "(content)Let me see." WEATHER_CALL "(call now){}");
    check(TAGS, "<tool_call>{\"arguments\": \"{\\\"a\\\": 1}\", \"name\": \"f\"}", "(call f){\"a\": 1}");
    check(TAGS, "<tool_call>{\"name\":\"f\",\"arguments\":{\"name\":123456789012345678901}}</tool_call> Done.",
          "(call f){\"name\":123456789012345678901}(content)Done.");
}

TEST(calls_as_bare_json) {
    check(BARE, " {\"name\": \"f\", \"parameters\": {\"a\": [1]}}; " WEATHER, "(call f){\"a\": [1]}" WEATHER_CALL);
    check(BARE, "<|python_tag|>" WEATHER, WEATHER_CALL);
    check_stays_content(BARE, true, "{\"name\": \"Ada\"}");
    check_stays_content(BARE, true, "Write " WEATHER);
}

TEST(calls_in_lists) {
    check(LIST_OF_CALLS, "[TOOL_CALLS][" WEATHER ", {\"name\": \"f\", \"arguments\": {}, \"id\": \"a12345678\"}]",
          WEATHER_CALL "(call f){}");
    check(LIST_OF_CALLS, "[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]g[ARGS]{}", "(call f){}(call g){}");
    check(TAGGED_LIST, "Wait.\n<TOOLCALL>[" WEATHER "]</TOOLCALL>\n", "(content)Wait." WEATHER_CALL);
}

TEST(calls_with_the_name_apart) {
    check(SEPARATED,
          "So<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{\"a\": 1}<｜tool▁call▁end｜>"
          "<｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
          "(content)So(call f){\"a\": 1}(call g){}");
}

TEST(channels) {
    check(CHANNELS,
          "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|> Yes<|return|>",
          "(reasoning)Hm.(content) Yes");
    check(CHANNELS,
          "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>analysis<|message|>Hm.<|end|>"
          "<|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"a\":1}<|call|>",
          "(content)Wait.(reasoning)Hm.(call f){\"a\":1}");
    check(CHANNELS, " to=functions.f<|channel|>commentary json<|message|>{}<|call|>", "(call f){}");
    check(CHANNELS,
          "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant to=functions.f<|channel|>commentary<|message|>{}",
          "(reasoning)Hm.(call f){}");
}

TEST(reasoning) {
    check(TAGS, "<think>\nNot <tool_call>" WEATHER "\n</think>\n\nNo.",
          "(reasoning)Not <tool_call>" WEATHER "(content)No.");
    check(REASONING_ONLY, "<think>Cut off </thi", "(reasoning)Cut off </thi");
    check_stays_content(TAGS, true, "Write <think> and </think>.");
    check_after(TAGGED_LIST, "Assistant\n<think>\n", true, "Hm.\n</think>\nYes.", "(reasoning)Hm.(content)Yes.");
    check_after(TAGGED_LIST, "Assistant\n<think></think>", true, "Yes.", "(content)Yes.");
}

TEST(what_is_no_call_stays_content) {
    check_stays_content(TAGS, false, "<tool_call>" WEATHER "</tool_call>");
    check_stays_content(REASONING_ONLY, true, "<tool_call>" WEATHER "</tool_call>");
    check_stays_content(TAGS, true, "<tool_call>\n{\"name\": \"f\", \"arguments\": {,}}\n</tool_call>");
    check_stays_content(TAGS, true, "<tool_call>{\"name\": \"f\", \"arguments\": [1]}</tool_call>");
    check_stays_content(TAGS, true, "<tool_call>{\"name\": \"f\\u0000\"}</tool_call>");
    check_stays_content(TAGS, true, "<tool_call>{\"name\": \"f\", \"argum");
    check_stays_content(TAGS, true, "The tag <tool_call> opens one.<tool_call>");
    check_stays_content(LIST_OF_CALLS, true, "[TOOL_CALLS][" WEATHER ", 1]");
    check_stays_content(LIST_OF_CALLS, true, "[TOOL_CALLS][]");
    check(TAGS, "<tool_call>{\"a\": 1</tool_call><tool_call>" WEATHER,
          "(content)<tool_call>{\"a\": 1</tool_call>" WEATHER_CALL);
}

static void check_given_at_once(int syntax, const char *text, const char *expected) {
    ReplyReader *reader = reply_reader_new(formats[syntax], false, &(ToolSet){true});
    Transcript transcript = {0};
    assert_true(reply_reader_push(reader, text, strlen(text), transcribe, &transcript));
    bytes_append(&transcript.text, "", 1);
    assert_string_equal((const char *)transcript.text.bytes, expected);
    free(transcript.text.bytes);
    reply_reader_free(reader);
}

TEST(only_what_could_begin_a_marker_is_held) {
    check_given_at_once(TAGS, "a < b <tool", "(content)a < b ");
    check_given_at_once(TAGS, "a <thin", "(content)a <thin");
    check_given_at_once(TAGS, "<tool_call> is", "(content)<tool_call> is");
    check_given_at_once(TAGS, "<tool_call>" WEATHER, WEATHER_CALL);
    check_given_at_once(BARE, "[link", "(content)[link");
    check_given_at_once(CHANNELS, "<|channel|>final<|message|>H", "(content)H");
}

TEST(tools_need_a_syntax_and_a_template_that_shows_them) {
    for (int i = 0; i < SYNTAXES; i++)
        assert_int_equal(chat_format_takes_tools(formats[i]), i != SEPARATED && i != REASONING_ONLY);
}

static ByteBuffer draw_reply(const ReplySyntax *syntax, uint64_t *seed) {
    static const char *const fragments[] = {
        (WEATHER),         ("[" WEATHER "]"),          "{}", "{", "}", "[", "\"", "\\", " ", "\n", "<", "é", "word",
        "f<｜tool▁sep｜>", "to=functions.f<|message|>"};
    ByteBuffer reply = {0};
    bytes_extend(&reply, 0);
    for (int left = draw(seed, 12); left > 0; left--) {
        ByteView part = draw(seed, 2) ? syntax->markers[draw(seed, syntax->marker_count)].text
                                      : view(fragments[draw(seed, COUNT_OF(fragments))]);
        if (!draw(seed, 6)) part.size = utf8_scan(bytes_between(part, 0, draw(seed, part.size))).valid_size;
        bytes_append(&reply, part.bytes, part.size);
    }
    return reply;
}

TEST(pieces_do_not_depend_on_the_cuts) {
    int with_calls = 0;
    for (uint64_t round = 0, seed = 1; round < 7000; round++) {
        const ChatFormat *format = formats[round % SYNTAXES];
        const char *prompt = draw(&seed, 4) ? "" : "<think>";
        ByteBuffer reply = draw_reply(chat_format_syntax(format), &seed), read[3];
        for (int i = 0; i < 3; i++)
            read[i] = read_in_cuts(reader_after(format, prompt, true), bytes_view(&reply), i * i, round);
        assert_string_equal((const char *)read[0].bytes, (const char *)read[1].bytes);
        assert_string_equal((const char *)read[0].bytes, (const char *)read[2].bytes);
        with_calls += strstr((const char *)read[0].bytes, "(call ") != NULL;
        for (int i = 0; i < 3; i++) free(read[i].bytes);
        free(reply.bytes);
    }
    assert_true(with_calls > 100);
}

static double seconds_to_read(const char *start, const char *repeated, int times, int longest_cut) {
    ByteBuffer reply = {0};
    bytes_append(&reply, start, strlen(start));
    while (times--) bytes_append(&reply, repeated, strlen(repeated));
    clock_t before = clock();
    free(read_in_cuts(reply_reader_new(formats[TAGS], false, &(ToolSet){true}), bytes_view(&reply), longest_cut, 1)
             .bytes);
    free(reply.bytes);
    return (double)(clock() - before) / CLOCKS_PER_SEC;
}

TEST(time_is_linear) {
    static const char *const replies[][2] = {{"<tool_call>{\"a\": \"", "<tool_call>{"},
                                             {"<tool_call>", "            "},
                                             {"", "<tool_call>["},
                                             {"<think>", "</thin\n</thi"}};
    for (size_t i = 0; i < 2 * COUNT_OF(replies); i++) {
        const char *const *parts = replies[i / 2];
        double small = seconds_to_read(parts[0], parts[1], 1000, i % 2);
        assert_true(seconds_to_read(parts[0], parts[1], 16000, i % 2) < 64 * small + 0.05); // quadratic would give 256
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_in_tags),
        cmocka_unit_test(calls_as_bare_json),
        cmocka_unit_test(calls_in_lists),
        cmocka_unit_test(calls_with_the_name_apart),
        cmocka_unit_test(channels),
        cmocka_unit_test(reasoning),
        cmocka_unit_test(what_is_no_call_stays_content),
        cmocka_unit_test(only_what_could_begin_a_marker_is_held),
        cmocka_unit_test(tools_need_a_syntax_and_a_template_that_shows_them),
        cmocka_unit_test(pieces_do_not_depend_on_the_cuts),
        cmocka_unit_test(time_is_linear),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
