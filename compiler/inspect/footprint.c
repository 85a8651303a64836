#include "compiler/inspect/footprint.h"

Footprint footprint_of(const ModelSource *model, const RankSource *rank, bool on_gpu) {
    const Packing *packing = rank->packing;
    const DeviceCode *code = on_gpu ? rank->cuda : rank->cpu;
    const Program *any = code->programs.items[0].program;
    int rows = device_code_usual_rows(code);
    Footprint footprint = {on_gpu ? packing->device_matrix_bytes : packing->matrix_bytes, packing->constant_bytes,
                           scratch_bytes(code->scratch, rows), any->slot_bytes,
                           .logit_bytes = packing->graph->output ? model->facts.logits_width * sizeof(float) : 0};
    FOR_EACH (pool, any->pools) {
        footprint.cache_bytes += pool.page_bytes * pool_sequence_pages(pool, model->facts.context, rows);
        footprint.token_bytes += pool.page_bytes / PAGE_TOKENS;
    }
    return footprint;
}

uint64_t footprint_total(const ModelSource *model, Footprint footprint) {
    return footprint.matrix_bytes + footprint.constant_bytes + footprint.scratch_bytes +
           max_of(model->facts.batch, 1) * (footprint.slot_bytes + footprint.cache_bytes + footprint.logit_bytes);
}

static Footprint sum(Footprint a, Footprint b) {
    return (Footprint){a.matrix_bytes + b.matrix_bytes,   a.constant_bytes + b.constant_bytes,
                       a.scratch_bytes + b.scratch_bytes, a.slot_bytes + b.slot_bytes,
                       a.cache_bytes + b.cache_bytes,     a.logit_bytes + b.logit_bytes,
                       a.token_bytes + b.token_bytes};
}

Footprint footprint_largest(const ModelSource *model, bool on_gpu) {
    Footprint largest = {0};
    FOR_EACH (rank, model->ranks) {
        Footprint own = footprint_of(model, &rank, on_gpu);
        if (model->draft && !rank_index) own = sum(own, footprint_largest(model->draft, on_gpu));
        if (footprint_total(model, own) > footprint_total(model, largest)) largest = own;
    }
    return largest;
}
