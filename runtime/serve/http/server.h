// An HTTP server with OpenAI's and Anthropic's APIs. docs/serving.md has its routes and limits.
//
// One thread serves the sockets and does nothing slow. Workers turn bodies into requests (workers.h), and one more
// thread runs the scheduler (runner.h).
#pragma once

#include "runtime/base/flags.h"
#include "runtime/serve/api/catalog.h"
#include "runtime/serve/engine/scheduler.h"

typedef struct ServerSettings {
    const char *program; // for the log
    const char *host;
    int port;            // 0 for any that is free
    ByteView api_keys;   // each with a zero byte after it; empty for none
    int batch, queue;    // generations that may run, and that may wait beside those
    int timeout_seconds; // for a client to send a whole request, or to read more of its answer
    size_t memory_bytes; // that all requests and responses together may hold
    bool manages_adapters;
    Words origins; // whose pages may use the server, such as "https://example.org"; or "*"
} ServerSettings;

// Returns after SIGTERM or SIGINT, once the requests under way have been answered; a second signal cuts those short.
bool server_run(const ServerSettings *settings, Catalog *catalog, Scheduler *scheduler, Error *error);
