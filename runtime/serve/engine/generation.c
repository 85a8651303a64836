// A token's way: the stream decodes it, the reader takes the text apart, and content is searched for stop strings.
#include "runtime/serve/engine/generation.h"

#include <limits.h>
#include <stdlib.h>

#include "runtime/serve/engine/logits.h"
#include "templates/random.h"

static int most_new_tokens(const Request *request, const Model *model) {
    const GenerationSettings *settings = &request->settings;
    int prompt = (int)request->prompt.count;
    int wanted = settings->max_new_tokens        ? settings->max_new_tokens
                 : settings->max_length > prompt ? settings->max_length - prompt
                                                 : INT_MAX;
    return min_of(wanted, model->context - prompt + 1); // the last is not fed
}

bool generation_begin(Generation *generation, const Model *model) {
    const Request *request = generation->request;
    generation->count = (int)request->prompt.count;
    int most_tokens = generation->count + most_new_tokens(request, model);
    generation->tokens = malloc(sizeof(int32_t) * most_tokens);
    if (!generation->tokens) return FAIL(&generation->error, "out of memory");
    memcpy(generation->tokens, request->prompt.ids, sizeof(int32_t) * generation->count);
    text_stream_start(&generation->stream, model_tokenizer(model, request->adapter));
    if (!request->format || request->keeps_first_space)
        text_stream_skip(&generation->stream, generation->tokens, generation->count);
    return (!request->structured || request->structured->begin(generation)) &&
           (logits_begin(generation, model, most_tokens) || FAIL(&generation->error, "out of memory"));
}

Sampling generation_sampling(const Generation *generation) {
    Sampling sampling = generation->request->settings.sampling;
    if (generation->choice) sampling.seed = random_bits(sampling.seed, generation->choice);
    return sampling;
}

// Content

static int stops_in_force(const Generation *generation) {
    const Request *request = generation->request;
    return generation->new_tokens > request->min_tokens ? request->settings.stop_count : 0;
}

// Cuts it before the first stop string in it, if there is one.
static void cut_at_stop(Generation *generation) {
    const StopString *stops = generation->request->settings.stops;
    ByteBuffer *content = &generation->content;
    size_t whole = content->size;
    for (const StopString *stop = stops; whole && stop < stops + stops_in_force(generation); stop++) {
        const uint8_t *found = memmem(content->bytes, whole, stop->text, stop->size);
        if (found && found < content->bytes + content->size)
            content->size = found - content->bytes, generation->met_stop = stop;
    }
}

// How much of it can begin no stop string.
static size_t settled_size(const Generation *generation) {
    const StopString *stops = generation->request->settings.stops;
    ByteView content = bytes_view(&generation->content);
    for (size_t start = 0; start < content.size; start++)
        for (const StopString *stop = stops; stop < stops + stops_in_force(generation); stop++)
            if (content.size - start <= stop->size &&
                memcmp(stop->text, content.bytes + start, content.size - start) == 0)
                return start;
    return content.size;
}

static void report_content(Generation *generation, size_t size) {
    ByteBuffer *content = &generation->content;
    if (!size) return;
    generation->report(generation,
                       (GenerationEvent){.piece = {REPLY_CONTENT, (const char *)content->bytes, size, NULL}});
    memmove(content->bytes, content->bytes + size, content->size -= size);
}

static void take_piece(void *context, ReplyPiece piece) {
    Generation *generation = context;
    if (generation->met_stop) return;
    if (piece.kind == REPLY_REASONING) generation->reasoning_tokens = generation->new_tokens;
    if (piece.kind != REPLY_CONTENT) {
        report_content(generation, generation->content.size);
        generation->report(generation, (GenerationEvent){.piece = piece});
    } else {
        bytes_append(&generation->content, piece.text, piece.size);
        cut_at_stop(generation);
    }
}

// Text

static void add_text(void *context, const char *text, size_t size) {
    bytes_append(&((Generation *)context)->text, text, size);
}

static void flush_stream(Generation *generation) {
    generation->text.failed |= !text_stream_finish(&generation->stream, add_text, generation);
}

static void decode_token(Generation *generation, const Tokenizer *tokenizer, int32_t token) {
    const Request *request = generation->request;
    size_t size;
    const char *marker =
        generation->reader ? request->structured->marker(request->format, tokenizer, token, &size) : NULL;
    if (marker) flush_stream(generation), add_text(generation, marker, size);
    else text_stream_push(&generation->stream, token, add_text, generation);
}

void generation_read_text(Generation *generation, bool is_last) {
    ByteBuffer *text = &generation->text;
    if (is_last) flush_stream(generation);
    if (generation->reader) text->failed |= !generation->request->structured->parse(generation, is_last, take_piece);
    else if (text->size)
        take_piece(generation, (ReplyPiece){REPLY_CONTENT, (const char *)text->bytes, text->size, NULL});
    text->size = 0;
}

// Tokens

int generation_tokens_allowed(const Generation *generation, const Model *model) {
    const Request *request = generation->request;
    return request->draws_nothing ? 0 : most_new_tokens(request, model) - generation->new_tokens;
}

bool generation_ends_at(const Generation *generation, const Model *model, int32_t token) {
    const Request *request = generation->request;
    for (int i = 0; i < request->stop_token_count; i++)
        if (token == request->stop_tokens[i]) return true;
    return !request->ignores_end && model_ends_at(model, request->adapter, token);
}

void generation_advance(Generation *generation, const Model *model, int32_t token, const Logprobs *logprobs) {
    const Request *request = generation->request;
    const Tokenizer *tokenizer = model_tokenizer(model, request->adapter);
    generation->tokens[generation->count++] = token;
    generation->new_tokens++;
    bool ends = generation_ends_at(generation, model, token);
    if ((logprobs || request->reports_tokens) && (!ends || request->reports_end))
        generation->report(generation, (GenerationEvent){.token = &token, .logprobs = logprobs});
    if (!ends) {
        ends = generation->constraint && request->structured->accept(generation, tokenizer, token);
        decode_token(generation, tokenizer, token);
    }
    bool is_last = ends || generation->new_tokens == most_new_tokens(request, model);
    generation_read_text(generation, is_last);
    is_last |= generation->met_stop != NULL;
    report_content(generation, is_last ? generation->content.size : settled_size(generation));
    if (generation->text.failed || generation->content.failed)
        generation->finish = FINISH_FAILED, error_set(&generation->error, "out of memory");
    else if (is_last && !generation->finish)
        generation->finish = ends || generation->met_stop ? FINISH_STOP : FINISH_LENGTH;
}

void generation_end(Generation *generation, Finish finish) {
    generation->finish = finish;
    if (generation->stream.tables) flush_stream(generation);
    if (generation->request->structured) generation->request->structured->end(generation);
    logits_end(generation);
    free(generation->text.bytes);
    free(generation->content.bytes);
    free(generation->tokens);
    generation->report(generation, (GenerationEvent){.is_last = true});
}
