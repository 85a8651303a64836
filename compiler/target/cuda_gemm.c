// Cuts a product of many rows into tiles (templates/cuda/gemm.cuh).
#include "compiler/target/cuda_matmul.h"
#include "runtime/base/numbers.h"
#include "templates/step.h"

typedef struct GemmTile {
    int rows, panels, columns;
    int splits; // the most
    int stages, stage_bytes;
    int warpgroup_stages, warpgroup_stage_bytes; // 0 if wgmma cannot serve
} GemmTile;

// Tensor copies cannot gather a member's rows, round them to FP8, or start a row off a multiple of 16 bytes.
static bool suits_warpgroups(const Kernel *kernel) {
    const Weight *weight = kernel->anchor->weight;
    return !weight->members.count && weight->rounding == ROUND_PLAINLY &&
           (kernel->preparation || weight->columns % 8 == 0);
}

// Not the head, whose sums would take as much memory again as its logits.
static bool goes_to_cublas(const Program *program, const Kernel *kernel) {
    const Weight *weight = kernel->anchor->weight;
    return program->options.uses_cublas && !format_is_quantized(weight->layout.format) && !weight->members.count &&
           !kernel->preparation && kernel->anchor->stage == STAGE_BODY;
}

// As many as leave room for a second block, up to four.
static void choose_stages(GemmTile *tile, const Target *target, const Kernel *kernel, Tunable *tunable) {
    const Weight *weight = kernel->anchor->weight;
    bool quantized = format_is_quantized(weight->layout.format);
    int code_bytes = tile->panels * code_unit_bytes(weight->layout), weight_rows = tile->panels * PANEL_ROWS;
    int input_bytes = weight->rounding == ROUND_PLAINLY ? tile_bytes(tile->rows, tile->columns)
                                                        : tile->rows * input_unit_bytes(weight);
    tile->stage_bytes = input_bytes + (quantized ? code_bytes : tile_bytes(weight_rows, tile->columns));
    int box_bytes =
        round_up((tile->rows + !quantized * weight_rows) * COLUMN_UNIT * OPERAND_BYTES + quantized * code_bytes, 1024);
    int budget = target->warpgroup_shared_bytes / (tile->panels > 4 ? 1 : 2) - 1024;
    int wanted = tuning_choose(tunable, KNOB_STAGES, suits_warpgroups(kernel) ? min_of(4, budget / box_bytes) : 4);
    tile->stages = min_of(tunable->settings[KNOB_STAGES] ? wanted : 4, target->shared_bytes / tile->stage_bytes);
    if (!suits_warpgroups(kernel)) return;
    tile->warpgroup_stage_bytes = box_bytes;
    tile->warpgroup_stages = min_of(wanted, (target->warpgroup_shared_bytes - 1024) / box_bytes);
}

// Four panels by 128 rows where a full step has about enough of those to fill the card, else by 64. Codes always get
// 64, since they need two sets of sums, and so does a member, which has few rows. A step with few tiles of rows splits
// K, until there are two blocks for each multiprocessor.
static GemmTile choose_tile(KernelWriter *writer, int panels) {
    enum { MOST_SPLITS = 8, LEAST_SPLIT_COLUMNS = 512 };
    const Kernel *kernel = writer->kernel;
    const Target *target = &writer->program->target;
    if (goes_to_cublas(writer->program, kernel)) return (GemmTile){64, 4, COLUMN_UNIT, .splits = 1};
    Tunable *tunable = matmul_tunable(writer);
    const Weight *weight = kernel->anchor->weight;
    bool quantized = format_is_quantized(weight->layout.format);
    GemmTile tile = {64, tuning_choose(tunable, KNOB_TILE_PANELS, 4), quantized ? COLUMN_UNIT : 32, .splits = 1};
    int across = divide_up(panels, tile.panels);
    if (!quantized && !weight->members.count)
        tile.rows =
            tuning_choose(tunable, KNOB_TILE_ROWS, across * (512 / 128) >= target->multiprocessors * 3 / 4 ? 128 : 64);
    int useful = min_of(2 * target->multiprocessors / across, weight->layout.columns / LEAST_SPLIT_COLUMNS);
    if (!weight->members.count)
        tile.splits = tuning_choose(tunable, KNOB_SPLITS, max_of(1, min_of(MOST_SPLITS, useful)));
    choose_stages(&tile, target, kernel, tunable);
    return tile;
}

// A routed member has blocks for twice its fair share of the rows, and there is one more for the rows without a member.
static void spread_over_members(KernelWriter *writer, KernelSpec *spec, int tile_rows) {
    const Kernel *kernel = writer->kernel;
    int members = node_members(kernel->anchor), routed = node_chooser(kernel->anchor) != NULL;
    int share = routed ? min_of(2 * node_choices(kernel->anchor), members) : members;
    spec->entry = "Gemm<@>::run_grouped";
    spec->launch.grid_y =
        (GridRule){.per_row = share, .constant = members * tile_rows - 1, .divisor = members * tile_rows};
    spec->launch.grid_z = members + routed;
    spec->launch.z_yields_to_y = false;
    spec->counters = kernel->rows.count ? stage_max_rows(writer->program, kernel->anchor) * spec->launch.grid_x : 0;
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

// Describes the input and the matrix as tensors. Returns the argument that has their maps.
static const char *use_warpgroups(KernelWriter *writer, KernelSpec *spec, GemmTile tile, int panels) {
    Layout layout = writer->kernel->anchor->weight->layout;
    Address maps = {REGION_MAPS, (uint64_t)writer->maps->count * TENSOR_MAP_BYTES};
    PUSH(writer->arena, *writer->maps,
         {input_address(writer), stage_max_rows(writer->program, writer->kernel->anchor) / PANEL_ROWS,
          input_width(writer->kernel), tile.rows / PANEL_ROWS, PANEL_ROWS});
    if (!format_is_quantized(layout.format))
        PUSH(writer->arena, *writer->maps, {matrix_address(writer), panels, layout.columns, tile.panels, PANEL_PAIRS});
    spec->launch.warpgroup_shared_bytes = tile.warpgroup_stages * tile.warpgroup_stage_bytes + 1024; // to align them
    return writer_argument(writer, "const TensorMap", "maps", maps);
}

// Each of these returns the initializer of the template's TileOperands.

// cuBLAS leaves the sums in the workspace, and the kernel is only their epilogue.
static const char *use_cublas(KernelWriter *writer, KernelSpec *spec, int panels) {
    const Weight *weight = writer->kernel->anchor->weight;
    Address results = writer->kernel->workspace;
    spec->call = NEW(writer->arena, LibraryCall, {panels * PANEL_ROWS, weight->columns, weight->layout.columns},
                     {input_address(writer), matrix_address(writer), results});
    spec->workspace_row_bytes = sizeof(float) * panels * PANEL_ROWS;
    define_int(spec, "input_row_bytes", sizeof(float) * panels * PANEL_ROWS);
    return FORMAT("{a.%s}", writer_argument(writer, "float", "workspace", results));
}

static const char *use_own_pipeline(KernelWriter *writer, KernelSpec *spec, GemmTile tile, int panels) {
    const Node *linear = writer->kernel->anchor;
    bool prepared = writer->kernel->preparation;
    int stride = max_of(ATTRIBUTES(Linear, linear)->input_stride, linear->weight->columns);
    define_int(spec, "input_row_bytes", prepared ? prepared_row_bytes(linear->weight) : stride * OPERAND_BYTES);
    const char *input = writer_argument(writer, "const char", "operands", input_address(writer));
    const char *matrix = writer_matrix(writer, linear);
    if (!tile.warpgroup_stages) return FORMAT("{a.%s, a.%s}", input, matrix);
    return FORMAT("{a.%s, a.%s, a.%s}", input, matrix, use_warpgroups(writer, spec, tile, panels));
}

static void add_operands(KernelWriter *writer, KernelSpec *spec, GemmTile tile, int panels) {
    const Kernel *kernel = writer->kernel;
    bool by_library = goes_to_cublas(writer->program, kernel);
    bool is_shared = !kernel->preparation && !ATTRIBUTES(Linear, kernel->anchor)->input_stride; // by a token's choices
    const char *row_count = writer_row_count(writer);
    spec->arguments =
        FORMAT("a.%s, %s", row_count,
               by_library ? use_cublas(writer, spec, panels) : use_own_pipeline(writer, spec, tile, panels));
    define_int(spec, "by_library", by_library);
    define_int(spec, "input_width", input_width(kernel));
    define_int(spec, "input_sharers", is_shared ? node_choices(kernel->anchor) : 1);
}

void lower_gemm(KernelWriter *writer, const Node *linear, KernelSpec *spec) {
    enum { RESULT_ROWS = 64 };
    int panels = matmul_pairs(linear->matmul) / PANEL_PAIRS;
    GemmTile tile = choose_tile(writer, panels);
    int across = divide_up(panels, tile.panels), results = tile.panels * PANEL_ROWS;
    use_template(spec, "gemm.cuh", "Gemm<@>::run", NULL);
    spec->launch = (CudaKernelPlan){.threads = tile.panels * 32,
                                    across,
                                    tile.splits,
                                    {.per_row = 1, .constant = tile.rows - 1, .divisor = tile.rows},
                                    max_of(tile.stages * tile.stage_bytes, sizeof(float) * RESULT_ROWS * (results + 4)),
                                    .z_yields_to_y = true};
    spec->resident_blocks = tile.panels > 4 ? 1 : 2;
    if (tile.splits > 1) {
        spec->workspace_bytes = sizeof(float) * across * tile.splits * tile.rows * results;
        spec->counters = across * (tile.splits / 2);
    }
    if (node_members(linear)) spread_over_members(writer, spec, tile.rows);
    define_int(spec, "panels", panels);
    define_int(spec, "splits", tile.splits);
    define_int(spec, "tile_rows", tile.rows);
    define_int(spec, "tile_panels", tile.panels);
    define_int(spec, "tile_columns", tile.columns);
    define_int(spec, "stages", tile.stages);
    define_int(spec, "warpgroup_stages", tile.warpgroup_stages);
    add_operands(writer, spec, tile, panels);
}
