// What a request's `model` may name: the base model, and adapters. It belongs to the server's thread.
#pragma once

#include "runtime/core/adapter.h"
#include "runtime/grammar/grammar.h"

enum { MAX_OFFERS = 1024 };

typedef struct Offer {
    const char *name; // the plan's or the adapter's
    Adapter *adapter; // owned; NULL for the base model
    int users;        // requests under way
    bool hidden;      // while it is loaded or unloaded
    TokenTrie *trie;  // made when a schema first needs it
} Offer;

typedef struct Catalog {
    Model *model;
    int count;
    Offer *offers[MAX_OFFERS]; // the base model first
} Catalog;

// With the base model and the built-in adapters. After a failure it must still be closed.
bool catalog_open(Catalog *catalog, Model *model, Error *error);
void catalog_close(Catalog *catalog);

// Reads and checks an adapter. `source` is a folder, or a built-in name.
Offer *catalog_add(Catalog *catalog, const char *source, const char *name, Error *error);

// No scheduler may have it loaded.
void catalog_remove(Catalog *catalog, Offer *offer);

// NULL if there is none. It may be hidden.
Offer *catalog_find(const Catalog *catalog, const char *name);

const TokenTrie *catalog_trie(Catalog *catalog, Offer *offer, Error *error);
