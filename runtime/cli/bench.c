// `bench` times the step that `run` calls: a prefill with logits for its last token, then greedy decoding. Each starts
// from fresh sequences of --depth tokens, after a short untimed run of both. --profile then runs both again, so that
// timing the kernels does not lower the rates.
#include <math.h>
#include <stdlib.h>

#include "runtime/base/clock.h"
#include "runtime/base/numbers.h"
#include "runtime/cli/commands.h"
#include "runtime/cli/profile.h"
#include "templates/random.h"

typedef struct Bench {
    Model *model;
    const Options *options;
    Session *session;
    int batch;
    const int32_t *tokens; // random, as many as a sequence can get
} Bench;

static bool prefill(const Bench *bench, int first, int count, Error *error) {
    for (int sequence = 0; count && sequence < bench->batch; sequence++)
        if (!session_prefill(bench->session, (Feed){sequence, bench->tokens + first, count, .outputs = 1}, error))
            return false;
    return true;
}

static bool decode(const Bench *bench, int first, int count, Error *error) {
    Feed feeds[STEP_ROWS];
    for (int position = first; position < first + count; position++) {
        for (int sequence = 0; sequence < bench->batch; sequence++)
            feeds[sequence] = (Feed){sequence, bench->tokens + position, 1, .outputs = 1};
        if (!session_step(bench->session, feeds, bench->batch, error) ||
            !session_token(bench->session, 0, &(int32_t){0}, error))
            return false;
    }
    return true;
}

typedef bool Phase(const Bench *bench, int first, int count, Error *error);

// `times` may be NULL.
static bool time_phase(const Bench *bench, Phase *phase, int depth, int count, KernelTime *times, double *seconds,
                       Error *error) {
    for (int i = 0; i < bench->batch; i++) {
        if (!model_make_ready(bench->model, cli_adapter(bench->options, i), error)) return false;
        session_start(bench->session, cli_adapter(bench->options, i));
    }
    bool ok = (!count || prefill(bench, 0, depth, error)) && (!times || session_profile(bench->session, times, error));
    double start = clock_seconds();
    ok = ok && phase(bench, depth, count, error);
    *seconds = clock_seconds() - start;
    for (int i = 0; i < bench->batch; i++) session_end(bench->session, i);
    return ok && (!times || session_profile(bench->session, NULL, error));
}

static bool measure(const Bench *bench, Phase *phase, int depth, int count, double *tokens_per_s, Error *error) {
    double seconds = 0;
    bool ok = time_phase(bench, phase, depth, count, NULL, &seconds, error);
    *tokens_per_s = count ? (double)count * bench->batch / seconds : 0;
    return ok;
}

static bool measure_kernels(const Bench *bench, const Options *options, Profile *profile, Error *error) {
    PhaseProfile *first = &profile->prefill, *second = &profile->decode;
    return time_phase(bench, prefill, options->depth, options->prompt_tokens, first->times, &first->seconds, error) &&
           time_phase(bench, decode, options->depth, options->new_tokens, second->times, &second->seconds, error);
}

// The best of a few readings.
static bool measure_bandwidth(Session *session, uint64_t *bytes, double *bytes_per_s, Error *error) {
    for (int reading = 0; reading < 5; reading++) {
        double start = clock_seconds();
        if (!session_read_weights(session, bytes, error)) return false;
        *bytes_per_s = fmax(*bytes_per_s, (double)*bytes / (clock_seconds() - start));
    }
    return true;
}

static bool run_bench(const Bench *bench, const Model *model, const Options *options, Profile *profile, Error *error) {
    double prefill_rate, decode_rate, bandwidth = 0;
    uint64_t bytes = 0;
    if (!measure(bench, prefill, 0, min_of(options->prompt_tokens, STEP_ROWS), &prefill_rate, error) ||
        !measure(bench, decode, 0, min_of(options->new_tokens, 2), &decode_rate, error) ||
        !measure(bench, prefill, options->depth, options->prompt_tokens, &prefill_rate, error) ||
        !measure(bench, decode, options->depth, options->new_tokens, &decode_rate, error) ||
        (options->bandwidth && !measure_bandwidth(bench->session, &bytes, &bandwidth, error)) ||
        (options->profile && !measure_kernels(bench, options, profile, error)))
        return false;
    if (!options->json) {
        printf("prefill  %10.1f tokens/s\ndecode   %10.1f tokens/s\n", prefill_rate, decode_rate);
        if (options->bandwidth) printf("reading  %10.1f GB/s over %.3f GB of weights\n", bandwidth / 1e9, bytes / 1e9);
        if (options->profile) profile_print(profile);
        return true;
    }
    printf("{\"device\": ");
    cli_print_json_string(model->device_name);
    printf(", \"batch\": %d, \"depth\": %d, \"prompt_tokens\": %d, \"new_tokens\": %d, \"prefill_tokens_per_s\": %.6g, "
           "\"decode_tokens_per_s\": %.6g",
           bench->batch, options->depth, options->prompt_tokens, options->new_tokens, prefill_rate, decode_rate);
    if (options->bandwidth) printf(", \"weight_bytes\": %.0f, \"read_bytes_per_s\": %.6g", (double)bytes, bandwidth);
    if (options->profile) profile_print_json(profile);
    puts("}");
    return true;
}

bool command_bench(Model *model, const Options *options, Error *error) {
    int64_t length = max_of(1, options->depth + max_of(options->prompt_tokens, options->new_tokens));
    if (length > model->plan->context)
        return FAIL(error, "this benchmark needs %lld tokens, but the context is %d", (long long)length,
                    model->plan->context);
    int32_t *tokens = malloc(length * sizeof *tokens);
    if (!tokens) return FAIL(error, "out of memory");
    int batch = options->batch, vocabulary = model->plan->vocabulary;
    for (int i = 0; i < batch; i++) vocabulary = min_of(vocabulary, model_vocabulary(model, cli_adapter(options, i)));
    for (int i = 0; i < length; i++) tokens[i] = random_bits(0, i) % vocabulary;
    Bench bench = {model, options,
                   cli_open_session(model, options, (SessionLimits){batch, length, .outputs = batch}, error), batch,
                   tokens};
    Profile profile = {0};
    bool ok = bench.session && (!options->profile || profile_open(&profile, model, error)) &&
              run_bench(&bench, model, options, &profile, error);
    session_close(bench.session);
    profile_close(&profile);
    free(tokens);
    return ok;
}
