#include "runtime/engine/request.h"

#include <stdlib.h>

// A template may render an answer differently from how it opened it, so the next turn is only sure to share what comes
// before that opening. Any guess here is safe: it decides where state is kept, and nothing else.
static int count_turn_tokens(const Request *request, const Tokenizer *tokenizer, Conversation conversation,
                             ByteView prompt) {
    conversation.add_generation_prompt = false;
    size_t size, shared = 0;
    char *turn = chat_format_render(request->format, conversation, &size, &(Error){0});
    if (!turn) return 0;
    while (shared < size && shared < prompt.size && (uint8_t)turn[shared] == prompt.bytes[shared]) shared++;
    free(turn);
    TokenList opening = {0};
    bool known = tokenizer_encode(tokenizer, (const char *)prompt.bytes + shared, prompt.size - shared, false, &opening,
                                  &(Error){0});
    free(opening.ids);
    return known ? max_of((int)request->prompt.count - max_of(opening.count, 1), 0) : 0;
}

char *request_converse(Request *request, const Model *model, Conversation conversation, size_t *size, Error *error) {
    const Tokenizer *tokenizer = model_tokenizer(model, request->adapter);
    char *text = chat_format_render(request->format, conversation, size, error);
    // The template writes BOS itself if the model wants one.
    if (!text || !tokenizer_encode(tokenizer, text, *size, false, &request->prompt, error)) return free(text), NULL;
    request->turn_end = count_turn_tokens(request, tokenizer, conversation, (ByteView){(const uint8_t *)text, *size});
    return text;
}

bool request_check_prompt(const Request *request, const Model *model, Error *error) {
    const TokenList *prompt = &request->prompt;
    int vocabulary = model_vocabulary(model, request->adapter);
    if (!prompt->count) return FAIL(error, "the prompt is empty, and this tokenizer adds no first token");
    if (prompt->count > (size_t)model->plan->context)
        return FAIL(error,
                    "the prompt has %zu tokens, but the context is %d; --context sets it when the model is built",
                    prompt->count, model->plan->context);
    for (size_t i = 0; i < prompt->count; i++)
        if (prompt->ids[i] < 0 || prompt->ids[i] >= vocabulary)
            return FAIL(error, "token id %d is out of range: the vocabulary has %d", prompt->ids[i], vocabulary);
    return true;
}
