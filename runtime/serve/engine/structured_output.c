// Answers that are more than text: those with reasoning and tool calls, and those that are held to a schema.
#include "runtime/serve/engine/generation.h"
#include "runtime/text/chat/constraint.h"

static ReplyRules rules_of(const Request *request) {
    return (ReplyRules){request->format, request->trie,
                        request->tools && request->tools->is_held ? request->tools : NULL, request->grammar,
                        request->opens_reasoning};
}

static bool begin(Generation *generation) {
    const Request *request = generation->request;
    if (request->format &&
        !(generation->reader = reply_reader_new(request->format, request->opens_reasoning, request->tools)))
        return FAIL(&generation->error, "out of memory");
    ReplyRules rules = rules_of(request);
    return !(rules.tools || rules.content) || (generation->constraint = constraint_new(rules, &generation->error));
}

static void end(Generation *generation) {
    constraint_free(generation->constraint);
    reply_reader_free(generation->reader);
}

static bool parse(Generation *generation, bool is_last, ReplySink *sink) {
    ReplyReader *reader = generation->reader;
    ByteView text = bytes_view(&generation->text);
    bool ok = !text.size || reply_reader_push(reader, (const char *)text.bytes, text.size, sink, generation);
    if (reply_reader_has_ended(reader) && !generation->finish) generation->finish = FINISH_STOP;
    if (is_last && !(generation->constraint && constraint_is_in_marker(generation->constraint)))
        ok &= reply_reader_finish(reader, sink, generation);
    return ok;
}

static bool advance(Generation *generation, const Tokenizer *tokenizer, int32_t token) {
    (void)tokenizer;
    constraint_accept(generation->constraint, token);
    if (generation->reader && constraint_is_in_content(generation->constraint)) {
        generation_read_text(generation, true);
        reply_reader_free(generation->reader);
        generation->reader = NULL;
    }
    return constraint_must_end(generation->constraint);
}

static Lookahead *look_ahead(const Request *request) {
    return lookahead_new(rules_of(request));
}

const StructuredOutput structured_output = {begin,
                                            end,
                                            chat_format_marker,
                                            parse,
                                            advance,
                                            constraint_mask,
                                            constraint_allows,
                                            constraint_may_end,
                                            constraint_is_in_content,
                                            look_ahead,
                                            lookahead_free,
                                            lookahead_guess,
                                            lookahead_rules_out};
