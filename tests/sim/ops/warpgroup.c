// wgmma, for 16-bit operands whose rows lie along k in swizzled shared memory. A product reads its operands once when
// it begins, to see that they are there, and runs at the wait: sums that are read early are stale, and operands that
// are overwritten early are a fault.
#include "tests/sim/ops/warpgroup.h"

#include <stdio.h>

#include "tests/sim/ops/ops.h"
#include "tests/sim/tensor_map.h"

enum { TILE_ROWS = 8, TILE_BYTES = 128, WARP_ROWS = 16 };

void warpgroup_begin_warp(Warp *warp) {
    warp->products.pending.count = warp->products.begun = warp->products.groups = 0;
    warp->products.fenced = false;
}

void warpgroup_end_warp(const Warp *warp) {
    const Warp *leader = warp - warp->index % GROUP_WARPS;
    if (warp->products.pending.count)
        warp_fault(warp, 0, CUDA_ERROR_LAUNCH_FAILED, "missing wait: the warp ends with a wgmma in flight");
    if (warp->products.begun != leader->products.begun ||
        (warp->products.begun && leader->index + GROUP_WARPS > warp->block->warp_count))
        warp_fault(warp, 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "divergent warpgroup: a wgmma needs all four of its warps");
}

// Reads `rows`, 8 or 16, of an operand as 8x8 tiles: both of the first eight rows, and then both of the next.
static void read_tiles(Warp *warp, u64 descriptor, u32 first_row, u32 rows, Request *request) {
    static const u32 swizzles[] = {0, 128, 64, 32};
    u32 start = (descriptor & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
    u32 swizzle_bytes = swizzles[descriptor >> 62];
    if (!swizzle_bytes || descriptor >> 49 & 7)
        warp_fault(warp, 0, CUDA_ERROR_NOT_SUPPORTED, "operands with no swizzle, or a base offset, are not simulated");
    if (start % (TILE_ROWS * swizzle_bytes) > swizzle_bytes - 2 * MAX_ACCESS_BYTES)
        warp_fault(warp, 0, CUDA_ERROR_MISALIGNED_ADDRESS,
                   "misaligned: an operand at %u is not in its swizzle's first row", start);
    Register addresses;
    for (u32 lane = 0; lane < LANES; lane++) {
        u32 octet = first_row / TILE_ROWS + lane / 16, half = lane / TILE_ROWS % 2;
        addresses.u32[lane] = swizzled(
            start + octet * stride + lane % TILE_ROWS * swizzle_bytes + half * MAX_ACCESS_BYTES, swizzle_bytes);
    }
    request_begin(request, warp, &addresses, 0, SHARED, ALL_LANES >> (LANES - 2 * rows), MAX_ACCESS_BYTES);
    shared_load_rows(warp, request);
}

static Register *tile_in(Request *request, int index) {
    return (Register *)(request->data + index * TILE_BYTES);
}

static void run_product(Warp *warp, const PendingProduct *product) {
    Request a, b;
    Register *tiles[MAX_OPERANDS];
    if (product->a_in_registers) memcpy(a.data, product->a, sizeof product->a);
    else read_tiles(warp, product->a_descriptor, warp->index % GROUP_WARPS * WARP_ROWS, WARP_ROWS, &a);
    for (int i = 0; i < 4; i++) tiles[4 + i] = tile_in(&a, product->a_in_registers ? i : i % 2 * 2 + i / 2);
    for (u32 octet = 0, octets = product->sum_count / 4; octet < octets; octet++) {
        if (octet % 2 == 0)
            read_tiles(warp, product->b_descriptor, octet * TILE_ROWS, min_of(2, octets - octet) * TILE_ROWS, &b);
        for (int i = 0; i < 2; i++) tiles[8 + i] = tile_in(&b, octet % 2 * 2 + i);
        for (int i = 0; i < 4; i++) {
            tiles[i] = tiles[10 + i] = (Register *)(warp->registers + product->sums[4 * octet + i]);
            if (!product->adds) memset(tiles[i], 0, TILE_BYTES);
        }
        multiply_16x8x16(tiles, product->type);
    }
}

// Operands: B's descriptor, whether to add to the sums, and A's descriptor or four registers. The detail is the type.
static void begin_product(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_warp(warp, op, lanes)) return;
    Products *products = &warp->products;
    if (!products->fenced)
        warp_fault(warp, 0, CUDA_ERROR_LAUNCH_FAILED, "a wgmma with no wgmma.fence since the last wait");
    PendingProduct *product = APPEND(products->pending);
    product->type = op->detail, product->group = products->groups, product->sum_count = 0;
    product->b_descriptor = operand_of(warp, op, 0)->u64[0];
    product->adds = operand_of(warp, op, 1)->predicate & 1;
    product->a_in_registers = op->operand_count > 3;
    if (product->a_in_registers)
        for (int i = 0; i < 4; i++) memcpy(product->a[i], operand_of(warp, op, 2 + i), TILE_BYTES);
    else product->a_descriptor = operand_of(warp, op, 2)->u64[0];
    Request unused;
    read_tiles(warp, product->b_descriptor, 0, TILE_ROWS, &unused);
    if (!product->a_in_registers) read_tiles(warp, product->a_descriptor, 0, TILE_ROWS, &unused);
    products->begun++;
    warp->block->counters->matrix_instructions++;
    warp->block->counters->warpgroup_instructions++;
}

// An op holds few operands, so several of these follow each begin_product.
static void name_sums(Warp *warp, const Op *op, Mask lanes) {
    (void)lanes;
    PendingProduct *product = &warp->products.pending.items[warp->products.pending.count - 1];
    for (int i = 0; i < op->operand_count; i++) product->sums[product->sum_count++] = op->operands[i];
}

static void fence_products(Warp *warp, const Op *op, Mask lanes) {
    if (gather_warp(warp, op, lanes)) warp->products.fenced = true;
}

static void commit_products(Warp *warp, const Op *op, Mask lanes) {
    if (gather_warp(warp, op, lanes)) warp->products.groups++;
}

static void wait_for_products(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_warp(warp, op, lanes)) return;
    Products *products = &warp->products;
    PendingProduct *pending = products->pending.items;
    size_t done = 0;
    while (done < products->pending.count && products->groups - pending[done].group > operand_of(warp, op, 0)->u32[0])
        run_product(warp, &pending[done++]);
    products->pending.count -= done;
    if (done) memmove(pending, pending + done, products->pending.count * sizeof *pending);
    products->fenced = false;
}

static int take_columns(Decoder *decoder) {
    for (int columns = TILE_ROWS; columns <= MAX_PRODUCT_COLUMNS; columns += TILE_ROWS) {
        char shape[32];
        snprintf(shape, sizeof shape, "m64n%dk16", columns);
        if (take(decoder, shape)) return columns;
    }
    refuse_form(decoder);
}

static void decode_product(Decoder *decoder) {
    const Type *types = decoder->types;
    if (types[0] != F32 || (types[1] != BF16 && types[1] != F16) || types[2] != types[1]) refuse_form(decoder);
    int sum_count = take_columns(decoder) / 2;
    Value sums[MAX_PRODUCT_COLUMNS / 2], operands[6];
    take_outputs(decoder, F32, sums, sum_count);
    bool a_in_registers = decoder->operands && decoder->operands->kind == OPERAND_VECTOR;
    take_inputs(decoder, a_in_registers ? B32 : B64, operands + 2, a_in_registers ? 4 : 1);
    operands[0] = take_input(decoder, B64);
    operands[1] = take_input(decoder, PRED);
    for (int i = 0; i < (a_in_registers ? 3 : 4); i++) { // two signs, which must be 1, and then what to transpose
        const Operand *option = take_operand(decoder);
        if (option->kind != OPERAND_INTEGER || option->number != (i < 2)) refuse_form(decoder);
    }
    Op *op = emit(decoder, begin_product, 0, a_in_registers ? 6 : 3, operands);
    op->detail = types[1], op->multiplies = true;
    for (int i = 0; i < sum_count; i += MAX_OPERANDS)
        emit(decoder, name_sums, 0, min_of(MAX_OPERANDS, sum_count - i), sums + i);
}

bool decode_warpgroup(Decoder *decoder) {
    if (!take_opcode(decoder, "wgmma")) return false;
    const char *target = decoder->kernel->module->syntax.target;
    if (strcmp(target, "sm_90a") != 0)
        refuse(decoder, "the instruction needs sm_90a, and the module is for %s", target);
    if (!take(decoder, "sync.aligned")) refuse_form(decoder);
    if (take(decoder, "mma_async")) decode_product(decoder);
    else if (take(decoder, "fence")) emit(decoder, fence_products, 0, 0, NULL);
    else if (take(decoder, "commit_group")) emit(decoder, commit_products, 0, 0, NULL);
    else if (take(decoder, "wait_group")) EMIT(decoder, wait_for_products, 0, take_input(decoder, U32));
    else refuse_form(decoder);
    return true;
}
