// Brings a task's queries, keys and values into tiles of operands, with zeros past the head's size and the last token.
#pragma once

#include "templates/cuda/attend_tasks.cuh"
#include "templates/cuda/tiles.cuh"

constexpr int READER_THREADS = 128; // a block's first ones

// A thread's share of a tile: eight columns of every 64, in every 16th row. Its addresses are one base and constants,
// which keeps a reader to a few registers and about one instruction for each copy.
struct TileShare {
    static constexpr int DOWN = READER_THREADS / 8, ACROSS = 64;

    INLINE int row() { return threadIdx.x / 8; }
    INLINE int column() { return threadIdx.x % 8 * 8; }

    uint4 *first;
    int row_stride, across_stride;

    METHOD uint4 &at(int down, int across) const { return first[down * row_stride + across / ACROSS * across_stride]; }
};

// Starts to copy this thread's share of one row, which has WIDTH operands from `from - TileShare::column()`.
template <int COLUMNS, int WIDTH>
INLINE void copy_row(TileShare to, int down, const operand *from, bool exists) {
#pragma unroll(WIDTH % 8 ? 1 : 8)
    for (int across = 0; across < COLUMNS; across += TileShare::ACROSS) {
        int column = TileShare::column() + across;
        if (column >= COLUMNS) break;
        if constexpr (WIDTH % 8 == 0)
            copy_piece(&to.at(down, across), from + (column < WIDTH ? across : -TileShare::column()),
                       exists && column < WIDTH);
        else
            to.at(down, across) =
                narrow_octet([&](int i) { return exists && column + i < WIDTH ? load(from + across + i) : 0; });
    }
}

template <int QUERIES, int DIM, class Kernel>
INLINE void copy_queries(TileShare to, const AttendTask<Kernel> &task, const AttendInputs &in) {
#pragma unroll 1
    for (int down = 0; down < QUERIES; down += TileShare::DOWN) {
        int query = smaller(TileShare::row() + down, task.count - 1); // the last fills the tile
        const operand *from = in.queries + (task.row(query) * Kernel::heads + task.head(query)) * Kernel::head_dim;
        copy_row<DIM, Kernel::head_dim>(to, down, from + TileShare::column(), true);
    }
}

// The keys or values of TOKENS tokens from `key`, all in one page. They come in three steps with other work between:
// `find`; `start`, once the tile is free; and `finish`, before the barrier that hands the tile over.
template <class Kernel, int TOKENS, int DIM>
struct OperandPage {
    static constexpr int WIDTH = Kernel::kv_heads * Kernel::head_dim;

    const operand *first;
    int tokens; // from this thread's first on

    METHOD void find(const AttendTask<Kernel> &task, const AttendInputs &in, const char *pages, int key) {
        int token = (TOKENS < PAGE_TOKENS ? key % PAGE_TOKENS : 0) + TileShare::row();
        first = reinterpret_cast<const operand *>(pages + task.page_offset(in, key)) +
                (token * WIDTH + task.kv_head * Kernel::head_dim + TileShare::column());
        tokens = task.end_key - key - TileShare::row();
    }

    METHOD void start(TileShare to) const {
#pragma unroll(Kernel::head_dim % 8 ? 1 : 4)
        for (int down = 0; down < TOKENS; down += TileShare::DOWN)
            copy_row<DIM, Kernel::head_dim>(to, down, first + down * WIDTH, down < tokens);
    }

    METHOD void finish(TileShare) const {}
};

// One of two codes. The instruction converts both, and the compiler shares it.
INLINE float widen_e4m3(unsigned short codes, int which) {
    if constexpr (!HAS_FP8_MMA) return e4m3_value(codes >> 8 * which);
    unsigned pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
    return widen_f16(static_cast<unsigned short>(pair >> 16 * which));
}

// FP8 waits in registers, and is then widened and scaled.
template <class Kernel, int TOKENS, int DIM>
struct RoundedPage {
    static constexpr int HEAD_DIM = Kernel::head_dim, WIDTH = Kernel::kv_heads * HEAD_DIM;
    static constexpr int ROWS = TOKENS / TileShare::DOWN, OCTETS = divide_up(DIM, TileShare::ACROSS);

    unsigned long long codes[ROWS][OCTETS];
    float scales[ROWS];

    INLINE unsigned long long load_codes(const unsigned char *from, int count) {
        if (HEAD_DIM % 8 == 0) return count > 0 ? *reinterpret_cast<const unsigned long long *>(from) : 0;
        unsigned long long octet = 0;
        for (int i = 0; i < smaller(8, count); i++) octet |= static_cast<unsigned long long>(from[i]) << 8 * i;
        return octet;
    }

    METHOD void find(const AttendTask<Kernel> &task, const AttendInputs &in, const char *pages, int key) {
        auto *page = reinterpret_cast<const unsigned char *>(pages) + task.page_offset(in, key);
        int token = (TOKENS < PAGE_TOKENS ? key % PAGE_TOKENS : 0) + TileShare::row();
        auto *first = page + (token * WIDTH + task.kv_head * HEAD_DIM + TileShare::column());
        auto *scale = reinterpret_cast<const float *>(page + WIDTH * PAGE_TOKENS) + task.kv_head * PAGE_TOKENS + token;
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            int down = row * TileShare::DOWN;
            bool exists = down < task.end_key - key - TileShare::row();
            scales[row] = exists ? scale[down] : 0;
#pragma unroll
            for (int i = 0, across = 0; i < OCTETS; i++, across += TileShare::ACROSS)
                codes[row][i] =
                    load_codes(first + down * WIDTH + across, exists ? HEAD_DIM - TileShare::column() - across : 0);
        }
    }

    METHOD void start(TileShare) const {}

    METHOD void finish(TileShare to) const {
#pragma unroll
        for (int i = 0; i < ROWS * OCTETS; i++) {
            int row = i / OCTETS, across = i % OCTETS * TileShare::ACROSS;
            if (TileShare::column() + across >= DIM) continue;
            to.at(row * TileShare::DOWN, across) = narrow_octet([&](int j) {
                return widen_e4m3(static_cast<unsigned short>(codes[row][i % OCTETS] >> j / 2 * 16), j % 2) *
                       scales[row];
            });
        }
    }
};

template <class Kernel, int TOKENS, int DIM>
using PageReader = Either<CACHE_FORMAT == E4M3, RoundedPage<Kernel, TOKENS, DIM>, OperandPage<Kernel, TOKENS, DIM>>;
