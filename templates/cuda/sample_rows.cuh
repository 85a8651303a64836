// How the kernels of sample.cuh read a row of logits, and agree on the best of it.
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/sample.h"

constexpr int SAMPLE_WARPS = SAMPLE_THREADS / WARP, LANE_TOKENS = CHUNK_TOKENS / WARP;

INLINE Ranked ranked(float score, int token) {
    unsigned bits = __float_as_uint(score == 0 ? 0.0f : score); // the zeros tie
    return static_cast<Ranked>(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~static_cast<unsigned>(token);
}

INLINE float score_of(Ranked ranked) {
    unsigned bits = ranked >> 32;
    return __uint_as_float(bits >> 31 ? bits ^ 1u << 31 : ~bits);
}

INLINE int token_of(Ranked ranked) {
    return ~static_cast<unsigned>(ranked);
}

// In every lane.
INLINE Ranked warp_best(Ranked mine) {
    unsigned high = __reduce_max_sync(ALL_LANES, static_cast<unsigned>(mine >> 32));
    unsigned low = __reduce_max_sync(ALL_LANES, mine >> 32 == high ? static_cast<unsigned>(mine) : 0u);
    return static_cast<Ranked>(high) << 32 | low;
}

// In every thread.
INLINE Ranked block_best(Ranked mine) {
    __shared__ Ranked by_warp[SAMPLE_WARPS];
    mine = warp_best(mine);
    __syncthreads(); // an earlier call's results are done with
    if (threadIdx.x % WARP == 0) by_warp[warp_index()] = mine;
    __syncthreads();
    return warp_best(by_warp[threadIdx.x % SAMPLE_WARPS]);
}

// A lane's logits of a chunk. Those past the vocabulary are -INFINITY.
struct Chunk {
    int first;
    float logits[LANE_TOKENS];

    METHOD int token(int i) const { return first + i * WARP; }

    // For a loop that is not unrolled, where an index would put the logits in local memory.
    METHOD float take_next_logit() {
        float logit = logits[0];
#pragma unroll
        for (int i = 1; i < LANE_TOKENS; i++) logits[i - 1] = logits[i];
        return logit;
    }

    // Of the whole chunk, in every lane. A NaN counts as infinite.
    METHOD Ranked best() const {
        float largest = -INFINITY;
        int place = 0;
#pragma unroll
        for (int i = 0; i < LANE_TOKENS; i++)
            if (!(logits[i] <= largest)) largest = fminf(logits[i], INFINITY), place = i;
        return warp_best(ranked(largest, token(place)));
    }
};

// The output of this block.
struct LogitsRow {
    Output output;
    DeviceDraw draw;
    const float *logits;
    SampleState *state;
    ChunkSummary *chunks;

    METHOD LogitsRow(const SampleArguments &a)
        : output(a.step->outputs[blockIdx.y]), draw(a.draws ? a.draws[blockIdx.y] : DeviceDraw{}),
          logits(a.logits + static_cast<size_t>(blockIdx.y) * a.logits_width), state(a.states + blockIdx.y),
          chunks(a.chunks + blockIdx.y * divide_up(a.logits_width, CHUNK_TOKENS)) {}

    METHOD int chunk_count() const { return divide_up(output.vocabulary, CHUNK_TOKENS); }

    // Calls `visit(index)` with each chunk of this warp.
    template <class Visit>
    METHOD void for_own_chunks(Visit visit) const {
#pragma unroll 1
        for (int i = blockIdx.x * SAMPLE_WARPS + warp_index(); i < chunk_count(); i += gridDim.x * SAMPLE_WARPS)
            visit(i);
    }

    // The last token stands in for those past it, so that no load waits behind a branch.
    METHOD int within(int token) const {
        return min(token, output.vocabulary - 1);
    }

    METHOD Chunk load(int index) const {
        Chunk chunk = {index * CHUNK_TOKENS + static_cast<int>(threadIdx.x % WARP)};
#pragma unroll
        for (int i = 0; i < LANE_TOKENS; i++)
            chunk.logits[i] = chunk.token(i) < output.vocabulary ? logits[chunk.token(i)] : -INFINITY;
        return chunk;
    }

    METHOD Chunk adjust(Chunk chunk) const {
        if (draw.adjustments) {
            Adjustment adjustments[LANE_TOKENS];
#pragma unroll
            for (int i = 0; i < LANE_TOKENS; i++) adjustments[i] = draw.adjustments[within(chunk.token(i))];
#pragma unroll
            for (int i = 0; i < LANE_TOKENS; i++)
                chunk.logits[i] = sampling_adjust(chunk.logits[i], adjustments[i], draw.penalties);
        }
        if (draw.mask) {
#pragma unroll
            for (int i = 0; i < LANE_TOKENS; i++)
                chunk.logits[i] = sampling_mask(chunk.logits[i], draw.mask[within(chunk.token(i)) / 8], chunk.token(i));
        }
        return chunk;
    }

    METHOD float adjusted_logit(int token) const {
        float logit = logits[token];
        if (draw.adjustments) logit = sampling_adjust(logit, draw.adjustments[token], draw.penalties);
        return draw.mask ? sampling_mask(logit, draw.mask[token / 8], token) : logit;
    }

    // True in the last of the output's blocks to call it, which can then read what the others have written.
    METHOD bool is_last_block() const {
        return last_to_arrive(&state->arrivals, gridDim.x);
    }
};

// Reads what other blocks have added up, and clears it for the next launch.
template <class T>
INLINE T take(T *total) {
    T value = __ldcg(total);
    *total = 0;
    return value;
}
