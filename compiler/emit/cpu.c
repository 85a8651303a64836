// The CPU back end: one program, and C that instantiates templates/cpu/ for it.
#include "compiler/emit/device_code.h"
#include "runtime/base/numbers.h"
#include "templates/layout.h"
#include "templates/step.h"

#define FORMAT(...) arena_format(writer->arena, __VA_ARGS__)

static const char *norm_field(const KernelWriter *writer) {
    const Node *norm = writer_norm(writer);
    if (!norm) return "";
    return FORMAT(".norm = {%d, %d, %s, .centered = %d, .largest = %d, $_norm_input}, ", norm->with.groups,
                  norm->width / norm->with.groups, float_literal(writer->arena, norm->with.number), norm->with.centered,
                  norm->op == OP_LARGEST);
}

static const char *call_rows(KernelWriter *writer) {
    return FORMAT("rows(worker, &a, *a.%s, (Rows){.indices = %d, .run = %d, %s.body = $_body})",
                  writer_row_count(writer), kernel_indices(writer->kernel), kernel_run(writer->kernel),
                  norm_field(writer));
}

// Layouts that differ only in their sizes share their loops.
static const char *multiplier_name(Arena *arena, Layout layout) {
    if (!format_is_quantized(layout.format)) return arena_format(arena, "multiply_%s", format_name(layout.format));
    return arena_format(arena, "multiply_%s_%s%s", format_name(layout.format), format_name(layout.scale_format),
                        layout.zeros ? "_zeros" : "");
}

static int kept_columns(const Kernel *product) {
    return round_up(product->anchor->with.weight->columns, COLUMN_UNIT);
}

static const char *site_field(KernelWriter *writer) {
    const Kernel *kernel = writer->kernel;
    int width = product_shrunk_width(kernel->anchor->product);
    if (!width) return "";
    return FORMAT(",\n                      .site = {%s, .in_head = %d, .columns = %d, .shrunk_width = %d}",
                  writer_adapting(writer, kernel), kernel->anchor->stage == STAGE_HEAD, kept_columns(kernel), width);
}

static const char *call_product(KernelWriter *writer) {
    const Node *anchor = writer->kernel->anchor;
    const Weight *weight = anchor->with.weight;
    const char *row_count = writer_row_count(writer), *weights = writer_product_weights(writer),
               *site = site_field(writer);
    return FORMAT("product(worker, &a, *a.%s, (ProductWeights)%s,\n"
                  "            (Product){&%s, %s, %s,\n"
                  "                      .width = %d, .panels = %d, .run = %d,\n"
                  "                      %s.prologue = $_prologue, .epilogue = $_epilogue%s})",
                  row_count, weights, multiplier_name(writer->arena, weight->layout),
                  layout_literal(writer->arena, weight->layout), rounding_name(weight->rounding), weight->columns,
                  product_pairs(anchor->product) / PANEL_PAIRS, kernel_run(writer->kernel), norm_field(writer), site);
}

static const char *call_convolve(KernelWriter *writer) {
    const Node *anchor = writer->kernel->anchor;
    const char *step = writer_step(writer), *inputs = writer_anchor_inputs(writer);
    return FORMAT("convolve(worker, &a, a.%s, %s, a.%s, (Convolve){.width = %d, .taps = %d, $_epilogue})", step, inputs,
                  writer_state(writer, anchor), anchor->width, anchor->with.taps);
}

static const char *call_attend(KernelWriter *writer) {
    const Node *anchor = writer->kernel->anchor, *keys = node_input(anchor, 1);
    HeadShape shape = node_head_shape(anchor);
    const char *step = writer_step(writer), *inputs = writer_anchor_inputs(writer);
    return FORMAT("attend(worker, &a, a.%s, (AttendInputs){%s, a.%s},\n"
                  "           (Attend){.heads = %d, .kv_heads = %d, .head_dim = %d, .scale = %s,\n"
                  "                    .window = %d, .page_bytes = %s, $_epilogue})",
                  step, inputs, writer_page_table(writer, keys), shape.heads, shape.groups, shape.head_dim,
                  float_literal(writer->arena, anchor->with.number), keys->with.window,
                  writer_page_bytes(writer, keys));
}

static const char *call_scan(KernelWriter *writer) {
    const Node *anchor = writer->kernel->anchor;
    HeadShape shape = node_head_shape(anchor);
    const char *step = writer_step(writer), *inputs = writer_anchor_inputs(writer);
    return FORMAT("scan(worker, &a, a.%s, (ScanInputs){%s}, a.%s,\n"
                  "         (Scan){.heads = %d, .head_dim = %d, .state = %d, .groups = %d,\n"
                  "                .padded_head_dim = %d, .padded_state = %d, $_epilogue})",
                  step, inputs, writer_state(writer, anchor), shape.heads, shape.head_dim, shape.state, shape.groups,
                  (int)round_up(shape.head_dim, SCAN_STATE_UNIT), (int)round_up(shape.state, SCAN_STATE_UNIT));
}

static void write_entry(KernelWriter *writer) {
    static const char *(*const calls[])(KernelWriter *) = {
        [KERNEL_ROWS] = call_rows,     [KERNEL_PRODUCT] = call_product, [KERNEL_CONVOLVE] = call_convolve,
        [KERNEL_ATTEND] = call_attend, [KERNEL_SCAN] = call_scan,
    };
    const char *functions = text_replace(writer->arena, writer->text.chars, "@", "$_");
    writer->text = text_new(writer->arena);
    text_add(&writer->text,
             "%sstatic void $(Worker *worker, void *const *addresses) {\n"
             "    $_Arguments a;\n"
             "    memcpy(&a, addresses, sizeof a);\n"
             "    %s;\n"
             "}\n",
             functions, calls[writer->kernel->kind](writer));
}

static void write_multipliers(Text *source, const Graph *graph) {
    StringList defined = {0};
    FOR_EACH (node, graph->nodes) {
        if (node->op != OP_LINEAR) continue;
        Layout layout = node->with.weight->layout;
        const char *name = multiplier_name(graph->arena, layout);
        if (text_is_among(name, defined)) continue;
        PUSH(graph->arena, defined, name);
        text_add(source, "DEFINE_MULTIPLIER(%s, %s, %s, %s);\n\n", name, format_name(layout.format),
                 format_name(layout.scale_format), layout.zeros ? "true" : "false");
    }
}

DeviceCode *cpu_code(const Graph *graph, const Packing *packing, CodeOptions options) {
    Format cache = options.precise ? F32 : cache_format(packing, options);
    Program *program =
        program_fuse(graph, (Traits){"cpu", STEP_ROWS, options.fuse, .stages_input = true, .ordered_epilogues = true,
                                     sizeof(float), format_bytes(cache), .context = options.context});
    FOR_EACH (kernel, program->kernels) {
        int width = kernel->kind == KERNEL_PRODUCT ? product_shrunk_width(kernel->anchor->product) : 0;
        if (width) kernel->workspace_bytes = sizeof(float) * STEP_ROWS * (kept_columns(kernel) + width);
    }
    program_plan_memory(program);

    DeviceCode *code = NEW(graph->arena, DeviceCode, .source = text_new(graph->arena));
    Text *source = &code->source;
    text_add(source,
             "// CPU kernels, written by ingot " INGOT_VERSION
             ". This is compiled once for each instruction set, with\n"
             "// KERNEL_TABLE naming that one's table.\n\n"
             "#define PRECISE %d\n#define INTEGER_INPUT %d\n#define CACHE_FORMAT %s\n#define ADAPTER_FORMAT %s\n",
             options.precise, options.integer_input, format_name(cache),
             format_name(options.precise ? F32 : (Format)packing->half_dtype));
    write_state_strides(source, program);
    text_add(source, "#include \"runtime/formats/plan.h\"\n#include \"templates/cpu/attend.h\"\n"
                     "#include \"templates/cpu/product.h\"\n#include \"templates/cpu/rows.h\"\n"
                     "#include \"templates/cpu/scan.h\"\n\n");
    write_multipliers(source, graph);
    device_code_add_program(code, program, packing, false, write_entry);
    text_add(source, "CpuKernel *const KERNEL_TABLE[] = {\n");
    FOR_EACH (kernel, code->kernels) text_add(source, "    %s,\n", kernel.name);
    text_add(source, "};\n");
    return code;
}
