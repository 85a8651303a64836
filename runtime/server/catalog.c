#include "runtime/server/catalog.h"

#include <stdlib.h>
#include <string.h>

static Offer *add(Catalog *catalog, const char *name, Adapter *adapter, Error *error) {
    Offer *offer = malloc(sizeof *offer);
    if (!offer) return error_set(error, "out of memory"), NULL;
    *offer = (Offer){name, .adapter = adapter};
    return catalog->offers[catalog->count++] = offer;
}

bool catalog_open(Catalog *catalog, Model *model, Error *error) {
    const LoraPlan *lora = model->plan->lora;
    catalog->model = model;
    bool ok = add(catalog, model->plan->name, NULL, error);
    for (int i = 0; ok && lora && i < lora->built_in_count; i++)
        ok = catalog_add(catalog, lora->built_ins[i], lora->built_ins[i], error);
    return ok;
}

void catalog_close(Catalog *catalog) {
    while (catalog->count) catalog_remove(catalog, catalog->offers[catalog->count - 1]);
}

static bool check_room(const Catalog *catalog, const char *name, Error *error) {
    if (!catalog->model->plan->lora)
        return FAIL(error, "this executable takes no adapters; build it with 'lora: {targets: [...]}' in its spec");
    if (catalog_find(catalog, name)) return FAIL(error, "there is a model or an adapter named '%s' already", name);
    return catalog->count < MAX_OFFERS || FAIL(error, "a server offers at most %d adapters", MAX_OFFERS - 1);
}

Offer *catalog_add(Catalog *catalog, const char *source, const char *name, Error *error) {
    if (!check_room(catalog, name, error)) return NULL;
    const AdapterLibrary *library = catalog->model->plan->lora->library;
    Adapter *adapter = library->open(catalog->model, source, name, error);
    Offer *offer = adapter ? add(catalog, adapter->name, adapter, error) : NULL;
    if (adapter && !offer) library->close(catalog->model, adapter);
    return offer;
}

void catalog_remove(Catalog *catalog, Offer *offer) {
    Offer **place = catalog->offers;
    while (*place != offer) place++;
    memmove(place, place + 1, (catalog->offers + --catalog->count - place) * sizeof(Offer *));
    if (offer->trie) token_trie_free(offer->trie);
    if (offer->adapter) catalog->model->plan->lora->library->close(catalog->model, offer->adapter);
    free(offer);
}

Offer *catalog_find(const Catalog *catalog, const char *name) {
    for (int i = 0; i < catalog->count; i++)
        if (strcmp(catalog->offers[i]->name, name) == 0) return catalog->offers[i];
    return NULL;
}

const TokenTrie *catalog_trie(Catalog *catalog, Offer *offer, Error *error) {
    if (offer->adapter && !offer->adapter->tokenizer) offer = catalog->offers[0];
    if (!offer->trie) offer->trie = token_trie_new(model_tokenizer(catalog->model, offer->adapter), error);
    return offer->trie;
}
