// /v1/models, and the routes that load and unload adapters.
#include <event2/http.h>
#include <stdlib.h>

#include "runtime/serve/api/body.h"
#include "runtime/serve/http/exchange.h"

#define MODEL_PATH "/v1/models/"

static json_t *describe(const Server *server, const ServedModel *served, const char *name) {
    const Catalog *catalog = server->catalog;
    return json_pack("{so ss sI ss si so}", "id", json_of_text(name), "object", "model", "created",
                     (json_int_t)server->metrics.started_at, "owned_by", "ingot", "max_model_len",
                     catalog->model->context, "parent",
                     served->adapter ? json_of_text(catalog->base->name) : json_null());
}

static void serve_one_model(Exchange *exchange, const char *encoded) {
    Server *server = exchange->server;
    Refusal refusal = {0};
    char *name = evhttp_uridecode(encoded, 0, NULL);
    ServedModel *served = name ? catalog_acquire(server->catalog, name, &refusal) : NULL;
    if (!name) refusal_out_of_memory(&refusal);
    if (served)
        exchange_send_json(exchange, 200, describe(server, served, name)), catalog_release(server->catalog, served);
    else exchange_refuse(exchange, &refusal);
    free(name);
}

typedef struct Listing {
    const Server *server;
    json_t *models;
} Listing;

static void add_to_listing(const ServedModel *served, const char *name, void *context) {
    Listing *listing = context;
    json_array_append_new(listing->models, describe(listing->server, served, name));
}

void serve_models(Exchange *exchange) {
    const char *path = exchange->request.path;
    if (strlen(path) > strlen(MODEL_PATH)) {
        serve_one_model(exchange, path + strlen(MODEL_PATH));
        return;
    }
    Listing listing = {exchange->server, json_array()};
    catalog_list(exchange->server->catalog, add_to_listing, &listing);
    exchange_send_json(exchange, 200, json_pack("{ss so}", "object", "list", "data", listing.models));
}

// Adapters. A worker reads the folder, and the scheduler's thread loads it. Meanwhile no request can name it.

typedef struct AdapterJob {
    Job job;
    Work work;
    Exchange *exchange;
    ServedModel *served;
    Request request;
    Task task;
    Refusal refusal;
} AdapterJob;

static bool read_text(const json_t *body, const char *field, const char **text, Refusal *refusal) {
    *text = "";
    return field_text(body, field, text, refusal) && (**text || REFUSE(refusal, field, "'%s' is missing", field));
}

static void prepare(Work *work) {
    static const char *const fields[] = {"lora_name", "lora_path", NULL};
    AdapterJob *job = CONTAINER_OF(work, AdapterJob, work);
    Catalog *catalog = job->exchange->server->catalog;
    Refusal *refusal = &job->refusal;
    json_t *body = body_parse(&job->exchange->request.body, false, refusal);
    const char *name, *path;
    bool is_named = body && read_text(body, "lora_name", &name, refusal);
    if (is_named && job->request.kind == REQUEST_UNLOAD_ADAPTER) {
        if (!(job->served = catalog_hide(catalog, name, refusal))) refusal_name(refusal, "lora_name");
    } else if (is_named && read_text(body, "lora_path", &path, refusal) && fields_are_among(body, fields, refusal))
        job->served = catalog_add(catalog, path, name, &refusal->error);
    json_decref(body);
}

static void end_job(AdapterJob *job, bool ok) {
    Server *server = job->exchange->server;
    bool loads = job->request.kind == REQUEST_LOAD_ADAPTER;
    if (!ok) exchange_refuse(job->exchange, &job->refusal);
    else if (loads) exchange_send_json(job->exchange, 200, describe(server, job->served, job->served->name));
    else
        exchange_send_json(
            job->exchange, 200,
            json_pack("{so ss sb}", "id", json_of_text(job->served->name), "object", "model", "deleted", true));
    if (job->served && loads == ok) catalog_show(server->catalog, job->served);
    else if (job->served) catalog_remove(server->catalog, job->served);
    server->generations--;
    free(job);
}

static void submit(Work *work) {
    AdapterJob *job = CONTAINER_OF(work, AdapterJob, work);
    job->request.adapter = job->served ? job->served->adapter : NULL;
    if (!job->served || !runner_add(job->exchange->server->runner, &job->task, 1, &job->refusal.error))
        end_job(job, false);
}

static void on_delta(Job *context, const Delta *delta) {
    AdapterJob *job = (AdapterJob *)context;
    job->refusal.error = delta->generation->error;
    end_job(job, delta->generation->finish != FINISH_FAILED);
}

static void serve_adapter(Exchange *exchange, bool loads) {
    AdapterJob *job = malloc(sizeof *job);
    if (!job) {
        exchange_fail(exchange, 503, "out of memory");
        return;
    }
    *job = (AdapterJob){{.take = on_delta},
                        {prepare, submit, exchange->client, .is_large = true},
                        exchange,
                        .request = {loads ? REQUEST_LOAD_ADAPTER : REQUEST_UNLOAD_ADAPTER, .group = job},
                        {.generation.request = &job->request, .owner = job}};
    exchange->job = &job->job;
    exchange->server->generations++;
    workers_add(exchange->server->workers, &job->work);
}

void serve_load_adapter(Exchange *exchange) {
    serve_adapter(exchange, true);
}

void serve_unload_adapter(Exchange *exchange) {
    serve_adapter(exchange, false);
}
