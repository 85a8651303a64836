// Tiles of operands in shared memory, and the tensor-core fragments that are read from them.
//
// In the fragments of a 16x8x16 product, lane 4 * g + t holds:
//     A, 16 x 16    a[0]: row g, columns 2t and 2t + 1;  a[1]: row g + 8;  a[2], a[3]: the same, 8 columns on
//     B, 16 x 8     b[0]: column g, rows 2t and 2t + 1;  b[1]: 8 rows on
//     sums, 16 x 8  s[0], s[1]: row g, columns 2t and 2t + 1;  s[2], s[3]: row g + 8
#pragma once

#include "templates/cuda/device.cuh"

INLINE void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32." OPERAND_NAME "." OPERAND_NAME ".f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The same for 32 columns of E4M3, four to a register.
INLINE void mma_e4m3(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Four registers of a 16x16 matrix: one A, or two B side by side.
struct Fragment {
    unsigned r[4];
};

// Adds a * b to two adjacent 16x8 blocks of sums.
INLINE void mma(float (&left)[4], float (&right)[4], const Fragment &a, const Fragment &b) {
    mma(left, a.r, b.r[0], b.r[1]);
    mma(right, a.r, b.r[2], b.r[3]);
}

// Two adjacent blocks of sums, as the A of a further product.
INLINE Fragment fragment_of(const float (&left)[4], const float (&right)[4]) {
    return {{narrow_pair(left[0], left[1]), narrow_pair(left[2], left[3]), narrow_pair(right[0], right[1]),
             narrow_pair(right[2], right[3])}};
}

// Where this lane's sums[i] lies in its 16x8 block.
INLINE int sum_row(int i) {
    return threadIdx.x % WARP / 4 + i / 2 * 8;
}

INLINE int sum_column(int i) {
    return threadIdx.x % 4 * 2 + i % 2;
}

INLINE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until at most `PENDING` groups of this thread's copies are under way.
template <int PENDING = 0>
INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

INLINE unsigned shared_address(const void *pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Starts to copy sixteen bytes to shared memory, or to clear them.
INLINE void copy_piece(void *to, const void *from, bool inside = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(inside ? 16 : 0)
                 : "memory");
}

// Four 8x8 matrices, each as it lies or turned over. Lane 8i + j points at row j of matrix i.
template <bool TURNED>
INLINE Fragment load_fragment(const void *row) {
    Fragment f;
    if constexpr (TURNED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.r[0]), "=r"(f.r[1]), "=r"(f.r[2]), "=r"(f.r[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.r[0]), "=r"(f.r[1]), "=r"(f.r[2]), "=r"(f.r[3])
                     : "r"(shared_address(row))
                     : "memory");
    return f;
}

template <int ROWS, int COLUMNS>
struct Tile {
    static_assert(ROWS % 16 == 0 && COLUMNS % 16 == 0);

    // Sixteen spare bytes a row put the eight rows that ldmatrix reads at once into different banks.
    operand at[ROWS][COLUMNS + 8];

    // Starts to fill the tile from the rows that `source(row)` points at, with zeros past `rows` and `columns`.
    // `ALIGNED` promises that rows start on, and `columns` is a multiple of, 8 operands.
    template <int THREADS, bool ALIGNED, class Source>
    METHOD void copy(int rows, int columns, Source source) {
        constexpr int UNIT = ALIGNED ? 8 : 1, UNITS = ROWS * COLUMNS / UNIT;
#pragma unroll(ALIGNED ? 4 : 1)
        for (int first = 0; first < UNITS; first += THREADS) {
            unsigned i = first + threadIdx.x;
            if (UNITS % THREADS && i >= UNITS) break;
            int row = i / (COLUMNS / UNIT), column = i % (COLUMNS / UNIT) * UNIT;
            // Eight lanes then write two rows, and only rows four apart fall into different banks.
            if (ALIGNED && COLUMNS == 32) row = row / 8 * 8 + row % 8 / 2 + row % 2 * 4;
            bool inside = row < rows && column < columns;
            const operand *from = source(inside ? row : 0) + (inside ? column : 0);
            if constexpr (ALIGNED) copy_piece(&at[row][column], from, inside);
            else at[row][column] = inside ? *from : operand{};
        }
    }

    // The 16x16 block at (row, column), or its transpose, as an operand of mma.
    METHOD Fragment as_a(int row, int column) const {
        return read<true, false>(row, column);
    }
    METHOD Fragment transposed_as_a(int row, int column) const {
        return read<false, true>(row, column);
    }
    METHOD Fragment as_b(int row, int column) const {
        return read<true, true>(row, column);
    }
    METHOD Fragment transposed_as_b(int row, int column) const {
        return read<false, false>(row, column);
    }

  private:
    // Reads the block's four 8x8 quarters, going down first or across first, each as it lies or turned over.
    template <bool DOWN_FIRST, bool TURNED>
    METHOD Fragment read(int row, int column) const {
        unsigned lane = threadIdx.x % WARP, first = lane & 8, second = lane / 16 * 8;
        return load_fragment<TURNED>(
            &at[row + lane % 8 + (DOWN_FIRST ? first : second)][column + (DOWN_FIRST ? second : first)]);
    }
};
