// How blocks find their work in a ragged batch.
#pragma once

#include "templates/cuda/device.cuh"
#include "templates/step.h"

// A block's piece of a ragged batch.
struct Piece {
    Span span;
    int first, count; // of the span's items
};

// Cuts the items of each span of a kind, `PER_ROW` a token, into pieces of at most `SIZE`, and returns number `index`
// of them all. Its count is 0 if there are not that many. A whole warp calls this, and each lane counts a run of spans.
template <int PER_ROW, int SIZE, SpanKind KIND = ALL_SPANS>
INLINE Piece find_piece(const Step *step, int index, bool in_head = false) {
    auto pieces_of = [&](int s) {
        int rows = in_head ? step->spans[s].outputs : step->spans[s].rows;
        return kind_takes(KIND, rows) ? divide_up(rows * PER_ROW, SIZE) : 0;
    };
    int run = divide_up(step->span_count, WARP), s = threadIdx.x % WARP * run, pieces = 0;
#pragma unroll 8
    for (int i = s; i < smaller(s + run, step->span_count); i++) pieces += pieces_of(i);
    index -= lane_prefix(pieces).before;
    bool is_here = index >= 0 && index < pieces;
    unsigned owner = __ballot_sync(ALL_LANES, is_here);
    if (!owner) return {};
    while (is_here && index >= pieces_of(s)) index -= pieces_of(s++); // these are in the first-level cache by now
    s = __shfl_sync(ALL_LANES, s, __ffs(owner) - 1), index = __shfl_sync(ALL_LANES, index, __ffs(owner) - 1);
    Span span = span_in(in_head, step->spans[s]);
    return {span, index * SIZE, smaller(SIZE, span.rows * PER_ROW - index * SIZE)};
}
