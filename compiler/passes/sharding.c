#include "compiler/passes/sharding.h"

#include "compiler/ops/parts.h"
#include "compiler/weights/part.h"
#include "runtime/base/numbers.h"

// What a part of a value costs. A function of several values has the greatest of theirs.
typedef enum Origin {
    FROM_VECTORS,  // nothing
    FROM_PRODUCTS, // some rows of products
    ACTIVATED,     // the same, with a nonlinear function or a mixer of tokens after them
    UNDIVIDED,     // all of it
} Origin;

typedef struct Planner {
    Arena *arena;
    Parallelism parallelism;
    int ranks;
    Origin *origins; // by id, as is the next
    NodeSharding *nodes;
} Planner;

// Origins

// A product that widens its input more than this is a low-rank factor, whose all-reduce would cost more than it saves.
enum { MOST_WIDENING = 16 };

static bool is_contractible(const Planner *planner, const Node *node) {
    if (node->op != &op_linear || planner->origins[node_input(node, 0)->id] != ACTIVATED) return false;
    if (node_chooser(node)) return ATTRIBUTES(Linear, node)->input_stride;
    return !node_members(node) && node->width / MOST_WIDENING <= node->weight->columns;
}

static Origin origin_of_product(const Planner *planner, const Node *node) {
    bool reads_parts = ATTRIBUTES(Linear, node)->input_stride;
    if (is_contractible(planner, node) || (reads_parts && node_chooser(node))) return UNDIVIDED;
    return reads_parts && planner->origins[node_input(node, 0)->id] == ACTIVATED ? ACTIVATED : FROM_PRODUCTS;
}

static Origin origin_of_pointwise(const Planner *planner, const Node *node) {
    Origin origin = FROM_VECTORS;
    int products = 0;
    FOR_EACH (input, node->inputs) {
        if (input->width != node->width) continue;
        origin = max_of(origin, planner->origins[input->id]);
        products += planner->origins[input->id] == FROM_PRODUCTS;
    }
    bool stays_linear = node->op->linearity == LINEAR_IN_BOTH || (node->op->linearity && products == 1);
    return origin == FROM_PRODUCTS && !stays_linear ? ACTIVATED : origin;
}

static Origin origin_of(const Planner *planner, const Node *node) {
    if (!node->op->shard || node->width == 1) return UNDIVIDED;
    if (!node->inputs.count) return FROM_VECTORS;
    if (node->op == &op_linear) return origin_of_product(planner, node);
    if (op_is_pointwise(node->op)) return origin_of_pointwise(planner, node);
    Origin first = planner->origins[node_input(node, 0)->id];
    return op_has_template(node->op) && first == FROM_PRODUCTS ? ACTIVATED : first;
}

// Divisions

static bool same_part(Part a, Part b) {
    return a.begin == b.begin && a.end == b.end && a.period == b.period && a.chooser == b.chooser &&
           a.first_expert == b.first_expert && a.experts == b.experts;
}

bool division_repeats(const Division *division, int rank) {
    for (int earlier = rank; earlier-- > 0;)
        if (same_part(division->parts[earlier], division->parts[rank])) return true;
    return false;
}

static bool all_are_whole(const Planner *planner, const Node *node, const Part *parts) {
    for (const Part *part = parts; part < parts + planner->ranks; part++)
        if (part->period || (part->end && part_size(*part) < node->width)) return false;
    return true;
}

// A cast is a buffer that a template reads, so its parts are casts too.
static bool has_slices(const Node *node) {
    return node->type == TYPE_FLOAT && node->op != &op_cast;
}

// Each rank must lie within one group of an RMS norm, and together they must have all columns.
static bool can_span_ranks(const Planner *planner, const Node *node, const Division *division) {
    if (!node->op->reduction || node->op->reduction(node).kind != REDUCE_RMS || division->parts->period) return false;
    int size = node->width / node->op->reduction(node).groups, columns = 0;
    for (int rank = 0; rank < planner->ranks; rank++) {
        Part part = division->parts[rank];
        if (part.begin / size != (part.end - 1) / size) return false;
        if (!division_repeats(division, rank)) columns += part_size(part);
    }
    return columns == node->width;
}

static Division *divide(Planner *planner, const Node *node, Part *parts);

// `parts` are by input and then by rank.
static bool divide_inputs(Planner *planner, const Node *node, Division *division, Part *parts) {
    FOR_EACH (input, node->inputs) {
        Part *own = parts + input_index * planner->ranks;
        if (input->op == &op_literal || all_are_whole(planner, input, own)) continue;
        if (!(division->inputs[input_index] = divide(planner, input, own))) return false;
    }
    return true;
}

static bool shard_node(Planner *planner, const Node *node, Division *division) {
    Arena *arena = planner->arena;
    Part *input_parts = NEW_ARRAY(arena, Part, node->inputs.count * planner->ranks);
    division->nodes = NEW_ARRAY(arena, Node *, planner->ranks);
    for (int rank = 0; rank < planner->ranks; rank++) {
        Part part = division->parts[rank], inputs[MAX_INPUTS] = {0};
        Node *own = division->nodes[rank] = arena_copy(arena, node, sizeof *node);
        if (node->attributes) own->attributes = arena_copy(arena, node->attributes, node->op->attribute_bytes);
        if (!node->op->shard(arena, own, part, inputs))
            return (division->spans_ranks = can_span_ranks(planner, node, division)) &&
                   divide_inputs(planner, node, division, division->parts);
        own->width = part_size(part) * (part.period ? node->width / part.period : 1);
        for (int i = 0; i < node->inputs.count; i++) input_parts[i * planner->ranks + rank] = inputs[i];
    }
    return divide_inputs(planner, node, division, input_parts);
}

static Division *find_division(const Planner *planner, const Node *node, const Part *parts) {
    FOR_EACH (division, planner->nodes[node->id].divisions) {
        int rank = 0;
        while (rank < planner->ranks && same_part(division->parts[rank], parts[rank])) rank++;
        if (rank == planner->ranks) return division;
    }
    return NULL;
}

// NULL if some operation on the way cannot make its parts.
static Division *divide(Planner *planner, const Node *node, Part *parts) {
    Division *division = find_division(planner, node, parts);
    if (!division) {
        division = NEW(planner->arena, Division, .parts = parts);
        PUSH(planner->arena, planner->nodes[node->id].divisions, division);
        bool is_sliced = planner->origins[node->id] == UNDIVIDED && has_slices(node);
        division->is_possible = is_sliced ? !parts->period : shard_node(planner, node, division);
    }
    return division->is_possible ? division : NULL;
}

// Cuts

// Share `index` of `count` in whole units, of which the last may be short. If units are too few, shares repeat.
static Part share_of_units(int index, int count, int width, int unit) {
    int64_t units = divide_up(width, unit), first = index * units / count;
    return (Part){first * unit, .end = min_of(max_of((index + 1) * units / count, first + 1) * unit, width)};
}

static Division *cut_input(Planner *planner, const Node *node, int width, int unit) {
    Parallelism degrees = planner->parallelism;
    const Node *input = node_input(node, 0), *chooser = node->weight ? node_chooser(node) : NULL;
    Part *parts = NEW_ARRAY(planner->arena, Part, planner->ranks);
    for (int rank = 0; rank < planner->ranks; rank++) {
        parts[rank] = share_of_units(rank, planner->ranks, width, unit);
        if (!chooser) continue;
        Part columns = share_of_units(rank % degrees.tensor, degrees.tensor, width, unit);
        Part experts = share_of_units(rank / degrees.tensor, degrees.experts, node_members(node), 1);
        parts[rank] =
            (Part){columns.begin,     columns.end, width, chooser, node->weight->members.first + experts.begin,
                   part_size(experts)};
    }
    return same_part(parts[0], parts[planner->ranks - 1]) ? NULL : divide(planner, input, parts);
}

// Kernels are quickest on rows of a multiple of 16 bytes. Failing that, the finest cut is the most even.
static Division *cut_at_multiples(Planner *planner, const Node *product, int least) {
    int width = product->weight->columns;
    int count = node_chooser(product) ? planner->parallelism.tensor : planner->ranks;
    int even = width % (8 * count) ? 0 : width / count, coarse = round_up(COLUMN_UNIT, least);
    Division *division = even && even % least == 0 ? cut_input(planner, product, width, even) : NULL;
    if (!division && width >= count * coarse) division = cut_input(planner, product, width, coarse);
    for (int unit = least; !division && unit < width + least; unit += least)
        if (unit == least || width % unit == 0) division = cut_input(planner, product, width, unit);
    return division;
}

static int widest_part(const Planner *planner, const Node *product, const Division *division) {
    if (!division) return product->weight->columns;
    int widest = 0;
    for (int rank = 0; rank < planner->ranks; rank++) widest = max_of(widest, part_size(division->parts[rank]));
    return widest;
}

// A cut within a group of scales costs padding, so it must save a whole group. It does where heads end elsewhere.
static Division *cut_columns(Planner *planner, const Node *product) {
    int group = weight_column_unit(product->weight);
    Division *between = cut_at_multiples(planner, product, group);
    Division *within = group > 1 ? cut_at_multiples(planner, product, 1) : NULL;
    return widest_part(planner, product, within) + group <= widest_part(planner, product, between) ? within : between;
}

// The norm over all ranks whose result reaches a product through nothing but factors, or NULL. An adapter's bias would
// be scaled with the sums, and a calibrated scale for the input fits only the whole's norm. Without eps, a part of
// zeros has no norm of its own.
static const Node *defer_norm(const Planner *planner, const Node *product) {
    if (node_members(product) || weight_is_adaptable(product->weight) || product->weight->rounding == ROUND_STATIC)
        return NULL;
    const Node *node = node_input(product, 0);
    for (Division *division = planner->nodes[product->id].input; division && planner->nodes[node->id].reads == 1;
         division = division->inputs[0], node = node_input(node, 0)) {
        if (division->spans_ranks) {
            Reduction norm = node->op->reduction(node);
            division->is_deferred = norm.groups == 1 && norm.eps > 0;
            return division->is_deferred ? node : NULL;
        }
        if (node->op != &op_cast && node->op->linearity != LINEAR_IN_EITHER) break;
    }
    return NULL;
}

// Needs

static void need(Planner *planner, const Node *node, Division *division) {
    if (division) division->is_used = true;
    else planner->nodes[node->id].is_whole = true;
}

// What the ranks have whole in any case is not computed again in parts.
static void need_for_parts(Planner *planner, const Node *node) {
    NodeSharding *own = &planner->nodes[node->id];
    FOR_EACH (division, own->divisions) {
        if (!division->is_used) continue;
        if (own->is_whole && planner->origins[node->id] != FROM_VECTORS && has_slices(node) && !division->parts->period)
            division->nodes = NULL;
        if (!division->nodes) own->is_whole = true;
        else
            FOR_EACH (input, node->inputs) need(planner, input, division->inputs[input_index]);
    }
}

// The logits are cut between panels, so that a tied head's parts lie within the embedding.
static void need_for_whole(Planner *planner, const Graph *graph, const Node *node) {
    NodeSharding *own = &planner->nodes[node->id];
    if (node == graph->output && planner->origins[node_input(node, 0)->id] != UNDIVIDED)
        own->input = cut_input(planner, node, node->width, PANEL_ROWS);
    if (is_contractible(planner, node) && (own->input = cut_columns(planner, node)))
        own->deferred_norm = defer_norm(planner, node);
    FOR_EACH (input, node->inputs) need(planner, input, input_index ? NULL : own->input);
}

NodeSharding *sharding_plan(const Graph *graph, Parallelism parallelism) {
    Arena *arena = graph->arena;
    Planner planner = {arena, parallelism, group_ranks(parallelism), NEW_ARRAY(arena, Origin, graph->nodes.count),
                       NEW_ARRAY(arena, NodeSharding, graph->nodes.count)};
    FOR_EACH (node, graph->nodes) {
        planner.origins[node->id] = origin_of(&planner, node);
        planner.nodes[node->id].is_whole = node->op == &op_output || node->op->collective;
        FOR_EACH (input, node->inputs) planner.nodes[input->id].reader = node, planner.nodes[input->id].reads++;
    }
    for (int id = graph->nodes.count; id-- > 0;) {
        need_for_parts(&planner, graph->nodes.items[id]);
        if (planner.nodes[id].is_whole) need_for_whole(&planner, graph, graph->nodes.items[id]);
    }
    return planner.nodes;
}
