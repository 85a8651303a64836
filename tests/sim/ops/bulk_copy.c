// Bulk and tensor copies from global to shared memory, and the fences and prefetches that go with them.
#include <inttypes.h>

#include "tests/sim/ops/ops.h"
#include "tests/sim/tensor_map.h"

enum { BOX_ALIGNMENT = 128, MOST_ROW_BYTES = 256 * sizeof(f32) };

static void fence_proxies(Warp *warp, const Op *op, Mask lanes) {
    (void)op;
    order_proxies(warp, lanes);
}

static void acquire_map(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) * APPEND(warp->block->acquired_maps) = operand_of(warp, op, 0)->u64[lane] + op->offset_bytes;
}

static TensorMap read_map(Warp *warp, int lane, u64 address) {
    const Block *block = warp->block;
    bool is_visible = !is_device_address(address); // as a parameter is
    for (size_t i = 0; i < block->acquired_maps.count; i++) is_visible |= block->acquired_maps.items[i] == address;
    if (!is_visible)
        warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED,
                   "a tensor map in global memory needs fence.proxy.tensormap first");
    if (address % TENSOR_MAP_ALIGNMENT)
        warp_fault(warp, lane, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: a tensor map");
    Register addresses;
    for (u64 i = 0; i < LANES; i++) addresses.u64[i] = address + i * sizeof(u32);
    Request request;
    request_begin(&request, warp, &addresses, 0, GENERIC, ALL_LANES, sizeof(u32));
    request_load(warp, &request, GENERIC);
    TensorMap map;
    memcpy(&map, request.data, sizeof map);
    if (map.mark != TENSOR_MAP_MARK) warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "no tensor map is there");
    return map;
}

// Row `row` of the box at `corner`. What lies outside the tensor is zero.
static void read_row(Warp *warp, int lane, const TensorMap *map, const s64 *corner, u32 row, u8 *bytes) {
    memset(bytes, 0, map->box[0] * map->element_bytes);
    u64 address = map->address;
    for (u32 i = 1; i < map->rank; row /= map->box[i], i++) {
        u64 index = corner[i] + row % map->box[i];
        if (index >= map->sizes[i]) return;
        address += index * map->strides[i];
    }
    s64 begin = max_of(0, corner[0]), end = min_of(map->sizes[0], corner[0] + map->box[0]), size = map->element_bytes;
    if (begin < end)
        global_load_bulk(warp, lane, address + begin * size, (end - begin) * size, bytes + (begin - corner[0]) * size);
}

// Returns the box's bytes.
static u32 copy_box(Warp *warp, int lane, const TensorMap *map, const s64 *corner, u32 target) {
    u32 row_bytes = map->box[0] * map->element_bytes, rows = 1;
    for (u32 i = 1; i < map->rank; i++) rows *= map->box[i];
    for (u32 row = 0; row < rows; row++, target += row_bytes) {
        u8 bytes[MOST_ROW_BYTES];
        read_row(warp, lane, map, corner, row, bytes);
        shared_begin_bulk_copy(warp, lane, (Extent){target, target + row_bytes}, map->swizzle_bytes, bytes);
    }
    return rows * row_bytes;
}

// In both kinds of copy, operands 0 and 1 are the mbarrier and the target.
static void count_copy(Warp *warp, const Op *op, int lane, u32 bytes) {
    u32 target = operand_of(warp, op, 1)->u32[lane];
    if (settings.counters_path) flight_ask(warp, op, bytes);
    mbarrier_count_copy(warp, lane, operand_of(warp, op, 0)->u32[lane], (Extent){target, target + bytes});
}

// Further operands: the map, and the corner's coordinates.
static void copy_tensor(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) {
        TensorMap map = read_map(warp, lane, operand_of(warp, op, 2)->u64[lane]);
        u32 target = operand_of(warp, op, 1)->u32[lane];
        s64 corner[MAX_TENSOR_RANK] = {0};
        if (map.rank + 3 != op->operand_count)
            warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the tensor map has %u dimensions", map.rank);
        for (u32 i = 0; i < map.rank; i++) corner[i] = operand_of(warp, op, 3 + i)->s32[lane];
        if (target % max_of(BOX_ALIGNMENT, 8 * map.swizzle_bytes) || corner[0] * map.element_bytes % MAX_ACCESS_BYTES)
            warp_fault(warp, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
                       "misaligned: a box from column %d to shared address %u", (int)corner[0], target);
        count_copy(warp, op, lane, copy_box(warp, lane, &map, corner, target));
        warp->block->counters->tensor_copies++;
    }
}

// Further operands: the source, and its size.
static void copy_bytes(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) {
        u32 target = operand_of(warp, op, 1)->u32[lane], bytes = operand_of(warp, op, 3)->u32[lane];
        u64 source = operand_of(warp, op, 2)->u64[lane];
        if ((target | source | bytes) % MAX_ACCESS_BYTES)
            warp_fault(warp, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
                       "misaligned: a bulk copy of %u bytes from 0x%" PRIx64 " to shared address %u", bytes, source,
                       target);
        for (u32 done = 0, part; done < bytes; done += part) {
            u8 row[MOST_ROW_BYTES];
            part = min_of(sizeof row, bytes - done);
            global_load_bulk(warp, lane, source + done, part, row);
            shared_begin_bulk_copy(warp, lane, (Extent){target + done, target + done + part}, 0, row);
        }
        count_copy(warp, op, lane, bytes);
        warp->block->counters->bulk_copies++;
    }
}

// Operands: the address and the size. Unlike prefetch, this one is not promised to ignore a bad address.
static void prefetch_bytes(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) {
        u64 address = operand_of(warp, op, 0)->u64[lane];
        u32 bytes = operand_of(warp, op, 1)->u32[lane];
        if ((address | bytes) % MAX_ACCESS_BYTES)
            warp_fault(warp, lane, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: a prefetch of %u bytes at 0x%" PRIx64,
                       bytes, address);
        if (!heap_find(address, bytes))
            warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "%s", heap_explain(address, bytes).text);
    }
}

LOCAL_LANEWISE(add_32, u32, u32, a + b)

Value take_whole_address(Decoder *decoder, Space space) {
    Address address = take_address(decoder, space);
    Type type = space == SHARED ? U32 : U64;
    if (!address.offset_bytes) return address.base;
    return COMPUTE(decoder, space == SHARED ? add_32 : add_64, type, address.base,
                   constant(decoder, type, address.offset_bytes));
}

static void take_cache_policy(Decoder *decoder) {
    if (take(decoder, "L2::cache_hint")) take_input(decoder, B64);
}

// Takes a map and the coordinates of a box in it, and returns how many operands those are.
static int take_box(Decoder *decoder, Value *operands) {
    int rank = 1 + TAKE_ONE_OF(decoder, "1d", "2d", "3d", "4d", "5d"), found = 0;
    take(decoder, "tile");
    if (!rank) refuse_form(decoder);
    const Operand *coordinate = decoder->operands ? decoder->operands->items : NULL;
    operands[0] = take_whole_address(decoder, GENERIC);
    for (; coordinate && found < rank; coordinate = coordinate->next)
        operands[++found] = input_of(decoder, coordinate, S32);
    if (coordinate || found < rank) refuse(decoder, "expected %d coordinates", rank);
    return 1 + rank;
}

static int take_range(Decoder *decoder, Value *operands) {
    operands[0] = take_whole_address(decoder, GLOBAL);
    operands[1] = take_input(decoder, U32);
    return 2;
}

static void decode_copy(Decoder *decoder) {
    if (TAKE_ONE_OF(decoder, "shared::cluster.global", "shared::cta.global") < 0 ||
        !take(decoder, "mbarrier::complete_tx::bytes"))
        refuse_form(decoder);
    bool is_tensor = take(decoder, "tensor");
    Value operands[3 + MAX_TENSOR_RANK];
    operands[1] = take_whole_address(decoder, SHARED);
    int count = 2 + (is_tensor ? take_box : take_range)(decoder, operands + 2);
    operands[0] = take_whole_address(decoder, SHARED);
    take_cache_policy(decoder);
    emit(decoder, is_tensor ? copy_tensor : copy_bytes, 0, count, operands);
}

static void decode_prefetch(Decoder *decoder) {
    if (!take(decoder, "L2.global")) refuse_form(decoder);
    Value operands[1 + MAX_TENSOR_RANK];
    if (take(decoder, "tensor")) take_box(decoder, operands);
    else emit(decoder, prefetch_bytes, 0, take_range(decoder, operands), operands);
    take_cache_policy(decoder);
}

static void decode_proxy_fence(Decoder *decoder) {
    take(decoder, "shared::cta");
    if (!take(decoder, "global")) emit(decoder, fence_proxies, 0, 0, NULL);
}

static void decode_map_fence(Decoder *decoder) {
    if (TAKE_ONE_OF(decoder, "sys", "gpu") < 0) refuse_form(decoder);
    Address address = take_address(decoder, GENERIC);
    if (take_operand(decoder)->number != TENSOR_MAP_BYTES) refuse_form(decoder);
    EMIT(decoder, acquire_map, 0, address.base)->offset_bytes = address.offset_bytes;
}

bool decode_bulk_copy(Decoder *decoder) {
    if (take_opcode(decoder, "cp.async.bulk.prefetch")) decode_prefetch(decoder);
    else if (take_opcode(decoder, "cp.async.bulk")) decode_copy(decoder);
    else if (take_opcode(decoder, "fence.proxy.tensormap::generic.acquire")) decode_map_fence(decoder);
    else if (take_opcode(decoder, "fence.proxy.async")) decode_proxy_fence(decoder);
    else if (!take_opcode(decoder, "fence.mbarrier_init.release.cluster")) return false;
    require_arch(decoder, 90);
    return true;
}
