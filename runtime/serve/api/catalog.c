#include "runtime/serve/api/catalog.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void free_served(Catalog *catalog, ServedModel *served) {
    if (served->trie) token_trie_free(served->trie);
    chat_format_close(served->format);
    if (served->adapter) catalog->model->plan->lora->library->close(catalog->model, served->adapter);
    free(served->name);
    free(served);
}

// Under the lock.
static ServedModel *find(const Catalog *catalog, const char *name) {
    for (int i = 1; i < catalog->base_names.count; i++)
        if (strcmp(catalog->base_names.items[i], name) == 0) name = catalog->base_names.items[0];
    for (int i = 0; i < catalog->count; i++)
        if (strcmp(catalog->models[i]->name, name) == 0) return catalog->models[i];
    return NULL;
}

static bool insert(Catalog *catalog, ServedModel *served, Error *error) {
    pthread_mutex_lock(&catalog->lock);
    bool ok = (!find(catalog, served->name) ||
               FAIL(error, "there is a model or an adapter named '%s' already", served->name)) &&
              (catalog->count < MAX_SERVED_MODELS ||
               FAIL(error, "a server offers at most %d adapters", MAX_SERVED_MODELS - 1));
    if (ok) catalog->models[catalog->count++] = served;
    pthread_mutex_unlock(&catalog->lock);
    return ok;
}

// `source` is NULL for the base model.
static bool read_served(const Catalog *catalog, ServedModel *served, const char *source, Error *error) {
    const Model *model = catalog->model;
    if (source && !model->plan->lora)
        return FAIL(error, "this executable takes no adapters; build it with 'lora: {targets: [...]}' in its spec");
    if (source && !(served->adapter = model->plan->lora->library->open(model, source, served->name, error)))
        return false;
    if (!catalog->template_path && !chat_format_has_template(model, served->adapter)) return true;
    return (served->format = chat_format_open(model, served->adapter, catalog->template_path, error)) != NULL;
}

ServedModel *catalog_add(Catalog *catalog, const char *source, const char *name, Error *error) {
    ServedModel *served = malloc(sizeof *served);
    if (served) *served = (ServedModel){strdup(name), .hidden = true};
    if (!served || !served->name) return free(served), error_set(error, "out of memory"), NULL;
    if (!insert(catalog, served, error)) return free_served(catalog, served), NULL;
    if (read_served(catalog, served, source, error)) return served;
    catalog_remove(catalog, served);
    return NULL;
}

void catalog_show(Catalog *catalog, ServedModel *served) {
    pthread_mutex_lock(&catalog->lock);
    served->hidden = false;
    pthread_mutex_unlock(&catalog->lock);
}

bool catalog_open(Catalog *catalog, Model *model, Words names, const char *template_path,
                  const GenerationSettings *defaults, Error *error) {
    const LoraPlan *lora = model->plan->lora;
    *catalog = (Catalog){model,
                         template_path,
                         *defaults,
                         .base_names = names,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .trie_lock = PTHREAD_MUTEX_INITIALIZER};
    bool ok =
        (!getentropy(&catalog->scope_key, sizeof catalog->scope_key) ||
         FAIL(error, "the system gives no random bits")) &&
        (catalog->base = catalog_add(catalog, NULL, names.count ? names.items[0] : model->plan->name, error)) != NULL;
    for (int i = 0; ok && lora && i < lora->built_in_count; i++)
        ok = catalog_add(catalog, lora->built_ins[i], lora->built_ins[i], error);
    for (int i = 0; i < catalog->count; i++) catalog_show(catalog, catalog->models[i]);
    return ok;
}

void catalog_close(Catalog *catalog) {
    while (catalog->count) free_served(catalog, catalog->models[--catalog->count]);
}

void catalog_remove(Catalog *catalog, ServedModel *served) {
    pthread_mutex_lock(&catalog->lock);
    ServedModel **place = catalog->models;
    while (*place != served) place++;
    memmove(place, place + 1, (catalog->models + --catalog->count - place) * sizeof(ServedModel *));
    pthread_mutex_unlock(&catalog->lock);
    free_served(catalog, served);
}

// Under the lock.
static ServedModel *find_shown(const Catalog *catalog, const char *name, Refusal *refusal) {
    ServedModel *served = find(catalog, name);
    if (served && !served->hidden) return served;
    refusal->status = 404, refusal->code = "model_not_found";
    error_set(&refusal->error, "there is no model '%.200s'; the base model is '%s', and /v1/models lists any adapters",
              name, catalog->base->name);
    return NULL;
}

static bool check_idle(const ServedModel *served, Refusal *refusal) {
    if (!served->adapter) return FAIL(&refusal->error, "'%s' is the base model", served->name);
    if (served->users) refusal->status = 409;
    return !served->users || FAIL(&refusal->error, "adapter %s has requests under way", served->name);
}

ServedModel *catalog_hide(Catalog *catalog, const char *name, Refusal *refusal) {
    pthread_mutex_lock(&catalog->lock);
    ServedModel *served = find_shown(catalog, name, refusal);
    if (served && check_idle(served, refusal)) served->hidden = true;
    else served = NULL;
    pthread_mutex_unlock(&catalog->lock);
    return served;
}

ServedModel *catalog_acquire(Catalog *catalog, const char *name, Refusal *refusal) {
    pthread_mutex_lock(&catalog->lock);
    ServedModel *served = find_shown(catalog, name, refusal);
    if (served) served->users++;
    pthread_mutex_unlock(&catalog->lock);
    return served;
}

void catalog_release(Catalog *catalog, ServedModel *served) {
    pthread_mutex_lock(&catalog->lock);
    served->users--;
    pthread_mutex_unlock(&catalog->lock);
}

void catalog_list(Catalog *catalog, void (*visit)(const ServedModel *served, const char *name, void *context),
                  void *context) {
    pthread_mutex_lock(&catalog->lock);
    visit(catalog->base, catalog->base->name, context);
    for (int i = 1; i < catalog->base_names.count; i++) visit(catalog->base, catalog->base_names.items[i], context);
    for (int i = 1; i < catalog->count; i++)
        if (!catalog->models[i]->hidden) visit(catalog->models[i], catalog->models[i]->name, context);
    pthread_mutex_unlock(&catalog->lock);
}

const TokenTrie *catalog_trie(Catalog *catalog, ServedModel *served, Error *error) {
    if (served->adapter && !served->adapter->tokenizer) served = catalog->base;
    pthread_mutex_lock(&catalog->trie_lock);
    if (!served->trie) served->trie = token_trie_new(model_tokenizer(catalog->model, served->adapter), error);
    const TokenTrie *trie = served->trie;
    pthread_mutex_unlock(&catalog->trie_lock);
    return trie;
}
