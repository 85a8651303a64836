// Mamba2's recurrence:  h = exp(dt * a) * h + (dt * u) b',  y = h c + d * u.
// A slot holds each head's h as float32 [padded_head_dim][padded_state]; at position 0 it is taken as zeros.
// Both kernels' grid is (heads, spans, parts of a head's dimensions).
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/tiles.cuh"

struct ScanInputs {
    const operand *u, *b, *c;
    const float *dt, *a, *d;
};

template <class Kernel>
INLINE float *state_row(char *slots, Span span, int dimension) {
    float *state = reinterpret_cast<float *>(slots + span.slot * SLOT_BYTES);
    return state + (blockIdx.x * Kernel::padded_head_dim + dimension) * Kernel::padded_state;
}

// Where this head's b and c start in a row of theirs.
template <class Kernel>
INLINE int group_column(int row) {
    return (row * Kernel::groups + blockIdx.x / (Kernel::heads / Kernel::groups)) * Kernel::state;
}

// For a few tokens: the plain recurrence, with four lanes to a row of h.
// Kernel: threads; heads, head_dim, state, groups, padded_head_dim, padded_state; epilogue.
template <class Kernel>
INLINE void scan_steps(const void *arguments, const Step *step, ScanInputs in, char *slots) {
    constexpr int QUADS = Kernel::padded_state / 16;
    __shared__ __align__(16) float b[Kernel::padded_state], c[Kernel::padded_state];
    release_successor();
    wait_for_predecessor();
    if (blockIdx.y >= step->span_count) return;
    Span span = step->spans[blockIdx.y];
    int head = blockIdx.x, dimension = (blockIdx.z * Kernel::threads + threadIdx.x) / 4, lane = threadIdx.x % 4;
    bool held = dimension < Kernel::padded_head_dim, real = dimension < Kernel::head_dim;
    float4 *saved = reinterpret_cast<float4 *>(state_row<Kernel>(slots, span, dimension)) + lane, h[QUADS];
#pragma unroll
    for (int i = 0; i < QUADS; i++) h[i] = held && span.position ? saved[4 * i] : float4{};

    for (int row = span.first_row; row < span.first_row + span.rows; row++) {
        int column = head * Kernel::head_dim + dimension;
        float u = real ? load(in.u + row * Kernel::heads * Kernel::head_dim + column) : 0;
        float dt = in.dt[row * Kernel::heads + head], decay = __expf(dt * in.a[head]), added = dt * u, y = 0;
        for (int i = threadIdx.x; i < Kernel::padded_state; i += Kernel::threads) {
            b[i] = i < Kernel::state ? load(in.b + group_column<Kernel>(row) + i) : 0;
            c[i] = i < Kernel::state ? load(in.c + group_column<Kernel>(row) + i) : 0;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            float4 bs = reinterpret_cast<float4 *>(b)[4 * i + lane], cs = reinterpret_cast<float4 *>(c)[4 * i + lane];
            auto update = [&](float &entry, float b_entry, float c_entry) {
                entry = fmaf(entry, decay, added * b_entry);
                y = fmaf(entry, c_entry, y);
            };
            update(h[i].x, bs.x, cs.x), update(h[i].y, bs.y, cs.y), update(h[i].z, bs.z, cs.z),
                update(h[i].w, bs.w, cs.w);
        }
        y = lane_sum<4>(y);
        if (real && lane == 0) Kernel::epilogue(arguments, row, column, 1, fmaf(in.d[head], u, y));
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        if (held && !span.keeps_state) saved[4 * i] = h[i];
}

// For a prefill: 64 tokens at a time as matrix products (the state-space duality). With L(t) the running sum of dt * a
// within the chunk,
//     mixing(t, s) = (c(t) . b(s)) * exp(L(t) - L(s)) * dt(s), for s <= t
//     y(t) = exp(L(t)) * h c(t) + the sum over s of mixing(t, s) * u(s) + d * u(t)
//     h = exp(L(last)) * h + the sum over s of exp(L(last) - L(s)) * dt(s) * u(s) b(s)'
// A warp keeps 16 rows of h in its registers through the whole span, and computes the transpose of y.
// Kernel: as above, and shared_bytes.
template <class Kernel>
struct ScanChunks {
    static constexpr int CHUNK = 64, THREADS = Kernel::threads, DIMS = THREADS / WARP * 16,
                         STATE = Kernel::padded_state;

    struct Shared {
        Tile<CHUNK, STATE> b, c;
        Tile<CHUNK, DIMS> u;
        Tile<CHUNK, CHUNK> mixing;
        float dt[CHUNK], log_decay[CHUNK]; // L
    };
    static_assert(DIMS == CHUNK, "a warp also takes 16 rows of the mixing matrix");
    static_assert(sizeof(Shared) <= Kernel::shared_bytes);

    using State = float[STATE / 8][4];

    INLINE int warp_row() { return threadIdx.x / WARP * 16; }

    // Tokens past the end have dt = 0, and so change nothing.
    INLINE void load_chunk(Shared &shared, ScanInputs in, int first_row, int rows) {
        int head = blockIdx.x, first_dimension = blockIdx.z * DIMS;
        auto copy_group = [&](Tile<CHUNK, STATE> &tile, const operand *from) {
            tile.template copy<THREADS, Kernel::state % 8 == 0>(
                rows, Kernel::state, [&](int t) { return from + group_column<Kernel>(first_row + t); });
        };
        copy_group(shared.b, in.b);
        copy_group(shared.c, in.c);
        shared.u.template copy<THREADS, Kernel::head_dim % 8 == 0>(
            rows, Kernel::head_dim - first_dimension, [&](int t) {
                return in.u + ((first_row + t) * Kernel::heads + head) * Kernel::head_dim + first_dimension;
            });
        commit_copies();
        if (threadIdx.x < WARP) {
            float before = 0;
            for (int t = threadIdx.x; t < CHUNK; t += WARP) {
                float dt = t < rows ? in.dt[(first_row + t) * Kernel::heads + head] : 0, sum = dt * in.a[head];
#pragma unroll
                for (int distance = 1; distance < WARP; distance *= 2) {
                    float earlier = __shfl_up_sync(ALL_LANES, sum, distance);
                    if (threadIdx.x >= distance) sum += earlier;
                }
                shared.dt[t] = dt;
                shared.log_decay[t] = before + sum;
                before += __shfl_sync(ALL_LANES, sum, WARP - 1);
            }
        }
        wait_for_copies();
    }

    // Only the blocks on and below the diagonal are written, and only they are read.
    INLINE void mix(Shared &shared) {
        for (int first = 0; first <= warp_row(); first += 16) {
            float sums[2][4] = {};
#pragma unroll
            for (int k = 0; k < STATE; k += 16)
                mma(sums[0], sums[1], shared.c.as_a(warp_row(), k), shared.b.transposed_as_b(first, k));
#pragma unroll
            for (int i = 0; i < 8; i += 2) {
                int t = warp_row() + sum_row(i % 4), s = first + i / 4 * 8 + sum_column(0);
                auto entry = [&](int j) {
                    float weight = __expf(shared.log_decay[t] - shared.log_decay[s + j]) * shared.dt[s + j];
                    return s + j <= t ? sums[i / 4][i % 4 + j] * weight : 0;
                };
                *reinterpret_cast<unsigned *>(&shared.mixing.at[t][s]) = narrow_pair(entry(0), entry(1));
            }
        }
    }

    INLINE void emit(const void *arguments, const Shared &shared, const State &h, float d, int first_row, int rows) {
        for (int first = 0; first < rows; first += 16) {
            float y[2][4] = {};
#pragma unroll
            for (int k = 0; k < STATE / 8; k += 2)
                mma(y[0], y[1], fragment_of(h[k], h[k + 1]), shared.c.transposed_as_b(first, 8 * k));
#pragma unroll
            for (int i = 0; i < 8; i++) y[i / 4][i % 4] *= __expf(shared.log_decay[first + i / 4 * 8 + sum_column(i)]);
            for (int s = 0; s <= first; s += 16)
                mma(y[0], y[1], shared.u.transposed_as_a(s, warp_row()), shared.mixing.transposed_as_b(first, s));
#pragma unroll
            for (int i = 0; i < 8; i++) {
                int t = first + i / 4 * 8 + sum_column(i), local = warp_row() + sum_row(i % 4);
                int dimension = blockIdx.z * DIMS + local;
                if (t < rows && dimension < Kernel::head_dim)
                    Kernel::epilogue(arguments, first_row + t, blockIdx.x * Kernel::head_dim + dimension, 1,
                                     fmaf(d, load(&shared.u.at[t][local]), y[i / 4][i % 4]));
            }
        }
    }

    INLINE void advance(State &h, const Shared &shared, int rows) {
        float last = shared.log_decay[CHUNK - 1], decay = __expf(last);
#pragma unroll
        for (int i = 0; i < STATE / 2; i++) h[i / 4][i % 4] *= decay;
        for (int first = 0; first < rows; first += 16) {
            Fragment u = shared.u.transposed_as_a(first, warp_row());
#pragma unroll
            for (int i = 0; i < 4; i++) {
                auto weighted = [&](int j) {
                    int s = first + i / 2 * 8 + sum_column(j);
                    return widen(u.r[i] >> 16 * j) * (__expf(last - shared.log_decay[s]) * shared.dt[s]);
                };
                u.r[i] = narrow_pair(weighted(0), weighted(1));
            }
#pragma unroll
            for (int k = 0; k < STATE / 8; k += 2) mma(h[k], h[k + 1], u, shared.b.as_b(first, 8 * k));
        }
    }

    INLINE void run(const void *arguments, const Step *step, ScanInputs in, char *slots) {
        release_successor();
        wait_for_predecessor();
        if (blockIdx.y >= step->span_count) return;
        Span span = step->spans[blockIdx.y];
        Shared &shared = *shared_at<Shared>(0);
        int first_dimension = blockIdx.z * DIMS + warp_row();
        bool held = first_dimension < Kernel::padded_head_dim;
        auto saved = [&](int i) { // h[i / 4][i % 4] and the entry after it
            float *row = state_row<Kernel>(slots, span, first_dimension + sum_row(i % 4));
            return reinterpret_cast<float2 *>(row + i / 4 * 8 + sum_column(0));
        };
        State h;
#pragma unroll
        for (int i = 0; i < STATE / 2; i += 2) {
            float2 two = held && span.position ? *saved(i) : float2{};
            h[i / 4][i % 4] = two.x, h[i / 4][i % 4 + 1] = two.y;
        }
        for (int done = 0; done < span.rows; done += CHUNK) {
            int first_row = span.first_row + done, rows = smaller(CHUNK, span.rows - done);
            load_chunk(shared, in, first_row, rows);
            __syncthreads();
            if (warp_row() < rows) mix(shared);
            __syncthreads();
            if (held) {
                emit(arguments, shared, h, in.d[blockIdx.x], first_row, rows);
                advance(h, shared, rows);
            }
            __syncthreads();
        }
#pragma unroll
        for (int i = 0; i < STATE / 2; i += 2)
            if (held && !span.keeps_state) *saved(i) = {h[i / 4][i % 4], h[i / 4][i % 4 + 1]};
    }
};
