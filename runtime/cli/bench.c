// `bench` times the step that `run` calls: a prefill with logits for its last token, then decoding. Each starts from
// fresh sequences of --depth tokens, after a short untimed run of both. --profile runs each again, so that timing the
// kernels does not lower the rates.
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "runtime/base/bitset.h"
#include "runtime/base/clock.h"
#include "runtime/base/numbers.h"
#include "runtime/cli/commands.h"
#include "runtime/cli/profile.h"
#include "templates/random.h"

typedef struct Sequence {
    const int32_t *tokens; // random, and no other sequence's: equal texts would choose the same experts
    int depth, length, most;
} Sequence;

typedef struct Bench {
    Model *model;
    const Options *options;
    Session *session;
    int batch, count;    // under --piece there is one more sequence than the batch
    Sequence *sequences; // by their numbers in the session
    Draw *draws;         // for the batch, when it decodes
} Bench;

static Feed next_tokens(const Bench *bench, int index, int count, int outputs) {
    Sequence *sequence = &bench->sequences[index];
    sequence->length += count;
    return (Feed){index, sequence->tokens + sequence->length - count, count, outputs,
                  .sampling = bench->options->generation.sampling};
}

// A pipeline takes a prompt while the last is in its later stages.
static bool prefill(const Bench *bench, int count, Error *error) {
    bool overlaps = session_depth(bench->session) > 1;
    for (int i = 0; i < bench->batch; i++)
        if (!(overlaps ? session_enqueue_pieces : session_prefill)(bench->session, next_tokens(bench, i, count, 1),
                                                                   error))
            return false;
    return session_finish(bench->session, error);
}

// In a pipeline the batch decodes in parts, whose steps take turns.
static int part_count(const Bench *bench) {
    return min_of(session_depth(bench->session), bench->batch);
}

static int part_start(const Bench *bench, int part) {
    return part * bench->batch / part_count(bench);
}

// The piece of a prompt goes with the last.
static bool submit_part(const Bench *bench, int part, Error *error) {
    Feed feeds[MAX_SEQUENCES];
    int count = 0, end = part_start(bench, part + 1);
    for (int i = part_start(bench, part); i < end; i++) feeds[count++] = next_tokens(bench, i, 1, 1);
    if (bench->options->piece && end == bench->batch)
        feeds[count++] = next_tokens(bench, end, bench->options->piece, 0);
    return session_submit(bench->session, feeds, count, error);
}

static bool draw_part(const Bench *bench, int part, Error *error) {
    int start = part_start(bench, part), end = part_start(bench, part + 1);
    for (int i = start; i < end; i++) {
        const Sequence *sequence = &bench->sequences[i];
        if (bench->draws[i].adjustments)
            adjustments_at(bench->draws[i].adjustments, sequence->tokens[sequence->length - 1])->seen++;
    }
    return session_draw(bench->session, bench->draws + start, error);
}

// As in the scheduler, a sequence's step is submitted before its last has ended only where tokens can be carried.
static bool decode(const Bench *bench, int count, Error *error) {
    Session *session = bench->session;
    int parts = part_count(bench), steps = count * parts;
    for (int submitted = 0, drawn = 1 - parts; drawn < steps; submitted++, drawn++) {
        if (!session_is_asynchronous(session) && !session_wait(session, error)) return false;
        if (submitted < steps && !submit_part(bench, submitted % parts, error)) return false;
        if (drawn >= 0 && (!session_wait(session, error) || !draw_part(bench, drawn % parts, error))) return false;
    }
    return session_wait(session, error) && session_token(session, 0, &(int32_t){0}, error);
}

// Brings the sequences to their depths, in steps that they share and fill.
static bool fill(const Bench *bench, Error *error) {
    Feed feeds[MAX_SEQUENCES];
    for (;;) {
        int count = 0;
        for (int i = 0, left = session_limits(bench->session).step_tokens; i < bench->batch; i++) {
            int tokens = min_of(bench->sequences[i].depth - bench->sequences[i].length, left);
            if (tokens) feeds[count++] = next_tokens(bench, i, tokens, 0), left -= tokens;
        }
        if (!count) return session_finish(bench->session, error);
        if (!session_enqueue(bench->session, feeds, count, error)) return false;
    }
}

static bool restart(const Bench *bench, Error *error) {
    for (int i = 0; i < bench->count; i++) session_end(bench->session, i), bench->sequences[i].length = 0;
    for (int i = 0; i < bench->count; i++) {
        if (!model_make_ready(bench->model, cli_adapter(bench->options, i), error)) return false;
        session_start(bench->session, cli_adapter(bench->options, i));
    }
    return true;
}

typedef bool Phase(const Bench *bench, int count, Error *error);

static bool warm_up(const Bench *bench, Phase *phase, int count, Error *error) {
    return !count || (restart(bench, error) && phase(bench, count, error));
}

static bool time_phase(const Bench *bench, Phase *phase, int count, double *seconds, Error *error) {
    double start = clock_seconds();
    bool ok = phase(bench, count, error);
    *seconds = clock_seconds() - start;
    return ok;
}

// Filling many sequences takes far longer than decoding them, so that is profiled from where its timing ended.
static bool goes_on(const Bench *bench, Phase *phase, int count) {
    const Sequence *first = bench->sequences, *last = &bench->sequences[bench->batch - 1];
    return phase == decode && !bench->options->piece && first->length + count <= first->most &&
           last->length + count <= last->most;
}

static bool measure(const Bench *bench, Phase *phase, int count, double *tokens_per_s, PhaseProfile *profile,
                    Error *error) {
    double seconds;
    if (!count) return true;
    if (!restart(bench, error) || !fill(bench, error) || !time_phase(bench, phase, count, &seconds, error))
        return false;
    *tokens_per_s = (double)count * bench->batch / seconds;
    if (!profile->times) return true;
    return (goes_on(bench, phase, count) || (restart(bench, error) && fill(bench, error))) &&
           session_profile(bench->session, profile->times, error) &&
           time_phase(bench, phase, count, &profile->seconds, error) && session_profile(bench->session, NULL, error);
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
    double prefill_rate = 0, decode_rate = 0, bandwidth = 0;
    uint64_t bytes = 0;
    if (!warm_up(bench, prefill, min_of(options->prompt_tokens, session_limits(bench->session).step_tokens), error) ||
        !warm_up(bench, decode, min_of(options->new_tokens, 2), error) ||
        !measure(bench, prefill, options->prompt_tokens, &prefill_rate, &profile->prefill, error) ||
        !measure(bench, decode, options->new_tokens, &decode_rate, &profile->decode, error) ||
        (options->bandwidth && !measure_bandwidth(bench->session, &bytes, &bandwidth, error)))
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
    printf(", \"load_seconds\": %.6g", model->load_seconds);
    if (model->upload_seconds > 0)
        printf(", \"upload_bytes\": %zu, \"upload_seconds\": %.6g", model->matrices.size, model->upload_seconds);
    if (options->bandwidth) printf(", \"weight_bytes\": %.0f, \"read_bytes_per_s\": %.6g", (double)bytes, bandwidth);
    if (options->profile) profile_print_json(profile);
    puts("}");
    return true;
}

// Sets each sequence's depth, and the most tokens that it gets.
static bool plan_sequences(const Bench *bench, SessionLimits *limits, Error *error) {
    const Options *options = bench->options;
    int context = bench->model->plan->context;
    if (bench->count > MAX_SEQUENCES) return FAIL(error, "beside --piece, --batch is less than %d", MAX_SEQUENCES);
    for (int i = 0; i < bench->count; i++) {
        int depth = i == bench->batch ? 0 : i == 0 && options->first_depth ? options->first_depth : options->depth;
        int64_t needed = i == bench->batch ? (int64_t)options->piece * options->new_tokens
                                           : depth + max_of(options->prompt_tokens, options->new_tokens);
        if (needed > context)
            return FAIL(error, "this benchmark needs %lld tokens, but the context is %d", (long long)needed, context);
        int most = min_of(context, max_of(1, needed + options->profile * (int64_t)options->new_tokens));
        bench->sequences[i] = (Sequence){.depth = depth, .most = most};
        limits->tokens = max_of(limits->tokens, most);
        limits->all_tokens = min_of(limits->all_tokens + round_up(most, PAGE_TOKENS), INT_MAX);
    }
    return true;
}

// Returns the array that holds them all.
static int32_t *draw_tokens(const Bench *bench, Error *error) {
    int vocabulary = bench->model->plan->vocabulary;
    size_t count = 0;
    for (int i = 0; i < bench->count; i++) {
        vocabulary = min_of(vocabulary, model_vocabulary(bench->model, cli_adapter(bench->options, i)));
        count += bench->sequences[i].most;
    }
    int32_t *tokens = malloc(max_of(count, 1) * sizeof *tokens), *next = tokens;
    if (!tokens) return error_set(error, "out of memory"), NULL;
    for (size_t i = 0; i < count; i++) tokens[i] = random_bits(0, i) % vocabulary;
    for (int i = 0; i < bench->count; next += bench->sequences[i++].most) bench->sequences[i].tokens = next;
    return tokens;
}

// `mask` has room for all logits, and gets every second token.
static bool describe_draws(const Bench *bench, uint8_t *mask, Error *error) {
    const Options *options = bench->options;
    Penalties penalties = {.repetition = options->generation.repetition_penalty};
    if (!mask) return FAIL(error, "out of memory");
    memset(mask, 0x55, bitset_bytes(bench->model->plan->logits_width));
    for (int i = 0; i < bench->batch; i++) {
        Draw *draw = &bench->draws[i];
        int vocabulary = model_vocabulary(bench->model, cli_adapter(options, i));
        if (options->masks) draw->mask = mask;
        if (options->logprobs >= 0)
            draw->logprobs = (LogprobsWanted){LOGPROBS_OF_DRAWN, .top_count = options->logprobs};
        if (penalties.repetition != 1 && !(draw->adjustments = adjustments_new(vocabulary, penalties)))
            return FAIL(error, "out of memory");
    }
    return true;
}

static bool check_piece(const Bench *bench, Error *error) {
    int most = session_limits(bench->session).step_tokens;
    return bench->options->piece <= most - bench->batch ||
           FAIL(error, "--batch and --piece come to more than the %d tokens of a step", most);
}

bool command_bench(Model *model, const Options *options, Error *error) {
    Sequence sequences[MAX_SEQUENCES] = {0};
    Draw draws[MAX_SEQUENCES] = {0};
    Bench bench = {model, options, NULL, options->batch, options->batch + (options->piece > 0), sequences, draws};
    bool adjusts = options->masks || options->generation.repetition_penalty != 1;
    SessionLimits limits = {bench.count, .outputs = bench.batch, .adjusted = adjusts * bench.batch};
    int32_t *tokens = plan_sequences(&bench, &limits, error) ? draw_tokens(&bench, error) : NULL;
    if (!tokens) return false;
    bench.session = cli_open_session(model, options, limits, error);
    Profile profile = {0};
    uint8_t *mask = malloc(bitset_bytes(model->plan->logits_width));
    bool ok = bench.session && check_piece(&bench, error) && describe_draws(&bench, mask, error) &&
              (!options->profile || profile_open(&profile, model, error)) &&
              run_bench(&bench, model, options, &profile, error);
    session_close(bench.session);
    profile_close(&profile);
    for (int i = 0; i < bench.batch; i++) free(draws[i].adjustments);
    free(mask);
    free(tokens);
    return ok;
}
