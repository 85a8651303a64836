#include "compiler/inspect/cost.h"

#include "runtime/base/numbers.h"

// Formats. Nothing else in the report knows how weights and caches are stored or multiplied.

// The whole packed matrix of a product or an embedding, with its padding.
static int64_t matrix_bytes(const Matrix *matrix, bool on_gpu) {
    Layout layout = matrix->plan.layout;
    return matrix->plan.rows / PANEL_ROWS * (on_gpu ? device_panel_bytes(layout) : panel_bytes(layout));
}

// One token's keys or values, or one entry.
static int64_t cache_bytes(const Program *program, const Node *cached) {
    return node_state(cached).elements * program->target.cached_bytes;
}

// Bytes

static int64_t value_bytes(const Program *program, const Node *node, int width) {
    if (node->type == TYPE_CACHED) return cache_bytes(program, node) / node_state(node).every;
    return (int64_t)width * (node->type == TYPE_OPERAND ? program->target.operand_bytes : (int)sizeof(float));
}

typedef struct Tally {
    const Program *program;
    const Packing *packing;
    int launch;
    bool on_gpu;
    NodeList read; // so that an input of several operations counts once
    Cost cost;
} Tally;

static void count_input(Tally *tally, Node *input, InputKind kind) {
    if (kind == INPUT_TABLE) return;
    FOR_EACH (earlier, tally->read)
        if (earlier == input) return;
    PUSH(tally->program->graph->arena, tally->read, input);
    const Node *source = node_viewed(input);
    const Kernel *maker = kernel_that_makes(tally->program, input);
    if (source->op == &op_constant || source->op == &op_vector) {
        tally->cost.weight_bytes += sizeof(float) * ATTRIBUTES(Vector, source)->values.count;
    } else if (source->type == TYPE_CACHED && kind == INPUT_SUMMARIES) {
        tally->cost.summaries.bytes = cache_bytes(tally->program, source);
        tally->cost.summaries.every = node_state(source).every;
    } else if (source->type == TYPE_CACHED) {
        tally->cost.context_bytes += cache_bytes(tally->program, source);
        tally->cost.window = node_state(source).window;
    } else if (maker && maker->launch < tally->launch) {
        tally->cost.row_bytes += value_bytes(tally->program, source, min_of(input->width, source->width));
    }
}

static void count_node(Tally *tally, const Kernel *kernel, const Node *node) {
    Cost *cost = &tally->cost;
    FOR_EACH (input, node->inputs)
        if (node->op != &op_linear || !kernel->preparation)
            count_input(tally, input, node->op->inputs[input_index].kind);
    if (placement_of(tally->program, node)->stored) cost->row_bytes += value_bytes(tally->program, node, node->width);
    if (node->op->state && node->type != TYPE_CACHED)
        cost->state_bytes += 2 * sizeof(float) * node_state(node).elements;
    if (node->weight && node->op != &op_linear) {
        const Matrix *table = tally->packing->matrix_of[node->id];
        cost->row_bytes +=
            matrix_bytes(table, tally->on_gpu) / table->plan.rows * (node->width / node->weight->columns);
    }
    OpCost own = node->op->cost ? node->op->cost(node) : (OpCost){0};
    cost->row_flops += own.row_flops, cost->row_bytes += own.table_bytes, cost->context_flops += own.context_flops;
    cost->summaries.flops += own.summary_flops, cost->summaries.top += own.top_summaries;
    if (own.top_tokens) cost->window = own.top_tokens;
}

static void count_kernel(Tally *tally, const Kernel *kernel) {
    Cost *cost = &tally->cost;
    FOR_EACH (loop, kernel->loops)
        FOR_EACH (node, loop->nodes) count_node(tally, kernel, node);
    if (kernel->matmul && kernel->kind != KERNEL_SORT) count_input(tally, kernel->anchor->matmul->input, INPUT_OPERAND);
    const Kernel *preparation = kernel->kind == KERNEL_PREPARE ? kernel : kernel->preparation;
    if (preparation) cost->row_bytes += preparation->workspace_size.row_bytes;
    if (!kernel_is_matmul(kernel)) return;
    const Matrix *matrix = tally->packing->matrix_of[kernel->anchor->id];
    if (node_members(kernel->anchor)) {
        cost->member_bytes = matrix_bytes(matrix, tally->on_gpu) / matrix->members;
        cost->members = matrix->members, cost->choices = node_choices(kernel->anchor);
    } else {
        cost->weight_bytes += matrix_bytes(matrix, tally->on_gpu);
    }
}

Cost cost_of_launch(const Program *program, const Packing *packing, KernelList kernels) {
    const Kernel *first = kernels.items[0];
    if (first->kind == KERNEL_COLLECTIVE) return (Cost){.row_bytes = sizeof(float) * first->anchor->width};
    Tally tally = {program, packing, first->launch, .on_gpu = program->target.kind == TARGET_CUDA};
    FOR_EACH (kernel, kernels) count_kernel(&tally, kernel);
    return tally.cost;
}

// Greedy: one comparison for each logit.
Cost cost_of_sampling(int vocabulary) {
    return (Cost){.row_bytes = sizeof(float) * vocabulary, .row_flops = vocabulary};
}

static Work summary_work(SummaryCost cost, int rows, int depth) {
    if (!cost.every) return (Work){0};
    int64_t pairs = 0, all = (depth + rows) / cost.every;
    for (int length = depth + 1; length <= depth + rows; length++)
        pairs += min_of(length / cost.every, cost.top ? cost.top : all);
    return (Work){min_of(pairs, all) * cost.bytes, pairs * cost.flops};
}

Work cost_work(Cost cost, int sequences, int rows, int depth) {
    int64_t reach = cost.window ? cost.window : depth + rows, pairs = 0;
    for (int position = depth; position < depth + rows; position++) pairs += min_of(position + 1, reach);
    int64_t cached_tokens = min_of(depth + rows, reach - 1 + rows);
    int64_t members = min_of(cost.members, (int64_t)sequences * rows * cost.choices);
    Work each = summary_work(cost.summaries, rows, depth);
    each.bytes += cost.state_bytes + rows * cost.row_bytes + cached_tokens * cost.context_bytes;
    each.flops += rows * cost.row_flops + pairs * cost.context_flops;
    return (Work){cost.weight_bytes + members * cost.member_bytes + sequences * each.bytes, sequences * each.flops};
}

// Cards

static const Card cards[] = {
    {80, "A100 SXM 80 GB", 80e9, 2039e9, 312e12, 19.5e12, 108, 64, 32, 164 << 10},
    {86, "GeForce RTX 3090", 24e9, 936e9, 71e12, 35.6e12, 82, 48, 16, 100 << 10},
    {89, "GeForce RTX 4090", 24e9, 1008e9, 165.2e12, 82.6e12, 128, 48, 24, 100 << 10},
    {90, "H100 SXM", 80e9, 3350e9, 989e12, 67e12, 132, 64, 32, 228 << 10},
    {100, "B200 (HGX)", 180e9, 7700e9, 2250e12, 75e12, 148, 64, 32, 228 << 10},
    {120, "GeForce RTX 5090", 32e9, 1792e9, 209.5e12, 104.8e12, 170, 48, 24, 100 << 10},
};

const Card *card_for(CudaTarget target) {
    for (const Card *card = cards; target.has_cubin && card < cards + COUNT_OF(cards); card++)
        if (card->capability == target.capability) return card;
    return NULL;
}

double card_peak_flops(const Card *card, const EmittedKernel *kernel, const Node *anchor) {
    if (!kernel->uses_tensor_cores) return card->float32_flops_per_s;
    bool in_fp8 = anchor->weight && anchor->weight->rounding != ROUND_PLAINLY && card->capability >= 89;
    return card->matrix_flops_per_s * (in_fp8 ? 2 : 1);
}
