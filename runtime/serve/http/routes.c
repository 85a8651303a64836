// The routes, what is refused after the headers, and the routes that need no model.
#include <inttypes.h>

#include "runtime/serve/http/access.h"
#include "runtime/serve/http/connection.h"

static void send_text(Exchange *exchange, const char *headers, struct evbuffer *text) {
    exchange_respond(exchange, 200, headers, text);
    if (text) evbuffer_free(text);
}

static void serve_health(Exchange *exchange) {
    exchange_send_json(exchange, 200, json_pack("{ss}", "status", "ok"));
}

static void serve_metrics(Exchange *exchange) {
    Server *server = exchange->server;
    struct evbuffer *text = evbuffer_new();
    if (text) metrics_write(&server->metrics, runner_status(server->runner).counts, server->held_bytes, text);
    send_text(exchange, "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n" COMMON_HEADERS, text);
}

typedef struct Route {
    const char *path;
    void (*serve)(Exchange *exchange);
    enum { GETS = 0, POSTS = 1, IS_PUBLIC = 2, MANAGES_ADAPTERS = 4, HAS_ITEMS = 8 } traits;
} Route;

static const Route routes[] = {
    {"/", serve_page, IS_PUBLIC},
    {"/page", serve_page, IS_PUBLIC | HAS_ITEMS},
    {"/health", serve_health, IS_PUBLIC},
    {"/metrics", serve_metrics, GETS},
    {"/v1/models", serve_models, HAS_ITEMS},
    {"/v1/completions", serve_completions, POSTS},
    {"/v1/chat/completions", serve_chat_completions, POSTS},
    {"/v1/load_lora_adapter", serve_load_adapter, POSTS | MANAGES_ADAPTERS},
    {"/v1/unload_lora_adapter", serve_unload_adapter, POSTS | MANAGES_ADAPTERS},
};

static const Route *find_route(const char *path) {
    for (const Route *route = routes; route < routes + COUNT_OF(routes); route++) {
        size_t length = strlen(route->path);
        if (strncmp(path, route->path, length) == 0 &&
            (!path[length] || (path[length] == '/' && route->traits & HAS_ITEMS)))
            return route;
    }
    return NULL;
}

// These may change while a body arrives.
static bool check_load(const Exchange *exchange, Refusal *refusal) {
    const Server *server = exchange->server;
    if (!server->listener) return REFUSE_WITH(refusal, 503, "the server is shutting down");
    return !(exchange->route->traits & POSTS) || server_check_queue(exchange, 1, refusal);
}

bool routes_admit(Exchange *exchange, Refusal *refusal) {
    const RequestParser *request = &exchange->request;
    const Route *route = exchange->route = find_route(request->path);
    if (!route) return REFUSE_WITH(refusal, 404, "there is no such route; the API lies under /v1");
    exchange->record.route = route->path;
    if (!access_check(exchange, route->traits & IS_PUBLIC, refusal)) return false;
    if (route->traits & MANAGES_ADAPTERS && !exchange->server->settings->manages_adapters)
        return REFUSE_WITH(refusal, 403, "the server was started without --manage-adapters");
    const char *method = route->traits & POSTS ? "POST" : "GET";
    if (strcmp(strcmp(request->method, "HEAD") == 0 ? "GET" : request->method, method) != 0)
        return REFUSE_WITH(refusal, 405, "%s takes %s", route->path, method);
    if (request->has_body && route->traits & IS_PUBLIC) // or a stranger could fill the server's memory
        return REFUSE_WITH(refusal, 413, "%s takes no body", route->path);
    if (request->announced_size > MAX_BODY_BYTES)
        return REFUSE_WITH(refusal, 413, "the body has %" PRIu64 " bytes, but may have at most %d",
                           request->announced_size, MAX_BODY_BYTES);
    return check_load(exchange, refusal);
}

void routes_serve(Exchange *exchange) {
    Refusal refusal = {0};
    if (check_load(exchange, &refusal)) exchange->route->serve(exchange);
    else exchange_refuse(exchange, &refusal);
}
