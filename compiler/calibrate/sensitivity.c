// A probe is a copy of a batch that gets noise in some products' results, such as rounding their weights would cause.
//
// Each allocation's probe runs only to the end of its layer, and gives the relative error of what leaves that. A few
// probes of whole layers run on to the logits, and give the KL divergence for each unit of such error at their depths.
#include "compiler/calibrate/sensitivity.h"

#include <assert.h>
#include <math.h>

#include "compiler/calibrate/divergence.h"
#include "templates/random.h"

enum { PROBED_TOKENS = 384, PROBED_LENGTH = 128, DEEP_PROBES = 8 };

static const float noise = 0.08f; // over the weights' own size: about that of four bits
static const double least_effect = 1e-12;

// The launches of a layer that has matrices to quantize.
typedef struct Layer {
    int begin, end;
    bool is_probed;
    Batch probe;
    double error, cost; // its probe's, and the KL for each unit of error
} Layer;

typedef struct Probe {
    Allocation *allocation;
    int layer;
    Batch batch;
    double error;
} Probe;

typedef struct Survey {
    const Subject *subject;
    const Executor *executor;
    Batch plain;
    LIST(Layer) layers;
    LIST(Probe) probes;
} Survey;

int sensitivity_tokens(void) {
    enum { PASSES = 10 };
    return PASSES * PROBED_TOKENS;
}

// Layers

static const AutoMatrix *matrix_at(const Survey *survey, int launch) {
    return survey->subject->matrix_of[executor_node(survey->executor, launch)->id];
}

// What lies outside the schedule goes with the layer before it.
static void find_layers(Survey *survey) {
    int number = 0;
    bool is_open = false;
    for (int launch = 0; launch < survey->executor->launch_count; launch++) {
        int own = executor_node(survey->executor, launch)->layer;
        if (own >= 0 && own != number) number = own, is_open = false;
        if (matrix_at(survey, launch) && !is_open) {
            PUSH(survey->subject->arena, survey->layers, {.begin = launch});
            is_open = true;
        }
        if (is_open && (own >= 0 || matrix_at(survey, launch)))
            survey->layers.items[survey->layers.count - 1].end = launch + 1;
    }
}

// The cost changes fastest in the first layers, and in the last.
static void choose_probed_layers(Survey *survey) {
    int last = survey->layers.count - 1;
    survey->layers.items[last].is_probed = true;
    for (int i = 0; i < DEEP_PROBES - 1; i++) {
        double depth = i / (DEEP_PROBES - 2.0);
        survey->layers.items[lround(max_of(last - 1, 0) * depth * sqrt(depth))].is_probed = true;
    }
}

static void interpolate_costs(Survey *survey) {
    Layer *before = survey->layers.items;
    for (Layer *after = before + 1; after < survey->layers.items + survey->layers.count; after++) {
        if (!after->is_probed) continue;
        for (Layer *layer = before + 1; layer < after; layer++)
            layer->cost = before->cost * pow(after->cost / before->cost, (double)(layer - before) / (after - before));
        before = after;
    }
}

// Noise

static double sum_of_squares(const float *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += (double)values[i] * values[i];
    return sum;
}

// The length of each row that a node takes of its matrix, as [members][rows].
static const float *measure_rows(Arena *scratch, const AutoMatrix *matrix, const Node *node) {
    const Weight *weight = matrix->weight;
    int rows = node->width / node_choices(node);
    float *lengths = NEW_ARRAY(scratch, float, matrix->members *rows),
          *row = NEW_ARRAY(scratch, float, weight->columns);
    for (int i = 0; i < matrix->members * rows; i++) {
        auto_matrix_read(matrix, i / rows, stored_row(weight->order, weight->rows, node_first_row(node) + i % rows), 1,
                         row);
        lengths[i] = (float)sqrt(sum_of_squares(row, weight->columns));
    }
    return lengths;
}

// A first token is left alone: its values can be so large that error feedback takes care of it before all else.
static void add_noise(const Batch *batch, const Node *node, const float *lengths) {
    const int choices = node_choices(node), rows = node->width / choices, columns = node->weight->columns;
    for (int i = 0; i < batch->step->row_count * choices; i++) {
        int member = batch_member(batch, node, i / choices, i % choices);
        if (!batch->step->rows[i / choices].position || member >= max_of(node_members(node), 1)) continue;
        float size =
            noise * (float)sqrt(sum_of_squares(batch_input(batch, node, i / choices, i % choices), columns) / columns);
        float *results = batch_value(batch, node) + (size_t)i * rows;
        uint64_t key = random_bits(node->id, i), signs = 0;
        for (int row = 0; row < rows; row++, signs >>= 1) {
            if (row % 64 == 0) signs = random_bits(key, row);
            results[row] += (float)((int)(signs & 1) * 2 - 1) * size * lengths[member * rows + row];
        }
    }
}

// The squared error over the squared length: its mean over the tokens, and its sum over the values that are live.
static double relative_error(const Survey *survey, const Batch *probe, int launch) {
    const int rows = probe->step->row_count;
    double sum = 0;
    FOR_EACH (node, survey->subject->graph->nodes) {
        if (node->type == TYPE_CACHED || !executor_is_live(survey->executor, node, launch)) continue;
        const float *want = batch_value(&survey->plain, node), *got = batch_value(probe, node);
        for (int row = 0; row < rows; row++, want += node->width, got += node->width) {
            double error = 0;
            for (int i = 0; i < node->width; i++) error += (double)(got[i] - want[i]) * (got[i] - want[i]);
            if (error > 0) sum += error / (error + sum_of_squares(want, node->width));
        }
    }
    return sum / rows + least_effect;
}

// Running

static void advance_layer(Survey *survey, int launch, int first_probe, Layer *layer) {
    const Node *node = executor_node(survey->executor, launch);
    const AutoMatrix *matrix = matrix_at(survey, launch);
    Arena scratch = {0};
    const float *lengths = matrix ? measure_rows(&scratch, matrix, node) : NULL;
    bool has_probe = !matrix;
    for (Probe *probe = survey->probes.items + first_probe;
         !has_probe && probe < survey->probes.items + survey->probes.count; probe++)
        has_probe = probe->allocation == matrix->allocation;
    if (!has_probe)
        PUSH(survey->subject->arena, survey->probes,
             {matrix->allocation, (int)(layer - survey->layers.items), .batch = batch_fork(&survey->plain, launch)});
    for (int i = first_probe; i < survey->probes.count; i++) {
        const Probe *probe = &survey->probes.items[i];
        batch_advance(&probe->batch, launch);
        if (matrix && probe->allocation == matrix->allocation) add_noise(&probe->batch, node, lengths);
    }
    if (layer->is_probed) batch_advance(&layer->probe, launch);
    if (layer->is_probed && matrix) add_noise(&layer->probe, node, lengths);
    arena_free(&scratch);
}

// The plain batch, and the deep probes of the layers before `layer`.
static void advance_others(const Survey *survey, int launch, const Layer *layer) {
    batch_advance(&survey->plain, launch);
    for (const Layer *earlier = survey->layers.items; earlier < layer; earlier++)
        if (earlier->is_probed) batch_advance(&earlier->probe, launch);
    executor_drop_matrices(survey->executor);
    countdown_update(&survey->executor->host->countdown, (double)launch / survey->executor->launch_count);
}

static void probe_layer(Survey *survey, Layer *layer) {
    int first_probe = survey->probes.count;
    if (layer->is_probed) layer->probe = batch_fork(&survey->plain, layer->begin);
    for (int launch = layer->begin; launch < layer->end; launch++) {
        advance_layer(survey, launch, first_probe, layer);
        advance_others(survey, launch, layer);
    }
    for (Probe *probe = survey->probes.items + first_probe; probe < survey->probes.items + survey->probes.count;
         probe++) {
        probe->error = relative_error(survey, &probe->batch, layer->end);
        batch_close(&probe->batch);
    }
    if (layer->is_probed) layer->error = relative_error(survey, &layer->probe, layer->end);
}

void sensitivity_measure(const Subject *subject, const Corpus *corpus, const Executor *executor) {
    int length = min_of(corpus->length, PROBED_LENGTH), launch = 0;
    Survey survey = {subject, executor, .plain = batch_open(executor, PROBED_TOKENS / length)};
    batch_feed(&survey.plain, corpus->tokens, 0, length);
    find_layers(&survey);
    assert(survey.layers.items); // since the subject has matrices
    choose_probed_layers(&survey);
    Layer *const layers = survey.layers.items, *const end = layers + survey.layers.count;
    for (Layer *layer = layers; layer < end; launch = layer++->end) {
        for (; launch < layer->begin; launch++) advance_others(&survey, launch, layer);
        probe_layer(&survey, layer);
    }

    batch_run(&survey.plain, launch, executor->launch_count);
    for (Layer *layer = layers; layer < end; layer++) {
        if (!layer->is_probed) continue;
        batch_run(&layer->probe, launch, executor->launch_count); // one by one, since logits are large
        layer->cost =
            (divergence_between(&survey.plain, &layer->probe, corpus->vocabulary) + least_effect) / layer->error;
        batch_close(&layer->probe);
    }
    batch_close(&survey.plain);
    executor_drop_matrices(executor);
    interpolate_costs(&survey);
    FOR_EACH (probe, survey.probes)
        probe.allocation->sensitivity += probe.error * layers[probe.layer].cost / (noise * noise);
}
