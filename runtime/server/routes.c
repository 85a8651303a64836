// Who may ask for what, and the routes that need no model.
#include <strings.h>

#include "runtime/server/client.h"

__asm__(".section .rodata.chat_page, \"a\"\n"
        "chat_page: .incbin \"runtime/server/page.html\"\n"
        "chat_page_end:\n"
        ".previous");
__attribute__((visibility("hidden"))) extern const char chat_page[], chat_page_end[];

static void serve_page(Client *client) {
    evhttp_add_header(evhttp_request_get_output_headers(client->request), "Content-Security-Policy",
                      "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; "
                      "img-src data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'");
    client_send(client, HTTP_OK, "text/html; charset=utf-8", chat_page,
                (uintptr_t)chat_page_end - (uintptr_t)chat_page);
}

static void serve_health(Client *client) {
    client_send_json(client, HTTP_OK, json_pack("{ss}", "status", "ok"));
}

static void serve_metrics(Client *client) {
    Server *server = client->server;
    metrics_write(&server->metrics, runner_status(server->runner).counts,
                  evhttp_request_get_output_buffer(client->request));
    client_send(client, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", "", 0);
}

typedef struct Route {
    const char *path;
    void (*serve)(Client *client);
    enum { GETS = 0, POSTS = 1, IS_PUBLIC = 2, MANAGES_ADAPTERS = 4, HAS_ITEMS = 8 } traits;
} Route;

static const Route routes[] = {
    {"/", serve_page, IS_PUBLIC},
    {"/health", serve_health, IS_PUBLIC},
    {"/metrics", serve_metrics, GETS},
    {"/v1/models", serve_models, HAS_ITEMS},
    {"/v1/completions", serve_completions, POSTS},
    {"/v1/chat/completions", serve_chat_completions, POSTS},
    {"/v1/load_lora_adapter", serve_load_adapter, POSTS | MANAGES_ADAPTERS},
    {"/v1/unload_lora_adapter", serve_unload_adapter, POSTS | MANAGES_ADAPTERS},
};

static const Route *find_route(const char *path) {
    for (const Route *route = routes; path && route < routes + COUNT_OF(routes); route++) {
        size_t length = strlen(route->path);
        if (strncmp(path, route->path, length) == 0 &&
            (!path[length] || (path[length] == '/' && route->traits & HAS_ITEMS)))
            return route;
    }
    return NULL;
}

static const char *header_of(const Client *client, const char *name) {
    const char *value = evhttp_find_header(evhttp_request_get_input_headers(client->request), name);
    return value ? value : "";
}

// Its time says nothing of how much of the key was right.
static bool has_key(const Client *client, const char *key) {
    const char *given = header_of(client, "Authorization");
    if (strncasecmp(given, "Bearer ", strlen("Bearer ")) != 0) return false;
    given += strcspn(given, " "), given += strspn(given, " ");
    size_t length = strlen(key), given_length = strlen(given), differences = length ^ given_length;
    for (size_t i = 0; i < given_length; i++) differences |= (unsigned char)(given[i] ^ key[i % length]);
    return !differences;
}

// Whether a Host header has an address or one of the server's names. Any other name may have been pointed here.
static bool is_own_host(const char *host, const char *listens_on) {
    size_t length = strcspn(host, ":");
    return *host == '[' || strspn(host, "0123456789.") == length ||
           (length == strlen("localhost") && strncasecmp(host, "localhost", length) == 0) ||
           (length == strlen(listens_on) && strncasecmp(host, listens_on, length) == 0);
}

// A browser sends any site's requests to a server on this machine, but says whose they are.
static bool is_from_another_site(const Client *client) {
    const char *origin = header_of(client, "Origin"), *site = strstr(origin, "://");
    const char *host = header_of(client, "Host");
    return *origin &&
           (!site || strcasecmp(site + strlen("://"), host) != 0 || !is_own_host(host, client->server->settings->host));
}

#define TURN_AWAY(number, ...) (refusal->status = (number), FAIL(&refusal->error, __VA_ARGS__))

static bool admit(const Client *client, const Route *route, Refusal *refusal) {
    const ServerSettings *settings = client->server->settings;
    enum evhttp_cmd_type method = evhttp_request_get_command(client->request);
    size_t size = evbuffer_get_length(evhttp_request_get_input_buffer(client->request));
    if (!route) return TURN_AWAY(HTTP_NOTFOUND, "there is no such route; the API lies under /v1");
    if (settings->api_key && !(route->traits & IS_PUBLIC) && !has_key(client, settings->api_key)) {
        refusal->code = "invalid_api_key";
        return TURN_AWAY(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
    }
    if (!settings->api_key && is_from_another_site(client))
        return TURN_AWAY(403, "a server without an API key takes no requests from other sites' pages");
    if (route->traits & MANAGES_ADAPTERS && !settings->manages_adapters)
        return TURN_AWAY(403, "the server was started without --manage-adapters");
    if (route->traits & POSTS ? method != EVHTTP_REQ_POST : method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD)
        return TURN_AWAY(HTTP_BADMETHOD, "%s takes %s", route->path, route->traits & POSTS ? "POST" : "GET");
    if (size > MAX_BODY_BYTES)
        return TURN_AWAY(HTTP_ENTITYTOOLARGE, "the body has %zu bytes, but may have at most %d", size, MAX_BODY_BYTES);
    return client->server->listener || TURN_AWAY(HTTP_SERVUNAVAIL, "the server is shutting down");
}

void serve_request(struct evhttp_request *request, void *server) {
    const Route *route = find_route(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)));
    Client *client = client_new(server, request, route ? route->path : "unknown");
    Refusal refusal = {0};
    if (client && admit(client, route, &refusal) && route) route->serve(client);
    else if (client) client_refuse(client, &refusal);
}
