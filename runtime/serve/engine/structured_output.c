// Answers that are more than text: those with reasoning and tool calls, and those that are held to a schema.
#include <math.h>
#include <stdlib.h>

#include "runtime/serve/engine/logits.h"

struct Constraint {
    GrammarState *grammar; // it takes over from the reader where the content begins
};

static bool begin(Generation *generation) {
    const Request *request = generation->request;
    if (request->format &&
        !(generation->reader = reply_reader_new(request->format, request->opens_reasoning, request->tools)))
        return FAIL(&generation->error, "out of memory");
    if (!request->grammar) return true;
    if (!(generation->constraint = malloc(sizeof *generation->constraint)))
        return FAIL(&generation->error, "out of memory");
    return (generation->constraint->grammar = grammar_start(request->grammar, request->trie, &generation->error));
}

static void end(Generation *generation) {
    if (generation->constraint) grammar_state_free(generation->constraint->grammar);
    free(generation->constraint);
    reply_reader_free(generation->reader);
}

static bool parse(Generation *generation, bool is_last, ReplySink *sink) {
    ByteView text = bytes_view(&generation->text);
    bool ok =
        !text.size || reply_reader_push(generation->reader, (const char *)text.bytes, text.size, sink, generation);
    if (generation->constraint && reply_reader_place(generation->reader) == REPLY_IN_MARKER)
        return ok; // a marker that was cut off is no part of a value
    return (!is_last || reply_reader_finish(generation->reader, sink, generation)) && ok;
}

// Grammars

// While there is a reader: whether a token belongs to the reasoning or the markers around it.
static bool is_preamble(const Generation *generation, ByteView token_text) {
    const ReplyReader *reader = generation->reader;
    return (reply_reader_place(reader) != REPLY_BEFORE_CONTENT || reply_reader_may_begin_marker(reader, token_text)) &&
           reply_reader_is_preamble(reader, token_text);
}

static bool advance_grammar(Generation *generation, const Tokenizer *tokenizer, int32_t token) {
    if (generation->reader && is_preamble(generation, text_of_token(tokenizer, token))) return false;
    if (generation->reader) generation_read_text(generation, true);
    reply_reader_free(generation->reader);
    generation->reader = NULL;
    return grammar_accept(generation->constraint->grammar, token) && grammar_must_end(generation->constraint->grammar);
}

// Most tokens are ruled out by their first byte.
static void allow_preamble(const Generation *generation, const Tokenizer *tokenizer, float *logits,
                           const float *unmasked, int vocabulary) {
    bool may_start[256];
    for (int byte = 0; byte < 256; byte++)
        may_start[byte] = reply_reader_is_preamble(generation->reader, (ByteView){&(uint8_t){byte}, 1});
    for (int token = 0; token < vocabulary; token++) {
        ByteView text = text_of_token(tokenizer, token);
        if (text.size && may_start[*text.bytes] && is_preamble(generation, text)) logits[token] = unmasked[token];
    }
}

// An end token may come exactly when the value is whole. `unmasked` is as long as the logits.
static void constrain(Generation *generation, const Model *model, float *logits, float *unmasked, int vocabulary) {
    const ReplyReader *reader = generation->reader;
    bool may_end = grammar_may_end(generation->constraint->grammar);
    if (may_end || reader) memcpy(unmasked, logits, vocabulary * sizeof *logits);
    if (!reader || reply_reader_place(reader) == REPLY_BEFORE_CONTENT)
        grammar_mask(generation->constraint->grammar, logits, vocabulary);
    else
        for (int token = 0; token < vocabulary; token++) logits[token] = -INFINITY;
    if (reader)
        allow_preamble(generation, model_tokenizer(model, generation->request->adapter), logits, unmasked, vocabulary);
    logits_set_end_tokens(generation, model, logits, may_end ? unmasked : NULL, -INFINITY);
}

// Reasoning takes any token but an end, or one that runs past its marker into content. So it seldom needs a mask.
static int32_t sample_under_grammar(Generation *generation, const Model *model, float *logits, int vocabulary) {
    if (generation->reader && reply_reader_place(generation->reader) == REPLY_IN_REASONING) {
        const Tokenizer *tokenizer = model_tokenizer(model, generation->request->adapter);
        logits_set_end_tokens(generation, model, logits, NULL, -INFINITY);
        int32_t token = logits_sample(generation, logits, vocabulary);
        if (token < 0 || is_preamble(generation, text_of_token(tokenizer, token))) return token;
    }
    constrain(generation, model, logits, logits + vocabulary, vocabulary);
    return logits_sample(generation, logits, vocabulary);
}

const StructuredOutput structured_output = {begin,          end, chat_format_marker, parse, sample_under_grammar,
                                            advance_grammar};
