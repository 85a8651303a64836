// A product of a few rows, which is bound by reading its weights. Grid: (runs of tasks).
//
// A task is some panels, and each split of K in each of them is one warp's. A block starts to fetch its weights, runs
// the prologue into shared memory, and then goes through its tasks. Weights are the A of tensor-core products, and the
// rows of input are columns of B. Every sum has the order that it has in the Gemm of a batch.
//
// A grouped product's grid has a y for each token's each choice, and the first with a member takes that one's rows.
// It cannot fetch before it knows the member.
#pragma once

#include "templates/cuda/expand.cuh"
#include "templates/cuda/tails.cuh"
#include "templates/cuda/weight_streams.cuh"

// Kernel: threads; shared_bytes, warpgroup_shared_bytes; step_rows; panels, task_panels; splits, split_units;
// input_bytes, for as much of the input as is staged at once; what WeightStream and Staging need; epilogue; ordered,
// whether the epilogue needs each span's rows in order; shrunk_width, 0 if adapters cannot change the product, and what
// Expand needs; Tails, or what Members needs.
template <class Kernel>
struct Gemv {
    using Stream = WeightStream<Kernel>;
    static constexpr int ROWS = Kernel::step_rows, THREADS = Kernel::threads, SPLITS = Kernel::splits;
    static constexpr int TASK_PANELS = Kernel::task_panels, TASKS = divide_up(Kernel::panels, TASK_PANELS);
    static constexpr int WARPS = TASK_PANELS * SPLITS, PAIRS = TASK_PANELS * PANEL_PAIRS; // other warps only stage
    static constexpr int UNITS = Kernel::layout().columns / COLUMN_UNIT, UNIT_BYTES = Staging<Kernel>::UNIT_BYTES;
    static constexpr long long PANEL_BYTES = device_panel_bytes(Kernel::layout());

    struct Shared {
        typename Stream::Ring rings[WARPS];
        float sums[WARPS][ROWS][PANEL_ROWS + 4];
        alignas(16) char input[Kernel::input_bytes]; // [rows][splits][units of a pass], and 16 bytes after each row
    };
    static_assert(sizeof(Shared) <= (HAS_WARPGROUPS ? Kernel::warpgroup_shared_bytes : Kernel::shared_bytes));
    static_assert(WARPS * WARP <= THREADS && THREADS % PAIRS == 0 && ROWS <= 8);

    INLINE Shared &shared() { return *shared_at<Shared>(0); }
    INLINE int warp_panel(int task) { return task * TASK_PANELS + warp_index() / SPLITS; }

    INLINE TaskRun own_tasks() {
        int each = divide_up(TASKS, Kernel::blocks()), first = Kernel::block().x * each;
        return {first, smaller(first + each, TASKS), each};
    }

    INLINE Slice slice_of(const char *matrix, TaskRun tasks) {
        int first = warp_panel(tasks.first), end = smaller(tasks.end * TASK_PANELS, Kernel::panels),
            first_unit = warp_index() % SPLITS * Kernel::split_units;
        return {matrix + first * PANEL_BYTES, warp_index() < WARPS ? divide_up(end - first, TASK_PANELS) : 0,
                first_unit, smaller(Kernel::split_units, UNITS - first_unit)};
    }

    // How many units of each split are staged at once. If that is not all, each task stages them again.
    INLINE int pass_units(int rows) {
        constexpr auto fit = [](int rows) { return (Kernel::input_bytes / rows - 16) / (2 * SPLITS * UNIT_BYTES) * 2; };
        return fit(ROWS) >= Kernel::split_units ? Kernel::split_units : smaller(Kernel::split_units, fit(rows));
    }

    // The rows that a thread takes through the epilogue, as its turn number `turn`.
    INLINE RowRun epilogue_rows(const Step *step, int rows, int turn) {
        if constexpr (!Kernel::ordered) return {turn, turn < rows};
        Span span = turn < step->span_count ? step->spans[turn] : Span{};
        return {span.first_row, span.rows};
    }

    INLINE float total(int row, int side) {
        int pair = threadIdx.x % PAIRS;
        float total = 0;
#pragma unroll
        for (int split = 0; split < SPLITS; split++)
            total += shared().sums[pair / PANEL_PAIRS * SPLITS + split][row][side * PANEL_PAIRS + pair % PANEL_PAIRS];
        return total;
    }

    template <class Rows>
    INLINE void multiply(const void *arguments, const Step *step, Rows rows, MatmulWeights weights, TaskRun tasks,
                         Stream &stream, Adapting at) {
        int units = pass_units(rows.count), row_bytes = SPLITS * units * UNIT_BYTES + 16; // the rows' banks then differ
        const char *input = shared().input + warp_index() % SPLITS * units * UNIT_BYTES;
        int first_turn = threadIdx.x / PAIRS;
#pragma unroll 1
        for (int task = tasks.first; task < tasks.end; task++) {
            int pair = task * PAIRS + threadIdx.x % PAIRS;
            bool has_pair = pair < Kernel::panels * PANEL_PAIRS,
                 has_panel = warp_index() < WARPS && warp_panel(task) < Kernel::panels;
            RowRun own = epilogue_rows(step, rows.count, first_turn);
            typename Kernel::EpilogueValues values = {}; // for the first of those rows, while the weights stream
            if (has_pair && own.count) values = Kernel::fetch_epilogue(arguments, rows[own.first], pair, 1);

            float sums[2][4] = {};
#pragma unroll 1
            for (int first = 0; first < Kernel::split_units; first += units) {
                if (task == tasks.first || units < Kernel::split_units) {
                    if (first) __syncthreads();
                    auto unit_at = [=](int i) { return i / units * Kernel::split_units + first + i % units; };
                    Staging<Kernel>::template stage<ROWS, SPLITS * Kernel::split_units>(
                        arguments, weights, rows, SPLITS * units, unit_at, shared().input, row_bytes);
                    __syncthreads();
                }
                if (has_panel)
                    stream.multiply(sums, first, units,
                                    [=](int i) { return input + smaller(i, rows.count - 1) * row_bytes; });
            }
            if constexpr (Kernel::shrunk_width > 0)
                if (has_panel && rows.member < (Kernel::members ? Kernel::members : 1))
                    Expand<Kernel, 1, Rows>::apply(at, &sums,
                                                   {rows, rows.count, warp_panel(task), warp_index() % SPLITS == 0});

            if (task > tasks.first) __syncthreads();
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (has_panel && sum_column(i) < ROWS)
                    shared().sums[warp_index()][sum_column(i)][i / 4 * PANEL_PAIRS + sum_row(i % 4)] =
                        sums[i / 4][i % 4];
            __syncthreads();
#pragma unroll 1
            for (int turn = first_turn; has_pair && own.count;) {
                Kernel::epilogue(arguments, rows[own.first], pair, 1, total(own.first, 0), total(own.first, 1), values);
                if (own.first++, !--own.count) own = epilogue_rows(step, rows.count, turn += THREADS / PAIRS);
                if (own.count) values = Kernel::fetch_epilogue(arguments, rows[own.first], pair, 1);
            }
        }
    }

    INLINE void run(const void *arguments, const Step *step, const int *row_count, MatmulWeights weights, Adapting at,
                    float *, unsigned *counters) {
        release_successor();
        TaskRun tasks = own_tasks();
        if (tasks.first >= tasks.end) return wait_for_predecessor();
        Stream stream(slice_of(weights.panels, tasks));
        int rows = *row_count;
        wait_for_predecessor();
        multiply(arguments, step, RowRun{0, rows}, weights, tasks, stream, at);
        Kernel::Tails::template run<Kernel>(arguments, rows, tasks, counters);
    }

    INLINE void run_grouped(const void *arguments, const Step *step, const int *row_count, MatmulWeights weights,
                            Adapting at, float *, unsigned *counters) {
        using Members = ::Members<Kernel, ROWS>;
        release_successor();
        int tokens = *row_count;
        wait_for_predecessor();
        RowList rows = Members::led_by(arguments, tokens, blockIdx.y);
        if (!rows.count) return;
        weights = weights_of<Kernel>(weights, rows.member, Kernel::panels * PANEL_BYTES);
        TaskRun tasks = {static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.x) + 1, 1};
        Slice slice = slice_of(weights.panels, tasks);
        if (rows.member == Kernel::members) slice.units = 0;
        Stream stream(slice);
        multiply(arguments, step, rows, weights, tasks, stream, at);
        if constexpr (Kernel::has_sum)
            Members::template run_sum<2 * PAIRS>(arguments, rows, blockIdx.x, TASKS, counters);
    }
};
