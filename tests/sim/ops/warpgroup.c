// wgmma, and setmaxnreg. A product runs as soon as it is issued. Until its wait, its reads of shared memory count as
// going on, and it is a fault to use its sums or to change them or an A in registers.
#include "tests/sim/ops/warpgroup.h"

#include <stdio.h>

#include "tests/sim/ops/ops.h"
#include "tests/sim/tensor_map.h"

enum { TILE_ROWS = 8, TILE_BYTES = 128, WARP_OCTETS = 2, REGISTER_FILE_WORDS = 1 << 16 };

// Hopper's FP8 products keep only the upper 13 bits of a sum's fraction.
enum { FP8_LOST_BITS = 10 };

// A product op's detail.
typedef union Form {
    u32 detail;
    struct {
        u8 type, octets;
        bool transposes_a, transposes_b;
    };
} Form;

void warpgroup_begin_warp(Warp *warp) {
    Products *products = &warp->products;
    const Kernel *kernel = warp->block->launch->kernel;
    products->pending.count = products->slots.count = products->begun = products->groups = products->ended = 0;
    products->registers = 0;
    products->fenced = false;
    for (u32 i = 0; kernel->has_warpgroup_products && i <= kernel->register_file_bytes / TILE_BYTES; i++)
        *APPEND(products->slots) = (SlotUse){0};
}

void warpgroup_end_warp(const Warp *warp) {
    const Warp *leader = warp - warp->index % GROUP_WARPS;
    if (warp->products.pending.count)
        warp_fault(warp, 0, CUDA_ERROR_LAUNCH_FAILED, "missing wait: the warp ends with a wgmma in flight");
    if (warp->products.begun != leader->products.begun ||
        (warp->products.begun && leader->index + GROUP_WARPS > warp->block->warp_count))
        warp_fault(warp, 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "divergent warpgroup: a wgmma needs all four of its warps");
    if (warp->products.registers != leader->products.registers ||
        (warp->products.registers && leader->index + GROUP_WARPS > warp->block->warp_count))
        warp_fault(warp, 0, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   "divergent warpgroup: setmaxnreg needs all four of its warps");
}

// Reads an operand as 8x8 tiles: two along k for each octet of its rows. In a transposed one, the rows of the tiles in
// shared memory are steps along k.
static void read_tiles(Warp *warp, u64 descriptor, bool transposed, u32 first_octet, u32 octets, u32 *tiles) {
    static const u32 swizzles[] = {0, 128, 64, 32};
    u32 start = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4;
    u32 stride = (descriptor >> 32 & 0x3fff) << 4, swizzle_bytes = swizzles[descriptor >> 62];
    u32 row_bytes = max_of(swizzle_bytes, MAX_ACCESS_BYTES), row_pieces = row_bytes / MAX_ACCESS_BYTES;
    if (descriptor >> 49 & 7)
        warp_fault(warp, 0, CUDA_ERROR_NOT_SUPPORTED, "an operand's base offset is not simulated");
    if (swizzle_bytes && start % (TILE_ROWS * row_bytes) > row_bytes - (transposed ? 1 : 2) * MAX_ACCESS_BYTES)
        warp_fault(warp, 0, CUDA_ERROR_MISALIGNED_ADDRESS,
                   "misaligned: an operand at %u is not in its swizzle's first row", start);
    u32 addresses[2 * MAX_PRODUCT_COLUMNS];
    for (u32 tile = 0; tile < 2 * octets; tile++) {
        u32 octet = first_octet + tile / 2, half = tile % 2;
        u32 offset = !swizzle_bytes ? octet * stride + half * leading
                     : transposed ? octet / row_pieces * leading + octet % row_pieces * MAX_ACCESS_BYTES + half * stride
                                  : octet * stride + half * MAX_ACCESS_BYTES;
        for (u32 row = 0; row < TILE_ROWS; row++)
            addresses[tile * TILE_ROWS + row] = swizzled(start + offset + row * row_bytes, swizzle_bytes);
    }
    shared_load_operand(warp, addresses, 2 * octets * TILE_ROWS, (u8 *)tiles);
    for (u32 tile = 0; transposed && tile < 2 * octets; tile++)
        transpose_tile(tiles + tile * LANES, tiles + tile * LANES);
}

static SlotUse *use_of(const Warp *warp, const Op *op, int operand) {
    return &warp->products.slots.items[op->operands[operand] / TILE_BYTES];
}

// An op holds few operands, so several of these follow each product and name its sums. They never run.
static void name_sums(Warp *warp, const Op *op, Mask lanes) {
    (void)warp, (void)op, (void)lanes;
}

static void read_a(Warp *warp, const Op *op, u32 a[4][LANES]) {
    if (op->operand_count > 3) {
        for (int i = 0; i < 4; i++) {
            memcpy(a[i], operand_of(warp, op, 2 + i), TILE_BYTES);
            use_of(warp, op, 2 + i)->holder = warp->products.groups + 1;
        }
        return;
    }
    u32 tiles[4][LANES];
    read_tiles(warp, operand_of(warp, op, 2)->u64[0], (Form){op->detail}.transposes_a,
               warp->index % GROUP_WARPS * WARP_OCTETS, WARP_OCTETS, tiles[0]);
    for (int i = 0; i < 4; i++) memcpy(a[i], tiles[i % 2 * 2 + i / 2], TILE_BYTES);
}

// Operands: B's descriptor, whether to add to the sums, and A's descriptor or four registers.
static void multiply(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_warp(warp, op, lanes)) return;
    Products *products = &warp->products;
    if (!products->fenced)
        warp_fault(warp, 0, CUDA_ERROR_LAUNCH_FAILED, "a wgmma with no wgmma.fence since the last wait");
    Form form = {op->detail};
    u32 a[4][LANES], b[2 * MAX_PRODUCT_COLUMNS / TILE_ROWS][LANES], count = 4 * form.octets,
                                                                    group = products->groups + 1;
    read_a(warp, op, a);
    read_tiles(warp, operand_of(warp, op, 0)->u64[0], form.transposes_b, 0, form.octets, b[0]);

    Register *sums[MAX_PRODUCT_COLUMNS / 2];
    for (u32 i = 0; i < count; i++) {
        const Op *names = op + 1 + i / MAX_OPERANDS;
        sums[i] = operand_of(warp, names, i % MAX_OPERANDS);
        *use_of(warp, names, i % MAX_OPERANDS) = (SlotUse){group, group};
        if (!(operand_of(warp, op, 1)->predicate & 1)) memset(sums[i], 0, TILE_BYTES);
    }
    multiply_octets(sums, a[0], b[0], form.octets, form.type);
    for (u32 i = 0; form.type == E4M3 && i < count; i++)
        for (int lane = 0; lane < LANES; lane++) sums[i]->u32[lane] &= UINT32_MAX << FP8_LOST_BITS;

    warp->next += divide_up(count, MAX_OPERANDS);
    *APPEND(products->pending) = (PendingProduct){group, order_tick(warp)};
    products->begun++;
    warp->block->counters->matrix_instructions++;
    warp->block->counters->warpgroup_instructions++;
}

// The assembler removes moves, so a move of unfinished sums only gives them another name.
void warpgroup_check_operands(Warp *warp, const Op *op) {
    u32 ended = warp->products.ended, maker = 0;
    for (int i = op->output_count; i < op->operand_count; i++) maker = max_of(maker, use_of(warp, op, i)->maker);
    if (maker > ended && op->run != copy_32)
        warp_fault(warp, 0, CUDA_ERROR_LAUNCH_FAILED, "missing wait: reads the sums of a wgmma that is in flight");
    for (int i = 0; i < op->output_count; i++) {
        SlotUse *use = use_of(warp, op, i);
        if (use->holder > ended && maker <= ended)
            warp_fault(warp, 0, CUDA_ERROR_LAUNCH_FAILED, "missing wait: overwrites %s of a wgmma that is in flight",
                       use->maker > ended ? "the sums" : "the A");
        use->maker = maker;
    }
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
    products->ended = max_of(products->ended, (s64)products->groups - operand_of(warp, op, 0)->u32[0]);
    size_t done = 0;
    while (done < products->pending.count && pending[done].group <= products->ended)
        warp->clock.known[agent_of(warp->index, PRODUCTS)] = pending[done++].time;
    products->pending.count -= done;
    if (done) memmove(pending, pending + done, products->pending.count * sizeof *pending);
    products->fenced = false;
}

// A warp that asks for more registers waits until others have given up as many. At its launch, a block has at most an
// equal share of the multiprocessor's for each thread. Operand 0 is the new count, and the detail whether it is more.
static void set_registers(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_warp(warp, op, lanes)) return;
    const Block *block = warp->block;
    const Function *function = block->launch->kernel->function;
    u32 warps = max_of(divide_up(function->max_threads, LANES), block->warp_count) * max_of(1, function->min_blocks);
    u32 threads = divide_up(warps, GROUP_WARPS) * GROUP_WARPS * LANES; // each quarter of it has registers of its own
    u32 at_launch = min_of(256, REGISTER_FILE_WORDS / threads / 8 * 8), wanted = operand_of(warp, op, 0)->u32[0];
    s64 spare = 0;
    for (const Warp *other = block->warps; other < block->warps + block->warp_count; other++) {
        u32 held = other == warp ? wanted : other->products.registers;
        if (held) spare += (s64)at_launch - held;
    }
    if (!op->detail || spare >= 0) {
        warp->products.registers = wanted;
        return;
    }
    if (++warp->block->fruitless_waits > MAX_FRUITLESS_WAITS)
        warp_fault(warp, 0, CUDA_ERROR_LAUNCH_TIMEOUT,
                   "deadlock: the block started with at most %u registers a thread, and too few were given up",
                   at_launch);
    warp_branch(warp, op, lanes);
    warp_suspend(warp, YIELDED);
}

static void decode_setmaxnreg(Decoder *decoder) {
    int raises = TAKE_ONE_OF(decoder, "dec", "inc");
    const Operand *count = take_operand(decoder);
    if (raises < 0 || count->kind != OPERAND_INTEGER || count->number < 24 || count->number > 256 || count->number % 8)
        refuse_form(decoder);
    EMIT(decoder, set_registers, 0, constant(decoder, U32, count->number))->detail = raises;
}

static int take_octets(Decoder *decoder, int depth) {
    for (int columns = TILE_ROWS; columns <= MAX_PRODUCT_COLUMNS; columns += TILE_ROWS) {
        char shape[32];
        snprintf(shape, sizeof shape, "m64n%dk%d", columns, depth);
        if (take(decoder, shape)) return columns / TILE_ROWS;
    }
    refuse_form(decoder);
}

static bool take_flag(Decoder *decoder) {
    const Operand *flag = take_operand(decoder);
    if (flag->kind != OPERAND_INTEGER || flag->number > 1) refuse_form(decoder);
    return flag->number;
}

static void keep_slots(Decoder *decoder, const Value *values, int count) {
    for (int i = 0; i < count; i++) decoder->values.items[values[i]].keeps_slot = true;
}

static void decode_product(Decoder *decoder) {
    Type type = decoder->types[1];
    if (decoder->types[0] != F32 || (type != BF16 && type != F16 && type != E4M3) || decoder->types[2] != type)
        refuse_form(decoder);
    Form form = {.type = type, .octets = take_octets(decoder, 2 * MAX_ACCESS_BYTES / type_bytes(type))};
    int sum_count = 4 * form.octets;
    Value sums[MAX_PRODUCT_COLUMNS / 2], operands[6];
    take_outputs(decoder, F32, sums, sum_count);
    bool a_in_registers = decoder->operands && decoder->operands->kind == OPERAND_VECTOR;
    take_inputs(decoder, a_in_registers ? B32 : B64, operands + 2, a_in_registers ? 4 : 1);
    operands[0] = take_input(decoder, B64);
    operands[1] = take_input(decoder, PRED);
    for (int sign = 0; sign < 2; sign++)
        if (!take_flag(decoder)) refuse_form(decoder);
    form.transposes_a = type != E4M3 && !a_in_registers && take_flag(decoder);
    form.transposes_b = type != E4M3 && take_flag(decoder);

    keep_slots(decoder, sums, sum_count);
    if (a_in_registers) keep_slots(decoder, operands + 2, 4);
    decoder->kernel->has_warpgroup_products = true;
    Op *op = emit(decoder, multiply, 0, a_in_registers ? 6 : 3, operands);
    op->detail = form.detail, op->multiplies = true;
    for (int i = 0; i < sum_count; i += MAX_OPERANDS)
        emit(decoder, name_sums, 0, min_of(MAX_OPERANDS, sum_count - i), sums + i);
}

bool decode_warpgroup(Decoder *decoder) {
    bool is_product = take_opcode(decoder, "wgmma");
    if (!is_product && !take_opcode(decoder, "setmaxnreg")) return false;
    const char *target = decoder->kernel->module->syntax.target;
    if (strcmp(target, "sm_90a") != 0)
        refuse(decoder, "the instruction needs sm_90a, and the module is for %s", target);
    if (!take(decoder, "sync.aligned")) refuse_form(decoder);
    if (!is_product) decode_setmaxnreg(decoder);
    else if (take(decoder, "mma_async")) decode_product(decoder);
    else if (take(decoder, "fence")) emit(decoder, fence_products, 0, 0, NULL);
    else if (take(decoder, "commit_group")) emit(decoder, commit_products, 0, 0, NULL);
    else if (take(decoder, "wait_group")) EMIT(decoder, wait_for_products, 0, take_input(decoder, U32));
    else refuse_form(decoder);
    return true;
}
