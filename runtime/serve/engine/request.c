#include "runtime/serve/engine/request.h"

#include <stdlib.h>

#include "runtime/text/chat/prompt.h"

char *request_converse(Request *request, const Model *model, Conversation conversation, size_t *size, Error *error) {
    const Tokenizer *tokenizer = model_tokenizer(model, request->adapter);
    JinjaOutput prompt;
    if (!prompt_render(request->format, conversation, &prompt, error)) return NULL;
    if (!prompt_tokenize(request->format, tokenizer, &prompt, model->context, &request->prompt, error))
        return free(prompt.text), NULL;
    if (request->prompt.count <= (size_t)model->context)
        request->turn_end = prompt_turn_end(request->format, tokenizer, conversation, &prompt, request->prompt.count);
    *size = prompt.size;
    return prompt.text;
}

bool request_check_prompt(const Request *request, const Model *model, Error *error) {
    const TokenList *prompt = &request->prompt;
    int vocabulary = model_vocabulary(model, request->adapter);
    if (!prompt->count) return FAIL(error, "the prompt is empty, and this tokenizer adds no first token");
    if (prompt->count > (size_t)model->context)
        return FAIL(error, "the prompt has %zu tokens, but the context is %d; %s", prompt->count, model->context,
                    model->context < model->plan->context ? "the GPU has no room for more"
                                                          : "--context sets it when the model is built");
    for (size_t i = 0; i < prompt->count; i++)
        if (prompt->ids[i] < 0 || prompt->ids[i] >= vocabulary)
            return FAIL(error, "token id %d is out of range: the vocabulary has %d", prompt->ids[i], vocabulary);
    return true;
}
