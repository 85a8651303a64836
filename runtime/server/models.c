// /v1/models, and the routes that load and unload adapters.
#include <stdlib.h>

#include "runtime/server/choice.h"
#include "runtime/server/client.h"

#define MODEL_PATH "/v1/models/"

static json_t *name_of(const Offer *offer) {
    return json_of_bytes((ByteView){(const uint8_t *)offer->name, strlen(offer->name)});
}

static json_t *describe(const Server *server, const Offer *offer) {
    const Catalog *catalog = server->menu->catalog;
    return json_pack("{so ss sI ss si so}", "id", name_of(offer), "object", "model", "created",
                     (json_int_t)server->metrics.started_at, "owned_by", "ingot", "max_model_len",
                     catalog->model->plan->context, "parent",
                     offer->adapter ? name_of(catalog->offers[0]) : json_null());
}

static Offer *find(const Catalog *catalog, const char *name, Refusal *refusal) {
    Offer *offer = name ? catalog_find(catalog, name) : NULL;
    if (offer && !offer->hidden) return offer;
    refusal->status = HTTP_NOTFOUND, refusal->code = "model_not_found";
    return error_set(&refusal->error, "there is no model '%.200s'", name ? name : ""), NULL;
}

static void serve_one_model(Client *client, const char *encoded) {
    char *name = evhttp_uridecode(encoded, 0, NULL);
    Refusal refusal = {0};
    const Offer *offer = find(client->server->menu->catalog, name, &refusal);
    free(name);
    if (offer) client_send_json(client, HTTP_OK, describe(client->server, offer));
    else client_refuse(client, &refusal);
}

void serve_models(Client *client) {
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(client->request));
    if (strlen(path) > strlen(MODEL_PATH)) {
        serve_one_model(client, path + strlen(MODEL_PATH));
        return;
    }
    const Catalog *catalog = client->server->menu->catalog;
    json_t *models = json_array();
    for (int i = 0; i < catalog->count; i++)
        if (!catalog->offers[i]->hidden) json_array_append_new(models, describe(client->server, catalog->offers[i]));
    client_send_json(client, HTTP_OK, json_pack("{ss so}", "object", "list", "data", models));
}

// Adapters. The scheduler's thread does the loading, and meanwhile no request can name the offer.

typedef struct Chore {
    Errand errand;
    Client *client;
    Offer *offer;
    Request request;
    Task task;
} Chore;

// `error` is NULL if it went well.
static void conclude(Client *client, Offer *offer, bool loads, const Error *error) {
    Catalog *catalog = client->server->menu->catalog;
    offer->hidden = false;
    if (error) client_refuse(client, &(Refusal){.error = *error});
    else if (loads) client_send_json(client, HTTP_OK, describe(client->server, offer));
    else
        client_send_json(client, HTTP_OK,
                         json_pack("{so ss sb}", "id", name_of(offer), "object", "model", "deleted", true));
    if (loads == (error != NULL)) catalog_remove(catalog, offer);
}

static void hear(Errand *errand, const News *news) {
    Chore *chore = (Chore *)errand;
    conclude(chore->client, chore->offer, chore->request.kind == REQUEST_LOAD_ADAPTER,
             news->generation->finish == FINISH_FAILED ? &news->generation->error : NULL);
    free(chore);
}

static void start_chore(Client *client, Offer *offer, bool loads) {
    Error error = {"out of memory"};
    Chore *chore = malloc(sizeof *chore);
    if (chore)
        *chore = (Chore){{.hear = hear},
                         client,
                         offer,
                         {loads ? REQUEST_LOAD_ADAPTER : REQUEST_UNLOAD_ADAPTER, .adapter = offer->adapter},
                         {.generation.request = &chore->request, .owner = chore}};
    if (chore && runner_add(client->server->runner, &chore->task, &error)) {
        offer->hidden = true;
        client->server->generations++;
        return;
    }
    free(chore);
    conclude(client, offer, loads, &error);
}

static bool read_text(const json_t *body, const char *field, const char **text, Refusal *refusal) {
    *text = "";
    return body && field_text(body, field, text, refusal) &&
           (**text || REFUSE(refusal, field, "'%s' is missing", field));
}

void serve_load_adapter(Client *client) {
    static const char *const fields[] = {"lora_name", "lora_path", NULL};
    Refusal refusal = {0};
    json_t *body = order_parse_object(client_body(client), &refusal);
    const char *name, *path;
    bool ok = read_text(body, "lora_name", &name, &refusal) && read_text(body, "lora_path", &path, &refusal) &&
              fields_are_among(body, fields, &refusal);
    Offer *offer = ok ? catalog_add(client->server->menu->catalog, path, name, &refusal.error) : NULL;
    json_decref(body);
    if (offer) start_chore(client, offer, true);
    else client_refuse(client, &refusal);
}

static bool check_idle(const Offer *offer, Refusal *refusal) {
    if (!offer->adapter) return REFUSE(refusal, "lora_name", "'%s' is the base model", offer->name);
    if (offer->users) refusal->status = 409;
    return !offer->users || REFUSE(refusal, "lora_name", "adapter %s has requests under way", offer->name);
}

void serve_unload_adapter(Client *client) {
    Refusal refusal = {0};
    json_t *body = order_parse_object(client_body(client), &refusal);
    const char *name;
    Offer *offer =
        read_text(body, "lora_name", &name, &refusal) ? find(client->server->menu->catalog, name, &refusal) : NULL;
    json_decref(body);
    if (offer && check_idle(offer, &refusal)) start_chore(client, offer, false);
    else client_refuse(client, &refusal);
}
