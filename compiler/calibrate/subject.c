#include "compiler/calibrate/subject.h"

#include <stdlib.h>

#include "compiler/ops/attributes.h"
#include "compiler/ops/table.h"
#include "compiler/passes/passes.h"
#include "compiler/schedule/matrix_writer.h"
#include "runtime/exec/lora/change.h"

// The graph

// Has each token's choices of experts stored, and keeps keys and values out of FP8, whose noise would hide a probe's.
static Node *prepare_node(Graph *graph, Node *node, void *context) {
    (void)context;
    if (node->op == &op_linear && node_chooser(node)) {
        Node *chooser = node_chooser(node),
             *stored = graph_derive(graph, chooser, &op_cast, chooser->width, NULL, INPUTS(chooser));
        stored->layer = node->layer;
        node->inputs.items[1] = stored;
    }
    if (node->type != TYPE_CACHED || !ATTRIBUTES(Cached, node)->scale_width) return node;
    Cached cached = *ATTRIBUTES(Cached, node);
    cached.scale_width = 0;
    Node *one = graph_add(graph, (Node){&op_literal, .width = 1, .attributes = &(Literal){1}, .layer = node->layer});
    return graph_derive(graph, node, node->op, node->width, &cached, INPUTS(node_input(node, 0), one));
}

// It is split as a build's is, since each part of a matrix is padded, but nothing is merged.
static Graph *prepare_graph(Graph *written) {
    Graph *graph = graph_snapshot(written);
    graph_rewrite(graph, prepare_node, NULL);
    pass_fold(graph);
    pass_split(graph);
    return passes_run(graph, (Parallelism){1, 1, 1}, false, NULL, NULL).items[0];
}

// Matrices, sites and allocations

static AutoMatrix *find_matrix(const Subject *subject, const Weight *weight) {
    uint64_t hash = weight_hash(weight);
    FOR_EACH (matrix, subject->matrices)
        if (matrix->hash == hash && weight_same_rows(matrix->weight, weight)) return matrix;
    return NULL;
}

static void add_node(Subject *subject, Node *node) {
    const Weight *weight = node->weight;
    AutoMatrix *matrix = find_matrix(subject, weight);
    if (!matrix) {
        matrix = NEW(subject->arena, AutoMatrix, subject->matrices.count, weight, weight_hash(weight),
                     .members = max_of(weight->members.count, 1),
                     .member_rows = weight->members.row_stride ? weight->members.row_stride : weight->rows);
        PUSH(subject->arena, subject->matrices, matrix);
    }
    PUSH(subject->arena, matrix->nodes, node);
    subject->matrix_of[node->id] = matrix;
}

static void mark_values(const Subject *subject, const Node *node) {
    while (!node->weight && node->inputs.count) node = node_input(node, 0);
    if (subject->matrix_of[node->id]) subject->matrix_of[node->id]->makes_values = true;
}

static bool read_alike(const Node *a, const Node *b) {
    return node_input(a, 0) == node_input(b, 0) && node_chooser(a) == node_chooser(b) &&
           node_members(a) == node_members(b) && a->weight->members.first == b->weight->members.first &&
           a->weight->columns == b->weight->columns &&
           ATTRIBUTES(Linear, a)->input_stride == ATTRIBUTES(Linear, b)->input_stride;
}

static NodeList find_uses(Arena *arena, const AutoMatrix *matrix) {
    NodeList uses = {0};
    FOR_EACH (node, matrix->nodes) {
        bool is_new = true;
        FOR_EACH (use, uses) is_new &= !read_alike(use, node);
        if (is_new) PUSH(arena, uses, node);
    }
    return uses;
}

// The module's path without its numbers.
static int find_kind(Arena *arena, StringList *kinds, const Weight *weight) {
    Text name = text_new(arena);
    for (const char *c = weight->module; *c; c++)
        if (*c < '0' || *c > '9') text_append(&name, c, 1);
    FOR_EACH (kind, *kinds)
        if (text_equal(kind, name.chars)) return kind_index;
    PUSH(arena, *kinds, name.chars);
    return kinds->count - 1;
}

static Site *site_for(Subject *subject, const AutoMatrix *matrix, StringList *kinds) {
    NodeList uses = find_uses(subject->arena, matrix);
    FOR_EACH (site, subject->sites) {
        bool is_same = site->uses.count == uses.count;
        FOR_EACH (use, uses) is_same = is_same && read_alike(use, site->uses.items[use_index]);
        if (is_same) return site;
    }
    Site *site = NEW(subject->arena, Site, subject->sites.count, .uses = uses,
                     .kind = find_kind(subject->arena, kinds, matrix->weight));
    PUSH(subject->arena, subject->sites, site);
    return site;
}

// Values are worth a matmul of their own: they are small, and their errors cost many times those of queries and keys.
static Allocation *allocation_for(Subject *subject, Site *site, const AutoMatrix *matrix) {
    FOR_EACH (other, site->matrices)
        if (other->makes_values == matrix->makes_values) return other->allocation;
    Allocation *allocation = NEW(subject->arena, Allocation, subject->allocations.count, .site = site);
    PUSH(subject->arena, subject->allocations, allocation);
    return allocation;
}

static void add_sizes(Allocation *allocation, const AutoMatrix *matrix) {
    FOR_EACH (node, matrix->nodes) {
        int64_t rows = node->width / node_choices(node), columns = matrix->weight->columns;
        bool is_counted = false;
        for (Node **earlier = matrix->nodes.items; *earlier != node; earlier++)
            is_counted |=
                node_first_row(*earlier) == node_first_row(node) && (*earlier)->width / node_choices(*earlier) == rows;
        if (is_counted) continue;
        allocation->parameters += matrix->members * rows * columns;
        rows = matrix->members * round_up(rows, PANEL_ROWS);
        allocation->padded_parameters += rows * round_up(columns, COLUMN_UNIT);
        for (int step = 0; step < LADDER_STEPS; step++) {
            int64_t bits = rows * quantization_row_bits(quantization_ladder(step), columns);
            allocation->bytes[step] += round_up(bits / 8, MATRIX_ALIGNMENT);
        }
    }
}

Subject subject_of(Graph *written) {
    Arena *arena = written->arena;
    Subject subject = {arena, .graph = prepare_graph(written)};
    subject.matrix_of = NEW_ARRAY(arena, AutoMatrix *, subject.graph->nodes.count);
    FOR_EACH (node, subject.graph->nodes) {
        if (node->weight && node->weight->is_auto) add_node(&subject, node);
        if (node->op == &op_values) mark_values(&subject, node);
    }
    StringList kinds = {0};
    FOR_EACH (matrix, subject.matrices) {
        Site *site = site_for(&subject, matrix, &kinds);
        matrix->allocation = allocation_for(&subject, site, matrix);
        PUSH(arena, site->matrices, matrix);
        add_sizes(matrix->allocation, matrix);
    }
    subject.kinds = kinds.count;
    return subject;
}

// Other formats

// Codes that are given have any adapter merged already.
static Weight *reformat_one(Arena *arena, const Weight *weight, Quantization to, const struct CodeSource *codes) {
    Weight *copy = arena_copy(arena, weight, sizeof *weight);
    copy->quantization = to, copy->codes = codes, copy->is_auto = false;
    copy->column_order = NULL, copy->groups = 0, copy->rounding = ROUND_PLAINLY;
    if (codes) copy->merged = NULL;
    weight_lay_out(arena, copy, false, NULL);
    return copy;
}

// `codes` has each member's, or is NULL.
static const Weight *reformat(Arena *arena, const Weight *weight, Quantization to, const struct CodeSource **codes) {
    Weight *copy = reformat_one(arena, weight, to, codes ? codes[0] : NULL);
    if (!weight->members.own) return copy;
    copy->members.own = NEW_ARRAY(arena, const Weight *, weight->members.count);
    for (int i = 0; i < weight->members.count; i++)
        copy->members.own[i] = reformat_one(arena, weight->members.own[i], to, codes ? codes[i] : NULL);
    return copy;
}

void subject_apply(const Subject *subject, Graph *graph) {
    FOR_EACH (node, graph->nodes) {
        const AutoMatrix *matrix = node->weight && node->weight->is_auto ? find_matrix(subject, node->weight) : NULL;
        if (matrix)
            node->weight =
                reformat(graph->arena, node->weight, quantization_ladder(matrix->allocation->step), matrix->codes);
    }
}

static Graph *copy_graph(const Subject *subject) {
    Graph *graph = graph_snapshot(subject->graph);
    pass_matmuls(graph);
    return graph;
}

static bool is_quantized_here(const Weight *weight) {
    return weight && !weight->codes && format_is_quantized(weight->layout.format);
}

Graph *subject_float_graph(const Subject *subject) {
    Graph *graph = copy_graph(subject);
    FOR_EACH (node, graph->nodes)
        if (is_quantized_here(node->weight))
            node->weight = reformat(graph->arena, node->weight, (Quantization){0}, NULL);
    return graph;
}

Graph *subject_draft_graph(const Subject *subject) {
    static const Quantization draft = {INT6, 1, 32, .scale_format = BF16};
    Graph *graph = copy_graph(subject);
    FOR_EACH (node, graph->nodes) {
        const Weight *weight = node->weight;
        if (is_quantized_here(weight) || (weight && !weight->codes && (weight->is_auto || weight->by_token)))
            node->weight = reformat(graph->arena, weight, draft, NULL);
    }
    return graph;
}

Graph *subject_quantized_graph(const Subject *subject) {
    Graph *graph = copy_graph(subject);
    subject_apply(subject, graph);
    return graph;
}

// Rows

void auto_matrix_read(const AutoMatrix *matrix, int member, int first, int count, float *to) {
    Change merged;
    Weight weight = matrix->weight->members.own ? matrix_expert(matrix->weight, member, &merged) : *matrix->weight;
    void *workspace = malloc(panel_workspace_bytes(weight.columns));
    if (!workspace) fatal("out of memory");
    first += member * weight.members.row_stride;
    for (int i = 0; i < count; i++)
        memcpy(to + (size_t)i * weight.columns, panel_read_row(&weight, (WeightStats){0}, first + i, workspace),
               weight.columns * sizeof *to);
    free(workspace);
}
