// Cuts a product of many rows into tiles (templates/cuda/gemm.cuh).
#include "compiler/target/cuda_matmul.h"
#include "runtime/base/numbers.h"
#include "templates/step.h"

enum { RESULT_BYTES = sizeof(float) * 16 * (PANEL_ROWS + 4) }; // of each warp

typedef struct GemmTile {
    int rows, panels, columns;
    int blocks;              // that a multiprocessor has room for
    int splits, split_tasks; // the most of either
    int stages, stage_bytes;
    int warpgroup_stages, warpgroup_stage_bytes; // 0 if wgmma cannot serve
} GemmTile;

static bool is_quantized(const Node *linear) {
    return format_is_quantized(linear->weight->layout.format);
}

static bool is_for_batches(const KernelWriter *writer) {
    return writer_has_few_rows(writer) || matmul_is_small(writer->kernel->anchor);
}

static int input_row_bytes(const Kernel *kernel) {
    const Node *linear = kernel->anchor;
    if (kernel->preparation) return prepared_row_bytes(linear->weight);
    return max_of(ATTRIBUTES(Linear, linear)->input_stride, linear->weight->columns) * OPERAND_BYTES;
}

// The producer copies whole pieces of 16 bytes. FP8's wgmma would not give a batch the bits of a Gemv's mma.
static bool suits_warpgroups(const KernelWriter *writer) {
    const Kernel *kernel = writer->kernel;
    const Weight *weight = kernel->anchor->weight;
    if (weight->rounding != ROUND_PLAINLY) return !is_for_batches(writer);
    return kernel->preparation || (weight->columns % 8 == 0 && input_row_bytes(kernel) % 16 == 0);
}

// A tensor copy takes adjacent rows of operands, and a whole tile of them even if a batch has few.
static bool gathers(const KernelWriter *writer) {
    const Weight *weight = writer->kernel->anchor->weight;
    return weight->members.count || weight->rounding != ROUND_PLAINLY || is_for_batches(writer);
}

// Not the head, whose sums would take as much memory again as its logits, nor a batch, whose sums have a fixed order.
static bool goes_to_cublas(const KernelWriter *writer) {
    const Kernel *kernel = writer->kernel;
    return writer->program->options.uses_cublas && !writer_has_few_rows(writer) && !is_quantized(kernel->anchor) &&
           !node_members(kernel->anchor) && !kernel->preparation && kernel->anchor->stage == STAGE_BODY;
}

int usual_tile_rows(const KernelWriter *writer, const Node *linear) {
    return writer_has_few_rows(writer) || matmul_has_short_tiles(linear) ? BATCH_ROWS : 128;
}

static void choose_stages(GemmTile *tile, const KernelWriter *writer, Tunable *tunable) {
    enum { MOST_STAGES = 8, MOST_COPY_STAGES = 4, ALIGNMENT = 1024 };
    const Target *target = &writer->program->target;
    const Weight *weight = writer->kernel->anchor->weight;
    int weight_bytes = tile->panels * weight_unit_bytes(weight->layout), taken = tile->panels * RESULT_BYTES;
    int input_bytes = tile->rows * input_unit_bytes(weight);
    tile->stage_bytes =
        (weight->rounding == ROUND_PLAINLY ? tile_bytes(tile->rows, tile->columns) : input_bytes) +
        (is_quantized(writer->kernel->anchor) ? weight_bytes : tile_bytes(tile->panels * PANEL_ROWS, tile->columns));
    int wanted = tuning_choose(tunable, KNOB_STAGES, MOST_STAGES);
    tile->stages = min_of(tunable->settings[KNOB_STAGES] ? wanted : MOST_COPY_STAGES,
                          (target->shared_bytes - taken) / tile->stage_bytes);
    if (!suits_warpgroups(writer)) return;
    tile->warpgroup_stage_bytes = round_up(input_bytes + weight_bytes, ALIGNMENT);
    int budget = target->warpgroup_shared_bytes / tile->blocks - taken - 2 * ALIGNMENT;
    tile->warpgroup_stages = min_of(wanted, budget / tile->warpgroup_stage_bytes);
}

// A prefill of few tiles splits K until each multiprocessor has a task, or two that decode codes.
static void choose_splits(GemmTile *tile, KernelWriter *writer, const Node *linear, Tunable *tunable) {
    enum { MOST_SPLITS = 4, LEAST_COLUMNS = 512 };
    int across = divide_up(matmul_panels(linear), tile->panels);
    if (is_for_batches(writer)) {
        tile->splits = choose_decoding_splits(writer, linear);
        tile->split_tasks = across * tile->splits;
    } else if (!node_members(linear)) {
        tile->split_tasks = writer->program->target.multiprocessors * (is_quantized(linear) ? tile->blocks : 1);
        int useful = min_of(tile->split_tasks / across, linear->weight->layout.columns / LEAST_COLUMNS);
        tile->splits = tuning_choose(tunable, KNOB_SPLITS, max_of(1, min_of(MOST_SPLITS, useful)));
    }
}

static Tunable *gemm_tunable(KernelWriter *writer) {
    return writer_tunable(writer, is_for_batches(writer) ? "cuda-batch" : "cuda-prefill", writer_matmul_shape(writer));
}

// Two blocks of four panels share a multiprocessor, so that one's epilogue runs beside the other's products.
static GemmTile choose_tile(KernelWriter *writer, const Node *linear) {
    if (goes_to_cublas(writer)) return (GemmTile){64, 4, COLUMN_UNIT, .blocks = 4, .splits = 1};
    Tunable *tunable = gemm_tunable(writer);
    GemmTile tile = {usual_tile_rows(writer, linear), tuning_choose(tunable, KNOB_TILE_PANELS, 4),
                     is_quantized(linear) ? COLUMN_UNIT : 32, .splits = 1};
    tile.blocks = tile.panels > 4 ? 1 : 2;
    if (tile.rows > 64 && !node_members(linear)) tile.rows = tuning_choose(tunable, KNOB_TILE_ROWS, tile.rows);
    choose_splits(&tile, writer, linear, tunable);
    choose_stages(&tile, writer, tunable);
    return tile;
}

static int most_row_tiles(const Node *linear, int rows, int tile_rows) {
    int members = max_of(node_members(linear), 1);
    return node_chooser(linear) ? members + 1 + rows * node_choices(linear) / tile_rows
                                : members * divide_up(rows, tile_rows);
}

static int input_width(const Kernel *kernel) {
    return kernel->preparation ? kernel->anchor->weight->layout.columns : kernel->anchor->weight->columns;
}

static Address input_address(const KernelWriter *writer) {
    const Kernel *kernel = writer->kernel;
    return kernel->preparation ? kernel->preparation->workspace
                               : placement_of(writer->program, node_input(kernel->anchor, 0))->buffer;
}

static Address matrix_address(const KernelWriter *writer) {
    return (Address){REGION_MATRICES, writer->packing->matrix_of[writer->kernel->anchor->id]->plan.device_offset};
}

// Describes the matrix and the input as tensors, as far as tensor copies fetch them. Returns their maps' address.
static const char *write_maps(KernelWriter *writer, GemmTile tile) {
    const Node *linear = writer->kernel->anchor;
    if (!tile.warpgroup_stages || (is_quantized(linear) && gathers(writer))) return "nullptr";
    Address maps = {REGION_MAPS, (uint64_t)writer->maps->count * TENSOR_MAP_BYTES};
    if (!is_quantized(linear))
        PUSH(writer->program->graph->arena, *writer->maps,
             {matrix_address(writer), max_of(node_members(linear), 1) * matmul_panels(linear),
              linear->weight->layout.columns, tile.panels, PANEL_PAIRS});
    if (!gathers(writer))
        PUSH(writer->program->graph->arena, *writer->maps,
             {input_address(writer), stage_max_rows(writer->program, linear) / PANEL_ROWS, input_width(writer->kernel),
              tile.rows / PANEL_ROWS, PANEL_ROWS});
    return FORMAT("a.%s", writer_argument(writer, "const TensorMap", "maps", maps));
}

// Each of these returns the initializer of the template's TileOperands.

// cuBLAS leaves the sums in the workspace, and the kernel is only their epilogue.
static const char *use_cublas(KernelWriter *writer, KernelSpec *spec) {
    const Weight *weight = writer->kernel->anchor->weight;
    int packed_rows = matmul_panels(writer->kernel->anchor) * PANEL_ROWS;
    Address results = writer->kernel->workspace;
    spec->entry = "Gemm<@>::run_after_library";
    spec->call = NEW(writer->arena, LibraryCall, {packed_rows, weight->columns, weight->layout.columns},
                     {input_address(writer), matrix_address(writer), results});
    spec->workspace_row_bytes = sizeof(float) * packed_rows;
    define_int(spec, "input_row_bytes", sizeof(float) * packed_rows);
    return FORMAT("{a.%s}", writer_argument(writer, "float", "workspace", results));
}

static const char *use_own_pipeline(KernelWriter *writer, KernelSpec *spec, GemmTile tile) {
    const Kernel *kernel = writer->kernel;
    if (tile.warpgroup_stages) {
        spec->launch.warpgroup_threads = spec->launch.threads + 128;
        spec->launch.warpgroup_shared_bytes =
            tile.panels * RESULT_BYTES + tile.warpgroup_stages * tile.warpgroup_stage_bytes + 1024; // to align them
        define_int(spec, "resident_blocks", tile.blocks);
        define_int(spec, "gathers", gathers(writer));
    }
    define_int(spec, "tile_columns", tile.columns);
    define_int(spec, "stages", tile.stages);
    define_int(spec, "warpgroup_stages", tile.warpgroup_stages);
    define_int(spec, "input_width", input_width(kernel));
    define_int(spec, "input_row_bytes", input_row_bytes(kernel));
    const char *input = writer_argument(writer, "const char", "operands", input_address(writer));
    const char *matrix = writer_matrix(writer, kernel->anchor), *sorted = "nullptr";
    if (kernel->sorting)
        sorted = FORMAT("a.%s", writer_argument(writer, "const char", "sorted", kernel->sorting->workspace));
    return FORMAT("{a.%s, a.%s, %s, %s}", input, matrix, sorted, write_maps(writer, tile));
}

void lower_gemm(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    GemmTile tile = choose_tile(writer, linear);
    int across = divide_up(matmul_panels(linear), tile.panels);
    int rows = matmul_is_small(linear) ? MAX_STEP_ROWS : writer->program->entry.max_rows;
    bool leaves_room = is_for_batches(writer) && !is_quantized(linear) && !node_members(linear); // for the next
    use_template(spec, "gemm.cuh", "Gemm<@>::run", NULL);
    spec->launch = (CudaKernelPlan){.threads = tile.panels * 32,
                                    across * tile.splits * most_row_tiles(linear, rows, tile.rows),
                                    1,
                                    {.constant = 1, .divisor = 1},
                                    tile.panels * RESULT_BYTES + tile.stages * tile.stage_bytes,
                                    .blocks_per_multiprocessor = leaves_room ? 1 : tile.blocks};
    if (is_for_batches(writer))
        spec->launch.blocks_per_multiprocessor =
            tuning_choose(gemm_tunable(writer), KNOB_BLOCKS, spec->launch.blocks_per_multiprocessor);
    spec->resident_blocks = tile.blocks;
    if (tile.splits > 1) {
        spec->workspace_bytes = sizeof(float) * tile.split_tasks * tile.rows * tile.panels * PANEL_ROWS;
        spec->counters = tile.split_tasks / 2 * tile.panels;
    }
    bool is_shared = !writer->kernel->preparation && !ATTRIBUTES(Linear, linear)->input_stride; // by a token's choices
    define_int(spec, "for_batches", is_for_batches(writer));
    define_int(spec, "panels", matmul_panels(linear));
    define_int(spec, "tile_rows", tile.rows);
    define_int(spec, "tile_panels", tile.panels);
    define_int(spec, "splits", tile.splits);
    define_int(spec, "split_tasks", tile.split_tasks);
    define_int(spec, "input_sharers", is_shared ? node_choices(linear) : 1);
    const char *row_count = writer_row_count(writer);
    spec->arguments = FORMAT("a.%s, %s", row_count,
                             goes_to_cublas(writer) ? use_cublas(writer, spec) : use_own_pipeline(writer, spec, tile));
}

void lower_sorting(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    enum { THREADS = 512, INTS_OF_A_TILE = 3 };
    int tile_rows = usual_tile_rows(writer, linear), rows = writer->program->entry.max_rows;
    use_template(spec, "sort.cuh", "sort_choices<@>", NULL);
    spec->launch = (CudaKernelPlan){
        .threads = THREADS, 1, 1, {.constant = 1, .divisor = 1}, sizeof(int) * (node_members(linear) + 1)};
    int table_bytes = sizeof(int) * (1 + INTS_OF_A_TILE * most_row_tiles(linear, MAX_STEP_ROWS, tile_rows));
    spec->workspace_bytes = table_bytes + sizeof(int) * rows * node_choices(linear);
    define_int(spec, "tile_rows", tile_rows);
    define_int(spec, "table_bytes", table_bytes);
    const char *row_count = writer_row_count(writer);
    spec->arguments =
        FORMAT("a.%s, a.%s", row_count, writer_argument(writer, "char", "sorted", writer->kernel->workspace));
}
