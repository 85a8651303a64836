#include "compiler/calibrate/calibrate.h"

#include <xxhash.h>

#include "compiler/calibrate/divergence.h"
#include "compiler/calibrate/fit.h"
#include "compiler/calibrate/generate.h"
#include "compiler/calibrate/sensitivity.h"
#include "compiler/link/inputs.h"
#include "compiler/target/literals.h"
#include "runtime/exec/cpu/instruction_set.h"

typedef struct Calibration {
    const CalibrationRequest *request;
    Subject subject;
    Budget budget;
    Corpus corpus;
    Graph *floats;

    // Once something has to run
    Host host;
    Executor *reference;
} Calibration;

// Keys

static void hash_bytes(void *state, const void *bytes, size_t size) {
    XXH3_128bits_update(state, bytes, size);
}

static CacheKey add_graph(CacheKey key, const Graph *graph) {
    Text text = text_new(graph->arena);
    FOR_EACH (node, graph->nodes) {
        node_dump(node, &text);
        const Weight *weight = node->weight;
        if (weight)
            text_add(&text, " %s %d %d", layout_literal(graph->arena, weight->layout), weight->rounding,
                     weight->is_auto);
        text_add(&text, " %d\n", node->layer);
    }
    return cache_key_add(key, text.chars);
}

// As the kernels get them, whatever files and adapters they come from. This also refuses those that are not finite.
static CacheKey add_weights(CacheKey key, Graph *graph) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) fatal("out of memory");
    XXH3_128bits_reset(state);
    const WeightStore *store = store_of_graph(graph);
    packing_write_constants(store, hash_bytes, state);
    matrices_write(store, graph->arena, hash_bytes, state);
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    XXH3_freeState(state);
    return cache_key_add_bytes(key, &hash, sizeof hash);
}

static CacheKey add_tokens(CacheKey key, const int32_t *tokens, size_t count) {
    return cache_key_add_bytes(key, tokens, count * sizeof *tokens);
}

// All that the codes depend on. The head's format, the targets and the ranks are not among that.
static CacheKey key_of_codes(const Calibration *calibration) {
    const Corpus *corpus = &calibration->corpus;
    CacheKey key = cache_key_add_file((CacheKey){0}, "/proc/self/exe");
    key = cache_key_add(key, arena_format(calibration->subject.arena, "%s %lld %d",
                                          instruction_set_name(host_instruction_set()),
                                          (long long)calibration->budget.bytes, corpus->length));
    key = add_tokens(add_tokens(key, corpus->tokens, corpus->given), corpus->end_tokens.ids, corpus->end_tokens.count);
    FOR_EACH (opening, corpus->openings) key = add_tokens(key, opening.ids, opening.count);
    key = add_graph(add_graph(key, calibration->floats), subject_draft_graph(&calibration->subject));
    return add_weights(key, calibration->floats);
}

// Work, in multiply-adds of floats. The ratios are from SmolLM2 on Zen 3, and serve only to guess the time left.

typedef struct Work {
    double drafting, writing, probing, fitting, measuring;
} Work;

static Work estimate_work(const Calibration *calibration) {
    const double draft_speed = 1.5, packing = 500; // the second for each weight
    const Corpus *corpus = &calibration->corpus;
    double pass = 0, weights = 0;
    FOR_EACH (node, calibration->subject.graph->nodes) {
        if (node->op != &op_linear) continue;
        double own = (double)node->width * node->weight->columns;
        pass += own, weights += own / node_choices(node) * max_of(node_members(node), 1);
    }
    int batch = corpus_batch_tokens(corpus);
    return (Work){packing * weights, pass * corpus_missing(corpus), pass * sensitivity_tokens(),
                  pass * batch * (TRIAL_BATCH + 1) / draft_speed + fit_work(&calibration->subject, corpus),
                  2 * pass * batch * HELD_OUT_BATCHES + packing * weights};
}

// Running

static void start_host(Calibration *calibration, double work) {
    calibration->host = host_open(calibration->subject.graph, calibration->request->workspace);
    calibration->reference = executor_open(&calibration->host, calibration->floats,
                                           (CodeOptions){calibration->corpus.length, .precise = true});
    calibration->host.countdown = countdown_start("calibrating", work);
}

static MappedFile find_codes(Calibration *calibration) {
    const Subject *subject = &calibration->subject;
    Corpus *corpus = &calibration->corpus;
    if (corpus->given && corpus_missing(corpus))
        note("note: %s has %d of the %d tokens that calibration takes, so the model writes the rest",
             calibration->request->text.path, corpus->given, corpus->given + corpus_missing(corpus));
    Work work = estimate_work(calibration);
    start_host(calibration, work.drafting + work.writing + work.probing + work.fitting + work.measuring);
    Countdown *countdown = &calibration->host.countdown;
    Executor *draft = executor_open(&calibration->host, subject_draft_graph(subject),
                                    (CodeOptions){corpus->length, .integer_input = true});

    countdown_begin_stage(countdown, "preparing the model", work.drafting);
    executor_store_matrices(draft);
    if (corpus_missing(corpus)) {
        countdown_begin_stage(countdown, "writing a text", work.writing);
        corpus_generate(corpus, draft);
    }
    countdown_begin_stage(countdown, "probing the layers", work.probing);
    sensitivity_measure(subject, corpus, calibration->reference);
    countdown_begin_stage(countdown, "fitting the layers", work.fitting);
    const char *name = workspace_new_name(subject->arena, "codes");
    ResultWriter *results = results_start(subject, workspace_path(subject->arena, name));
    fit_matrices(&calibration->budget, corpus, draft, results);
    executor_close(draft);
    checkpoint_refuse_changes(calibration->request->checkpoint);
    return results_finish(results, corpus);
}

// With the executable's head and activations, which the codes do not depend on. So this has an entry of its own.
static double find_divergence(Calibration *calibration, CacheKey key) {
    const CodeOptions *wanted = &calibration->request->options;
    CodeOptions options = {calibration->corpus.length, .precise = wanted->precise,
                           .integer_input = wanted->integer_input};
    Graph *graph = subject_quantized_graph(&calibration->subject);
    Cache *cache = cache_open(graph->arena);
    key = cache_key_add(add_graph(key, graph),
                        arena_format(graph->arena, "%d %d", options.precise, options.integer_input));
    CachePart part;
    double divergence;
    if (cache_get(cache, key, &part, 1)) return memcpy(&divergence, part.bytes, sizeof divergence), divergence;

    double work = estimate_work(calibration).measuring;
    if (!calibration->reference) start_host(calibration, work);
    countdown_begin_stage(&calibration->host.countdown, "measuring the result", work);
    Executor *quantized = executor_open(&calibration->host, graph, options);
    divergence = divergence_held_out(&calibration->corpus, calibration->reference, quantized);
    executor_close(quantized);
    cache_put(cache, key, &(CachePart){(const char *)&divergence, sizeof divergence}, 1);
    return divergence;
}

static void keep_codes(Cache *cache, CacheKey key, MappedFile file) {
    if (!cache_put_file(cache, key, file) && cache->folder) {
        progress_erase();
        note("warning: cannot keep %s in %s, so the next build will calibrate again; XDG_CACHE_HOME chooses another "
             "folder",
             progress_format_size(file.size).text, cache->folder);
    }
    cache_trim(cache);
}

// False if there are none, and the effort does not reach to making them.
static bool find_results(Calibration *calibration) {
    Arena *arena = calibration->subject.arena;
    calibration->floats = subject_float_graph(&calibration->subject);
    Cache *cache = cache_open_calibrations(arena);
    CacheKey key = key_of_codes(calibration);
    MappedFile file;
    bool is_reused = cache_get_file(cache, key, &file), is_full = calibration->request->effort == CALIBRATION_FULL;
    if (!is_reused && !is_full) return false;
    if (!is_reused) {
        file = find_codes(calibration);
        keep_codes(cache, key, file);
    }
    results_read(file, &calibration->subject, &calibration->corpus);
    double divergence = is_full ? find_divergence(calibration, key) : 0;
    if (calibration->reference) executor_close(calibration->reference), host_close(&calibration->host);
    progress_erase();
    note("%s %s", is_reused ? "reused the calibration of" : "calibrated to", budget_summary(&calibration->budget));
    if (is_full)
        note("mean KL divergence from the unquantized model: %.4f, on %d tokens that were not fitted", divergence,
             HELD_OUT_BATCHES * corpus_batch_tokens(&calibration->corpus));
    return true;
}

void calibrate(Graph *graph, const CalibrationRequest *request) {
    Calibration calibration = {request, .subject = subject_of(graph),
                               .corpus = corpus_read(graph->arena, &request->text)};
    if (request->output) inputs_protect(request->output);
    if (!calibration.subject.matrices.count) return;
    calibration.budget = budget_new(&calibration.subject, request->bits);
    if (request->effort == CALIBRATION_NONE || !find_results(&calibration)) {
        budget_fill(&calibration.budget);
        note("note: only a build with real weights calibrates; standing in is a mix of %s",
             budget_summary(&calibration.budget));
    }
    subject_apply(&calibration.subject, graph);
}
