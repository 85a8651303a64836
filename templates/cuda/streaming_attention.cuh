// Attention of a few queries at a time over a stream of keys and values, on tensor cores. The grid is persistent.
//
// An item (stripes.cuh) is up to 16 queries that share their keys. Each stripe has an online softmax of its own, and
// those are folded in order: at once if one block has them all, and otherwise by the last block to arrive. A key that
// a query does not see changes no bit of its result, and neither does a whole tile or stripe of those.
//
// A block lists its next tiles in shared memory, and copies them through a ring that runs on from one item to the next.
// For the scores, each of the four warps takes 16 keys, or a part of their columns if a tile has fewer than 64. For the
// values, each has all the scores and a quarter of the columns.
#pragma once

#include "templates/cuda/attention.cuh"
#include "templates/cuda/stripes.cuh"
#include "templates/cuda/tiles.cuh"

struct Query {
    int row, head;
};

// Kernel: threads, shared_bytes; tile_keys, slots, listed_tiles; stripes, partials, partial_bytes; has_sinks; epilogue.
// Source: WIDTH, VALUE_WIDTH; GROUP, the queries of one token that share keys; HAS_VALUES, if the keys are not the
// values too; `in.sinks`; what Stripes needs; and
//     Work work_at(place)                  what the following need to know of a tile; `queries` is their count
//     is_old(work)                         earlier steps wrote all that the tile is made from
//     start(tile, work, of_values)         starts to fill it
//     finish(tile)                         after this thread's copies have arrived
//     query(work, i), octet(query, column) a query, and eight of its columns
//     scorer(work, i)                      a function from a product and its key's place in the tile to the score
template <class Kernel, class Source>
struct StreamingAttention {
    static constexpr int THREADS = Kernel::threads, WARPS = THREADS / WARP, QUERIES = 16, KEYS = Kernel::tile_keys;
    static constexpr int DIM = divide_up(Source::WIDTH, 16) * 16, VALUE_WIDTH = Source::VALUE_WIDTH;
    static constexpr int KEY_GROUPS = KEYS / 16, COLUMN_PARTS = WARPS / KEY_GROUPS;
    static constexpr int WARP_BLOCKS = divide_up(VALUE_WIDTH, 16 * WARPS); // of 16 columns of values
    static constexpr int QUADS = divide_up(VALUE_WIDTH, 4);
    static constexpr int SLOTS = Kernel::slots, PARTS = 1 + Source::HAS_VALUES, LISTED = Kernel::listed_tiles;
    static_assert(WARPS == 4 && LISTED + 2 <= THREADS && SLOTS >= 2);

    using Work = typename Source::Work;
    using Line = Stripes<THREADS, Kernel::partials, Source>;

    struct Task {
        Work work;
        int item_tiles, own_tiles; // in all, and in this block
        int first_partial;         // -1 unless the item is shared
        unsigned char rank, ranks;
        bool ends_stripe, ends_item;
    };

    struct Shared {
        Tile<KEYS, DIM> ring[SLOTS];
        Tile<QUERIES, DIM> queries;
        float4 scores[WARPS][2][WARP]; // a lane's four of row g, and of row g + 8
        Task tasks[LISTED + 2];        // the last two are the first and the last of the block's whole share
    };
    static_assert(sizeof(Shared) <= Kernel::shared_bytes);

    // Some columns of one query's softmax over some of its keys.
    template <int COLUMNS>
    struct Softmax {
        float sums[COLUMNS] = {}, largest = NO_SCORE, total = 0;

        METHOD void fold(const Softmax &next) {
            float both = fmaxf(largest, next.largest);
            float kept = power_of_two(largest - both), added = power_of_two(next.largest - both);
#pragma unroll
            for (int i = 0; i < COLUMNS; i++) sums[i] = fmaf(added, next.sums[i], kept * sums[i]);
            largest = both, total = fmaf(added, next.total, kept * total);
        }
    };
    using LaneSoftmax = Softmax<4 * WARP_BLOCKS>;

    // A stripe's softmax, as mma leaves it. A lane has rows g and g + 8, and the total of its own keys.
    struct Running {
        float sums[2 * WARP_BLOCKS][4] = {}, largest[2] = {NO_SCORE, NO_SCORE}, total[2] = {};
    };

    // The workspace is [Kernel::partials][QUERIES] of these.
    struct alignas(16) Partial {
        float sums[4 * QUADS], largest, total;
    };
    static_assert(sizeof(Partial) == Kernel::partial_bytes);

    INLINE Shared &shared() {
        return *shared_at<Shared>(0);
    }
    INLINE int lane_column(int i) {
        return threadIdx.x % THREADS / WARP * WARP_BLOCKS * 16 + i / 2 * 8 + sum_column(i);
    }

    INLINE Partial *partials_of(float *workspace, const Task &task, int rank) {
        return reinterpret_cast<Partial *>(workspace) + (task.first_partial + rank) * QUERIES;
    }

    // Tasks and their inputs

    INLINE void list_tasks(const Source &source, const Line &line, int first) {
        int index = threadIdx.x < LISTED ? first + threadIdx.x : threadIdx.x == LISTED ? 0 : line.count - 1;
        __syncthreads();
        if (threadIdx.x < LISTED + 2 && index < line.count) {
            Place place = line.locate(index);
            shared().tasks[threadIdx.x] = {source.work_at(place),
                                           place.item_end - place.item_begin,
                                           smaller(place.item_end, line.count) - max(place.item_begin, 0),
                                           line.first_partial(place),
                                           static_cast<unsigned char>(place.rank),
                                           static_cast<unsigned char>(place.ranks),
                                           index + 1 == place.stripe_end,
                                           index + 1 == place.item_end};
        }
        __syncthreads();
    }

    // Each of the `count` listed tasks has PARTS parts, and each part is a group of copies, if only an empty one.
    INLINE void start_part(const Source &source, unsigned part, int count) {
        if (part < count * PARTS)
            source.start(shared().ring[part % SLOTS], shared().tasks[part / PARTS].work, part % PARTS);
        commit_copies();
    }

    // Waits for a part, and fills the slot of the one before it anew.
    INLINE const Tile<KEYS, DIM> &take_part(const Source &source, unsigned part, int count) {
        wait_for_copies<SLOTS - 2>();
        source.finish(shared().ring[part % SLOTS]);
        __syncthreads();
        start_part(source, part + SLOTS - 1, count);
        return shared().ring[part % SLOTS];
    }

    // Queries wait in registers, since a wait for their copies would be one for the whole ring. Eight threads take one.
    struct Queries {
        static constexpr int OCTETS = divide_up(DIM, 64);
        static constexpr bool COME_EARLY = VALUE_WIDTH <= 256; // a tile ahead, if the sums leave registers for that
        uint4 octets[OCTETS];

        INLINE int column(int i) { return 64 * i + threadIdx.x % 8 * 8; }

        METHOD void load(const Source &source, const Work &work) {
            Query query = source.query(work, threadIdx.x / 8);
#pragma unroll
            for (int i = 0; i < OCTETS; i++) {
                bool inside = threadIdx.x / 8 < work.queries && column(i) < Source::WIDTH;
                octets[i] = inside ? source.octet(query, column(i)) : uint4{};
            }
        }

        METHOD void store() const {
#pragma unroll
            for (int i = 0; i < OCTETS; i++)
                if (column(i) < DIM)
                    *reinterpret_cast<uint4 *>(&shared().queries.at[threadIdx.x / 8][column(i)]) = octets[i];
        }
    };

    // One tile

    INLINE void score(const Tile<KEYS, DIM> &keys) {
        int first = warp_index() % KEY_GROUPS * 16, part = warp_index() / KEY_GROUPS;
        float left[4] = {}, right[4] = {};
#pragma unroll
        for (int step = 0; step < DIM; step += 16 * COLUMN_PARTS)
            if (int k = step + 16 * part; step + 16 * COLUMN_PARTS <= DIM || k < DIM)
                mma(left, right, shared().queries.as_a(0, k), keys.transposed_as_b(first, k));
        shared().scores[warp_index()][0][threadIdx.x % WARP] = {left[0], left[1], right[0], right[1]};
        shared().scores[warp_index()][1][threadIdx.x % WARP] = {left[2], left[3], right[2], right[3]};
    }

    // Turns the scores of one of a lane's two rows into weights.
    template <class Scorer>
    INLINE void weigh(Running &running, Fragment (&weights)[KEY_GROUPS], int half, Scorer scorer) {
        float scores[KEY_GROUPS][4], largest = running.largest[half];
#pragma unroll
        for (int group = 0; group < KEY_GROUPS; group++) {
            float4 sum = shared().scores[group][half][threadIdx.x % WARP];
#pragma unroll
            for (int part = 1; part < COLUMN_PARTS; part++) {
                float4 more = shared().scores[part * KEY_GROUPS + group][half][threadIdx.x % WARP];
                sum = {sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w};
            }
            float products[4] = {sum.x, sum.y, sum.z, sum.w}, (&four)[4] = scores[group];
#pragma unroll
            for (int i = 0; i < 4; i++) four[i] = scorer(products[i], 16 * group + i / 2 * 8 + sum_column(i));
            largest = fmaxf(largest, fmaxf(fmaxf(four[0], four[1]), fmaxf(four[2], four[3])));
        }
        largest = lane_max<4>(largest);
        float kept = power_of_two(running.largest[half] - largest), total = running.total[half] * kept;
#pragma unroll
        for (int i = 0; i < 4 * WARP_BLOCKS; i++) running.sums[i / 2][2 * half + i % 2] *= kept;
#pragma unroll
        for (int i = 0; i < KEYS / 4; i += 2) {
            float low = power_of_two(scores[i / 4][i % 4] - largest);
            float high = power_of_two(scores[i / 4][i % 4 + 1] - largest);
            weights[i / 4].r[i % 4 + half] = narrow_pair(low, high);
            total += low + high;
        }
        running.largest[half] = largest, running.total[half] = total;
    }

    INLINE void add_values(Running &running, const Source &source, const Work &work, const Tile<KEYS, DIM> &values) {
        Fragment weights[KEY_GROUPS] = {};
        weigh(running, weights, 0, source.scorer(work, sum_row(0)));
        if (work.queries > 8) weigh(running, weights, 1, source.scorer(work, sum_row(2)));
#pragma unroll
        for (int group = 0; group < KEY_GROUPS; group++)
#pragma unroll
            for (int block = 0; block < WARP_BLOCKS; block++)
                if (int column = (warp_index() * WARP_BLOCKS + block) * 16;
                    VALUE_WIDTH % (16 * WARPS) == 0 || column < VALUE_WIDTH)
                    mma(running.sums[2 * block], running.sums[2 * block + 1], weights[group],
                        values.as_b(16 * group, column));
    }

    // Results

    // A sink counts here, once whatever the stripes. A query that saw nothing gets zeros.
    template <int COLUMNS, class Column>
    INLINE void emit(const void *arguments, const Source &source, Query query, const Softmax<COLUMNS> &softmax,
                     Column column_of) {
        float total = softmax.total;
        if (Kernel::has_sinks) total += power_of_two(source.in.sinks[query.head] * LOG2_E - softmax.largest);
        float inverse = total == 0 ? 0 : __fdividef(1, total);
        constexpr int AT_ONCE = COLUMNS % 8 ? 4 : 8; // columns whose epilogues load together
        int start = query.head * VALUE_WIDTH;
#pragma unroll
        for (int first = 0; first < COLUMNS; first += AT_ONCE) {
            decltype(Kernel::fetch_epilogue(arguments, 0, 0, 1)) fetched[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                int column = smaller(column_of(first + i), VALUE_WIDTH - 1);
                fetched[i] = Kernel::fetch_epilogue(arguments, query.row, start + column, 1);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                if (int column = column_of(first + i); column < VALUE_WIDTH)
                    Kernel::epilogue(arguments, query.row, start + column, 1, softmax.sums[first + i] * inverse,
                                     fetched[i]);
        }
    }

    INLINE void save(Partial &partial, const LaneSoftmax &softmax) {
#pragma unroll
        for (int i = 0; i < 4 * WARP_BLOCKS; i += 2)
            if (VALUE_WIDTH % (16 * WARPS) == 0 || lane_column(i) < 4 * QUADS)
                *reinterpret_cast<float2 *>(&partial.sums[lane_column(i)]) = {softmax.sums[i], softmax.sums[i + 1]};
        if (lane_column(0) == 0) *reinterpret_cast<float2 *>(&partial.largest) = {softmax.largest, softmax.total};
    }

    // From another block, so past the first-level cache.
    template <int COLUMNS, class Column>
    INLINE void restore(Softmax<COLUMNS> &softmax, const Partial &partial, Column column_of) {
#pragma unroll
        for (int i = 0; i < COLUMNS; i += 4) {
            float4 quad = __ldcg(reinterpret_cast<const float4 *>(&partial.sums[smaller(column_of(i), 4 * QUADS - 4)]));
            softmax.sums[i] = quad.x, softmax.sums[i + 1] = quad.y;
            softmax.sums[i + 2] = quad.z, softmax.sums[i + 3] = quad.w;
        }
        float2 pair = __ldcg(reinterpret_cast<const float2 *>(&partial.largest));
        softmax.largest = pair.x, softmax.total = pair.y;
    }

    INLINE void fold_stripe(LaneSoftmax (&folded)[2], const Running &running, int queries) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            if (half && queries <= 8) break;
            LaneSoftmax stripe = {{}, running.largest[half], lane_sum<4>(running.total[half])};
#pragma unroll
            for (int i = 0; i < 4 * WARP_BLOCKS; i++) stripe.sums[i] = running.sums[i / 2][2 * half + i % 2];
            folded[half].fold(stripe);
        }
    }

    // Of a whole item, or of one stripe of a shared one.
    INLINE void write_out(const void *arguments, const Source &source, const Task &task, const LaneSoftmax (&folded)[2],
                          float *workspace) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int query = sum_row(2 * half);
            if (query >= task.work.queries) break;
            if (task.first_partial >= 0) save(partials_of(workspace, task, task.rank)[query], folded[half]);
            else
                emit(arguments, source, source.query(task.work, query), folded[half],
                     [](int i) { return lane_column(i); });
        }
    }

    // A thread takes as many quads of a query's columns as let the block do one token at once, and loads those of many
    // stripes before it uses any.
    INLINE void merge(const void *arguments, const Source &source, const Task &task, float *workspace) {
        constexpr int OWN = smaller(divide_up(QUADS, THREADS / smaller(Source::GROUP, QUERIES)), 8);
        constexpr int SHARERS = divide_up(QUADS, OWN), AT_ONCE = smaller(Kernel::stripes, smaller(16, 32 / OWN));
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < task.work.queries * SHARERS; i += THREADS) {
            auto column_of = [=](int j) { return (j / 4 * SHARERS + i % SHARERS) * 4 + j % 4; };
            Softmax<4 * OWN> folded;
#pragma unroll 1
            for (int first = 0; first < task.ranks; first += AT_ONCE) {
                const Partial *partials = partials_of(workspace, task, first) + i / SHARERS;
                Softmax<4 * OWN> stripes[AT_ONCE];
#pragma unroll
                for (int j = 0; j < AT_ONCE; j++)
                    if (first + j < task.ranks) restore(stripes[j], partials[j * QUERIES], column_of);
#pragma unroll
                for (int j = 0; j < AT_ONCE; j++) {
                    if (j % 8 == 0 && first + j >= task.ranks) break;
                    folded.fold(stripes[j]);
                }
            }
            emit(arguments, source, source.query(task.work, i / SHARERS), folded, column_of);
        }
    }

    // A shared item's counter has the number of its first partial, and counts its tiles. The block arrives for its
    // first item and its last at once.
    INLINE void merge_shared_items(const void *arguments, const Source &source, float *workspace, unsigned *counters) {
        __shared__ bool is_last[2];
        const Task *edges = shared().tasks + LISTED;
        if (edges[0].first_partial < 0 && edges[1].first_partial < 0) return;
        __syncthreads();
        if (threadIdx.x < 2) {
            const Task &task = edges[threadIdx.x];
            bool arrives = task.first_partial >= 0 && (!threadIdx.x || task.first_partial != edges[0].first_partial);
            __threadfence();
            is_last[threadIdx.x] =
                arrives && count_arrival(counters + task.first_partial, task.item_tiles, task.own_tiles);
        }
        __syncthreads();
#pragma unroll 1
        for (int edge = 0; edge < 2; edge++)
            if (is_last[edge]) merge(arguments, source, Task(edges[edge]), workspace);
    }

    INLINE void run(const void *arguments, const Source &source, float *workspace, unsigned *counters) {
        release_successor();
        Line line(source);
        if (!line.count) return wait_for_predecessor();
        Running running;
        LaneSoftmax folded[2];
#pragma unroll 1
        for (int first = 0; first < line.count; first += LISTED) {
            int count = smaller(LISTED, line.count - first);
            const Task *tasks = shared().tasks;
            list_tasks(source, line, first);
#pragma unroll 1
            for (int part = 0; part < SLOTS - 1; part++) {
                if (part < count * PARTS && !source.is_old(tasks[part / PARTS].work)) wait_for_predecessor();
                start_part(source, part, count);
            }
            wait_for_predecessor();
            Queries queries;
            queries.load(source, tasks[0].work);
            queries.store();
#pragma unroll 1
            for (int i = 0; i < count; i++) {
                Task task = tasks[i];
                bool changes_item = task.ends_item && i + 1 < count;
                if (changes_item && Queries::COME_EARLY) queries.load(source, tasks[i + 1].work);
                const Tile<KEYS, DIM> *tile = &take_part(source, i * PARTS, count);
                score(*tile);
                if constexpr (Source::HAS_VALUES) tile = &take_part(source, i * PARTS + 1, count);
                else __syncthreads();
                add_values(running, source, task.work, *tile);
                if (changes_item && !Queries::COME_EARLY) queries.load(source, tasks[i + 1].work);
                if (changes_item) queries.store();
                if (!task.ends_stripe) continue;
                fold_stripe(folded, running, task.work.queries);
                if (task.ends_item || task.first_partial >= 0) {
                    write_out(arguments, source, task, folded, workspace);
                    folded[0] = folded[1] = {};
                }
                running = {};
            }
        }
        merge_shared_items(arguments, source, workspace, counters);
    }
};

// Eight operands, of which those from `count` on are zeros. ALIGNED promises 16 bytes of alignment, and all eight.
template <bool ALIGNED, class Address>
INLINE uint4 load_octet(int count, Address address) {
    if constexpr (ALIGNED) return *reinterpret_cast<const uint4 *>(address(0));
    else return narrow_octet([&](int i) { return i < count ? load(address(i)) : 0; });
}
