// Exchanges among the lanes of a warp: shfl, vote, match, redux, activemask. An op's last operand is its member mask.
#include "tests/sim/ops/ops.h"

typedef enum ShuffleMode { UP, DOWN, BUTTERFLY, INDEX } ShuffleMode;
typedef enum VoteMode { ALL, ANY, UNIFORM, BALLOT } VoteMode;
typedef enum Reduction { ADD, MIN, MAX, AND, OR, XOR, SIGNED_MIN, SIGNED_MAX } Reduction;

static const u32 *members_of(const Warp *warp, const Op *op) {
    return operand_of(warp, op, op->operand_count - 1)->u32;
}

static bool gather_members(Warp *warp, const Op *op, Mask lanes) {
    const u32 *masks = members_of(warp, op);
    Mask members = 0;
    for (int lane = 0; lane < LANES; lane++) members |= masks[lane] & -(Mask)((lanes & lane_bits[lane]) != 0);
    if (!warp_converge(warp, op, lanes, members)) return false;
    order_lanes(warp);
    return true;
}

// Operands: value, in range; source, lane or distance, clamp and segment mask. A lane that does not take part gives
// poison.
ALWAYS_INLINE void shuffle(Warp *warp, const Op *op, Mask lanes, ShuffleMode mode) {
    if (!gather_members(warp, op, lanes)) return;
    const u32 *values = operand_of(warp, op, 2)->u32, *members = members_of(warp, op);
    const s32 *steps = operand_of(warp, op, 3)->s32, *controls = operand_of(warp, op, 4)->s32;
    s32 sources[LANES];
    u32 results[LANES];
    Mask in_range = 0;
    for (int lane = 0; lane < LANES; lane++) {
        s32 step = steps[lane] & 31, segment = controls[lane] >> 8 & 31;
        s32 first = lane & segment, limit = first | (controls[lane] & 31 & ~segment);
        s32 source = mode == UP          ? lane - step
                     : mode == DOWN      ? lane + step
                     : mode == BUTTERFLY ? lane ^ step
                                         : first | (step & ~segment);
        bool valid = mode == UP ? source >= limit : source <= limit;
        in_range |= lane_bits[lane] & -(Mask)valid;
        sources[lane] = valid ? source : lane;
    }
    for (int lane = 0; lane < LANES; lane++)
        results[lane] = values[sources[lane]] | (((lanes & members[lane]) >> sources[lane] & 1) - 1);
    write_words(operand_of(warp, op, 0), results, lanes);
    write_predicate(operand_of(warp, op, 1), in_range, lanes);
}

#define SHUFFLE(name, mode)                                                                                            \
    static void name(Warp *warp, const Op *op, Mask lanes) {                                                           \
        shuffle(warp, op, lanes, mode);                                                                                \
    }
SHUFFLE(shuffle_up, UP)
SHUFFLE(shuffle_down, DOWN)
SHUFFLE(shuffle_butterfly, BUTTERFLY)
SHUFFLE(shuffle_index, INDEX)

static void vote(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_members(warp, op, lanes)) return;
    Register *result = operand_of(warp, op, 0);
    Mask votes = operand_of(warp, op, 1)->predicate;
    EACH_LANE(lane, lanes) {
        Mask voters = members_of(warp, op)[lane] & lanes, ayes = votes & voters;
        bool holds = op->detail == ANY ? ayes : ayes == voters || (op->detail == UNIFORM && !ayes);
        if (op->detail == BALLOT) result->u32[lane] = ayes;
        else write_predicate(result, holds ? ALL_LANES : 0, lane_bits[lane]);
    }
}

// Operands: the matching lanes, whether all match; a 64-bit value. The detail is ALL or ANY.
static void match(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_members(warp, op, lanes)) return;
    const u64 *values = operand_of(warp, op, 2)->u64;
    EACH_LANE(lane, lanes) {
        Mask members = members_of(warp, op)[lane] & lanes, equal = 0;
        for (int other = 0; other < LANES; other++) equal |= values[other] == values[lane] ? lane_bits[other] : 0;
        equal &= members;
        operand_of(warp, op, 0)->u32[lane] = op->detail == ANY || equal == members ? equal : 0;
        write_predicate(operand_of(warp, op, 1), equal == members ? ALL_LANES : 0, lane_bits[lane]);
    }
}

static u32 combine(Reduction reduction, u32 a, u32 b) {
    switch (reduction) {
    case ADD: return a + b;
    case MIN: return min_of(a, b);
    case MAX: return max_of(a, b);
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case SIGNED_MIN: return min_of((s32)a, (s32)b);
    default: return max_of((s32)a, (s32)b);
    }
}

static void reduce(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_members(warp, op, lanes)) return;
    const u32 *values = operand_of(warp, op, 1)->u32;
    for (Mask pending = lanes; pending;) {
        int leader = first_lane(pending);
        Mask others = members_of(warp, op)[leader] & pending & ~lane_bits[leader], group = others | lane_bits[leader];
        u32 total = values[leader];
        EACH_LANE(lane, others) total = combine(op->detail, total, values[lane]);
        EACH_LANE(lane, group) operand_of(warp, op, 0)->u32[lane] = total;
        pending &= ~group;
    }
}

static void active_mask(Warp *warp, const Op *op, Mask lanes) {
    EACH_LANE(lane, lanes) operand_of(warp, op, 0)->u32[lane] = lanes;
}

// Operands: the leader's lane, whether this is the leader, the members.
static void elect(Warp *warp, const Op *op, Mask lanes) {
    if (!gather_members(warp, op, lanes)) return;
    EACH_LANE(lane, lanes) operand_of(warp, op, 0)->u32[lane] = first_lane(lanes);
    write_predicate(operand_of(warp, op, 1), lane_bits[first_lane(lanes)], lanes);
}

static int required(Decoder *decoder, int choice) {
    if (choice < 0 || !take(decoder, "sync")) refuse_form(decoder);
    return choice;
}

static void decode_shfl(Decoder *decoder) {
    static Handler *const handlers[] = {shuffle_up, shuffle_down, shuffle_butterfly, shuffle_index};
    ShuffleMode mode = required(decoder, TAKE_ONE_OF(decoder, "up", "down", "bfly", "idx"));
    Value operands[6];
    operands[0] = take_output_pair(decoder, B32, &operands[1]);
    for (int i = 2; i < 6; i++) operands[i] = take_input(decoder, B32);
    emit(decoder, handlers[mode], 2, 6, operands);
}

static void decode_vote(Decoder *decoder) {
    VoteMode mode = required(decoder, TAKE_ONE_OF(decoder, "all", "any", "uni", "ballot"));
    Value result = take_output(decoder, mode == BALLOT ? B32 : PRED), votes = take_input(decoder, PRED);
    EMIT(decoder, vote, 1, result, votes, take_input(decoder, B32))->detail = mode;
}

static void decode_match(Decoder *decoder, Type type) {
    VoteMode mode = required(decoder, TAKE_ONE_OF(decoder, "all", "any"));
    Value all_match, result = take_output_pair(decoder, B32, &all_match);
    Value value = widened(decoder, take_input(decoder, type), type);
    EMIT(decoder, match, 2, result, all_match, value, take_input(decoder, B32))->detail = mode;
}

static void decode_redux(Decoder *decoder, Type type) {
    Reduction reduction = required(decoder, TAKE_ONE_OF(decoder, "add", "min", "max", "and", "or", "xor"));
    if (!type_is_integer(type)) refuse_form(decoder);
    if (type == S32 && reduction == MIN) reduction = SIGNED_MIN;
    if (type == S32 && reduction == MAX) reduction = SIGNED_MAX;
    Value result = take_output(decoder, B32), value = take_input(decoder, B32);
    EMIT(decoder, reduce, 1, result, value, take_input(decoder, B32))->detail = reduction;
}

static void decode_elect(Decoder *decoder) {
    require_arch(decoder, 90);
    Value is_leader, leader = take_output_pair(decoder, B32, &is_leader);
    EMIT(decoder, elect, 2, leader, is_leader, take_input(decoder, B32));
}

bool decode_collective(Decoder *decoder) {
    if (take_opcode(decoder, "shfl")) decode_shfl(decoder);
    else if (take_opcode(decoder, "vote")) decode_vote(decoder);
    else if (take_opcode(decoder, "match")) decode_match(decoder, decoder->types[0]);
    else if (take_opcode(decoder, "redux")) decode_redux(decoder, decoder->types[0]);
    else if (take_opcode(decoder, "elect.sync")) decode_elect(decoder);
    else if (take_opcode(decoder, "activemask")) EMIT(decoder, active_mask, 1, take_output(decoder, B32));
    else return false;
    return true;
}
