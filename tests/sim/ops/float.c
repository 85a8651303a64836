// Floating-point arithmetic. Approximate instructions are computed as exactly as the host's library can. Instructions
// on 16-bit formats work in f32 and round the result.
#include <fenv.h>
#include <math.h>

#include "tests/sim/ops/ops.h"

// A NaN loses to a number, and -0 is below +0.
#define SMALLER(a, b) ((a) < (b) || isnan(b) || ((a) == (b) && signbit(a)) ? (a) : (b))
#define LARGER(a, b) ((a) > (b) || isnan(b) || ((a) == (b) && signbit(b)) ? (a) : (b))

// The same for f32, on bits, which vectorizes.
static inline s32 order_of(s32 bits) {
    return bits ^ (bits >> 31 & INT32_MAX);
}

static inline s32 pick(s32 a, s32 b, bool prefer_a) {
    bool a_is_nan = (a & INT32_MAX) > 0x7f800000, b_is_nan = (b & INT32_MAX) > 0x7f800000;
    return b_is_nan | (prefer_a & !a_is_nan) ? a : b;
}

// a * b + c, cut to f32 with the last bit set if anything was lost, so that rounding it to a 16-bit format gives what
// rounding the exact value would. The product is exact in f64, and the two-sum algorithm finds what the addition drops.
static inline u32 fma_rounded_to_odd(f64 a, f64 b, f64 c) {
    f64 product = a * b, sum = product + c, c_kept = sum - product;
    f32 nearest = sum;
    f64 lost = (sum - nearest) + ((product - (sum - c_kept)) + (c - c_kept)); // a NaN unless the sum is finite
    f64 outward = sum < 0 ? -lost : lost;
    return (bits_of_f32(nearest) - (outward < 0)) | (outward < 0) | (outward > 0);
}

// A card gives one NaN, where the host passes on an operand's. So the lanes of a warp's sum agree even on that.
static inline u32 sum_bits(f32 a, f32 b) {
    return isnan(a + b) ? INT32_MAX : bits_of_f32(a + b);
}

// clang-format off
#define BOTH_WIDTHS(name, expression)                                                                                  \
    LOCAL_LANEWISE(name##_f32, f32, f32, expression)                                                                   \
    LOCAL_LANEWISE(name##_f64, f64, f64, expression)

LOCAL_LANEWISE(add_f32, u32, f32, sum_bits(a, b))
LOCAL_LANEWISE(add_f64, f64, f64, a + b)
BOTH_WIDTHS(subtract, a - b)
BOTH_WIDTHS(multiply, a * b)
BOTH_WIDTHS(divide, a / b)
BOTH_WIDTHS(reciprocal, 1 / a)
BOTH_WIDTHS(negate, -a)
LOCAL_LANEWISE(fma_f32, f32, f32, fmaf(a, b, c))
LOCAL_LANEWISE(fma_for_half, u32, f32, fma_rounded_to_odd(a, b, c))
LOCAL_LANEWISE(fma_f64, f64, f64, fma(a, b, c))
LOCAL_LANEWISE(abs_f32, f32, f32, fabsf(a))
LOCAL_LANEWISE(abs_f64, f64, f64, fabs(a))
LOCAL_LANEWISE(copy_sign_f32, f32, f32, copysignf(b, a))
LOCAL_LANEWISE(copy_sign_f64, f64, f64, copysign(b, a))
LOCAL_LANEWISE(root_f32, f32, f32, sqrtf(a))
LOCAL_LANEWISE(root_f64, f64, f64, sqrt(a))
LOCAL_LANEWISE(inverse_root_f32, f32, f32, 1 / sqrt((f64)a))
LOCAL_LANEWISE(inverse_root_f64, f64, f64, 1 / sqrt(a))
LOCAL_LANEWISE(min_f32, s32, s32, pick(a, b, order_of(a) < order_of(b)))
LOCAL_LANEWISE(max_f32, s32, s32, pick(a, b, order_of(a) > order_of(b)))
LOCAL_LANEWISE(min_f64, f64, f64, SMALLER(a, b))
LOCAL_LANEWISE(max_f64, f64, f64, LARGER(a, b))
LOCAL_LANEWISE(min_or_nan_f32, f32, f32, isunordered(a, b) ? NAN : SMALLER(a, b))
LOCAL_LANEWISE(max_or_nan_f32, f32, f32, isunordered(a, b) ? NAN : LARGER(a, b))
LOCAL_LANEWISE(exp2_f32, f32, f32, exp2f(a))
LOCAL_LANEWISE(log2_f32, f32, f32, log2f(a))
LOCAL_LANEWISE(sin_f32, f32, f32, sinf(a))
LOCAL_LANEWISE(cos_f32, f32, f32, cosf(a))
LOCAL_LANEWISE(tanh_f32, f32, f32, tanhf(a))
LANEWISE(flush_subnormal, u32, u32, a & 0x7f800000 ? a : a & 0x80000000)
LANEWISE(saturate, f32, f32, a > 1 ? 1 : a > 0 ? a : 0)
LANEWISE(rectify, f32, f32, a < 0 ? 0 : a)
// clang-format on

typedef struct Row {
    const char *opcode;
    int input_count;
    Handler *f32_handler, *f64_handler;
} Row;

static const Row rows[] = {
    {"fma", 3, fma_f32, fma_f64},
    {"mad", 3, fma_f32, fma_f64},
    {"add", 2, add_f32, add_f64},
    {"sub", 2, subtract_f32, subtract_f64},
    {"mul", 2, multiply_f32, multiply_f64},
    {"div", 2, divide_f32, divide_f64},
    {"min.NaN", 2, min_or_nan_f32, NULL},
    {"max.NaN", 2, max_or_nan_f32, NULL},
    {"min", 2, min_f32, min_f64},
    {"max", 2, max_f32, max_f64},
    {"copysign", 2, copy_sign_f32, copy_sign_f64},
    {"neg", 1, negate_f32, negate_f64},
    {"abs", 1, abs_f32, abs_f64},
    {"rcp", 1, reciprocal_f32, reciprocal_f64},
    {"sqrt", 1, root_f32, root_f64},
    {"rsqrt", 1, inverse_root_f32, inverse_root_f64},
    {"ex2", 1, exp2_f32, NULL},
    {"lg2", 1, log2_f32, NULL},
    {"sin", 1, sin_f32, NULL},
    {"cos", 1, cos_f32, NULL},
    {"tanh", 1, tanh_f32, NULL},
};

static void run_rounded(Warp *warp, const Op *op, Mask lanes) {
    static const int modes[] = {[TO_ZERO] = FE_TOWARDZERO, [DOWNWARD] = FE_DOWNWARD, [UPWARD] = FE_UPWARD};
    fesetround(modes[op->detail]);
    op->inner(warp, op, lanes);
    fesetround(FE_TONEAREST);
}

Rounding take_rounding(Decoder *decoder) {
    return max_of(TO_NEAREST, TAKE_ONE_OF(decoder, "rn", "rz", "rm", "rp"));
}

void round_last_op(Decoder *decoder, Rounding rounding) {
    if (rounding == TO_NEAREST) return;
    Op *op = last_op(decoder);
    op->inner = op->run;
    op->run = run_rounded;
    op->detail = rounding;
}

typedef struct Arithmetic {
    const Row *row;
    Handler *f32_handler;
    Rounding rounding;
    bool flushes, saturates, rectifies;
} Arithmetic;

static Value compute_f32(Decoder *decoder, const Arithmetic *how, Value *inputs) {
    for (int i = 0; how->flushes && i < how->row->input_count; i++)
        inputs[i] = COMPUTE(decoder, flush_subnormal, F32, inputs[i]);
    Value result = compute(decoder, how->f32_handler, F32, how->row->input_count, inputs);
    round_last_op(decoder, how->rounding);
    if (how->flushes) result = COMPUTE(decoder, flush_subnormal, F32, result);
    if (how->saturates) result = COMPUTE(decoder, saturate, F32, result);
    return how->rectifies ? COMPUTE(decoder, rectify, F32, result) : result;
}

static Value compute_half(Decoder *decoder, const Arithmetic *how, Type type, const Value *inputs, bool upper) {
    Value wide[3];
    for (int i = 0; i < how->row->input_count; i++) {
        Value half = upper ? COMPUTE(decoder, high_half, B16, inputs[i]) : inputs[i];
        wide[i] = COMPUTE(decoder, is_bfloat(type) ? bf16_to_f32 : f16_to_f32, F32, half);
    }
    return COMPUTE(decoder, is_bfloat(type) ? f32_to_bf16 : f32_to_f16, B16, compute_f32(decoder, how, wide));
}

static void decode_row(Decoder *decoder, const Row *row, Type type) {
    Handler *handler = is_half(type) && row->f32_handler == fma_f32 ? fma_for_half : row->f32_handler;
    Arithmetic how = {row, handler, take_rounding(decoder), .flushes = take(decoder, "ftz")};
    how.saturates = type != F64 && take(decoder, "sat");
    how.rectifies = is_half(type) && take(decoder, "relu");
    TAKE_ONE_OF(decoder, "approx", "full");
    if (type == TF32 || (is_half(type) && how.rounding) || (is_half(type) && !is_bfloat(type) && how.flushes))
        refuse_form(decoder);
    if (is_bfloat(type) && (handler == add_f32 || handler == subtract_f32 || handler == multiply_f32))
        require_arch(decoder, 90);

    Value target = take_output(decoder, type), inputs[3] = {0}, result;
    for (int i = 0; i < row->input_count; i++) inputs[i] = take_input(decoder, type);
    if (type == F64) {
        result = compute(decoder, row->f64_handler, F64, row->input_count, inputs);
        round_last_op(decoder, how.rounding);
    } else if (type == F32) {
        result = compute_f32(decoder, &how, inputs);
    } else {
        result = compute_half(decoder, &how, type, inputs, false);
        if (type_bytes(type) == 4)
            result = COMPUTE(decoder, join_halves, type, result, compute_half(decoder, &how, type, inputs, true));
    }
    assign(decoder, target, result);
}

bool decode_float(Decoder *decoder) {
    if (!type_is_float(decoder->types[0]) || decoder->types[1]) return false;
    for (const Row *row = rows; row < rows + COUNT_OF(rows); row++) {
        if (!take_opcode(decoder, row->opcode)) continue;
        decode_row(decoder, row, decoder->types[0]);
        return true;
    }
    return false;
}
