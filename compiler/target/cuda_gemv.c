// Cuts a product of few rows among blocks (templates/cuda/gemv.cuh).
#include "compiler/target/cuda_matmul.h"
#include "runtime/base/numbers.h"

enum { THREADS = 256, MOST_INPUT_BYTES = 32 << 10, ROW_PADDING = 16 };

// Floats need few warps, since they are only loaded and multiplied.
static int most_warps(const Node *linear) {
    return format_is_quantized(linear->weight->layout.format) ? THREADS / 32 : 4;
}

static Tunable *decoding_tunable(KernelWriter *writer) {
    return writer_tunable(writer, "cuda-decode", writer_matmul_shape(writer));
}

// The fewest that give a batch's tiles of four panels enough tasks to fill the card. Members have enough without.
int choose_decoding_splits(KernelWriter *writer, const Node *linear) {
    enum { LEAST_COLUMNS = 256 };
    if (node_members(linear) || matmul_is_small(linear)) return 1;
    int tiles = divide_up(matmul_panels(linear), 4), splits = 1;
    int wanted = writer->program->target.multiprocessors * most_warps(linear) / 4 * 2 / 3;
    while (tiles * splits < wanted && linear->weight->layout.columns >= 2 * splits * LEAST_COLUMNS) splits *= 2;
    Tunable *tunable = decoding_tunable(writer);
    return min_of(tuning_choose(tunable, KNOB_SPLITS, min_of(splits, most_warps(linear))), most_warps(linear));
}

// As many as leave one token a task for most of the blocks.
static int choose_task_panels(const Node *linear, int splits, int blocks) {
    int all = node_choices(linear) * matmul_panels(linear), panels = most_warps(linear) / splits;
    while (panels > 1 && all / panels < blocks * 2 / 3) panels /= 2;
    return panels;
}

static bool needs_rows_in_order(const Loop *loop) {
    FOR_EACH (node, loop->nodes)
        if (node_access(node, 0).kind == ACCESS_HISTORY) return true;
    return false;
}

// One block on each multiprocessor, with half of its shared memory: the next product's block has the other half, and
// fills its rings while this one ends.
void lower_gemv(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    enum { MOST_STAGES = 8, STATIC_BYTES = 6 << 10 };
    enum { MAX_GROUPS_TO_SHARE = 8 }; // each of a norm's takes static shared memory
    const Kernel *kernel = writer->kernel;
    const Target *target = &writer->program->target;
    Layout layout = linear->weight->layout;
    Tunable *tunable = decoding_tunable(writer);
    bool grouped = node_members(linear);
    int rows = writer->program->entry.max_rows, blocks = tuning_choose(tunable, KNOB_BLOCKS, 1);
    int splits = choose_decoding_splits(writer, linear),
        split_units = round_up(divide_up(layout.columns / COLUMN_UNIT, splits), 2);
    int task_panels = choose_task_panels(linear, splits, blocks * target->multiprocessors);
    int tasks = divide_up(matmul_panels(linear), task_panels), warps = task_panels * splits;

    int input_bytes =
        min_of(rows * splits * split_units * input_unit_bytes(linear->weight), MOST_INPUT_BYTES) + rows * ROW_PADDING;
    int other_bytes = input_bytes + sizeof(float) * warps * rows * (PANEL_ROWS + 4);
    int stage_units = format_bits(layout.format) <= 4 ? 2 : 1,
        stage_bytes = warps * stage_units * weight_unit_bytes(layout);
    int most_stages =
        min_of(tuning_choose(tunable, KNOB_STAGES, MOST_STAGES), divide_up(tasks * split_units, stage_units));
    int stages = min_of(most_stages, (target->shared_bytes - STATIC_BYTES - other_bytes) / stage_bytes);
    int warpgroup_stages =
        min_of(most_stages, (target->warpgroup_shared_bytes / 2 - STATIC_BYTES / 3 - other_bytes) / stage_bytes);

    use_template(spec, "gemv.cuh", grouped ? "Gemv<@>::run_grouped" : "Gemv<@>::run", NULL);
    spec->launch = (CudaKernelPlan){.threads = THREADS,
                                    tasks,
                                    1,
                                    {.per_row = grouped ? node_choices(linear) : 0, .constant = !grouped, .divisor = 1},
                                    stages * stage_bytes + other_bytes,
                                    .warpgroup_shared_bytes = warpgroup_stages * stage_bytes + other_bytes,
                                    .blocks_per_multiprocessor = grouped ? 0 : blocks};
    spec->resident_blocks = 2;
    spec->shares_launches = !grouped && loop_reduction(kernel->prologue).groups <= MAX_GROUPS_TO_SHARE;
    if (grouped && kernel->rows.count) spec->counters = rows * tasks;
    define_int(spec, "step_rows", rows);
    define_int(spec, "panels", matmul_panels(linear));
    define_int(spec, "task_panels", task_panels);
    define_int(spec, "splits", splits);
    define_int(spec, "split_units", split_units);
    define_int(spec, "input_bytes", input_bytes);
    define_int(spec, "stage_units", stage_units);
    define_int(spec, "stages", stages);
    define_int(spec, "warpgroup_stages", warpgroup_stages);
    define_int(spec, "ordered", needs_rows_in_order(kernel->main));
    if (grouped) define_int(spec, "has_sum", kernel->rows.count > 0);
    const char *step = writer_step(writer), *row_count = writer_row_count(writer);
    spec->arguments = FORMAT("a.%s, a.%s, %s", step, row_count, writer_matmul_weights(writer));
}
