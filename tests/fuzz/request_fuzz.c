// The input is the body of a request, to each API in turn. A refusal must say why, and what is accepted must be fit to
// run.
#include "runtime/serve/api/api.h"
#include "tests/chat/replies.h"
#include "tests/fuzz/vocabulary.h"

static const char settings[] = "{\"replies\": [{\"call\": [\"<c>\"], \"call_end\": [\"</c>\"]}]}";
static const char template[] =
    "{% if tools %}{{ tools | tojson }}<c></c>{% endif %}{{ reasoning_effort }}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}"
    "{% for call in m.tool_calls %}<c>{{ call.function.arguments | tojson }}</c>{% endfor %}{% endfor %}";

static void check_params(const CompletionParams *params, const ModelPlan *plan) {
    assert(params->request_count > 0 && params->request_count * params->answers <= MAX_CHOICES);
    for (const Request *request = params->requests; request < params->requests + params->request_count; request++) {
        assert(request->prompt.count > 0 && request->prompt.count <= (size_t)plan->context);
        for (size_t i = 0; i < request->prompt.count; i++) assert((unsigned)request->prompt.ids[i] < TOKEN_COUNT);
        for (int i = 0; i < request->stop_token_count; i++) assert((unsigned)request->stop_tokens[i] < TOKEN_COUNT);
        for (int i = 0; i < request->bias_count; i++) assert((unsigned)request->biases[i].token < TOKEN_COUNT);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const ModelPlan plan = {.name = "model", .vocabulary = TOKEN_COUNT, .context = 512};
    static Vocabulary vocabulary;
    static Model model = {.plan = &plan};
    model.context = plan.context;
    static Catalog catalog;
    if (!model.tokenizer) {
        vocabulary = make_vocabulary();
        model.tokenizer = vocabulary.tokenizer;
        if (!catalog_open(&catalog, &model, (Words){0}, NULL, &plan.defaults, &(Error){0})) abort();
        if (!(catalog.base->format = format_from(settings, template))) abort();
    }
    static const Api *const apis[] = {&chat_api,         &completions_api, &responses_api, &messages_api,
                                      &count_tokens_api, &tokenize_api,    &detokenize_api};
    for (size_t i = 0; i < COUNT_OF(apis); i++) {
        CompletionParams params = {apis[i], .catalog = &catalog};
        Refusal refusal = {0};
        ByteBuffer body = {0};
        bytes_append(&body, bytes, size);
        bool ok = params_read(&params, &body, &refusal);
        free(body.bytes);
        if (ok && apis[i]->writer) check_params(&params, &plan);
        else if (ok) assert(json_writer_size(&params.response));
        else assert(*refusal.error.message);
        params_free(&params);
    }
    return 0;
}
