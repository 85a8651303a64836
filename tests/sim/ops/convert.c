// cvt. Narrow sources are first widened, exactly, to 32 bits; narrow targets are reached from there.
#include <math.h>

#include "tests/sim/ops/half.h"
#include "tests/sim/ops/ops.h"

// Steps back from the nearest f16 if that is further from zero.
static inline u32 truncate_to_f16(f32 value) {
    u32 nearest = to_f16(value);
    return nearest - (fabsf(from_f16(nearest)) > fabsf(value));
}

// A float becomes the nearest integer that the type has, and a NaN 0 (but the top bit alone if either has 64 bits).
#define CLAMPED(Integer, lowest, highest)                                                                              \
    (isnan(a)              ? (Integer)(sizeof a == 8 || sizeof(Integer) == 8 ? 1ull << (8 * sizeof(Integer) - 1) : 0)  \
     : a <= (f64)(lowest)  ? (Integer)(lowest)                                                                         \
     : a >= (f64)(highest) ? (Integer)(highest)                                                                        \
                           : (Integer)a)

// clang-format off
#define TO_AND_FROM_FLOATS(Integer, lowest, highest)                                                                   \
    LOCAL_LANEWISE(Integer##_to_f32, f32, Integer, a)                                                                  \
    LOCAL_LANEWISE(Integer##_to_f64, f64, Integer, a)                                                                  \
    LOCAL_LANEWISE(f32_to_##Integer, Integer, f32, CLAMPED(Integer, lowest, highest))                                  \
    LOCAL_LANEWISE(f64_to_##Integer, Integer, f64, CLAMPED(Integer, lowest, highest))

TO_AND_FROM_FLOATS(u32, 0, UINT32_MAX)
TO_AND_FROM_FLOATS(s32, INT32_MIN, INT32_MAX)
TO_AND_FROM_FLOATS(u64, 0, UINT64_MAX)
TO_AND_FROM_FLOATS(s64, INT64_MIN, INT64_MAX)

LANEWISE(f16_to_f32, f32, u32, from_f16(a))
LANEWISE(bf16_to_f32, f32, u32, from_bf16(a))
LANEWISE(f32_to_f16, u32, f32, to_f16(a))
LANEWISE(f32_to_bf16, u32, f32, to_bf16(a))
LOCAL_LANEWISE(f32_to_f16_truncated, u32, f32, truncate_to_f16(a))
LOCAL_LANEWISE(f32_to_bf16_truncated, u32, f32, isnan(a) ? HALF_NAN : bits_of_f32(a) >> 16)
LOCAL_LANEWISE(f32_to_tf32_ties_away, u32, u32, (a & F32_INFINITY) == F32_INFINITY ? a : (a + 0x1000) & ~0x1fffu)
LOCAL_LANEWISE(f32_to_tf32, u32, u32, (a & F32_INFINITY) == F32_INFINITY ? a : (a + 0xfff + (a >> 13 & 1)) & ~0x1fffu)
LOCAL_LANEWISE(f32_to_e4m3x2, u32, f32, to_e4m3(a) << 8 | to_e4m3(b))
LOCAL_LANEWISE(f16x2_to_e4m3x2, u32, u32, to_e4m3(from_f16(a >> 16)) << 8 | to_e4m3(from_f16(a)))
LOCAL_LANEWISE(e4m3x2_to_f16x2, u32, u32, to_f16(from_e4m3(a >> 8)) << 16 | to_f16(from_e4m3(a)))
LOCAL_LANEWISE(f32_to_f64, f64, f32, a)
LOCAL_LANEWISE(f64_to_f32, f32, f64, a)

LOCAL_LANEWISE(nearest_f32, f32, f32, rintf(a))
LOCAL_LANEWISE(nearest_f64, f64, f64, rint(a))
LOCAL_LANEWISE(truncate_f32, f32, f32, truncf(a))
LOCAL_LANEWISE(truncate_f64, f64, f64, trunc(a))
LOCAL_LANEWISE(floor_f32, f32, f32, floorf(a))
LOCAL_LANEWISE(floor_f64, f64, f64, floor(a))
LOCAL_LANEWISE(ceiling_f32, f32, f32, ceilf(a))
LOCAL_LANEWISE(ceiling_f64, f64, f64, ceil(a))
// clang-format on

// Indexed by whether the float has 64 bits, then whether the integer has, then whether it is signed.
static Handler *const from_integer[2][2][2] = {{{u32_to_f32, s32_to_f32}, {u64_to_f32, s64_to_f32}},
                                               {{u32_to_f64, s32_to_f64}, {u64_to_f64, s64_to_f64}}};
static Handler *const to_integer[2][2][2] = {{{f32_to_u32, f32_to_s32}, {f32_to_u64, f32_to_s64}},
                                             {{f64_to_u32, f64_to_s32}, {f64_to_u64, f64_to_s64}}};

// Indexed by whether the float has 64 bits, then by Rounding.
static Handler *const to_whole[2][4] = {{nearest_f32, truncate_f32, floor_f32, ceiling_f32},
                                        {nearest_f64, truncate_f64, floor_f64, ceiling_f64}};

static bool is_wide(Type type) {
    return type_bytes(type) == 8;
}

// Returns the value in as many bits as `to` needs.
static Value clamp_integer(Decoder *decoder, Value value, Type from, Type to) {
    u64 highest = UINT64_MAX >> (64 - 8 * type_bytes(to) + type_is_signed(to));
    value = widened(decoder, value, from);
    if (type_is_signed(from)) {
        value = COMPUTE(decoder, max_s64, S64, value, constant(decoder, S64, type_is_signed(to) ? ~highest : 0));
        if (!is_wide(to)) value = COMPUTE(decoder, min_s64, S64, value, constant(decoder, S64, highest));
    } else {
        value = COMPUTE(decoder, min_u64, U64, value, constant(decoder, U64, highest));
    }
    return is_wide(to) ? value : COMPUTE(decoder, low_word, to, value);
}

static Value integer_to_integer(Decoder *decoder, Value value, Type from, Type to) {
    if (take(decoder, "sat")) return clamp_integer(decoder, value, from, to);
    if (is_wide(to)) return widened(decoder, value, from);
    if (is_wide(from)) return COMPUTE(decoder, low_word, to, value);
    return type_bytes(to) > type_bytes(from) ? extended(decoder, value, from) : value;
}

typedef struct Conversion {
    Type from, to;
    Rounding rounding;
    int whole_rounding; // a Rounding, or -1 to keep the fraction
    bool ties_away, flushes, saturates, rectifies;
} Conversion;

// The source as an f32 or an f64, whichever `*type` then says.
static Value take_float(Decoder *decoder, const Conversion *how, Type *type) {
    Type from = how->from;
    Value value = take_input(decoder, from);
    *type = from == F64 || (type_is_integer(from) && how->to == F64) ? F64 : F32;
    if (type_is_integer(from)) {
        Handler *handler = from_integer[*type == F64][is_wide(from)][type_is_signed(from)];
        value = COMPUTE(decoder, handler, *type, extended(decoder, value, from));
        round_last_op(decoder, how->rounding);
    } else if (from == F16 || from == BF16) {
        value = COMPUTE(decoder, from == F16 ? f16_to_f32 : bf16_to_f32, F32, value);
    } else if (from != *type) {
        refuse_form(decoder);
    }
    if (how->flushes && *type == F32) value = COMPUTE(decoder, flush_subnormal, F32, value);
    if (how->whole_rounding >= 0) value = COMPUTE(decoder, to_whole[*type == F64][how->whole_rounding], *type, value);
    return value;
}

static Value float_to_integer(Decoder *decoder, const Conversion *how) {
    if (how->whole_rounding < 0) refuse_form(decoder);
    Type type, to = how->to, full = is_wide(to) ? to : type_is_signed(to) ? S32 : U32;
    Value value = take_float(decoder, how, &type);
    value = COMPUTE(decoder, to_integer[type == F64][is_wide(to)][type_is_signed(to)], full, value);
    return type_bytes(to) < 4 ? clamp_integer(decoder, value, full, to) : value;
}

// NULL for a rounding that is not simulated.
static Handler *narrowing(const Conversion *how) {
    if (how->to == TF32) return how->ties_away ? f32_to_tf32_ties_away : how->rounding ? NULL : f32_to_tf32;
    switch (how->rounding) {
    case TO_NEAREST: return is_bfloat(how->to) ? f32_to_bf16 : f32_to_f16;
    case TO_ZERO: return is_bfloat(how->to) ? f32_to_bf16_truncated : f32_to_f16_truncated;
    default: return NULL;
    }
}

static Value to_float(Decoder *decoder, const Conversion *how) {
    Type type;
    Value value = take_float(decoder, how, &type);
    if (how->to == F64) {
        if (how->saturates || how->rectifies) refuse_form(decoder);
        return type == F64 ? value : COMPUTE(decoder, f32_to_f64, F64, value);
    }
    if (type == F64) {
        value = COMPUTE(decoder, f64_to_f32, F32, value);
        round_last_op(decoder, how->rounding);
        if (how->flushes) value = COMPUTE(decoder, flush_subnormal, F32, value);
    }
    if (how->saturates) value = COMPUTE(decoder, saturate, F32, value);
    if (how->rectifies) value = COMPUTE(decoder, rectify, F32, value);
    return how->to == F32 ? value : COMPUTE(decoder, narrowing(how), B32, value);
}

static Value convert_fp8(Decoder *decoder, Type from, Type to) {
    require_arch(decoder, 89);
    if (!take(decoder, "rn") || (to == E4M3X2 && !take(decoder, "satfinite"))) refuse_form(decoder);
    Value first = take_input(decoder, from);
    if (from == F32) return COMPUTE(decoder, f32_to_e4m3x2, to, first, take_input(decoder, F32));
    return COMPUTE(decoder, from == F16X2 ? f16x2_to_e4m3x2 : to == F16X2 ? e4m3x2_to_f16x2 : NULL, to, first);
}

static Value convert(Decoder *decoder, Type from, Type to) {
    if (from == E4M3X2 || to == E4M3X2) return convert_fp8(decoder, from, to);
    if (type_is_integer(from) && type_is_integer(to))
        return integer_to_integer(decoder, take_input(decoder, from), from, to);
    Conversion how = {from, to, take_rounding(decoder), .ties_away = to == TF32 && take(decoder, "rna")};
    how.whole_rounding = TAKE_ONE_OF(decoder, "rni", "rzi", "rmi", "rpi");
    how.flushes = take(decoder, "ftz");
    how.saturates = take(decoder, "sat");
    how.rectifies = take(decoder, "relu");
    if (type_is_integer(to)) return float_to_integer(decoder, &how);
    Value first = to_float(decoder, &how);
    if (to != F16X2 && to != BF16X2) return first;
    return COMPUTE(decoder, join_halves, to, to_float(decoder, &how), first); // the first source is the upper half
}

bool decode_convert(Decoder *decoder) {
    if (!take_opcode(decoder, "cvt")) return false;
    Type to = decoder->types[0], from = decoder->types[1];
    if (to <= PRED || to == E4M3 || from <= PRED || decoder->types[2]) refuse_form(decoder);
    if (to == BF16 && from != F32) require_arch(decoder, 90);
    Value target = take_output(decoder, to);
    assign(decoder, target, convert(decoder, from, to));
    return true;
}
