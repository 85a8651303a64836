// Products with a weight (ir/core.h). Their tilings are long enough for files of their own in compiler/target/.
#include "compiler/ops/definition.h"
#include "compiler/target/matmul.h"
#include "compiler/weights/part.h"

static const char *shape(Arena *arena, Node *node) {
    const Weight *weight = node->weight;
    const Linear *linear = node->attributes;
    int choices = node_choices(node), stride = linear->input_stride;
    bool takes = stride ? weight->columns <= stride && width_of(node, 0) == choices * stride
                        : weight->columns == width_of(node, 0);
    REQUIRE(takes && linear->offset + node->width / choices <= weight->model_rows,
            "%s is [%d, %d], which does not take width %d to width %d", weight->module, weight->rows, weight->columns,
            width_of(node, 0), node->width);
    return shape_given(arena, node);
}

static OpCost cost(const Node *node) {
    return (OpCost){.row_flops = 2 * (int64_t)node->width * node->weight->columns};
}

// Keeps `rows` of each of some members.
static void keep_members(Arena *arena, Node *node, Part members, Part rows) {
    Linear *linear = node->attributes;
    int width = node->width / node_choices(node);
    if (linear->biases.count) {
        Floats own = {linear->biases.items + members.begin * width, part_size(members) * width};
        linear->biases = part_of_floats(arena, own, width, rows);
    }
    linear->offset += rows.begin;
    node->weight = weight_of_members(arena, node->weight, members.begin, part_size(members));
}

static bool shard_experts(Arena *arena, Node *node, Part part) {
    int first = part.first_expert - node->weight->members.first;
    if (part.chooser != node_chooser(node) || part.period != node->width / node_choices(node) || first < 0 ||
        first + part.experts > node_members(node))
        return false;
    keep_members(arena, node, (Part){first, .end = first + part.experts}, part);
    return true;
}

// Whole heads, or some rows of one.
static bool shard_heads(Arena *arena, Node *node, Part part, Part *inputs) {
    int width = node->width / node_members(node);
    Part heads;
    if (part.period || !part_groups(part, width, &heads)) return false;
    inputs[0] = part_times(heads, ATTRIBUTES(Linear, node)->input_stride);
    int first = part.begin % width;
    keep_members(arena, node, heads, (Part){first, .end = first + min_of(part_size(part), width)});
    return true;
}

// By the weight's rows. The sharding pass itself divides a product by its columns.
static bool shard(Arena *arena, Node *node, Part part, Part *inputs) {
    if (node_chooser(node)) return shard_experts(arena, node, part);
    if (node_members(node)) return shard_heads(arena, node, part, inputs);
    ATTRIBUTES(Linear, node)->offset += part.begin;
    return !part.period;
}

const OpDef op_linear = {
    "linear",
    .inputs = {INPUT(x, OPERAND), OPTIONAL_INPUT(chosen, ANY)},
    ATTRIBUTES_OF(Linear, ATTRIBUTE(Linear, offset), ATTRIBUTE(Linear, input_stride), ATTRIBUTE(Linear, biases)),
    .shape = shape,
    .reads = reads_row,
    .needs = "a product needs all columns of its input at once",
    .cost = cost,
    .shard = shard,
    .lower = {lower_cpu_matmul, lower_cuda_matmul},
};
