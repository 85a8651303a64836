#include "compiler/ops/streaming_attention.h"

#include "runtime/base/numbers.h"

enum {
    THREADS = 128,
    QUERIES = 16,
    SCORE_BYTES = 4096,
    TASK_BYTES = 48,
    LEAST_LISTED_TILES = 32, // that a block looks up at once; its ring runs empty in between
    MAX_LISTED_TILES = 96,
    MAX_SLOTS = 5,                // four tiles of 16 KiB in flight keep a multiprocessor's share of the memory busy
    SMALL_BLOCK_BYTES = 56 << 10, // two of these leave room for the next kernel's weights
    MAX_SHARED_ITEMS = 256,
    MAX_WORKSPACE_BYTES = 64 << 20,
    MAX_GRID = 1024,
};

int stripes_for(const Target *target, int items) {
    int stripes = 1;
    while (stripes < MAX_STRIPES && 3 * stripes * items < 4 * target->multiprocessors) stripes *= 2;
    return stripes;
}

void lower_streaming_attention(const Target *target, KernelSpec *spec, StreamingShape shape) {
    int dim = round_up(shape.width, 16), slot_bytes = tile_bytes(shape.tile_keys, dim);
    int other_bytes = tile_bytes(QUERIES, dim) + SCORE_BYTES + 2 * TASK_BYTES;
    int room = target->shared_bytes - other_bytes;
    int slots = min_of(MAX_SLOTS, (room - LEAST_LISTED_TILES * TASK_BYTES) / slot_bytes);
    int listed_tiles = min_of(MAX_LISTED_TILES, (room - slots * slot_bytes) / TASK_BYTES);
    int shared_bytes = other_bytes + slots * slot_bytes + listed_tiles * TASK_BYTES;
    spec->launch = (CudaKernelPlan){.threads = THREADS,
                                    MAX_GRID,
                                    1,
                                    {.constant = 1, .divisor = 1},
                                    shared_bytes,
                                    .blocks_per_multiprocessor =
                                        shape.is_compute_bound || shared_bytes <= SMALL_BLOCK_BYTES ? 2 : 1};

    int partial_bytes = sizeof(float) * (round_up(shape.value_width, 4) + 4);
    int partials = min_of(MAX_SHARED_ITEMS * shape.stripes, MAX_WORKSPACE_BYTES / (QUERIES * partial_bytes));
    spec->counters = partials;
    spec->workspace_bytes = (uint64_t)partials * QUERIES * partial_bytes;
    spec->takes_counters = spec->uses_tensor_cores = true;
    define_int(spec, "tile_keys", shape.tile_keys);
    define_int(spec, "slots", slots);
    define_int(spec, "listed_tiles", listed_tiles);
    define_int(spec, "stripes", shape.stripes);
    define_int(spec, "partials", partials);
    define_int(spec, "partial_bytes", partial_bytes);
}
