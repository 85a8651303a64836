// Warp-wide matrix instructions: ldmatrix, stmatrix, movmatrix and mma.
//
// Fragments are built from 8x8 tiles of 16-bit elements. Lane 4g + t holds row g, columns 2t and 2t + 1, so a register
// read lane by lane is the tile in row-major order. A tile of e4m3 is 8x16, one of tf32 is 8x4, and one of f32 takes
// two registers: the even columns and the odd ones.
#include <immintrin.h>

#include "tests/sim/ops/half.h"
#include "tests/sim/ops/ops.h"

enum { TILE_ROWS = 8, QUAD = 4, TILE_BYTES = 128 };

#define UNROLLED _Pragma("GCC unroll 8")

bool gather_warp(Warp *warp, const Op *op, Mask lanes) {
    if (warp->alive != ALL_LANES)
        warp_fault(warp, first_lane(lanes), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   "divergent warp: a matrix instruction needs all 32 lanes, and only 0x%08x are left", warp->alive);
    return lanes == ALL_LANES || warp_converge(warp, op, lanes, ALL_LANES);
}

// Three perfect shuffles of eight rows transpose them.
void transpose_tile(void *target, const void *source) {
    __m128i rows[TILE_ROWS], shuffled[TILE_ROWS];
    memcpy(rows, source, sizeof rows);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < TILE_ROWS / 2; i++) {
            shuffled[2 * i] = _mm_unpacklo_epi16(rows[i], rows[i + TILE_ROWS / 2]);
            shuffled[2 * i + 1] = _mm_unpackhi_epi16(rows[i], rows[i + TILE_ROWS / 2]);
        }
        for (int i = 0; i < TILE_ROWS; i++) rows[i] = shuffled[i];
    }
    memcpy(target, rows, sizeof rows);
}

// Operands: a register a tile, then the rows' addresses. The detail says whether to transpose.
static void load_tiles(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_warp(warp, op, lanes)) return;
    Request request;
    request_begin(&request, warp, operand_of(warp, op, op->output_count), op->offset_bytes, SHARED,
                  ALL_LANES >> (LANES - TILE_ROWS * op->output_count), MAX_ACCESS_BYTES);
    shared_load_rows(warp, &request);
    for (int i = 0; i < op->output_count; i++) {
        if (op->detail) transpose_tile(operand_of(warp, op, i), request.data + i * TILE_BYTES);
        else write_words(operand_of(warp, op, i), (const u32 *)(request.data + i * TILE_BYTES), ALL_LANES);
    }
}

// The same operands, all inputs.
static void store_tiles(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_warp(warp, op, lanes)) return;
    int count = op->operand_count - 1;
    Request request;
    request_begin(&request, warp, operand_of(warp, op, count), op->offset_bytes, SHARED,
                  ALL_LANES >> (LANES - TILE_ROWS * count), MAX_ACCESS_BYTES);
    for (int i = 0; i < count; i++) {
        if (op->detail) transpose_tile(request.data + i * TILE_BYTES, operand_of(warp, op, i));
        else memcpy(request.data + i * TILE_BYTES, operand_of(warp, op, i), TILE_BYTES);
    }
    shared_store(warp, &request);
}

static void move_tile(Warp *warp, const Op *op, Mask lanes) {
    if (gather_warp(warp, op, lanes)) transpose_tile(operand_of(warp, op, 0), operand_of(warp, op, 1));
}

// Products are summed in the layout of their fragments, as many quads of lanes at a time as the host's vectors hold.
#if defined __AVX512F__
#define VECTOR_LANES 16
#define EACH_QUAD(X) X(0), X(4), X(8), X(12)
#elif defined __AVX__
#define VECTOR_LANES 8
#define EACH_QUAD(X) X(0), X(4)
#else
#define VECTOR_LANES 4
#define EACH_QUAD(X) X(0)
#endif

enum { VECTORS = LANES / VECTOR_LANES };
typedef f32 Vector __attribute__((vector_size(VECTOR_LANES * sizeof(f32))));

// Gives each lane element `k` of its own quad.
ALWAYS_INLINE Vector spread_in_quads(Vector vector, int k) {
#define FOUR_COPIES(first) vector[(first) + k], vector[(first) + k], vector[(first) + k], vector[(first) + k]
    return (Vector){EACH_QUAD(FOUR_COPIES)};
}

ALWAYS_INLINE Vector repeat_quad(const f32 *quad) {
#if defined __AVX512F__
    return _mm512_broadcast_f32x4(_mm_loadu_ps(quad));
#elif defined __AVX__
    return _mm256_broadcast_ps((const __m128 *)quad);
#else
    return _mm_loadu_ps(quad);
#endif
}

ALWAYS_INLINE int elements_in_lane(Type type) {
    return type == TF32 ? 1 : type == E4M3 ? 4 : 2;
}

// Widens one element of each lane, counting from the low bits.
ALWAYS_INLINE void widen_tile(f32 *restrict wide, const u32 *tile, Type type, int element) {
    for (int lane = 0; lane < LANES; lane++)
        wide[lane] = type == TF32   ? f32_from_bits(tile[lane] & ~0x1fffu)
                     : type == E4M3 ? from_e4m3(tile[lane] >> 8 * element)
                     : type == BF16 ? from_bf16(tile[lane] >> 16 * element)
                                    : from_f16(tile[lane] >> 16 * element);
}

// Lane 4n + k of B goes to [n % 2][k][n / 2]: a quad is then the columns that a quad of sums needs.
ALWAYS_INLINE void group_columns(u32 *restrict grouped, const u32 *tile) {
    for (int t = 0; t < QUAD; t++)
        for (int i = 0; i < 2 * QUAD; i++) grouped[i * QUAD + t] = tile[t * 2 * QUAD + i];
}

// A's elements as they are multiplied: [step along k][upper or lower eight rows], each spread over its quad of lanes.
typedef Vector Factors[2][VECTORS];
enum { MOST_STEPS = 32 };

ALWAYS_INLINE void spread_a(Factors *factors, Register *const *tiles, Type type, int depth) {
    for (int tile = 0; tile < 2 * depth; tile++) {
        for (int element = 0; element < elements_in_lane(type); element++) {
            Vector wide[VECTORS];
            widen_tile((f32 *)wide, tiles[tile]->u32, type, element);
            Factors *steps = factors + (tile / 2 * elements_in_lane(type) + element) * QUAD;
            UNROLLED for (int k = 0; k < QUAD; k++) for (int v = 0; v < VECTORS; v++) steps[k][tile % 2][v] =
                spread_in_quads(wide[v], k);
        }
    }
}

// Likewise B's: [four steps along k][even or odd columns][step][quad].
ALWAYS_INLINE void widen_b(f32 *wide, const u32 *tile, Type type) {
    u32 columns[LANES];
    group_columns(columns, tile);
    for (int element = 0; element < elements_in_lane(type); element++)
        widen_tile(wide + element * LANES, columns, type, element);
}

// Products are exact in f32, so it does not matter whether the host fuses them with the additions, whose order is
// fixed. Half of the lanes' sums are done at a time, since all would not fit in the host's registers.
ALWAYS_INLINE void accumulate(Register *const *d, Register *const *c, const Factors *a, const f32 *b, int steps) {
    enum { PART = (VECTORS + 1) / 2 };
    for (int first = 0; first < VECTORS; first += PART) {
        Vector sums[4][PART];
        for (int i = 0; i < 4; i++)
            for (int v = 0; v < PART; v++) sums[i][v] = ((const Vector *)c[i])[first + v];
        UNROLLED for (int k = 0; k < steps; k++) {
            UNROLLED for (int i = 0; i < 4; i++) {
                Vector columns = repeat_quad(b + k / QUAD * LANES + (i % 2 * QUAD + k % QUAD) * QUAD);
                UNROLLED for (int v = 0; v < PART; v++) sums[i][v] += a[k][i / 2][first + v] * columns;
            }
        }
        for (int i = 0; i < 4; i++)
            for (int v = 0; v < PART; v++) ((Vector *)d[i])[first + v] = sums[i][v];
    }
}

ALWAYS_INLINE void multiply_each_octet(Register *const *sums, const u32 *a, const u32 *b, u32 octets, Type type) {
    Register *tiles[4];
    for (int i = 0; i < 4; i++) tiles[i] = (Register *)(a + i * LANES);
    Factors factors[MOST_STEPS];
    spread_a(factors, tiles, type, 2);
    for (u32 octet = 0; octet < octets; octet++) {
        f32 wide[MOST_STEPS / QUAD * LANES];
        for (int i = 0; i < 2; i++)
            widen_b(wide + i * elements_in_lane(type) * LANES, b + (2 * octet + i) * LANES, type);
        accumulate(sums + 4 * octet, sums + 4 * octet, factors, wide, 2 * elements_in_lane(type) * QUAD);
    }
}

void multiply_octets(Register *const *sums, const u32 *a, const u32 *b, u32 octets, Type type) {
    if (type == BF16) multiply_each_octet(sums, a, b, octets, BF16);
    else if (type == F16) multiply_each_octet(sums, a, b, octets, F16);
    else multiply_each_octet(sums, a, b, octets, E4M3);
}

// Operands: 4 of D, 2 of A and 1 of B for each tile along k, and 4 of C.
ALWAYS_INLINE void multiply(Warp *warp, const Op *op, Mask lanes, Type type, int depth) {
    if (!gather_warp(warp, op, lanes)) return;
    Register *tiles[MAX_OPERANDS];
    for (int i = 0; i < 8 + 3 * depth; i++) tiles[i] = operand_of(warp, op, i);
    Factors factors[MOST_STEPS];
    f32 wide[MOST_STEPS / QUAD * LANES];
    spread_a(factors, tiles + 4, type, depth);
    for (int i = 0; i < depth; i++)
        widen_b(wide + i * elements_in_lane(type) * LANES, tiles[4 + 2 * depth + i]->u32, type);
    accumulate(tiles, tiles + 4 + 3 * depth, factors, wide, depth * elements_in_lane(type) * QUAD);
    warp->block->counters->matrix_instructions++;
}

// clang-format off
#define EACH_PRODUCT(X)                                                                                                \
    X(m16n8k16, BF16, 2) X(m16n8k8, BF16, 1)                                                                           \
    X(m16n8k16, F16, 2)  X(m16n8k8, F16, 1)                                                                            \
    X(m16n8k8, TF32, 2)  X(m16n8k4, TF32, 1)                                                                           \
    X(m16n8k32, E4M3, 2)
// clang-format on

#define PRODUCT_HANDLER(shape, type, depth)                                                                            \
    static void multiply_##shape##_##type(Warp *warp, const Op *op, Mask lanes) {                                      \
        multiply(warp, op, lanes, type, depth);                                                                        \
    }
EACH_PRODUCT(PRODUCT_HANDLER)

typedef struct Product {
    const char *shape;
    Type type;
    int depth; // tiles along k
    Handler *handler;
} Product;

#define PRODUCT_ROW(shape, type, depth) {#shape, type, depth, multiply_##shape##_##type},
static const Product products[] = {EACH_PRODUCT(PRODUCT_ROW)};

static void decode_mma(Decoder *decoder) {
    const Type *types = decoder->types;
    const Product *product = products, *end = products + COUNT_OF(products);
    while (product < end && !(product->type == types[1] && take(decoder, product->shape))) product++;
    if (product == end || types[0] != F32 || types[2] != types[1] || types[3] != F32 || !take(decoder, "row.col"))
        refuse_form(decoder);
    if (product->type == E4M3) require_arch(decoder, 89);
    Value operands[MAX_OPERANDS], *a = operands + 4, *b = a + 2 * product->depth, *c = b + product->depth;
    take_outputs(decoder, F32, operands, 4);
    take_inputs(decoder, B32, a, 2 * product->depth);
    take_inputs(decoder, B32, b, product->depth);
    take_inputs(decoder, F32, c, 4);
    emit(decoder, product->handler, 4, c + 4 - operands, operands)->multiplies = true;
}

static void decode_transfer(Decoder *decoder, bool loads) {
    int log_count = TAKE_ONE_OF(decoder, "x1", "x2", "x4");
    Space space = take_space(decoder);
    if (log_count < 0 || !take(decoder, "m8n8") || (space != SHARED && space != GENERIC)) refuse_form(decoder);
    int count = 1 << log_count;
    Value operands[5];
    if (loads) take_outputs(decoder, B32, operands, count);
    Address address = take_address(decoder, space);
    if (!loads) take_inputs(decoder, B32, operands, count);
    if (address.space == GENERIC) {
        address.base = COMPUTE(decoder, low_word, U32, address.base);
        address.offset_bytes -= window_of(SHARED);
    }
    operands[count] = address.base;
    Op *op = emit(decoder, loads ? load_tiles : store_tiles, loads ? count : 0, count + 1, operands);
    op->detail = take(decoder, "trans");
    op->offset_bytes = address.offset_bytes;
}

bool decode_matrix(Decoder *decoder) {
    if (take_opcode(decoder, "mma.sync.aligned")) {
        decode_mma(decoder);
    } else if (decoder->types[0] == B16 && take_opcode(decoder, "ldmatrix.sync.aligned")) {
        decode_transfer(decoder, true);
    } else if (decoder->types[0] == B16 && take_opcode(decoder, "stmatrix.sync.aligned")) {
        require_arch(decoder, 90);
        decode_transfer(decoder, false);
    } else if (decoder->types[0] == B16 && take_opcode(decoder, "movmatrix.sync.aligned.m8n8.trans")) {
        Value target = take_output(decoder, B32);
        EMIT(decoder, move_tile, 1, target, take_input(decoder, B32));
    } else {
        return false;
    }
    return true;
}
