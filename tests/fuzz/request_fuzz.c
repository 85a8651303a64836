// The input is the body of a request for completions. A refusal must say why, and an order must be fit to run.
#include "runtime/server/order.h"
#include "tests/chat/replies.h"
#include "tests/fuzz/vocabulary.h"

static const char settings[] = "{\"replies\": [{\"call\": [\"<c>\"], \"call_end\": [\"</c>\"]}]}";
static const char template[] =
    "{% if tools %}{{ tools | tojson }}<c></c>{% endif %}{{ reasoning_effort }}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}"
    "{% for call in m.tool_calls %}<c>{{ call.function.arguments | tojson }}</c>{% endfor %}{% endfor %}";

static void check_order(const Order *order, const ModelPlan *plan) {
    assert(order->request_count > 0 && order->request_count * order->answers <= MAX_CHOICES);
    for (const Request *request = order->requests; request < order->requests + order->request_count; request++) {
        assert(request->prompt.count > 0 && request->prompt.count <= (size_t)plan->context && request->max_tokens > 0);
        for (size_t i = 0; i < request->prompt.count; i++) assert((unsigned)request->prompt.ids[i] < TOKEN_COUNT);
        for (int i = 0; i < request->steering.bias_count; i++)
            assert((unsigned)request->steering.biases[i].token < TOKEN_COUNT);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const ModelPlan plan = {.name = "model", .vocabulary = TOKEN_COUNT, .context = 512};
    static Vocabulary vocabulary;
    static Model model = {.plan = &plan};
    static Catalog catalog;
    static Menu menu = {.catalog = &catalog};
    if (!model.tokenizer) {
        vocabulary = make_vocabulary();
        model.tokenizer = vocabulary.tokenizer;
        menu.format = format_from(settings, template);
        if (!menu.format || !catalog_open(&catalog, &model, &(Error){0})) abort();
    }
    for (int is_chat = 0; is_chat < 2; is_chat++) {
        Order order;
        Refusal refusal = {0};
        if (order_read(&order, &menu, (ByteView){bytes, size}, is_chat, 0, &refusal)) check_order(&order, &plan);
        else assert(*refusal.error.message);
        order_free(&order);
    }
    return 0;
}
