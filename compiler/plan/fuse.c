// Cuts the graph into kernels.
//
// Assumes that all passes have run. Each anchor starts a kernel. Any other node joins the latest of the kernels that
// make its inputs if that kernel has them at hand, column for column; otherwise it starts a kernel that runs over rows.
// A kernel over rows whose only result feeds one product then becomes that product's prologue, or that of the
// kernel that prepares the product's input.
#include "compiler/plan/program.h"

enum { MAX_PROLOGUE_GROUPS = 32 }; // a product keeps one scale for each row and group of its input

static Kernel *maker_of(const Program *program, Node *node) {
    return placement_of(program, node_viewed(node))->kernel;
}

static Kernel *latest_maker(const Program *program, const Node *node) {
    Kernel *latest = NULL;
    FOR_EACH (input, node->inputs) {
        Kernel *maker = maker_of(program, input);
        if (maker && (!latest || maker->index > latest->index)) latest = maker;
    }
    return latest;
}

static const char *why_rope_stays_apart(const Program *program, const Kernel *host, const Node *rope) {
    if (maker_of(program, node_input(rope, 1)) == host || maker_of(program, node_input(rope, 2)) == host)
        return "its angles come from the same kernel";
    const Segment *segment = &host->segments.items[placement_of(program, node_input(rope, 0))->segment];
    if (segment->pairing == PAIRING_ROTARY) {
        bool same = segment->head_dim == rope->with.head_dim && segment->turned == node_input(rope, 1)->width;
        return same ? NULL : "the columns are paired for another rope";
    }
    if (host->kind != KERNEL_ROWS) return "the columns that it turns into each other are not computed together";
    bool whole_heads = !kernel_normalizes(host) || rope->width / host->anchor->with.groups % rope->with.head_dim == 0;
    return whole_heads ? NULL : "a head spans several groups of the norm";
}

// NULL if `node` can join `host`, and then `*segment` is where.
static const char *why_apart(const Program *program, const Kernel *host, const Node *node, int *segment) {
    if (!program->traits.fuses) return "fusion is off";
    *segment = -1;
    FOR_EACH (input, node->inputs) {
        if (maker_of(program, input) != host) continue;
        if (node_viewed(input) != input || input->width != node->width) return "it reads other rows or columns";
        if (*segment >= 0 && *segment != placement_of(program, input)->segment)
            return "its inputs come from parts of the product that are not paired";
        *segment = placement_of(program, input)->segment;
    }
    if (node->op == OP_CONVOLVE && !(host->kind == KERNEL_PRODUCT && program->traits.ordered_epilogues))
        return "it needs the tokens in order";
    return node->op == OP_ROPE ? why_rope_stays_apart(program, host, node) : NULL;
}

static void join(Program *program, Kernel *kernel, int segment_index, Node *node) {
    PUSH(program->graph->arena, kernel->nodes, node);
    *placement_of(program, node) = (Placement){.kernel = kernel, .segment = segment_index};
    if (node->op != OP_ROPE) return;
    Segment *segment = &kernel->segments.items[segment_index];
    segment->pairing = PAIRING_ROTARY;
    segment->head_dim = node->with.head_dim;
    segment->turned = node_input(node, 1)->width;
}

static KernelKind kind_for(const Node *anchor) {
    switch (anchor->op) {
    case OP_LINEAR: return KERNEL_PRODUCT;
    case OP_CONVOLVE: return KERNEL_CONVOLVE;
    case OP_ATTEND: return KERNEL_ATTEND;
    case OP_SCAN: return KERNEL_SCAN;
    default: return KERNEL_ROWS;
    }
}

static bool needs_preparing(const Program *program, const Node *node) {
    const Weight *weight = node->with.weight;
    return node->op == OP_LINEAR && !program->traits.stages_input &&
           (weight->column_order || weight->rounding != ROUND_PLAINLY);
}

static void start_kernel(Program *program, Node *anchor, const char *apart) {
    Arena *arena = program->graph->arena;
    if (needs_preparing(program, anchor))
        PUSH(arena, program->kernels, NEW(arena, Kernel, KERNEL_PREPARE, program->kernels.count, .anchor = anchor));
    Kernel *kernel = NEW(arena, Kernel, kind_for(anchor), program->kernels.count, anchor, .apart = apart);
    PUSH(arena, program->kernels, kernel);
    if (kernel->kind != KERNEL_PRODUCT) {
        PUSH(arena, kernel->segments, {PAIRING_NONE, {anchor}, .width = anchor->width});
        join(program, kernel, 0, anchor);
        return;
    }
    FOR_EACH (segment, anchor->product->segments) {
        PUSH(arena, kernel->segments, segment);
        for (int side = 0; side < 2 && segment.parts[side]; side++)
            join(program, kernel, segment_index, segment.parts[side]);
    }
}

static void place(Program *program, Node *node) {
    Role role = node_info(node)->role;
    if (role == ROLE_LEAF || role == ROLE_VIEW || placement_of(program, node)->kernel) return;
    Kernel *host = role == ROLE_ANCHOR ? NULL : latest_maker(program, node);
    int segment = 0;
    const char *apart = host ? why_apart(program, host, node, &segment) : NULL;
    if (host && !apart) join(program, host, segment, node);
    else start_kernel(program, node, apart);
}

// Also finds, for each stored node, whether a single kernel reads it.
static void mark_stored(Program *program, Kernel **only_readers) {
    FOR_EACH (kernel, program->kernels) {
        FOR_EACH (node, kernel->nodes) {
            FOR_EACH (input, node->inputs) {
                Node *source = node_viewed(input);
                Placement *placement = placement_of(program, source);
                if (!placement->kernel || placement->kernel == kernel) continue;
                only_readers[source->id] = !placement->stored || only_readers[source->id] == kernel ? kernel : NULL;
                placement->stored = true;
            }
        }
    }
    placement_of(program, program->graph->output)->stored = true;
}

static bool can_be_prologue(const Program *program, const Kernel *kernel, const Node *result) {
    if (kernel->kind != KERNEL_ROWS || kernel->segments.items[0].pairing != PAIRING_NONE) return false;
    FOR_EACH (node, kernel->nodes)
        if (node != result && placement_of(program, node)->stored) return false;
    return kernel->anchor->with.groups <= MAX_PROLOGUE_GROUPS;
}

static void take_in_prologues(Program *program, Kernel *const *only_readers) {
    FOR_EACH (kernel, program->kernels) {
        if (!kernel_stages(program, kernel)) continue;
        const Kernel *product = kernel->kind == KERNEL_PREPARE ? program->kernels.items[kernel_index + 1] : kernel;
        Node *input = kernel->anchor->product->input;
        Placement *placement = placement_of(program, input);
        if (only_readers[input->id] != product || !can_be_prologue(program, placement->kernel, input)) continue;
        kernel->prologue = placement->kernel;
        kernel->prologue->index = -1;
        placement->stored = false;
    }
    int kept = 0;
    FOR_EACH (kernel, program->kernels) {
        if (kernel->index < 0) continue;
        kernel->index = kept;
        program->kernels.items[kept++] = kernel;
    }
    program->kernels.count = kept;
}

Program *program_fuse(const Graph *graph, Traits traits) {
    Arena *arena = graph->arena;
    Program *program =
        NEW(arena, Program, traits, graph, .placements = NEW_ARRAY(arena, Placement, graph->nodes.count));
    FOR_EACH (node, graph->nodes) place(program, node);
    Kernel **only_readers = NEW_ARRAY(arena, Kernel *, graph->nodes.count);
    mark_stored(program, only_readers);
    if (traits.fuses) take_in_prologues(program, only_readers);
    return program;
}
