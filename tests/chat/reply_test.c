// The reader of replies, with the built-in syntaxes. test_calls.py reads what their templates write.
#include <time.h>

#include "compiler/chat/chat.h"
#include "compiler/spec/spec.h"
#include "tests/chat/replies.h"
#include "tests/unit/check.h"

enum { TAGS, BARE, LIST_OF_CALLS, TAGGED_LIST, SEPARATED, CHANNELS, PLAIN, PARAMETERS, QUOTES, PYTHON, SYNTAXES };

static ChatFormat *formats[SYNTAXES];

static const ToolSet whole_calls = {.allows_several = true}, streamed_calls = {.allows_several = true, .streams = true};

static int set_up(void **state __attribute__((unused))) {
    static const char *const templates[SYNTAXES] = {"<tool_call>",
                                                    "<|start_header_id|>ipython",
                                                    "[TOOL_CALLS]",
                                                    "<TOOLCALL>",
                                                    "<｜tool▁call▁begin｜>",
                                                    "<|channel|>",
                                                    "",
                                                    "<tool_call><function=<parameter=",
                                                    "<|tool_call>",
                                                    "List of tools: "};
    Arena arena = {0};
    const char *settings = chat_gather(&arena, &spec_new(&arena)->chat, &(Checkpoint){0}, &(Lora){0}).settings;
    for (int i = 0; i < SYNTAXES; i++) assert_non_null(formats[i] = format_from(settings, templates[i]));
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

static ReplyReader *reader_after(const ChatFormat *format, const char *prompt, const ToolSet *tools) {
    return reply_reader_new(format, reply_opens_reasoning(format, prompt, strlen(prompt)), tools);
}

static void check_after(int syntax, const char *prompt, const ToolSet *tools, const char *reply, const char *expected) {
    for (int longest_cut = 0; longest_cut < 4; longest_cut++) {
        ReplyReader *reader = reader_after(formats[syntax], prompt, tools);
        ByteBuffer read = read_in_cuts(reader, view(reply), longest_cut, 1);
        assert_string_equal((const char *)read.bytes, expected);
        free(read.bytes);
    }
}

static void check(int syntax, const char *reply, const char *expected) {
    check_after(syntax, "", &whole_calls, reply, expected);
    check_after(syntax, "", &streamed_calls, reply, expected);
}

static void check_stays_content(int syntax, bool with_tools, const char *reply) {
    char expected[256];
    snprintf(expected, sizeof expected, "(content)%s", reply);
    check_after(syntax, "", with_tools ? &whole_calls : NULL, reply, expected);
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
    check(PLAIN, "<think>Cut off </thi", "(reasoning)Cut off </thi");
    check_stays_content(TAGS, true, "Write <think> and </think>.");
    check_after(TAGGED_LIST, "Assistant\n<think>\n", &whole_calls, "Hm.\n</think>\nYes.",
                "(reasoning)Hm.(content)Yes.");
    check_after(TAGGED_LIST, "Assistant\n<think></think>", &whole_calls, "Yes.", "(content)Yes.");
}

TEST(what_is_no_call_stays_content) {
    check_stays_content(TAGS, false, "<tool_call>" WEATHER "</tool_call>");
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
    ReplyReader *reader = reply_reader_new(formats[syntax], false, &streamed_calls);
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

TEST(arguments_stream_once_the_name_is_known) {
    check_given_at_once(TAGS, "<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": \"Zü", "(call f){\"a\": \"Zü");
    check_given_at_once(TAGS, "<tool_call>{\"arguments\": {\"a\": 1}, \"name\": \"f\"", "");
    check_given_at_once(LIST_OF_CALLS, "[TOOL_CALLS][" WEATHER ", {\"name\": \"f\", \"arguments\": {\"a",
                        WEATHER_CALL "(call f){\"a");
    check_given_at_once(CHANNELS, " to=functions.f<|message|>{\"a", "(call f){\"a");
    check_given_at_once(PARAMETERS, "<tool_call><function=f><parameter=a>\nOne\ntwo\n</par",
                        "(call f){\"a\":\"One\\ntwo");
    check_given_at_once(PARAMETERS, "<tool_call><function=f><parameter=a>\n12", "(call f){\"a\":");
    check_given_at_once(PYTHON, "<|tool_call_start|>[f(a=[True, 'x", "(call f){\"a\":[true, \"x");
}

TEST(a_streamed_call_that_breaks_stays_as_far_as_it_was_sent) {
    check_after(TAGS, "", &streamed_calls, "<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": oops}}",
                "(call f){\"a\": (content)oops}}");
    check_after(QUOTES, "", &streamed_calls, "<|tool_call>call:f{a:oops}", "(call f){\"a\":(content)oops}");
    check_after(PARAMETERS, "", &streamed_calls, "<tool_call><function=f><parameter=a>12", "(call f){\"a\":\"12");
}

TEST(calls_that_are_not_json) {
    check(PARAMETERS,
          "So\n\n<tool_call> <function=f><parameter=a>b</parameter></function>\n<tool_call><function=g></function>",
          "(content)So(call f){\"a\":\"b\"}(call g){}");
    check(PYTHON, "<|tool_call_start|>[f(a='it's', b=\"\\x41\\d\\'\",c=-1.5e3), g()]<|tool_call_end|> Done.",
          "(call f){\"a\":\"it's\",\"b\":\"\\u0041\\\\d'\",\"c\":-1.5e3}(call g){}(content)Done.");
    check(QUOTES, "<|tool_call>call:f{a:{b c:<|\"|><|\"<|\"|>}}<tool_call|>", "(call f){\"a\":{\"b c\":\"<|\\\"\"}}");
    check(PARAMETERS, "<tool_call><tool_call><function=f></function>", "(content)<tool_call>(call f){}");
    check_stays_content(PARAMETERS, true, "The tag <tool_call> opens one.");
    check_stays_content(PARAMETERS, true, "<tool_call>\n<function=f>\n<parameter=a>\nCut off");
    check_stays_content(PYTHON, true, "<|tool_call_start|>[f(a=01)]");
    check_stays_content(PYTHON, true, "<|tool_call_start|>[f(a=\"\\ud800\")]");
}

TEST(a_reply_ends_with_the_one_call_that_it_may_have) {
    for (int streams = 0; streams < 2; streams++) {
        const ToolSet tools = {.streams = streams};
        check_after(TAGS, "", &tools, "<tool_call>" WEATHER "</tool_call>And<tool_call>" WEATHER, WEATHER_CALL);
        check_after(LIST_OF_CALLS, "", &tools, "[TOOL_CALLS][" WEATHER ", " WEATHER "]", WEATHER_CALL);
        check_after(PYTHON, "", &tools, "<|tool_call_start|>[f(), g()]", "(call f){}");
    }
}

static ByteBuffer draw_reply(const ReplySyntax *syntax, uint64_t *seed) {
    static const char *const fragments[] = {(WEATHER),
                                            ("[" WEATHER "]"),
                                            "{}",
                                            "{",
                                            "}",
                                            "[",
                                            "\"",
                                            "\\",
                                            " ",
                                            "\n",
                                            "<",
                                            "é",
                                            "word",
                                            "f<｜tool▁sep｜>",
                                            "to=functions.f<|message|>",
                                            "<function=f><parameter=a>",
                                            "</parameter></function>",
                                            "call:f{a:",
                                            "<|\"|>",
                                            "}<tool_call|>",
                                            "[f(a=",
                                            "'",
                                            "1",
                                            ")"};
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
    for (uint64_t round = 0, seed = 1; round < 10000; round++) {
        const ChatFormat *format = formats[round % SYNTAXES];
        const char *prompt = draw(&seed, 4) ? "" : "<think>";
        ByteBuffer reply = draw_reply(chat_format_syntax(format), &seed), read[3];
        const ToolSet *tools = draw(&seed, 2) ? &whole_calls : &streamed_calls;
        for (int i = 0; i < 3; i++)
            read[i] = read_in_cuts(reader_after(format, prompt, tools), bytes_view(&reply), i * i, round);
        assert_string_equal((const char *)read[0].bytes, (const char *)read[1].bytes);
        assert_string_equal((const char *)read[0].bytes, (const char *)read[2].bytes);
        with_calls += strstr((const char *)read[0].bytes, "(call ") != NULL;
        for (int i = 0; i < 3; i++) free(read[i].bytes);
        free(reply.bytes);
    }
    assert_true(with_calls > 100);
}

static double seconds_to_read(int syntax, const char *start, const char *repeated, int times, int longest_cut) {
    ByteBuffer reply = {0};
    bytes_append(&reply, start, strlen(start));
    while (times--) bytes_append(&reply, repeated, strlen(repeated));
    clock_t before = clock();
    free(read_in_cuts(reply_reader_new(formats[syntax], false, &streamed_calls), bytes_view(&reply), longest_cut, 1)
             .bytes);
    free(reply.bytes);
    return (double)(clock() - before) / CLOCKS_PER_SEC;
}

TEST(time_is_linear) {
    static const struct {
        int syntax;
        const char *start, *repeated;
    } replies[] = {{TAGS, "<tool_call>{\"a\": \"", "<tool_call>{"},
                   {TAGS, "<tool_call>", "            "},
                   {TAGS, "", "<tool_call>["},
                   {TAGS, "<tool_call>{", "\"a\": {}, "},
                   {TAGS, "<think>", "</thin\n</thi"},
                   {PARAMETERS, "", "<tool_call><function=f><parameter=a>"}};
    for (size_t i = 0; i < 2 * COUNT_OF(replies); i++) {
        int syntax = replies[i / 2].syntax;
        const char *start = replies[i / 2].start, *repeated = replies[i / 2].repeated;
        double small = seconds_to_read(syntax, start, repeated, 1000, i % 2);
        assert_true(seconds_to_read(syntax, start, repeated, 16000, i % 2) < 64 * small + 0.05); // quadratic gives 256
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
        cmocka_unit_test(arguments_stream_once_the_name_is_known),
        cmocka_unit_test(a_streamed_call_that_breaks_stays_as_far_as_it_was_sent),
        cmocka_unit_test(calls_that_are_not_json),
        cmocka_unit_test(a_reply_ends_with_the_one_call_that_it_may_have),
        cmocka_unit_test(pieces_do_not_depend_on_the_cuts),
        cmocka_unit_test(time_is_linear),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
