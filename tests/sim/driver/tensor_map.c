// Tensor maps, under the rules that cuda.h states for them.
#include "tests/sim/driver/api.h"

#include "tests/sim/card.h"
#include "tests/sim/memory/heap.h"
#include "tests/sim/tensor_map.h"

static u32 element_bytes_of(CUtensorMapDataType type) {
    switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8: return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16: return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32:
    case CU_TENSOR_MAP_DATA_TYPE_INT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32: return 4;
    default: return 0;
    }
}

// NULL if nothing is.
static const char *what_is_wrong(const TensorMap *map) {
    u64 bytes = map->element_bytes, row_bytes = map->box[0] * map->element_bytes;
    for (u32 i = 0; i < map->rank; i++) {
        if (!map->sizes[i] || map->sizes[i] > 1ull << 32) return "a dimension is empty or longer than 2^32";
        if (!map->box[i] || map->box[i] > 256) return "a side of the box is not from 1 to 256";
        if (i && (map->strides[i] % 16 || map->strides[i] >> 40)) return "a stride is no multiple of 16 below 2^40";
        if (i && map->strides[i] < map->strides[i - 1] * map->sizes[i - 1])
            return "a stride is shorter than what it spans";
        bytes += (map->sizes[i] - 1) * map->strides[i];
    }
    if (map->address % 16) return "the tensor does not start at a multiple of 16 bytes";
    if (!heap_find(map->address, bytes)) return "the tensor does not lie within one allocation";
    if (row_bytes % 16) return "a row of the box is no multiple of 16 bytes";
    return map->swizzle_bytes && row_bytes != map->swizzle_bytes ? "a row of the box is not as long as the swizzle"
                                                                 : NULL;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType, cuuint32_t tensorRank,
                                void *globalAddress, const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
                                const cuuint32_t *boxDim, const cuuint32_t *elementStrides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion l2Promotion, CUtensorMapFloatOOBfill oobFill) {
    ENTER(NEEDS_CONTEXT);
    (void)l2Promotion;
    if (settings.card->arch < 90) return fault(CUDA_ERROR_NOT_SUPPORTED, "%s: the card has no tensor copies", __func__);
    if ((u64)tensorMap % TENSOR_MAP_ALIGNMENT || !tensorRank || tensorRank > MAX_TENSOR_RANK)
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: the map is misaligned, or its rank is not from 1 to 5", __func__);
    TensorMap map = {TENSOR_MAP_MARK, tensorRank, element_bytes_of(tensorDataType), swizzle ? 16u << swizzle % 4 : 0,
                     .address = (u64)globalAddress};
    bool is_plain = map.element_bytes && !interleave && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B && !oobFill;
    for (u32 i = 0; i < tensorRank; i++) {
        map.strides[i] = i ? globalStrides[i - 1] : map.element_bytes;
        map.sizes[i] = globalDim[i];
        map.box[i] = min_of(boxDim[i], UINT16_MAX);
        is_plain &= elementStrides[i] == 1;
    }
    if (!is_plain) return fault(CUDA_ERROR_NOT_SUPPORTED, "%s: this kind of map is not simulated", __func__);
    const char *problem = what_is_wrong(&map);
    if (problem) return fault(CUDA_ERROR_INVALID_VALUE, "%s: %s", __func__, problem);
    memcpy(memset(tensorMap, 0, sizeof *tensorMap), &map, sizeof map);
    return CUDA_SUCCESS;
}
