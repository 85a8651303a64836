#include "compiler/ops/attend_tiles.h"

#include "compiler/ops/definition.h"

enum { WARPS = 4, CONSUMER_WARPS = 8, RESULT_TILE_BYTES = 16 * 40 * sizeof(float) };

// What a task's warps leave for a merge: four floats a lane for each eight columns, and four more.
static int partial_floats(int warps, int columns) {
    return warps * 32 * 4 * (columns / 8 + 1);
}

// Returns the floats of a partial. Up to 128 columns, queries fit the registers and two blocks fit any multiprocessor.
static int add_warps(KernelSpec *spec, int head_dim) {
    int slices = divide_up(head_dim, MAX_HEAD_DIM), dim = round_up(head_dim, 16 * slices);
    bool keeps_queries = dim <= 128;
    int tokens = keeps_queries ? PAGE_TOKENS : PAGE_TOKENS / 2, queries = keeps_queries ? 0 : 16 * WARPS / slices;
    spec->launch.threads = 32 * WARPS;
    spec->launch.shared_bytes = max_of(tile_bytes(queries + 2 * tokens, dim), WARPS * RESULT_TILE_BYTES);
    spec->launch.blocks_per_multiprocessor = 2;
    define_int(spec, "slices", slices);
    define_int(spec, "tokens", tokens);
    define_int(spec, "keeps_queries", keeps_queries);
    return partial_floats(WARPS, dim / slices);
}

// The same for sm_90a, or 0 if the head is not whole pieces of 16 bytes, or is too small or large for its tiles. The
// producer of an FP8 cache needs registers that a large head's sums would take.
static int add_warpgroups(KernelSpec *spec, const Target *target, int head_dim) {
    enum { MOST_STAGES = 6, SPARE_BYTES = 2048 }; // for alignment, barriers and tasks
    bool suits = head_dim % 8 == 0 && head_dim >= 64 && head_dim <= (target->cached_bytes == 1 ? 128 : 256);
    int dim = round_up(head_dim, 64), tokens = dim <= 128 ? 2 * PAGE_TOKENS : PAGE_TOKENS,
        stage_bytes = tokens * dim * 2;
    int other_bytes = CONSUMER_WARPS * (16 * dim * 2 + RESULT_TILE_BYTES) + SPARE_BYTES;
    int stages = suits ? min_of(MOST_STAGES, (target->warpgroup_shared_bytes - other_bytes) / stage_bytes) : 0;
    define_int(spec, "warpgroup_stages", stages);
    if (!suits) return 0;
    define_int(spec, "warpgroup_tokens", tokens);
    spec->launch.warpgroup_threads = 32 * (WARPS + CONSUMER_WARPS);
    spec->launch.warpgroup_shared_bytes = other_bytes + stages * stage_bytes;
    spec->launch.warpgroup_blocks = 1;
    return partial_floats(CONSUMER_WARPS, dim);
}

void lower_attend_tiles(KernelWriter *writer, KernelSpec *spec, int head_dim, int window) {
    enum { LEAST_SPLIT_KEYS = 512, MOST_BLOCKS = 1024 };
    const Program *program = writer->program;
    int most_keys = window ? min_of(window, program->options.context) : program->options.context;
    int partials = most_keys < 2 * LEAST_SPLIT_KEYS ? 0 : 2 * program->target.multiprocessors;
    use_template(spec, "attend_tiles.cuh", "attend_tiles<@>", NULL);
    spec->launch = (CudaKernelPlan){.grid_x = MOST_BLOCKS, .grid_z = 1, .grid_y = {.constant = 1, .divisor = 1}};
    int floats = add_warps(spec, head_dim);
    floats = max_of(floats, add_warpgroups(spec, &program->target, head_dim));
    spec->takes_counters = true;
    spec->counters = partials * CONSUMER_WARPS;
    spec->workspace_bytes = sizeof(float) * partials * floats;
    define_int(spec, "least_split_keys", LEAST_SPLIT_KEYS);
    define_int(spec, "most_partials", partials);
    define_int(spec, "partial_floats", floats);
}
