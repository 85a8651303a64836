#include "runtime/serve/http/connection.h"

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "runtime/base/clock.h"

enum {
    HUNG_UP = 499,               // only for the log, as nginx has it
    READ_AHEAD_BYTES = 16 << 10, // of a next request, while one is answered
    PROBE_MICROSECONDS = 20000,
};

#define STATUS_START "HTTP/1.1 "
#define OUT_OF_REQUEST_MEMORY "the requests under way have used up the server's --request-memory"

typedef struct Connection {
    Exchange exchange; // first, so that it leads here
    struct Connection *next, **place;
    struct bufferevent *socket; // NULL once it is closed; the connection then lasts until its job ends
    struct event *timer;
    ClientId address;
    enum {
        RECEIVING, // or idle
        HANDLING,  // a request has arrived whole, or been refused
        SENDING,   // the response is complete
        LINGERING, // the rest of a refused request is read and dropped, or the kernel would discard the refusal
    } state;
    double since; // when that began
    bool is_whole, has_input_ended, has_failed, is_evicted;
    uint64_t probes;
    size_t status_bytes_sent;
    size_t job_bytes, counted_bytes;
} Connection;

// Memory

static void count_bytes(Connection *connection) {
    Server *server = connection->exchange.server;
    const RequestParser *request = &connection->exchange.request;
    size_t bytes = READ_AHEAD_BYTES + request->head.capacity + request->body.size + connection->job_bytes;
    if (connection->socket) bytes += evbuffer_get_length(bufferevent_get_output(connection->socket));
    if (connection->is_evicted) bytes = 0; // or soon will be
    server->held_bytes += bytes - connection->counted_bytes;
    connection->counted_bytes = bytes;
    if (server->held_bytes > server->settings->memory_bytes) event_active(server->memory_check, 0, 0);
}

void exchange_hold(Exchange *exchange, size_t bytes) {
    ((Connection *)exchange)->job_bytes = bytes;
    count_bytes((Connection *)exchange);
}

// Its life

static void enter(Connection *connection, unsigned state) {
    connection->state = state;
    connection->since = clock_seconds();
    bool reads = state == RECEIVING || state == LINGERING;
    if (reads && !connection->has_input_ended) bufferevent_enable(connection->socket, EV_READ);
    if (reads)
        evtimer_add(connection->timer,
                    &(struct timeval){.tv_sec = connection->exchange.server->settings->timeout_seconds});
    else evtimer_del(connection->timer);
}

static void log_exchange(Connection *connection) {
    Server *server = connection->exchange.server;
    metrics_record(&server->metrics, &connection->exchange.record, server->settings->program);
    server->exchanges--;
    server_check_drained(server);
}

static void destroy(Connection *connection) {
    if (connection->state == HANDLING || connection->state == SENDING) log_exchange(connection);
    connection->is_evicted = true;
    count_bytes(connection);
    if ((*connection->place = connection->next)) connection->next->place = connection->place;
    if (connection->socket) bufferevent_free(connection->socket);
    event_free(connection->timer);
    request_parser_free(&connection->exchange.request);
    free(connection);
}

static void cancel_job(Connection *connection, const char *reason) {
    Job *job = connection->exchange.job;
    if (job && job->cancel) job->cancel(job, reason);
}

// The client has gone, or is given up.
static void hang_up(Connection *connection) {
    connection->exchange.record.status = HUNG_UP;
    if (connection->state != HANDLING) {
        destroy(connection);
        return;
    }
    bufferevent_free(connection->socket);
    connection->socket = NULL;
    evtimer_del(connection->timer);
    count_bytes(connection);
    cancel_job(connection, "the client has gone");
}

// Sending

static void send_bytes(Connection *connection, const void *bytes, size_t size) {
    connection->has_failed = connection->has_failed || bufferevent_write(connection->socket, bytes, size) != 0;
}

static void send_text(Connection *connection, const char *text) {
    send_bytes(connection, text, strlen(text));
}

static bool keeps_alive(const Connection *connection) {
    const Exchange *exchange = &connection->exchange;
    return connection->is_whole && exchange->request.keeps_alive && exchange->server->listener;
}

static void send_origin(Connection *connection) {
    const char *origin = connection->exchange.allowed_origin;
    if (!origin) return;
    send_text(connection, "Access-Control-Allow-Origin: ");
    send_text(connection, origin);
    send_text(connection, "\r\nAccess-Control-Expose-Headers: Retry-After\r\nVary: Origin\r\n");
}

static void send_head(Connection *connection, int status, const char *headers, const char *framing) {
    char line[128];
    snprintf(line, sizeof line, STATUS_START "%d %s\r\n", status, http_status_str(status));
    send_text(connection, line + connection->status_bytes_sent);
    connection->status_bytes_sent = strlen(STATUS_START);
    connection->exchange.record.status = status;
    strftime(line, sizeof line, "Date: %a, %d %b %Y %T GMT\r\n", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    send_text(connection, line);
    send_text(connection, headers);
    send_origin(connection);
    send_text(connection, framing);
    send_text(connection, keeps_alive(connection) ? "\r\n" : "Connection: close\r\n\r\n");
}

// Whatever comes next happens from the event loop, once the socket has taken all.
static void end_response(Connection *connection) {
    connection->exchange.job = NULL;
    if (!connection->socket) {
        destroy(connection);
        return;
    }
    request_parser_free(&connection->exchange.request);
    enter(connection, SENDING);
    exchange_hold(&connection->exchange, 0);
    bufferevent_trigger(connection->socket, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

void exchange_respond(Exchange *exchange, int status, const char *headers, struct evbuffer *body) {
    Connection *connection = (Connection *)exchange;
    if (connection->socket) {
        char length[64];
        snprintf(length, sizeof length, "Content-Length: %zu\r\n", body ? evbuffer_get_length(body) : 0);
        send_head(connection, status, headers, length);
        if (!body) connection->has_failed = true;
        else if (!exchange->request.method || strcmp(exchange->request.method, "HEAD") != 0)
            connection->has_failed = connection->has_failed || bufferevent_write_buffer(connection->socket, body) != 0;
    }
    end_response(connection);
}

void exchange_begin_stream(Exchange *exchange, const char *headers) {
    Connection *connection = (Connection *)exchange;
    exchange->is_streaming = true;
    if (connection->socket)
        send_head(connection, 200, headers, exchange->request.is_1_1 ? "Transfer-Encoding: chunked\r\n" : "");
}

// An empty chunk is the last.
void exchange_stream(Exchange *exchange, ByteView chunk) {
    Connection *connection = (Connection *)exchange;
    if (!connection->socket) return;
    char size[32];
    snprintf(size, sizeof size, "%zx\r\n", chunk.size);
    if (exchange->request.is_1_1) send_text(connection, size);
    send_bytes(connection, chunk.bytes, chunk.size);
    if (exchange->request.is_1_1) send_text(connection, "\r\n");
    count_bytes(connection);
}

void exchange_end_stream(Exchange *exchange) {
    exchange_stream(exchange, BYTES_OF(""));
    end_response((Connection *)exchange);
}

// A client that has closed its socket looks like one that has only finished sending, until something is sent to it.
// Every response starts with the same nine bytes, so those go ahead one at a time, ever more slowly.
static void probe(Connection *connection) {
    int failure = 0;
    getsockopt(bufferevent_getfd(connection->socket), SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    if (failure) {
        hang_up(connection);
        return;
    }
    size_t *sent = &connection->status_bytes_sent;
    if (*sent < strlen(STATUS_START) && ++connection->probes >> 2 * *sent)
        send_bytes(connection, &STATUS_START[(*sent)++], 1);
    evtimer_add(connection->timer, &(struct timeval){.tv_usec = PROBE_MICROSECONDS});
}

// Receiving

static void begin_handling(Connection *connection) {
    connection->exchange.server->exchanges++;
    connection->exchange.record.started = clock_seconds();
    enter(connection, HANDLING);
}

static void refuse(Connection *connection, const Refusal *refusal) {
    begin_handling(connection);
    exchange_refuse(&connection->exchange, refusal);
}

static void refuse_unfinished(Connection *connection, int status, const char *message) {
    begin_handling(connection);
    exchange_fail(&connection->exchange, status, message);
}

// A request without a body is judged when it is whole, a moment later, so that a refusal leaves the connection open.
static void receive(Connection *connection) {
    Exchange *exchange = &connection->exchange;
    RequestParser *request = &exchange->request;
    bool was_idle = !request->has_begun;
    for (ParseEvent event = PARSE_HEAD; event == PARSE_HEAD;) {
        Refusal refusal = {0};
        event = request_parser_read(request, bufferevent_get_input(connection->socket), &refusal);
        connection->is_whole = event == PARSE_WHOLE;
        bool is_judged = event == (request->has_body ? PARSE_HEAD : PARSE_WHOLE);
        if (event == PARSE_FAILED || (is_judged && !routes_admit(exchange, &refusal))) {
            refuse(connection, &refusal);
            return;
        }
        if (is_judged && request->has_body && request->is_1_1 &&
            strcasecmp(request_parser_header(request, "Expect"), "100-continue") == 0)
            send_text(connection, STATUS_START "100 Continue\r\n\r\n");
    }
    count_bytes(connection);
    if (was_idle && request->has_begun) enter(connection, RECEIVING); // its deadline counts from here
    if (connection->is_whole) {
        begin_handling(connection);
        if (connection->has_input_ended) evtimer_add(connection->timer, &(struct timeval){0});
        routes_serve(exchange);
    } else if (connection->has_input_ended) {
        if (request->has_begun) refuse_unfinished(connection, 400, "the request ended before it was whole");
        else destroy(connection);
    }
}

static void await_request(Connection *connection) {
    connection->exchange =
        (Exchange){connection->exchange.server, .client = connection->address, .record.route = "unknown"};
    request_parser_start(&connection->exchange.request);
    connection->probes = connection->status_bytes_sent = 0;
    enter(connection, RECEIVING);
    receive(connection);
}

// Events

static void on_readable(struct bufferevent *socket, void *context) {
    Connection *connection = context;
    if (connection->state == RECEIVING) receive(connection);
    else if (connection->state == LINGERING) evbuffer_drain(bufferevent_get_input(socket), SIZE_MAX);
    else if (evbuffer_get_length(bufferevent_get_input(socket)) > READ_AHEAD_BYTES)
        bufferevent_disable(socket, EV_READ);
}

static void on_sent(struct bufferevent *socket, void *context) {
    Connection *connection = context;
    if (connection->has_failed) {
        hang_up(connection);
        return;
    }
    count_bytes(connection);
    if (connection->state != SENDING || evbuffer_get_length(bufferevent_get_output(socket))) return;
    bool goes_on = keeps_alive(connection);
    log_exchange(connection);
    connection->is_evicted = false;
    enter(connection, LINGERING);
    if (goes_on) await_request(connection);
    else if (connection->has_input_ended || shutdown(bufferevent_getfd(socket), SHUT_WR) != 0) destroy(connection);
    else on_readable(socket, connection);
}

static void on_socket_event(struct bufferevent *socket, short what, void *context) {
    (void)socket;
    Connection *connection = context;
    connection->has_input_ended = true;
    if (what != (BEV_EVENT_READING | BEV_EVENT_EOF) || connection->state == LINGERING) hang_up(connection);
    else if (connection->state == RECEIVING) receive(connection);
    else if (connection->state == HANDLING) probe(connection);
}

static void on_timer(evutil_socket_t none, short what, void *context) {
    (void)none, (void)what;
    Connection *connection = context;
    if (connection->state == HANDLING) probe(connection);
    else if (connection->state == RECEIVING && connection->exchange.request.has_begun)
        refuse_unfinished(connection, 408, "the request did not arrive whole within the server's --timeout");
    else destroy(connection);
}

static ClientId client_at(const struct sockaddr *peer) {
    ClientId client = {0};
    if (peer->sa_family == AF_INET6) memcpy(&client, &((const struct sockaddr_in6 *)peer)->sin6_addr, sizeof client);
    else memcpy(&client, &((const struct sockaddr_in *)peer)->sin_addr, sizeof(struct in_addr));
    return client;
}

void connection_open(Server *server, int socket, const struct sockaddr *peer) {
    Connection *connection = malloc(sizeof *connection);
    struct event *timer = connection ? evtimer_new(server->events, on_timer, connection) : NULL;
    struct bufferevent *buffers = timer ? bufferevent_socket_new(server->events, socket, BEV_OPT_CLOSE_ON_FREE) : NULL;
    if (!buffers) {
        if (timer) event_free(timer);
        free(connection);
        close(socket);
        return;
    }
    *connection = (Connection){{.server = server},        server->connections, &server->connections, buffers, timer,
                               .address = client_at(peer)};
    if (connection->next) connection->next->place = &connection->next;
    server->connections = connection;
    bufferevent_setcb(buffers, on_readable, on_sent, on_socket_event, connection);
    bufferevent_set_timeouts(buffers, NULL, &(struct timeval){.tv_sec = server->settings->timeout_seconds});
    await_request(connection);
}

// All connections

// One that is still reading its response goes last.
static bool is_staler(const Connection *a, const Connection *b) {
    return (a->state == SENDING) != (b->state == SENDING) ? b->state == SENDING : a->since < b->since;
}

void connections_drop_stalest(Server *server) {
    Connection *stalest = NULL;
    double a_second_ago = clock_seconds() - 1;
    for (Connection *each = server->connections; each; each = each->next)
        if (each->state != HANDLING && each->since < a_second_ago && (!stalest || is_staler(each, stalest)))
            stalest = each;
    if (!stalest) return;
    if (stalest->state == RECEIVING && stalest->exchange.request.has_begun) {
        stalest->has_input_ended = true; // so that it does not linger
        refuse_unfinished(stalest, 408, "the request was slow to arrive, and the server is out of connections");
    } else hang_up(stalest);
}

bool connections_have_job_of(const Exchange *exchange) {
    for (const Connection *each = exchange->server->connections; each; each = each->next)
        if (&each->exchange != exchange && each->exchange.job &&
            client_is_same(each->exchange.client, exchange->client))
            return true;
    return false;
}

static void evict(Connection *connection) {
    connection->is_evicted = true;
    count_bytes(connection);
    bool has_unread = connection->socket && evbuffer_get_length(bufferevent_get_output(connection->socket));
    if (connection->state == RECEIVING && connection->exchange.request.has_begun)
        refuse_unfinished(connection, 503, OUT_OF_REQUEST_MEMORY);
    else if (connection->state == HANDLING && !has_unread) cancel_job(connection, OUT_OF_REQUEST_MEMORY);
    else hang_up(connection);
}

void connections_keep_to_memory(Server *server) {
    while (server->connections && server->held_bytes > server->settings->memory_bytes) {
        Connection *largest = server->connections;
        for (Connection *each = largest; each; each = each->next)
            // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): an evicted connection has left the list through its `place`
            if (each->counted_bytes > largest->counted_bytes) largest = each;
        evict(largest);
    }
}

void connections_cancel_jobs(Server *server, const char *reason) {
    for (Connection *each = server->connections, *next; each; each = next) next = each->next, cancel_job(each, reason);
}

void connections_abandon_jobs(Server *server, const char *cause) {
    for (Connection *each = server->connections, *next; each; each = next) {
        Job *job = each->exchange.job;
        next = each->next;
        if (job && job->abandon) job->abandon(job, cause);
    }
}

void connections_close(Server *server) {
    for (Connection *each = server->connections, *next; each; each = next) next = each->next, destroy(each);
}
