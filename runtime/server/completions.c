// /v1/chat/completions and /v1/completions: from an order to its response.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/base/clock.h"
#include "runtime/server/choice.h"
#include "runtime/server/client.h"

typedef struct Job {
    Errand errand;
    Client *client;
    Order order;
    Choice *choices;
    int count, unfinished;
    char id[48];
    json_int_t created;
    Refusal failure; // with a status once there is one
} Job;

static void free_job(Job *job) {
    for (int i = 0; i < job->count; i++) choice_free(&job->choices[i]);
    free(job->choices);
    order_free(&job->order);
    free(job);
}

static void cancel(Errand *errand) {
    Job *job = (Job *)errand;
    for (int i = 0; i < job->count; i++) atomic_store(&job->choices[i].task.generation.cancelled, true);
}

// The first failure ends the other choices too.
static void fail(Job *job, int status, const char *message) {
    if (job->failure.status) return;
    job->failure.status = status;
    error_set(&job->failure.error, "%s", message);
    cancel(&job->errand);
}

// Responses

// Takes over `choices`, and `usage` unless that is NULL.
static json_t *response_of(const Job *job, json_t *choices, json_t *usage) {
    const Order *order = &job->order;
    const char *kind = !order->is_chat  ? "text_completion"
                       : order->streams ? "chat.completion.chunk"
                                        : "chat.completion";
    const char *name = order->offer->name;
    return json_pack("{ss ss sI so so so*}", "id", job->id, "object", kind, "created", job->created, "model",
                     json_of_bytes((ByteView){(const uint8_t *)name, strlen(name)}), "choices", choices, "usage",
                     usage);
}

// A prompt counts once however many answers it has, and as cached as far as its first answer found it so.
static json_t *count_usage(const Job *job, Visit *visit) {
    for (const Choice *choice = job->choices; choice < job->choices + job->count; choice++) {
        const Generation *generation = &choice->task.generation;
        visit->new_tokens += generation->new_tokens;
        if (generation->choice) continue;
        visit->prompt_tokens += (int)generation->request->prompt.count;
        visit->cached_tokens += generation->cached_tokens;
    }
    return json_pack("{si si si s{si}}", "prompt_tokens", visit->prompt_tokens, "completion_tokens", visit->new_tokens,
                     "total_tokens", visit->prompt_tokens + visit->new_tokens, "prompt_tokens_details", "cached_tokens",
                     visit->cached_tokens);
}

static void respond(Job *job) {
    Client *client = job->client;
    json_t *usage = count_usage(job, &client->visit), *choices = json_array();
    for (int i = 0; !job->order.streams && i < job->count; i++)
        if (json_array_append_new(choices, choice_take(&job->choices[i])) != 0)
            fail(job, HTTP_INTERNAL, "out of memory");
    json_t *response = response_of(job, choices, usage);
    if (job->failure.status) {
        client_refuse(client, &job->failure);
    } else if (job->order.streams) {
        if (job->order.streams_usage) client_stream(client, json_incref(response));
        client_end_stream(client);
    } else {
        client_send_json(client, HTTP_OK, json_incref(response));
    }
    json_decref(response);
    job->order.offer->users--;
    free_job(job);
}

static void hear(Errand *errand, const News *news) {
    Job *job = (Job *)errand;
    Choice *choice = (Choice *)news->generation;
    Visit *visit = &job->client->visit;
    if (job->client->has_left) fail(job, HTTP_SERVUNAVAIL, "the answer was cut short");
    if (job->failure.status && !news->is_last) return;
    if (!news->is_last && visit->first_token == 0) visit->first_token = clock_seconds();
    choice_hear(choice, news);
    if (news->is_last && news->generation->finish == FINISH_FAILED)
        fail(job, HTTP_INTERNAL, news->generation->error.message);
    if (news->is_last && news->generation->finish == FINISH_CANCELLED)
        fail(job, HTTP_SERVUNAVAIL, "the answer was cut short");
    json_t *taken = job->order.streams && !job->failure.status ? choice_take(choice) : NULL;
    if (choice->failed) fail(job, HTTP_INTERNAL, "out of memory");
    if (taken)
        client_stream(job->client,
                      response_of(job, json_pack("[o]", taken), job->order.streams_usage ? json_null() : NULL));
    if (news->is_last && !--job->unfinished) respond(job);
}

// Taking an order

static bool check_queue(const Server *server, int more, Refusal *refusal) {
    int limit = server->settings->batch + server->settings->queue;
    if (!server->generations || server->generations + more <= limit) return true;
    refusal->status = 429, refusal->code = "rate_limit_exceeded";
    return FAIL(&refusal->error, "the server has %d answers under way, and takes at most %d; try again shortly",
                server->generations, limit);
}

static bool prepare(Job *job, bool is_chat, Refusal *refusal) {
    Server *server = job->client->server;
    Order *order = &job->order;
    if (!check_queue(server, 1, refusal) ||
        !order_read(order, server->menu, client_body(job->client), is_chat, server_random(server), refusal))
        return false;
    int count = order->request_count * order->answers;
    if (!check_queue(server, count, refusal)) return false;
    bool ok = (job->choices = calloc(count, sizeof *job->choices)) != NULL;
    for (; ok && job->count < count; job->count++)
        ok = choice_begin(&job->choices[job->count], order, server->menu->catalog->model, job->count,
                          server_random(server));
    snprintf(job->id, sizeof job->id, "%scmpl-%016llx", is_chat ? "chat" : "", server_random(server));
    return ok || (refusal->status = HTTP_INTERNAL, FAIL(&refusal->error, "out of memory"));
}

static void serve(Client *client, bool is_chat) {
    Server *server = client->server;
    Refusal refusal = {0};
    Job *job = malloc(sizeof *job);
    if (!job) {
        client_send_json(client, HTTP_INTERNAL, NULL);
        return;
    }
    *job = (Job){{hear, cancel}, client, .created = time(NULL)};
    if (!prepare(job, is_chat, &refusal)) {
        client_refuse(client, &refusal);
        free_job(job);
        return;
    }
    job->order.offer->users++;
    snprintf(client->visit.model, sizeof client->visit.model, "%s", job->order.offer->name);
    client_await(client, &job->errand);
    for (Choice *choice = job->choices; choice < job->choices + job->count && !job->failure.status; choice++) {
        choice->task.owner = job;
        if (runner_add(server->runner, &choice->task, &refusal.error)) job->unfinished++, server->generations++;
        else fail(job, HTTP_INTERNAL, refusal.error.message);
    }
    if (!job->unfinished) respond(job);
}

void serve_chat_completions(Client *client) {
    serve(client, true);
}

void serve_completions(Client *client) {
    serve(client, false);
}
