// Specializes templates/cpu/matmul.h and grouped_matmul.h.
#include "compiler/target/fused_functions.h"
#include "compiler/target/matmul.h"
#include "runtime/base/numbers.h"
#include "templates/cpu/worker.h"

// Layouts that differ only in their sizes share their loops.
static const char *multiplier_name(Arena *arena, Layout layout) {
    Text name = text_new(arena);
    text_add(&name, "multiply_%s", format_name(layout.format));
    if (!format_is_quantized(layout.format)) return name.chars;
    if (has_table(layout)) text_add(&name, "_table_%llx_%llx", layout.table.high, layout.table.low);
    if (layout.superblock || layout.group == LEAST_GROUP) text_add(&name, "_g%d", layout.group);
    text_add(&name, "_%s%s%s", format_name(layout.scale_format), layout.zeros ? "_zeros" : "",
             layout.offsets ? "_offsets" : "");
    if (layout.superblock) text_add(&name, "_%s", format_name(layout.superblock_format));
    return name.chars;
}

const char *cpu_multipliers(Arena *arena, const WeightStore *store) {
    Text text = text_new(arena);
    StringList defined = {0};
    for (const Packing *rank = store->ranks; rank < store->ranks + store->rank_count; rank++)
        FOR_EACH (node, rank->graph->nodes) {
            if (node->op != &op_linear) continue;
            Layout layout = node->weight->layout;
            const char *name = multiplier_name(arena, layout);
            if (text_is_among(name, defined)) continue;
            PUSH(arena, defined, name);
            text_add(&text, "DEFINE_MULTIPLIER(%s, %s);\n\n", name, layout_literal(arena, layout));
        }
    return text.chars;
}

static const char *tuned_or(KernelWriter *writer, Tunable *shape, Knob knob, const char *at_run_time) {
    enum { UNTUNED = -1 };
    int value = tuning_choose(shape, knob, UNTUNED);
    return value == UNTUNED ? at_run_time : FORMAT("%d", value);
}

// A whole step is one block of rows, so that a prefill reads the weights once.
static void choose_pace(KernelWriter *writer, KernelSpec *spec) {
    Tunable *decode = writer_tunable(writer, "cpu-decode", writer_matmul_shape(writer));
    Tunable *prefill = writer_tunable(writer, "cpu-prefill", writer_matmul_shape(writer));
    const char *streams = tuned_or(writer, decode, KNOB_STREAMS, "worker->streaming.streams");
    const char *ahead = tuned_or(writer, decode, KNOB_PREFETCH_BYTES, "worker->streaming.prefetch_bytes");
    define_constant(spec, NULL, "pace",
                    FORMAT("{%s, %s, %d}", streams, ahead, tuning_choose(prefill, KNOB_BLOCK_ROWS, 528)));
}

// Adapters keep each row's input, and what their A makes of it, at the start of the workspace.
static void add_site(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    int width = matmul_shrunk_width(linear->matmul), columns = round_up(linear->weight->columns, COLUMN_UNIT);
    if (!width) return;
    define_constant(spec, NULL, "site",
                    FORMAT("{%s, .in_head = %d, .columns = %d, .shrunk_width = %d}",
                           writer_adapting(writer, writer->kernel), linear->stage == STAGE_HEAD, columns, width));
    spec->workspace_bytes =
        round_up(sizeof(float) * kernel_max_rows(writer->program, writer->kernel) * (columns + width), CACHE_LINE);
}

static void add_grouping(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    Address sorted = {REGION_SCRATCH, writer->kernel->workspace.offset + spec->workspace_bytes};
    use_template(spec, "grouped_matmul.h", "grouped_matmul", "Matmul");
    spec->arguments =
        FORMAT("%s, a.%s, (Grouping){%d, %d, @member}", spec->arguments,
               writer_argument(writer, "char", "workspace", sorted), node_members(linear), node_choices(linear));
    spec->workspace_bytes += grouped_workspace_bytes(kernel_max_rows(writer->program, writer->kernel),
                                                     node_members(linear), linear->weight->layout.columns);
}

void lower_cpu_matmul(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    const Weight *weight = linear->weight;
    const char *row_count = writer_row_count(writer);
    use_template(spec, "matmul.h", "matmul", "Matmul");
    spec->arguments = FORMAT("*a.%s, (MatmulWeights)%s", row_count, writer_matmul_weights(writer));
    spec->waits_itself = true;
    define_constant(spec, NULL, "multiplier", FORMAT("&%s", multiplier_name(writer->arena, weight->layout)));
    define_constant(spec, NULL, "layout", layout_literal(writer->arena, weight->layout));
    define_constant(spec, NULL, "rounding", rounding_name(weight->rounding));
    define_int(spec, "width", weight->columns);
    define_int(spec, "panels", matmul_pairs(linear->matmul) / PANEL_PAIRS);
    define_int(spec, "run", loop_run(writer->kernel->main));
    choose_pace(writer, spec);
    add_site(writer, linear, spec);
    if (node_members(linear)) add_grouping(writer, linear, spec);
}
