// A running softmax-weighted mean over each run of `every` tokens, column by column, in terms of the back end's `vec`.
//
// If runs overlap, values and scores have two halves. The first counts towards the next run's mean, and the second
// towards that of the token's own. A sum takes the same steps however the tokens are split between steps.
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

// `state` is at the column, in the span's slot.
INLINE Means pool_resume(Runs runs, const float *state, int position, int n) {
    Means means = {empty_mean(), empty_mean()};
    if (position) means.own = load_mean(state, runs.width, n);
    if (position && runs.overlapping) means.next = load_mean(state + 3 * runs.width, runs.width, n);
    return means;
}

INLINE void pool_suspend(Runs runs, float *state, Means means, int n) {
    store_mean(state, runs.width, means.own, n);
    if (runs.overlapping) store_mean(state + 3 * runs.width, runs.width, means.next, n);
}

INLINE Mean mean_with(Mean mean, Runs runs, PoolInputs in, int row, int position, int column, int n) {
    const int width = runs.overlapping ? 2 * runs.width : runs.width;
    vec score = in.scores ? load(in.scores + row * width + column, n) : splat(0);
    if (in.bias) score += load(in.bias + position % runs.every * width + column, n);
    vec largest = op_max(score, mean.largest), kept = op_exp(mean.largest - largest), weight = op_exp(score - largest);
    Mean grown = {largest, multiply_add(mean.total, kept, weight),
                  multiply_add(mean.sum, kept, weight * load(in.values + row * width + column, n))};
    return grown;
}

// Takes in one token, and returns its run's mean so far.
INLINE vec pool_step(Runs runs, PoolInputs in, Means *means, int row, int position, int column, int n) {
    if (position % runs.every == 0) means->own = means->next, means->next = empty_mean();
    if (runs.overlapping) means->next = mean_with(means->next, runs, in, row, position, column, n);
    means->own = mean_with(means->own, runs, in, row, position, runs.overlapping ? runs.width + column : column, n);
    return means->own.sum / means->own.total;
}
