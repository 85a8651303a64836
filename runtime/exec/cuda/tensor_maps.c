#include "runtime/exec/cuda/tensor_maps.h"

#include <stdlib.h>

_Static_assert(sizeof(TensorMap) == TENSOR_MAP_BYTES, "the compiler places them");

static bool encode(const Driver *driver, TensorMap *map, TensorMapPlan plan, uintptr_t start, Error *error) {
    const uint64_t sizes[] = {plan.columns, PANEL_ROWS, plan.blocks};
    const uint64_t strides[] = {sizeof(uint16_t) * plan.columns, sizeof(uint16_t) * plan.columns * PANEL_ROWS};
    const uint32_t box[] = {COLUMN_UNIT, plan.box_rows, plan.box_blocks}, steps[] = {1, 1, 1};
    return CUDA(driver, error, TensorMapEncodeTiled, map, TENSOR_OF_16_BITS, COUNT_OF(sizes), (void *)start, sizes,
                strides, box, steps, 0, TENSOR_SWIZZLE_128, TENSOR_FETCH_256, 0);
}

bool tensor_maps_write(const Gpu *gpu, const CudaPlan *plan, const uintptr_t bases[REGION_COUNT], int rows,
                       Stream stream, Error *error) {
    if (!gpu->has_warpgroups || !plan->map_count) return true;
    size_t bytes = plan->map_count * sizeof(TensorMap);
    TensorMap *maps = aligned_alloc(_Alignof(TensorMap), bytes);
    bool ok = maps || FAIL(error, "out of memory");
    for (int i = 0; ok && i < plan->map_count; i++) {
        TensorMapPlan map = plan->maps[i];
        if (map.start.region == REGION_ROWS) map.blocks = min_of(map.blocks, rows / PANEL_ROWS);
        ok = encode(&gpu->driver, &maps[i], map, address_resolve(map.start, bases, rows), error);
    }
    ok = ok && CUDA(&gpu->driver, error, MemcpyHtoDAsync, bases[REGION_MAPS], maps, bytes, stream) &&
         CUDA(&gpu->driver, error, StreamSynchronize, stream);
    free(maps);
    return ok;
}
