// An OpenAI-compatible HTTP server. docs/serving.md has its routes and limits.
#pragma once

#include "runtime/engine/scheduler.h"
#include "runtime/server/order.h"

typedef struct ServerSettings {
    const char *program; // for the log
    const char *host;
    int port;            // 0 for any that is free
    const char *api_key; // NULL for none
    int batch, queue;    // generations that may run, and that may wait beside those
    int timeout_seconds; // for a client to send more of its request, or to read more of its answer
    bool manages_adapters;
} ServerSettings;

// Returns after SIGTERM or SIGINT, once the requests under way have been answered; a second signal cuts those short.
bool server_run(const ServerSettings *settings, const Menu *menu, Scheduler *scheduler, Error *error);
