// Mamba2's recurrence:  h = exp(dt * a) * h + (dt * u) b',  y = h c + d * u.  A head's h is [head_dim][state].
//
// Kernel: threads; heads, head_dim, state, groups; epilogue.
#pragma once

#include "templates/cuda/recurrence.cuh"

struct ScanInputs {
    const operand *u, *b, *c;
    const float *dt, *a, *d;
};

template <class Kernel>
struct ScanSizes {
    CONSTEXPR Recurrence recurrence() { return {Kernel::heads, Kernel::groups, Kernel::head_dim, Kernel::state}; }
};

// Where this block's head lies in the inputs of a token.
template <class Kernel>
struct ScanHead : HeadState<ScanSizes<Kernel>> {
    INLINE int index(int row) { return row * Kernel::heads + blockIdx.x; }

    INLINE int group_start(int row) {
        return (row * Kernel::groups + blockIdx.x / (Kernel::heads / Kernel::groups)) * Kernel::state;
    }
};

// For short spans: the plain recurrence.
template <class Kernel>
INLINE void scan_steps(const void *arguments, const Step *step, ScanInputs in, Slots slots) {
    using Head = ScanHead<Kernel>;
    using State = LaneState<Head, Kernel::threads>;
    float a = in.a[blockIdx.x], d = in.d[blockIdx.x];
    State::run(step, slots, [=](State &state, int row) {
        typename State::Change change;
        typename State::Vector c;
        float dt = in.dt[Head::index(row)], u[State::ROWS], y[State::ROWS];
        State::load_rows(u, in.u + Head::index(row) * Kernel::head_dim);
        State::load_columns(change.keys, in.b + Head::group_start(row));
        State::load_columns(c, in.c + Head::group_start(row));
        int column = blockIdx.x * Kernel::head_dim + State::result_row();
        typename Kernel::EpilogueValues fetched = {};
        if (State::has_result()) fetched = Kernel::fetch_epilogue(arguments, row, column, 1);

        change.decays[0] = __expf(dt * a);
#pragma unroll
        for (int r = 0; r < State::ROWS; r++) change.values[r] = dt * u[r];
        state.apply(change);
#pragma unroll
        for (int r = 0; r < State::ROWS; r++) y[r] = fmaf(d, u[r], state.dot(r, c));
        if (State::has_result()) Kernel::epilogue(arguments, row, column, 1, State::result_among(y), fetched);
        return change;
    });
}

// For long spans: a chunk of tokens at a time as matrix products (the state-space duality). With L(t) the running sum
// of dt * a within the chunk,
//     mixing(t, s) = (c(t) . b(s)) * exp(L(t) - L(s)) * dt(s), for s <= t
//     y(t) = exp(L(t)) * h c(t) + the sum over s of mixing(t, s) * u(s) + d * u(t)
//     h = exp(L(last)) * h + the sum over s of exp(L(last) - L(s)) * dt(s) * u(s) b(s)'
// A warp keeps 16 rows of h in its registers through the whole span, and computes the transpose of y. The next chunk is
// on its way meanwhile.
// Kernel: also chunk, shared_bytes.
template <class Kernel>
struct ScanChunks {
    using Head = ScanHead<Kernel>;
    static constexpr int CHUNK = Kernel::chunk, BLOCKS = CHUNK / 16, THREADS = Kernel::threads;
    static constexpr int DIMS = THREADS / WARP * 16, STATE = Head::padded_columns;

    // Tokens past the span's end have dt = 0, and so change nothing.
    struct Chunk {
        Tile<CHUNK, STATE> b, c;
        Tile<CHUNK, DIMS> u;
        float dt[CHUNK], log_decay[CHUNK];       // L
        float since_start[CHUNK], to_end[CHUNK]; // the factors of h c(t), and of u(s) b(s)'
    };

    struct Shared {
        Chunk chunks[2];
        Tile<CHUNK, CHUNK> mixing;
    };
    static_assert(CHUNK <= DIMS && CHUNK % WARP == 0, "a warp also takes 16 rows of the mixing matrix");
    static_assert(sizeof(Shared) <= Kernel::shared_bytes);

    // Rows [first, first + count) of the step.
    struct Rows {
        int first, count;
    };

    using State = float[STATE / 8][4];
    using Sums = float[CHUNK / 8][4]; // a warp's 16 rows, by the chunk's tokens
    using Fetched = typename Kernel::EpilogueValues[CHUNK / 2];
    using TimeSteps = float[CHUNK / WARP]; // the first warp's dt

    INLINE int warp_row() { return warp_index() * 16; }
    INLINE int token_of(int i) { return i / 4 * 8 + sum_column(i); }
    INLINE int dimension_of(int i) { return blockIdx.z * DIMS + warp_row() + sum_row(i % 4); }
    INLINE int column_of(int i) { return blockIdx.x * Kernel::head_dim + dimension_of(i); }

    INLINE bool holds_rows() { return Head::padded_rows % DIMS == 0 || dimension_of(0) < Head::padded_rows; }

    INLINE bool is_result(Rows rows, int i) {
        return token_of(i) < rows.count && (Kernel::head_dim % DIMS == 0 || dimension_of(i) < Kernel::head_dim);
    }

    INLINE void start_loading(Chunk &chunk, TimeSteps &dt, ScanInputs in, Rows rows) {
        auto copy_group = [&](Tile<CHUNK, STATE> &tile, const operand *from) {
            tile.template copy<THREADS, Kernel::state % 8 == 0>(
                rows.count, Kernel::state, [&](int t) { return from + Head::group_start(rows.first + t); });
        };
        copy_group(chunk.b, in.b);
        copy_group(chunk.c, in.c);
        int first_dimension = blockIdx.z * DIMS;
        chunk.u.template copy<THREADS, Kernel::head_dim % 8 == 0>(
            rows.count, Kernel::head_dim - first_dimension,
            [&](int t) { return in.u + Head::index(rows.first + t) * Kernel::head_dim + first_dimension; });
        commit_copies();
#pragma unroll
        for (int i = 0, t = threadIdx.x; i < CHUNK / WARP; i++, t += WARP)
            dt[i] = threadIdx.x < WARP && t < rows.count ? in.dt[Head::index(rows.first + t)] : 0;
    }

    INLINE void finish_loading(Chunk &chunk, const TimeSteps &dt, float a) {
        wait_for_copies();
        if (threadIdx.x >= WARP) return;
        float logs[CHUNK / WARP], last = 0;
#pragma unroll
        for (int i = 0; i < CHUNK / WARP; i++) {
            float sum = dt[i] * a;
#pragma unroll
            for (int distance = 1; distance < WARP; distance *= 2) {
                float earlier = __shfl_up_sync(ALL_LANES, sum, distance);
                if (threadIdx.x >= distance) sum += earlier;
            }
            logs[i] = last + sum;
            last += __shfl_sync(ALL_LANES, sum, WARP - 1);
        }
#pragma unroll
        for (int i = 0, t = threadIdx.x; i < CHUNK / WARP; i++, t += WARP) {
            chunk.dt[t] = dt[i], chunk.log_decay[t] = logs[i];
            chunk.since_start[t] = __expf(logs[i]), chunk.to_end[t] = __expf(last - logs[i]) * dt[i];
        }
    }

    INLINE void mix(Tile<CHUNK, CHUNK> &mixing, const Chunk &chunk) {
        Sums sums = {};
#pragma unroll
        for (int k = 0; k < STATE; k += 16) {
            Fragment c = chunk.c.as_a(warp_row(), k);
#pragma unroll
            for (int j = 0; j < BLOCKS; j++) mma(sums[2 * j], sums[2 * j + 1], c, chunk.b.transposed_as_b(16 * j, k));
        }
#pragma unroll
        for (int i = 0; i < CHUNK / 2; i++) {
            int t = warp_row() + sum_row(i % 4), s = token_of(i);
            float weight = __expf(chunk.log_decay[t] - chunk.log_decay[s]) * chunk.dt[s];
            sums[i / 4][i % 4] = s <= t ? sums[i / 4][i % 4] * weight : 0;
        }
#pragma unroll
        for (int i = 0; i < CHUNK / 2; i += 2)
            *reinterpret_cast<unsigned *>(&mixing.at[warp_row() + sum_row(i % 4)][token_of(i)]) =
                narrow_pair(sums[i / 4][i % 4], sums[i / 4][i % 4 + 1]);
    }

    // Finds y, and takes h to the chunk's end.
    INLINE void advance(State &h, Sums &y, const Chunk &chunk, const Tile<CHUNK, CHUNK> &mixing, float d) {
#pragma unroll
        for (int k = 0; k < STATE / 8; k += 2) {
            Fragment state = fragment_of(h[k], h[k + 1]);
#pragma unroll
            for (int j = 0; j < BLOCKS; j++) mma(y[2 * j], y[2 * j + 1], state, chunk.c.transposed_as_b(16 * j, 8 * k));
        }
        float decay = chunk.since_start[CHUNK - 1];
#pragma unroll
        for (int i = 0; i < STATE / 2; i++) h[i / 4][i % 4] *= decay;
#pragma unroll
        for (int i = 0; i < CHUNK / 2; i++) y[i / 4][i % 4] *= chunk.since_start[token_of(i)];
#pragma unroll
        for (int s = 0; s < BLOCKS; s++) {
            Fragment u = chunk.u.transposed_as_a(16 * s, warp_row()); // a lane has the entries that it has of y
#pragma unroll
            for (int j = s; j < BLOCKS; j++) mma(y[2 * j], y[2 * j + 1], u, mixing.transposed_as_b(16 * j, 16 * s));
            float weighted[2][4];
#pragma unroll
            for (int i = 0; i < 8; i++) {
                float own = widen(u.r[i / 2] >> i % 2 * 16), &sum = y[2 * s + i / 4][i % 4];
                sum = fmaf(d, own, sum);
                weighted[i / 4][i % 4] = own * chunk.to_end[16 * s + token_of(i)];
            }
            u = fragment_of(weighted[0], weighted[1]);
#pragma unroll
            for (int k = 0; k < STATE / 8; k += 2) mma(h[k], h[k + 1], u, chunk.b.as_b(16 * s, 8 * k));
        }
    }

    INLINE void fetch(Fetched &fetched, const void *arguments, Rows rows) {
#pragma unroll
        for (int i = 0; i < CHUNK / 2; i++)
            if (is_result(rows, i))
                fetched[i] = Kernel::fetch_epilogue(arguments, rows.first + token_of(i), column_of(i), 1);
    }

    INLINE void run_chunk(const void *arguments, State &h, const Chunk &chunk, Tile<CHUNK, CHUNK> &mixing, Rows rows,
                          const Fetched &fetched, float d) {
        if (warp_row() < CHUNK) mix(mixing, chunk);
        __syncthreads();
        if (!holds_rows()) return;
        Sums y = {};
        advance(h, y, chunk, mixing, d);
#pragma unroll
        for (int i = 0; i < CHUNK / 2; i++)
            if (is_result(rows, i))
                Kernel::epilogue(arguments, rows.first + token_of(i), column_of(i), 1, y[i / 4][i % 4], fetched[i]);
    }

    INLINE void run_span(const void *arguments, ScanInputs in, Slots slots, Span span) {
        auto &[chunks, mixing] = *shared_at<Shared>(0);
        auto rows_from = [&](int done) { return Rows{span.first_row + done, smaller(CHUNK, span.rows - done)}; };
        auto saved = [&](int i) { // h[i / 4][i % 4] and the entry after it
            return reinterpret_cast<float2 *>(Head::row_in(slots, span, dimension_of(i)) + i / 4 * 8 + sum_column(0));
        };
        float a = in.a[blockIdx.x], d = in.d[blockIdx.x];
        State h;
#pragma unroll
        for (int i = 0; i < STATE / 2; i += 2) {
            float2 two = holds_rows() && !Head::starts_as_zeros(span) ? *saved(i) : float2{};
            h[i / 4][i % 4] = two.x, h[i / 4][i % 4 + 1] = two.y;
        }
        if (holds_rows())
            Head::replay_sums(slots, span, blockIdx.z * DIMS + warp_row(),
                              [&](int i) -> float & { return h[i / 4][i % 4]; });
        Fetched fetched = {};
#pragma unroll 1
        for (int done = -CHUNK, next = 0; done < span.rows; done += CHUNK, next ^= 1) {
            bool has_next = done + CHUNK < span.rows;
            TimeSteps dt;
            if (has_next) start_loading(chunks[next], dt, in, rows_from(done + CHUNK));
            if (done >= 0) run_chunk(arguments, h, chunks[next ^ 1], mixing, rows_from(done), fetched, d);
            if (has_next) {
                fetch(fetched, arguments, rows_from(done + CHUNK));
                finish_loading(chunks[next], dt, a);
            }
            __syncthreads();
        }
#pragma unroll
        for (int i = 0; i < STATE / 2; i += 2)
            if (holds_rows()) *saved(i) = {h[i / 4][i % 4], h[i / 4][i % 4 + 1]};
    }

    INLINE void run(const void *arguments, const Step *step, ScanInputs in, Slots slots) {
        for_each_long_span(step, [=](Span span) { run_span(arguments, in, slots, span); });
    }
};
