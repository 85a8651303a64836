// Takes the place of a model's `serve`. It reads requests from standard input, puts them to the scheduler at set
// moments, and prints all that it reports. speculation_tools.py describes both documents.
#include <stdlib.h>

#include "runtime/cli/commands.h"
#include "runtime/serve/api/api.h"
#include "runtime/serve/engine/scheduler.h"

enum { MAX_REQUESTS = 256, MAX_ANSWERS = 4, MAX_BIASES = 16 };

typedef struct Answer {
    Generation generation;
    const json_t *guesses; // for each new token; may be NULL
    json_t *events;
    bool has_ended;
} Answer;

typedef struct ScriptedRequest {
    CompletionParams params;
    SequenceBias biases[MAX_BIASES];
    int after, delay; // it arrives so many steps after that request has ended, or after the start
    int patience;     // steps after its arrival until it is cancelled; negative for no limit
    bool has_arrived;
    Answer answers[MAX_ANSWERS];
} ScriptedRequest;

typedef struct Script {
    ScriptedRequest requests[MAX_REQUESTS];
    int count;
} Script;

bool command_drive(Model *model, const Options *options, Error *error) __asm__("__wrap_command_serve");

static int integer_or(const json_t *value, int otherwise) {
    return json_is_integer(value) ? (int)json_integer_value(value) : otherwise;
}

// The drafter

static bool guess(Drafter *drafter, const Draft *drafts, int count, Guess *guesses, Error *error) {
    (void)drafter, (void)error;
    for (int i = 0; i < count; i++) {
        const Answer *answer = drafts[i].generation->owner;
        int token = integer_or(json_array_get(answer->guesses, answer->generation.new_tokens + drafts[i].count), -1);
        if (token >= 0) guesses[i] = (Guess){token, 1};
    }
    return true;
}

static void forget(Drafter *drafter, const Generation *generation) {
    (void)drafter, (void)generation;
}

static void close_drafter(Drafter *drafter) {
    (void)drafter;
}

static Drafter scripted_drafter = {guess, .forget = forget, .close = close_drafter};

// Reports

// As text, which has all its bits and may be infinite.
static json_t *describe_logprob(Logprob logprob) {
    return json_sprintf("%d %a", logprob.token, logprob.value);
}

static json_t *describe_logprobs(const Logprobs *logprobs) {
    json_t *top = json_array();
    for (int i = 0; i < logprobs->top_count; i++) json_array_append_new(top, describe_logprob(logprobs->top[i]));
    return json_pack("{so si so}", "drawn", describe_logprob(logprobs->drawn), "rank", logprobs->rank, "top", top);
}

static void report(Generation *generation, GenerationEvent event) {
    static const char *const kinds[] = {
        [REPLY_CONTENT] = "content", [REPLY_REASONING] = "reasoning", [REPLY_CALL] = "arguments"};
    Answer *answer = generation->owner;
    ReplyPiece piece = event.piece;
    if (event.token)
        json_array_append_new(answer->events,
                              json_pack("{si so*}", event.is_of_prompt ? "scored" : "token", *event.token, "logprobs",
                                        event.logprobs ? describe_logprobs(event.logprobs) : NULL));
    if (piece.size || piece.name)
        json_array_append_new(answer->events, json_pack("{ss% ss*}", kinds[piece.kind], piece.size ? piece.text : "",
                                                        piece.size, "call", piece.name));
    answer->has_ended = event.is_last;
}

static json_t *describe_decoding(DecodingCounts counts) {
    return json_pack("{si si si}", "steps", (int)counts.steps, "drafted", (int)counts.drafted_tokens, "accepted",
                     (int)counts.accepted_tokens);
}

static json_t *describe_answer(const Answer *answer) {
    static const char *const finishes[] = {
        [FINISH_STOP] = "stop", [FINISH_LENGTH] = "length", [FINISH_CANCELLED] = "cancelled"};
    const Generation *generation = &answer->generation;
    const StopString *stop = generation->met_stop;
    return json_pack("{sO ss so? si si si so}", "events", answer->events, "finish",
                     generation->finish == FINISH_FAILED ? generation->error.message : finishes[generation->finish],
                     "met_stop", stop ? json_stringn(stop->text, stop->size) : NULL, "new_tokens",
                     generation->new_tokens, "reasoning_tokens", generation->reasoning_tokens, "cached_tokens",
                     generation->cached_tokens, "decoding", describe_decoding(generation->decoding));
}

static void print_results(const Script *script, SchedulerCounts counts) {
    json_t *requests = json_array();
    for (const ScriptedRequest *request = script->requests; request < script->requests + script->count; request++) {
        json_t *answers = json_array();
        for (int i = 0; i < request->params.answers; i++)
            json_array_append_new(answers, describe_answer(&request->answers[i]));
        json_array_append_new(requests, answers);
    }
    json_t *results = json_pack("{so si si so}", "answers", requests, "preemptions", (int)counts.preemptions, "yields",
                                (int)counts.yields, "decoding", describe_decoding(counts.decoding));
    json_dumpf(results, stdout, JSON_COMPACT);
    json_decref(results);
}

// Requests

// Those that only a checkpoint's generation_config.json can set.
static void read_settings(ScriptedRequest *request, const json_t *given, GenerationSettings *settings) {
    settings->no_repeat_ngram_size = integer_or(json_object_get(given, "no_repeat_ngram_size"), 0);
    settings->biases = request->biases;
    const json_t *biases = json_object_get(given, "sequence_bias");
    for (int i = 0; i < MAX_BIASES && json_array_get(biases, i); i++) {
        TokenList tokens = {0};
        read_token_ids(json_array_get(json_array_get(biases, i), 0), &tokens);
        float bias = (float)json_number_value(json_array_get(json_array_get(biases, i), 1));
        request->biases[settings->bias_count++] = (SequenceBias){tokens.ids, (int)tokens.count, .bias = bias};
    }
}

static bool read_request(ScriptedRequest *request, const json_t *given, Catalog *catalog, Error *error) {
    json_t *body = json_object_get(given, "body");
    CompletionParams *params = &request->params;
    *params = (CompletionParams){json_object_get(body, "messages") ? &chat_api : &completions_api, catalog,
                                 .client = {{integer_or(json_object_get(given, "client"), 0)}}};
    Refusal refusal = {0};
    if (!params->api->read(params, body, &refusal)) return FAIL(error, "%s", refusal.error.message);
    if (params->request_count > 1 || params->answers > MAX_ANSWERS)
        return FAIL(error, "a request has one prompt, and at most %d answers", MAX_ANSWERS);
    read_settings(request, given, &params->requests->settings);
    params->requests->reports_tokens = params->requests->reports_end = true;
    request->after = integer_or(json_object_get(given, "after"), -1);
    request->delay = integer_or(json_object_get(given, "delay"), 0);
    request->patience = integer_or(json_object_get(given, "patience"), -1);
    for (int i = 0; i < params->answers; i++)
        request->answers[i] = (Answer){{params->requests, i, report, .owner = &request->answers[i]},
                                       json_array_get(json_object_get(given, "guesses"), i),
                                       .events = json_array()};
    return true;
}

static bool read_script(Script *script, const json_t *requests, Catalog *catalog, Error *error) {
    if (json_array_size(requests) > MAX_REQUESTS) return FAIL(error, "there are more than %d requests", MAX_REQUESTS);
    for (size_t i = 0; i < json_array_size(requests); i++)
        if (!read_request(&script->requests[script->count++], json_array_get(requests, i), catalog, error))
            return false;
    return true;
}

static void free_script(Script *script) {
    for (ScriptedRequest *request = script->requests; request < script->requests + script->count; request++) {
        for (int i = 0; i < MAX_ANSWERS; i++) json_decref(request->answers[i].events);
        for (int i = 0; i < MAX_BIASES; i++) free((void *)request->biases[i].tokens);
        params_free(&request->params);
    }
}

// Running

static bool has_ended(const ScriptedRequest *request) {
    for (int i = 0; i < request->params.answers; i++)
        if (!request->answers[i].has_ended) return false;
    return true;
}

// Returns whether any is still to come.
static bool add_arrivals(Script *script, Scheduler *scheduler) {
    bool has_more = false;
    for (ScriptedRequest *request = script->requests; request < script->requests + script->count; request++) {
        if (request->has_arrived) continue;
        request->has_arrived =
            (request->after < 0 || has_ended(&script->requests[request->after])) && request->delay-- == 0;
        for (int i = 0; request->has_arrived && i < request->params.answers; i++)
            scheduler_add(scheduler, &request->answers[i].generation);
        has_more |= !request->has_arrived;
    }
    return has_more;
}

static void cancel_impatient(Script *script) {
    for (ScriptedRequest *request = script->requests; request < script->requests + script->count; request++)
        if (request->has_arrived && request->patience-- == 0)
            for (int i = 0; i < request->params.answers; i++)
                atomic_store(&request->answers[i].generation.cancelled, true);
}

static bool run_script(Script *script, Model *model, SchedulerLimits limits, Error *error) {
    Scheduler *scheduler = scheduler_open(model, limits, error);
    if (!scheduler) return false;
    if (limits.draft_tokens != SPECULATE_OFF) scheduler_add_drafter(scheduler, &scripted_drafter);
    bool ok = true;
    while (ok && (add_arrivals(script, scheduler) || !scheduler_is_idle(scheduler))) {
        cancel_impatient(script);
        ok = scheduler_is_idle(scheduler) || scheduler_step(scheduler, error);
    }
    if (ok) print_results(script, scheduler_counts(scheduler));
    scheduler_close(scheduler);
    return ok;
}

static bool read_limits(json_t *given, SchedulerLimits *limits, Error *error) {
    json_error_t mistake;
    *limits = (SchedulerLimits){.prefix_bytes = ANY_PREFIX_BYTES};
    return json_unpack_ex(given, &mistake, JSON_STRICT, "{si si si si si si si}", "batch", &limits->batch, "context",
                          &limits->sequence_tokens, "cache_tokens", &limits->cache_tokens, "snapshots",
                          &limits->snapshots, "scored_tokens", &limits->scored_tokens, "step_tokens",
                          &limits->step_tokens, "draft_tokens", &limits->draft_tokens) == 0 ||
           FAIL(error, "limits: %s", mistake.text);
}

bool command_drive(Model *model, const Options *options, Error *error) {
    static Script script;
    json_t *input = json_loadf(stdin, JSON_ALLOW_NUL, NULL);
    SchedulerLimits limits;
    Catalog catalog = {0};
    bool ok = read_limits(json_object_get(input, "limits"), &limits, error);
    model->context = limits.sequence_tokens;
    ok = ok && catalog_open(&catalog, model, options->model_names, NULL, &options->generation, error) &&
         read_script(&script, json_object_get(input, "requests"), &catalog, error) &&
         cli_load_model(model, options, error) &&
         (!model->plan->draft || limits.draft_tokens == SPECULATE_OFF || model_load_draft(model, error)) &&
         run_script(&script, model, limits, error);
    free_script(&script);
    catalog_close(&catalog);
    json_decref(input);
    return ok;
}
