#include "runtime/server/client.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <stdlib.h>

#include "runtime/base/clock.h"
#include "runtime/server/choice.h"

enum { HUNG_UP = 499 }; // only for the log, as nginx has it

// Its life. A client is freed once it is answered and that answer has left or never will.

static void free_if_done(Client *client) {
    if (client->request || client->is_connected) return;
    Server *server = client->server;
    if (client->has_left) client->visit.status = HUNG_UP;
    metrics_record(&server->metrics, &client->visit, server->settings->program);
    Client **place = &server->clients;
    while (*place != client) place = &(*place)->next;
    *place = client->next;
    free(client);
    server_check_drained(server);
}

static void stop_watching(Client *client) {
    if (client->hang_up) event_free(client->hang_up);
    client->hang_up = NULL;
}

static void give_up(Client *client) {
    stop_watching(client);
    client->has_left = true;
    if (client->errand && client->errand->cancel) client->errand->cancel(client->errand);
}

// A connection that is reset shows as readable, not as closed. So does one on which the next request has come.
static void on_hang_up(evutil_socket_t socket, short what, void *context) {
    Client *client = context;
    ssize_t peeked = what & EV_CLOSED ? 0 : recv(socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT);
    if (!peeked || (peeked < 0 && errno != EAGAIN)) {
        give_up(client);
        return;
    }
    short next = peeked > 0 ? EV_CLOSED : EV_CLOSED | EV_READ;
    event_assign(client->hang_up, client->server->events, socket, next, on_hang_up, client);
    event_add(client->hang_up, NULL);
}

// libevent leaves a request that is not answered yet to us, and frees it when it is.
static void on_closed(struct evhttp_connection *connection, void *context) {
    (void)connection;
    Client *client = context;
    give_up(client);
    client->is_connected = false;
    free_if_done(client);
}

static void set_timeouts(const Client *client, struct evhttp_connection *connection, bool for_reading) {
    struct timeval limit = {.tv_sec = client->server->settings->timeout_seconds};
    bufferevent_set_timeouts(evhttp_connection_get_bufferevent(connection), for_reading ? &limit : NULL, &limit);
}

static void on_sent(struct evhttp_request *request, void *context) {
    Client *client = context;
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    evhttp_connection_set_closecb(connection, NULL, NULL);
    set_timeouts(client, connection, true);
    client->is_connected = false;
    free_if_done(client);
}

Client *client_new(Server *server, struct evhttp_request *request, const char *route) {
    Client *client = malloc(sizeof *client);
    if (!client) return evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL), NULL;
    *client =
        (Client){server, server->clients, request, .is_connected = true, .visit = {route, .started = clock_seconds()}};
    server->clients = client;
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    evhttp_connection_set_closecb(connection, on_closed, client);
    evhttp_request_set_on_complete_cb(request, on_sent, client);
    set_timeouts(client, connection, false);
    return client;
}

ByteView client_body(const Client *client) {
    struct evbuffer *input = evhttp_request_get_input_buffer(client->request);
    const uint8_t *bytes = evbuffer_pullup(input, -1);
    return (ByteView){bytes, bytes ? evbuffer_get_length(input) : 0};
}

// libevent reads nothing while a request waits for its answer, and so would not notice.
void client_await(Client *client, Errand *errand) {
    struct evhttp_connection *connection = evhttp_request_get_connection(client->request);
    evutil_socket_t socket = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
    client->errand = errand;
    client->hang_up = event_new(client->server->events, socket, EV_CLOSED | EV_READ, on_hang_up, client);
    if (client->hang_up) event_add(client->hang_up, NULL);
}

// Answers

static void add_headers(Client *client, int status, const char *type) {
    struct evkeyvalq *headers = evhttp_request_get_output_headers(client->request);
    client->visit.status = status;
    evhttp_add_header(headers, "Content-Type", type);
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    if (status == 401) evhttp_add_header(headers, "WWW-Authenticate", "Bearer");
    if (status == 429) evhttp_add_header(headers, "Retry-After", "1");
    if (!client->server->listener) evhttp_add_header(headers, "Connection", "close");
}

// libevent may call on_sent before it returns, so all else is settled first.
static struct evhttp_request *let_go(Client *client) {
    struct evhttp_request *request = client->request;
    stop_watching(client);
    client->request = NULL, client->errand = NULL;
    free_if_done(client);
    return request;
}

void client_send(Client *client, int status, const char *type, const void *body, size_t size) {
    add_headers(client, status, type);
    if (evhttp_request_get_command(client->request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(client->request), body, size);
    evhttp_send_reply(let_go(client), status, NULL, NULL);
}

// Log-probabilities are floats, which nine digits keep.
static char *dump(json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(9));
    json_decref(json);
    return text;
}

static const char no_memory[] =
    "{\"error\":{\"message\":\"out of memory\",\"type\":\"server_error\",\"param\":null,\"code\":null}}";

void client_send_json(Client *client, int status, json_t *body) {
    char *text = dump(body);
    client_send(client, text ? status : HTTP_INTERNAL, "application/json", text ? text : no_memory,
                strlen(text ? text : no_memory));
    free(text);
}

// libevent's own timeout starts again with each chunk that is added, so it never ends a stream that nobody reads.
static void send_chunk(Client *client, struct evbuffer *chunk) {
    struct evhttp_connection *connection = evhttp_request_get_connection(client->request);
    struct evbuffer *unsent = bufferevent_get_output(evhttp_connection_get_bufferevent(connection));
    size_t size = evbuffer_get_length(unsent);
    if (!size || size < client->unsent_size) client->last_read = clock_seconds();
    else if (clock_seconds() - client->last_read > client->server->settings->timeout_seconds) give_up(client);
    evhttp_send_reply_chunk(client->request, chunk);
    client->unsent_size = evbuffer_get_length(unsent);
}

static void send_event(Client *client, const char *data) {
    if (!client->is_streaming) {
        client->last_read = clock_seconds();
        add_headers(client, HTTP_OK, "text/event-stream");
        if (client->is_connected) evhttp_send_reply_start(client->request, HTTP_OK, NULL);
    }
    client->is_streaming = true;
    struct evbuffer *chunk = client->is_connected ? evbuffer_new() : NULL;
    if (!chunk) return;
    evbuffer_add_printf(chunk, "data: %s\n\n", data);
    send_chunk(client, chunk);
    evbuffer_free(chunk);
}

void client_stream(Client *client, json_t *event) {
    char *text = dump(event);
    send_event(client, text ? text : no_memory);
    free(text);
}

void client_end_stream(Client *client) {
    send_event(client, "[DONE]");
    evhttp_send_reply_end(let_go(client));
}

static json_t *text_or_null(const char *text) {
    return text && *text ? json_of_bytes((ByteView){(const uint8_t *)text, strlen(text)}) : json_null();
}

void client_refuse(Client *client, const Refusal *refusal) {
    int status = refusal->status ? refusal->status : HTTP_BADREQUEST;
    const char *type = status >= 500 ? "server_error" : status == 429 ? "rate_limit_error" : "invalid_request_error";
    json_t *body = json_pack("{s{so ss so so}}", "error", "message", text_or_null(refusal->error.message), "type", type,
                             "param", text_or_null(refusal->field), "code", text_or_null(refusal->code));
    if (!client->is_streaming) {
        client_send_json(client, status, body);
        return;
    }
    client_stream(client, body);
    client->visit.status = status;
    client_end_stream(client);
}
