// Small kernels whose results show that control flow, state spaces and the warp's collectives work.

#define KERNEL extern "C" __global__ void

constexpr unsigned all_lanes = 0xffffffff;

KERNEL add_one(const int *in, int *out) {
    out[threadIdx.x] = in[threadIdx.x] + 1;
}

KERNEL gather(const int *const *arrays, int *out) {
    out[threadIdx.x] = arrays[threadIdx.x][threadIdx.x];
}

KERNEL __launch_bounds__(64) bounded() {}

KERNEL coordinates(int *out) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int index = block * blockDim.x * blockDim.y * blockDim.z + thread;
    out[index] = index;
}

// Records the order in which warps run.
KERNEL take_tickets(int *counter, int *out) {
    if (threadIdx.x % 32 == 0) out[(blockIdx.x * blockDim.x + threadIdx.x) / 32] = atomicAdd(counter, 1);
}

// Each lane loops a different number of times, and some leave early, before the warp sums the steps.
KERNEL collatz(const int *in, int *out) {
    int steps = 0;
    for (int n = in [threadIdx.x]; n != 1; steps++) {
        if (n == 40) break;
        n = n % 2 ? 3 * n + 1 : n / 2;
    }
    for (int distance = 16; distance; distance /= 2) steps += __shfl_xor_sync(all_lanes, steps, distance);
    out[threadIdx.x] = steps;
}

KERNEL jump_table(int *out) {
    int value;
    asm("{ targets: .branchtargets zero, one, two;\n"
        "brx.idx %1, targets;\n"
        "zero: mov.s32 %0, 10; bra done;\n"
        "one: mov.s32 %0, 20; bra done;\n"
        "two: mov.s32 %0, 30;\n"
        "done: }"
        : "=r"(value)
        : "r"(threadIdx.x % 3));
    out[threadIdx.x] = value;
}

struct Settings {
    signed char small[6];
    short medium;
    long long large;
};

__constant__ int squares[4] = {0, 1, 4, 9};
__device__ short negatives[4] = {-1, -2, -3};
__device__ short *indirect = negatives;

__device__ __noinline__ long long weigh(Settings settings, const int *anywhere) {
    if (*anywhere == 3) return 0;
    return settings.large + settings.medium * *anywhere;
}

KERNEL state_spaces(const __grid_constant__ Settings settings, const int *in, long long *out) {
    __shared__ int shared[32];
    int lane = threadIdx.x, local[8];
    shared[lane] = 2 * lane;
    for (int i = 0; i < 8; i++) local[i] = 3 * in[i];
    const int *anywhere = lane % 3 == 0 ? in + lane : lane % 3 == 1 ? shared + lane : local + lane % 8;
    out[lane] = weigh(settings, anywhere) + settings.small[lane % 6] + squares[lane % 4] + indirect[lane % 4];
}

KERNEL collectives(const int *in, int (*out)[32]) {
    int lane = threadIdx.x, value = in[lane];
    unsigned half = lane < 16 ? 0xffff : 0xffff0000;
    out[0][lane] = __shfl_up_sync(all_lanes, value, 3, 8);
    out[1][lane] = __shfl_down_sync(all_lanes, value, 3, 16);
    out[2][lane] = __shfl_sync(all_lanes, value, 5, 4);
    out[3][lane] = __ballot_sync(half, value > 0);
    out[4][lane] = __all_sync(half, lane != 20) + 2 * __any_sync(half, lane == 20);
    out[5][lane] = __match_any_sync(all_lanes, value & 3);
    out[6][lane] = __reduce_min_sync(half, value);
    out[7][lane] = __reduce_add_sync(all_lanes, value);
    out[8][lane] = __syncthreads_count(value > 0);
    out[9][lane] = lane % 4 ? 0 : __activemask();
}

// The two sides of a branch meet at different instructions.
KERNEL swap_neighbours(const int *in, int *out) {
    __shared__ int values[32];
    values[threadIdx.x] = in[threadIdx.x];
    if (threadIdx.x % 2) {
        asm volatile("bar.warp.sync -1; // odd" ::: "memory");
        out[threadIdx.x] = values[threadIdx.x - 1];
    } else {
        asm volatile("bar.warp.sync -1; // even" ::: "memory");
        out[threadIdx.x] = values[threadIdx.x + 1];
    }
}

// One warp hands values to the other through a named barrier.
KERNEL hand_over(const int *in, int *out) {
    __shared__ int values[32];
    if (threadIdx.x < 32) {
        values[threadIdx.x] = in[threadIdx.x];
        asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        out[threadIdx.x - 32] = values[63 - threadIdx.x];
    }
}

KERNEL atomics(const int *in, int *out) {
    int value = in[blockIdx.x * blockDim.x + threadIdx.x];
    atomicAdd(out, value);
    atomicMin(out + 1, value);
    atomicMax((unsigned *)out + 2, value);
    atomicXor(out + 3, value);
    atomicInc((unsigned *)out + 4, 9);
    atomicAdd((float *)out + 5, 0.5f);
    for (int seen = 0, found; (found = atomicCAS(out + 6, seen, seen + 2)) != seen;) seen = found;
}

// Lane i copies the first i % 17 bytes of its 16.
KERNEL zero_fill(const int4 *in, int4 *out) {
    __shared__ int4 stage[32];
    unsigned address = __cvta_generic_to_shared(stage + threadIdx.x);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"(address),
                 "l"(in + threadIdx.x), "r"(threadIdx.x % 17)
                 : "memory");
    out[threadIdx.x] = stage[threadIdx.x];
}

// Stores the low byte of each value, to shared memory and to the second byte of a word of global memory.
KERNEL narrow_accesses(const int *in, int (*out)[32]) {
    __shared__ unsigned short pairs[16];
    unsigned lane = threadIdx.x, base = __cvta_generic_to_shared(pairs), byte, pair;
    asm volatile("st.shared.u8 [%0], %1;" ::"r"(base + lane), "r"(in[lane]) : "memory");
    __syncwarp();
    asm volatile("ld.shared.u8 %0, [%1];" : "=r"(byte) : "r"(base + 31 - lane) : "memory");
    asm volatile("ld.shared.u16 %0, [%1];" : "=r"(pair) : "r"(base + lane / 2 * 2) : "memory");
    out[0][lane] = byte;
    out[1][lane] = pair;
    asm volatile("st.global.u8 [%0 + 1], %1;" ::"l"(__cvta_generic_to_global(&out[2][lane])), "r"(in[lane]) : "memory");
}

// c[16][8] = a[16][8] b[8][8] in bf16, through the forms of ldmatrix and mma that Triton does not choose.
KERNEL small_product(const int4 *rows, float2 *c) {
    __shared__ int4 tiles[24];
    int lane = threadIdx.x;
    if (lane < 24) tiles[lane] = rows[lane];
    __syncwarp();
    unsigned address = __cvta_generic_to_shared(tiles + lane);
    float2 top, bottom;
    asm("{ .reg .b32 a<2>, b;\n"
        "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {a0, a1}, [%4];\n"
        "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {b}, [%4 + 256];\n"
        "mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {a0, a1}, {b}, {%5, %5, %5, %5}; }"
        : "=f"(top.x), "=f"(top.y), "=f"(bottom.x), "=f"(bottom.y)
        : "r"(address), "f"(0.0f)
        : "memory");
    c[lane] = top;
    c[32 + lane] = bottom;
}

KERNEL maths(const float *in, double (*out)[32]) {
    int lane = threadIdx.x;
    float x = in[lane];
    out[0][lane] = sinf(x);
    out[1][lane] = logf(x);
    out[2][lane] = expf(1 / x);
    out[3][lane] = tanhf(x);
    out[4][lane] = powf(x, 0.3f);
    out[5][lane] = log1pf(x);
    out[6][lane] = rsqrtf(x);
    out[7][lane] = cos((double)x);
    out[8][lane] = log((double)x);
}

// One load of global memory and one store to shared memory a warp, with a stride between lanes.
KERNEL strided(const int *in, int *out, int stride) {
    __shared__ int values[1024];
    values[threadIdx.x * stride] = in[threadIdx.x * stride];
    __syncwarp();
    if (threadIdx.x == 0) out[blockIdx.y * gridDim.x + blockIdx.x] = values[stride];
}

// Uses each of `count` loads when AHEAD more are under way.
template <int AHEAD>
__device__ void load_ahead(const int4 *in, int *out, int count) {
    int4 ring[AHEAD + 1] = {};
    int total = 0;
    auto fetch = [&](int4 &to, int i) {
        if (i < count)
            asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                         : "l"(in + i * blockDim.x + threadIdx.x));
    };
#pragma unroll
    for (int i = 0; i <= AHEAD; i++) fetch(ring[i], i);
#pragma unroll 1
    for (int first = 0; first < count; first += AHEAD + 1) {
#pragma unroll
        for (int i = 0; i <= AHEAD; i++) {
            asm volatile("add.s32 %0, %0, %1;" : "+r"(total) : "r"(ring[i].x));
            fetch(ring[i], first + i + AHEAD + 1);
        }
    }
    out[threadIdx.x] = total;
}

KERNEL loads_one_ahead(const int4 *in, int *out, int count) {
    load_ahead<1>(in, out, count);
}

KERNEL loads_three_ahead(const int4 *in, int *out, int count) {
    load_ahead<3>(in, out, count);
}

KERNEL copies_ahead(const int4 *in, int *, int count) {
    __shared__ int4 ring[3][64];
    for (int i = 0; i < count + 2; i++) {
        unsigned to = __cvta_generic_to_shared(&ring[i % 3][threadIdx.x]);
        if (i < count)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(in + i * blockDim.x + threadIdx.x));
        asm volatile("cp.async.commit_group; cp.async.wait_group 2;");
    }
}

// Every access to `pairs` takes two passes: two before the loop, and one in each of its turns.
KERNEL conflicting_loop(float *out, int turns) {
    __shared__ volatile unsigned pairs[32][2];
    pairs[threadIdx.x][0] = 0;
    pairs[threadIdx.x][1] = 0;
    float sums[4] = {};
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++)
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%4}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(pairs[threadIdx.x][turn % 2]));
    out[threadIdx.x] = sums[0];
}
