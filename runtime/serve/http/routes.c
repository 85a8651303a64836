// The routes, what is refused after the headers, and the routes that need no model.
#include <inttypes.h>
#include <stdio.h>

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
    enum { GETS = 0, POSTS = 1, IS_PUBLIC = 2, MANAGES_ADAPTERS = 4, HAS_ITEMS = 8, IS_UNLISTED = 16 } traits;
    const Api *api;
} Route;

static const Route routes[] = {
    {"/", serve_page, .traits = IS_PUBLIC},
    {"/page", serve_page, .traits = IS_PUBLIC | HAS_ITEMS | IS_UNLISTED},
    {"/health", serve_health, .traits = IS_PUBLIC},
    {"/metrics", serve_metrics, .traits = GETS},
    {"/v1/models", serve_models, .traits = HAS_ITEMS},
    {"/v1/completions", serve_api, POSTS, &completions_api},
    {"/v1/chat/completions", serve_api, POSTS, &chat_api},
    {"/v1/responses", serve_api, POSTS, &responses_api},
    {"/v1/responses/input_tokens", serve_api, POSTS, &input_tokens_api},
    {"/v1/messages", serve_api, POSTS, &messages_api},
    {"/v1/messages/count_tokens", serve_api, POSTS, &count_tokens_api},
    {"/tokenize", serve_api, POSTS, &tokenize_api},
    {"/detokenize", serve_api, POSTS, &detokenize_api},
    {"/v1/load_lora_adapter", serve_load_adapter, .traits = POSTS | MANAGES_ADAPTERS},
    {"/v1/unload_lora_adapter", serve_unload_adapter, .traits = POSTS | MANAGES_ADAPTERS},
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

static const char *method_of(const Route *route) {
    return route->traits & POSTS ? "POST" : "GET";
}

static bool refuse_route(const ServerSettings *settings, Refusal *refusal) {
    unsigned unlisted = IS_UNLISTED | (settings->manages_adapters ? 0 : MANAGES_ADAPTERS);
    char list[sizeof refusal->error.message / 2] = "";
    for (const Route *route = routes; route < routes + COUNT_OF(routes); route++)
        if (!(route->traits & unlisted))
            snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s %s", *list ? ", " : "", method_of(route),
                     route->path);
    return REFUSE_WITH(refusal, 404, "there is no such route; this server has %s", list);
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
    exchange->allowed_origin = access_find_origin(exchange);
    if (route) exchange->api = route->api, exchange->record.route = route->path;
    if (!exchange->api && *request_parser_header(request, "anthropic-version")) exchange->api = &messages_api;
    if (access_is_preflight(exchange)) // it has no key, and a page learns of a wrong route from its request itself
        return !request->has_body || REFUSE_WITH(refusal, 413, "a preflight takes no body");
    if (!route) return refuse_route(exchange->server->settings, refusal);
    if (!access_check(exchange, route->traits & IS_PUBLIC, refusal)) return false;
    if (route->traits & MANAGES_ADAPTERS && !exchange->server->settings->manages_adapters)
        return REFUSE_WITH(refusal, 403, "the server was started without --manage-adapters");
    const char *method = method_of(route);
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
    if (access_is_preflight(exchange)) serve_preflight(exchange);
    else if (check_load(exchange, &refusal)) exchange->route->serve(exchange);
    else exchange_refuse(exchange, &refusal);
}
