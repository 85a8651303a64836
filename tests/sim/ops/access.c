// ld, st and cp.async: between registers, where an element's lanes lie together, and a Request, where a lane's do.
#include "tests/sim/ops/ops.h"

// An access op's detail. Its operands are the elements and then the address.
typedef union Access {
    u32 detail;
    struct {
        u8 space, coherence, copy_bytes;
    };
} Access;

ALWAYS_INLINE void begin(Request *request, const Warp *warp, const Op *op, Mask lanes, int count, u32 element_bytes) {
    Access access = {op->detail};
    request_begin(request, warp, operand_of(warp, op, count), op->offset_bytes, access.space, lanes,
                  count * element_bytes);
    request->coherence = access.coherence;
}

ALWAYS_INLINE void count_flight(Warp *warp, const Op *op, const Request *request, Mask lanes) {
    if (!settings.counters_path || request->bytes != MAX_ACCESS_BYTES || !lanes) return;
    if (is_device_address(request->addresses[first_lane(lanes)]))
        flight_ask(warp, op, __builtin_popcount(lanes) * MAX_ACCESS_BYTES);
}

#define ACCESS_HANDLERS(Element, Lane, count)                                                                          \
    static void load_##count##_##Element(Warp *warp, const Op *op, Mask lanes) {                                       \
        Request request;                                                                                               \
        begin(&request, warp, op, lanes, count, sizeof(Element));                                                      \
        request_load(warp, &request, (Access){op->detail}.space);                                                      \
        count_flight(warp, op, &request, lanes);                                                                       \
        const Element *data = (const Element *)request.data;                                                           \
        Register *elements[count];                                                                                     \
        for (int i = 0; i < (count); i++) elements[i] = operand_of(warp, op, i);                                       \
        if (lanes == ALL_LANES) {                                                                                      \
            INDEPENDENT_LANES                                                                                          \
            for (int lane = 0; lane < LANES; lane++)                                                                   \
                for (int i = 0; i < (count); i++) elements[i]->Lane[lane] = data[lane * (count) + i];                  \
        } else {                                                                                                       \
            EACH_LANE(lane, lanes)                                                                                     \
            for (int i = 0; i < (count); i++) elements[i]->Lane[lane] = data[lane * (count) + i];                      \
        }                                                                                                              \
        if (request.coherence == STRONG) warp_poll(warp, op, lanes);                                                   \
    }                                                                                                                  \
    static void store_##count##_##Element(Warp *warp, const Op *op, Mask lanes) {                                      \
        Request request;                                                                                               \
        begin(&request, warp, op, lanes, count, sizeof(Element));                                                      \
        const Register *elements[count];                                                                               \
        for (int i = 0; i < (count); i++) elements[i] = operand_of(warp, op, i);                                       \
        INDEPENDENT_LANES                                                                                              \
        for (int lane = 0; lane < LANES; lane++)                                                                       \
            for (int i = 0; i < (count); i++) ((Element *)request.data)[lane * (count) + i] = elements[i]->Lane[lane]; \
        request_store(warp, &request, (Access){op->detail}.space);                                                     \
    }

// clang-format off
#define EACH_SHAPE(X)                                                                                                  \
    X(u8, u32, 1)  X(u8, u32, 2)  X(u8, u32, 4)                                                                        \
    X(u16, u32, 1) X(u16, u32, 2) X(u16, u32, 4)                                                                       \
    X(u32, u32, 1) X(u32, u32, 2) X(u32, u32, 4)                                                                       \
    X(u64, u64, 1) X(u64, u64, 2)
// clang-format on

EACH_SHAPE(ACCESS_HANDLERS)

typedef struct Shape {
    u32 element_bytes;
    int count;
    Handler *load, *store;
} Shape;

#define SHAPE_ROW(Element, Lane, count) {sizeof(Element), count, load_##count##_##Element, store_##count##_##Element},
static const Shape shapes[] = {EACH_SHAPE(SHAPE_ROW)};

// A kernel parameter at an offset that decoding has checked. The detail is its size.
static void load_parameter(Warp *warp, const Op *op, Mask lanes) {
    const u8 *source = warp->block->launch->parameters + op->offset_bytes;
    Register *target = operand_of(warp, op, 0);
    if (op->detail == 8) {
        u64 value = *(const u64 *)source;
        if (lanes == ALL_LANES)
            for (int lane = 0; lane < LANES; lane++) target->u64[lane] = value;
        else EACH_LANE(lane, lanes) target->u64[lane] = value;
        return;
    }
    u32 value = op->detail == 4 ? *(const u32 *)source : op->detail == 2 ? *(const u16 *)source : *source;
    u32 words[LANES];
    for (int lane = 0; lane < LANES; lane++) words[lane] = value;
    write_words(target, words, lanes);
}

// Operands: the shared address, the global one, how many bytes to read.
static void copy_async(Warp *warp, const Op *op, Mask lanes) {
    Access access = {op->detail};
    const u32 *counts = operand_of(warp, op, 2)->u32;
    Request request;
    request_begin(&request, warp, operand_of(warp, op, 1), op->offset_bytes, GLOBAL, lanes, access.copy_bytes);
    request.coherence = access.coherence;
    global_load_partly(warp, &request, counts);
    Mask reading = lanes;
    for (int lane = 0; lane < LANES; lane++) reading &= counts[lane] ? ALL_LANES : ~lane_bits[lane];
    count_flight(warp, op, &request, reading);
    request_begin(&request, warp, operand_of(warp, op, 0), 0, SHARED, lanes, access.copy_bytes);
    shared_begin_copy(warp, &request);
}

static void commit_copies(Warp *warp, const Op *op, Mask lanes) {
    (void)op;
    shared_commit_copies(warp, lanes);
    if (settings.counters_path) flight_commit(warp);
}

static void wait_for_copies(Warp *warp, const Op *op, Mask lanes) {
    u32 groups_left = operand_of(warp, op, 0)->u32[first_lane(lanes)];
    shared_wait_for_copies(warp, lanes, groups_left);
    if (settings.counters_path) flight_wait(warp, groups_left);
}

Space take_space(Decoder *decoder) {
    static const Space spaces[] = {GENERIC, GLOBAL, SHARED, SHARED, PARAMETER, PARAMETER, PARAMETER, LOCAL, CONSTANT};
    return spaces[1 + TAKE_ONE_OF(decoder, "global", "shared", "shared::cta", "param", "param::entry", "param::func",
                                  "local", "const")];
}

Ordering take_ordering(Decoder *decoder) {
    enum {
        NONE = -1,
        RELAXED,
        ACQUIRE,
        RELEASE,
        BOTH
    } semantics = TAKE_ONE_OF(decoder, "relaxed", "acquire", "release", "acq_rel");
    if (TAKE_ONE_OF(decoder, "cta", "gpu", "sys") == 0) return (Ordering){.is_local = true};
    return (Ordering){
        .is_strong = semantics != NONE,
        .acquires = semantics == ACQUIRE || semantics == BOTH,
        .releases = semantics == RELEASE || semantics == BOTH,
    };
}

// Returns whether a cache policy follows the other operands.
static bool take_cache_hints(Decoder *decoder) {
    TAKE_ONE_OF(decoder, "L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
                "L1::no_allocate");
    TAKE_ONE_OF(decoder, "L2::64B", "L2::128B", "L2::256B");
    return take(decoder, "L2::cache_hint");
}

static Coherence take_coherence(Decoder *decoder, Ordering ordering) {
    bool uncached = TAKE_ONE_OF(decoder, "cg", "cv") >= 0;
    TAKE_ONE_OF(decoder, "weak", "ca", "cs", "lu", "wb", "wt");
    if (take(decoder, "volatile") || ordering.is_strong) return STRONG;
    return take(decoder, "nc") ? READ_ONLY : uncached ? UNCACHED : CACHED;
}

static const Shape *take_shape(Decoder *decoder) {
    int count = 1 << (1 + TAKE_ONE_OF(decoder, "v2", "v4"));
    for (const Shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++)
        if (shape->count == count && shape->element_bytes == type_bytes(decoder->types[0])) return shape;
    refuse_form(decoder);
}

// Most parameter loads name their offset outright, and every warp of every block makes several.
static bool load_known_parameters(Decoder *decoder, const Shape *shape, const Value *elements, Address address) {
    const ValueInfo *base = &decoder->values.items[address.base];
    u64 offset = base->bits + address.offset_bytes, bytes = shape->count * shape->element_bytes;
    if (address.space != PARAMETER || !base->is_constant) return false;
    if (offset % bytes || offset >= decoder->kernel->parameter_bytes) return false;
    for (int i = 0; i < shape->count; i++) {
        Op *op = EMIT(decoder, load_parameter, 1, elements[i]);
        op->detail = shape->element_bytes;
        op->offset_bytes = offset + i * shape->element_bytes;
    }
    return true;
}

static void decode_transfer(Decoder *decoder, bool loads) {
    const Shape *shape = take_shape(decoder);
    Space space = take_space(decoder);
    Ordering ordering = take_ordering(decoder);
    Coherence coherence = take_coherence(decoder, ordering);
    Value operands[5];
    if (loads) take_outputs(decoder, decoder->types[0], operands, shape->count);
    Address address = take_address(decoder, space);
    if (!loads) take_inputs(decoder, decoder->types[0], operands, shape->count);
    if (take_cache_hints(decoder)) take_input(decoder, B64);
    if (loads && load_known_parameters(decoder, shape, operands, address)) return;

    operands[shape->count] = address.base;
    if (ordering.releases) emit(decoder, fence, 0, 0, NULL);
    Op *op = emit(decoder, loads ? shape->load : shape->store, loads ? shape->count : 0, shape->count + 1, operands);
    op->detail = (Access){.space = address.space, .coherence = coherence}.detail;
    op->offset_bytes = address.offset_bytes;
    if (ordering.acquires) emit(decoder, fence, 0, 0, NULL);
}

LOCAL_LANEWISE(add_offset, u32, u32, a + b)
LOCAL_LANEWISE(unless_ignored, u32, u32, HOLDS(2) ? 0 : a)

// The optional fourth operand of cp.async: a count of bytes, or a predicate that makes it 0.
static Value take_source_bytes(Decoder *decoder, u32 bytes, bool has_policy) {
    const Operand *operand = decoder->operands;
    if (!operand || (has_policy && !operand->next)) return constant(decoder, U32, bytes);
    Symbol symbol = operand->kind == OPERAND_NAME ? look_up(decoder, operand->name) : (Symbol){.kind = MEMORY_SYMBOL};
    if (symbol.kind != REGISTER_SYMBOL || decoder->values.items[symbol.number].type != PRED)
        return take_input(decoder, U32);
    return COMPUTE(decoder, unless_ignored, U32, constant(decoder, U32, bytes), take_input(decoder, PRED));
}

static void decode_copy(Decoder *decoder, Coherence coherence) {
    if (TAKE_ONE_OF(decoder, "shared", "shared::cta") < 0 || !take(decoder, "global")) refuse_form(decoder);
    bool has_policy = take_cache_hints(decoder);
    Address target = take_address(decoder, SHARED), source = take_address(decoder, GLOBAL);
    const Operand *size = take_operand(decoder);
    u64 bytes = size->kind == OPERAND_INTEGER ? size->number : 0;
    if (bytes != 16 && (coherence == UNCACHED || (bytes != 4 && bytes != 8))) refuse_form(decoder);
    Value source_bytes = take_source_bytes(decoder, bytes, has_policy);
    if (has_policy) take_input(decoder, B64);
    if (target.offset_bytes)
        target.base = COMPUTE(decoder, add_offset, U32, target.base, constant(decoder, U32, target.offset_bytes));
    Op *op = EMIT(decoder, copy_async, 0, target.base, source.base, source_bytes);
    op->detail = (Access){.coherence = coherence, .copy_bytes = bytes}.detail;
    op->offset_bytes = source.offset_bytes;
}

bool decode_access(Decoder *decoder) {
    if (take_opcode(decoder, "ld") || take_opcode(decoder, "ldu")) {
        decode_transfer(decoder, true);
    } else if (take_opcode(decoder, "st")) {
        decode_transfer(decoder, false);
    } else if (take_opcode(decoder, "cp.async.ca")) {
        decode_copy(decoder, CACHED);
    } else if (take_opcode(decoder, "cp.async.cg")) {
        decode_copy(decoder, UNCACHED);
    } else if (take_opcode(decoder, "cp.async.commit_group")) {
        emit(decoder, commit_copies, 0, 0, NULL);
    } else if (take_opcode(decoder, "cp.async.wait_group")) {
        EMIT(decoder, wait_for_copies, 0, take_input(decoder, U32));
    } else if (take_opcode(decoder, "cp.async.wait_all")) {
        emit(decoder, commit_copies, 0, 0, NULL);
        EMIT(decoder, wait_for_copies, 0, constant(decoder, U32, 0));
    } else {
        return false;
    }
    return true;
}
