// What the server's parts share: the server itself, and one HTTP request from its arrival until its answer has left.
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>

#include "runtime/server/metrics.h"
#include "runtime/server/runner.h"
#include "runtime/server/server.h"

typedef struct Server {
    const ServerSettings *settings;
    const Menu *menu;
    Runner *runner;
    struct event_base *events;
    struct evhttp *http;
    struct evhttp_bound_socket *listener; // NULL once it drains
    struct Client *clients;               // a list
    int generations;                      // that the runner has
    unsigned long long random_key, drawn; // for seeds and ids
    Metrics metrics;
} Server;

typedef struct Client Client;

// Work that the runner does for a client. Its owner answers the client, whether or not that is still there.
typedef struct Errand {
    void (*hear)(struct Errand *errand, const News *news);
    void (*cancel)(struct Errand *errand); // NULL if it cannot be
} Errand;

struct Client {
    Server *server;
    Client *next;
    struct evhttp_request *request; // NULL once it is answered
    struct event *hang_up;          // NULL unless it has an errand
    Errand *errand;
    bool is_connected, has_left, is_streaming;
    Visit visit;        // for the log and the metrics
    size_t unsent_size; // of a stream, after its last chunk
    double last_read;   // when that was last seen to shrink
};

// NULL if there is no memory, and the request is then answered. `route` must last.
Client *client_new(Server *server, struct evhttp_request *request, const char *route);

ByteView client_body(const Client *client);

// From now on, the errand is cancelled if the client hangs up.
void client_await(Client *client, Errand *errand);

// Each of these ends the answer, after which the client must not be used. They take over their JSON.
void client_send(Client *client, int status, const char *type, const void *body, size_t size);
void client_send_json(Client *client, int status, json_t *body);
void client_refuse(Client *client, const Refusal *refusal); // as a last event, if it is streaming
void client_end_stream(Client *client);

// Sends one server-sent event, after the headers if it is the first.
void client_stream(Client *client, json_t *event);

unsigned long long server_random(Server *server);

// Ends the event loop if it is draining and no client is left.
void server_check_drained(Server *server);

enum { MAX_BODY_BYTES = 8 << 20 };

// routes.c, which hands a request on to completions.c and models.c
void serve_request(struct evhttp_request *request, void *server);
void serve_chat_completions(Client *client);
void serve_completions(Client *client);
void serve_models(Client *client);
void serve_load_adapter(Client *client);
void serve_unload_adapter(Client *client);
