// Kernels are timed apart, so one build tries a value on all of them at once. Timing is noisy, and kernels that overlap
// in earnest are not timed so: a winner must therefore win again, and its phase must be no slower as a whole.
#include "compiler/tune/search.h"

enum { RUNS = 3 };
static const double MARGIN = 0.97; // of the time to beat

typedef struct Search {
    Testbed *testbed;
    Tuning *tuning;
    Trial reference;      // with the heuristic's values
    double *best_seconds; // for each tunable
} Search;

// Whether this device's kernels take the knob, and the timed steps show its effect. A prefill's `splits` shows only in
// steps shorter than the one that is timed.
static bool is_searched(const Search *search, const Tunable *tunable, Knob knob) {
    Phase phase = testbed_phase_of(search->testbed, tunable);
    return tunable->choices[knob] && phase != PHASE_COUNT && !(phase == PHASE_PREFILL && knob == KNOB_SPLITS);
}

static const char *build_and_check(Search *search, Trial *trial) {
    compilation_write_kernels(search->testbed->compilation);
    *trial = trial_build(search->testbed, "candidate");
    const char *problem = trial_write_logits(search->testbed, trial);
    return problem ? problem : trial_compare_logits(search->testbed, trial, &search->reference);
}

// `before` has what each tunable's choice was when the knob's turn began, and 0 where it has no such knob.
static void try_value(Search *search, Knob knob, int value, const int *before, int *winners) {
    bool is_new = false;
    FOR_EACH (tunable, search->tuning->tunables) {
        if (before[tunable_index]) tunable->settings[knob] = value;
        is_new |= before[tunable_index] && before[tunable_index] != value;
    }
    if (!is_new) return;
    Trial trial;
    const char *problem = build_and_check(search, &trial);
    for (int run = 0; run < RUNS && !problem; run++) problem = trial_time(search->testbed, &trial);
    if (problem) {
        note("%s %d is rejected: %s", knobs[knob].name, value, problem);
        return;
    }
    int wins = 0;
    for (int i = 0; i < search->tuning->tunables.count; i++) {
        if (!before[i] || before[i] == value || !(trial.seconds[i] < MARGIN * search->best_seconds[i])) continue;
        search->best_seconds[i] = trial.seconds[i], winners[i] = value;
        wins++;
    }
    note("%s %d: prefill %.1f and decode %.1f tokens/s; the best so far for %d shape%s", knobs[knob].name, value,
         trial.tokens_per_s[PHASE_PREFILL], trial.tokens_per_s[PHASE_DECODE], wins, wins == 1 ? "" : "s");
}

// Returns whether any value won.
static bool try_knob(Search *search, Knob knob) {
    Tuning *tuning = search->tuning;
    int *before = NEW_ARRAY(tuning->arena, int, tuning->tunables.count);
    int *winners = NEW_ARRAY(tuning->arena, int, tuning->tunables.count);
    compilation_write_kernels(search->testbed->compilation);
    FOR_EACH (tunable, tuning->tunables)
        if (is_searched(search, tunable, knob)) before[tunable_index] = tunable->choices[knob];
    for (const int *value = knobs[knob].values; *value; value++) try_value(search, knob, *value, before, winners);
    bool has_winner = false;
    FOR_EACH (tunable, tuning->tunables) {
        if (before[tunable_index]) tunable->settings[knob] = winners[tunable_index];
        has_winner |= winners[tunable_index] != 0;
    }
    return has_winner;
}

static void unset(const Search *search, Tunable *tunable, const bool chosen[KNOB_COUNT]) {
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        if (chosen[knob] && is_searched(search, tunable, knob)) tunable->settings[knob] = 0;
}

static void confirm(Search *search, const bool chosen[KNOB_COUNT]) {
    Trial tuned, *plain = &search->reference;
    trial_forget_times(search->testbed, plain);
    const char *problem = build_and_check(search, &tuned);
    for (int run = 0; run < 2 * RUNS && !problem; run++)
        problem = trial_time(search->testbed, run % 2 ? &tuned : plain);
    if (problem) fatal("the winners fail together: %s", problem);
    note("the winners: prefill %.1f and decode %.1f tokens/s; without them, %.1f and %.1f",
         tuned.tokens_per_s[PHASE_PREFILL], tuned.tokens_per_s[PHASE_DECODE], plain->tokens_per_s[PHASE_PREFILL],
         plain->tokens_per_s[PHASE_DECODE]);
    FOR_EACH (tunable, search->tuning->tunables) {
        Phase phase = testbed_phase_of(search->testbed, tunable);
        if (phase == PHASE_COUNT) continue;
        bool wins_again = tuned.seconds[tunable_index] < MARGIN * plain->seconds[tunable_index];
        if (!wins_again || tuned.tokens_per_s[phase] < plain->tokens_per_s[phase]) unset(search, tunable, chosen);
    }
}

bool tune_has_knob(Testbed *testbed, Knob knob) {
    FOR_EACH (tunable, testbed->compilation->tuning->tunables)
        if (is_searched(&(Search){.testbed = testbed}, tunable, knob)) return true;
    return false;
}

void tune_search(Testbed *testbed, const bool chosen[KNOB_COUNT]) {
    Search search = {testbed, .tuning = testbed->compilation->tuning};
    FOR_EACH (tunable, search.tuning->tunables) unset(&search, tunable, chosen);
    compilation_write_kernels(testbed->compilation);
    search.reference = trial_build(testbed, "reference");
    const char *problem = trial_write_logits(testbed, &search.reference);
    for (int run = 0; run < RUNS && !problem; run++) problem = trial_time(testbed, &search.reference);
    if (problem) fatal("the model does not run: %s", problem);
    note("tuning on %s, from prefill %.1f and decode %.1f tokens/s", testbed->device_name,
         search.reference.tokens_per_s[PHASE_PREFILL], search.reference.tokens_per_s[PHASE_DECODE]);
    search.best_seconds = search.reference.seconds;
    bool has_winner = false;
    for (Knob knob = 0; knob < KNOB_COUNT; knob++) has_winner |= chosen[knob] && try_knob(&search, knob);
    if (has_winner) confirm(&search, chosen);
}
