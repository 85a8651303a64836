// Tensor copies from global to shared memory, the mbarriers that count them, and their fences.
#include "tests/sim/ops/ops.h"
#include "tests/sim/tensor_map.h"

enum { BOX_ALIGNMENT = 128, MOST_ROW_BYTES = 256 * sizeof(f32) };

// In these ops, operand `output_count` is an mbarrier's address.
static u32 barrier_of(const Warp *warp, const Op *op, int lane) {
    return operand_of(warp, op, op->output_count)->u32[lane] + op->offset_bytes;
}

static void init_barrier(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) mbarrier_init(warp, lane, barrier_of(warp, op, lane), operand_of(warp, op, 1)->u32[lane]);
}

static void invalidate_barrier(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) mbarrier_invalidate(warp, lane, barrier_of(warp, op, lane));
}

static void arrive_expecting(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes)
    mbarrier_arrive(warp, lane, barrier_of(warp, op, lane), 1, operand_of(warp, op, 1)->u32[lane]);
}

static void test_barrier(Warp *warp, const Op *op, Mask lanes) {
    Mask ended = 0;
    EACH_LANE(lane, lanes) {
        if (mbarrier_test(warp, lane, barrier_of(warp, op, lane), operand_of(warp, op, 2)->u32[lane] % 2))
            ended |= lane_bits[lane];
    }
    write_predicate(operand_of(warp, op, 0), ended, lanes);
    if (ended != lanes) warp_poll(warp, op, lanes);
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
        global_load_boxed(warp, lane, address + begin * size, (end - begin) * size, bytes + (begin - corner[0]) * size);
}

// Returns the box's bytes.
static u32 copy_box(Warp *warp, int lane, const TensorMap *map, const s64 *corner, u32 target) {
    u32 row_pieces = map->box[0] * map->element_bytes / MAX_ACCESS_BYTES, pieces = row_pieces;
    for (u32 i = 1; i < map->rank; i++) pieces *= map->box[i];
    u8 row[MOST_ROW_BYTES];
    Request request = {.bytes = MAX_ACCESS_BYTES};
    for (u32 piece = 0; piece < pieces; piece++) {
        u32 slot = piece % LANES;
        if (piece % row_pieces == 0) read_row(warp, lane, map, corner, piece / row_pieces, row);
        memcpy(request.data + slot * MAX_ACCESS_BYTES, row + piece % row_pieces * MAX_ACCESS_BYTES, MAX_ACCESS_BYTES);
        request.addresses[slot] = swizzled(target + piece * MAX_ACCESS_BYTES, map->swizzle_bytes);
        if (slot + 1 < LANES && piece + 1 < pieces) continue;
        request.lanes = ALL_LANES >> (LANES - 1 - slot);
        shared_begin_tensor_copy(warp, &request);
    }
    return pieces * MAX_ACCESS_BYTES;
}

// Operands: the mbarrier, the target, the map, and the corner's coordinates.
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
        Extent extent = {target, target + copy_box(warp, lane, &map, corner, target)};
        mbarrier_count_copy(warp, lane, barrier_of(warp, op, lane), extent);
        warp->block->counters->tensor_copies++;
    }
}

LOCAL_LANEWISE(add_32, u32, u32, a + b)

static Value take_whole_address(Decoder *decoder, Space space) {
    Address address = take_address(decoder, space);
    Type type = space == SHARED ? U32 : U64;
    if (!address.offset_bytes) return address.base;
    return COMPUTE(decoder, space == SHARED ? add_32 : add_64, type, address.base,
                   constant(decoder, type, address.offset_bytes));
}

static void decode_copy(Decoder *decoder) {
    int rank = 1 + TAKE_ONE_OF(decoder, "1d", "2d", "3d", "4d", "5d");
    take(decoder, "tile");
    if (!rank || TAKE_ONE_OF(decoder, "shared::cluster.global", "shared::cta.global") < 0 ||
        !take(decoder, "mbarrier::complete_tx::bytes"))
        refuse_form(decoder);
    Value operands[3 + MAX_TENSOR_RANK];
    operands[1] = take_whole_address(decoder, SHARED);
    const Operand *coordinate = decoder->operands ? decoder->operands->items : NULL;
    operands[2] = take_whole_address(decoder, GENERIC);
    int found = 0;
    for (; coordinate && found < rank; coordinate = coordinate->next)
        operands[3 + found++] = input_of(decoder, coordinate, S32);
    if (coordinate || found < rank) refuse(decoder, "expected %d coordinates", rank);
    operands[0] = take_whole_address(decoder, SHARED);
    emit(decoder, copy_tensor, 0, 3 + rank, operands);
}

static bool is_discarded(const Operand *operand) {
    return operand->kind == OPERAND_NAME && strcmp(operand->name, "_") == 0;
}

static void decode_mbarrier(Decoder *decoder) {
    if (take_space(decoder) != SHARED) refuse_form(decoder);
    int action = TAKE_ONE_OF(decoder, "init", "inval", "arrive.expect_tx", "try_wait.parity");
    static Handler *const handlers[] = {init_barrier, invalidate_barrier, arrive_expecting, test_barrier};
    if (action < 0) refuse_form(decoder);
    Handler *handler = handlers[action];
    Value operands[3];
    int count = 0;
    if (handler == arrive_expecting && !is_discarded(take_operand(decoder))) refuse_form(decoder);
    if (handler == test_barrier) operands[count++] = take_output(decoder, PRED);
    Address address = take_address(decoder, SHARED);
    operands[count++] = address.base;
    if (handler != invalidate_barrier) operands[count++] = take_input(decoder, U32);
    emit(decoder, handler, handler == test_barrier, count, operands)->offset_bytes = address.offset_bytes;
}

static void decode_map_fence(Decoder *decoder) {
    if (TAKE_ONE_OF(decoder, "sys", "gpu") < 0) refuse_form(decoder);
    Address address = take_address(decoder, GENERIC);
    if (take_operand(decoder)->number != TENSOR_MAP_BYTES) refuse_form(decoder);
    EMIT(decoder, acquire_map, 0, address.base)->offset_bytes = address.offset_bytes;
}

bool decode_tensor_copy(Decoder *decoder) {
    if (take_opcode(decoder, "cp.async.bulk.tensor")) decode_copy(decoder);
    else if (take_opcode(decoder, "mbarrier")) decode_mbarrier(decoder);
    else if (take_opcode(decoder, "fence.proxy.tensormap::generic.acquire")) decode_map_fence(decoder);
    else if (take_opcode(decoder, "fence.proxy.async")) TAKE_ONE_OF(decoder, "shared::cta", "global");
    else if (!take_opcode(decoder, "fence.mbarrier_init.release.cluster")) return false;
    require_arch(decoder, 90);
    return true;
}
