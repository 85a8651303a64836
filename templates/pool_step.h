// A running softmax-weighted mean over each run of `every` tokens, column by column, in terms of the back end's `vec`.
//
// If runs overlap, values and scores have two halves. The first counts towards the next run's mean, and the second
// towards that of the token's own. A sum takes the same steps however the tokens are split between steps.
//
// A slot has the means, and then the journal (templates/step.h): MAX_TENTATIVE rows of values, and as many of scores if
// there are any. A token's row is its position modulo that.
#pragma once

typedef struct Runs {
    int width, every; // `width` is the result's
    bool overlapping;
} Runs;

typedef struct PoolInputs {
    const float *values, *scores; // null scores, or a null bias, are zeros
    const float *bias;            // [every][the scores' width], added by the token's place in its run
} PoolInputs;

typedef struct Mean {
    vec largest, total, sum;
} Mean;

// A slot holds each field as a row of `width`.
typedef struct Means {
    Mean own, next;
} Means;

// Some columns on their way through a span.
typedef struct PoolProgress {
    Means now;
    Means settled; // without the tentative tokens
} PoolProgress;

INLINE int pool_input_width(Runs runs) {
    return runs.overlapping ? 2 * runs.width : runs.width;
}

INLINE float *pool_journal_values(Runs runs, float *state) {
    return state + 3 * pool_input_width(runs);
}

INLINE float *pool_journal_scores(Runs runs, float *state) {
    return pool_journal_values(runs, state) + MAX_TENTATIVE * pool_input_width(runs);
}

INLINE Mean empty_mean(void) {
    Mean mean = {splat(-1e30f), splat(0), splat(0)};
    return mean;
}

INLINE Mean load_mean(const float *from, int width, int n) {
    Mean mean = {load(from, n), load(from + width, n), load(from + 2 * width, n)};
    return mean;
}

INLINE void store_mean(float *to, int width, Mean mean, int n) {
    store(to, mean.largest, n), store(to + width, mean.total, n), store(to + 2 * width, mean.sum, n);
}

INLINE Mean mean_with(Mean mean, Runs runs, PoolInputs in, int row, int position, int column, int n) {
    const int width = pool_input_width(runs);
    vec score = in.scores ? load(in.scores + row * width + column, n) : splat(0);
    if (in.bias) score += load(in.bias + position % runs.every * width + column, n);
    vec largest = op_max(score, mean.largest), kept = op_exp(mean.largest - largest), weight = op_exp(score - largest);
    Mean grown = {largest, multiply_add(mean.total, kept, weight),
                  multiply_add(mean.sum, kept, weight * load(in.values + row * width + column, n))};
    return grown;
}

// Takes in one token, and returns its run's mean so far.
INLINE vec pool_step(Runs runs, PoolInputs in, Span span, PoolProgress *progress, int row, int position, int column,
                     int n) {
    Means *means = &progress->now;
    if (position % runs.every == 0) means->own = means->next, means->next = empty_mean();
    if (runs.overlapping) means->next = mean_with(means->next, runs, in, row, position, column, n);
    means->own = mean_with(means->own, runs, in, row, position, runs.overlapping ? runs.width + column : column, n);
    if (position < span.position + span.rows - span.tentative) progress->settled = *means;
    return means->own.sum / means->own.total;
}

// Goes through the journal, up to the span's first row. Of `in` it reads only the bias.
INLINE PoolProgress pool_resume(Runs runs, PoolInputs in, Span span, float *state, int column, int n) {
    const int start = span.position - span.journaled;
    Means means = {empty_mean(), empty_mean()};
    if (start) means.own = load_mean(state + column, runs.width, n);
    if (start && runs.overlapping) means.next = load_mean(state + 3 * runs.width + column, runs.width, n);
    PoolProgress progress = {means, means};
    PoolInputs journal = {pool_journal_values(runs, state), in.scores ? pool_journal_scores(runs, state) : 0, in.bias};
    NOT_UNROLLED for (int position = start; position < span.position; position++)
        pool_step(runs, journal, span, &progress, position % MAX_TENTATIVE, position, column, n);
    return progress;
}

// Copies the columns of a row of inputs, in both halves. The stores come last, since a GPU's loads cannot pass them.
INLINE void copy_halves(Runs runs, float *to, const float *from, int n) {
    vec first = load(from, n), second = runs.overlapping ? load(from + runs.width, n) : first;
    store(to, first, n);
    if (runs.overlapping) store(to + runs.width, second, n);
}

INLINE void pool_suspend(Runs runs, PoolInputs in, Span span, float *state, Means settled, int column, int n) {
    const int width = pool_input_width(runs);
    NOT_UNROLLED for (int i = span.rows - smaller(span.tentative, span.rows); i < span.rows; i++) {
        int from = (span.first_row + i) * width + column, to = (span.position + i) % MAX_TENTATIVE * width + column;
        copy_halves(runs, pool_journal_values(runs, state) + to, in.values + from, n);
        if (in.scores) copy_halves(runs, pool_journal_scores(runs, state) + to, in.scores + from, n);
    }
    store_mean(state + column, runs.width, settled.own, n);
    if (runs.overlapping) store_mean(state + 3 * runs.width + column, runs.width, settled.next, n);
}
