#include "compiler/ops/attend_tiles.h"

#include "compiler/ops/definition.h"

void lower_attend_tiles(KernelWriter *writer, KernelSpec *spec, int kv_heads, int group, int head_dim) {
    int slices = divide_up(head_dim, MAX_HEAD_DIM), queries = 64 / slices;
    (void)writer;
    use_template(spec, "attend_tiles.cuh", "AttendTiles<@>::run", NULL);
    spec->launch = (CudaKernelPlan){.threads = 128,
                                    kv_heads,
                                    1,
                                    for_pieces_of_spans(group, queries),
                                    tile_bytes(queries + 2 * PAGE_TOKENS / slices, round_up(head_dim, 16 * slices))};
    define_int(spec, "queries", queries);
    define_int(spec, "slices", slices);
}
