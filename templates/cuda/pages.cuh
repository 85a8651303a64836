// Brings one head of a page's keys or values, from token `first`, into a tile of operands, in two steps with other work
// in between: `start`, and `finish` after this thread has waited for its copies. The tile is free from the first on.
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/tiles.cuh"

// Kernel: threads; kv_heads, head_dim. The head is blockIdx.x.
template <class Kernel, int TOKENS, int DIM>
struct OperandPage {
    METHOD void start(Tile<TOKENS, DIM> &tile, const char *page, int first, int tokens) {
        tile.template copy<Kernel::threads, Kernel::head_dim % 8 == 0>(tokens, Kernel::head_dim, [&](int token) {
            return reinterpret_cast<const operand *>(page) +
                   ((first + token) * Kernel::kv_heads + blockIdx.x) * Kernel::head_dim;
        });
    }

    METHOD void finish(Tile<TOKENS, DIM> &) {}
};

// FP8 waits in registers, and is then widened and scaled. A few threads take a token, eight codes at a time.
template <class Kernel, int TOKENS, int DIM>
struct RoundedPage {
    static constexpr int HEAD_DIM = Kernel::head_dim, WIDTH = Kernel::kv_heads * HEAD_DIM,
                         SHARERS = Kernel::threads / TOKENS;
    static constexpr int OCTETS = DIM / 8 / SHARERS;
    static_assert(OCTETS * 8 * SHARERS == DIM);

    unsigned long long codes[OCTETS];
    float scale;

    INLINE int token() { return threadIdx.x / SHARERS; }
    INLINE int column(int octet) { return (SHARERS * octet + threadIdx.x % SHARERS) * 8; }

    METHOD void start(Tile<TOKENS, DIM> &, const char *page, int first, int tokens) {
        const unsigned char *head =
            reinterpret_cast<const unsigned char *>(page) + (first + token()) * WIDTH + blockIdx.x * HEAD_DIM;
        const float *scales = reinterpret_cast<const float *>(page + WIDTH * PAGE_TOKENS) + blockIdx.x * PAGE_TOKENS;
        scale = token() < tokens ? scales[first + token()] : 0;
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++) {
            int count = token() < tokens ? smaller(8, HEAD_DIM - column(octet)) : 0;
            codes[octet] = 0;
            if (HEAD_DIM % 8 == 0 && count > 0)
                codes[octet] = *reinterpret_cast<const unsigned long long *>(head + column(octet));
            for (int i = 0; HEAD_DIM % 8 && i < count; i++)
                codes[octet] |= static_cast<unsigned long long>(head[column(octet) + i]) << 8 * i;
        }
    }

    METHOD void finish(Tile<TOKENS, DIM> &tile) {
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++)
            *reinterpret_cast<uint4 *>(&tile.at[token()][column(octet)]) =
                narrow_octet([&](int i) { return e4m3_value(static_cast<unsigned>(codes[octet] >> 8 * i)) * scale; });
    }
};

template <class Kernel, int TOKENS, int DIM>
using PageReader = Either<CACHE_FORMAT == E4M3, RoundedPage<Kernel, TOKENS, DIM>, OperandPage<Kernel, TOKENS, DIM>>;
