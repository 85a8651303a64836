// Branches, calls and exits; control of dependent launches; hints.
#include "tests/sim/ops/ops.h"

void do_nothing(Warp *warp, const Op *op, Mask lanes) {
    (void)warp, (void)op, (void)lanes;
}

void branch(Warp *warp, const Op *op, Mask lanes) {
    warp_branch(warp, warp->block->ops + op->target, lanes);
}

void exit_lanes(Warp *warp, const Op *op, Mask lanes) {
    (void)op;
    warp_exit(warp, lanes);
}

static void trap(Warp *warp, const Op *op, Mask lanes) {
    (void)op;
    warp_fault(warp, first_lane(lanes), CUDA_ERROR_LAUNCH_FAILED, "the kernel trapped");
}

// Operand 0 is the index, and the `detail` ops that follow are branches.
static void branch_by_index(Warp *warp, const Op *op, Mask lanes) {
    warp->next += op->detail;
    EACH_LANE(lane, lanes) {
        u32 index = operand_of(warp, op, 0)->u32[lane];
        if (index >= op->detail)
            warp_fault(warp, lane, CUDA_ERROR_INVALID_PC, "branch index %u, of %u targets", index, op->detail);
        warp_branch(warp, warp->block->ops + op[1 + index].target, lane_bits[lane]);
    }
}

static void wait_for_predecessors(Warp *warp, const Op *op, Mask lanes) {
    (void)op, (void)lanes;
    global_wait_for_predecessors(warp);
}

static void release_successor(Warp *warp, const Op *op, Mask lanes) {
    (void)op, (void)lanes;
    warp->block->released_early |= !warp->has_waited;
}

static void emit_branch(Decoder *decoder, u32 label) {
    emit(decoder, branch, 0, 0, NULL)->target = label;
}

static void decode_bra(Decoder *decoder) {
    emit_branch(decoder, label_named(decoder, take_operand(decoder)));
}

static void decode_brx(Decoder *decoder) {
    Value index = take_input(decoder, U32);
    const Operand *list = take_operand(decoder);
    const Operand *targets = list->kind == OPERAND_NAME ? look_up(decoder, list->name).targets : NULL;
    if (!targets) refuse(decoder, "expected a list of branch targets");
    Op *op = EMIT(decoder, branch_by_index, 0, index);
    for (const Operand *target = targets; target; target = target->next) op->detail++;
    for (const Operand *target = targets; target; target = target->next)
        emit_branch(decoder, label_named(decoder, target));
}

static const Operand *take_list(Decoder *decoder) {
    return decoder->operands && decoder->operands->kind == OPERAND_LIST ? take_operand(decoder)->items : NULL;
}

static void decode_call(Decoder *decoder) {
    const Operand *results = take_list(decoder), *callee = take_operand(decoder), *arguments = take_list(decoder);
    if (callee->kind != OPERAND_NAME || decoder->operands || *decoder->spelling) refuse_form(decoder);
    inline_call(decoder, results, callee->name, arguments);
}

static void decode_ret(Decoder *decoder) {
    emit(decoder, decoder->return_label ? branch : exit_lanes, 0, 0, NULL)->target = decoder->return_label;
}

// A prefetch may name any address, so only its operands are checked.
static void decode_prefetch(Decoder *decoder) {
    TAKE_ONE_OF(decoder, "L1", "L2", "L2::evict_last", "L2::evict_normal");
    if (take(decoder, "tensormap")) require_arch(decoder, 90);
    take_address(decoder, take_space(decoder));
}

static void decode_nanosleep(Decoder *decoder) {
    take_input(decoder, U32);
}

// A cache policy changes no result, so any value will do.
static void decode_createpolicy(Decoder *decoder) {
    while (TAKE_ONE_OF(decoder, "L2::evict_first", "L2::evict_last", "L2::evict_normal", "L2::evict_unchanged") >= 0) {
    }
    assign(decoder, take_output(decoder, B64), constant(decoder, B64, 0));
    if (decoder->operands) take_input(decoder, F32);
}

static const struct {
    const char *opcode;
    void (*decode)(Decoder *decoder); // or else:
    Handler *handler;
    int arch;
} rows[] = {
    {"bra", .decode = decode_bra},
    {"brx.idx", .decode = decode_brx},
    {"call", .decode = decode_call},
    {"ret", .decode = decode_ret},
    {"prefetch", .decode = decode_prefetch},
    {"nanosleep", .decode = decode_nanosleep},
    {"createpolicy.fractional", .decode = decode_createpolicy},
    {"exit", .handler = exit_lanes},
    {"trap", .handler = trap},
    {"griddepcontrol.wait", .handler = wait_for_predecessors, FIRST_DEPENDENT_LAUNCH_ARCH},
    {"griddepcontrol.launch_dependents", .handler = release_successor, FIRST_DEPENDENT_LAUNCH_ARCH},
};

bool decode_control(Decoder *decoder) {
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (!take_opcode(decoder, rows[i].opcode)) continue;
        take(decoder, "uni");
        require_arch(decoder, rows[i].arch);
        if (rows[i].decode) rows[i].decode(decoder);
        else emit(decoder, rows[i].handler, 0, 0, NULL);
        return true;
    }
    return false;
}
