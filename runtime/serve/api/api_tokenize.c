// /tokenize and /detokenize, as vLLM has them.
#include <stdlib.h>

#include "runtime/serve/api/api.h"
#include "runtime/serve/api/body.h"
#include "runtime/serve/api/token_text.h"

static void write_tokens(CompletionParams *params, bool with_names) {
    const TokenList *tokens = &params->requests->prompt;
    JsonWriter *json = &params->response, ids = {0}, names = {0};
    for (size_t i = 0; i < tokens->count; i++) {
        json_write_item(&ids, json_integer(tokens->ids[i]));
        if (with_names) json_write_item(&names, token_name(params_tokenizer(params), tokens->ids[i]));
    }
    json_write_raw(json, "{");
    json_write_members(
        json, json_pack("{si si}", "count", (int)tokens->count, "max_model_len", params->catalog->model->context));
    json_write_list(json, ",\"tokens\":", &ids);
    if (with_names) json_write_list(json, ",\"token_strs\":", &names);
    json_write_raw(json, with_names ? "}" : ",\"token_strs\":null}");
}

static bool tokenize(CompletionParams *params, json_t *body, Refusal *refusal) {
    static const char *const of_chat[] = {"model", "add_special_tokens", "return_token_strs", CONVERSATION_FIELDS,
                                          NULL};
    static const char *const of_text[] = {"model", "add_special_tokens", "return_token_strs", "prompt", NULL};
    bool is_chat = field_of(body, "messages") != NULL, with_names = false;
    if (!is_chat && !json_is_string(field_of(body, "prompt")))
        return REFUSE(refusal, "prompt", "the body must have 'messages', or a 'prompt' that is a string");
    if (!fields_are_among(body, is_chat ? of_chat : of_text, refusal) ||
        !field_boolean(body, "return_token_strs", &with_names, refusal) ||
        !(is_chat ? params_read_chat : params_read_prompts)(params, body, refusal))
        return false;
    write_tokens(params, with_names);
    return true;
}

static bool write_text(CompletionParams *params, const TokenList *tokens, Refusal *refusal) {
    int vocabulary = model_vocabulary(params->catalog->model, params->served->adapter);
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] < 0 || tokens->ids[i] >= vocabulary)
            return REFUSE(refusal, "tokens", "token id %d is out of range: the vocabulary has %d", tokens->ids[i],
                          vocabulary);
    ByteBuffer text = {0};
    bool ok = tokens_decode(params_tokenizer(params), tokens, MAX_BODY_BYTES, &text) ||
              REFUSE(refusal, "tokens", "the text would have more than %d bytes", MAX_BODY_BYTES);
    if (ok)
        json_write(&params->response,
                   text.failed ? NULL : json_pack("{so}", "prompt", json_of_bytes(bytes_view(&text))));
    free(text.bytes);
    return ok;
}

static bool detokenize(CompletionParams *params, json_t *body, Refusal *refusal) {
    static const char *const known[] = {"model", "tokens", NULL};
    TokenList tokens = {0};
    bool ok = fields_are_among(body, known, refusal) && params_read_model(params, body, refusal) &&
              (read_token_ids(field_of(body, "tokens"), &tokens) ||
               REFUSE(refusal, "tokens", "'tokens' must be a list of token ids")) &&
              write_text(params, &tokens, refusal);
    free(tokens.ids);
    return ok;
}

const Api tokenize_api = {tokenize, .error = openai_error};
const Api detokenize_api = {detokenize, .error = openai_error};
