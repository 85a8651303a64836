// What the instruction families share. Each file in ops/ holds a family's handlers and the decoding that picks them.
#pragma once

#include "tests/sim/decode/decoder.h"
#include "tests/sim/warp.h"

// Defines a handler that sets member `Out` of operand 0 to `expression` in each lane. The expression sees operands 1
// to 3 as `a`, `b` and `c` of type `In`, and any of the four after operand 0 as ARGUMENT(index, Type) or, a predicate,
// as HOLDS(index).
#define ARGUMENT(index, Type) (inputs[(index)-1]->Type[lane])
#define HOLDS(index) ((inputs[(index)-1]->predicate & lane_bits[lane]) != 0)
#define LANEWISE(name, Out, In, expression)                                                                            \
    ALWAYS_INLINE Out name##_in_lane(const Register *const *inputs, int lane) {                                        \
        __attribute__((unused)) In a = ARGUMENT(1, In), b = ARGUMENT(2, In), c = ARGUMENT(3, In);                      \
        return (expression);                                                                                           \
    }                                                                                                                  \
    void name(Warp *warp, const Op *op, Mask lanes) {                                                                  \
        Register *output = operand_of(warp, op, 0);                                                                    \
        const Register *inputs[] = {operand_of(warp, op, 1), operand_of(warp, op, 2), operand_of(warp, op, 3),         \
                                    operand_of(warp, op, 4)};                                                          \
        if (lanes == ALL_LANES) {                                                                                      \
            INDEPENDENT_LANES                                                                                          \
            for (int lane = 0; lane < LANES; lane++) output->Out[lane] = name##_in_lane(inputs, lane);                 \
        } else {                                                                                                       \
            EACH_LANE(lane, lanes) output->Out[lane] = name##_in_lane(inputs, lane);                                   \
        }                                                                                                              \
    }

// The same, for a handler that only its own file names.
#define LOCAL_LANEWISE(name, Out, In, expression)                                                                      \
    static Handler name;                                                                                               \
    LANEWISE(name, Out, In, expression)

// Two slots are the same or apart, so no lane's output is another's input. Clang tests that at run time: its own
// pragma warns of every loop that it cannot vectorize.
#ifdef __clang__
#define INDEPENDENT_LANES
#else
#define INDEPENDENT_LANES _Pragma("GCC ivdep")
#endif

// control.c
Handler do_nothing, branch, exit_lanes;

// move.c
Handler copy_predicate, copy_32, copy_64, low_word, high_word, join_words, high_half, join_halves;
Handler widen_signed, widen_unsigned;
Handler extend_sign, extend_zero; // by the number of bits in operand 2

// integer.c
Handler add_64, min_s64, max_s64, min_u64;

// compare.c
Handler not_predicate;

// float.c
typedef enum Rounding { TO_NEAREST, TO_ZERO, DOWNWARD, UPWARD } Rounding;
Handler flush_subnormal, saturate, rectify;
Rounding take_rounding(Decoder *decoder);
void round_last_op(Decoder *decoder, Rounding rounding);

// convert.c
Handler f16_to_f32, bf16_to_f32, f32_to_f16, f32_to_bf16;

// access.c
Space take_space(Decoder *decoder);
// Takes .relaxed, .acquire, .release or .acq_rel and the scope beside it.
typedef struct Ordering {
    bool is_strong, acquires, releases;
    bool is_local; // its scope is the block, so it does nothing for other blocks
} Ordering;
Ordering take_ordering(Decoder *decoder);

// bulk_copy.c
Value take_whole_address(Decoder *decoder, Space space); // with its offset added

// matrix.c
void transpose_tile(void *target, const void *source);  // 8x8 elements of 16 bits
bool gather_warp(Warp *warp, const Op *op, Mask lanes); // as warp_converge, for all 32 lanes
// Adds to `octets` times four registers of sums what mma would: `a` is four tiles, and `b` two for each octet.
void multiply_octets(Register *const *sums, const u32 *a, const u32 *b, u32 octets, Type type);

// barrier.c
Handler fence;

static inline bool is_half(Type type) {
    return type >= F16 && type <= BF16X2;
}

static inline bool is_bfloat(Type type) {
    return type == BF16 || type == BF16X2;
}
