// The instructions on mbarriers. Their first input is the mbarrier's address, and their second a number.
#include "tests/sim/ops/ops.h"

static u32 address_in(const Warp *warp, const Op *op, int lane) {
    return operand_of(warp, op, op->output_count)->u32[lane];
}

static u32 number_in(const Warp *warp, const Op *op, int lane) {
    return operand_of(warp, op, op->output_count + 1)->u32[lane];
}

// Takes from `*lanes` those with the same inputs as the first, which can be served together.
static Mask take_alike(const Warp *warp, const Op *op, Mask *lanes) {
    u32 address = address_in(warp, op, first_lane(*lanes)), number = number_in(warp, op, first_lane(*lanes));
    Mask alike = 0;
    for (int lane = 0; lane < LANES; lane++) {
        u32 differences = (address_in(warp, op, lane) ^ address) | (number_in(warp, op, lane) ^ number);
        alike |= differences ? 0 : lane_bits[lane];
    }
    alike &= *lanes;
    *lanes &= ~alike;
    return alike;
}

static void init(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) mbarrier_init(warp, lane, address_in(warp, op, lane), number_in(warp, op, lane));
}

static void invalidate(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) mbarrier_invalidate(warp, lane, address_in(warp, op, lane));
}

static void expect(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) mbarrier_expect(warp, lane, address_in(warp, op, lane), number_in(warp, op, lane));
}

// The output is the state that a wait takes in place of a parity. The detail is whether the arrival releases.
static void arrive(Warp *warp, const Op *op, Mask lanes) {
    while (lanes) {
        Mask alike = take_alike(warp, op, &lanes);
        int first = first_lane(alike);
        u32 count = number_in(warp, op, first) * __builtin_popcount(alike);
        u32 phase = mbarrier_arrive(warp, alike, address_in(warp, op, first), count, op->detail);
        EACH_LANE(lane, alike) operand_of(warp, op, 0)->u64[lane] = phase;
    }
}

static void arrive_after_copies(Warp *warp, const Op *op, Mask lanes) {
    while (lanes) {
        Mask alike = take_alike(warp, op, &lanes);
        int first = first_lane(alike);
        u32 count = number_in(warp, op, first) * __builtin_popcount(alike);
        mbarrier_arrive_after_copies(warp, alike, address_in(warp, op, first), count);
    }
}

static void test(Warp *warp, const Op *op, Mask lanes) {
    while (lanes) {
        Mask alike = take_alike(warp, op, &lanes);
        int first = first_lane(alike);
        u32 parity = number_in(warp, op, first);
        if (parity > 1 && op->detail)
            warp_fault(warp, first, CUDA_ERROR_ILLEGAL_INSTRUCTION, "a phase's parity is %u, not 0 or 1", parity);
        bool ended = mbarrier_test(warp, first, address_in(warp, op, first), parity % 2);
        write_predicate(operand_of(warp, op, 0), ended ? ALL_LANES : 0, alike);
        if (!ended) warp_suspend(warp, YIELDED);
    }
}

static Value take_mbarrier(Decoder *decoder) {
    if (take_space(decoder) != SHARED) refuse_form(decoder);
    return take_whole_address(decoder, SHARED);
}

static void decode_with_number(Decoder *decoder, Handler *handler) {
    Value address = take_mbarrier(decoder);
    EMIT(decoder, handler, 0, address, take_input(decoder, U32));
}

static void decode_arrive(Decoder *decoder) {
    bool releases = TAKE_ONE_OF(decoder, "relaxed", "release") != 0, expects = take(decoder, "expect_tx");
    Value state = take_output(decoder, B64), address = take_mbarrier(decoder), count = constant(decoder, U32, 1);
    if (expects || decoder->operands) require_arch(decoder, 90);
    if (expects) EMIT(decoder, expect, 0, address, take_input(decoder, U32));
    else if (decoder->operands) count = take_input(decoder, U32);
    EMIT(decoder, arrive, 1, state, address, count)->detail = releases;
}

// The detail is whether the number is a parity.
static void decode_wait(Decoder *decoder, bool may_suspend) {
    if (may_suspend) require_arch(decoder, 90);
    take(decoder, "acquire");
    Value ended = take_output(decoder, PRED), address = take_mbarrier(decoder), phase = take_input(decoder, U32);
    if (may_suspend && decoder->operands) take_input(decoder, U32); // for how long
    EMIT(decoder, test, 1, ended, address, phase)->detail = take(decoder, "parity");
}

bool decode_mbarrier(Decoder *decoder) {
    if (take_opcode(decoder, "cp.async.mbarrier.arrive")) {
        Value address = take_mbarrier(decoder); // without .noinc, the arrival is one that it adds to the phase
        EMIT(decoder, arrive_after_copies, 0, address, constant(decoder, U32, take(decoder, "noinc")));
        return true;
    }
    if (!take_opcode(decoder, "mbarrier")) return false;
    TAKE_ONE_OF(decoder, "cta", "cluster");
    if (take(decoder, "init")) decode_with_number(decoder, init);
    else if (take(decoder, "inval")) EMIT(decoder, invalidate, 0, take_mbarrier(decoder));
    else if (take(decoder, "arrive")) decode_arrive(decoder);
    else if (take(decoder, "try_wait")) decode_wait(decoder, true);
    else if (take(decoder, "test_wait")) decode_wait(decoder, false);
    else if (take(decoder, "expect_tx.relaxed") || take(decoder, "expect_tx")) decode_with_number(decoder, expect);
    else refuse_form(decoder);
    return true;
}
