// Runs a product's prologue, and leaves its input as tensor cores read it: in the order of the packed columns, padded
// with zeros, and rounded to operands or to FP8.
#pragma once

#include "templates/cuda/batches.cuh"

// One row's 64 columns in FP8. The codes of each 16 are in the order of the weights' (device_code_bit).
struct alignas(16) RoundedUnit {
    unsigned char codes[COLUMN_UNIT];
    float scales[2][2]; // twice, for each chunk: the second copy only fills the unit
};
static_assert(sizeof(RoundedUnit) == ROUNDED_UNIT_BYTES);

// As e4m3_code rounds them, the first in the lowest byte.
INLINE unsigned narrow_e4m3(const float *four) {
    float a = four[0], b = four[1], c = four[2], d = four[3];
    if constexpr (!HAS_FP8_MMA) return e4m3_code(a) | e4m3_code(b) << 8 | e4m3_code(c) << 16 | e4m3_code(d) << 24;
    unsigned short low, high;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(low) : "f"(b), "f"(a));
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(high) : "f"(d), "f"(c));
    return low | static_cast<unsigned>(high) << 16;
}

// Kernel: threads; width, of the input; layout(), rounding; groups (0 for no norm), and what find_moments needs;
// prologue; members (0 if the product is not grouped), choices, member.
template <class Kernel>
struct Staging {
    static constexpr int THREADS = Kernel::threads, NORM_GROUPS = Kernel::groups ? Kernel::groups : 1;
    static constexpr int COLUMNS = Kernel::layout().columns, UNITS = COLUMNS / COLUMN_UNIT,
                         GROUP = Kernel::layout().group;
    static constexpr bool ROUNDED = Kernel::rounding != ROUND_PLAINLY;
    static constexpr int UNIT_BYTES = ROUNDED ? sizeof(RoundedUnit) : COLUMN_UNIT * sizeof(operand);

    // Eight adjacent packed columns of a row, which are one thread's.
    struct Octet {
        int row, index; // among those that are staged
        int first_column;
        bool exists;
    };

    // The input's column for a packed one, or -1 for padding.
    INLINE int column_at(MatmulWeights weights, int first, int i = 0) {
        if constexpr (Kernel::reordered) return first < COLUMNS ? weights.order[first + i] : -1;
        return (Kernel::width % 8 ? first + i : first) < Kernel::width ? first + i : -1;
    }

    INLINE int column_read(MatmulWeights weights, int first, int i) { return max(0, column_at(weights, first, i)); }

    // Padding reads other columns. The compiler makes one load of adjacent ones only if it knows nothing of the row,
    // and no more of the first column than the mask says.
    template <class Values>
    INLINE void fetch_octet(const void *arguments, MatmulWeights weights, int row, int first, Values (&fetched)[8]) {
        constexpr bool ADJACENT = !Kernel::reordered && Kernel::width % 8 == 0;
        static_assert(Kernel::width <= 0xfffff8);
        int start = smaller(first, Kernel::width - 8);
        if constexpr (ADJACENT) asm("" : "+r"(start), "+r"(row));
#pragma unroll
        for (int i = 0; i < 8; i++)
            fetched[i] = Kernel::fetch_prologue(arguments, row,
                                                ADJACENT ? (start & 0xfffff8) + i : column_read(weights, first, i), 1);
    }

    INLINE float value_at(const void *arguments, MatmulWeights weights, int row, int first, int i,
                          const Moments *moments, typename Kernel::PrologueValues fetched) {
        int column = column_read(weights, first, i);
        Moments norm =
            Kernel::groups ? moments[NORM_GROUPS > 1 ? column / (Kernel::width / NORM_GROUPS) : 0] : Moments{};
        float value = Kernel::prologue(arguments, row, column, 1, norm, fetched);
        return column_at(weights, first, i) < 0 ? 0 : value;
    }

    // Calls `action(octet, values)` in whole warps. A thread fetches several octets at once, and the first while the
    // norm's moments are found.
    template <int MOST_UNITS, class Rows, int MOMENTS, class UnitAt, class Action>
    INLINE void each_octet(const void *arguments, MatmulWeights weights, Rows rows, int units, UnitAt unit_at,
                           Moments (&moments)[MOMENTS], Action action) {
        using Values = typename Kernel::PrologueValues;
        // The floats to fetch ahead, eight times over. Except on sm_90a, a large norm's own loads leave few registers.
        constexpr bool HAS_LARGE_NORM = Kernel::groups > 16 || (Kernel::groups && Kernel::width > 4096);
        constexpr int FLOATS = HAS_LARGE_NORM && !HAS_WARPGROUPS ? 2 : ROUNDED || Kernel::groups ? 4 : 7;
        constexpr int AT_ONCE =
            smaller(divide_up(8 * MOST_UNITS, THREADS), divide_up(FLOATS * sizeof(float), sizeof(Values)));
        unsigned row_octets = 8 * units, count = rows.count * row_octets;
#pragma unroll 1
        for (unsigned first = 0; first < count; first += AT_ONCE * THREADS) {
            Octet octets[AT_ONCE];
            Values fetched[AT_ONCE][8];
#pragma unroll
            for (int j = 0; j < AT_ONCE; j++) {
                unsigned wanted = first + j * THREADS + threadIdx.x, at = wanted < count ? wanted : 0;
                int row = at / row_octets, index = at % row_octets;
                octets[j] = {row, index, (unit_at(index / 8) * 8 + index % 8) * 8, wanted < count};
                fetch_octet(arguments, weights, rows[row], octets[j].first_column, fetched[j]);
            }
            if constexpr (Kernel::groups > 0)
                if (!first) find_moments<Kernel>(arguments, rows[0] * NORM_GROUPS, rows.count * NORM_GROUPS, moments);
#pragma unroll
            for (int j = 0; j < AT_ONCE; j++) {
                float values[8];
#pragma unroll
                for (int i = 0; i < 8; i++)
                    values[i] = value_at(arguments, weights, rows[octets[j].row], octets[j].first_column, i,
                                         moments + octets[j].row * NORM_GROUPS, fetched[j][i]);
                action(octets[j], values);
            }
        }
    }

    INLINE float largest_of(const Octet &octet, const float (&values)[8]) {
        float largest = 0;
#pragma unroll
        for (float value : values) largest = fmaxf(largest, fabsf(value));
        return octet.exists ? largest : 0;
    }

    // Two lanes interleave their codes. What is not finite must show in the results, whether the product that reads
    // it knows FP8's NaN or reads this chunk's scale.
    INLINE void round_octet(const Octet &octet, const float (&values)[8], float scale, RoundedUnit *row) {
        float poison = 0;
#pragma unroll
        for (float value : values) poison += value * 0;
        poison = lane_sum<CHUNK_COLUMNS / 8>(poison);
        float inverse = 1 / scale, scaled[8];
#pragma unroll
        for (int i = 0; i < 8; i++) { // Markstein's correction makes this the quotient
            float near = values[i] * inverse;
            scaled[i] = fmaf(fmaf(-near, scale, values[i]), inverse, near);
        }
        unsigned low = narrow_e4m3(scaled), high = narrow_e4m3(scaled + 4);
        if (poison != 0) low |= 0x7f;
        bool second = octet.index % 2;
        unsigned other = __shfl_xor_sync(ALL_LANES, second ? low : high, 1);
        unsigned even = second ? other : low, odd = second ? high : other;
        if (!octet.exists) return;
        RoundedUnit &unit = row[octet.index / 8];
        reinterpret_cast<uint2 *>(unit.codes)[octet.index % 8] = {__byte_perm(even, odd, 0x5140),
                                                                  __byte_perm(even, odd, 0x7362)};
        if (octet.index % 4 < 2) unit.scales[octet.index % 4][octet.index % 8 / 4] = scale + poison;
    }

    // The block stages `units` of at most MOST_ROWS rows, `row_bytes` apart. The i'th is the packed unit `unit_at(i)`,
    // which may lie past the last, and an even one and the next are an aligned pair.
    template <int MOST_ROWS, int MOST_UNITS, class Rows, class UnitAt>
    INLINE void stage(const void *arguments, MatmulWeights weights, Rows rows, int units, UnitAt unit_at, char *to,
                      int row_bytes) {
        constexpr bool DYNAMIC = ROUNDED && Kernel::rounding != ROUND_STATIC;
        __shared__ Moments moments[MOST_ROWS * NORM_GROUPS];
        __shared__ unsigned row_largest[MOST_ROWS]; // as bits, which have the order of magnitudes
        if constexpr (DYNAMIC && GROUP >= COLUMNS) {
            if (threadIdx.x < MOST_ROWS) row_largest[threadIdx.x] = 0;
            __syncthreads();
            each_octet<UNITS>(
                arguments, weights, rows, UNITS, [](int i) { return i; }, moments,
                [&](const Octet &octet, const float(&values)[8]) {
                    float largest = lane_max<8>(largest_of(octet, values));
                    if (threadIdx.x % 8 == 0) atomicMax(&row_largest[octet.row], __float_as_uint(largest));
                });
            __syncthreads();
        }
        auto group_largest = [&](const Octet &octet, const float(&values)[8]) {
            float largest = 0;
            if constexpr (GROUP >= COLUMNS) {
                largest = __uint_as_float(row_largest[octet.row]);
            } else if constexpr (GROUP == 32 || GROUP == 64 || GROUP == 128) { // adjacent lanes have it all
                largest = lane_max<GROUP / 8>(largest_of(octet, values));
            } else if constexpr (ROUNDED) { // each chunk's four lanes go through the whole group
                int row = rows[octet.row], begin = octet.first_column / GROUP * GROUP;
                for (int i = threadIdx.x % 4; i < GROUP; i += 4) {
                    int first = begin + i / 8 * 8;
                    auto fetched = Kernel::fetch_prologue(arguments, row, column_read(weights, first, i % 8), 1);
                    largest = fmaxf(largest, fabsf(value_at(arguments, weights, row, first, i % 8,
                                                            moments + octet.row * NORM_GROUPS, fetched)));
                }
                largest = lane_max<4>(largest);
            }
            return largest;
        };
        each_octet<MOST_UNITS>(
            arguments, weights, rows, units, unit_at, moments, [&](const Octet &octet, const float(&values)[8]) {
                char *row = to + octet.row * row_bytes;
                if constexpr (ROUNDED)
                    round_octet(octet, values,
                                DYNAMIC ? e4m3_dynamic_scale(group_largest(octet, values),
                                                             Kernel::rounding == ROUND_POWER_OF_TWO)
                                        : *weights.input_scale,
                                reinterpret_cast<RoundedUnit *>(row));
                else if (octet.exists)
                    reinterpret_cast<uint4 *>(row)[octet.index] = narrow_octet([&](int i) { return values[i]; });
            });
    }

    // As a kernel of its own, before a product of many rows. Grid: (choices, tokens).
    INLINE void run(const void *arguments, const int *row_count, MatmulWeights weights, char *staged) {
        release_successor();
        int tokens = *row_count;
        wait_for_predecessor();
        if (blockIdx.y >= tokens) return;
        int row = blockIdx.y * Kernel::choices + blockIdx.x;
        if constexpr (Kernel::members > 0) weights = weights_of<Kernel>(weights, Kernel::member(arguments, row));
        stage<1, UNITS>(
            arguments, weights, RowRun{row, 1}, UNITS, [](int i) { return i; },
            staged + static_cast<size_t>(row) * UNITS * UNIT_BYTES, 0);
    }
};
