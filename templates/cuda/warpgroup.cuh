// sm_90a's tensor copies, which fill a tile on one thread's word, and its products, which four warps issue together and
// which run beside them. Each warp's 16 rows of sums, and of an A in registers, lie as in tiles.cuh.
#pragma once

#include "templates/cuda/tiles.cuh"

constexpr int GROUP_WARPS = 4;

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

// An mbarrier. Each of its phases ends when the bytes that one thread has announced are there.
struct Arrival {
    unsigned long long state;

    METHOD void open() {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(this)) : "memory");
    }

    // Lets tensor copies see those that this thread has opened.
    INLINE void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

    METHOD void expect(unsigned bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }

    METHOD void wait(int phase) const {
        asm volatile("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
                     " @!ended bra again; }" ::"r"(shared_address(this)),
                     "r"(phase % 2)
                     : "memory");
    }
};

// Rows of 64 operands, whose 16-byte pieces the hardware spreads over the banks.
template <int ROWS>
struct alignas(1024) SwizzledTile {
    operand at[ROWS][64];

    // What lies outside the tensor arrives as zeros.
    METHOD void copy(const TensorMap &map, int column, int row, int block, Arrival &arrival) {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(this)),
                     "l"(&map), "r"(column), "r"(row), "r"(block), "r"(shared_address(&arrival))
                     : "memory");
    }

    // For the 16 columns from `column`, of the rows from `row`, a multiple of 8. Addresses count in 16 bytes.
    METHOD unsigned long long descriptor(int row, int column) const {
        constexpr unsigned long long SWIZZLE_128 = 1ull << 62, EIGHT_ROWS = 8 * sizeof at[0] / 16;
        return SWIZZLE_128 | EIGHT_ROWS << 32 | 1 << 16 | (shared_address(&at[row][column]) & 0x3ffff) / 16;
    }
};

// Sums of 32 rows, the two sides of a panel, by OCTETS times eight columns.
template <int OCTETS>
using PanelSums = float[OCTETS][2][4];

// Keeps the compiler from moving any use of the sums across this point.
template <int OCTETS>
INLINE void pin(PanelSums<OCTETS> &sums) {
#pragma unroll
    for (int i = 0; i < OCTETS * 8; i++) asm volatile("" : "+f"(sums[i / 8][i / 4 % 2][i % 4])::"memory");
}

INLINE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Until at most `PENDING` groups are under way.
template <int PENDING>
INLINE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Closes a group of products, and waits.
template <int PENDING>
INLINE void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    wait_for_products<PENDING>();
}

// clang-format off
#define WGMMA(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." OPERAND_NAME "." OPERAND_NAME " "
#define OCTET(i) "+f"(sums[i][side][0]), "+f"(sums[i][side][1]), "+f"(sums[i][side][2]), "+f"(sums[i][side][3])
#define OCTETS_2(i) OCTET(i), OCTET(i + 1)
#define OCTETS_8(i) OCTETS_2(i), OCTETS_2(i + 2), OCTETS_2(i + 4), OCTETS_2(i + 6)
#define FIRST_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define FIRST_32 FIRST_8 ", %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25," \
                 " %26, %27, %28, %29, %30, %31"
#define FIRST_64 FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48," \
                 " %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define A_REGISTERS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

// Starts to add a * b to one side of the sums. Both are descriptors.
template <int OCTETS>
INLINE void wgmma(PanelSums<OCTETS> &sums, int side, unsigned long long a, unsigned long long b) {
    static_assert(OCTETS == 8 || OCTETS == 16);
    if constexpr (OCTETS == 8)
        asm volatile(WGMMA(64) "{" FIRST_32 "}, %32, %33, 1, 1, 1, 0, 0;" : OCTETS_8(0) : "l"(a), "l"(b));
    else
        asm volatile(WGMMA(128) "{" FIRST_64 "}, %64, %65, 1, 1, 1, 0, 0;" : OCTETS_8(0), OCTETS_8(8) : "l"(a), "l"(b));
}

// The same with A in registers. Unless it ADDS, the sums' old values do not count.
template <bool ADDS, int OCTETS>
INLINE void wgmma(PanelSums<OCTETS> &sums, int side, const unsigned (&a)[4], unsigned long long b) {
    static_assert(OCTETS == 2 || OCTETS == 8);
    if constexpr (OCTETS == 2)
        asm volatile(WGMMA(16) "{" FIRST_8 "}, {%8, %9, %10, %11}, %12, %13, 1, 1, 0;"
                     : OCTETS_2(0) : A_REGISTERS, "l"(b), "n"(ADDS + 0));
    else
        asm volatile(WGMMA(64) "{" FIRST_32 "}, {%32, %33, %34, %35}, %36, %37, 1, 1, 0;"
                     : OCTETS_8(0) : A_REGISTERS, "l"(b), "n"(ADDS + 0));
}
// clang-format on
