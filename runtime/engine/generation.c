#include "runtime/engine/generation.h"

#include <stdlib.h>

#include "templates/random.h"

static int most_new_tokens(const Request *request, const Model *model) {
    return min_of(request->max_tokens, model->plan->context - (int)request->prompt.count + 1); // the last is not fed
}

bool generation_begin(Generation *generation, const Model *model) {
    const Request *request = generation->request;
    const Steering *steering = &request->steering;
    generation->count = (int)request->prompt.count;
    generation->tokens = malloc(sizeof(int32_t) * (generation->count + most_new_tokens(request, model)));
    if (!generation->tokens) return FAIL(&generation->error, "out of memory");
    memcpy(generation->tokens, request->prompt.ids, sizeof(int32_t) * generation->count);
    text_stream_start(&generation->stream, model_tokenizer(model, request->adapter));
    if (!request->format) text_stream_skip(&generation->stream, generation->tokens, generation->count);
    if (steering->grammar) generation->grammar = grammar_start(steering->grammar, steering->trie, &generation->error);
    return !steering->grammar || generation->grammar;
}

Sampling generation_sampling(const Generation *generation) {
    Sampling sampling = generation->request->sampling;
    if (generation->choice) sampling.seed = random_bits(sampling.seed, generation->choice);
    return sampling;
}

// Text

static void add_text(void *context, const char *text, size_t size) {
    bytes_append(&((Generation *)context)->text, text, size);
}

// Cuts the text before the first stop string in it, if there is one.
static bool cut_at_stop(Generation *generation) {
    const Request *request = generation->request;
    ByteBuffer *text = &generation->text;
    size_t whole = text->size;
    for (const ByteView *stop = request->stops; whole && stop < request->stops + request->stop_count; stop++) {
        const uint8_t *found = memmem(text->bytes, whole, stop->bytes, stop->size);
        if (found) text->size = min_of(text->size, found - text->bytes);
    }
    return text->size < whole;
}

// How much of the text can begin no stop string.
static size_t settled_size(const Generation *generation) {
    const Request *request = generation->request;
    ByteView text = bytes_view(&generation->text);
    for (size_t start = 0; start < text.size; start++)
        for (int i = 0; i < request->stop_count; i++)
            if (bytes_start_with(request->stops[i], bytes_between(text, start, text.size))) return start;
    return text.size;
}

static void add_token_text(Generation *generation, const Tokenizer *tokenizer, int32_t token) {
    const ChatFormat *format = generation->request->format;
    size_t size;
    const char *marker = format ? chat_format_marker(format, tokenizer, token, &size) : NULL;
    if (!marker) {
        text_stream_push(&generation->stream, token, add_text, generation);
        return;
    }
    generation->text.failed |=
        !text_stream_finish(&generation->stream, add_text, generation); // what it held comes first
    add_text(generation, marker, size);
}

static void report_settled(Generation *generation, size_t size, const Logprobs *logprobs) {
    ByteBuffer *text = &generation->text;
    if (size || logprobs) generation->report(generation, (Progress){{text->bytes, size}, logprobs, false});
    if (size) memmove(text->bytes, text->bytes + size, text->size -= size);
}

void generation_advance(Generation *generation, const Model *model, int32_t token, const Logprobs *logprobs) {
    const Request *request = generation->request;
    generation->tokens[generation->count++] = token;
    generation->new_tokens++;
    bool ends = model_ends_at(model, request->adapter, token);
    if (!ends) add_token_text(generation, model_tokenizer(model, request->adapter), token);
    if (!ends && generation->grammar && grammar_accept(generation->grammar, token))
        generation->finish = grammar_must_end(generation->grammar) ? FINISH_STOP : FINISH_NOT_YET;
    if (ends) generation->finish = FINISH_STOP;
    if (!generation->finish && generation->new_tokens == most_new_tokens(request, model))
        generation->finish = FINISH_LENGTH;
    if (generation->finish) generation->text.failed |= !text_stream_finish(&generation->stream, add_text, generation);
    if (cut_at_stop(generation)) generation->finish = FINISH_STOP;
    if (generation->text.failed) generation->finish = FINISH_FAILED, error_set(&generation->error, "out of memory");
    report_settled(generation, generation->finish ? generation->text.size : settled_size(generation),
                   ends ? NULL : logprobs);
}

void generation_end(Generation *generation, Finish finish) {
    generation->finish = finish;
    if (generation->stream.tables) text_stream_finish(&generation->stream, add_text, generation);
    if (generation->grammar) grammar_state_free(generation->grammar);
    free(generation->text.bytes);
    free(generation->tokens);
    generation->report(generation, (Progress){.is_last = true});
}
