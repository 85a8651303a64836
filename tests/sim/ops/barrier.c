// Barriers among a block's warps and among a warp's lanes, and fences.
#include "tests/sim/ops/ops.h"

// A barrier op's detail. Its inputs are the barrier's number, a count of threads (0: all) and a predicate.
typedef enum BarrierKind { SYNC, ARRIVE, COUNT_VOTES, ALL_VOTE, ANY_VOTES } BarrierKind;
enum { KIND_BITS = 7, ALIGNED = 8 }; // ALIGNED: every thread is to reach the barrier through this instruction

void fence(Warp *warp, const Op *op, Mask lanes) {
    (void)op, (void)lanes;
    global_fence(warp);
}

void synchronize_lanes(Warp *warp, const Op *op, Mask lanes) {
    Mask members = 0;
    EACH_LANE(lane, lanes) members |= operand_of(warp, op, 0)->u32[lane];
    if (warp_converge(warp, op, lanes, members)) order_lanes(warp);
}

static void deliver_votes(Warp *warp, const Barrier *barrier) {
    const Op *op = warp->next - 1;
    BarrierKind kind = op->detail & KIND_BITS;
    Register *result = operand_of(warp, op, 0);
    if (kind == COUNT_VOTES) {
        EACH_LANE(lane, warp->alive) result->u32[lane] = barrier->votes;
    } else if (kind != SYNC) {
        bool holds = kind == ALL_VOTE ? barrier->votes == barrier->threads : barrier->votes > 0;
        write_predicate(result, holds ? ALL_LANES : 0, warp->alive);
    }
}

static void release_if_complete(Block *block, Barrier *barrier) {
    bool complete = barrier->expected_warps ? (u32)__builtin_popcount(barrier->arrived) == barrier->expected_warps
                                            : !(block->running_warps & ~barrier->arrived);
    if (!barrier->arrived || !complete) return;
    if (!barrier->expected_warps) order_block(block);
    EACH_LANE(i, barrier->waiting) {
        if (barrier->expected_warps) order_acquire(&block->warps[i], &block->barrier_clocks[barrier - block->barriers]);
        deliver_votes(&block->warps[i], barrier);
        block->warps[i].state = YIELDED;
    }
    *barrier = (Barrier){0};
}

void barriers_release(Block *block) {
    for (int i = 0; i < BARRIERS; i++) release_if_complete(block, &block->barriers[i]);
}

static void arrive(Warp *warp, const Op *op, Mask lanes) {
    if (!warp_converge(warp, op, lanes, warp->alive)) return;
    int lane = first_lane(lanes);
    u32 number = operand_of(warp, op, op->output_count)->u32[lane];
    u32 threads = operand_of(warp, op, op->output_count + 1)->u32[lane];
    if (number >= BARRIERS || threads % LANES)
        warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "barrier %u for %u threads does not exist", number,
                   threads);

    Barrier *barrier = &warp->block->barriers[number];
    if (!barrier->arrived) *barrier = (Barrier){op, .expected_warps = threads / LANES};
    bool must_match = !threads && op->detail & ALIGNED;
    if (barrier->expected_warps != threads / LANES || (must_match && barrier->op != op) ||
        barrier->arrived >> warp->index & 1)
        warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "mismatched barrier: warp %d reached barrier %u at line %d",
                   first_lane(barrier->arrived), number, barrier->op->line);
    if (threads) {
        Clock *clock = &warp->block->barrier_clocks[number];
        if (!barrier->arrived) clock_clear(warp->block, clock);
        order_release(warp, ALL_LANES, clock);
    }
    barrier->arrived |= 1u << warp->index;
    barrier->threads += __builtin_popcount(lanes);
    barrier->votes += __builtin_popcount(lanes & operand_of(warp, op, op->output_count + 2)->predicate);
    if ((op->detail & KIND_BITS) != ARRIVE) {
        barrier->waiting |= 1u << warp->index;
        warp_suspend(warp, AT_BARRIER);
    }
    release_if_complete(warp->block, barrier);
}

static void decode_block_barrier(Decoder *decoder, bool aligned) {
    take(decoder, "cta");
    aligned |= take(decoder, "aligned");
    bool votes = take(decoder, "red");
    int kind = votes ? TAKE_ONE_OF(decoder, "popc", "and", "or") : TAKE_ONE_OF(decoder, "sync", "arrive");
    if (kind < 0) refuse_form(decoder);
    kind += votes ? COUNT_VOTES : SYNC;

    Value result = votes ? take_output(decoder, kind == COUNT_VOTES ? U32 : PRED) : ALWAYS;
    Value number = take_input(decoder, U32);
    bool counted = decoder->operands && (!votes || decoder->operands->next);
    Value threads = counted ? take_input(decoder, U32) : constant(decoder, U32, 0);
    Op *op = votes ? EMIT(decoder, arrive, 1, result, number, threads, take_input(decoder, PRED))
                   : EMIT(decoder, arrive, 0, number, threads, ALWAYS);
    op->detail = kind | (aligned ? ALIGNED : 0);
}

// Only a fence that reaches other blocks has anything to order here.
static void decode_fence(Decoder *decoder) {
    TAKE_ONE_OF(decoder, "sc", "acq_rel", "acquire", "release");
    if (take(decoder, "cta")) return;
    if (TAKE_ONE_OF(decoder, "gl", "gpu", "sys") < 0) refuse_form(decoder);
    emit(decoder, fence, 0, 0, NULL);
}

bool decode_barrier(Decoder *decoder) {
    if (take_opcode(decoder, "bar.warp.sync")) EMIT(decoder, synchronize_lanes, 0, take_input(decoder, B32));
    else if (take_opcode(decoder, "bar")) decode_block_barrier(decoder, true);
    else if (take_opcode(decoder, "barrier")) decode_block_barrier(decoder, false);
    else if (take_opcode(decoder, "membar") || take_opcode(decoder, "fence")) decode_fence(decoder);
    else return false;
    return true;
}
