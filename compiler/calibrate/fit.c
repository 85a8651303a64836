#include "compiler/calibrate/fit.h"

#include <math.h>

#include "compiler/quantize/rounding.h"
#include "compiler/quantize/tiles.h"
#include "templates/random.h"

enum {
    PIECE_ROWS = 512,  // of inputs or of weights, at once
    SAMPLED_ROWS = 32, // of a site's weights, for its loss
    SAMPLED_INPUTS = 256,
    LEAST_INPUTS = 1024, // an expert that has met fewer borrows the rest
};

static const float borrowed_scale = 0.5f;

// One row of a product's input.
typedef struct Input {
    const float *values;
    int member;
} Input;

typedef LIST(Input) Inputs;

// What a site has met so far.
typedef struct Sample {
    Arena arena;
    Inputs fitted, trial;
    int uses;
} Sample;

typedef struct Fitter {
    Budget *budget;
    Team *team;
    ResultWriter *results;
    Batch batches[TRIAL_BATCH + 1];
} Fitter;

static int columns_of(const Site *site) {
    return site->matrices.items[0]->weight->columns;
}

static int members_of(const Site *site) {
    return site->matrices.items[0]->members;
}

double fit_work(const Subject *subject, const Corpus *corpus) {
    enum { SEARCH_WORK = 1500 }; // for each weight
    double work = 0;
    FOR_EACH (site, subject->sites) {
        double columns = columns_of(site),
               inputs = FITTED_BATCHES * corpus_batch_tokens(corpus) * node_choices(site->uses.items[0]);
        work += columns * columns * (inputs / 2 + members_of(site) * columns / 6);
        FOR_EACH (matrix, site->matrices)
            work += columns * matrix->members * matrix->member_rows * (columns / 2 + SEARCH_WORK);
    }
    return work;
}

// Inputs

// Layers that share a site take turns at the rows. All but the last leave copies, since their buffers are reused.
static void take_inputs(const Fitter *fitter, const Site *site, Sample *sample) {
    const Node *use = site->uses.items[sample->uses];
    const int uses = site->uses.count, choices = node_choices(use);
    for (int index = 0; index <= TRIAL_BATCH; index++) {
        const Batch *batch = &fitter->batches[index];
        Inputs *inputs = index == TRIAL_BATCH ? &sample->trial : &sample->fitted;
        for (int row = (sample->uses + index) % uses; row < batch->step->row_count; row += uses) {
            for (int choice = 0; choice < choices; choice++) {
                Input input = {batch_input(batch, use, row, choice), batch_member(batch, use, row, choice)};
                if (input.member >= members_of(site)) continue;
                if (sample->uses + 1 < uses)
                    input.values = arena_copy(&sample->arena, input.values, columns_of(site) * sizeof(float));
                PUSH(&sample->arena, *inputs, input);
            }
        }
    }
    sample->uses++;
}

static Inputs inputs_of_member(Arena *arena, Inputs all, int member) {
    Inputs own = {0};
    FOR_EACH (input, all)
        if (input.member == member) PUSH(arena, own, input);
    return own;
}

// At most `most` of them, evenly spread.
static Inputs thin_out(Arena *arena, Inputs all, int most) {
    Inputs some = {0};
    for (int64_t i = 0, count = min_of(most, all.count); i < count; i++)
        PUSH(arena, some, all.items[i * all.count / count]);
    return some;
}

static void add_inputs(const Fitter *fitter, Arena *arena, const Site *site, Hessian *hessian, Inputs inputs,
                       float scale) {
    const int columns = hessian->columns;
    float *piece = NEW_ARRAY(arena, float, (size_t)min_of(inputs.count, PIECE_ROWS) * columns);
    FOR_EACH (input, inputs) {
        if (!isfinite(dot_product(input.values, input.values, columns)))
            host_refuse_non_finite(arena_format(arena, "the input of '%s'", site->matrices.items[0]->weight->module));
        int filled = input_index % PIECE_ROWS;
        for (int i = 0; i < columns; i++) piece[(size_t)filled * columns + i] = scale * input.values[i];
        if (++filled == PIECE_ROWS || input_index + 1 == inputs.count)
            hessian_add(fitter->team, hessian, piece, filled, columns);
    }
}

// An expert that reads the layer's own input, and is rarely chosen, also learns from what the others met.
static const Feedback *feedback_for(const Fitter *fitter, Arena *arena, const Site *site, const Sample *sample,
                                    int member) {
    Arena scratch = {0};
    Hessian *hessian = hessian_new(&scratch, columns_of(site));
    Inputs own = inputs_of_member(&scratch, sample->fitted, member);
    add_inputs(fitter, &scratch, site, hessian, own, 1);
    const Node *use = site->uses.items[0];
    if (node_chooser(use) && !ATTRIBUTES(Linear, use)->input_stride)
        add_inputs(fitter, &scratch, site, hessian, thin_out(&scratch, sample->fitted, LEAST_INPUTS - own.count),
                   borrowed_scale);
    const Feedback *feedback = feedback_new(arena, fitter->team, hessian);
    arena_free(&scratch);
    return feedback;
}

// Weights

// As budget_settle takes it, from some rows. It is measured on inputs that were not fitted, since the Hessian's own
// estimate flatters wide matrices. 0 if there are none.
static double measure_loss(const Fitter *fitter, const Site *site, const Sample *sample, int member,
                           const Feedback *feedback) {
    Arena scratch = {0};
    const int columns = columns_of(site), count = SAMPLED_ROWS * columns;
    float *weights = NEW_ARRAY(&scratch, float, count), *errors = NEW_ARRAY(&scratch, float, count);
    for (int i = 0; i < SAMPLED_ROWS; i++) {
        const AutoMatrix *matrix = site->matrices.items[i % site->matrices.count];
        int row = (int)(random_bits(0, i) % matrix->member_rows);
        auto_matrix_read(matrix, member, row, 1, weights + i * columns);
    }
    round_rows(fitter->team, feedback, quantization_ladder(fitter->budget->usual_step), weights, SAMPLED_ROWS, NULL,
               errors);
    for (int i = 0; i < count; i++) errors[i] -= weights[i];
    Inputs inputs = thin_out(&scratch, inputs_of_member(&scratch, sample->trial, member), SAMPLED_INPUTS);
    double loss = 0;
    FOR_EACH (input, inputs) {
        double squares = 0;
        for (int i = 0; i < SAMPLED_ROWS; i++)
            squares += pow(dot_product(errors + i * columns, input.values, columns), 2);
        if (squares > 0) loss += squares * columns / dot_product(input.values, input.values, columns) / inputs.count;
    }
    loss /= dot_product(weights, weights, count);
    arena_free(&scratch);
    return isfinite(loss) ? loss : 0;
}

static void round_member(const Fitter *fitter, const AutoMatrix *matrix, int member, const Feedback *feedback) {
    Arena scratch = {0};
    const int columns = matrix->weight->columns, most = min_of(matrix->member_rows, PIECE_ROWS);
    float *weights = NEW_ARRAY(&scratch, float, (size_t)most *columns);
    CodeRow rows[PIECE_ROWS];
    for (int i = 0; i < most; i++) rows[i] = code_row_in(arena_alloc(&scratch, code_row_bytes(columns)), columns);
    for (int first = 0; first < matrix->member_rows; first += most) {
        int count = min_of(most, matrix->member_rows - first);
        auto_matrix_read(matrix, member, first, count, weights);
        round_rows(fitter->team, feedback, quantization_ladder(matrix->allocation->step), weights, count, rows, NULL);
        results_add_rows(fitter->results, matrix, member, first, count, rows);
    }
    checkpoint_release(weight_member(matrix->weight, member)->tensor);
    arena_free(&scratch);
}

static int busiest_member(const Site *site, Sample *sample) {
    int *counts = NEW_ARRAY(&sample->arena, int, members_of(site)), busiest = 0;
    FOR_EACH (input, sample->trial)
        if (++counts[input.member] > counts[busiest]) busiest = input.member;
    return busiest;
}

// The member with the most inputs comes first, and stands for all in the choice of formats.
static void fit_site(const Fitter *fitter, const Site *site, Sample *sample) {
    for (int i = 0, first = busiest_member(site, sample); i < members_of(site); i++) {
        Arena scratch = {0};
        int member = (first + i) % members_of(site);
        const Feedback *feedback = feedback_for(fitter, &scratch, site, sample, member);
        if (!i) budget_settle(fitter->budget, site, measure_loss(fitter, site, sample, member, feedback));
        FOR_EACH (matrix, site->matrices) round_member(fitter, matrix, member, feedback);
        arena_free(&scratch);
    }
}

void fit_matrices(Budget *budget, const Corpus *corpus, const Executor *executor, ResultWriter *results) {
    const Subject *subject = budget->subject;
    Fitter fitter = {budget, executor->host->team, .results = results};
    for (int i = 0; i <= TRIAL_BATCH; i++) {
        fitter.batches[i] = batch_open(executor, corpus->sequences);
        batch_feed(&fitter.batches[i], corpus_batch(corpus, i), 0, corpus->length);
    }
    Sample *samples = NEW_ARRAY(subject->arena, Sample, subject->sites.count);
    for (int launch = 0, fitted = 0; fitted < subject->sites.count; launch++) {
        const int id = executor_node(executor, launch)->id;
        const Site *site = subject->matrix_of[id] ? subject->matrix_of[id]->allocation->site : NULL;
        Sample *sample = site ? &samples[site->index] : NULL;
        if (site && sample->uses < site->uses.count && site->uses.items[sample->uses]->id == id) {
            take_inputs(&fitter, site, sample);
            if (sample->uses == site->uses.count) fit_site(&fitter, site, sample), arena_free(&sample->arena), fitted++;
        }
        for (int i = 0; i <= TRIAL_BATCH && fitted < subject->sites.count; i++)
            batch_advance(&fitter.batches[i], launch);
        executor_drop_matrices(executor);
        countdown_update(&executor->host->countdown, (double)launch / executor->launch_count);
    }
    for (int i = 0; i <= TRIAL_BATCH; i++) batch_close(&fitter.batches[i]);
}
