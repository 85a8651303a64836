// Draws a token from each row of logits (templates/sampling.h). Grid: (1, rows).
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/service.h"
#include "templates/sampling.h"

struct Candidate {
    float score;
    int token; // -1 for none
};

// The best of the block's candidates, in every thread. Of equal scores the lower token wins.
INLINE Candidate best_candidate(Candidate mine) {
    __shared__ Candidate by_warp[WARP];
    static_assert(SAMPLE_THREADS == WARP * WARP);
    for (int round = 0; round < 2; round++) {
        if (round) {
            if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP] = mine;
            __syncthreads();
            mine = by_warp[threadIdx.x % WARP];
        }
        for (int distance = WARP / 2; distance; distance /= 2) {
            Candidate other = {__shfl_xor_sync(ALL_LANES, mine.score, distance),
                               __shfl_xor_sync(ALL_LANES, mine.token, distance)};
            if (other.score > mine.score || (other.score == mine.score && other.token < mine.token)) mine = other;
        }
    }
    __syncthreads();
    return mine;
}

// The smallest gap up to `widest` within which lie `top_k` tokens or, if that is 0, `top_p` of the mass.
template <class Gap>
INLINE unsigned find_cut(int vocabulary, Gap gap_of, unsigned widest, int top_k, float top_p) {
    __shared__ unsigned long long histogram[GAP_BINS];
    __shared__ unsigned bin;
    unsigned long long wanted = top_k; // thread 0's counts
    unsigned found = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        if (threadIdx.x < GAP_BINS) histogram[threadIdx.x] = 0;
        __syncthreads();
        for (int token = threadIdx.x; token < vocabulary; token += SAMPLE_THREADS) {
            unsigned gap = gap_of(token);
            if (sampling_counts(gap, widest, found, shift))
                atomicAdd(&histogram[gap >> shift & 255], top_k ? 1 : sampling_mass(gap));
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            if (!top_k && shift == 24) wanted = sampling_kept_mass(histogram, top_p);
            bin = sampling_bin(histogram, &wanted);
        }
        __syncthreads();
        found |= bin << shift;
    }
    return found < widest ? found : widest;
}

extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS, 1) sample(SampleArguments a) {
    release_successor();
    wait_for_predecessor();
    if (blockIdx.y >= a.step->output_count) return;
    Output output = a.step->outputs[blockIdx.y];
    Sampling sampling = output.sampling;
    const float *logits = a.logits + static_cast<size_t>(blockIdx.y) * a.logits_width;

    Candidate best = {-INFINITY, -1};
#pragma unroll 8
    for (int token = threadIdx.x; token < output.vocabulary; token += SAMPLE_THREADS) {
        float logit = logits[token];
        if (!(logit <= best.score)) best = {logit < INFINITY ? logit : INFINITY, token}; // a NaN counts as infinite
    }
    best = best_candidate(best);
    if (best.score == INFINITY) best.token = -1;

    if (sampling.temperature > 0 && best.token >= 0) {
        auto gap_of = [=](int token) { return sampling_gap(logits[token], best.score, sampling.temperature); };
        unsigned widest = GAP_NEVER - 1;
        if (sampling.top_k > 0) widest = find_cut(output.vocabulary, gap_of, widest, sampling.top_k, 1);
        if (sampling.top_p < 1) widest = find_cut(output.vocabulary, gap_of, widest, 0, sampling.top_p);
        widest = min(widest, sampling_min_p_gap(sampling.min_p));
        int position = a.step->rows[output.row].position;
        Candidate drawn = {-INFINITY, -1};
        for (int token = threadIdx.x; token < output.vocabulary; token += SAMPLE_THREADS) {
            unsigned gap = gap_of(token);
            float score = gap <= widest ? sampling_score(gap, sampling.seed, position, token) : -INFINITY;
            if (score > drawn.score) drawn = {score, token};
        }
        best = best_candidate(drawn);
    }
    if (threadIdx.x == 0) a.tokens[blockIdx.y] = a.host_tokens[blockIdx.y] = best.token;
}
