// What a request's `model` may name: the base model, and adapters. Any thread may use it.
#pragma once

#include <pthread.h>

#include "runtime/base/flags.h"
#include "runtime/serve/api/fields.h"
#include "runtime/text/chat/format.h"
#include "runtime/text/grammar/grammar.h"

enum { MAX_SERVED_MODELS = 1024 };

typedef struct ServedModel {
    char *name;         // owned
    Adapter *adapter;   // owned; NULL for the base model
    ChatFormat *format; // owned; NULL if there is no template

    // The catalog's
    int users;       // requests under way
    bool hidden;     // while it is loaded or unloaded
    TokenTrie *trie; // made when a schema first needs it
} ServedModel;

typedef struct Catalog {
    Model *model;
    const char *template_path;   // for all, in place of their own; may be NULL
    GenerationSettings defaults; // for what a request leaves out
    uint64_t scope_key;          // secret
    ServedModel *base;
    Words base_names; // the first is its own, and it answers to the others too

    pthread_mutex_t lock, trie_lock;
    int count;
    ServedModel *models[MAX_SERVED_MODELS];
} Catalog;

// With the base model and the built-in adapters. After a failure it must still be closed. Without `names`, which it
// borrows, the base model has the name that it was built with.
bool catalog_open(Catalog *catalog, Model *model, Words names, const char *template_path,
                  const GenerationSettings *defaults, Error *error);
void catalog_close(Catalog *catalog);

// Reads and checks an adapter. `source` is a folder, or a built-in name. It stays hidden until it is shown.
ServedModel *catalog_add(Catalog *catalog, const char *source, const char *name, Error *error);
void catalog_show(Catalog *catalog, ServedModel *served);

// Hides an adapter that no request uses.
ServedModel *catalog_hide(Catalog *catalog, const char *name, Refusal *refusal);

// It must be hidden, and no scheduler may have it loaded.
void catalog_remove(Catalog *catalog, ServedModel *served);

// A model stays until each that has acquired it has released it.
ServedModel *catalog_acquire(Catalog *catalog, const char *name, Refusal *refusal);
void catalog_release(Catalog *catalog, ServedModel *served);

// Visits those that are shown under each of their names, the base model first.
void catalog_list(Catalog *catalog, void (*visit)(const ServedModel *served, const char *name, void *context),
                  void *context);

const TokenTrie *catalog_trie(Catalog *catalog, ServedModel *served, Error *error);
