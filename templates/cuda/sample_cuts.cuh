// Finds the largest gap that top-k or top-p keeps (templates/sampling.h), with histograms in a block's shared memory.
#pragma once

#include "templates/cuda/sample_rows.cuh"

// Shared memory has no 64-bit atomic sum, so the halves are added apart. A carry is counted by the thread that causes
// it, and the sums are the same in any order.
struct Histogram {
    unsigned low[GAP_BINS], high[GAP_BINS];

    METHOD void clear(int bins) {
        __syncthreads();
        for (int bin = threadIdx.x; bin < bins; bin += SAMPLE_THREADS) low[bin] = high[bin] = 0;
        __syncthreads();
    }

    METHOD void add(unsigned bin, unsigned long long amount) {
        unsigned part = amount, rest = amount >> 32;
        if (part) rest += atomicAdd(&low[bin], part) + part < part;
        if (rest) atomicAdd(&high[bin], rest);
    }

    METHOD unsigned long long operator[](int bin) const {
        return static_cast<unsigned long long>(high[bin]) << 32 | low[bin];
    }
};

// What a cut keeps: `amount` of tokens or of mass or, if that is 0, `top_p` of all the mass.
struct Quota {
    bool is_mass;
    unsigned long long amount;
    float top_p;

    METHOD unsigned long long weight(unsigned gap) const { return is_mass ? sampling_mass(gap) : 1; }
};

INLINE Quota top_p_quota(Sampling sampling) {
    return {true, 0, sampling.top_p};
}

// Top-p comes second, on what top-k leaves.
INLINE Quota first_quota(Output output) {
    return sampling_has_top_k(output) ? Quota{false, static_cast<unsigned long long>(output.sampling.top_k)}
                                      : top_p_quota(output.sampling);
}

// The first of BINS at which the running total of `weight(bin)` meets the quota, or else the last. The whole block
// calls this, and gets the result.
template <int BINS, class Weight>
INLINE Boundary find_boundary(Quota quota, Weight weight) {
    constexpr int OWN = BINS / SAMPLE_THREADS;
    __shared__ unsigned long long by_warp[SAMPLE_WARPS];
    __shared__ Boundary boundary;
    unsigned long long weights[OWN], mine = 0, total = 0;
#pragma unroll
    for (int i = 0; i < OWN; i++) mine += weights[i] = weight(threadIdx.x * OWN + i);
    unsigned long long so_far = mine;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        unsigned long long earlier = __shfl_up_sync(ALL_LANES, so_far, distance);
        if (threadIdx.x % WARP >= distance) so_far += earlier;
    }
    if (threadIdx.x % WARP == WARP - 1) by_warp[warp_index()] = so_far;
    __syncthreads();
    unsigned long long before = so_far - mine;
#pragma unroll
    for (int warp = 0; warp < SAMPLE_WARPS; warp++) {
        total += by_warp[warp];
        if (warp < warp_index()) before += by_warp[warp];
    }
    unsigned long long wanted = quota.amount ? quota.amount : sampling_kept_mass(total, quota.top_p);
    if (before < wanted && (wanted <= before + mine || threadIdx.x == SAMPLE_THREADS - 1)) {
        Boundary found = {wanted - before, threadIdx.x * OWN};
        bool is_short = true;
#pragma unroll
        for (int i = 0; i < OWN - 1; i++)
            if ((is_short &= weights[i] < found.rest)) found.rest -= weights[i], found.bin++;
        boundary = found;
    }
    __syncthreads();
    return boundary;
}

// The tokens that the last block has to decide on. They were listed in any order. If they were more than the list
// holds, it looks through the row for them.
struct Candidates {
    const LogitsRow &row;
    float largest;
    unsigned least, most; // of their gaps
    int count;

    // Calls `visit(candidate)` with those of this thread.
    template <class Visit>
    METHOD void for_each(Visit visit) const {
        bool is_listed = count <= MAX_CANDIDATES;
#pragma unroll 1
        for (int i = threadIdx.x; i < (is_listed ? count : row.output.vocabulary); i += SAMPLE_THREADS) {
            Candidate candidate =
                is_listed ? row.state->candidates[i]
                          : Candidate{sampling_gap(row.adjusted_logit(i), largest, row.output.sampling.temperature), i};
            if (candidate.gap >= least && candidate.gap <= most) visit(candidate);
        }
    }

    // Leaves out those past the smallest gap that meets the quota. Its digits above the one at `shift` are those of
    // `least`. The whole block calls this.
    METHOD void cut(Quota quota, int shift) {
        __shared__ Histogram histogram;
        unsigned found = least;
#pragma unroll 1
        for (; shift >= 0; shift -= GAP_DIGIT_BITS) {
            histogram.clear(GAP_BINS);
            for_each([&](Candidate candidate) {
                if (sampling_counts(candidate.gap, most, found, shift))
                    histogram.add((candidate.gap >> shift) % GAP_BINS, quota.weight(candidate.gap));
            });
            __syncthreads();
            Boundary boundary = find_boundary<GAP_BINS>(quota, [&](int bin) { return histogram[bin]; });
            quota.amount = boundary.rest, found |= boundary.bin << shift;
        }
        most = min(found, most);
    }
};
