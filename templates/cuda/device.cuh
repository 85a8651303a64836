// What every kernel needs of the device: 16-bit operands, dependent launches, and sums over a warp or a grid.
//
// The generated file defines OPERAND_F16 first: 1 if matrix inputs are f16, 0 if they are bf16.
#pragma once

#include "templates/portable.h"

#if OPERAND_F16
#define OPERAND_NAME "f16"
#else
#define OPERAND_NAME "bf16"
#endif

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr bool HAS_FP8_MMA = __CUDA_ARCH__ >= 890 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1204;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL // sm_90a
constexpr bool HAS_WARPGROUPS = true;
#else
constexpr bool HAS_WARPGROUPS = false;
#endif

#define METHOD __device__ __forceinline__

template <bool FIRST, class A, class B>
struct TypeChoice {
    using Type = A;
};

template <class A, class B>
struct TypeChoice<false, A, B> {
    using Type = B;
};

template <bool FIRST, class A, class B>
using Either = typename TypeChoice<FIRST, A, B>::Type;

struct operand {
    unsigned short bits;
};

extern __shared__ uint4 dynamic_shared[];

template <class T>
INLINE T *shared_at(int offset_bytes) {
    return reinterpret_cast<T *>(reinterpret_cast<char *>(dynamic_shared) + offset_bytes);
}

template <class... T>
INLINE void assume_aligned(T *&...pointers) {
    ((pointers = static_cast<T *>(__builtin_assume_aligned(pointers, sizeof(uint4)))), ...);
}

INLINE constexpr int smaller(int a, int b) {
    return a < b ? a : b;
}

INLINE constexpr int divide_up(int value, int unit) {
    return (value + unit - 1) / unit;
}

INLINE int warp_index() {
    return threadIdx.x / WARP;
}

// A block's place in its kernel's grid, which a kernel's struct inherits as block(), with the grid's x as blocks().
struct Block {
    unsigned x, y, z;
};

struct OwnGrid {
    INLINE Block block() { return {blockIdx.x, blockIdx.y, blockIdx.z}; }
    INLINE int blocks() { return gridDim.x; }
};

// Kernels that share a launch each have a range of its x, from FIRST. That stands for their own x, of WIDTH, and z.
template <unsigned FIRST, unsigned WIDTH>
struct SharedGrid {
    INLINE Block block() { return {(blockIdx.x - FIRST) % WIDTH, blockIdx.y, (blockIdx.x - FIRST) / WIDTH}; }
    INLINE int blocks() { return WIDTH; }
};

INLINE float widen_f16(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE float widen_bf16(unsigned short bits) {
    return __uint_as_float(static_cast<unsigned>(bits) << 16);
}

INLINE float widen(unsigned short bits) {
    return OPERAND_F16 ? widen_f16(bits) : widen_bf16(bits);
}

INLINE operand narrow(float value) {
    operand result;
    asm("cvt.rn." OPERAND_NAME ".f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
}

// Two operands in one register, `low` at the lower address.
INLINE unsigned narrow_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn." OPERAND_NAME "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

template <class Element>
INLINE uint4 narrow_octet(Element element) {
    return {narrow_pair(element(0), element(1)), narrow_pair(element(2), element(3)),
            narrow_pair(element(4), element(5)), narrow_pair(element(6), element(7))};
}

// From sm_90 a kernel may start while its predecessors still run. Until a thread has waited, it reads only weights and
// the step. Even a block with no work waits, or the successor could overtake the predecessor.
INLINE void release_successor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Over each run of `LANES` lanes; all of them get the result.
template <int LANES = WARP>
INLINE float lane_sum(float value) {
#pragma unroll
    for (int distance = LANES / 2; distance; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

template <int LANES = WARP>
INLINE float lane_max(float value) {
#pragma unroll
    for (int distance = LANES / 2; distance; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <class Number>
struct Prefix {
    Number before, total;
};

// The sum of `value` over the warp's earlier lanes, and over all.
template <class Number>
INLINE Prefix<Number> lane_prefix(Number value) {
    Number so_far = value;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        Number earlier = __shfl_up_sync(ALL_LANES, so_far, distance);
        if (threadIdx.x % WARP >= distance) so_far += earlier;
    }
    return {so_far - value, __shfl_sync(ALL_LANES, so_far, WARP - 1)};
}

// The sum of `value` over the block's earlier threads, and over all. The whole block calls this.
template <int THREADS, class Number>
INLINE Prefix<Number> block_prefix(Number value) {
    __shared__ Number by_warp[THREADS / WARP];
    Prefix in_warp = lane_prefix(value);
    __syncthreads(); // an earlier call's results are done with
    if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP] = in_warp.total;
    __syncthreads();
    Prefix<Number> prefix = {in_warp.before, 0};
#pragma unroll
    for (int warp = 0; warp < THREADS / WARP; warp++) {
        prefix.total += by_warp[warp];
        if (warp < threadIdx.x / WARP) prefix.before += by_warp[warp];
    }
    return prefix;
}

// Counts an arrival, once the block's writes are visible. True for the last, which sets the counter to zero again.
INLINE bool count_arrival(unsigned *counter, unsigned expected, unsigned weight = 1) {
    unsigned before;
    asm volatile("atom.acquire.gpu.global.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(weight) : "memory");
    if (before != expected - weight) return false;
    *counter = 0;
    return true;
}

// Each of `blocks` blocks writes its partial results and calls this. It is true in the last to do so, which can then
// read them all with load_partial. Nobody spins, and the counter is zero again afterwards. A block may count
// as several, by its `weight`.
INLINE bool last_to_arrive(unsigned *counter, unsigned blocks, unsigned weight = 1) {
    __shared__ bool last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) last = count_arrival(counter, blocks, weight);
    __syncthreads();
    return last;
}

// The same for warps, which need not wait for the rest of their block.
INLINE bool last_warp_to_arrive(unsigned *counter, unsigned warps) {
    __threadfence();
    __syncwarp();
    return __shfl_sync(ALL_LANES, threadIdx.x % WARP == 0 && count_arrival(counter, warps), 0);
}

// Reads past the first-level cache, which does not see other blocks' writes.
INLINE float load_partial(const float *from) {
    float value;
    asm volatile("ld.global.cg.f32 %0, [%1];" : "=f"(value) : "l"(from) : "memory");
    return value;
}

INLINE float4 load_partial(const float4 *from) {
    float4 v;
    asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                 : "l"(from)
                 : "memory");
    return v;
}

// Sixteen bytes that no kernel writes and that are needed once. The load is not marked read-only (.nc), since ptxas
// would then move it below wait_for_predecessor.
INLINE uint4 load_streaming(const void *from) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from));
    return v;
}
