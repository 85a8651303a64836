// Listening, the event loop, and draining.
#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <malloc.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/exec/parallel/transport.h"
#include "runtime/serve/http/connection.h"
#include "templates/random.h"

enum { BACKLOG = 1024, ACCEPT_PAUSE_MICROSECONDS = 10000, COMPLAINT_SECONDS = 10, RANK_CHECK_MICROSECONDS = 100000 };

unsigned long long server_random(Server *server) {
    return random_bits(server->random_key, server->drawn++);
}

// A client with nothing under way may go past the limit, so that no other can shut it out.
bool server_check_queue(const Exchange *exchange, int more, Refusal *refusal) {
    const Server *server = exchange->server;
    int limit = server->settings->batch + server->settings->queue;
    if (!server->generations || server->generations + more <= limit) return true;
    if (server->generations + more <= limit + server->settings->queue && !connections_have_job_of(exchange))
        return true;
    refusal->code = "rate_limit_exceeded";
    return REFUSE_WITH(refusal, 429, "the server has %d answers under way, and takes at most %d; try again shortly",
                       server->generations, limit);
}

// Draining

void server_check_drained(Server *server) {
    if (!server->listener && !server->exchanges && !server->abandoned) event_base_loopbreak(server->events);
}

static void drain(Server *server) {
    if (server->listener) evconnlistener_free(server->listener);
    server->listener = NULL;
    server_check_drained(server);
}

static void on_signal(evutil_socket_t number, short what, void *context) {
    (void)number, (void)what;
    Server *server = context;
    if (!server->listener) connections_cancel_jobs(server, "the answer was cut short, since the server is stopping");
    fprintf(stderr,
            server->listener ? "%s: finishing the requests under way; another signal cuts them short\n"
                             : "%s: stopping\n",
            server->settings->program);
    drain(server);
}

// Other threads

// A device that has failed does not come back, so the server ends and leaves the rest to whatever started it.
static void on_deltas(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    Server *server = context;
    for (Delta *delta = runner_take_deltas(server->runner), *next; delta; delta = next) {
        Job *job = ((Task *)delta->generation)->owner;
        next = delta->next;
        job->take(job, delta);
        free(delta);
    }
    if (server->listener && runner_status(server->runner).failed) drain(server);
}

// The runner may be idle when a rank fails, or in a step that outlasts the time that the launcher leaves this one.
static void on_rank_check(evutil_socket_t none, short what, void *context) {
    (void)none, (void)what;
    Server *server = context;
    Transport *transport = server->catalog->model->transport;
    Error cause;
    if (transport->check(transport, &cause)) return;
    connections_abandon_jobs(server, cause.message);
    drain(server);
}

static void on_work_done(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    workers_finish(((Server *)context)->workers);
}

static void on_memory_check(evutil_socket_t none, short what, void *server) {
    (void)none, (void)what;
    connections_keep_to_memory(server);
}

// Listening

static void on_accept(struct evconnlistener *listener, evutil_socket_t socket, struct sockaddr *peer, int size,
                      void *server) {
    (void)listener, (void)size;
    connection_open(server, socket, peer);
}

static void resume_accepting(evutil_socket_t none, short what, void *context) {
    (void)none, (void)what;
    Server *server = context;
    if (server->listener) evconnlistener_enable(server->listener);
}

// Without a pause, a process that is out of descriptors would do nothing but fail to accept.
static void on_accept_error(struct evconnlistener *listener, void *context) {
    Server *server = context;
    if (clock_seconds() >= server->next_complaint) {
        fprintf(stderr, "%s: warning: cannot accept a connection: %s; idle and slow ones are dropped\n",
                server->settings->program, strerror(errno));
        server->next_complaint = clock_seconds() + COMPLAINT_SECONDS;
    }
    connections_drop_stalest(server);
    if (!event_base_once(server->events, -1, EV_TIMEOUT, resume_accepting, server,
                         &(struct timeval){.tv_usec = ACCEPT_PAUSE_MICROSECONDS}))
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

static void announce(Server *server, int descriptor) {
    const ServerSettings *settings = server->settings;
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    if (!getsockname(descriptor, (struct sockaddr *)&address, &size))
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    server->is_local = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
    if (!settings->api_keys.size && !server->is_local)
        fprintf(stderr, "%s: warning: other machines can reach this server, and it has no API key\n",
                settings->program);
    for (int i = 0; !settings->api_keys.size && i < settings->origins.count; i++)
        if (strcmp(settings->origins.items[i], "*") == 0)
            fprintf(stderr, "%s: warning: any site's pages can use this server, and it has no API key\n",
                    settings->program);
    fprintf(stderr, strchr(host, ':') ? "%s: listening on http://[%s]:%s\n" : "%s: listening on http://%s:%s\n",
            settings->program, host, port);
}

static bool listen_and_loop(Server *server, Error *error) {
    int descriptor = open_socket(server->settings, error);
    if (descriptor < 0) return false;
    server->listener = evconnlistener_new(server->events, on_accept, server,
                                          LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, descriptor);
    if (!server->listener) return close(descriptor), FAIL(error, "out of memory");
    evconnlistener_set_error_cb(server->listener, on_accept_error);
    announce(server, descriptor);
    if (event_base_dispatch(server->events) < 0) return FAIL(error, "the event loop failed: %s", strerror(errno));
    RunnerStatus status = runner_status(server->runner);
    if (status.failed) return *error = status.error, false;
    Transport *transport = server->catalog->model->transport;
    return !transport || transport->check(transport, error);
}

static bool run_with_events(Server *server, Error *error) {
    struct event *rank_check = event_new(server->events, -1, EV_PERSIST, on_rank_check, server);
    struct event *events[] = {
        rank_check,
        server->memory_check = event_new(server->events, -1, EV_PERSIST, on_memory_check, server),
        event_new(server->events, workers_descriptor(server->workers), EV_READ | EV_PERSIST, on_work_done, server),
        event_new(server->events, runner_descriptor(server->runner), EV_READ | EV_PERSIST, on_deltas, server),
        evsignal_new(server->events, SIGTERM, on_signal, server),
        evsignal_new(server->events, SIGINT, on_signal, server),
    };
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(events); i++)
        ok = ok && ((events[i] && !event_add(events[i], NULL)) || FAIL(error, "out of memory"));
    if (ok && server->catalog->model->transport)
        ok = !event_add(rank_check, &(struct timeval){.tv_usec = RANK_CHECK_MICROSECONDS}) ||
             FAIL(error, "out of memory");
    ok = ok && listen_and_loop(server, error);
    drain(server);
    connections_close(server);
    for (size_t i = 0; i < COUNT_OF(events); i++)
        if (events[i]) event_free(events[i]);
    return ok;
}

bool server_run(const ServerSettings *settings, Catalog *catalog, Scheduler *scheduler, Error *error) {
    signal(SIGPIPE, SIG_IGN);
    mallopt(M_MMAP_THRESHOLD, 256 << 10); // so that the memory of a large body goes back to the system
    Server server = {settings, catalog, .random_key = catalog->defaults.sampling.seed,
                     .metrics.started_at = time(NULL)};
    bool ok = (server.runner = runner_start(scheduler, error)) && (server.workers = workers_start(error)) &&
              ((server.events = event_base_new()) || FAIL(error, "cannot start libevent")) &&
              run_with_events(&server, error);
    workers_stop(server.workers);
    runner_stop(server.runner);
    if (server.events) event_base_free(server.events);
    return ok;
}
