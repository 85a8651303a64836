// sm_90a's products, which four warps issue together and which run beside them. Each warp's 16 rows of sums, and of an
// A in registers, lie as in tiles.cuh.
#pragma once

#include "templates/cuda/tiles.cuh"

constexpr int GROUP_WARPS = 4, GROUP_THREADS = GROUP_WARPS * WARP;

// Of an operand in shared memory.
using Descriptor = unsigned long long;

// Keeps the compiler from moving any use of these registers across this point.
INLINE void pin(float &value) {
    asm volatile("" : "+f"(value)::"memory");
}

INLINE void pin(unsigned &value) {
    asm volatile("" : "+r"(value)::"memory");
}

template <class T, int COUNT>
INLINE void pin(T (&values)[COUNT]) {
#pragma unroll
    for (T &value : values) pin(value);
}

INLINE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until at most `PENDING` groups are under way.
template <int PENDING>
INLINE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// clang-format off
#define SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define SUMS_32 SUMS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SUMS_64 SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SUMS_128 SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
    "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SUMS_256 SUMS_128 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, " \
    "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100," \
    " %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, " \
    "%116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define OCTET(i) "+f"(sums(i)[0]), "+f"(sums(i)[1]), "+f"(sums(i)[2]), "+f"(sums(i)[3])
#define OCTETS_16(i) OCTET(i), OCTET(i + 1)
#define OCTETS_32(i) OCTETS_16(i), OCTETS_16(i + 2)
#define OCTETS_64(i) OCTETS_32(i), OCTETS_32(i + 4)
#define OCTETS_128(i) OCTETS_64(i), OCTETS_64(i + 8)
#define OCTETS_256(i) OCTETS_128(i), OCTETS_128(i + 16)

// Gives X each N, and the numbers of the asm operands that follow its sums.
#define FOR_EACH_N(X)                                                                                                  \
    static_assert(N == 16 || N == 32 || N == 64 || N == 128 || N == 256);                                              \
    if constexpr (N == 16) X(16, "%8", "%9", "%10", "%11", "%12", "%13", "%14");                                       \
    if constexpr (N == 32) X(32, "%16", "%17", "%18", "%19", "%20", "%21", "%22");                                     \
    if constexpr (N == 64) X(64, "%32", "%33", "%34", "%35", "%36", "%37", "%38");                                     \
    if constexpr (N == 128) X(128, "%64", "%65", "%66", "%67", "%68", "%69", "%70");                                   \
    if constexpr (N == 256) X(256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

#define WGMMA(n, types, adds, operands, ...)                                                                           \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #n types        \
                 " {" SUMS_##n "}, " operands "; }" : OCTETS_##n(0) : __VA_ARGS__)
#define OF_OPERANDS "k16.f32." OPERAND_NAME "." OPERAND_NAME

#define FROM_SHARED(n, ADDS, B, A, TURNED, ...)                                                                        \
    WGMMA(n, OF_OPERANDS, ADDS, A ", " B ", adds, 1, 1, 0, " TURNED, "r"(+adds), "l"(b), "l"(a), "n"(+TURNED_B))
#define FROM_REGISTERS(n, ADDS, B, A0, A1, A2, A3, TURNED)                                                             \
    WGMMA(n, OF_OPERANDS, ADDS, "{" A0 ", " A1 ", " A2 ", " A3 "}, " B ", adds, 1, 1, " TURNED,                        \
          "r"(+adds), "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "n"(+TURNED_B))
#define FROM_E4M3(n, ADDS, B, A0, A1, A2, A3, ...)                                                                     \
    WGMMA(n, "k32.f32.e4m3.e4m3", ADDS, "{" A0 ", " A1 ", " A2 ", " A3 "}, " B ", adds, 1, 1",                         \
          "r"(+adds), "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
// clang-format on

// Starts a product of 64 rows by N columns, over 16 of K. `sums(i)` points at the four sums of columns 8i to 8i + 7;
// unless it `adds`, their old values do not count. A row of B's tile is a column of the product, or with TURNED_B a row
// of K.
template <int N, bool TURNED_B = false, class Sums>
INLINE void wgmma(Sums sums, Descriptor a, Descriptor b, bool adds = true) {
    FOR_EACH_N(FROM_SHARED);
}

template <int N, bool TURNED_B = false, class Sums>
INLINE void wgmma(Sums sums, const unsigned (&a)[4], Descriptor b, bool adds = true) {
    FOR_EACH_N(FROM_REGISTERS);
}

// The same over 32 columns of E4M3. It adds with less precision than mma_e4m3.
template <int N, class Sums>
INLINE void wgmma_e4m3(Sums sums, const unsigned (&a)[4], Descriptor b, bool adds) {
    FOR_EACH_N(FROM_E4M3);
}
