// The gated delta rule. g is the logarithm of the decay, for a whole head or for each column of its state h:
//     h = h * exp(g),  u = beta * (v - h k),  h = h + u k',  y = h q.
// A head's h is [value_dim][key_dim].
//
// Kernel: threads; heads, key_heads, key_dim, value_dim, channel_decay; epilogue.
#pragma once

#include "templates/cuda/recurrence.cuh"

struct DeltaRuleInputs {
    const operand *q, *k, *v;
    const float *g, *beta;
};

template <class Kernel>
struct DeltaSizes {
    CONSTEXPR Recurrence recurrence() {
        constexpr bool decays_first = true;
        return {Kernel::heads,   Kernel::key_heads,          Kernel::value_dim,
                Kernel::key_dim, Kernel::channel_decay != 0, decays_first};
    }
};

// Where this block's head lies in the inputs of a token.
template <class Kernel>
struct DeltaHead : HeadState<DeltaSizes<Kernel>> {
    INLINE int index(int row) { return row * Kernel::heads + blockIdx.x; }

    INLINE int key_start(int row) {
        return (row * Kernel::key_heads + blockIdx.x / (Kernel::heads / Kernel::key_heads)) * Kernel::key_dim;
    }

    INLINE float log_decay(DeltaRuleInputs in, int row, int channel) {
        if (!Kernel::channel_decay) return in.g[index(row)];
        return channel < Kernel::key_dim ? in.g[index(row) * Kernel::key_dim + channel] : 0;
    }
};

// For short spans: the plain recurrence.
template <class Kernel>
INLINE void delta_rule_steps(const void *arguments, const Step *step, DeltaRuleInputs in, Slots slots) {
    using Head = DeltaHead<Kernel>;
    using State = LaneState<Head, Kernel::threads>;
    State::run(step, slots, [=](State &state, int row) {
        typename State::Change change;
        typename State::Vector q;
        float beta = in.beta[Head::index(row)], g[State::DECAYS], v[State::ROWS], y[State::ROWS];
        State::load_rows(v, in.v + Head::index(row) * Kernel::value_dim);
        State::load_columns(q, in.q + Head::key_start(row));
        State::load_columns(change.keys, in.k + Head::key_start(row));
#pragma unroll
        for (int i = 0; i < State::DECAYS; i++) g[i] = Head::log_decay(in, row, State::column(i));
        int column = blockIdx.x * Kernel::value_dim + State::result_row();
        typename Kernel::EpilogueValues fetched = {};
        if (State::has_result()) fetched = Kernel::fetch_epilogue(arguments, row, column, 1);

#pragma unroll
        for (int i = 0; i < State::DECAYS; i++) change.decays[i] = __expf(g[i]);
#pragma unroll
        for (int r = 0; r < State::ROWS; r++) {
#pragma unroll
            for (int i = 0; i < State::COLUMNS; i++) state.h[r][i] *= change.decay(i);
            float u = change.values[r] = beta * (v[r] - state.dot(r, change.keys));
#pragma unroll
            for (int i = 0; i < State::COLUMNS; i++) state.h[r][i] = fmaf(u, change.keys[i], state.h[r][i]);
            y[r] = state.dot(r, q);
        }
        if (State::has_result()) Kernel::epilogue(arguments, row, column, 1, State::result_among(y), fetched);
        return change;
    });
}

// For long spans: chunks of 16 tokens as matrix products (the UT transform). With D(t, s) the decay after token s and
// up to token t, where `start` is the token before the chunk and `end` its last,
//     overlap(t, s) = k(t) . (D(t, s) * k(s)), for s < t
//     scores(t, s) = q(t) . (D(t, s) * k(s)), for s <= t
//     transform = the inverse of (I + beta overlap), times beta
//     u(t) = the sum over s of transform(t, s) * (v(s) - h (D(s, start) * k(s)))
//     y(t) = h (D(t, start) * q(t)) + the sum over s of scores(t, s) * u(s)
//     h = h * D(end, start) + the sum over s of u(s) (D(end, s) * k(s))'
// Nothing is ever divided by a decay, so none is too strong.
//
// The first three lines do not depend on h, so each warp prepares a chunk of its own. Then each takes its 16 rows of h,
// which stay in its registers through the whole span, through all those chunks, and computes the transposes of u and y.
// Kernel: also shared_bytes.
template <class Kernel>
struct DeltaRuleChunks {
    using Head = DeltaHead<Kernel>;
    static constexpr int CHUNK = 16, THREADS = Kernel::threads, WARPS = THREADS / WARP, KEY = Head::padded_columns;
    static constexpr int TOKENS = WARPS * CHUNK, DIMS = WARPS * 16;

    // A decay for a head is applied to the products' float32 sums.
    struct HeadDecays {
        float logs[TOKENS], since_start[TOKENS], until_end[TOKENS];
    };

    // A decay for each channel is applied to their operands: q and k are replaced by their products with D(t, start).
    struct ChannelDecays {
        Tile<TOKENS, KEY> k_until_end;
        float whole[WARPS][KEY]; // D(end, start)
    };

    struct Shared {
        Tile<TOKENS, KEY> q, k;
        Tile<TOKENS, DIMS> v;
        Tile<TOKENS, CHUNK> scores, transform;
        float overlap[TOKENS][CHUNK], beta[TOKENS];
        Either<Kernel::channel_decay != 0, ChannelDecays, HeadDecays> decays;
    };
    static_assert(sizeof(Shared) <= Kernel::shared_bytes);

    // A warp's 16x16 matrix of float32, laid out as the sums of a product.
    struct Block {
        float sums[2][4];

        INLINE int row(int i) { return sum_row(i % 4); }
        INLINE int column(int i) { return i / 4 * 8 + sum_column(i); }

        METHOD float &operator[](int i) { return sums[i / 4][i % 4]; }
        METHOD float operator[](int i) const { return sums[i / 4][i % 4]; }
        METHOD void add_product(const Fragment &a, const Fragment &b) { mma(sums[0], sums[1], a, b); }
        METHOD Fragment as_a() const { return fragment_of(sums[0], sums[1]); }

        METHOD Fragment transposed_as_b() const {
            Fragment a = as_a();
            return {{a.r[0], a.r[2], a.r[1], a.r[3]}};
        }

        // `entry(i)` gives this lane's entry at (row(i), column(i)).
        template <class Entry>
        INLINE Block of(Entry entry) {
            return {{{entry(0), entry(1), entry(2), entry(3)}, {entry(4), entry(5), entry(6), entry(7)}}};
        }

        METHOD Block operator*(const Block &other) const {
            return of([&](int i) { return (*this)[i] * other[i]; });
        }

        template <int COLUMNS>
        METHOD void store(Tile<TOKENS, COLUMNS> &tile, int first_row, int first_column) const {
            Fragment pairs = as_a();
#pragma unroll
            for (int i = 0; i < 8; i += 2)
                *reinterpret_cast<unsigned *>(&tile.at[first_row + row(i)][first_column + column(i)]) = pairs.r[i / 2];
        }
    };

    using State = Block[KEY / 16];

    // Of a chunk. Only the entries that the formulas name mean anything.
    struct Products {
        Block overlap, scores;
    };

    // Rows [first, first + count) of the step. The tiles' other tokens have beta = g = 0, and so change nothing.
    struct Rows {
        int first, count;
    };

    // This warp's chunk within the tiles' tokens, and its rows of h within the block's.
    INLINE int own() {
        return warp_index() * 16;
    }

    INLINE void load_tokens(Shared &shared, DeltaRuleInputs in, Rows rows) {
        auto copy_keys = [&](Tile<TOKENS, KEY> &tile, const operand *from) {
            tile.template copy<THREADS, Kernel::key_dim % 8 == 0>(
                rows.count, Kernel::key_dim, [&](int t) { return from + Head::key_start(rows.first + t); });
        };
        copy_keys(shared.q, in.q);
        copy_keys(shared.k, in.k);
        int first_dimension = blockIdx.z * DIMS;
        shared.v.template copy<THREADS, Kernel::value_dim % 8 == 0>(
            rows.count, Kernel::value_dim - first_dimension,
            [&](int t) { return in.v + Head::index(rows.first + t) * Kernel::value_dim + first_dimension; });
        commit_copies();
        if (int t = threadIdx.x; t < TOKENS) {
            shared.beta[t] = t < rows.count ? in.beta[Head::index(rows.first + t)] : 0;
            if constexpr (!Kernel::channel_decay)
                sum_logs(shared.decays, t < rows.count ? Head::log_decay(in, rows.first + t, 0) : 0);
        }
        wait_for_copies();
    }

    // A thread for each token. A decay is zero long before the floor, which keeps the sums' differences precise.
    INLINE void sum_logs(HeadDecays &decays, float g) {
        int t = threadIdx.x;
        float sum = op_max(g, -80.0f);
#pragma unroll
        for (int distance = 1; distance < CHUNK; distance *= 2) {
            float earlier = __shfl_up_sync(ALL_LANES, sum, distance);
            if (t % CHUNK >= distance) sum += earlier;
        }
        decays.logs[t] = sum;
        decays.since_start[t] = __expf(sum);
        decays.until_end[t] = __expf(__shfl_sync(ALL_LANES, sum, t % WARP | (CHUNK - 1)) - sum);
    }

    INLINE Products multiply_with_head_decay(const Shared &shared) {
        Products plain = {};
#pragma unroll
        for (int c = 0; c < KEY; c += 16) {
            Fragment keys = shared.k.transposed_as_b(own(), c);
            plain.overlap.add_product(shared.k.as_a(own(), c), keys);
            plain.scores.add_product(shared.q.as_a(own(), c), keys);
        }
        const float *logs = shared.decays.logs + own();
        Block decay = Block::of([&](int i) { return __expf(logs[Block::row(i)] - logs[Block::column(i)]); });
        return {plain.overlap * decay, plain.scores * decay};
    }

    // Adds k k' and q k' to the entries whose tokens t and s have `wanted(t ^ s)`.
    template <class Wanted>
    INLINE void add_products(Products &products, const Block &q, const Block &k, Wanted wanted) {
        Products all = {};
        all.overlap.add_product(k.as_a(), k.transposed_as_b());
        all.scores.add_product(q.as_a(), k.transposed_as_b());
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (wanted(Block::row(i) ^ Block::column(i)))
                products.overlap[i] += all.overlap[i], products.scores[i] += all.scores[i];
    }

    // Here D(t, s) must be split between the operands, at a token between s and t, or one factor could overflow. Runs
    // of 1, 2, 4 and 8 tokens are joined in pairs. Each join splits D where its two runs meet, for all s in the first
    // and t in the second. `since`, `until` and `whole` are the decays within a token's run.
    INLINE Products multiply_with_channel_decay(Shared &shared, DeltaRuleInputs in, Rows rows) {
        Products products = {};
#pragma unroll 1
        for (int c = 0; c < KEY; c += 16) {
            auto read = [&](const Tile<TOKENS, KEY> &tile) {
                return Block::of([&](int i) { return load(&tile.at[own() + Block::row(i)][c + Block::column(i)]); });
            };
            Block whole = Block::of([&](int i) {
                int t = own() + Block::row(i);
                return __expf(t < rows.count ? Head::log_decay(in, rows.first + t, c + Block::column(i)) : 0);
            });
            Block q = read(shared.q), k = read(shared.k), since = whole, until = Block::of([](int) { return 1.0f; });
            add_products(products, q, k, [](int apart) { return apart == 0; });
#pragma unroll(KEY > 64 ? 1 : 4) // a wider h leaves too few registers to overlap the joins
            for (int run = 1; run < CHUNK; run *= 2) {
                auto is_second = [&](int i) { return Block::row(i) & run; };
                Block split = Block::of([&](int i) { return is_second(i) ? since[i] : until[i]; });
                add_products(products, q * split, k * split,
                             [&](int apart) { return apart >= run && apart < 2 * run; });
                Block other = Block::of(
                    [&](int i) { return run < 8 ? __shfl_xor_sync(ALL_LANES, whole[i], 4 * run) : whole[i ^ 2]; });
                since = Block::of([&](int i) { return is_second(i) ? since[i] * other[i] : since[i]; });
                until = Block::of([&](int i) { return is_second(i) ? until[i] : until[i] * other[i]; });
                whole = whole * other;
            }
            (q * since).store(shared.q, own(), c);
            (k * since).store(shared.k, own(), c);
            (k * until).store(shared.decays.k_until_end, own(), c);
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (Block::row(i) == 0) shared.decays.whole[warp_index()][c + Block::column(i)] = whole[i];
        }
        return products;
    }

    // Leaves the scores and the transform of this warp's chunk. A lane finds a column of the latter by forward
    // substitution, in float32.
    INLINE void prepare(Shared &shared, DeltaRuleInputs in, Rows rows) {
        Products products;
        if constexpr (Kernel::channel_decay) products = multiply_with_channel_decay(shared, in, rows);
        else products = multiply_with_head_decay(shared);
        Block::of([&](int i) {
            return Block::column(i) <= Block::row(i) ? products.scores[i] : 0;
        }).store(shared.scores, own(), 0);
#pragma unroll
        for (int i = 0; i < 8; i++) shared.overlap[own() + Block::row(i)][Block::column(i)] = products.overlap[i];
        __syncwarp();
        int lane = threadIdx.x % WARP;
        float column[CHUNK];
#pragma unroll
        for (int t = 0; t < CHUNK; t++) {
            float rest = t == lane;
#pragma unroll
            for (int s = 0; s < t; s++) rest = fmaf(-shared.overlap[own() + t][s], column[s], rest);
            column[t] = shared.beta[own() + t] * rest;
            if (lane < CHUNK) shared.transform.at[own() + t][lane] = narrow(column[t]);
        }
    }

    // For the chunk that starts at token `first` of the tiles: gives y to the epilogue, and returns u.
    INLINE Block emit(const void *arguments, const Shared &shared, const State &h, Rows rows, int first) {
        auto row = [&](int i) { return rows.first + first + Block::column(i); };
        auto dimension = [](int i) { return blockIdx.z * DIMS + own() + Block::row(i); };
        auto column = [&](int i) { return blockIdx.x * Kernel::value_dim + dimension(i); };
        auto is_result = [&](int i) { return row(i) < rows.first + rows.count && dimension(i) < Kernel::value_dim; };
        typename Kernel::EpilogueValues fetched[8] = {};
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (is_result(i)) fetched[i] = Kernel::fetch_epilogue(arguments, row(i), column(i), 1);
        Block read = {}, y = {}, u = {};
#pragma unroll
        for (int c = 0; c < KEY; c += 16) {
            Fragment state = h[c / 16].as_a();
            read.add_product(state, shared.k.transposed_as_b(first, c));
            y.add_product(state, shared.q.transposed_as_b(first, c));
        }
        if constexpr (!Kernel::channel_decay) {
            Block decay = Block::of([&](int i) { return shared.decays.since_start[first + Block::column(i)]; });
            read = read * decay, y = y * decay;
        }
        Block error = Block::of(
            [&](int i) { return load(&shared.v.at[first + Block::column(i)][own() + Block::row(i)]) - read[i]; });
        u.add_product(error.as_a(), shared.transform.transposed_as_b(first, 0));
        y.add_product(u.as_a(), shared.scores.transposed_as_b(first, 0));
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (is_result(i)) Kernel::epilogue(arguments, row(i), column(i), 1, y[i], fetched[i]);
        return u;
    }

    // Multiplies column c of h by `decay(c)`, and adds u' keys.
    template <class Decay>
    INLINE void update(State &h, Decay decay, const Block &u, const Tile<TOKENS, KEY> &keys, int first) {
        Fragment values = u.as_a();
#pragma unroll
        for (int c = 0; c < KEY; c += 16) {
#pragma unroll
            for (int i = 0; i < 8; i++) h[c / 16][i] *= decay(c + Block::column(i));
            h[c / 16].add_product(values, keys.as_b(first, c));
        }
    }

    INLINE void advance(State &h, const Shared &shared, const Block &u, int first) {
        const auto &decays = shared.decays;
        if constexpr (Kernel::channel_decay) {
            update(
                h, [&](int c) { return decays.whole[first / CHUNK][c]; }, u, decays.k_until_end, first);
        } else {
            float whole = decays.since_start[first + CHUNK - 1];
            Block until = Block::of([&](int i) { return decays.until_end[first + Block::column(i)]; });
            update(
                h, [&](int) { return whole; }, u * until, shared.k, first);
        }
    }

    INLINE void run_span(const void *arguments, DeltaRuleInputs in, Slots slots, Span span) {
        Shared &shared = *shared_at<Shared>(0);
        int first_dimension = blockIdx.z * DIMS + own();
        bool held = first_dimension < Head::padded_rows;
        auto saved = [&](int i) { // h[i / 8][i % 8] and the entry after it
            float *row = Head::row_in(slots, span, first_dimension + Block::row(i));
            return reinterpret_cast<float2 *>(row + Block::column(i));
        };
        State h;
#pragma unroll
        for (int i = 0; i < KEY / 2; i += 2) {
            float2 two = held && !Head::starts_as_zeros(span) ? *saved(i) : float2{};
            h[i / 8][i % 8] = two.x, h[i / 8][i % 8 + 1] = two.y;
        }
        if (held) Head::replay_sums(slots, span, first_dimension, [&](int i) -> float & { return h[i / 8][i % 8]; });
        for (int done = 0; done < span.rows; done += TOKENS) {
            Rows rows = {span.first_row + done, smaller(TOKENS, span.rows - done)};
            load_tokens(shared, in, rows);
            __syncthreads();
            if (own() < rows.count) prepare(shared, in, rows);
            __syncthreads();
#pragma unroll 1
            for (int first = 0; held && first < rows.count; first += CHUNK)
                advance(h, shared, emit(arguments, shared, h, rows, first), first);
            __syncthreads();
        }
#pragma unroll
        for (int i = 0; i < KEY / 2; i += 2)
            if (held) *saved(i) = {h[i / 8][i % 8], h[i / 8][i % 8 + 1]};
    }

    INLINE void run(const void *arguments, const Step *step, DeltaRuleInputs in, Slots slots) {
        for_each_long_span(step, [=](Span span) { run_span(arguments, in, slots, span); });
    }
};
