// Gathers nodes into loops. Assumes that all passes have run.
//
// A node joins the latest of the loops that make its inputs if that loop has all that it reads of them at hand, in
// registers. Otherwise it starts a loop, and its inputs are stored.
#include "compiler/schedule/program.h"

static Loop *latest_maker(const Program *program, const Node *node) {
    Loop *latest = NULL;
    FOR_EACH (input, node->inputs) {
        Loop *maker = loop_that_makes(program, input);
        if (maker && (!latest || maker->index > latest->index)) latest = maker;
    }
    return latest;
}

// A loop of row operations can take its columns in any order. A product's is fixed when its matrix is packed.
static const char *why_not_paired(const Loop *loop, const Segment *segment, Access pair) {
    if (segment->pairing == PAIRING_ROTARY) {
        bool same = segment->head_dim == pair.columns && segment->turned == pair.turned;
        return same ? NULL : "the columns are paired for another rope";
    }
    if (!loop_is_rows(loop) || loop->anchor->op->transform)
        return "the columns that it turns into each other are not computed together";
    int groups = loop_reduction(loop).groups;
    return groups && segment->width / groups % pair.columns ? "a head spans several groups of the norm" : NULL;
}

static const char *why_not_at_hand(const Program *program, const Loop *loop, const Segment *segment, Access access) {
    bool in_order = loop->anchor->op == &op_linear && program->entry.stages_input && !node_members(loop->anchor);
    if (access.kind == ACCESS_ELEMENT) return NULL;
    if (access.kind == ACCESS_PAIR) return why_not_paired(loop, segment, access);
    if (access.kind == ACCESS_HISTORY) return in_order ? NULL : "it needs the tokens in order";
    return "it reads other rows or columns";
}

// NULL if `node` can join `loop`, and then `*segment` is where.
static const char *why_apart(const Program *program, const Loop *loop, const Node *node, int *segment) {
    if (!program->options.fuse) return "fusion is off";
    if (!node_follows_columns(node)) return node->op->needs;
    if (loop->anchor->op->collective) return "its input comes from other ranks";
    *segment = -1;
    FOR_EACH (input, node->inputs) {
        if (loop_that_makes(program, input) != loop) continue;
        if (node_viewed(input) != input || input->width != node->width) return "it reads other rows or columns";
        if (*segment >= 0 && *segment != placement_of(program, input)->segment)
            return "its inputs come from parts of the product that are not paired";
        *segment = placement_of(program, input)->segment;
        const char *why =
            why_not_at_hand(program, loop, &loop->segments.items[*segment], node_access(node, input_index));
        if (why) return why;
    }
    return NULL;
}

static void join(Program *program, Loop *loop, int segment_index, Node *node) {
    PUSH(program->graph->arena, loop->nodes, node);
    *placement_of(program, node) = (Placement){.loop = loop, .segment = segment_index};
    Access access = node_access(node, 0);
    if (access.kind != ACCESS_PAIR) return;
    Segment *segment = &loop->segments.items[segment_index];
    segment->pairing = PAIRING_ROTARY;
    segment->head_dim = access.columns;
    segment->turned = access.turned;
}

static void start_loop(Program *program, Node *anchor, const char *apart) {
    Arena *arena = program->graph->arena;
    Loop *loop = NEW(arena, Loop, program->loops.count, anchor, .apart = apart);
    Segment whole = {PAIRING_NONE, {anchor}, .width = anchor->width};
    SegmentList segments = anchor->matmul ? anchor->matmul->segments : (SegmentList){&whole, 1, 1};
    PUSH(arena, program->loops, loop);
    FOR_EACH (segment, segments) {
        PUSH(arena, loop->segments, segment);
        for (int side = 0; side < 2 && segment.parts[side]; side++)
            join(program, loop, segment_index, segment.parts[side]);
    }
}

// Two gathers of one kind and width, such as the mixes of a hyper-connection, can share a loop, since both read only
// stored values. Their sum then joins that loop too.
static bool can_run_beside(const Program *program, const Loop *loop, const Node *node) {
    const Node *anchor = loop->anchor;
    return program->options.fuse && loop_gathers(loop) && anchor->op == node->op && anchor->width == node->width &&
           anchor->stage == node->stage && anchor->layer == node->layer &&
           loop->segments.items->pairing == PAIRING_NONE;
}

static void place(Program *program, Node *node) {
    Loop *maker = latest_maker(program, node), *last = maker ? program->loops.items[program->loops.count - 1] : NULL;
    int segment = 0;
    const char *apart = maker ? why_apart(program, maker, node, &segment) : NULL;
    if (maker && !apart) join(program, maker, segment, node);
    else if (last != maker && can_run_beside(program, last, node)) join(program, last, 0, node);
    else start_loop(program, node, apart);
}

void program_form_loops(Program *program) {
    const Graph *graph = program->graph;
    program->placements = NEW_ARRAY(graph->arena, Placement, graph->nodes.count);
    FOR_EACH (node, graph->nodes)
        if (!node_is_expression(node) && !placement_of(program, node)->loop) place(program, node);
    FOR_EACH (node, graph->nodes) {
        Placement *own = placement_of(program, node);
        own->stored |= node->op == &op_output || (node->op->collective && node->op != &op_send);
        FOR_EACH (input, node->inputs) {
            Placement *source = placement_of(program, node_viewed(input));
            source->stored |= own->loop && source->loop && source->loop != own->loop;
        }
    }
}
