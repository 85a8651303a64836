// A warp's online softmax for 16 queries of a task, from the scores of each tile of keys to the epilogue. Scores and
// sums lie as the sums of mma and wgmma both do, so a lane has rows g and g + 8, which are its two halves.
#pragma once

#include "templates/cuda/attend_tasks.cuh"
#include "templates/cuda/tiles.cuh"

// Where a warp turns its results, so that its lanes take adjacent columns to the epilogue.
struct ResultTile {
    static constexpr int STRIDE = WARP + 8; // puts the rows that are written at once into different banks
    float at[16][STRIDE];
};

struct AttendOutputs {
    const void *arguments;
    float *workspace;   // a Partial for each warp of each split task
    unsigned *counters; // as many
};

// The warp adds up COLUMNS of the values.
// Kernel: scale, sloped, has_sinks; changes_scores, changed_score; epilogue and its fetch; partial_floats.
template <class Kernel, int COLUMNS>
struct OnlineSoftmax {
    static constexpr int OCTETS = COLUMNS / 8;

    // A positive scale keeps the order of scores, so it can wait for the exponent's multiply-add.
    static constexpr bool SCALES_LATE = !Kernel::changes_scores && Kernel::scale > 0;
    static constexpr float TO_EXPONENT = SCALES_LATE ? Kernel::scale * LOG2_E : LOG2_E;

    float sums[OCTETS][4] = {};
    float largest[2] = {NO_SCORE, NO_SCORE};
    float total[2] = {}; // of this lane's columns
    float kept[2];       // of the sums, for the latest tile
    int ahead[2];        // how far the query is past this lane's first key of the next tile
    float slope[2];

    METHOD OnlineSoftmax(const AttendTask<Kernel> &task, const AttendInputs &in, int first_query) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int query = first_query + sum_row(2 * half);
            ahead[half] = task.position_of(query) - task.first_key - sum_column(0);
            slope[half] = Kernel::sloped ? in.slopes[task.head(query)] : 0;
        }
    }

    // Turns the next tile's scores into weights. It leaves the sums alone, since a product may be adding to them.
    template <int KEY_OCTETS>
    METHOD void weigh(float (&scores)[KEY_OCTETS][4]) {
        constexpr int KEYS = 8 * KEY_OCTETS;
        if constexpr (!SCALES_LATE) change(scores);
        // The least distance is from the upper query to the last key, and the greatest from the lower to the first.
        if (__any_sync(ALL_LANES, is_hidden(KEYS / 2 - 3) || (Kernel::window && is_hidden(2)))) mask(scores);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float tops[2] = {scores[0][2 * half], scores[0][2 * half + 1]};
#pragma unroll
            for (int i = 2; i < KEYS / 4; i++) tops[i % 2] = fmaxf(tops[i % 2], scores[i / 2][2 * half + i % 2]);
            float top = fmaxf(largest[half], lane_max<4>(fmaxf(tops[0], tops[1])) * TO_EXPONENT);
            kept[half] = power_of_two(largest[half] - top);
            largest[half] = top;
            total[half] *= kept[half];
            ahead[half] -= KEYS;
        }
#pragma unroll
        for (int i = 0; i < KEYS / 2; i++) {
            float &score = scores[i / 4][i % 4];
            score = power_of_two(fmaf(score, TO_EXPONENT, -largest[i / 2 % 2]));
            total[i / 2 % 2] += score;
        }
    }

    // Comes between `weigh` and the product of those weights with the values.
    METHOD void rescale() {
#pragma unroll
        for (int i = 0; i < 4 * OCTETS; i++) sums[i / 4][i % 4] *= kept[i / 2 % 2];
    }

    // The warp is number `warp` of the WARPS that work on the task.
    template <int WARPS>
    METHOD void finish(AttendTask<Kernel> task, const AttendInputs &in, const AttendOutputs &out, int warp,
                       int first_query, int first_column, ResultTile &tile) {
        static_assert(WARPS * sizeof(Partial) <= Kernel::partial_floats * sizeof(float));
        if (first_query >= task.count) return;
        if (task.splits > 1 && !merge_splits<WARPS>(task, out, task.first_partial * WARPS + warp)) return;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float all = lane_sum<4>(total[half]);
            if (Kernel::has_sinks)
                all += power_of_two(in.sinks[task.head(first_query + sum_row(2 * half))] * LOG2_E - largest[half]);
            kept[half] = __fdividef(1, all);
        }
        rescale();
#pragma unroll 1
        for (int first = 0; first < COLUMNS; first += WARP) { // rolled, for few copies of the epilogue
            int column = first_column + first + threadIdx.x % WARP;
            turn(first, tile);
            if (column >= smaller(first_column + COLUMNS, Kernel::head_dim)) continue;
            const float *results = &tile.at[0][threadIdx.x % WARP];
            int rows = smaller(16, task.count - first_query), row = 0;
#pragma unroll 1
            for (; row + AT_ONCE <= rows; row += AT_ONCE)
                emit<AT_ONCE>(task, out, first_query + row, column, results + row * ResultTile::STRIDE);
#pragma unroll 1
            for (; row < rows; row++) emit<1>(task, out, first_query + row, column, results + row * ResultTile::STRIDE);
        }
    }

  private:
    using Fetched = typename Kernel::EpilogueValues;
    static constexpr int AT_ONCE = sizeof(Fetched) > sizeof(float) ? 4
                                   : COLUMNS > 128                 ? 8
                                                                   : 16; // queries, as the registers allow
    static constexpr int MERGED_OCTETS = 16;             // at once, likewise

    struct Partial {
        float4 sums[OCTETS][WARP], largest_and_total[WARP];
    };

    // From the query to the key of scores[i / 4][i % 4].
    template <class Number>
    METHOD Number distance(int i) const {
        return static_cast<Number>(ahead[i / 2 % 2]) - (i / 4 * 8 + i % 2);
    }

    METHOD bool is_hidden(int i) const {
        return distance<int>(i) < 0 || (Kernel::window && distance<int>(i) >= Kernel::window);
    }

    template <int KEY_OCTETS>
    METHOD void change(float (&scores)[KEY_OCTETS][4]) const {
#pragma unroll
        for (int i = 0; i < 4 * KEY_OCTETS; i++) {
            float &score = scores[i / 4][i % 4];
            score *= Kernel::scale;
            if constexpr (Kernel::changes_scores)
                score = Kernel::changed_score(score, distance<float>(i), slope[i / 2 % 2]);
        }
    }

    template <int KEY_OCTETS>
    METHOD void mask(float (&scores)[KEY_OCTETS][4]) const {
#pragma unroll
        for (int i = 0; i < 4 * KEY_OCTETS; i++)
            if (is_hidden(i)) scores[i / 4][i % 4] = -INFINITY;
    }

    // Puts the columns from `first` into the tile.
    METHOD void turn(int first, ResultTile &tile) const {
        __syncwarp();
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++) {
            if (octet / 4 * WARP != first) continue;
#pragma unroll
            for (int i = 0; i < 4; i += 2)
                *reinterpret_cast<float2 *>(&tile.at[sum_row(i)][octet % 4 * 8 + sum_column(0)]) = {sums[octet][i],
                                                                                                    sums[octet][i + 1]};
        }
        __syncwarp();
    }

    // One column of COUNT queries. All that their epilogues read is under way before the first one stores.
    template <int COUNT>
    INLINE void emit(const AttendTask<Kernel> &task, const AttendOutputs &out, int first_query, int column,
                     const float *results) {
        auto row = [&](int i) { return task.row(first_query + i); };
        auto place = [&](int i) { return task.head(first_query + i) * Kernel::head_dim + column; };
        Fetched fetched[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++) fetched[i] = Kernel::fetch_epilogue(out.arguments, row(i), place(i), 1);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            Kernel::epilogue(out.arguments, row(i), place(i), 1, results[i * ResultTile::STRIDE], fetched[i]);
    }

    // Each split's warp leaves its softmax as it lies in the registers. The last to do so takes them all, in their
    // order, and returns true.
    template <int WARPS>
    METHOD bool merge_splits(const AttendTask<Kernel> &task, const AttendOutputs &out, int first) {
        Partial *partials = reinterpret_cast<Partial *>(out.workspace) + first, &own = partials[task.split * WARPS];
        int lane = threadIdx.x % WARP;
#pragma unroll
        for (int i = 0; i < OCTETS; i++) own.sums[i][lane] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
        own.largest_and_total[lane] = {largest[0], largest[1], total[0], total[1]};
        if (!last_warp_to_arrive(out.counters + first, task.splits)) return false;
#pragma unroll
        for (int split = 0; split < MOST_ATTEND_SPLITS; split++) {
            float4 theirs = load_partial(&partials[smaller(split, task.splits - 1) * WARPS].largest_and_total[lane]);
            largest[0] = fmaxf(largest[0], theirs.x), largest[1] = fmaxf(largest[1], theirs.y);
        }
#pragma unroll
        for (int i = 0; i < 4 * OCTETS; i++) sums[i / 4][i % 4] = total[i % 2] = 0;
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet += MERGED_OCTETS) {
#pragma unroll 1
            for (int split = 0; split < task.splits; split++) add(partials[split * WARPS], octet);
        }
        return true;
    }

    // Its sums from octet `first`, and with the first of them its total.
    METHOD void add(const Partial &partial, int first) {
        int lane = threadIdx.x % WARP, count = smaller(MERGED_OCTETS, OCTETS - first);
        float4 theirs = load_partial(&partial.largest_and_total[lane]), loaded[MERGED_OCTETS];
#pragma unroll
        for (int i = 0; i < count; i++) loaded[i] = load_partial(&partial.sums[first + i][lane]);
        float upper = power_of_two(theirs.x - largest[0]), lower = power_of_two(theirs.y - largest[1]);
        if (first == 0) total[0] = fmaf(upper, theirs.z, total[0]), total[1] = fmaf(lower, theirs.w, total[1]);
#pragma unroll
        for (int i = 0; i < count; i++) {
            float(&four)[4] = sums[first + i];
            four[0] = fmaf(upper, loaded[i].x, four[0]), four[1] = fmaf(upper, loaded[i].y, four[1]);
            four[2] = fmaf(lower, loaded[i].z, four[2]), four[3] = fmaf(lower, loaded[i].w, four[3]);
        }
    }
};
