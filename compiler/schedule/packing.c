#include "compiler/schedule/packing.h"

#include <xxhash.h>

#include "runtime/base/numbers.h"
#include "templates/layout.h"

enum { CONSTANT_ALIGNMENT = 64 };

static bool same_segment(const PackedSegment *a, const PackedSegment *b) {
    if (a->pairing != b->pairing || a->width != b->width || a->head_dim != b->head_dim || a->turned != b->turned)
        return false;
    for (int side = 0; side < 2; side++)
        if (!weight_same_rows(a->weights[side], b->weights[side]) || a->first_rows[side] != b->first_rows[side])
            return false;
    return true;
}

static bool same_matrix(const Matrix *a, const Matrix *b) {
    if (a->segments.count != b->segments.count) return false;
    FOR_EACH (segment, a->segments)
        if (!same_segment(&segment, &b->segments.items[segment_index])) return false;
    return true;
}

typedef struct Packer {
    Arena *arena;
    WeightStore *store;
    Packing *packing;     // of the rank in hand
    const Matrix **owned; // by the index of a stored matrix: the rank's, or NULL
} Packer;

// Matrices

static Matrix describe_matrix(Arena *arena, SegmentList segments) {
    Matrix matrix = {.members = max_of(node_members(segments.items->parts[0]), 1)};
    FOR_EACH (segment, segments) {
        const Node *first = segment.parts[0], *second = segment.parts[1] ? segment.parts[1] : first;
        PUSH(arena, matrix.segments,
             {segment.pairing,
              segment.width,
              segment.head_dim,
              segment.turned,
              {first->weight, second->weight},
              {node_first_row(first), node_first_row(second)}});
        matrix.plan.rows += 2 * segment_pairs(&segment) * matrix.members;
        matrix.plan.layout = first->weight->layout;
    }
    return matrix;
}

// Its only segment, if that is a weight's rows in order; otherwise NULL.
static const PackedSegment *plain_rows(const Matrix *matrix) {
    const PackedSegment *segment = matrix->segments.count == 1 ? matrix->segments.items : NULL;
    return segment && segment->pairing == PAIRING_NONE && !segment->weights[0]->members.count ? segment : NULL;
}

// The panel of `whole` at which `part` starts, as a tied head's parts do in the embedding; -1 if it is not in there.
static int find_within(const Matrix *whole, const Matrix *part) {
    if (same_matrix(whole, part)) return 0;
    const PackedSegment *all = plain_rows(whole), *some = plain_rows(part);
    if (!all || !some) return -1;
    int first = some->first_rows[0] - all->first_rows[0], end = first + some->width;
    bool is_within = weight_same_rows(all->weights[0], some->weights[0]) && first >= 0 && first % PANEL_ROWS == 0 &&
                     (end == all->width || (end < all->width && end % PANEL_ROWS == 0));
    return is_within ? first / PANEL_ROWS : -1;
}

static uint64_t aligned_bytes(const Matrix *matrix, uint64_t each_panel) {
    return round_up(matrix->plan.rows / PANEL_ROWS * each_panel, MATRIX_ALIGNMENT);
}

// Returns the stored matrix that has it.
static const Matrix *store_matrix(const Packer *packer, const Matrix *matrix, const Weight *first) {
    WeightStore *store = packer->store;
    Bucket *bucket = &store->buckets[weight_hash(first) % store->bucket_count];
    FOR_EACH (earlier, bucket->matrices)
        if (find_within(earlier, matrix) >= 0) return earlier;
    Matrix *stored = arena_copy(packer->arena, matrix, sizeof *matrix);
    stored->index = store->matrices.count;
    stored->plan.offset = store->matrix_bytes;
    store->matrix_bytes += aligned_bytes(stored, panel_bytes(stored->plan.layout));
    PUSH(packer->arena, store->matrices, stored);
    PUSH(packer->arena, bucket->matrices, stored);
    return stored;
}

static const Matrix *add_matrix(const Packer *packer, SegmentList segments) {
    Packing *packing = packer->packing;
    Matrix matrix = describe_matrix(packer->arena, segments);
    const Matrix *stored = store_matrix(packer, &matrix, segments.items->parts[0]->weight),
                 *owned = packer->owned[stored->index];
    int panel = owned ? find_within(owned, &matrix) : -1;
    if (!panel && owned->plan.rows == matrix.plan.rows) return owned;

    MatrixPlan *plan = &matrix.plan;
    matrix.index = packing->matrices.count;
    plan->seed = stored->index;
    plan->offset = stored->plan.offset + find_within(stored, &matrix) * panel_bytes(plan->layout);
    plan->is_view = panel >= 0;
    plan->device_offset = plan->is_view ? owned->plan.device_offset + panel * device_panel_bytes(plan->layout)
                                        : packing->device_matrix_bytes;
    Matrix *added = arena_copy(packer->arena, &matrix, sizeof matrix);
    PUSH(packer->arena, packing->matrices, added);
    if (plan->is_view) return added;
    packing->matrix_bytes += aligned_bytes(added, panel_bytes(plan->layout));
    packing->device_matrix_bytes += aligned_bytes(added, device_panel_bytes(plan->layout));
    return packer->owned[stored->index] = added;
}

// Constants

// Returns its offset.
static uint64_t add_constant(const Packer *packer, const void *bytes, size_t size) {
    WeightStore *store = packer->store;
    Constant constant = {bytes, size, store->constant_bytes};
    PUSH(packer->arena, store->constants, constant);
    store->constant_bytes += round_up(size, CONSTANT_ALIGNMENT);
    return constant.offset;
}

// Ranks share a vector that is repeated. Equal ones stay apart, or a kernel's arguments would depend on their values.
static uint64_t add_floats(const Packer *packer, Floats floats) {
    Bucket *bucket =
        &packer->store->buckets[XXH3_64bits(&floats.items, sizeof floats.items) % packer->store->bucket_count];
    size_t size = floats.count * sizeof(float);
    FOR_EACH (earlier, bucket->vectors)
        if (earlier.bytes == floats.items && earlier.size == size) return earlier.offset;
    uint64_t offset = add_constant(packer, floats.items, size);
    PUSH(packer->arena, bucket->vectors, {floats.items, size, offset});
    return offset;
}

// The parts of a product, and often the layers, have equal ones.
static uint64_t share_constant(const Packer *packer, const void *bytes, size_t size) {
    Bucket *bucket = &packer->store->buckets[XXH3_64bits(bytes, size) % packer->store->bucket_count];
    FOR_EACH (earlier, bucket->constants)
        if (earlier.size == size && memcmp(earlier.bytes, bytes, size) == 0) return earlier.offset;
    uint64_t offset = add_constant(packer, bytes, size);
    PUSH(packer->arena, bucket->constants, {bytes, size, offset});
    return offset;
}

static const int32_t *inverse_order(Arena *arena, const Weight *weight) {
    int32_t *places = NEW_ARRAY(arena, int32_t, weight->layout.columns);
    for (int i = 0; i < weight->layout.columns; i++)
        if (weight->column_order[i] >= 0) places[weight->column_order[i]] = i;
    return places;
}

// MatmulWeights' `order` and `input_scale`, for each member in turn.

static uint64_t add_orders(const Packer *packer, const Weight *weight) {
    int columns = weight->layout.columns, count = max_of(weight->members.count, 1) * columns;
    int32_t *orders = NEW_ARRAY(packer->arena, int32_t, count);
    for (int i = 0; i < count; i++) {
        const int32_t *own = weight_member(weight, i / columns)->column_order;
        orders[i] = own ? own[i % columns] : i % columns < weight->columns ? i % columns : -1;
    }
    return share_constant(packer, orders, count * sizeof *orders);
}

static uint64_t add_input_scales(const Packer *packer, const Weight *weight) {
    int count = max_of(weight->members.count, 1);
    float *scales = NEW_ARRAY(packer->arena, float, count);
    for (int i = 0; i < count; i++) scales[i] = weight_member(weight, i)->input_scale;
    return share_constant(packer, scales, count * sizeof *scales);
}

static void add_weight(const Packer *packer, Node *node) {
    Packing *packing = packer->packing;
    const Weight *weight = node->weight;
    bool linear = node->op == &op_linear;
    Segment tokens = {
        PAIRING_NONE, {node}, .width = weight->model_rows}; // as a head would be, so that a tied head finds it
    packing->matrix_of[node->id] = add_matrix(packer, linear ? node->matmul->segments : (SegmentList){&tokens, 1, 1});
    if (weight->column_order)
        packing->order_offsets[node->id] = linear ? add_orders(packer, weight)
                                                  : share_constant(packer, inverse_order(packer->arena, weight),
                                                                   weight->layout.columns * sizeof(int32_t));
    if (weight->rounding == ROUND_STATIC) packing->constant_offsets[node->id] = add_input_scales(packer, weight);
    if (linear && node_chooser(node))
        packing->first_expert_offsets[node->id] = share_constant(packer, &weight->members.first, sizeof(int));
    if (node_member_biases(node).count) packing->bias_offsets[node->id] = add_floats(packer, node_member_biases(node));
}

static void add_site(const Packer *packer, Node *node) {
    Packing *packing = packer->packing;
    bool adaptable =
        node->matmul ? matmul_shrunk_width(node->matmul) > 0 : node->weight && weight_is_adaptable(node->weight);
    if (!adaptable && node->op != &op_vector) return;
    const Node *first = node->matmul ? node->matmul->segments.items->parts[0] : node;
    if (first != node) {
        packing->site_offsets[node->id] = packing->site_offsets[first->id];
        return;
    }
    packing->site_offsets[node->id] = add_constant(packer, NEW(packer->arena, int, packing->update_count), sizeof(int));
    packing->update_count += max_of(node_members(node), 1);
    PUSH(packer->arena, packing->sites, node);
}

static void pack_rank(Packer *packer, const Graph *graph) {
    Arena *arena = packer->arena;
    int count = graph->nodes.count;
    Packing *packing = packer->packing = &packer->store->ranks[graph->rank];
    *packing = (Packing){graph,
                         .matrix_of = NEW_ARRAY(arena, const Matrix *, count),
                         .constant_offsets = NEW_ARRAY(arena, uint64_t, count),
                         .order_offsets = NEW_ARRAY(arena, uint64_t, count),
                         .bias_offsets = NEW_ARRAY(arena, uint64_t, count),
                         .first_expert_offsets = NEW_ARRAY(arena, uint64_t, count),
                         .site_offsets = NEW_ARRAY(arena, uint64_t, count)};
    packer->owned = NEW_ARRAY(arena, const Matrix *, packer->store->matrices.count + count);
    FOR_EACH (node, graph->nodes) {
        if (node->weight) add_weight(packer, node);
        add_site(packer, node);
        if (node->op == &op_constant || node->op == &op_vector)
            packing->constant_offsets[node->id] = add_floats(packer, ATTRIBUTES(Vector, node)->values);
    }
}

static DType choose_half_dtype(GraphList graphs, bool f32_narrows_to_f16) {
    FOR_EACH (graph, graphs)
        FOR_EACH (node, graph->nodes)
            if (node->weight && node->weight->dtype != DTYPE_F16 &&
                (node->weight->dtype != DTYPE_F32 || !f32_narrows_to_f16))
                return DTYPE_BF16;
    return DTYPE_F16;
}

// The last ranks come first, since they have the embedding.
WeightStore *packing_plan(GraphList graphs, bool f32_narrows_to_f16) {
    Arena *arena = graphs.items[0]->arena;
    WeightStore *store = NEW(arena, WeightStore, .ranks = NEW_ARRAY(arena, Packing, graphs.count), graphs.count);
    FOR_EACH (graph, graphs) store->bucket_count += graph->nodes.count;
    store->buckets = NEW_ARRAY(arena, Bucket, store->bucket_count);
    for (int rank = graphs.count; rank-- > 0;) pack_rank(&(Packer){arena, .store = store}, graphs.items[rank]);
    DType half_dtype = choose_half_dtype(graphs, f32_narrows_to_f16);
    for (Packing *packing = store->ranks; packing < store->ranks + graphs.count; packing++)
        packing->half_dtype = half_dtype, packing->constant_bytes = store->constant_bytes;
    return store;
}

void packing_write_constants(const WeightStore *store, ByteSink *sink, void *context) {
    static const char zeros[CONSTANT_ALIGNMENT];
    FOR_EACH (constant, store->constants) {
        sink(context, constant.bytes, constant.size);
        sink(context, zeros, -constant.size % CONSTANT_ALIGNMENT);
    }
}
