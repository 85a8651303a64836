// HTTP/1.1 on one socket: an exchange at a time, each within its deadline, and all within the server's memory.
#pragma once

#include <sys/socket.h>

#include "runtime/serve/http/exchange.h"

// Takes over the socket.
void connection_open(Server *server, int socket, const struct sockaddr *peer);

// Frees a descriptor, if some connection has waited a while for its client.
void connections_drop_stalest(Server *server);

// Ends the largest exchanges until the rest are within the server's memory.
void connections_keep_to_memory(Server *server);

// Whether another exchange of the same client has a job.
bool connections_have_job_of(const Exchange *exchange);

void connections_cancel_jobs(Server *server, const char *reason);
void connections_abandon_jobs(Server *server, const char *cause);

// None may have a job.
void connections_close(Server *server);

// Says how much memory an exchange's job holds.
void exchange_hold(Exchange *exchange, size_t bytes);

// `headers` are whole lines. The body's bytes are moved; NULL stands for a lack of memory. This ends the exchange.
void exchange_respond(Exchange *exchange, int status, const char *headers, struct evbuffer *body);

// A response of status 200 and unknown length. The last of these ends the exchange.
void exchange_begin_stream(Exchange *exchange, const char *headers);
void exchange_stream(Exchange *exchange, ByteView chunk);
void exchange_end_stream(Exchange *exchange);
