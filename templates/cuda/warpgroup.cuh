// What sm_90a's pipelines are made of: producer warps fill a ring of swizzled tiles, and consumer warpgroups multiply
// them.
#pragma once

#include "templates/cuda/wgmma.cuh"

// As cuTensorMapEncodeTiled wrote it: blocks of 32 rows of operands, of which a copy takes a box 64 columns wide.
struct alignas(64) TensorMap {
    char opaque[128];

    // The host has written the map since any kernel's caches last saw it.
    METHOD void acquire() const {
#if 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1203
        asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(this) : "memory");
#endif
    }
};

// Lets tensor copies and wgmma see the shared memory that this thread has seen written in any other way.
INLINE void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Each phase ends when its arrivals have come, and the bytes that they announced.
struct Mbarrier {
    unsigned long long state;

    METHOD void open(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }

    METHOD void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    METHOD void arrive_expecting(unsigned bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }

    // Once all the pieces that this thread has started to copy are there.
    METHOD void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this)) : "memory");
    }

    // For the end of the latest phase of this parity. Phase 1 counts as having ended before the first.
    METHOD void wait(int parity) const {
        asm volatile("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
                     " @!ended bra again; }" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }
};

// A place in a ring of stages, and the parity of the rounds before it.
template <int STAGES>
struct RingPlace {
    int stage = 0, parity = 0;

    METHOD void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

// A block starts with equal registers in all warpgroups, as many as its launch bounds allow. The producer gives up
// some, and consumers wait to take them.
template <int REGISTERS>
INLINE void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
INLINE void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Rows of 128 or 64 bytes, whose 16-byte pieces are spread over the banks as tensor copies and wgmma expect. Those need
// it to start at a multiple of 1,024 bytes.
template <int ROWS, int ROW_BYTES = 128>
struct SwizzledTile {
    static constexpr int PIECES = ROW_BYTES / sizeof(uint4);
    uint4 at[ROWS][PIECES];

    METHOD uint4 *piece(unsigned row, unsigned i) { return &at[row][i ^ row * PIECES / 8 % PIECES]; }

    // What lies outside the tensor arrives as zeros.
    METHOD void copy(const TensorMap &map, int column, int row, int block, Mbarrier &barrier) {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(this)),
                     "l"(&map), "r"(column), "r"(row), "r"(block), "r"(shared_address(&barrier))
                     : "memory");
    }

    // From `row`, a multiple of 8, and piece `i`. A turned B wider than a row goes on `next_bytes` further.
    METHOD Descriptor descriptor(int row, int i, int next_bytes = 16) const {
        constexpr Descriptor SWIZZLE = (ROW_BYTES == 128 ? 1ull : 2ull) << 62, EIGHT_ROWS = 8 * PIECES;
        unsigned start = (shared_address(this) & 0x3ffff) / 16; // which all of a tile's descriptors then share
        return SWIZZLE | EIGHT_ROWS << 32 | start + (next_bytes / 16 << 16) + row * PIECES + i;
    }
};

// The first multiple of 1,024 bytes in dynamic shared memory.
template <class T>
INLINE T *aligned_shared() {
    return shared_at<T>(-shared_address(dynamic_shared) % 1024);
}
