#include "tests/sim/ptx/syntax.h"

static const struct {
    char name[7];
    u8 bytes;
} types[TYPE_COUNT] = {
    [PRED] = {"pred", 0}, [B8] = {"b8", 1},         [B16] = {"b16", 2},   [B32] = {"b32", 4}, [B64] = {"b64", 8},
    [U8] = {"u8", 1},     [U16] = {"u16", 2},       [U32] = {"u32", 4},   [U64] = {"u64", 8}, [S8] = {"s8", 1},
    [S16] = {"s16", 2},   [S32] = {"s32", 4},       [S64] = {"s64", 8},   [F16] = {"f16", 2}, [F16X2] = {"f16x2", 4},
    [BF16] = {"bf16", 2}, [F32] = {"f32", 4},       [TF32] = {"tf32", 4}, [F64] = {"f64", 8}, [BF16X2] = {"bf16x2", 4},
    [E4M3] = {"e4m3", 1}, [E4M3X2] = {"e4m3x2", 2},
};

Type type_named(const char *name, size_t length) {
    if (length >= sizeof types->name) return NO_TYPE;
    char padded[sizeof types->name] = {0};
    memcpy(padded, name, length);
    for (Type type = PRED; type < TYPE_COUNT; type++)
        if (!memcmp(types[type].name, padded, sizeof padded)) return type;
    return NO_TYPE;
}

u32 type_bytes(Type type) {
    return types[type].bytes;
}

u64 literal_bits(const Operand *literal, Type type) {
    union {
        u64 bits;
        f64 value;
    } wide = {literal->number};
    if (literal->kind == OPERAND_F64 && type == F32) return bits_of_f32((f32)wide.value);
    if (literal->kind == OPERAND_F32 && type == F64) wide.value = f32_from_bits(literal->number);
    return wide.bits;
}

u64 variable_bytes(const Variable *variable) {
    return variable->elements * type_bytes(variable->type);
}

u32 variable_alignment(const Variable *variable) {
    return max_of(1, variable->alignment ? variable->alignment : type_bytes(variable->type));
}

SourceLine syntax_line(const Syntax *syntax, int line) {
    const char *text = syntax->text;
    for (; line > 1 && *text; text++) line -= *text == '\n';
    text += strspn(text, " \t");
    return (SourceLine){(int)strcspn(text, "\r\n"), text};
}
