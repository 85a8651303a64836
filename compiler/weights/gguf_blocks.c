#include "compiler/weights/gguf_blocks.h"

#include "compiler/base/text.h"
#include "compiler/gguf/types.h"
#include "compiler/weights/code_row.h"
#include "runtime/base/numbers.h"

// Some bits of a block's numbers. `run` adjacent bytes hold them for as many adjacent numbers, and higher in the same
// bytes for the next as many. Once those bytes are full, the next `run` follow.
typedef struct Piece {
    int byte, width, run;
    int place;        // of these bits in their number
    int shift;        // of the first numbers' bits in their bytes
    int first, count; // of the numbers, if they are not all
} Piece;

enum { MAX_PIECES = 3 };

// Where a block has one kind of its numbers.
typedef struct Field {
    Piece pieces[MAX_PIECES];
    uint32_t flip; // a sign: a signed byte then counts from 128, and a minimum that is subtracted becomes an offset
} Field;

// The format of the same name (quantization.h) says what the numbers mean, and how many there are.
typedef struct BlockFields {
    const char *type;
    Field codes, scales, offsets, superblock_scale, superblock_offset;
} BlockFields;

// clang-format off
#define BITS(first_byte, ...) {.byte = (first_byte), __VA_ARGS__}
#define FIELD(...) {.pieces = {__VA_ARGS__}}
#define FLIPPED(sign, ...) {.pieces = {__VA_ARGS__}, .flip = (sign)}
#define HALF(byte) BITS(byte, 8, 1), BITS((byte) + 1, 8, 1, .place = 8)

// Eight numbers of 6 bits. The first four have a byte each, whose spare bits complete the nibbles of the others.
#define SIX_BITS(byte, nibble)                                                                                         \
    BITS(byte, 6, 4, .count = 4), BITS(12, 4, 4, .shift = (nibble), .first = 4, .count = 4),                           \
    BITS(byte, 2, 4, .place = 4, .shift = 6, .first = 4, .count = 4)

static const BlockFields block_fields[] = {
    {"Q4_0",   .codes = FIELD(BITS(2, 4, 16)), .scales = FIELD(HALF(0))},
    {"Q4_1",   .codes = FIELD(BITS(4, 4, 16)), .scales = FIELD(HALF(0)), .offsets = FIELD(HALF(2))},
    {"Q5_0",   .codes = FIELD(BITS(6, 4, 16), BITS(2, 1, 1, .place = 4)), .scales = FIELD(HALF(0))},
    {"Q5_1",   .codes = FIELD(BITS(8, 4, 16), BITS(4, 1, 1, .place = 4)),
               .scales = FIELD(HALF(0)), .offsets = FIELD(HALF(2))},
    {"Q8_0",   .codes = FLIPPED(0x80, BITS(2, 8, 32)), .scales = FIELD(HALF(0))},
    {"Q2_K",   .codes = FIELD(BITS(16, 2, 32)),
               .scales = FIELD(BITS(0, 4, 16)), .superblock_scale = FIELD(HALF(80)),
               .offsets = FIELD(BITS(0, 4, 16, .shift = 4)), .superblock_offset = FLIPPED(0x8000, HALF(82))},
    {"Q3_K",   .codes = FIELD(BITS(32, 2, 32), BITS(0, 1, 32, .place = 2)),
               .scales = FIELD(BITS(96, 4, 8), BITS(104, 2, 4, .place = 4)), .superblock_scale = FIELD(HALF(108))},
    {"Q4_K",   .codes = FIELD(BITS(16, 4, 32)),
               .scales = FIELD(SIX_BITS(4, 0)), .superblock_scale = FIELD(HALF(0)),
               .offsets = FIELD(SIX_BITS(8, 4)), .superblock_offset = FLIPPED(0x8000, HALF(2))},
    {"Q5_K",   .codes = FIELD(BITS(48, 4, 32), BITS(16, 1, 32, .place = 4)),
               .scales = FIELD(SIX_BITS(4, 0)), .superblock_scale = FIELD(HALF(0)),
               .offsets = FIELD(SIX_BITS(8, 4)), .superblock_offset = FLIPPED(0x8000, HALF(2))},
    {"Q6_K",   .codes = FIELD(BITS(0, 4, 64), BITS(128, 2, 32, .place = 4)),
               .scales = FLIPPED(0x80, BITS(192, 8, 16)), .superblock_scale = FIELD(HALF(208))},
    {"IQ4_NL", .codes = FIELD(BITS(2, 4, 16)), .scales = FIELD(HALF(0))},
    {"IQ4_XS", .codes = FIELD(BITS(8, 4, 16)),
               .scales = FIELD(BITS(4, 4, 1), BITS(2, 2, 1, .place = 4)), .superblock_scale = FIELD(HALF(0))},
    {"MXFP4",  .codes = FIELD(BITS(1, 4, 16)), .scales = FIELD(BITS(0, 8, 1))},
    {"NVFP4",  .codes = FIELD(BITS(4, 4, 8)), .scales = FIELD(BITS(0, 7, 4))}, // these scales have no sign
};
// clang-format on

typedef struct GgufBlocks {
    CodeSource source;
    const BlockFields *fields;
    const GgufType *type;
    float scale; // of a superblock that is the whole row
} GgufBlocks;

// Adjacent blocks of a row.
typedef struct BlockRange {
    const uint8_t *row;
    int block_bytes, begin, end;
} BlockRange;

// Each block has `count` of the numbers.
static void unpack_scales(const Field *field, BlockRange blocks, int count, uint32_t *numbers) {
    if (!field->pieces->width) return;
    for (int i = blocks.begin * count; i < blocks.end * count; i++) numbers[i] = field->flip;
    for (int i = 0; i < MAX_PIECES && field->pieces[i].width; i++) {
        const Piece piece = field->pieces[i];
        const int per_byte = 8 / piece.width, mask = (1 << piece.width) - 1;
        for (int number = 0; number < (piece.count ? piece.count : count); number++) {
            int turn = number / piece.run, shift = piece.shift + turn % per_byte * piece.width;
            const uint8_t *from = blocks.row + piece.byte + turn / per_byte * piece.run + number % piece.run;
            for (ptrdiff_t block = blocks.begin; block < blocks.end; block++)
                numbers[block * count + piece.first + number] ^= (from[block * blocks.block_bytes] >> shift & mask)
                                                                 << piece.place;
        }
    }
}

#define EACH_BYTE UINT64_C(0x0101010101010101)

// A byte for each of eight bits.
static uint64_t spread_bits(uint8_t bits) {
    return ((bits * EACH_BYTE & UINT64_C(0x8040201008040201)) + 0x7f * EACH_BYTE) >> 7;
}

// The same for codes, eight at a time. Their runs are multiples of 8, or else single bytes of single bits.
static void unpack_codes(const Field *field, BlockRange blocks, int count, uint8_t *codes) {
    memset(codes + (ptrdiff_t)blocks.begin * count, (int)field->flip, (size_t)(blocks.end - blocks.begin) * count);
    for (int i = 0; i < MAX_PIECES && field->pieces[i].width; i++) {
        const Piece piece = field->pieces[i];
        const int per_byte = 8 / piece.width;
        const uint64_t mask = ((1 << piece.width) - 1) * EACH_BYTE;
        for (int column = 0; column < count; column += 8) {
            int turn = column / piece.run, shift = turn % per_byte * piece.width;
            const uint8_t *from = blocks.row + piece.byte + turn / per_byte * piece.run + column % piece.run;
            for (ptrdiff_t block = blocks.begin; block < blocks.end; block++) {
                uint64_t bits, eight;
                if (piece.run == 1) bits = spread_bits(from[block * blocks.block_bytes]);
                else memcpy(&bits, from + block * blocks.block_bytes, sizeof bits);
                memcpy(&eight, codes + block * count + column, sizeof eight);
                eight ^= (bits >> shift & mask) << piece.place;
                memcpy(codes + block * count + column, &eight, sizeof eight);
            }
        }
    }
}

static void read_row(const Weight *weight, int row, CodeRow to) {
    const GgufBlocks *source = (const GgufBlocks *)weight->codes;
    const BlockFields *fields = source->fields;
    const int block_columns = source->type->block_columns, block_bytes = source->type->block_bytes;
    const int block_groups = block_columns / weight->quantization.group;
    Shard shard = weight_shard(weight, row);
    size_t row_bytes = (size_t)weight->stored_columns / block_columns * block_bytes;
    IndexRange columns = weight_needed_columns(weight), groups = weight_used_groups(weight);

    BlockRange blocks = {shard.tensor->bytes + (row - shard.first_row) * row_bytes, block_bytes,
                         columns.begin / block_columns, divide_up(columns.end, block_columns)};
    unpack_codes(&fields->codes, blocks, block_columns, to.codes);

    blocks.begin = groups.begin / block_groups, blocks.end = divide_up(groups.end, block_groups);
    unpack_scales(&fields->scales, blocks, block_groups, to.scales);
    unpack_scales(&fields->offsets, blocks, block_groups, to.offsets);
    unpack_scales(&fields->superblock_scale, blocks, 1, to.superblock_scales);
    unpack_scales(&fields->superblock_offset, blocks, 1, to.superblock_offsets);
    if (weight->quantization.superblock == WHOLE_ROW) *to.superblock_scales = bits_of_float(source->scale);
}

static void release(const Weight *weight) {
    checkpoint_release(weight->tensor);
    FOR_EACH (shard, weight->shards) checkpoint_release(shard.tensor);
}

static const BlockFields *fields_of(const Tensor *tensor) {
    for (size_t i = 0; i < COUNT_OF(block_fields); i++)
        if (text_equal(block_fields[i].type, tensor->type)) return &block_fields[i];
    return NULL;
}

static _Noreturn void refuse_type(Arena *arena, Location location, const Tensor *tensor) {
    StringList names = {0};
    for (size_t i = 0; i < COUNT_OF(block_fields); i++) PUSH(arena, names, block_fields[i].type);
    fatal_at(location, "tensor '%s' is %s, which ingot does not read; choose a file that has only F32, F16, BF16, %s",
             tensor->name, tensor->type, text_join(arena, names, ", "));
}

bool gguf_blocks_can_read(const Tensor *tensor) {
    return fields_of(tensor) != NULL;
}

void gguf_blocks_open(Arena *arena, Location location, const Tensor *tensor, float scale, Weight *weight) {
    const BlockFields *fields = fields_of(tensor);
    if (!fields || !quantization_parse(arena, tensor->type, &weight->quantization))
        refuse_type(arena, location, tensor);
    if (scale != 1 && weight->quantization.superblock != WHOLE_ROW)
        fatal_at(location, "tensor '%s' is %s, but has a scale of its own, which ingot reads only for NVFP4",
                 tensor->name, tensor->type);
    weight->tensor = tensor;
    weight->codes = &NEW(arena, GgufBlocks, {read_row, release}, fields, gguf_type_named(tensor->type), scale)->source;
    weight_lay_out(arena, weight, false, NULL);
}

void gguf_blocks_widen(Arena *arena, Location location, const Tensor *tensor, float *values) {
    if (tensor->is_float) {
        dtype_read_many(tensor->dtype, tensor->bytes, tensor->size / dtype_bytes(tensor->dtype), values);
        return;
    }
    // Blocks know nothing of rows, so each can stand for one.
    const GgufType *type = gguf_type_named(tensor->type);
    if (!type) refuse_type(arena, location, tensor);
    Weight weight = {.rows = (int)(tensor->size / type->block_bytes), .columns = type->block_columns};
    gguf_blocks_open(arena, location, tensor, 1, &weight);
    CodeRow row = code_row_in(arena_alloc(arena, code_row_bytes(weight.columns)), weight.columns);
    for (int block = 0; block < weight.rows; block++) {
        read_row(&weight, block, row);
        code_row_widen(&weight, row, values + (size_t)block * weight.columns);
    }
}

const Tensor *gguf_blocks_rows(Arena *arena, const Tensor *tensor, int first, int count) {
    Tensor *rows = arena_copy(arena, tensor, sizeof *tensor);
    size_t row_bytes = tensor->size / tensor->shape.sizes[0];
    rows->name = arena_format(arena, "%s[%d:%d]", tensor->name, first, first + count);
    rows->shape.sizes[0] = count;
    rows->bytes += first * row_bytes;
    rows->size = count * row_bytes;
    return rows;
}
