#include "compiler/calibrate/corpus.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "compiler/base/text.h"
#include "runtime/base/text_file.h"
#include "runtime/base/utf8.h"
#include "runtime/text/jinja/jinja.h"
#include "templates/random.h"

enum { SEQUENCE_TOKENS = 256, MOST_FILE_BYTES = 4 << 20 };

static TokenList keep_tokens(Arena *arena, TokenList tokens) {
    TokenList kept = {tokens.count ? arena_copy(arena, tokens.ids, tokens.count * sizeof *tokens.ids) : NULL,
                      .count = tokens.count};
    free(tokens.ids);
    return kept;
}

// A tokenizer may have more tokens than its model. Those are left out.
static TokenList encode(Arena *arena, const Tokenizer *tokenizer, int vocabulary, const char *text) {
    TokenList tokens = {0};
    Error error;
    if (!tokenizer_encode(tokenizer, text, strlen(text), false, &tokens, &error)) fatal("%s", error.message);
    size_t kept = 0;
    for (size_t i = 0; i < tokens.count; i++)
        if (tokens.ids[i] < vocabulary) tokens.ids[kept++] = tokens.ids[i];
    tokens.count = kept;
    return keep_tokens(arena, tokens);
}

// What the tokenizer puts before every text, and then `count` tokens.
static TokenList start_text(Arena *arena, const Tokenizer *tokenizer, int vocabulary, const int32_t *tokens,
                            int count) {
    int first_count = 0;
    const int32_t *first = tokenizer ? tokenizer_first_tokens(tokenizer, &first_count) : NULL;
    TokenList text = {.ids = NEW_ARRAY(arena, int32_t, first_count + count)};
    for (int i = 0; i < first_count; i++)
        if (first[i] < vocabulary) text.ids[text.count++] = first[i];
    for (int i = 0; i < count; i++) text.ids[text.count++] = tokens[i];
    return text;
}

// The file

// Its start, which may come through a pipe, with lines that end in \n alone.
static const char *read_text(Arena *arena, const char *path, Location named_at) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    uint8_t *bytes = arena_alloc(arena, MOST_FILE_BYTES + 1);
    size_t size = stream ? fread(bytes, 1, MOST_FILE_BYTES, stream) : 0;
    if (!stream || ferror(stream)) fatal_at(named_at, "cannot read %s to calibrate on: %s", path, strerror(errno));
    fclose(stream);
    Utf8Scan scan = utf8_scan((ByteView){bytes, size});
    size_t valid = strnlen((const char *)bytes, scan.valid_size);
    if (valid < (size == MOST_FILE_BYTES && scan.status == UTF8_CUT_OFF ? scan.valid_size : size))
        fatal_at(named_at, "%s is not UTF-8 text, from byte %zu on; save it as that to calibrate on it", path, valid);
    bytes[valid] = 0;
    const char *text = (const char *)text_without_mark((ByteView){bytes, valid}).bytes;
    if (!text[strspn(text, " \t\r\n")])
        fatal_at(named_at, "%s has no text to calibrate on; without a file, the model writes its own", path);
    return text_replace(arena, text, "\r\n", "\n");
}

// A long text gives pieces from all over it. They are dealt out so that each kind of batch has some from every part.
static void take_file(Arena *arena, Corpus *corpus, const Tokenizer *tokenizer, const TextSource *source) {
    enum { DEALING_STEP = 10 };
    _Static_assert(BATCHES % 2 != 0 && BATCHES % 5 != 0, "the step must reach every batch");
    const char *text = read_text(arena, source->path, source->named_at);
    if (!tokenizer)
        fatal_at(source->named_at, "the model has no tokenizer to read %s with; without a file, it writes its own text",
                 source->path);
    TokenList tokens = encode(arena, tokenizer, corpus->vocabulary, text);
    int64_t sequences = BATCHES * corpus->sequences, count = (int64_t)tokens.count;
    int64_t own = max_of(corpus->length - (int64_t)start_text(arena, tokenizer, corpus->vocabulary, NULL, 0).count, 1);
    bool is_enough = count >= sequences * own;
    for (int64_t i = 0; i < sequences && i * own < count; i++) {
        int64_t piece = i / corpus->sequences * DEALING_STEP % BATCHES + i % corpus->sequences * BATCHES;
        int64_t first = is_enough ? piece * count / sequences : i * own;
        TokenList sequence =
            start_text(arena, tokenizer, corpus->vocabulary, tokens.ids + first, min_of(own, count - first));
        int taken = min_of(sequence.count, corpus->length);
        memcpy(corpus->tokens + corpus->given, sequence.ids, taken * sizeof *sequence.ids);
        corpus->given += taken;
    }
}

// Openings. Left to itself a model keeps to a few kinds of text, so it is started on many.

static const char *const first_words[] = {
    "The history of",
    "def ",
    "Once upon a time",
    "In 1987,",
    "According to officials,",
    "Theorem 2.",
    "The species",
    "#include <",
    "I was",
    "Born in",
    "The city of",
    "Abstract\n\nWe",
    "Die",
    "Ingredients",
    "\"Why",
    "The film",
    "Patients with",
    "<html>",
    "During the war,",
    "La",
    "The company said",
    "The album",
    "中国",
    "The season",
};

static const char *const requests[] = {
    "Explain a scientific idea of your choice to a student.",
    "Write a function that parses a date, and explain how it works.",
    "Tell me about a person who changed the course of history.",
    "A train covers 180 km in 2.5 hours. How long does it take for 450 km? Show your steps.",
    "Write a short story with two characters who disagree.",
    "What should I see on a week's trip abroad?",
    "Escribe una carta a un amigo sobre tus planes.",
    "Summarize the arguments for and against a policy of your choice.",
    "Give me a JSON object that describes a book, and a shell command that searches it.",
    "My laptop will not start. What can I try?",
    "Describe an event in the news, as a reporter would.",
    "How does the immune system work?",
};

// A template may print the date, so it is told the same one each time.
static bool render_on_one_day(Arena *arena, const JinjaTemplate *template, const JinjaVariable *variables, int count,
                              JinjaOutput *prompt) {
    static const char name[] = "SOURCE_DATE_EPOCH";
    const char *own = getenv(name);
    if (own) own = arena_copy(arena, own, strlen(own));
    setenv(name, "1750000000", true);
    bool is_rendered = jinja_render(template, variables, count, JINJA_LIMITS, prompt, &(Error){0});
    if (own) setenv(name, own, true);
    else unsetenv(name);
    return is_rendered;
}

// Empty if the model has no template, or that refuses a plain question.
static TokenList start_conversation(Arena *arena, const Tokenizer *tokenizer, const TextSource *source,
                                    const char *request) {
    JinjaTemplate *template = source->chat->template.bytes ? jinja_compile(source->chat->template, &(Error){0}) : NULL;
    if (!template) return (TokenList){0};
    json_t *settings = json_loads(source->chat->settings, JSON_ALLOW_NUL, NULL), *value;
    json_t *messages = json_pack("[{ss ss}]", "role", "user", "content", request);
    LIST(JinjaVariable) variables = {0};
    const char *name;
    json_object_foreach (json_object_get(settings, "tokens"), name, value)
        if (json_is_string(value)) PUSH(arena, variables, {name, .value = value});
    PUSH(arena, variables, {"messages", .value = messages});
    PUSH(arena, variables, {"add_generation_prompt", .value = json_true()});
    PUSH(arena, variables, {.name = "tools"});
    PUSH(arena, variables, {.name = "documents"});
    JinjaOutput prompt = {0};
    TokenList tokens = {0};
    if (render_on_one_day(arena, template, variables.items, variables.count, &prompt))
        tokens = encode(arena, tokenizer, source->vocabulary, prompt.text);
    free(prompt.text);
    json_decref(messages);
    json_decref(settings);
    jinja_free(template);
    return tokens;
}

// Of every four, one is a conversation, two are first words, and one is any token, which also stands in for the others.
static void add_openings(Arena *arena, Corpus *corpus, const Tokenizer *tokenizer, const TextSource *source) {
    enum { ROUNDS = 3 * COUNT_OF(requests), KINDS = 4 };
    int known = tokenizer ? min_of(tokenizer_size(tokenizer), corpus->vocabulary) : corpus->vocabulary;
    for (int i = 0; i < ROUNDS * KINDS; i++) {
        TokenList opening = {0};
        if (tokenizer && i % KINDS == 0)
            opening = start_conversation(arena, tokenizer, source, requests[i / KINDS % COUNT_OF(requests)]);
        if (tokenizer && i % 2) {
            TokenList words = encode(arena, tokenizer, corpus->vocabulary, first_words[i / 2 % COUNT_OF(first_words)]);
            opening = start_text(arena, tokenizer, corpus->vocabulary, words.ids, words.count);
        }
        if (!opening.count || opening.count > (size_t)corpus->length * 3 / 4)
            opening = start_text(arena, tokenizer, corpus->vocabulary, &(int32_t){random_bits(0, i) % known}, 1);
        PUSH(arena, corpus->openings, opening);
    }
}

Corpus corpus_read(Arena *arena, const TextSource *source) {
    Corpus corpus = {.length = min_of(source->context, SEQUENCE_TOKENS), .vocabulary = source->vocabulary};
    corpus.sequences = CPU_STEP_ROWS / corpus.length;
    corpus.tokens = NEW_ARRAY(arena, int32_t, corpus_missing(&corpus));
    Error error;
    Tokenizer *tokenizer =
        source->tokenizer.size ? tokenizer_open(source->tokenizer.bytes, source->tokenizer.size, &error) : NULL;
    if (source->tokenizer.size && !tokenizer) fatal("%s", error.message);
    if (source->path) take_file(arena, &corpus, tokenizer, source);
    if (corpus_missing(&corpus)) add_openings(arena, &corpus, tokenizer, source);
    TokenList *ends = &corpus.end_tokens;
    ends->ids = NEW_ARRAY(arena, int32_t, source->end_token_count + 1);
    for (int i = 0; i < source->end_token_count; i++) ends->ids[ends->count++] = source->end_tokens[i];
    if (tokenizer) ends->ids[ends->count++] = tokenizer_end_token(tokenizer), tokenizer_close(tokenizer);
    return corpus;
}
