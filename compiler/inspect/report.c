#include "compiler/inspect/cost.h"
#include "compiler/inspect/reporter.h"

static json_t *report_model(const Reporter *reporter) {
    const ModelPlan *facts = &reporter->model->facts;
    return json_make("{so ss ss sI si si sb sb sb ss ss ss}", "name", json_name(reporter->arena, facts->name), "family",
                     facts->family, "schedule", graph_schedule(reporter->written), "parameters",
                     (json_int_t)facts->parameters, "vocabulary", facts->vocabulary, "context", facts->context,
                     "precise", facts->precise, "fused", facts->fused, "synthetic", facts->synthetic, "matrices",
                     facts->formats, "activations", facts->activations, "kv_cache", facts->kv_cache);
}

// It has a whole report of its own.
static json_t *report_draft(Arena *arena, const ModelSource *draft) {
    if (!draft) return NULL;
    const ModelPlan *facts = &draft->facts;
    return json_make("{so ss sI si si ss}", "name", json_name(arena, facts->name), "family", facts->family,
                     "parameters", (json_int_t)facts->parameters, "vocabulary", facts->vocabulary, "context",
                     facts->context, "matrices", facts->formats);
}

static json_t *report_card(const Card *card) {
    if (!card) return json_null();
    return json_make("{ss sf sf sf si}", "name", card->name, "bytes_per_s", card->bytes_per_s, "matrix_flops_per_s",
                     card->matrix_flops_per_s, "float32_flops_per_s", card->float32_flops_per_s, "multiprocessors",
                     card->multiprocessors);
}

// The ranks of a group differ in little but their weights, so only its first has programs and steps in the report.
// Those of rank 0 are the device's own.
static json_t *report_ranks(Reporter *reporter, bool gpu, json_t *kernels) {
    const ModelSource *model = reporter->model;
    json_t *ranks = report_rank_memories(model, gpu);
    FOR_EACH (rank, model->ranks) {
        json_t *entry = json_array_get(ranks, rank_index);
        int first = rank_index - rank_index % group_ranks(model->parallelism);
        json_object_set_new(entry, "described_by", json_integer(first));
        if (!first || first != rank_index) continue;
        json_object_set_new(entry, "steps", report_steps(reporter, gpu ? rank.cuda : rank.cpu));
        json_object_set_new(entry, "programs", report_programs(reporter, gpu ? rank.cuda : rank.cpu, kernels));
    }
    return ranks;
}

static json_t *report_device(Reporter *reporter, bool gpu) {
    const ModelSource *model = reporter->model;
    const DeviceCode *code = gpu ? model->ranks.items->cuda : model->ranks.items->cpu;
    json_t *targets = json_array(), *kernels = json_array();
    FOR_EACH (target, model->targets)
        if (gpu)
            json_array_append_new(targets, json_make("{ss sb so}", "name", target.name, "has_cubin", target.has_cubin,
                                                     "card", report_card(card_for(target))));
    json_t *device = json_make("{ss so so so so}", "name", gpu ? "cuda" : "cpu", "targets", targets, "memory",
                               report_memory(model, model->ranks.items, gpu), "steps", report_steps(reporter, code),
                               "kernels", kernels);
    json_object_set_new(device, "programs", report_programs(reporter, code, kernels));
    if (model->ranks.count > 1) json_object_set_new(device, "ranks", report_ranks(reporter, gpu, kernels));
    json_array_append_new(kernels, report_sampling(reporter, code));
    return device;
}

const char *report_write(const Graph *written, const ModelSource *model, const CudaModule *modules) {
    Arena *arena = written->arena;
    Reporter reporter = {arena,
                         written,
                         model,
                         modules,
                         .lines = json_array(),
                         .line_indices = json_object(),
                         .places = NEW_ARRAY(arena, int, written->nodes.count)};
    json_t *devices = json_array();
    json_t *report = json_make("{si ss so so* so* so so}", "version", REPORT_VERSION, "ingot", INGOT_VERSION, "model",
                               report_model(&reporter), "draft", report_draft(arena, model->draft), "parallel",
                               report_parallel(model), "devices", devices, "lines", reporter.lines);
    report_layers(&reporter, report);
    if (model->targets.count) json_array_append_new(devices, report_device(&reporter, true));
    json_array_append_new(devices, report_device(&reporter, false));
    const char *text = json_text(arena, report, JSON_COMPACT);
    json_decref(report);
    json_decref(reporter.line_indices);
    return text;
}
