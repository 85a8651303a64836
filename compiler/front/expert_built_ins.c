// The built-in functions for routing, and for products with a matrix for each expert or head.
#include "compiler/front/call.h"
#include "compiler/front/parameters.h"
#include "compiler/weights/members.h"
#include "runtime/base/numbers.h"
#include "templates/routing.h"

enum { MAX_CHOICES = 256 }; // of one token in a grouped product; a decoding step has a block for each

// Routing

static Node *token_table(const Call *call, const char *name, Routing *routing) {
    int tokens = routing->table_tokens = call->interpreter->vocabulary;
    if (!tokens) fatal_at(call->location, "a table of experts needs the vocabulary; call embedding() first");
    if ((int64_t)tokens * routing->top > MAX_WIDTH)
        fatal_at(call->location, "tensor '%s' is too large for a table", name);
    const float *table = checkpoint_indices(call->interpreter->checkpoint, call->location, name,
                                            (Shape){2, {tokens, routing->top}}, routing->experts, "experts");
    return record_constant(call, table, tokens * routing->top);
}

static Value call_route(const Call *call) {
    enum { SCORES, TOP, SOFTMAX, RENORMALIZE, SCALE, BIAS, GROUPS, KEPT_GROUPS, GROUP_TOP, TABLE };
    Node route = bind_inputs(call, &op_route);
    Routing *routing = route.attributes;
    routing->experts = node_input(&route, 0)->width;
    if (routing->experts > MAX_EXPERTS)
        fatal_at(call->location, "there are at most %d experts, not %d", MAX_EXPERTS, routing->experts);
    routing->softmax = boolean_at(call, SOFTMAX), routing->renormalize = boolean_at(call, RENORMALIZE);
    routing->scale = (float)finite_at(call, SCALE);
    routing->groups = integer_at(call, GROUPS, 1, routing->experts);
    if (routing->experts % routing->groups)
        argument_reject(call->arena, call->arguments[GROUPS],
                        arena_format(call->arena, "a divisor of the %d experts", routing->experts));
    int group_size = routing->experts / routing->groups;
    routing->kept_groups = integer_at(call, KEPT_GROUPS, 1, routing->groups);
    routing->group_top = min_of(integer_at(call, GROUP_TOP, 1, 2), group_size);
    routing->top = integer_at(call, TOP, 1, min_of(routing->kept_groups * group_size, MAX_CHOICES));
    if (is_given(call, TABLE)) route.inputs.items[2] = token_table(call, module_at(call, TABLE), routing);

    Node *both = record(call, route);
    Value halves = {VALUE_LIST, .list = {0}};
    for (int offset = 0; offset < both->width; offset += routing->top)
        value_append(call->arena, &halves, value_of_node(record_slice(call, both, offset, routing->top)));
    return halves;
}

// Grouped products

static int part_width(const Call *call, const Node *x, int parts) {
    if (x->width % parts) fatal_at(call->location, "width %d does not divide into %d parts", x->width, parts);
    return x->width / parts;
}

static int grouped_width(int choices, int width) {
    return min_of((int64_t)choices * width, MAX_WIDTH + 1);
}

static const float *stored_biases(const Call *call, const WeightRequest *stack) {
    return checkpoint_floats(call->interpreter->checkpoint, call->location,
                             arena_format(call->arena, "%s_bias", stack->module),
                             (Shape){2, {stack->experts, stack->rows}}, 0, 0.25f);
}

// Rows from `first_row` of each member's bias, as [members][width].
static Floats expert_biases(const Call *call, const ExpertRequest *request, const float *stored, int first_row,
                            int width) {
    const WeightRequest *stack = &request->stack;
    float *biases = NEW_ARRAY(call->arena, float, request->count *width);
    for (int i = 0; i < request->count * width; i++)
        biases[i] = stored[(request->first + i / width) * stack->rows +
                           stored_row(stack->order, stack->rows, first_row + i % width)];
    call->interpreter->parameters += (uint64_t)request->count * width;
    return (Floats){biases, request->count * width};
}

static void read_range(const Call *call, Argument given, ExpertRequest *request) {
    int experts = request->count = request->stack.experts;
    if (given.value.kind == VALUE_NULL) return;
    ValueList ends = argument_list(call->arena, given);
    if (ends.count != 2) argument_reject(call->arena, given, "[first, end]");
    request->first =
        argument_integer(call->arena, (Argument){ends.items[0], "the first expert", given.location}, 0, experts - 1);
    request->count = argument_integer(call->arena, (Argument){ends.items[1], "the end of the range", given.location},
                                      request->first + 1, experts) -
                     request->first;
}

static Value call_expert_linear(const Call *call) {
    enum { X, CHOSEN, MODULE, EXPERTS, WIDTH, PARTS, EACH, BIAS, TRANSPOSED, INTERLEAVED, RANGE };
    Arena *arena = call->arena;
    Node *x = record_cast(call, node_at(call, X), TYPE_OPERAND), *chosen = node_at(call, CHOSEN);
    if (chosen->width > MAX_CHOICES)
        fatal_at(call->location, "a token has at most %d experts, not %d", MAX_CHOICES, chosen->width);
    int width = size_at(call, WIDTH), stride = boolean_at(call, EACH) ? part_width(call, x, chosen->width) : 0;
    ValueList parts = argument_list(arena, call->arguments[PARTS]);
    if (!parts.count || (int64_t)parts.count * width > MAX_WIDTH)
        argument_reject(arena, call->arguments[PARTS], "a list of a few names");
    ExpertRequest request = {.stack = {call->location, module_at(call, MODULE), .rows = parts.count * width,
                                       stride ? stride : x->width,
                                       stored_order_at(call, TRANSPOSED, parts.count * width),
                                       .experts = integer_at(call, EXPERTS, 1, MAX_EXPERTS)}};
    FOR_EACH (part, parts)
        PUSH(arena, request.parts, argument_string(arena, (Argument){part, "a part", call->arguments[PARTS].location}));
    read_range(call, call->arguments[RANGE], &request);

    Value results = {VALUE_LIST, .list = {0}};
    Weight *weight = NULL;
    const float *biases = NULL;
    for (int part = 0; part < parts.count; part++) {
        if (!weight || weight->rows < request.stack.rows) { // one weight has all parts if they are stored together
            weight = members_open_experts(call->interpreter->weights, &request, part);
            parameters_add_matrix(call, weight, request.stack);
        }
        Linear with = {.offset = part * width - weight->lora.first_row, .input_stride = stride};
        if (!biases && boolean_at(call, BIAS)) biases = stored_biases(call, &request.stack);
        if (biases) with.biases = expert_biases(call, &request, biases, part * width, width);
        Node linear = {&op_linear, .width = grouped_width(chosen->width, width), .inputs = INPUTS(x, chosen),
                       .attributes = &with, .weight = weight};
        value_append(arena, &results, value_of_node(record(call, linear)));
    }
    return parts.count == 1 ? results.list.items[0] : results;
}

// What a merged adapter's lora_bias adds to each head's rows.
static Floats merged_head_biases(const Call *call, const Weight *weight, int first_row, int width) {
    const float *merged = lora_merged_bias(call->interpreter->lora, weight);
    if (!merged) return (Floats){0};
    float *biases = NEW_ARRAY(call->arena, float, weight->members.count *width);
    for (int i = 0; i < weight->members.count * width; i++)
        biases[i] = merged[i / width * weight->members.row_stride + first_row + i % width];
    return (Floats){biases, weight->members.count * width};
}

static Value call_head_linear(const Call *call) {
    enum { X, MODULE, HEADS, HEAD_ROWS, COLUMNS, FIRST, ROWS, BACKWARDS };
    Node *x = record_cast(call, node_at(call, X), TYPE_OPERAND);
    int heads = integer_at(call, HEADS, 1, MAX_CHOICES), head_rows = integer_at(call, HEAD_ROWS, 1, MAX_WIDTH / heads);
    int stride = part_width(call, x, heads), columns = is_given(call, COLUMNS) ? size_at(call, COLUMNS) : stride;
    int first = integer_at(call, FIRST, 0, head_rows - 1);
    int rows = is_given(call, ROWS) ? integer_at(call, ROWS, 1, head_rows - first) : head_rows - first;
    WeightRequest request = {.module = module_at(call, MODULE),
                             .rows = heads * head_rows,
                             columns,
                             .backwards = boolean_at(call, BACKWARDS)};
    const Weight *whole = parameters_matrix(call, request);
    Linear with = {.input_stride = stride};
    const Weight *weight;
    if (request.backwards) {
        // A bias on keys' rows would add the same to all of a query's scores, but nothing here knows that they are
        // keys.
        if (lora_merged_bias(call->interpreter->lora, whole))
            fatal_at(call->location, "'%s' is also applied backwards, which leaves no place for 'lora_bias'",
                     whole->module);
        weight = members_backwards(call->interpreter->checkpoint, whole, heads, first, rows);
    } else {
        weight = members_of_rows(call->arena, whole, heads), with.offset = first;
        with.biases = merged_head_biases(call, weight, first, rows);
    }
    int width = grouped_width(heads, request.backwards ? columns : rows);
    return value_of_node(
        record(call, (Node){&op_linear, .width = width, .inputs = INPUTS(x), .attributes = &with, .weight = weight}));
}

const BuiltIn expert_built_ins[] = {
    {"route(scores, top, softmax=false, renormalize=false, scale=1, bias=null, groups=1, kept_groups=groups, "
     "group_top=1, table=null, gains=null)",
     .function = call_route},
    {"expert_linear(x, chosen, module, experts, width, parts, each=false, bias=false, transposed=false, "
     "interleaved=null, range=null)",
     .function = call_expert_linear},
    {"head_linear(x, module, heads, head_rows, columns=null, first=0, rows=null, backwards=false)",
     .function = call_head_linear},
    {0},
};
