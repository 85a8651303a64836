// Listening, the event loop, and draining.
#include <errno.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/server/client.h"
#include "templates/random.h"

enum {
    MAX_HEADER_BYTES = 64 << 10,
    MAX_READ_BYTES = 4 * MAX_BODY_BYTES, // past this, libevent stops reading and answers 413 in its own words
    BACKLOG = 1024,
};

unsigned long long server_random(Server *server) {
    return random_bits(server->random_key, server->drawn++);
}

// Draining

void server_check_drained(Server *server) {
    if (!server->listener && !server->clients) event_base_loopexit(server->events, NULL);
}

static void drain(Server *server) {
    if (server->listener) evhttp_del_accept_socket(server->http, server->listener);
    server->listener = NULL;
    server_check_drained(server);
}

static void on_signal(evutil_socket_t number, short what, void *context) {
    (void)number, (void)what;
    Server *server = context;
    for (Client *client = server->clients; client && !server->listener; client = client->next)
        if (client->errand && client->errand->cancel) client->errand->cancel(client->errand);
    fprintf(stderr,
            server->listener ? "%s: finishing the requests under way; another signal cuts them short\n"
                             : "%s: stopping\n",
            server->settings->program);
    drain(server);
}

// A device that has failed does not come back, so the server ends and leaves the rest to whatever started it.
static void on_news(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    Server *server = context;
    for (News *news = runner_take_news(server->runner), *next; news; news = next) {
        Errand *errand = ((Task *)news->generation)->owner;
        next = news->next;
        server->generations -= news->is_last;
        errand->hear(errand, news);
        free(news);
    }
    if (server->listener && runner_status(server->runner).failed) drain(server);
}

// Listening

// Without a pause, a process that is out of descriptors would do nothing but fail to accept.
static void resume_accepting(evutil_socket_t none, short what, void *context) {
    (void)none, (void)what;
    Server *server = context;
    if (server->listener) evconnlistener_enable(evhttp_bound_socket_get_listener(server->listener));
}

static void on_accept_error(struct evconnlistener *listener, void *http) {
    (void)http;
    evconnlistener_disable(listener);
}

static int open_socket(const ServerSettings *settings, Error *error) {
    char port[16];
    snprintf(port, sizeof port, "%d", settings->port);
    struct addrinfo *address, wanted = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
    int status = getaddrinfo(settings->host, port, &wanted, &address);
    if (status) return error_set(error, "cannot listen on %s: %s", settings->host, gai_strerror(status)), -1;
    int on = 1, descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool ok = descriptor >= 0 && !setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) &&
              !setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) && // tokens leave one at a time
              !bind(descriptor, address->ai_addr, address->ai_addrlen) && !listen(descriptor, BACKLOG);
    if (!ok) error_set(error, "cannot listen on %s, port %s: %s", settings->host, port, strerror(errno));
    if (!ok && descriptor >= 0) close(descriptor);
    freeaddrinfo(address);
    return ok ? descriptor : -1;
}

static void announce(const ServerSettings *settings, int descriptor) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    if (!getsockname(descriptor, (struct sockaddr *)&address, &size))
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    if (!settings->api_key && strncmp(host, "127.", 4) != 0 && strcmp(host, "::1") != 0)
        fprintf(stderr, "%s: warning: other machines can reach this server, and it has no API key\n",
                settings->program);
    fprintf(stderr, strchr(host, ':') ? "%s: listening on http://[%s]:%s\n" : "%s: listening on http://%s:%s\n",
            settings->program, host, port);
}

static bool listen_and_loop(Server *server, Error *error) {
    int descriptor = open_socket(server->settings, error);
    if (descriptor < 0) return false;
    if (!(server->listener = evhttp_accept_socket_with_handle(server->http, descriptor)))
        return close(descriptor), FAIL(error, "out of memory");
    evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(server->listener), on_accept_error);
    evhttp_set_gencb(server->http, serve_request, server);
    evhttp_set_allowed_methods(server->http, UINT16_MAX); // so that the routes refuse the others, in JSON
    evhttp_set_timeout(server->http, server->settings->timeout_seconds);
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(server->http, MAX_READ_BYTES);
    announce(server->settings, descriptor);
    if (event_base_dispatch(server->events) < 0) return FAIL(error, "the event loop failed: %s", strerror(errno));
    RunnerStatus status = runner_status(server->runner);
    if (status.failed) *error = status.error;
    return !status.failed;
}

static bool run_with_events(Server *server, Error *error) {
    struct event *events[] = {
        event_new(server->events, -1, EV_PERSIST, resume_accepting, server),
        event_new(server->events, runner_descriptor(server->runner), EV_READ | EV_PERSIST, on_news, server),
        evsignal_new(server->events, SIGTERM, on_signal, server),
        evsignal_new(server->events, SIGINT, on_signal, server),
    };
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(events); i++)
        ok = ok && ((events[i] && !event_add(events[i], i ? NULL : &(struct timeval){.tv_sec = 1})) ||
                    FAIL(error, "out of memory"));
    ok = ok && listen_and_loop(server, error);
    for (size_t i = 0; i < COUNT_OF(events); i++)
        if (events[i]) event_free(events[i]);
    return ok;
}

bool server_run(const ServerSettings *settings, const Menu *menu, Scheduler *scheduler, Error *error) {
    signal(SIGPIPE, SIG_IGN);
    Server server = {settings,
                     menu,
                     runner_start(scheduler, error),
                     event_base_new(),
                     .random_key = menu->sampling.seed,
                     .metrics.started_at = time(NULL)};
    server.http = server.events ? evhttp_new(server.events) : NULL;
    bool ok = server.runner && (server.http || FAIL(error, "cannot start libevent")) && run_with_events(&server, error);
    runner_stop(server.runner);
    if (server.http) evhttp_free(server.http);
    if (server.events) event_base_free(server.events);
    return ok;
}
