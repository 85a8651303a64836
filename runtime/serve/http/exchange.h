// What the server's parts share: the server itself, and one request from its first byte until its response has left.
// All of it belongs to the thread that serves the sockets.
#pragma once

#include "runtime/serve/api/api.h"
#include "runtime/serve/engine/runner.h"
#include "runtime/serve/http/metrics.h"
#include "runtime/serve/http/request_parser.h"
#include "runtime/serve/http/server.h"
#include "runtime/serve/http/workers.h"

#define COMMON_HEADERS "X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\n"

typedef struct Server {
    const ServerSettings *settings;
    Catalog *catalog;
    Runner *runner;
    Workers *workers;
    struct event_base *events;
    struct evconnlistener *listener; // NULL once it drains
    double next_complaint;           // that it cannot accept
    bool is_local;                   // it listens on loopback alone
    struct Connection *connections;  // a list, the newest first
    size_t held_bytes;               // by all of them
    struct event *memory_check;
    int exchanges;                        // that have arrived whole or been refused, and not ended
    int generations;                      // under way; a request that is still with the workers counts as one
    int abandoned;                        // jobs that have ended their exchange, and still have generations
    unsigned long long random_key, drawn; // for seeds and ids
    Metrics metrics;
} Server;

// What other threads do for an exchange. Its owner ends the exchange, whether or not the client is still there.
typedef struct Job {
    void (*take)(struct Job *job, const Delta *delta);
    void (*cancel)(struct Job *job, const char *reason); // may end the exchange at once; NULL if it cannot be cancelled
    void (*abandon)(struct Job *job,
                    const char *cause); // answers with a 500, without waiting for the runner; may be NULL
} Job;

typedef struct Exchange {
    Server *server;
    const struct Route *route;
    const Api *api;             // NULL for OpenAI's errors, on a route that has no API
    const char *allowed_origin; // one of the settings', if the request came from there
    RequestParser request;
    ClientId client;
    Job *job;
    bool is_streaming;
    AccessRecord record;
} Exchange;

// server.c

unsigned long long server_random(Server *server);

// Refuses what would put more generations under way than the server takes.
bool server_check_queue(const Exchange *exchange, int more, Refusal *refusal);

// Ends the event loop if it is draining and no exchange or job is left.
void server_check_drained(Server *server);

// exchange.c. All but the last end the exchange, which must not be used afterwards. They take over their JSON.

void exchange_send(Exchange *exchange, int status, JsonWriter *body);
void exchange_send_json(Exchange *exchange, int status, json_t *body);
void exchange_refuse(Exchange *exchange, const Refusal *refusal);
void exchange_fail(Exchange *exchange, int status, const char *message);
bool exchange_send_events(Exchange *exchange, JsonWriter *events); // false if there is no memory

// routes.c decides after the headers, and hands a whole request on to completions.c and models.c.

bool routes_admit(Exchange *exchange, Refusal *refusal);
void routes_serve(Exchange *exchange);
void serve_api(Exchange *exchange);
void serve_page(Exchange *exchange);
void serve_models(Exchange *exchange);
void serve_load_adapter(Exchange *exchange);
void serve_unload_adapter(Exchange *exchange);
