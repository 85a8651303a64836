#include "runtime/serve/http/access.h"

#include <limits.h>
#include <strings.h>
#include <unistd.h>

#include "runtime/serve/http/connection.h"

// Its time says nothing of how much of the key was right.
static bool is_key(const char *given, const char *key) {
    size_t length = strlen(key), given_length = strlen(given), differences = length ^ given_length;
    for (size_t i = 0; i < given_length; i++) differences |= (unsigned char)(given[i] ^ key[i % length]);
    return !differences;
}

static const char *find_key(const char *given, ByteView keys) {
    const char *found = NULL;
    for (const char *key = (const char *)keys.bytes, *end = key + keys.size; key < end; key += strlen(key) + 1)
        if (is_key(given, key)) found = key;
    return found;
}

// NULL if the request has none of the keys.
static const char *key_of(const RequestParser *request, ByteView keys) {
    const char *authorization = request_parser_header(request, "Authorization"), *token = "";
    if (strncasecmp(authorization, "Bearer ", strlen("Bearer ")) == 0) token = authorization + strlen("Bearer ");
    const char *key = find_key(token + strspn(token, " "), keys);
    return key ? key : find_key(request_parser_header(request, "x-api-key"), keys);
}

static bool is_name(const char *host, size_t length, const char *name) {
    return length == strlen(name) && strncasecmp(host, name, length) == 0;
}

// Whether a Host header has an address or one of the server's names. A stranger may have pointed any other name here.
static bool is_own_host(const char *host, const char *listens_on) {
    char machine[HOST_NAME_MAX + 1] = "";
    gethostname(machine, sizeof machine);
    size_t length = strcspn(host, ":");
    return *host == '[' || strspn(host, "0123456789.") == length || is_name(host, length, "localhost") ||
           is_name(host, length, listens_on) || is_name(host, length, machine);
}

// A browser sends any site's requests to a server on this machine. It says whose they are, unless the site has pointed
// its own name here and only reads.
static bool check_site(const Exchange *exchange, Refusal *refusal) {
    const char *origin = request_parser_header(&exchange->request, "Origin"), *site = strstr(origin, "://");
    const char *host = request_parser_header(&exchange->request, "Host");
    bool is_own = is_own_host(host, exchange->server->settings->host);
    if (*origin && !exchange->allowed_origin && (!site || strcasecmp(site + strlen("://"), host) != 0 || !is_own))
        return REFUSE_WITH(
            refusal, 403,
            "a server without an API key takes no requests from other sites' pages, unless --cors names them");
    return is_own || !exchange->server->is_local ||
           REFUSE_WITH(refusal, 403, "a server on loopback without an API key does not answer to the name '%.200s'",
                       host);
}

bool access_check(Exchange *exchange, bool is_public, Refusal *refusal) {
    ByteView keys = exchange->server->settings->api_keys;
    if (!keys.size) return check_site(exchange, refusal);
    const char *key = key_of(&exchange->request, keys);
    exchange->client = (ClientId){0};
    memcpy(&exchange->client, &key, sizeof key);
    if (key || is_public) return true;
    refusal->code = "invalid_api_key";
    return REFUSE_WITH(refusal, 401,
                       "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'");
}

// Other sites' pages

const char *access_find_origin(const Exchange *exchange) {
    const char *origin = request_parser_header(&exchange->request, "Origin");
    Words allowed = exchange->server->settings->origins;
    for (int i = 0; *origin && i < allowed.count; i++)
        if (strcmp(allowed.items[i], "*") == 0 || strcmp(allowed.items[i], origin) == 0) return allowed.items[i];
    return NULL;
}

bool access_is_preflight(const Exchange *exchange) {
    return exchange->allowed_origin && strcmp(exchange->request.method, "OPTIONS") == 0;
}

// A wildcard stands for every header but Authorization.
void serve_preflight(Exchange *exchange) {
    struct evbuffer *nothing = evbuffer_new();
    exchange_respond(exchange, 200,
                     "Access-Control-Allow-Methods: GET, POST\r\nAccess-Control-Allow-Headers: *, Authorization\r\n"
                     "Access-Control-Allow-Private-Network: true\r\nAccess-Control-Max-Age: 600\r\n",
                     nothing);
    if (nothing) evbuffer_free(nothing);
}
