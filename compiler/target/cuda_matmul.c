// What a CUDA product's templates know of its weights, members and adapters, and the kernels that work on its input.
#include "compiler/target/cuda_matmul.h"

#include "compiler/target/matmul.h"
#include "runtime/base/numbers.h"

// Adapters read the input as it is, so their kernel stages it as if for plain floats.
static void add_weight(KernelWriter *writer, const Weight *weight, KernelSpec *spec) {
    Weight plain = {.columns = weight->columns,
                    .layout = {(Format)writer->packing->half_dtype, .columns = round_up(weight->columns, COLUMN_UNIT)}};
    if (writer->kernel->kind == KERNEL_SHRINK) weight = &plain;
    text_add(&spec->functions, "CONSTEXPR Layout layout() { return %s; }\n\n",
             layout_literal(writer->arena, weight->layout));
    define_constant(spec, "static constexpr Rounding", "rounding", rounding_name(weight->rounding));
    if (!kernel_stages(writer->program, writer->kernel)) return;
    define_int(spec, "width", weight->columns);
    define_int(spec, "reordered", weight->column_order != NULL);
}

static void add_members(const Node *linear, KernelSpec *spec) {
    define_int(spec, "members", node_members(linear));
    define_int(spec, "choices", node_choices(linear));
    define_int(spec, "routed", node_chooser(linear) != NULL);
}

// A decoding step has few blocks of ranks, so it cuts K finely.
static int shrink_slice_units(const KernelWriter *writer, const Node *linear) {
    return min_of(divide_up(linear->weight->columns, COLUMN_UNIT), writer_has_few_rows(writer) ? 16 : 64);
}

static int shrink_splits(const KernelWriter *writer, const Node *linear) {
    return divide_up(divide_up(linear->weight->columns, COLUMN_UNIT), shrink_slice_units(writer, linear));
}

// `shrink` is NULL if adapters cannot change the product.
static void add_site(KernelWriter *writer, const Kernel *shrink, KernelSpec *spec) {
    const Node *linear = writer->kernel->anchor;
    define_int(spec, "shrunk_width", shrink ? matmul_shrunk_width(linear->matmul) : 0);
    spec->arguments = FORMAT("%s, %s", spec->arguments, shrink ? writer_adapting(writer, shrink) : "{}");
    if (!shrink) return;
    define_int(spec, "shrunk_splits", shrink_splits(writer, linear));
    define_int(spec, "in_head", linear->stage == STAGE_HEAD);
}

static void lower_preparation(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    const char *row_count = writer_row_count(writer), *weights = writer_matmul_weights(writer);
    use_template(spec, "staging.cuh", "Staging<@>::run", NULL);
    spec->launch = (CudaKernelPlan){.threads = 256, node_choices(linear), 1, FOR_EACH_ROW};
    spec->workspace_row_bytes = (uint64_t)node_choices(linear) * prepared_row_bytes(linear->weight);
    spec->arguments = FORMAT("a.%s, %s, a.%s", row_count, weights,
                             writer_argument(writer, "char", "prepared", writer->kernel->workspace));
}

static void lower_shrink(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    enum { THREADS = 256, ROWS = 8 };
    int width = matmul_shrunk_width(linear->matmul), units = shrink_slice_units(writer, linear),
        splits = shrink_splits(writer, linear);
    use_template(spec, "shrink.cuh", "Shrink<@>::run", NULL);
    spec->launch =
        (CudaKernelPlan){.threads = THREADS,
                         min_of(width / RANK_UNIT, divide_up(2 * writer->program->target.multiprocessors, splits)),
                         splits,
                         {.per_row = 1, .constant = ROWS - 1, .divisor = ROWS},
                         ROWS * (units * COLUMN_UNIT * OPERAND_BYTES + 64)};
    if (node_members(linear)) spec->launch.grid_x = node_choices(linear), spec->launch.grid_y = FOR_EACH_ROW;
    spec->workspace_row_bytes = sizeof(float) * splits * node_choices(linear) * width;
    define_int(spec, "slice_units", units);
    const Kernel *sorting = writer->kernel->matmul->sorting;
    if (!sorting) {
        spec->arguments = FORMAT("a.%s", writer_row_count(writer));
        return;
    }
    int tile_rows = usual_tile_rows(writer, linear);
    spec->entry = "Shrink<@>::run_sorted";
    spec->launch.grid_x = tile_rows / ROWS;
    spec->launch.grid_y = (GridRule){
        .per_row = node_choices(linear), .constant = (node_members(linear) + 1) * tile_rows, .divisor = tile_rows};
    spec->arguments = FORMAT("a.%s", writer_argument(writer, "const char", "sorted", sorting->workspace));
    define_int(spec, "tile_rows", tile_rows);
}

void lower_cuda_matmul(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    const Kernel *kernel = writer->kernel;
    add_members(linear, spec);
    if (kernel->kind == KERNEL_SORT) {
        lower_sorting(writer, linear, spec);
        return;
    }
    if (kernel->kind == KERNEL_PREPARE) lower_preparation(writer, linear, spec);
    else if (kernel->kind == KERNEL_SHRINK) lower_shrink(writer, linear, spec);
    else if (writer->program->entry.stages_input) lower_gemv(writer, linear, spec);
    else lower_gemm(writer, linear, spec);
    spec->takes_counters = spec->uses_tensor_cores = kernel->main != NULL;
    add_weight(writer, linear->weight, spec);
    if (kernel->kind != KERNEL_PREPARE) add_site(writer, kernel->main ? kernel->shrink : kernel, spec);
}
