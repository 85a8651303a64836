#include "compiler/target/lora_sites.h"

#include "runtime/base/numbers.h"

typedef LIST(PartPlan) PartList;

static void add_matmul_parts(Arena *arena, PartList *parts, const Matmul *matmul) {
    int first_pair = 0;
    FOR_EACH (segment, matmul->segments) {
        for (int side = 0; side < 2 && segment.parts[side]; side++) {
            const Weight *weight = segment.parts[side]->weight;
            const Members *members = &weight->members;
            PUSH(arena, *parts,
                 {weight->lora.module, weight->lora.first_row + node_first_row(segment.parts[side]), segment.width,
                  segment.pairing, segment.head_dim, segment.turned, first_pair, side, members->first,
                  members->row_stride, members->backwards != NULL, members->backwards_row + weight->first_column});
        }
        first_pair += segment_pairs(&segment);
    }
}

static SitePlan plan_site(Arena *arena, const Packing *packing, const Node *node, PartList *parts) {
    const Weight *weight = node->weight;
    SitePlan site = {-1, weight && weight->column_order ? (long long)packing->order_offsets[node->id] : -1,
                     .first_part = parts->count, .members = max_of(node_members(node), 1),
                     weight ? weight->columns : 0};
    if (weight) site.matrix = packing->matrix_of[node->id]->index;
    if (node->op == &op_linear) add_matmul_parts(arena, parts, node->matmul);
    else if (weight)
        PUSH(arena, *parts, {weight->lora.module, .width = weight->model_rows, .first_column = weight->first_column});
    else PUSH(arena, *parts, {ATTRIBUTES(Vector, node)->module, ATTRIBUTES(Vector, node)->first, .width = node->width});
    site.part_count = parts->count - site.first_part;
    return site;
}

static const char *const *ending_with_null(Arena *arena, StringList strings) {
    const char **copy = NEW_ARRAY(arena, const char *, strings.count + 1);
    FOR_EACH (string, strings) copy[string_index] = string;
    return copy;
}

const LoraPlan *lora_plan(const Lora *lora, const Packing *packing) {
    if (!lora->at_run_time) return NULL;
    Arena *arena = lora->arena;
    PartList parts = {0};
    SitePlan *sites = NEW_ARRAY(arena, SitePlan, packing->sites.count);
    FOR_EACH (node, packing->sites) sites[node_index] = plan_site(arena, packing, node, &parts);
    StringList names = {0};
    FOR_EACH (adapter, lora->adapters) PUSH(arena, names, adapter->spec.name);
    LoraPlan *plan =
        NEW(arena, LoraPlan, NULL, lora->slots, lora->max_rank, lora->added_tokens, (Format)packing->half_dtype,
            lora->modules.count, packing->sites.count, names.count, lora->modules.items, parts.items, sites,
            ending_with_null(arena, lora->targets), ending_with_null(arena, names), lora->model_type, lora->towers,
            lora->skipped.count, ending_with_null(arena, lora->skipped));
    return plan;
}

void lora_check_built_ins(const Lora *lora, const LoraPlan *plan) {
    if (!plan) return;
    FOR_EACH (adapter, lora->adapters) {
        Error error;
        if (!changes_check_plan(&adapter->peft, plan, &(int){0}, &error)) lora_refuse(adapter, &error);
    }
}
