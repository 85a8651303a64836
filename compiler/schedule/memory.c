// Gives every stored value, workspace and piece of state its offset.
//
// State, and the values that pass from the body to the head, are laid out in the order of the graph, so all programs
// of a device agree on them. Other buffers take the lowest free range from their launch to their last reader. A
// launch's results never overlap its inputs.
//
// A GPU's session chooses how many rows a step may have. Buffers that can have more than MAX_OUTPUTS rows are therefore
// laid out for one row, in REGION_ROWS, and the session multiplies their offsets.
#include "compiler/schedule/program.h"
#include "runtime/base/numbers.h"
#include "templates/step.h"

enum { ALIGNMENT = 256 };

typedef struct Range {
    uint64_t begin, end;
    int last_launch;
} Range;

typedef LIST(Range) RangeList; // in use, by offset

typedef struct Scratch {
    RangeList fixed, by_row;
} Scratch;

static uint64_t append(uint64_t *size, uint64_t bytes) {
    uint64_t offset = *size;
    *size += round_up(bytes, ALIGNMENT);
    return offset;
}

// Their count if there is none.
static int pool_for(PagePools pools, int window) {
    FOR_EACH (pool, pools)
        if (pool.window == window) return pool_index;
    return pools.count;
}

PagePools graph_page_pools(const Graph *graph) {
    PagePools pools = {0};
    FOR_EACH (node, graph->nodes) {
        if (node->type != TYPE_CACHED || pool_for(pools, node_state(node).window) < pools.count) continue;
        if (pools.count == MAX_PAGE_POOLS)
            fatal_at(node->location, "a model's attention has at most %d different windows", MAX_PAGE_POOLS);
        PUSH(graph->arena, pools, {.window = node_state(node).window});
    }
    return pools;
}

void program_plan_state(Program *program) {
    FOR_EACH (pool, program->options.pools) PUSH(program->graph->arena, program->pools, pool);
    FOR_EACH (node, program->graph->nodes) {
        if (!node->op->state) continue;
        StateNeed need = node->op->state(node);
        Address *state = &placement_of(program, node)->state;
        if (need.kind == STATE_SLOT) {
            uint64_t bytes = (need.elements + need.journal) * sizeof(float);
            *state = (Address){REGION_SLOTS, append(&program->slot_bytes, bytes)};
            continue;
        }
        int pool = pool_for(program->pools, need.window);
        uint64_t bytes = need.elements * page_entries(need.every) * program->target.cached_bytes;
        *state = (Address){REGION_PAGES + pool, append(&program->pools.items[pool].page_bytes, bytes)};
    }
}

// Returns its offset, and raises `*size` to its end.
static uint64_t take_range(Arena *arena, RangeList *ranges, uint64_t *size, uint64_t bytes, int last_launch) {
    Range range = {0, bytes, last_launch};
    int at = 0;
    for (; at < ranges->count && ranges->items[at].begin < range.end; at++) {
        range.end += ranges->items[at].end - range.begin;
        range.begin = ranges->items[at].end;
    }
    PUSH(arena, *ranges, range);
    memmove(ranges->items + at + 1, ranges->items + at, (ranges->count - 1 - at) * sizeof range);
    ranges->items[at] = range;
    *size = max_of(*size, range.end);
    return range.begin;
}

// `*taken` is in the units of the result's offset. A buffer that grows has its fixed part even with the fewest rows.
static Address allocate(Program *program, Scratch *scratch, BufferSize size, int max_rows, int last_launch,
                        uint64_t *taken) {
    Arena *arena = program->graph->arena;
    if (max_rows <= MAX_OUTPUTS || !size.row_bytes) {
        *taken = size.bytes + max_rows * size.row_bytes;
        return (Address){REGION_SCRATCH, take_range(arena, &scratch->fixed, &program->scratch.bytes,
                                                    round_up(*taken, ALIGNMENT), last_launch)};
    }
    *taken = size.row_bytes + divide_up(size.bytes, SCRATCH_ROW_UNIT);
    program->widest_row_bytes = max_of(program->widest_row_bytes, size.row_bytes);
    return (Address){REGION_ROWS, take_range(arena, &scratch->by_row, &program->scratch.row_bytes,
                                             round_up(*taken, ALIGNMENT / SCRATCH_ROW_UNIT), last_launch)};
}

static void place_buffer(Program *program, Scratch *scratch, const Node *node, int max_rows, int last_launch) {
    Placement *placement = placement_of(program, node);
    uint64_t value_bytes = node->type == TYPE_OPERAND ? program->target.operand_bytes : (int)sizeof(float);
    placement->last_launch = last_launch;
    placement->buffer = allocate(program, scratch, (BufferSize){.row_bytes = node->width * value_bytes}, max_rows,
                                 last_launch, &placement->scratch_bytes);
}

static void release_after(RangeList *ranges, int launch) {
    int kept = 0;
    FOR_EACH (range, *ranges)
        if (range.last_launch > launch) ranges->items[kept++] = range;
    ranges->count = kept;
}

// By node id.
static const int *find_last_readers(const Program *program) {
    int *last_readers = NEW_ARRAY(program->graph->arena, int, program->graph->nodes.count);
    FOR_EACH (launch, program->launches)
        FOR_EACH (kernel, launch)
            FOR_EACH (loop, kernel->loops)
                FOR_EACH (node, loop->nodes)
                    FOR_EACH (input, node->inputs) last_readers[node_viewed(input)->id] = launch_index;
    return last_readers;
}

static void place_results(Program *program, Scratch *scratch, Kernel *kernel, const int *last_readers) {
    FOR_EACH (loop, kernel->loops) {
        FOR_EACH (node, loop->nodes) {
            const Placement *placement = placement_of(program, node);
            if (placement->stored && !placement->scratch_bytes && node->type != TYPE_CACHED && node->op != &op_output)
                place_buffer(program, scratch, node, stage_max_rows(program, node), last_readers[node->id]);
        }
    }
    if (kernel->workspace_size.bytes || kernel->workspace_size.row_bytes)
        kernel->workspace = allocate(program, scratch, kernel->workspace_size, stage_max_rows(program, kernel->anchor),
                                     (kernel->matmul ? kernel->matmul : kernel)->launch, &kernel->workspace_bytes);
}

void program_plan_buffers(Program *program) {
    const Graph *graph = program->graph;
    Scratch scratch = {0};
    int device_rows = program->target.kind == TARGET_CUDA ? MAX_STEP_ROWS : CPU_STEP_ROWS;
    FOR_EACH (node, graph->nodes) {
        Node *source = node_viewed(node);
        Placement *placement = placement_of(program, source);
        if (node->op == &op_output)
            placement->buffer = (Address){node == graph->output ? REGION_LOGITS : REGION_HIDDEN, 0};
        if (node->op == &op_select && placement->stored && !placement->scratch_bytes)
            place_buffer(program, &scratch, source, device_rows, program->launches.count);
    }
    const int *last_readers = find_last_readers(program);
    FOR_EACH (launch, program->launches) {
        FOR_EACH (kernel, launch) place_results(program, &scratch, kernel, last_readers);
        release_after(&scratch.fixed, launch_index);
        release_after(&scratch.by_row, launch_index);
    }
}
