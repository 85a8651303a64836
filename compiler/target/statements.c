#include "compiler/target/statements.h"

// Loads

bool is_from_other_blocks(const KernelWriter *writer, const Node *node) {
    return writer->kernel->main && placement_of(writer->program, node)->loop == writer->kernel->main;
}

const char *write_load_from(KernelWriter *writer, const Node *node, const char *start, Load at) {
    if (!is_from_other_blocks(writer, node))
        return FORMAT(at.broadcast ? "splat((%s)[%s])" : "load(%s + %s, n)", start, at.column);
    return FORMAT(at.broadcast ? "splat(first_lane(load_partial(%s + %s, 1)))" : "load_partial(%s + %s, n)", start,
                  at.column);
}

const char *write_load(KernelWriter *writer, const Node *node, Load at) {
    if (node_is_expression(node)) return node->op->load(writer, node, at);
    return write_load_from(writer, node, FORMAT("a->%s + %s * %d", writer_value(writer, node), at.row, node->width),
                           at);
}

// Scopes

static const char *column_name(int side) {
    return side ? "partner" : "column";
}

const char *scope_fetch(Scope *scope, const char *expression) {
    if (!scope->fetched) return expression;
    Arena *arena = scope->writer->arena;
    int index = 0;
    while (index < scope->fetched->count && !text_equal(scope->fetched->items[index], expression)) index++;
    if (index == scope->fetched->count) PUSH(arena, *scope->fetched, expression);
    return arena_format(arena, "fetched.at[%d]", index);
}

const char *scope_fetch_int(Scope *scope, const char *expression) {
    KernelWriter *writer = scope->writer;
    if (!scope->fetched) return expression;
    return FORMAT("__float_as_int(%s)", scope_fetch(scope, FORMAT("__int_as_float(%s)", expression)));
}

static const char *value_on(Scope *scope, int node_index, int side) {
    const char *value = scope->values[side][node_index];
    return scope->fetch_computes ? scope_fetch(scope, value) : value;
}

static const char *operand_on(Scope *scope, const Node *user, int index, int side) {
    const Node *input = node_input(user, index);
    FOR_EACH (node, scope->loop->nodes)
        if (node == input) return value_on(scope, node_index, side);
    bool broadcast = input->width != user->width;
    const char *loaded =
        write_load(scope->writer, input, (Load){"row", broadcast ? "0" : column_name(side), broadcast});
    return input->op == &op_literal ? loaded : scope_fetch(scope, loaded);
}

const char *scope_operand(Scope *scope, const Node *node, int input) {
    return operand_on(scope, node, input, scope->side);
}

const char *scope_partner(Scope *scope, const Node *node, int input) {
    return operand_on(scope, node, input, !scope->side);
}

static const char *declare(Scope *scope, const char *stem, const char *expression, const char *known_as) {
    Arena *arena = scope->writer->arena;
    const char *name = arena_format(arena, "%s_%d", stem, scope->names.count + 1);
    text_add(&scope->body, "    vec %s = %s;\n", name, expression);
    PUSH(arena, scope->expressions, known_as);
    PUSH(arena, scope->names, name);
    return name;
}

const char *scope_declare(Scope *scope, const char *stem, const char *expression) {
    enum { RECENT = 8 }; // enough for the other side of a pair
    for (int i = scope->names.count - 1; i >= 0 && i >= scope->names.count - RECENT; i--)
        if (text_equal(scope->expressions.items[i], expression)) return scope->names.items[i];
    return declare(scope, stem, expression, expression);
}

const char *scope_variable(Scope *scope, const char *stem, const char *expression) {
    return declare(scope, stem, expression, "");
}

// Pointwise operations

const char *write_pointwise(Arena *arena, const OpDef *op, const char *a, const char *b) {
    if (op->unary) return arena_format(arena, "op_%s(%s)", op->name, a);
    return op->symbol ? arena_format(arena, "%s %s %s", a, op->symbol, b)
                      : arena_format(arena, "op_%s(%s, %s)", op->name, a, b);
}

const char *write_formula(Text *body, Formula formula, const char *const *parameters) {
    Arena *arena = body->arena;
    const char **names = NEW_ARRAY(arena, const char *, formula.count);
    FOR_EACH (term, formula) {
        if (!term.op) names[term_index] = parameters[(int)term.value];
        else if (term.op == &op_literal)
            names[term_index] = arena_format(arena, "splat(%s)", float_literal(arena, term.value));
        else {
            names[term_index] = arena_format(arena, "%s_%d", term.op->name, term_index);
            text_add(body, "    vec %s = %s;\n", names[term_index],
                     write_pointwise(arena, term.op, names[term.inputs[0]], names[term.inputs[1]]));
        }
    }
    return names[formula.count - 1];
}

// Nodes

// A member's bias is its own row of the table. A row of the product that has no member has none.
static const char *add_member_bias(Scope *scope, const Node *linear, const char *sums) {
    KernelWriter *writer = scope->writer;
    Address address = {REGION_CONSTANTS, writer->packing->bias_offsets[linear->id]};
    const char *biases = writer_argument(writer, "const float", "biases", address);
    int width = linear->width / node_choices(linear);
    const char *bias = scope_fetch(scope, FORMAT("(owner < %d ? load(a->%s + owner * %d + within, n) : splat(0))",
                                                 node_members(linear), biases, width));
    return scope_declare(scope, "biased", FORMAT("%s + %s", sums, bias));
}

// What a template or a transform computes comes as a parameter.
static const char *compute(Scope *scope, const Segment *segment, const Node *node) {
    bool is_first = node == segment->parts[0] || node == segment->parts[1];
    if (!is_first || !(op_has_template(node->op) || node->op->transform)) return node->op->compute(scope, node);
    const char *parameter = segment->pairing == PAIRING_NONE           ? "value"
                            : scope->side || node == segment->parts[1] ? "second"
                                                                       : "first";
    return node_member_biases(node).count ? add_member_bias(scope, node, parameter) : parameter;
}

static void store(Scope *scope, const Node *node, const char *value) {
    if (node->op->store) node->op->store(scope, node, value);
    else
        text_add(&scope->body, "    store(a->%s + row * %d + %s, %s, n);\n", writer_value(scope->writer, node),
                 node->width, scope->column, value);
}

static Scope *on_side(Scope *scope, int side) {
    scope->side = side, scope->column = column_name(side);
    return scope;
}

// `before` is the text that precedes the fetch's results.
static Statements finish(Scope *scope, const char *before) {
    KernelWriter *writer = scope->writer;
    if (!scope->fetched) return (Statements){.body = scope->body.chars};
    const char *values = text_join(writer->arena, *scope->fetched, ", ");
    int count = scope->fetched->count;
    return (Statements){scope->body.chars,
                        count ? FORMAT("%s    return {{%s}};\n", before, values) : "    return {};\n", count};
}

static const char *declare_pair(KernelWriter *writer, const Segment *segment) {
    Text text = text_new(writer->arena);
    for (int side = 0; side < 2 && segment->pairing == PAIRING_ROTARY; side++)
        text_add(&text, "    %sint %s = rotary_column(pair, %d, %d, %d);\n",
                 writer_is_for_gpu(writer) ? "[[maybe_unused]] " : "", column_name(side), side, segment->head_dim,
                 segment->turned);
    return text.chars;
}

// A loop that waits for neither a norm nor a template's value is computed whole in the fetch, and leaves only its
// stores.
Statements write_segment(KernelWriter *writer, const Loop *loop, int index, const Node *result) {
    const Segment *segment = &loop->segments.items[index];
    StringList fetched = {0};
    Scope scope = {writer, text_new(writer->arena), .loop = loop};
    scope.fetch_computes =
        writer_is_for_gpu(writer) && loop_is_rows(loop) && !loop->anchor->op->transform && !loop_reduction(loop).groups;
    if (writer_is_for_gpu(writer) && !scope.fetch_computes) scope.fetched = &fetched;

    int sides = segment->pairing == PAIRING_ROTARY ? 2 : 1;
    const char *pair = declare_pair(writer, segment), *ahead = pair;
    text_add(&scope.body, "%s", pair);
    for (int side = 0; side < sides; side++)
        scope.values[side] = NEW_ARRAY(writer->arena, const char *, loop->nodes.count);
    FOR_EACH (node, loop->nodes)
        for (int side = 0; side < sides && placement_of(writer->program, node)->segment == index; side++)
            scope.values[side][node_index] = compute(on_side(&scope, side), segment, node);
    if (scope.fetch_computes) {
        ahead = scope.body.chars;
        scope.body = text_new(writer->arena), scope.fetched = &fetched;
        text_add(&scope.body, "%s", pair);
    }
    FOR_EACH (node, loop->nodes) {
        const Placement *placement = placement_of(writer->program, node);
        for (int side = 0; side < sides && placement->segment == index && placement->stored; side++)
            store(on_side(&scope, side), node, value_on(&scope, node_index, side));
    }
    FOR_EACH (node, loop->nodes)
        if (node == result) text_add(&scope.body, "    return %s;\n", value_on(&scope, node_index, 0));
    return finish(&scope, ahead);
}

Statements write_return_of(KernelWriter *writer, const Node *node) {
    StringList fetched = {0};
    Scope scope = {writer, text_new(writer->arena), .fetched = writer_is_for_gpu(writer) ? &fetched : NULL};
    text_add(&scope.body, "    return %s;\n",
             scope_fetch(&scope, write_load(writer, node, (Load){"row", "column", false})));
    return finish(&scope, "");
}
