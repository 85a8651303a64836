// The body of a request for completions, checked and turned into the engine's requests.
#pragma once

#include "runtime/engine/request.h"
#include "runtime/server/catalog.h"
#include "runtime/server/fields.h"

enum { MAX_CHOICES = 128, MAX_STOP_BYTES = 1024 };

// What orders are read against.
typedef struct Menu {
    Catalog *catalog;
    const ChatFormat *format; // NULL if the model has no template
    Sampling sampling;        // the defaults
} Menu;

// It owns all that it points at, but for the offer.
typedef struct Order {
    json_t *body;
    Offer *offer;
    bool is_chat, streams, streams_usage;
    int answers;       // to each request
    Request *requests; // one for each prompt
    int request_count;

    char *prompt; // of a chat, as it was rendered
    size_t prompt_size;
    bool with_tools, several_calls;

    TokenBias *biases;
    Grammar *grammar;
} Order;

// `seed` is for an order that gives none. Either way the caller frees the order.
bool order_read(Order *order, const Menu *menu, ByteView body, bool is_chat, unsigned long long seed, Refusal *refusal);
void order_free(Order *order);

// For any route. The caller owns the result.
json_t *order_parse_object(ByteView body, Refusal *refusal);
