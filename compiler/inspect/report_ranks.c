// How a model is divided: each rank's layers, and what it exchanges with the others.
#include "compiler/inspect/reporter.h"

// NULL if the rank has none of that kind.
static json_t *report_collectives(const ModelSource *model, const Graph *graph, const OpDef *kind) {
    int launches = 0;
    json_int_t row_bytes[STAGE_COUNT] = {0};
    FOR_EACH (node, graph->nodes)
        if (node->op == kind) launches++, row_bytes[node->stage] += (json_int_t)sizeof(float) * node->width;
    if (!launches) return NULL;
    json_t *bytes = json_object();
    TypicalSteps steps = typical_steps(model);
    FOR_EACH (step, steps)
        json_object_set_new(
            bytes, step.name,
            json_integer(step.sequences * (step.tokens * row_bytes[STAGE_BODY] + row_bytes[STAGE_HEAD])));
    return json_make("{ss si so}", "kind", kind->name, "launches", launches, "bytes", bytes);
}

json_t *report_parallel(const ModelSource *model) {
    if (model->ranks.count == 1) return NULL;
    json_t *ranks = json_array();
    FOR_EACH (rank, model->ranks) {
        const Graph *graph = rank.packing->graph;
        json_t *collectives =
            json_make("[o* o* o*]", report_collectives(model, graph, &op_all_reduce),
                      report_collectives(model, graph, &op_send), report_collectives(model, graph, &op_receive));
        json_array_append_new(ranks, json_make("{si si so}", "first_layer", graph->first_layer, "layers",
                                               graph->layer_count, "collectives", collectives));
    }
    Parallelism degrees = model->parallelism;
    return json_make("{si si si sb so}", "tensor", degrees.tensor, "pipeline", degrees.pipeline, "experts",
                     degrees.experts, "mpi", model->uses_mpi, "ranks", ranks);
}

json_t *report_rank_memories(const ModelSource *model, bool on_gpu) {
    json_t *ranks = json_array();
    FOR_EACH (rank, model->ranks)
        json_array_append_new(ranks, json_make("{so}", "memory", report_memory(model, &rank, on_gpu)));
    return ranks;
}
