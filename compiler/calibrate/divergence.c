#include "compiler/calibrate/divergence.h"

#include <math.h>

typedef struct Comparison {
    const float *reference, *other;
    int rows, width, vocabulary;
    double by_row[CPU_STEP_ROWS];
} Comparison;

static float largest_of(const float *values, int count) {
    float largest = -INFINITY;
    for (int i = 0; i < count; i++) largest = values[i] > largest ? values[i] : largest;
    return largest;
}

static double divergence_of_row(const float *reference, const float *other, int count) {
    float top = largest_of(reference, count), other_top = largest_of(other, count);
    double total = 0, other_total = 0, gap = 0;
    for (int i = 0; i < count; i++) {
        float logit = reference[i] - top, other_logit = other[i] - other_top, odds = expf(logit);
        total += odds, other_total += expf(other_logit);
        if (odds > 0) gap += (double)odds * (logit - other_logit);
    }
    return gap / total + log(other_total / total);
}

static void compare_rows(Worker *worker, void *context) {
    Comparison *comparison = context;
    for (int row; (row = worker_claim(worker, comparison->rows)) >= 0;) {
        size_t start = (size_t)row * comparison->width;
        comparison->by_row[row] =
            divergence_of_row(comparison->reference + start, comparison->other + start, comparison->vocabulary);
    }
}

double divergence_between(const Batch *reference, const Batch *other, int vocabulary) {
    const Node *output = reference->executor->program->graph->output;
    Comparison comparison = {batch_value(reference, output), batch_value(other, output), reference->step->row_count,
                             output->width, .vocabulary = vocabulary};
    team_run(reference->executor->host->team, compare_rows, &comparison);
    double sum = 0;
    for (int row = 0; row < comparison.rows; row++) sum += comparison.by_row[row];
    if (!isfinite(sum)) host_refuse_non_finite("the logits");
    return fmax(sum / comparison.rows, 0);
}

double divergence_held_out(const Corpus *corpus, const Executor *reference, const Executor *other) {
    const Executor *executors[] = {reference, other};
    Batch batches[2][HELD_OUT_BATCHES];
    for (int side = 0; side < 2; side++) {
        const Executor *executor = executors[side];
        for (int i = 0; i < HELD_OUT_BATCHES; i++) {
            batches[side][i] = batch_open(executor, corpus->sequences);
            batch_feed(&batches[side][i], corpus_batch(corpus, BATCHES - 1 - i), 0, corpus->length);
        }
        for (int launch = 0; launch < executor->launch_count; launch++) {
            for (int i = 0; i < HELD_OUT_BATCHES; i++) batch_advance(&batches[side][i], launch);
            executor_drop_matrices(executor);
            countdown_update(&executor->host->countdown, (side + (double)launch / executor->launch_count) / 2);
        }
    }
    double sum = 0;
    for (int i = 0; i < HELD_OUT_BATCHES; i++) {
        sum += divergence_between(&batches[0][i], &batches[1][i], corpus->vocabulary);
        for (int side = 0; side < 2; side++) batch_close(&batches[side][i]);
    }
    return sum / HELD_OUT_BATCHES;
}
