// The attention of long spans on sm_90a, after FlashAttention-3. A producer warpgroup fills a ring with tiles of keys
// and of values, and runs ahead into the next task. Two consumer warpgroups take 64 queries each.
//
// The tensor cores are kept busy during the softmax in two ways. A consumer starts one tile's scores together with the
// product of the previous tile's weights and values, and weighs the scores while that runs. And the two consumers take
// turns to start their products.
#pragma once

#include "templates/cuda/attend_pages.cuh"
#include "templates/cuda/attend_softmax.cuh"
#include "templates/cuda/warpgroup.cuh"

// Kernel: warpgroup_shared_bytes; warpgroup_tokens, warpgroup_stages.
template <class Kernel>
struct AttendWarpgroups {
    static constexpr int CONSUMER_WARPS = 2 * GROUP_WARPS, QUERIES = 16 * CONSUMER_WARPS;
    static constexpr int TOKENS = Kernel::warpgroup_tokens, STAGES = Kernel::warpgroup_stages;
    static constexpr int DIM = divide_up(Kernel::head_dim, 64) * 64, DEPTH = divide_up(Kernel::head_dim, 16);
    static constexpr bool ROUNDED = CACHE_FORMAT == E4M3, KEEPS_QUERIES = DIM <= 128 && !ROUNDED;
    static constexpr int PRODUCER_REGISTERS = ROUNDED ? 104 : 40, CONSUMER_REGISTERS = (504 - PRODUCER_REGISTERS) / 2;

    using Task = AttendTask<Kernel>;
    using Tasks = AttendTasks<Kernel, QUERIES>;
    using Softmax = OnlineSoftmax<Kernel, DIM>;
    using Scores = float[TOKENS / 8][4];
    using Weights = unsigned[TOKENS / 16][4];
    using Queries = unsigned[DEPTH][4];

    template <int ROWS>
    struct HeadTile {
        SwizzledTile<ROWS> parts[DIM / 64];

        METHOD uint4 *octet(unsigned row, unsigned column) { return parts[column / 64].piece(row, column % 64 / 8); }

        METHOD TileShare share(int first_row = 0) {
            return {octet(TileShare::row(), TileShare::column()) + offset(first_row, 0), offset(1, 0), offset(0, 64)};
        }

        // What a descriptor of the first row and column grows by.
        INLINE constexpr int offset(int row, int column) { return (column / 64 * ROWS + row) * 8 + column % 64 / 8; }
    };

    // Of one tile.
    struct Handover {
        Mbarrier full, empty;

        METHOD void open(int arrivals) { full.open(arrivals), empty.open(CONSUMER_WARPS); }

        METHOD void release() {
            __syncwarp();
            if (threadIdx.x % WARP == 0) empty.arrive();
        }
    };

    struct Shared {
        HeadTile<QUERIES> queries;
        HeadTile<TOKENS> ring[STAGES]; // in the order of use: keys 0, keys 1, values 0, keys 2, values 1, ...
        ResultTile results[CONSUMER_WARPS];
        Task tasks[2]; // in turn. They are handed over with their queries, and the last has none
        Handover of_queries, of_ring[STAGES];
    };

    static_assert(sizeof(Shared) + 1024 <= Kernel::warpgroup_shared_bytes && READER_THREADS == GROUP_THREADS);

    INLINE Shared &shared() { return *aligned_shared<Shared>(); }

    struct Producer {
        RingPlace<STAGES> place;

        METHOD void fill(const Task &task, const AttendInputs &in, const char *pages, int key) {
            PageReader<Kernel, PAGE_TOKENS, DIM> readers[TOKENS / PAGE_TOKENS];
#pragma unroll
            for (int i = 0; i < TOKENS / PAGE_TOKENS; i++) readers[i].find(task, in, pages, key + i * PAGE_TOKENS);
            Handover &handover = shared().of_ring[place.stage];
            handover.empty.wait(place.parity ^ 1);
#pragma unroll
            for (int i = 0; i < TOKENS / PAGE_TOKENS; i++) {
                TileShare share = shared().ring[place.stage].share(i * PAGE_TOKENS);
                readers[i].start(share), readers[i].finish(share);
            }
            if (ROUNDED) handover.full.arrive();
            else handover.full.arrive_after_copies();
            place.advance();
        }

        METHOD void run(Tasks tasks, const AttendInputs &in) {
            wait_for_predecessor();
            for (int parity = 0;; parity ^= 1) {
                Task task = tasks.next();
                shared().of_queries.empty.wait(parity ^ 1);
                if (threadIdx.x == 0) shared().tasks[parity] = task, shared().of_queries.full.arrive();
                if (task.count) copy_queries<QUERIES, DIM>(shared().queries.share(), task, in);
                shared().of_queries.full.arrive_after_copies();
                if (!task.count) break;
#pragma unroll 1
                for (int latest = task.first_key; latest < task.end_key + TOKENS; latest += TOKENS) {
#pragma unroll 1
                    for (int key = latest; key >= latest - TOKENS; key -= TOKENS)
                        if (key >= task.first_key && key < task.end_key)
                            fill(task, in, key == latest ? in.keys : in.values, key);
                }
            }
            commit_copies();
            wait_for_copies(); // a thread must outlast its copies
        }
    };

    struct Consumer {
        int warp = __shfl_sync(ALL_LANES, warp_index() - GROUP_WARPS, 0); // tells the assembler that it is uniform
        RingPlace<STAGES> place;
        Queries queries; // if KEEPS_QUERIES

        METHOD int group() const { return warp / unsigned{GROUP_WARPS}; }

        METHOD void wait_for_turn() const {
            asm volatile("bar.sync %0, %1;" ::"r"(1 + group()), "n"(2 * GROUP_THREADS) : "memory");
        }

        METHOD void pass_turn() const {
            asm volatile("bar.arrive %0, %1;" ::"r"(2 - group()), "n"(2 * GROUP_THREADS) : "memory");
        }

        // Waits for the ring's next tile, and returns its stage.
        METHOD int take() {
            int stage = place.stage;
            shared().of_ring[stage].full.wait(place.parity);
            place.advance();
            return stage;
        }

        METHOD void keep_queries() {
            if constexpr (KEEPS_QUERIES) {
                int lane = threadIdx.x % WARP;
#pragma unroll
                for (int k = 0; k < DEPTH; k++) {
                    Fragment q =
                        load_fragment<false>(shared().queries.octet(16 * warp + lane % 16, 16 * k + lane / 16 * 8));
#pragma unroll
                    for (int i = 0; i < 4; i++) queries[k][i] = q.r[i];
                }
                shared().of_queries.release();
            }
        }

        METHOD void start_scores(Scores &scores, int stage) {
            Descriptor own = shared().queries.parts[0].descriptor(64 * group(), 0);
            Descriptor keys = shared().ring[stage].parts[0].descriptor(0, 0);
            auto sums = [&](int i) { return scores[i]; };
            begin_products();
#pragma unroll
            for (int k = 0; k < DEPTH; k++) {
                Descriptor b = keys + HeadTile<TOKENS>::offset(0, 16 * k);
                if constexpr (KEEPS_QUERIES) wgmma<TOKENS>(sums, queries[k], b, k > 0);
                else wgmma<TOKENS>(sums, own + HeadTile<QUERIES>::offset(0, 16 * k), b, k > 0);
            }
            commit_products();
        }

        METHOD void start_values(Softmax &softmax, Weights &weights, int stage) const {
            constexpr int N = DIM & -DIM;
            Descriptor values = shared().ring[stage].parts[0].descriptor(0, 0, sizeof(SwizzledTile<TOKENS>));
            pin(softmax.sums), pin(weights);
            begin_products();
#pragma unroll
            for (int k = 0; k < TOKENS / 16; k++) {
#pragma unroll
                for (int column = 0; column < DIM; column += N)
                    wgmma<N, true>([&](int i) { return softmax.sums[column / 8 + i]; }, weights[k],
                                   values + HeadTile<TOKENS>::offset(16 * k, column));
            }
            commit_products();
        }

        // Waits for the product that writes `sums` and reads that stage, but not for the PENDING ones after it.
        template <int PENDING, class Sums>
        INLINE void end(Sums &sums, int stage) {
            wait_for_products<PENDING>();
            pin(sums);
            shared().of_ring[stage].release();
        }

        INLINE void narrow(Weights &weights, const Scores &scores) {
#pragma unroll
            for (int i = 0; i < TOKENS / 4; i++)
                weights[i / 4][i % 4] = narrow_pair(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
        }

        METHOD void attend(Softmax &softmax, int tiles) {
            Scores scores;
            Weights weights;
            int next = take();
            fence_async_proxy();
            start_scores(scores, next);
            end<0>(scores, next);
            softmax.weigh(scores);
            narrow(weights, scores);
            next = take();
#pragma unroll 1
            for (int tile = 1; tile < tiles; tile++) {
                int keys = next, values = take();
                fence_async_proxy();
                wait_for_turn();
                start_scores(scores, keys);
                start_values(softmax, weights, values);
                pass_turn();
                end<1>(scores, keys);
                softmax.weigh(scores);
                pin(scores);
                next = take(); // here, since its loop keeps the assembler from moving the next wait above the softmax
                end<0>(softmax.sums, values);
                narrow(weights, scores);
                softmax.rescale();
            }
            if (!KEEPS_QUERIES) shared().of_queries.release();
            fence_async_proxy();
            start_values(softmax, weights, next);
            end<0>(softmax.sums, next);
        }

        METHOD void run(const AttendInputs &in, const AttendOutputs &out) {
            if (group() == 1) pass_turn();
            wait_for_predecessor();
            for (int parity = 0;; parity ^= 1) {
                shared().of_queries.full.wait(parity);
                const Task &task = shared().tasks[parity];
                if (!task.count) break;
                Softmax softmax(task, in, 16 * warp);
                keep_queries();
                attend(softmax, divide_up(task.end_key - task.first_key, TOKENS));
                softmax.template finish<CONSUMER_WARPS>(task, in, out, warp, 16 * warp, 0, shared().results[warp]);
            }
            if (group() == 0) wait_for_turn();
        }
    };

    INLINE void run(const Step *step, const AttendInputs &in, const AttendOutputs &out) {
        if (threadIdx.x == 0) shared().of_queries.open(READER_THREADS + 1);
        if (threadIdx.x < STAGES) shared().of_ring[threadIdx.x].open(READER_THREADS);
        __syncthreads();
        if (__shfl_sync(ALL_LANES, warp_index(), 0) < GROUP_WARPS) {
            lower_registers<PRODUCER_REGISTERS>();
            Producer().run(Tasks(step), in);
        } else {
            raise_registers<CONSUMER_REGISTERS>();
            Consumer consumer;
            consumer.run(in, out);
        }
    }
};
