// Kernels for sm_90a whose warps have different jobs. Each is correct as it stands and has one mistake when PLANTED
// is 1. A block has two warpgroups. `in` holds 0, 1, 2 ... 4095, and `out` has a word for each thread of the grid.

#define KERNEL extern "C" __global__ void __launch_bounds__(256, 2)
#define ASM(text, ...) asm volatile(text : : __VA_ARGS__ : "memory")

__device__ unsigned shared_address(const void *pointer) {
    return __cvta_generic_to_shared(pointer);
}

struct Mbarrier {
    unsigned long long state;

    __device__ void init(int count) {
        ASM("mbarrier.init.shared.b64 [%0], %1;", "r"(shared_address(this)), "r"(count));
    }
    __device__ void arrive() { ASM("mbarrier.arrive.shared.b64 _, [%0];", "r"(shared_address(this))); }
    __device__ void arrive(int count) {
        ASM("mbarrier.arrive.release.cta.shared::cta.b64 _, [%0], %1;", "r"(shared_address(this)), "r"(count));
    }
    __device__ void expect(int bytes) {
        ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(shared_address(this)), "r"(bytes));
    }
    __device__ void arrive_after_copies() {
        ASM("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(shared_address(this)));
    }
    __device__ void wait(int parity) {
        ASM("{ .reg .pred ended;\nagain:\nmbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n@!ended bra again; }",
            "r"(shared_address(this)), "r"(parity));
    }
};

__device__ int &result(int *out) {
    return out[blockIdx.x * blockDim.x + threadIdx.x];
}

// ---- A ring of two stages. Warp 0 fills them and exits; the others add up the words that they find.

enum Filling { STORES, COPIES, BULK_COPIES };
enum Mistake { NONE, NO_WAIT_TO_FILL, NO_WAIT_TO_READ, EARLY_ARRIVAL, LONE_CONSUMER, LONE_PRODUCER, TOO_FEW, TOO_MANY };

template <Filling filling>
__device__ void fill(int *stage, const int *source, Mbarrier &full, Mistake mistake) {
    int lane = threadIdx.x;
    if (filling == STORES) {
        stage[lane] = source[lane];
        if (mistake != LONE_PRODUCER) __syncwarp();
        if (lane == 0) full.arrive(32);
    } else if (filling == COPIES) {
        ASM("cp.async.ca.shared.global.L2::128B [%0], [%1], 4;", "r"(shared_address(stage + lane)), "l"(source + lane));
        full.arrive_after_copies();
    } else if (lane == 0) {
        unsigned long long policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        full.expect(128);
        ASM("cp.async.bulk.prefetch.L2.global [%0], 128;", "l"(source + 32));
        ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], 128, [%2], "
            "%3;",
            "r"(shared_address(stage)), "l"(source), "r"(shared_address(&full)), "l"(policy));
    }
}

template <Filling filling>
__device__ void ring(const int *in, int *out, Mistake planted) {
    Mistake mistake = PLANTED ? planted : NONE;
    __shared__ __align__(16) int stages[2][32];
    __shared__ Mbarrier full[2], empty[2];
    if (threadIdx.x < 2) {
        full[threadIdx.x].init(filling == BULK_COPIES ? 1 : 32);
        empty[threadIdx.x].init(7 - (mistake == TOO_FEW) + (mistake == TOO_MANY));
    }
    __syncthreads();
    int total = 0, lane = threadIdx.x % 32;
    for (int turn = 0; turn < 8; turn++) {
        int stage = turn % 2, parity = turn / 2 % 2;
        if (threadIdx.x < 32) {
            if (mistake == NO_WAIT_TO_FILL && turn == 2) full[stage].wait(parity ^ 1);
            else empty[stage].wait(parity ^ 1);
            fill<filling>(stages[stage], in + 32 * turn, full[stage], mistake);
            continue;
        }
        if (mistake != NO_WAIT_TO_READ || turn != 3 || threadIdx.x < 224) full[stage].wait(parity);
        if (mistake == EARLY_ARRIVAL && lane == 0) empty[stage].arrive();
        total += stages[stage][lane];
        if (mistake != LONE_CONSUMER) __syncwarp();
        if (mistake != EARLY_ARRIVAL && lane == 0) empty[stage].arrive();
    }
    result(out) = total;
}

#define RING(name, filling, mistake)                                                                                   \
    KERNEL name(const int *in, int *out) {                                                                             \
        ring<filling>(in, out, mistake);                                                                               \
    }

RING(ring_lone_producer, STORES, LONE_PRODUCER)
RING(ring_lone_consumer, BULK_COPIES, LONE_CONSUMER)
RING(ring_early_arrival, COPIES, EARLY_ARRIVAL)
RING(ring_no_wait_to_fill, BULK_COPIES, NO_WAIT_TO_FILL)
RING(ring_no_wait_to_read, COPIES, NO_WAIT_TO_READ)
RING(ring_too_few_arrivals, STORES, TOO_FEW)
RING(ring_too_many_arrivals, STORES, TOO_MANY)

// Warp 1 waits for the copy before warp 2 reads it, as the relaxed atomic sees to, but nothing orders the two.
KERNEL copy_that_another_waited_for(const int *in, int *out) {
    __shared__ __align__(16) int stage[32];
    __shared__ Mbarrier full;
    __shared__ int has_waited;
    if (threadIdx.x == 0) full.init(1), has_waited = 0;
    __syncthreads();
    if (threadIdx.x == 0) fill<BULK_COPIES>(stage, in, full, NONE);
    if (threadIdx.x == 32) full.wait(0), atomicExch(&has_waited, 1);
    if (threadIdx.x != 64) return;
    while (!atomicAdd(&has_waited, 0)) {
    }
    if (!PLANTED) full.wait(0);
    result(out) = stage[0];
}

// Warp 1 does wait in time, as the atomic sees to, but nothing that orders the two says so.
KERNEL waiter_left_behind(const int *, int *) {
    __shared__ Mbarrier turn, seen;
    __shared__ int has_waited;
    if (threadIdx.x == 0) turn.init(1), seen.init(1), has_waited = 0;
    __syncthreads();
    if (threadIdx.x == 32) turn.wait(0), seen.arrive(), atomicExch(&has_waited, 1);
    if (threadIdx.x != 0) return;
    turn.arrive();
    while (!atomicAdd(&has_waited, 0)) {
    }
    if (!PLANTED) seen.wait(0);
    turn.arrive();
}

// An mbarrier orders global memory too. The atomic makes the write come first, as it must to be noticed.
KERNEL global_without_wait(int *in, int *out) {
    __shared__ Mbarrier written;
    __shared__ int has_arrived;
    if (threadIdx.x == 0) written.init(1), has_arrived = 0;
    __syncthreads();
    if (threadIdx.x == 0) in[blockIdx.x] = 7, written.arrive(), atomicExch(&has_arrived, 1);
    if (threadIdx.x != 32) return;
    while (!atomicAdd(&has_arrived, 0)) {
    }
    if (!PLANTED) written.wait(0);
    result(out) = __ldcg(in + blockIdx.x);
}

KERNEL bulk_copy_misaligned(const int *in, int *out) {
    __shared__ __align__(16) int stage[32];
    __shared__ Mbarrier full;
    if (threadIdx.x != 0) return;
    full.init(1);
    fill<BULK_COPIES>(stage, in + PLANTED, full, NONE);
    full.wait(0);
    result(out) = stage[0];
}

// ---- Barriers among some warps

// The first warpgroup reads the second's words, which lie among its own. Only the barrier that both use orders those.
KERNEL barrier_of_others(const int *in, int *out) {
    __shared__ int values[256];
    int group = threadIdx.x / 128, own = threadIdx.x % 128 * 2 + group;
    if (group == 0) values[own] = in[own];
    ASM("bar.sync %0, 128;", "r"(1 + group));
    if (group == 1 && !PLANTED) values[own] = in[own];
    if (group == 1) ASM("bar.arrive %0, 256;", "n"(3));
    else ASM("bar.sync %0, 256;", "n"(3));
    if (group == 1 && PLANTED) values[own] = in[own];
    ASM("bar.sync %0, 128;", "r"(1 + group));
    if (group == 0) result(out) = values[own ^ 65];
}

// A block starts with 128 registers a thread.
KERNEL registers_not_given_up(const int *, int *) {
    if (threadIdx.x < 128) ASM("setmaxnreg.dec.sync.aligned.u32 %0;", "n"(40));
    else ASM("setmaxnreg.inc.sync.aligned.u32 %0;", "n"(216 + 8 * PLANTED));
}

KERNEL registers_of_one_warp(const int *, int *) {
    if (threadIdx.x < (PLANTED ? 32 : 128)) ASM("setmaxnreg.dec.sync.aligned.u32 %0;", "n"(40));
}

// ---- wgmma, of an A in registers and an 8 x 16 B with no swizzle

#define PRODUCT "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {s0, s1, s2, s3}, {a, a, a, a}, %1, 0, 1, 1, 0;\n"
#define WAIT "wgmma.wait_group.sync.aligned 0;\n"

// Issues one product. What follows must wait for it.
#define MULTIPLY(out, b, then)                                                                                         \
    asm volatile("{ .reg .f32 s0, s1, s2, s3; .reg .b32 a; mov.b32 a, 0; wgmma.fence.sync.aligned;\n" PRODUCT          \
                 "wgmma.commit_group.sync.aligned;\n" then "mov.b32 %0, s0; }"                                         \
                 : "=r"(result(out))                                                                                   \
                 : "l"(16ull << 32 | 8 << 16 | shared_address(b) / 16)                                                 \
                 : "memory")

__device__ int *stored_operand(bool fences = true) {
    __shared__ __align__(128) int b[64];
    if (threadIdx.x < 64) b[threadIdx.x] = 0;
    if (fences || threadIdx.x > 0) asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    return b;
}

KERNEL store_without_proxy_fence(const int *, int *out) {
    int *b = stored_operand(!PLANTED);
    MULTIPLY(out, b, WAIT);
}

// A reader may run the fence instead, but only once it is ordered after the store.
KERNEL early_proxy_fence(const int *, int *out) {
    __shared__ __align__(128) int b[64];
    if (threadIdx.x < 64) b[threadIdx.x] = 0;
    if (!PLANTED) __syncthreads();
    if (threadIdx.x >= 128) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    if (PLANTED) __syncthreads();
    if (threadIdx.x >= 128) MULTIPLY(out, b, WAIT);
}

#if PLANTED
#define AROUND_WAIT(instructions) instructions "\n" WAIT
#else
#define AROUND_WAIT(instructions) WAIT instructions "\n"
#endif

KERNEL a_overwritten_in_flight(const int *, int *out) {
    int *b = stored_operand();
    MULTIPLY(out, b, AROUND_WAIT("mov.b32 a, 1;"));
}

KERNEL sums_overwritten_in_flight(const int *, int *out) {
    int *b = stored_operand();
    MULTIPLY(out, b, AROUND_WAIT("mov.b32 s2, 0;"));
}

KERNEL sums_read_in_flight(const int *, int *out) {
    int *b = stored_operand();
    MULTIPLY(out, b, ".reg .f32 t; mov.b32 t, s3;\n" AROUND_WAIT("add.f32 t, t, t;"));
}

KERNEL operand_overwritten_in_flight(const int *, int *out) {
    int *b = stored_operand();
    if (threadIdx.x < 128) {
        MULTIPLY(out, b, AROUND_WAIT("bar.arrive 1, 256;"));
        return;
    }
    ASM("bar.sync %0, 256;", "n"(1));
    if (threadIdx.x == 128) b[0] = 1;
}

KERNEL product_never_waited_for(const int *, int *out) {
    int *b = stored_operand();
    if (PLANTED) MULTIPLY(out, b, "exit;\n");
    else MULTIPLY(out, b, WAIT);
}

// ---- The same product of random operands by wgmma and by mma. A is 64 rows and B 8, each of 32 bytes.

#define BOTH_PRODUCTS(name, k, type, options)                                                                          \
    KERNEL name(const int *in, float4 *out) {                                                                          \
        __shared__ __align__(128) int b[2][32];                                                                        \
        int lane = threadIdx.x % 32;                                                                                   \
        if (threadIdx.x < 64) b[threadIdx.x / 32][lane] = in[threadIdx.x];                                             \
        asm volatile("fence.proxy.async;" ::: "memory");                                                               \
        __syncthreads();                                                                                               \
        int4 a = ((const int4 *)in)[16 + threadIdx.x % 128];                                                           \
        float4 sums = {0.1f, 0.2f, 0.3f, 0.4f};                                                                        \
        if (threadIdx.x < 128)                                                                                         \
            asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8" k ".f32." type "." type        \
                         " {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1" options                                    \
                         "; wgmma.commit_group.sync.aligned;" WAIT                                                     \
                         : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)                                      \
                         : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(8ull << 16 | shared_address(b) / 16));          \
        else                                                                                                           \
            asm volatile("mma.sync.aligned.m16n8" k ".row.col.f32." type "." type                                      \
                         ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
                         : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)                                      \
                         : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b[0][lane]), "r"(b[1][lane]));                  \
        out[threadIdx.x] = sums;                                                                                       \
    }

BOTH_PRODUCTS(both_products_bf16, "k16", "bf16", ", 0")
BOTH_PRODUCTS(both_products_e4m3, "k32", "e4m3", "")
