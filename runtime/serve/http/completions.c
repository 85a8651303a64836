// A request in any API, from its body to its response.
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/base/clock.h"
#include "runtime/serve/api/body.h"
#include "runtime/serve/http/connection.h"

enum { KEEP_ALIVE_SECONDS = 10 };

typedef struct Completion {
    Job job;
    Work work; // it has `params` and `is_valid` and `refusal` until it is finished
    Server *server;
    Exchange *exchange; // NULL once it is abandoned
    CompletionParams params;
    bool is_valid;
    Refusal refusal;

    Task *tasks;
    int unfinished;
    Response response;     // open if it has a count
    size_t held_bytes;     // beside the response's
    Refusal failure;       // with a status once there is one
    struct event *silence; // a stream's timer, from when it last sent something
} Completion;

static void free_completion(Completion *completion) {
    if (completion->response.count) completion->params.api->writer->close(&completion->response);
    if (completion->silence) event_free(completion->silence);
    json_writer_free(&completion->response.text);
    free(completion->tasks);
    params_free(&completion->params);
    free(completion);
}

static void refuse(Completion *completion, const Refusal *refusal) {
    exchange_refuse(completion->exchange, refusal);
    free_completion(completion);
}

// The first failure ends all choices.
static void fail(Completion *completion, int status, const char *message) {
    if (completion->failure.status) return;
    completion->failure.status = status;
    error_set(&completion->failure.error, "%s", message);
    for (int i = 0; i < completion->response.count; i++) atomic_store(&completion->tasks[i].generation.cancelled, true);
}

static void cancel(Job *job, const char *reason) {
    Completion *completion = (Completion *)job;
    Server *server = completion->server;
    fail(completion, 503, reason);
    if (workers_withdraw(server->workers, &completion->work))
        server->generations--, refuse(completion, &completion->failure);
}

// Responses

static void end_exchange(Completion *completion) {
    Exchange *exchange = completion->exchange;
    Response *response = &completion->response;
    const ResponseWriter *writer = completion->params.api->writer;
    if (!completion->failure.status) writer->end(response);
    if (response->text.failed) fail(completion, 503, "out of memory");
    if (completion->failure.status && !exchange->is_streaming) {
        exchange_refuse(exchange, &completion->failure);
        return;
    }
    if (completion->failure.status) {
        json_writer_free(&response->text);
        writer->fail(response, &completion->failure);
        if (exchange->record.status == 200) exchange->record.status = completion->failure.status;
    }
    if (completion->params.streams) exchange_send_events(exchange, &response->text);
    if (exchange->is_streaming) exchange_end_stream(exchange);
    else if (completion->params.streams) exchange_fail(exchange, 503, "out of memory");
    else exchange_send(exchange, 200, &response->text);
}

static void respond(Completion *completion) {
    Server *server = completion->server;
    if (completion->exchange) {
        TokenUsage usage = response_usage(&completion->response);
        AccessRecord *record = &completion->exchange->record;
        record->prompt_tokens = usage.prompt_tokens, record->cached_tokens = usage.cached_tokens;
        record->new_tokens = usage.new_tokens, record->decoding = response_decoding(&completion->response);
        end_exchange(completion);
    } else {
        server->abandoned--;
        server_check_drained(server);
    }
    free_completion(completion);
}

// The runner still has the tasks, so the completion lasts until their last deltas.
static void abandon(Job *job, const char *cause) {
    Completion *completion = (Completion *)job;
    fail(completion, 500, cause);
    if (!completion->unfinished) {
        cancel(job, cause);
        return;
    }
    completion->server->abandoned++;
    end_exchange(completion);
    completion->exchange = NULL;
}

static bool time_silence(Completion *completion) {
    int seconds = min_of(KEEP_ALIVE_SECONDS, completion->server->settings->timeout_seconds);
    return evtimer_add(completion->silence, &(struct timeval){.tv_sec = seconds}) == 0;
}

static void send_written(Completion *completion) {
    JsonWriter *text = &completion->response.text;
    bool has_events = completion->params.streams && json_writer_size(text);
    if (text->failed || (has_events && !(exchange_send_events(completion->exchange, text) && time_silence(completion))))
        fail(completion, 503, "out of memory");
}

// Clients give up on a silent stream. It does not begin sooner, so that an early failure still has its own status.
static void on_silence(evutil_socket_t none, short what, void *context) {
    (void)none, (void)what;
    Completion *completion = context;
    if (completion->failure.status) return;
    completion->params.api->writer->keep_alive(&completion->response);
    send_written(completion);
}

static void advance(Completion *completion, const Delta *delta) {
    Exchange *exchange = completion->exchange;
    Response *response = &completion->response;
    if (!delta->is_last && !delta->is_of_prompt && exchange->record.first_token == 0)
        exchange->record.first_token = clock_seconds();
    completion->params.api->writer->add(response, delta);
    send_written(completion);
    exchange_hold(exchange, completion->held_bytes + response->gathered_bytes);
}

static void on_delta(Job *job, const Delta *delta) {
    Completion *completion = (Completion *)job;
    if (delta->is_last && delta->generation->finish == FINISH_FAILED)
        fail(completion, 500, delta->generation->error.message);
    if (!completion->failure.status) advance(completion, delta);
    completion->server->generations -= delta->is_last;
    if (delta->is_last && !--completion->unfinished) respond(completion);
}

// Starting

static void read_params(Work *work) {
    Completion *completion = CONTAINER_OF(work, Completion, work);
    completion->is_valid = params_read(&completion->params, &completion->exchange->request.body, &completion->refusal);
}

static bool make_tasks(Completion *completion, Refusal *refusal) {
    const CompletionParams *params = &completion->params;
    int count = params->request_count * params->answers;
    if (!server_check_queue(completion->exchange, count, refusal)) return false;
    Task *tasks = completion->tasks = calloc(count, sizeof *tasks);
    completion->response = (Response){params, tasks, count, server_random(completion->server), .created = time(NULL)};
    if (!tasks || !params->api->writer->open(&completion->response))
        return completion->response.count = 0, refusal_out_of_memory(refusal), false;
    for (int i = 0; i < count; i++)
        tasks[i] = (Task){{&params->requests[i / params->answers], .choice = i % params->answers}, .owner = completion};
    completion->held_bytes = params_bytes(params) + count * sizeof *tasks;
    return true;
}

static void generate(Completion *completion) {
    Exchange *exchange = completion->exchange;
    Server *server = exchange->server;
    request_parser_free(&exchange->request);
    exchange_hold(exchange, completion->held_bytes + completion->response.gathered_bytes);
    snprintf(exchange->record.model, sizeof exchange->record.model, "%s", completion->params.served->name);
    if (completion->params.streams &&
        !((completion->silence = evtimer_new(server->events, on_silence, completion)) && time_silence(completion)))
        fail(completion, 503, "out of memory");
    int count = completion->response.count;
    if (!completion->failure.status &&
        !runner_add(server->runner, completion->tasks, count, &completion->refusal.error))
        fail(completion, 503, completion->refusal.error.message);
    if (!completion->failure.status) completion->unfinished += count, server->generations += count;
    if (!completion->unfinished) respond(completion);
}

static void start(Work *work) {
    Completion *completion = CONTAINER_OF(work, Completion, work);
    completion->server->generations--;
    if (completion->failure.status) refuse(completion, &completion->failure);
    else if (completion->is_valid && !completion->params.api->writer)
        exchange_send(completion->exchange, 200, &completion->params.response), free_completion(completion);
    else if (completion->is_valid && make_tasks(completion, &completion->refusal)) generate(completion);
    else refuse(completion, &completion->refusal);
}

void serve_api(Exchange *exchange) {
    Server *server = exchange->server;
    Completion *completion = malloc(sizeof *completion);
    if (!completion) {
        exchange_fail(exchange, 503, "out of memory");
        return;
    }
    *completion =
        (Completion){{on_delta, cancel, abandon},
                     {read_params, start, exchange->client, .is_large = exchange->request.body.size > SMALL_BODY_BYTES},
                     server,
                     exchange,
                     .params = {exchange->api, server->catalog, exchange->client, .seed = server_random(server)}};
    exchange->job = &completion->job;
    server->generations++;
    workers_add(server->workers, &completion->work);
}
