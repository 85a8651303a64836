#include "compiler/calibrate/budget.h"

#include <math.h>
#include <stdlib.h>

static const double gain_of_a_bit = 3.9; // by which it divides a loss
static const double first_guess = 0.7;   // of a loss, were the codes to have no bits
static const double latest_weight = 0.3; // in the running mean of a kind's losses

// Published models have less. Past it, padding would leave a toy model no bits for its codes.
static const double counted_padding = 0.02;

static double relative_loss(int step) {
    enum { TYPICAL_COLUMNS = 4096 };
    return pow(gain_of_a_bit,
               -(double)quantization_row_bits(quantization_ladder(step), TYPICAL_COLUMNS) / TYPICAL_COLUMNS);
}

static int64_t uniform_bytes(const Subject *subject, int step) {
    int64_t bytes = 0;
    FOR_EACH (allocation, subject->allocations) bytes += allocation->bytes[step];
    return bytes;
}

static int64_t all_parameters(const Subject *subject) {
    int64_t parameters = 0;
    FOR_EACH (allocation, subject->allocations) parameters += allocation->parameters;
    return parameters;
}

Budget budget_new(const Subject *subject, double bits) {
    double parameters = all_parameters(subject), padded = 0;
    FOR_EACH (allocation, subject->allocations) padded += allocation->padded_parameters;
    int64_t bytes = bits * fmax(parameters, padded / (1 + counted_padding)) / 8;
    Budget budget = {subject, max_of(bytes, uniform_bytes(subject, 0)),
                     .is_settled = NEW_ARRAY(subject->arena, bool, subject->allocations.count),
                     .losses = NEW_ARRAY(subject->arena, double, subject->kinds)};
    if (8 * budget.bytes > bits * parameters)
        note("note: matrices as small as these are padded by %.0f%%, so they may take %.2f bits a weight",
             100 * (padded / parameters - 1), 8 * budget.bytes / parameters);
    while (budget.usual_step + 1 < LADDER_STEPS && uniform_bytes(subject, budget.usual_step + 1) <= budget.bytes)
        budget.usual_step++;
    budget.least_step = max_of(budget.usual_step - 1, 0),
    budget.most_step = min_of(budget.usual_step + 2, LADDER_STEPS - 1);
    for (int kind = 0; kind < subject->kinds; kind++)
        budget.losses[kind] = first_guess * relative_loss(budget.usual_step);
    return budget;
}

// One step up the ladder.
typedef struct Upgrade {
    Allocation *allocation;
    int from;
    double worth; // the KL divergence that a byte saves
} Upgrade;

static int worthiest_first(const void *left, const void *right) {
    const Upgrade *a = left, *b = right;
    if (a->worth != b->worth) return a->worth < b->worth ? 1 : -1;
    return a->from != b->from ? a->from - b->from : a->allocation->index - b->allocation->index;
}

// Sets the steps that are not settled. `site` has the measured `loss`, and may be NULL.
static void plan(const Budget *budget, const Site *site, double loss) {
    Arena scratch = {0};
    LIST(Upgrade) upgrades = {0};
    int64_t left = budget->bytes;
    FOR_EACH (allocation, budget->subject->allocations) {
        double cost =
            allocation->sensitivity * (allocation->site == site ? loss : budget->losses[allocation->site->kind]);
        for (int step = budget->most_step; step-- > budget->least_step && !budget->is_settled[allocation_index];) {
            double saved = cost * (relative_loss(step) - relative_loss(step + 1));
            PUSH(&scratch, upgrades,
                 {allocation, step, saved / (double)max_of(allocation->bytes[step + 1] - allocation->bytes[step], 1)});
        }
        if (!budget->is_settled[allocation_index]) allocation->step = budget->least_step;
        left -= allocation->bytes[allocation->step];
    }
    if (upgrades.count) qsort(upgrades.items, upgrades.count, sizeof(Upgrade), worthiest_first);
    FOR_EACH (upgrade, upgrades) {
        int64_t more = upgrade.allocation->bytes[upgrade.from + 1] - upgrade.allocation->bytes[upgrade.from];
        if (upgrade.allocation->step == upgrade.from && more <= left) upgrade.allocation->step++, left -= more;
    }
    arena_free(&scratch);
}

void budget_settle(Budget *budget, const Site *site, double loss) {
    double *usual = &budget->losses[site->kind];
    if (!(loss > 0)) loss = *usual; // it has met no input
    *usual += latest_weight * (loss - *usual);
    plan(budget, site, loss);
    FOR_EACH (matrix, site->matrices) budget->is_settled[matrix->allocation->index] = true;
}

void budget_fill(Budget *budget) {
    FOR_EACH (allocation, budget->subject->allocations) allocation->sensitivity = (double)allocation->parameters;
    budget->least_step = budget->usual_step, budget->most_step = min_of(budget->usual_step + 1, LADDER_STEPS - 1);
    plan(budget, NULL, 0);
}

const char *budget_summary(const Budget *budget) {
    Arena *arena = budget->subject->arena;
    double parameters = all_parameters(budget->subject), by_step[LADDER_STEPS] = {0}, bytes = 0;
    FOR_EACH (allocation, budget->subject->allocations)
        by_step[allocation->step] += allocation->parameters, bytes += allocation->bytes[allocation->step];
    StringList shares = {0};
    for (int step = 0; step < LADDER_STEPS; step++)
        if (by_step[step] > 0)
            PUSH(arena, shares,
                 arena_format(arena, "%.1f%% %s", 100 * by_step[step] / parameters,
                              quantization_name(arena, quantization_ladder(step))));
    return arena_format(arena, "%.3f bits a weight: %s", 8 * bytes / parameters, text_join(arena, shares, ", "));
}
