// A program as text, for --emit: its launches, what each computes, and where the results go.
#include <inttypes.h>

#include "compiler/schedule/program.h"

const char *kernel_kind_name(const Kernel *kernel) {
    static const char *const names[] = {
        [KERNEL_ROWS] = "rows", [KERNEL_PREPARE] = "prepare", [KERNEL_SORT] = "sort", [KERNEL_SHRINK] = "shrink"};
    if (!kernel->main) return names[kernel->kind];
    return kernel_is_matmul(kernel) ? "product" : kernel->anchor->op->name;
}

const char *span_kind_name(SpanKind kind) {
    static const char *const names[] = {"ALL_SPANS", "SHORT_SPANS", "LONG_SPANS"};
    return names[kind];
}

const char *kernel_part_name(const Kernel *kernel, const Loop *loop, const Node *node) {
    if (loop == kernel->prologue) return "prologue";
    if (kernel->main && loop != kernel->main) return "tail";
    return node == loop->anchor || node->op == &op_linear ? "main" : "epilogue";
}

static void dump_loop(const Program *program, const Kernel *kernel, const Loop *loop, Text *text) {
    bool has_joined = loop != kernel->prologue && loop->anchor != kernel->anchor;
    if (has_joined && loop->apart) text_add(text, "    # in a loop of its own: %s\n", loop->apart);
    FOR_EACH (node, loop->nodes) {
        const Placement *placement = placement_of(program, node);
        text_add(text, "    %-8s ", kernel_part_name(kernel, loop, node));
        node_dump(node, text);
        if (node->op->state)
            text_add(text, "  <> %s+%" PRIu64, placement->state.region == REGION_SLOTS ? "slot" : "page",
                     placement->state.offset);
        if (placement->stored && node->type != TYPE_CACHED)
            text_add(text, "  -> %s+%" PRIu64,
                     placement->buffer.region == REGION_LOGITS   ? "logits"
                     : placement->buffer.region == REGION_HIDDEN ? "hidden"
                     : placement->buffer.region == REGION_ROWS   ? "rows"
                                                                 : "scratch",
                     placement->buffer.offset);
        text_add(text, "\n");
    }
}

void program_dump(const Program *program, Text *text) {
    text_add(text, "# %s: at most %d rows; bytes: scratch %" PRIu64, program->entry.name, program->entry.max_rows,
             program->scratch.bytes);
    if (program->scratch.row_bytes) text_add(text, " and %" PRIu64 " a row", program->scratch.row_bytes);
    text_add(text, ", slot %" PRIu64, program->slot_bytes);
    FOR_EACH (pool, program->pools) {
        text_add(text, ", page %" PRIu64, pool.page_bytes);
        if (pool.window) text_add(text, " (window %d)", pool.window);
    }
    text_add(text, "\n");
    FOR_EACH (launch, program->launches) {
        const Node *anchor = launch.items[0]->anchor;
        text_add(text, "\nlaunch %d: %s, %s", launch_index, kernel_kind_name(launch.items[0]),
                 anchor->stage == STAGE_BODY ? "body" : "head");
        text_add(text, anchor->layer < 0 ? "\n" : ", layer %d\n", anchor->layer);
        FOR_EACH (kernel, launch) {
            if (kernel_index) text_add(text, "    # in other blocks of the same launch\n");
            if (kernel->spans) text_add(text, "    # for %s spans\n", kernel->spans == LONG_SPANS ? "long" : "short");
            if (kernel->before)
                text_add(text, "    # not fused with the kernel that makes its input: %s\n", kernel->apart);
            FOR_EACH (loop, kernel->loops) dump_loop(program, kernel, loop, text);
        }
    }
}
