#include "compiler/target/kernel_writer.h"

#include <inttypes.h>

#include "runtime/base/numbers.h"
#include "templates/step.h"

static int context_pages(const Program *program) {
    return divide_up(program->options.context, PAGE_TOKENS);
}

void write_page_table_stride(Text *source, const Program *program) {
    text_add(source, "#define SLOT_PAGES %d\n\n", program->pools.count * context_pages(program));
}

const char *writer_argument(KernelWriter *writer, const char *type, const char *role, Address address) {
    int same_role = 0;
    FOR_EACH (argument, writer->arguments) {
        if (!text_starts_with(argument.name, role)) continue;
        if (argument.address.region == address.region && argument.address.offset == address.offset)
            return argument.name;
        same_role++;
    }
    const char *name = same_role ? FORMAT("%s_%d", role, same_role + 1) : role;
    PUSH(writer->arena, writer->arguments, {type, name, address});
    return name;
}

const char *writer_step(KernelWriter *writer) {
    return writer_argument(writer, "const Step", "step", (Address){REGION_STEP, 0});
}

const char *writer_row_count(KernelWriter *writer) {
    size_t count =
        writer->kernel->anchor->stage == STAGE_BODY ? offsetof(Step, row_count) : offsetof(Step, output_count);
    return writer_argument(writer, "const int", "row_count", (Address){REGION_STEP, count});
}

const char *writer_page_table(KernelWriter *writer, const Node *cached) {
    size_t offset = sizeof(int) * pool_of(writer->program, cached) * context_pages(writer->program);
    return writer_argument(writer, "const int", "page_table", (Address){REGION_PAGE_TABLE, offset});
}

const char *writer_page_bytes(const KernelWriter *writer, const Node *cached) {
    return FORMAT("%" PRIu64 "LL", writer->program->pools.items[pool_of(writer->program, cached)].page_bytes);
}

const char *writer_value(KernelWriter *writer, const Node *node) {
    if (node->op == &op_constant || node->op == &op_vector)
        return writer_argument(writer, "const float", "constant",
                               (Address){REGION_CONSTANTS, writer->packing->constant_offsets[node->id]});
    const Placement *placement = placement_of(writer->program, node);
    const char *type = node->type == TYPE_OPERAND ? "operand" : "float";
    if (placement->loop->kernel == writer->kernel || placement->loop == writer->kernel->main)
        return writer_argument(writer, type, "out", placement->buffer);
    return writer_argument(writer, FORMAT("const %s", type), "in", placement->buffer);
}

const char *writer_state(KernelWriter *writer, const Node *node) {
    Address address = placement_of(writer->program, node)->state;
    return writer_argument(writer, "char", address.region == REGION_SLOTS ? "slots" : "pages", address);
}

const char *writer_slots(KernelWriter *writer, const Node *node, const char *arguments) {
    return FORMAT("%s{%s%s, %" PRIu64 "}", writer_is_for_gpu(writer) ? "Slots" : "(Slots)", arguments,
                  writer_state(writer, node), writer->program->slot_bytes);
}

const char *writer_matrix(KernelWriter *writer, const Node *node) {
    const MatrixPlan *plan = &writer->packing->matrix_of[node->id]->plan;
    Address address = {REGION_MATRICES, writer_is_for_gpu(writer) ? plan->device_offset : plan->offset};
    return writer_argument(writer, "const char", "matrix", address);
}

const char *writer_column_order(KernelWriter *writer, const Node *node, const char *arguments) {
    if (!node->weight->column_order) return "0";
    Address address = {REGION_CONSTANTS, writer->packing->order_offsets[node->id]};
    return FORMAT("%s%s", arguments, writer_argument(writer, "const int", "order", address));
}

const char *writer_matmul_weights(KernelWriter *writer) {
    const Node *anchor = writer->kernel->anchor;
    const char *matrix = writer->kernel->kind == KERNEL_PREPARE ? "0" : FORMAT("a.%s", writer_matrix(writer, anchor));
    const char *order = writer_column_order(writer, anchor, "a."), *scale = "0";
    if (anchor->weight->rounding == ROUND_STATIC) {
        Address address = {REGION_CONSTANTS, writer->packing->constant_offsets[anchor->id]};
        scale = FORMAT("a.%s", writer_argument(writer, "const float", "scale", address));
    }
    return FORMAT("{%s, %s, %s}", matrix, order, scale);
}

const char *writer_site(KernelWriter *writer, const Node *node) {
    return writer_argument(writer, "const int", "site",
                           (Address){REGION_CONSTANTS, writer->packing->site_offsets[node->id]});
}

const char *writer_adapting(KernelWriter *writer, const Kernel *holder) {
    const char *step = writer_step(writer), *site = writer_site(writer, writer->kernel->anchor);
    return FORMAT("{a.%s, a.%s, a.%s}", step, site, writer_argument(writer, "float", "shrunk", holder->workspace));
}

static const char *writer_input(KernelWriter *writer, InputKind kind, const Node *input) {
    bool has_entries = kind == INPUT_ENTRIES || kind == INPUT_SUMMARIES;
    if (input->op == &op_literal) return has_entries ? "{0}" : "0";
    if (input->type != TYPE_CACHED) return FORMAT("a.%s", writer_value(writer, input));
    const char *pages = FORMAT("a.%s", writer_state(writer, input));
    if (!has_entries) return pages;
    return FORMAT("{%s, a.%s, %s, %d}", pages, writer_page_table(writer, input), writer_page_bytes(writer, input),
                  node_state(input).every);
}

const char *writer_inputs(KernelWriter *writer) {
    const Node *anchor = writer->kernel->anchor;
    StringList names = {0};
    FOR_EACH (input, anchor->inputs)
        PUSH(writer->arena, names, writer_input(writer, anchor->op->inputs[input_index].kind, input));
    return text_join(writer->arena, names, ", ");
}

Tunable *writer_tunable(KernelWriter *writer, const char *phase, const char *shape) {
    text_add_once(writer->arena, &writer->shapes, shape);
    return tuning_find(writer->program->options.tuning, phase, shape);
}

const char *writer_matmul_shape(const KernelWriter *writer) {
    const Node *linear = writer->kernel->anchor;
    const char *members = node_members(linear) ? FORMAT("%d of %d x ", node_choices(linear), node_members(linear)) : "";
    return FORMAT("%s%d x %d %s", members, 2 * matmul_pairs(linear->matmul), linear->weight->columns,
                  text_only(writer->arena, weight_format_name(writer->arena, linear->weight), "-"));
}
