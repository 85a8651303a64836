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

static json_t *report_card(const Card *card) {
    if (!card) return json_null();
    return json_make("{ss sf sf sf si}", "name", card->name, "bytes_per_s", card->bytes_per_s, "matrix_flops_per_s",
                     card->matrix_flops_per_s, "float32_flops_per_s", card->float32_flops_per_s, "multiprocessors",
                     card->multiprocessors);
}

static json_t *report_device(Reporter *reporter, const DeviceCode *code) {
    bool gpu = is_for_gpu(reporter, code);
    json_t *targets = json_array();
    FOR_EACH (target, reporter->model->targets)
        if (gpu)
            json_array_append_new(targets, json_make("{ss sb so}", "name", target.name, "has_cubin", target.has_cubin,
                                                     "card", report_card(card_for(target))));
    json_t *device = json_make("{ss so so so}", "name", gpu ? "cuda" : "cpu", "targets", targets, "memory",
                               report_memory(reporter, code), "steps", report_steps(reporter, code));
    report_kernels(reporter, code, device);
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
    json_t *report = json_make("{si ss so so so}", "version", REPORT_VERSION, "ingot", INGOT_VERSION, "model",
                               report_model(&reporter), "devices", devices, "lines", reporter.lines);
    report_layers(&reporter, report);
    if (model->ranks.items->cuda) json_array_append_new(devices, report_device(&reporter, model->ranks.items->cuda));
    json_array_append_new(devices, report_device(&reporter, model->ranks.items->cpu));
    const char *text = json_text(arena, report, JSON_COMPACT);
    json_decref(report);
    json_decref(reporter.line_indices);
    return text;
}
