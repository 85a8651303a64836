// Mamba2's recurrence:  h = exp(dt * a) * h + (dt * u) b',  y = h c + d * u.  Heads share `groups` groups of b and c.
#include "compiler/ops/recurrence.h"

enum { U, B, C, DT, A, D };

typedef struct Scan {
    int groups;
} Scan;

typedef struct Sizes {
    int heads, head_dim, state;
    int padded_head_dim, padded_state;
} Sizes;

static Sizes sizes_of(const Node *node) {
    int heads = width_of(node, DT), head_dim = node->width / heads,
        state = width_of(node, B) / ATTRIBUTES(Scan, node)->groups;
    return (Sizes){heads, head_dim, state, state_padded(head_dim), state_padded(state)};
}

static const char *shape(Arena *arena, Node *node) {
    int u = width_of(node, U), b = width_of(node, B), heads = width_of(node, DT),
        groups = ATTRIBUTES(Scan, node)->groups;
    REQUIRE(u % heads == 0, "u has width %d, which does not divide into dt's %d heads", u, heads);
    REQUIRE(b == width_of(node, C), "b has width %d but c %d", b, width_of(node, C));
    REQUIRE(b % groups == 0 && heads % groups == 0, "%d heads and width %d of b do not divide into %d groups", heads, b,
            groups);
    REQUIRE(b / groups <= MAX_STATE_COLUMNS, "the state size is at most %d, not %d", MAX_STATE_COLUMNS, b / groups);
    REQUIRE(width_of(node, A) == heads && width_of(node, D) == heads,
            "a and d must have one value for each of %d heads", heads);
    return shape_same(arena, node);
}

static Recurrence recurrence_of(const Node *node) {
    Sizes sizes = sizes_of(node);
    return (Recurrence){sizes.heads, ATTRIBUTES(Scan, node)->groups, sizes.head_dim, .columns = sizes.state};
}

static StateNeed state(const Node *node) {
    return recurrence_state(recurrence_of(node));
}

// For each entry of the state: decay, add u b, sum with c. For each column: dt u, add d u.
static OpCost cost(const Node *node) {
    return (OpCost){.row_flops = (int64_t)node->width * (5 * sizes_of(node).state + 3)};
}

static bool shard(Arena *arena, Node *node, Part part, Part *inputs) {
    (void)arena;
    Scan *scan = node->attributes;
    Sizes sizes = sizes_of(node);
    Part heads, groups;
    if (!part_in_units(part, sizes.head_dim, &heads) || !part_groups(heads, sizes.heads / scan->groups, &groups))
        return false;
    scan->groups = part_size(groups);
    inputs[U] = part;
    inputs[B] = inputs[C] = part_times(groups, sizes.state);
    inputs[DT] = inputs[A] = inputs[D] = heads;
    return true;
}

static Sizes add_sizes(const Node *node, KernelSpec *spec) {
    Sizes sizes = sizes_of(node);
    define_int(spec, "heads", sizes.heads);
    define_int(spec, "head_dim", sizes.head_dim);
    define_int(spec, "state", sizes.state);
    define_int(spec, "groups", ATTRIBUTES(Scan, node)->groups);
    return sizes;
}

static void lower_cpu(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    (void)writer;
    use_template(spec, "scan.h", "scan", "Scan");
    add_sizes(node, spec);
}

enum { WARPS = 4 };

// Of ScanChunks::Shared.
static int shared_bytes(Sizes sizes, int chunk) {
    int tiles = 2 * tile_bytes(chunk, sizes.padded_state) + tile_bytes(chunk, WARPS * 16);
    return 2 * (tiles + 4 * chunk * (int)sizeof(float)) + tile_bytes(chunk, chunk);
}

// A short span goes through the recurrence token by token, and a long one in chunks on tensor cores.
static void lower_cuda(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    bool chunked = writer->kernel->spans == LONG_SPANS;
    Sizes sizes = add_sizes(node, spec);
    use_template(spec, "scan.cuh", chunked ? "ScanChunks<@>::run" : "scan_steps<@>", NULL);
    spec->launch = recurrence_launch(writer, sizes.heads, sizes.padded_head_dim, WARPS);
    spec->resident_blocks = recurrence_resident_blocks(writer, recurrence_of(node));
    if (!chunked) return;
    int chunk = shared_bytes(sizes, 64) <= writer->program->target.shared_bytes ? 64 : 32;
    define_int(spec, "chunk", chunk);
    spec->launch.shared_bytes = shared_bytes(sizes, chunk);
    spec->uses_tensor_cores = true;
}

const OpDef op_scan = {
    "scan",
    "ssm_scan(u, b, c, dt, a, d, groups=1)",
    .inputs = {INPUT(u, OPERAND), INPUT(b, OPERAND), INPUT(c, OPERAND), INPUT(dt, FLOAT), INPUT(a, CONSTANT),
               INPUT(d, CONSTANT)},
    ATTRIBUTES_OF(Scan, ATTRIBUTE(Scan, groups)),
    .shape = shape,
    .needs = "a scan needs whole heads, and all of b and c, which heads share",
    .state = state,
    .cost = cost,
    .shard = shard,
    .lower = {lower_cpu, lower_cuda},
    .separates_spans = true,
};
