// A product of at most eight rows, which is bound by reading its weights. Grid: (runs of panels, 1, splits of K).
//
// A block starts to fetch its weights, runs the prologue over its slice of the columns into shared memory, and then
// goes through its panels. Weights are the A of tensor-core products, and the rows of input are the eight columns of B.
#pragma once

#include "templates/cuda/expand.cuh"
#include "templates/cuda/weight_streams.cuh"

// Kernel: shared_bytes, for the stream, and shared_bytes_per_row; panels; splits, slice_units, panels_per_block; what
// Staging needs; epilogue; ordered, whether the epilogue needs each span's rows in order; shrunk_width, 0 if adapters
// cannot change the product, and what Expand needs.
template <class Kernel>
struct StreamProduct {
    using Stream = Either<format_is_quantized(Kernel::layout().format), QuantizedStream<Kernel>, FloatStream<Kernel>>;
    static constexpr int MAX_ROWS = 8, THREADS = Kernel::threads, WARPS = THREADS / WARP;
    static_assert(THREADS == MAX_ROWS * PANEL_ROWS, "a thread sums one result");
    static_assert(Kernel::slice_units * Staging<Kernel>::UNIT_BYTES <= Kernel::shared_bytes_per_row);

    // Adds up the warps' sums, then the splits', each in a fixed order, and runs the epilogue.
    INLINE void finish(const void *arguments, const Step *step, int rows, int panel, const float (&sums)[2][4],
                       float *partials, unsigned *counters) {
        __shared__ float by_warp[WARPS][MAX_ROWS][PANEL_ROWS + 4], totals[MAX_ROWS][PANEL_ROWS + PANEL_PAIRS];
#pragma unroll
        for (int i = 0; i < 8; i++)
            by_warp[threadIdx.x / WARP][sum_column(i % 4)][i / 4 * PANEL_PAIRS + sum_row(i % 4)] = sums[i / 4][i % 4];
        __syncthreads();
        int row = threadIdx.x / PANEL_ROWS, result = threadIdx.x % PANEL_ROWS;
        float total = 0;
        if (row < rows)
            for (int warp = 0; warp < WARPS; warp++) total += by_warp[warp][row][result];

        if constexpr (Kernel::splits > 1) {
            float *partial = partials + panel * Kernel::splits * THREADS + threadIdx.x; // [panels][splits][THREADS]
            if (row < rows) partial[blockIdx.z * THREADS] = total;
            if (!last_to_arrive(counters + panel, Kernel::splits)) return;
            total = 0;
            if (row < rows)
                for (int split = 0; split < Kernel::splits; split++) total += load_partial(partial + split * THREADS);
        }
        totals[row][result] = total;
        __syncthreads();

        int pair = threadIdx.x % PANEL_PAIRS, first = threadIdx.x / PANEL_PAIRS, count = first < rows;
        if constexpr (Kernel::ordered) {
            Span span = first < step->span_count ? step->spans[first] : Span{};
            first = span.first_row, count = span.rows;
        }
#pragma unroll 1
        for (row = first; row < first + count; row++)
            Kernel::epilogue(arguments, row, panel * PANEL_PAIRS + pair, 1, totals[row][pair],
                             totals[row][PANEL_PAIRS + pair]);
    }

    INLINE void run(const void *arguments, const Step *step, const int *row_count, ProductWeights weights,
                    float *partials, unsigned *counters, Adapting at = {}) {
        release_successor();
        int first_panel = blockIdx.x * Kernel::panels_per_block, first_unit = blockIdx.z * Kernel::slice_units;
        Slice slice = {weights.panels + first_panel * device_panel_bytes(Kernel::layout()),
                       smaller(Kernel::panels_per_block, Kernel::panels - first_panel), first_unit,
                       smaller(Kernel::slice_units, Kernel::layout().columns / COLUMN_UNIT - first_unit)};
        Stream stream(slice);

        wait_for_predecessor();
        int rows = *row_count;
        char *input = shared_at<char>(Kernel::shared_bytes);
        Staging<Kernel>::template stage<MAX_ROWS>(arguments, weights, 0, rows, first_unit, slice.units, input,
                                                  Kernel::shared_bytes_per_row);
        __syncthreads();
#pragma unroll 1
        for (int panel = first_panel; panel < first_panel + slice.panels; panel++) {
            float sums[2][4] = {};
            stream.multiply(sums, {input, rows});
            if constexpr (Kernel::shrunk_width > 0)
                Expand<Kernel, 1>::apply(
                    at, &sums, {0, rows, panel, blockIdx.z ? -1 : static_cast<int>(threadIdx.x / WARP), WARPS});
            finish(arguments, step, rows, panel, sums, partials, counters);
        }
    }
};
