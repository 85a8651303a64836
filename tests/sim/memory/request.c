// Sends a request to its state space. Local and parameter memory, which no other thread can change, end here.
#include "tests/sim/memory/request.h"

#include <inttypes.h>

#include "tests/sim/warp.h"

static const Space windowed_spaces[] = {SHARED, LOCAL, PARAMETER};

enum { WINDOW_BYTES = 1 << 24, WINDOW_TAG = FIRST_DEVICE_TAG + MAX_DEVICES }; // the tag is no device's

// The low half is not zero, so that a generic address cut to 32 bits is not a valid shared one.
u64 window_of(Space space) {
    return space == GLOBAL || space == CONSTANT ? 0 : ((u64)WINDOW_TAG << 56) + 0x40000000 + ((u64)space << 32);
}

void request_begin(Request *request, const Warp *warp, const Register *base, s64 offset, Space space, Mask lanes,
                   u32 bytes) {
    u64 *restrict addresses = request->addresses;
    if (space == SHARED)
        for (int lane = 0; lane < LANES; lane++) addresses[lane] = (u32)(base->u32[lane] + offset);
    else
        for (int lane = 0; lane < LANES; lane++) addresses[lane] = base->u64[lane] + offset;
    request->lanes = lanes;
    request->bytes = bytes;
    request->coherence = CACHED;

    u64 any_bits = 0;
    for (int lane = 0; lane < LANES; lane++) any_bits |= addresses[lane];
    if (!(any_bits & (bytes - 1))) return;
    EACH_LANE(lane, lanes) {
        if (addresses[lane] & (bytes - 1))
            warp_fault(warp, lane, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: %u bytes at address 0x%" PRIx64, bytes,
                       addresses[lane]);
    }
}

// Narrows a generic request to those of `*pending` that share the first one's space, and returns that space.
static Space take_one_space(Request *request, Mask *pending) {
    Space first = GENERIC;
    request->lanes = 0;
    EACH_LANE(lane, *pending) {
        Space space = GLOBAL;
        for (size_t i = 0; i < COUNT_OF(windowed_spaces); i++)
            if (request->addresses[lane] - window_of(windowed_spaces[i]) < WINDOW_BYTES) space = windowed_spaces[i];
        if (first == GENERIC) first = space;
        if (space != first) continue;
        request->lanes |= lane_bits[lane];
        request->addresses[lane] -= window_of(space);
    }
    *pending &= ~request->lanes;
    return first;
}

static u8 *private_bytes(const Warp *warp, const Request *request, Space space, int lane) {
    const Launch *launch = warp->block->launch;
    u64 size = space == LOCAL ? launch->kernel->local_bytes : launch->kernel->parameter_bytes;
    u64 address = request->addresses[lane];
    if (address >= size || address + request->bytes > size)
        warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
                   "out of bounds: %u bytes at offset %" PRId64 " of %" PRIu64 " bytes of %s memory", request->bytes,
                   (s64)address, size, space == LOCAL ? "local" : "parameter");
    return (space == LOCAL ? warp->local + lane * size : launch->parameters) + address;
}

ALWAYS_INLINE void load_private(const Warp *warp, Request *request, Space space, u32 bytes) {
    EACH_LANE(lane, request->lanes)
    memcpy(request->data + lane * bytes, private_bytes(warp, request, space, lane), bytes);
}

ALWAYS_INLINE void store_local(const Warp *warp, const Request *request, u32 bytes) {
    EACH_LANE(lane, request->lanes)
    memcpy(private_bytes(warp, request, LOCAL, lane), request->data + lane * bytes, bytes);
}

static _Noreturn void fault_space(const Warp *warp, const Request *request) {
    warp_fault(warp, first_lane(request->lanes), CUDA_ERROR_INVALID_ADDRESS_SPACE,
               "the address is in a state space that this instruction cannot change");
}

void request_load(Warp *warp, Request *request, Space space) {
    switch (space) {
    case GENERIC:
        for (Mask pending = request->lanes; pending;) request_load(warp, request, take_one_space(request, &pending));
        break;
    case GLOBAL:
    case CONSTANT: global_load(warp, request); break;
    case SHARED: shared_load(warp, request); break;
    default: WITH_CONSTANT_BYTES(request->bytes, load_private, warp, request, space)
    }
}

void request_store(Warp *warp, Request *request, Space space) {
    switch (space) {
    case GENERIC:
        for (Mask pending = request->lanes; pending;) request_store(warp, request, take_one_space(request, &pending));
        break;
    case GLOBAL: global_store(warp, request); break;
    case SHARED: shared_store(warp, request); break;
    case LOCAL: WITH_CONSTANT_BYTES(request->bytes, store_local, warp, request) break;
    default: fault_space(warp, request);
    }
}

void request_update(Warp *warp, Request *request, Space space, const Op *op, Update *update) {
    switch (space) {
    case GENERIC:
        for (Mask pending = request->lanes; pending;)
            request_update(warp, request, take_one_space(request, &pending), op, update);
        break;
    case GLOBAL: global_update(warp, request, op, update); break;
    case SHARED: shared_update(warp, request, op, update); break;
    default: fault_space(warp, request);
    }
}
