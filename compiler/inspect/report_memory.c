// The memory plan: what a device holds, and where in its scratch each value lies, for how long.
#include "compiler/inspect/footprint.h"
#include "compiler/inspect/reporter.h"
#include "runtime/base/numbers.h"

json_t *report_memory(const ModelSource *model, const RankSource *rank, bool on_gpu) {
    Footprint held = footprint_of(model, rank, on_gpu);
    return json_make("{sI sI sI sI sI sI}", "matrix_bytes", (json_int_t)held.matrix_bytes, "constant_bytes",
                     (json_int_t)held.constant_bytes, "scratch_bytes", (json_int_t)held.scratch_bytes, "slot_bytes",
                     (json_int_t)held.slot_bytes, "cache_bytes", (json_int_t)held.cache_bytes, "cache_bytes_per_token",
                     (json_int_t)held.token_bytes);
}

// Buffers that grow with the budget are shown for the usual one, after the others.
static json_t *report_buffer(const Program *program, json_t *name, Address address, uint64_t bytes, int first,
                             int last) {
    if (address.region == REGION_ROWS)
        address.offset = program->scratch.bytes + address.offset * USUAL_STEP_ROWS, bytes *= USUAL_STEP_ROWS;
    return json_make("{so sI sI si si}", "name", name, "offset", (json_int_t)address.offset, "bytes", (json_int_t)bytes,
                     "first", first, "last", last);
}

// A cast has the name of what it casts.
static const char *value_name(const Node *node) {
    if (!node->name && node->op == &op_cast) return value_name(node_input(node, 0));
    return node->name ? node->name : node->op->name;
}

static void add_buffers(const Reporter *reporter, const Program *program, const Kernel *kernel, json_t *buffers) {
    int first = kernel->launch - (kernel->spans && program->entry.max_rows > SHORT_SPAN_ROWS); // for long spans
    FOR_EACH (loop, kernel->loops) {
        FOR_EACH (node, loop->nodes) {
            const Placement *placement = placement_of(program, node);
            if (!placement->scratch_bytes || kernel->spans == LONG_SPANS) continue;
            int last = min_of(placement->last_launch, program->launches.count - 1);
            json_array_append_new(buffers, report_buffer(program, json_name(reporter->arena, value_name(node)),
                                                         placement->buffer, placement->scratch_bytes, first, last));
        }
    }
    if (kernel->workspace_bytes)
        json_array_append_new(buffers, report_buffer(program, json_string("partial sums"), kernel->workspace,
                                                     kernel->workspace_bytes, kernel->launch, kernel->launch));
}

json_t *report_buffers(const Reporter *reporter, const Program *program) {
    json_t *buffers = json_array();
    FOR_EACH (launch, program->launches)
        FOR_EACH (kernel, launch) add_buffers(reporter, program, kernel, buffers);
    return buffers;
}
