#include "runtime/exec/cuda/advice.h"

#include <stdio.h>
#include <string.h>

// Ranks do not divide the embedding. It has a row for each token.
static uint64_t embedding_bytes(const ModelPlan *plan) {
    for (const MatrixPlan *matrix = plan->matrices; matrix < plan->matrices + plan->matrix_count; matrix++)
        if (matrix->rows == round_up(plan->vocabulary, PANEL_ROWS))
            return matrix->rows / PANEL_ROWS * device_panel_bytes(matrix->layout);
    return 0;
}

static void append(Error *error, const char *text, int number) {
    size_t used = strlen(error->message);
    snprintf(error->message + used, sizeof error->message - used, "%s%d", text, number);
}

// An eighth of the card is left for sessions.
void advise_parallelism(const ModelPlan *plan, uint64_t other_bytes, uint64_t free_bytes, Error *error) {
    Parallelism degrees = plan->parallel ? plan->parallel->degrees : (Parallelism){1, 1, 1};
    uint64_t whole = embedding_bytes(plan), divided = plan->cuda->matrix_bytes - whole;
    do {
        if (!parallelism_double(&degrees, plan->layers)) return;
        divided /= 2;
    } while (other_bytes + whole + divided > free_bytes / 8 * 7);
    append(error, "; build it with --parallel tensor=", degrees.tensor);
    if (degrees.pipeline > 1) append(error, ",pipeline=", degrees.pipeline);
    if (degrees.experts > 1) append(error, ",experts=", degrees.experts);
}
