// Who may use the server.
#pragma once

#include "runtime/serve/http/exchange.h"

// The entry of --cors that the request's Origin matches, or NULL.
const char *access_find_origin(const Exchange *exchange);

// With keys, a request needs one unless its route is public, and that key is then its client. Without, it must not
// come from another site's page, unless its origin is allowed.
bool access_check(Exchange *exchange, bool is_public, Refusal *refusal);

// Whether it is the question that a browser asks before it lets a page of an allowed origin send a request.
bool access_is_preflight(const Exchange *exchange);
void serve_preflight(Exchange *exchange);
