// The sizes here are reasoned from an H100's data sheet, not measured: 132 multiprocessors, each of which needs some
// 32 KiB of loads under way to reach the memory's bandwidth. Every tile fits the 99 KiB of the smallest target.
#include "compiler/emit/cuda_tiling.h"

#include "compiler/emit/kernel_writer.h"
#include "runtime/base/numbers.h"
#include "templates/layout.h"
#include "templates/step.h"

enum { MULTIPROCESSORS = 132, OPERAND_BYTES = 2, TILE_PADDING = 8 };

#define CONSTANT(name, value) PUSH(arena, tiling.constants, {name, (int)(value)})

static int tile_bytes(int rows, int columns) {
    return rows * (columns + TILE_PADDING) * OPERAND_BYTES;
}

// One block for each `size` items of each span, at `per_row` items a row.
static GridRule pieces_of_spans(int per_row, int size) {
    return (GridRule){.per_row = per_row, .per_span = size - 1, .divisor = size};
}

static Tiling tile_rows(Arena *arena, const Kernel *kernel) {
    int indices = kernel_indices(kernel);
    int part = kernel_normalizes(kernel) ? indices / kernel->anchor->with.groups : min_of(indices, 1024);
    Tiling tiling = {"rows<$_Shape>", .launch = {.threads = min_of(256, round_up(part, 32)),
                                                 divide_up(indices, part),
                                                 1,
                                                 {.per_row = 1, .divisor = 1}}};
    CONSTANT("indices", indices);
    CONSTANT("part", part);
    return tiling;
}

// One row's share of a unit of staged input.
static int input_unit_bytes(const Weight *weight) {
    return weight->rounding == ROUND_PLAINLY ? COLUMN_UNIT * OPERAND_BYTES : ROUNDED_UNIT_BYTES;
}

// A unit of a panel of codes in shared memory, with the headers that it may bring.
static int code_unit_bytes(Layout layout) {
    return 2 * chunk_bytes(layout) + (layout.group % COLUMN_UNIT ? 2 : 1) * header_bytes(layout);
}

// Aims at two blocks on each multiprocessor, all with the same work, and each warp with 4 KiB of loads under way. K is
// split when the panels are too few for that, as long as each warp keeps a unit, and when a slice of eight input rows
// would outgrow shared memory.
static Tiling tile_stream_product(Arena *arena, const Kernel *kernel) {
    enum { THREADS = 256, WARPS = THREADS / 32, BLOCKS = 2 * MULTIPROCESSORS, WARP_BYTES = 4096 };
    const Weight *weight = kernel->anchor->with.weight;
    bool quantized = format_is_quantized(weight->layout.format);
    int units = weight->layout.columns / COLUMN_UNIT, panels = product_pairs(kernel->anchor->product) / PANEL_PAIRS;
    int choices = node_choices(kernel->anchor), all_panels = choices * panels; // that one token reads
    bool grouped = node_members(kernel->anchor);
    int wanted = max_of(min_of(BLOCKS / all_panels, units / WARPS), divide_up(units, quantized ? 32 : 64));
    int slice_units = divide_up(units, wanted);
    if (quantized && wanted > 1) slice_units = round_up(slice_units, 2 * WARPS); // a warp then has whole groups of 128
    int splits = divide_up(units, slice_units),
        panels_per_block = min_of(panels, divide_up((int64_t)all_panels * splits, BLOCKS));
    int stages = WARP_BYTES / (2 * chunk_bytes(weight->layout)), row_bytes = slice_units * input_unit_bytes(weight);
    Tiling tiling = {
        grouped ? "StreamProduct<$_Shape>::run_grouped" : "StreamProduct<$_Shape>::run",
        .launch = {.threads = THREADS,
                   divide_up(panels, panels_per_block),
                   splits,
                   {.per_row = grouped ? choices : 0, .constant = !grouped, .divisor = 1},
                   quantized ? WARPS * stages * code_unit_bytes(weight->layout) : 0,
                   .shared_bytes_per_row = row_bytes | (quantized ? 16 : 64)}}; // the rows' banks then differ
    tiling.resident_blocks = 3; // one more than it needs, so that the next kernel can start fetching
    if (splits > 1) {
        tiling.counters = grouped ? STREAM_ROWS * all_panels : panels;
        tiling.workspace_bytes = sizeof(float) * tiling.counters * splits * THREADS;
    }
    if (kernel->sequel) tiling.counters += STREAM_ROWS * panels;
    CONSTANT("panels", panels);
    CONSTANT("splits", splits);
    CONSTANT("slice_units", slice_units);
    CONSTANT("panels_per_block", panels_per_block);
    CONSTANT("ordered", kernel_contains(kernel, OP_CONVOLVE));
    if (quantized) CONSTANT("stages", stages);
    return tiling;
}

static int prepared_row_bytes(const Weight *weight) {
    return weight->layout.columns / COLUMN_UNIT * input_unit_bytes(weight);
}

static Tiling tile_preparation(const Program *program, const Kernel *kernel) {
    return (Tiling){"Staging<$_Shape>::run",
                    .launch = {.threads = 256, node_choices(kernel->anchor), 1, {.per_row = 1, .divisor = 1}},
                    .workspace_bytes =
                        (uint64_t)kernel_max_rows(program, kernel) * prepared_row_bytes(kernel->anchor->with.weight)};
}

// A decoding step has few blocks of ranks, so it cuts K finely.
static Tiling tile_shrink(const Program *program, const Kernel *kernel, bool few_rows) {
    enum { THREADS = 256, ROWS = 8 };
    Arena *arena = program->graph->arena;
    int units = divide_up(kernel->anchor->with.weight->columns, COLUMN_UNIT),
        width = product_shrunk_width(kernel->anchor->product);
    int slice_units = min_of(units, few_rows ? 16 : 64), splits = divide_up(units, slice_units);
    Tiling tiling = {"Shrink<$_Shape>::run",
                     .launch = {.threads = THREADS,
                                min_of(width / RANK_UNIT, divide_up(2 * MULTIPROCESSORS, splits)),
                                splits,
                                {.per_row = 1, .constant = ROWS - 1, .divisor = ROWS},
                                ROWS * (slice_units * COLUMN_UNIT * OPERAND_BYTES + 64)},
                     .workspace_bytes = sizeof(float) * splits * kernel_max_rows(program, kernel) * width};
    if (node_members(kernel->anchor))
        tiling.launch.grid_x = node_choices(kernel->anchor),
        tiling.launch.grid_y = (GridRule){.per_row = 1, .divisor = 1};
    CONSTANT("slice_units", slice_units);
    return tiling;
}

typedef struct ProductTile {
    int rows, panels, columns, threads, stage_bytes;
} ProductTile;

// For floats, 128 x 128 where a full step has about enough of those to fill the card, else 64 x 64. For codes, 64 rows
// by four panels, so that no two warps decode the same; and so for a member of a grouped product, which has few rows.
static ProductTile choose_tile(const Weight *weight, int panels) {
    if (format_is_quantized(weight->layout.format)) {
        int input_bytes =
            weight->rounding == ROUND_PLAINLY ? tile_bytes(64, COLUMN_UNIT) : 64 * input_unit_bytes(weight);
        return (ProductTile){64, 4, COLUMN_UNIT, 128, input_bytes + 4 * code_unit_bytes(weight->layout)};
    }
    if (weight->members.count)
        return (ProductTile){64, 4, 32, 128, tile_bytes(64, 32) + tile_bytes(4 * PANEL_ROWS, 32)};
    int side = panels / 4 * (STEP_ROWS / 128) >= MULTIPROCESSORS * 3 / 4 ? 128 : 64;
    return (ProductTile){side, side / PANEL_ROWS, 32, 2 * side, 2 * tile_bytes(side, 32)};
}

// A routed member has blocks for twice its fair share of the rows, and there is one more for the rows without a member.
static void spread_over_members(Tiling *tiling, const Kernel *kernel, int tile_rows) {
    int members = node_members(kernel->anchor), routed = node_chooser(kernel->anchor) != NULL;
    int share = routed ? min_of(2 * node_choices(kernel->anchor), members) : members;
    tiling->entry = "TileProduct<$_Shape>::run_grouped";
    tiling->launch.grid_y =
        (GridRule){.per_row = share, .constant = members * tile_rows - 1, .divisor = members * tile_rows};
    tiling->launch.grid_z = members + routed;
    tiling->launch.z_yields_to_y = false;
    tiling->counters = kernel->sequel ? STEP_ROWS * tiling->launch.grid_x : 0;
}

// A step with few tiles of rows splits K, until there are two blocks for each multiprocessor.
static Tiling tile_large_product(const Program *program, const Kernel *kernel) {
    enum { STAGES = 4, MOST_SPLITS = 8, LEAST_SPLIT_COLUMNS = 512 };
    Arena *arena = program->graph->arena;
    const Weight *weight = kernel->anchor->with.weight;
    int panels = product_pairs(kernel->anchor->product) / PANEL_PAIRS;
    ProductTile tile = choose_tile(weight, panels);
    int across = divide_up(panels, tile.panels), results = tile.panels * PANEL_ROWS;
    int splits = max_of(
        1, min_of(min_of(MOST_SPLITS, 2 * MULTIPROCESSORS / across), weight->layout.columns / LEAST_SPLIT_COLUMNS));
    if (weight->members.count) splits = 1;
    Tiling tiling = {"TileProduct<$_Shape>::run",
                     .launch = {.threads = tile.threads,
                                across,
                                splits,
                                {.per_row = 1, .constant = tile.rows - 1, .divisor = tile.rows},
                                max_of(STAGES * tile.stage_bytes, tile.rows * (results + 4) * sizeof(float)),
                                .z_yields_to_y = true}};
    tiling.resident_blocks = 2;
    if (splits > 1) {
        tiling.workspace_bytes = sizeof(float) * across * splits * tile.rows * results;
        tiling.counters = across * (splits / 2);
    }
    if (weight->members.count) spread_over_members(&tiling, kernel, tile.rows);
    int part_stride = kernel->anchor->with.head_dim; // 0 if a token's choices share its input
    CONSTANT("input_width", kernel->preparation ? weight->layout.columns : weight->columns);
    CONSTANT("input_row_bytes",
             kernel->preparation ? prepared_row_bytes(weight) : max_of(part_stride, weight->columns) * OPERAND_BYTES);
    CONSTANT("input_sharers", kernel->preparation || part_stride ? 1 : node_choices(kernel->anchor));
    CONSTANT("panels", panels);
    CONSTANT("splits", splits);
    CONSTANT("tile_rows", tile.rows);
    CONSTANT("tile_panels", tile.panels);
    CONSTANT("tile_columns", tile.columns);
    CONSTANT("stages", STAGES);
    return tiling;
}

static Tiling tile_convolve(Arena *arena, const Node *node) {
    enum { THREADS = 128, PIECE_ROWS = 16 };
    Tiling tiling = {
        "convolve<$_Shape>",
        .launch = {.threads = THREADS, divide_up(node->width, THREADS), 1, pieces_of_spans(1, PIECE_ROWS)}};
    CONSTANT("width", node->width);
    CONSTANT("taps", node->with.taps);
    CONSTANT("piece_rows", PIECE_ROWS);
    return tiling;
}

// For few rows, the context is split until one sequence could fill the card.
static Tiling tile_attend(Arena *arena, const Node *node, bool few_rows) {
    enum { THREADS = 128, MAX_SPLITS = 16 };
    HeadShape shape = node_head_shape(node);
    int queries = few_rows ? 16 : 64, group = shape.heads / shape.groups, padded = round_up(shape.head_dim, 16);
    int splits = few_rows ? min_of(MAX_SPLITS, divide_up(MULTIPROCESSORS, shape.groups)) : 1;
    Tiling tiling = {"Attend<$_Shape>::run", .launch = {.threads = THREADS,
                                                        shape.groups,
                                                        splits,
                                                        pieces_of_spans(group, queries),
                                                        tile_bytes(queries + 2 * PAGE_TOKENS, padded)}};
    int floats_per_block = queries * (padded + 8);
    if (splits > 1) {
        tiling.counters = shape.groups * (STREAM_ROWS * (group + queries - 1) / queries);
        tiling.workspace_bytes = sizeof(float) * tiling.counters * splits * floats_per_block;
    }
    CONSTANT("heads", shape.heads);
    CONSTANT("kv_heads", shape.groups);
    CONSTANT("head_dim", shape.head_dim);
    CONSTANT("queries", queries);
    CONSTANT("splits", splits);
    CONSTANT("workspace_floats_per_block", floats_per_block);
    return tiling;
}

static Tiling tile_scan(Arena *arena, const Node *node, bool few_rows) {
    enum { THREADS = 128, CHUNK = 64 };
    HeadShape shape = node_head_shape(node);
    int head_dim = round_up(shape.head_dim, SCAN_STATE_UNIT), state = round_up(shape.state, SCAN_STATE_UNIT);
    Tiling tiling = {few_rows ? "scan_steps<$_Shape>" : "ScanChunks<$_Shape>::run",
                     .launch = {.threads = THREADS,
                                shape.heads,
                                divide_up(head_dim, few_rows ? THREADS / 4 : CHUNK),
                                {.per_span = 1, .divisor = 1}}};
    if (!few_rows)
        tiling.launch.shared_bytes = 2 * (tile_bytes(CHUNK, state) + tile_bytes(CHUNK, CHUNK) + CHUNK * sizeof(float));
    CONSTANT("heads", shape.heads);
    CONSTANT("head_dim", shape.head_dim);
    CONSTANT("state", shape.state);
    CONSTANT("groups", shape.groups);
    CONSTANT("padded_head_dim", head_dim);
    CONSTANT("padded_state", state);
    return tiling;
}

static Tiling tile_whole_rows(Arena *arena, const Kernel *kernel) {
    Tiling tiling = {
        "whole_rows<$_Shape>",
        .launch = {.threads = 32, 1, 1, {.per_row = 1, .divisor = 1}, kernel_room(kernel) * sizeof(float)}};
    CONSTANT("width", kernel->anchor->width);
    CONSTANT("input_width", node_input(kernel->anchor, 0)->width);
    return tiling;
}

static Tiling tile_pool(Arena *arena, const Node *node) {
    enum { THREADS = 32 }; // the columns are few, and the tokens go by one at a time
    Tiling tiling = {"pool<$_Shape>",
                     .launch = {.threads = THREADS, divide_up(node->width, THREADS), 1, {.per_span = 1, .divisor = 1}}};
    CONSTANT("width", node->width);
    CONSTANT("every", node->with.every);
    CONSTANT("overlapping", node->with.overlapping);
    return tiling;
}

// For few rows, the entries are split until one token could fill the card. The last block merges all splits by itself.
static Tiling tile_latent(Arena *arena, const Node *node, bool few_rows) {
    enum { THREADS = 128, HEADS = 16, ENTRIES = 32, MAX_SPLITS = 16 };
    const Node *entries = node_input(node, 4);
    int heads = node->with.groups, blocks = divide_up(heads, HEADS), value_width = node->width / heads;
    int splits = few_rows ? min_of(MAX_SPLITS, divide_up(MULTIPROCESSORS, blocks)) : 1;
    int floats_per_block = (8 * divide_up(value_width, 64) + 4) * THREADS;
    Tiling tiling = {"Latent<$_Shape>::run", .launch = {.threads = THREADS,
                                                        blocks,
                                                        splits,
                                                        {.per_row = 1, .divisor = 1},
                                                        tile_bytes(HEADS + 2 * ENTRIES, round_up(entries->width, 16)) +
                                                            2 * HEADS * (ENTRIES + 8) * sizeof(float)}};
    if (splits > 1) {
        tiling.counters = STREAM_ROWS * blocks;
        tiling.workspace_bytes = sizeof(float) * tiling.counters * splits * floats_per_block;
    }
    CONSTANT("heads", heads);
    CONSTANT("width", entries->width);
    CONSTANT("value_width", value_width);
    CONSTANT("tail_stride", node_optional_width(node, 1) / heads);
    CONSTANT("has_sinks", node_optional_width(node, 2) > 0);
    CONSTANT("top", node_optional_width(node, 3));
    CONSTANT("window", entries->with.window);
    CONSTANT("splits", splits);
    CONSTANT("workspace_floats_per_block", floats_per_block);
    return tiling;
}

static Tiling tile_index(const Program *program, const Node *node, bool few_rows) {
    enum { THREADS = 128, ENTRIES = 64 };
    Arena *arena = program->graph->arena;
    int heads = node_input(node, 1)->width, width = node_input(node, 2)->width;
    int most = program_most_entries(program, node_input(node, 2)),
        splits = few_rows ? min_of(MULTIPROCESSORS, divide_up(most, ENTRIES)) : 1;
    Tiling tiling = {"Index<$_Shape>::run",
                     .launch = {.threads = THREADS,
                                1,
                                splits,
                                {.per_row = 1, .divisor = 1},
                                tile_bytes(round_up(heads, 16) + ENTRIES, round_up(width, 16))},
                     .workspace_bytes = sizeof(float) * program->traits.max_rows * most,
                     .counters = program->traits.max_rows};
    CONSTANT("heads", heads);
    CONSTANT("width", width);
    CONSTANT("top", node->width);
    CONSTANT("most_entries", most);
    CONSTANT("splits", splits);
    return tiling;
}

Tiling cuda_tiling(const Program *program, const Kernel *kernel) {
    Arena *arena = program->graph->arena;
    bool few_rows = program->traits.max_rows <= STREAM_ROWS;
    switch (kernel->kind) {
    case KERNEL_PRODUCT: return few_rows ? tile_stream_product(arena, kernel) : tile_large_product(program, kernel);
    case KERNEL_PREPARE: return tile_preparation(program, kernel);
    case KERNEL_SHRINK: return tile_shrink(program, kernel, few_rows);
    case KERNEL_CONVOLVE: return tile_convolve(arena, kernel->anchor);
    case KERNEL_ATTEND: return tile_attend(arena, kernel->anchor, few_rows);
    case KERNEL_SCAN: return tile_scan(arena, kernel->anchor, few_rows);
    case KERNEL_WHOLE_ROWS: return tile_whole_rows(arena, kernel);
    case KERNEL_POOL: return tile_pool(arena, kernel->anchor);
    case KERNEL_LATENT: return tile_latent(arena, kernel->anchor, few_rows);
    case KERNEL_INDEX: return tile_index(program, kernel->anchor, few_rows);
    default: return tile_rows(arena, kernel);
    }
}
