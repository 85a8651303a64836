// Draws a token from each row of logits (templates/sampling.h), in up to four launches of (any blocks, outputs).
//
// Warps take chunks of a row in turn, and the last block to arrive concludes. What blocks combine are maxima and sums
// of integers, so no result depends on their number or their order. The first launch notes each chunk's largest logit,
// and the later ones read only the chunks that can matter. Launches overlap only with each other, so they read the step
// and the draws before their wait.
#pragma once

#include "templates/cuda/sample_cuts.cuh"

INLINE void report_token(const SampleArguments &a, int token) {
    a.tokens[blockIdx.y] = a.host_tokens[blockIdx.y] = token;
}

INLINE void summarize_for_logprobs(const Chunk &chunk, ChunkSummary *summary) {
    Ranked likeliest = chunk.best();
    float largest = score_of(likeliest), total = 0;
#pragma unroll
    for (int i = 0; i < LANE_TOKENS; i++) total += __expf(chunk.logits[i] - largest);
    total = lane_sum(total);
    if (threadIdx.x % WARP == 0) summary->likeliest = likeliest, summary->total = largest > -INFINITY ? total : 0;
}

// Finds the likeliest token, which is all that a greedy draw needs.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) sample(SampleArguments a) {
    release_successor();
    LogitsRow row(a);
    wait_for_predecessor();
    bool is_leader = threadIdx.x % WARP == 0;
    Ranked best = 0;
    row.for_own_chunks([&](int index) {
        Chunk chunk = row.load(index);
        if (row.draw.logprobs.kind) summarize_for_logprobs(chunk, &row.chunks[index]);
        Ranked own = row.adjust(chunk).best();
        if (is_leader && row.output.sampling.temperature > 0) row.chunks[index].largest = score_of(own);
        best = max(best, own);
    });
    if (is_leader) atomicMax(&row.state->best, best);
    if (!row.is_last_block() || threadIdx.x) return;
    best = take(&row.state->best);
    float largest = row.state->largest = score_of(best);
    report_token(a, largest == INFINITY ? DRAWN_NOT_FINITE : largest == -INFINITY ? DRAWN_NOTHING : token_of(best));
}

// Calls `visit(gap, token)` with those of this thread's tokens whose gap is at most `widest`.
template <class Visit>
INLINE void for_own_gaps(const LogitsRow &row, float largest, unsigned widest, Visit visit) {
    float temperature = row.output.sampling.temperature;
    row.for_own_chunks([&](int index) {
        if (sampling_gap(row.chunks[index].largest, largest, temperature) > widest) return;
        Chunk chunk = row.adjust(row.load(index));
#pragma unroll 1 // the visits are long, and every model compiles them
        for (int i = 0; i < LANE_TOKENS; i++) {
            unsigned gap = sampling_gap(chunk.take_next_logit(), largest, temperature);
            if (gap <= widest) visit(gap, chunk.token(i));
        }
    });
}

// Finds the top digit of the first cut, from a histogram of all tokens.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) sample_histogram(SampleArguments a) {
    __shared__ Histogram histogram;
    release_successor();
    LogitsRow row(a);
    wait_for_predecessor();
    float largest = row.state->largest;
    if (!sampling_has_cut(row.output) || !(fabsf(largest) < INFINITY)) return;
    Quota quota = first_quota(row.output);
    histogram.clear(TOP_BINS);
    for_own_gaps(row, largest, GAP_NEVER - 1,
                 [&](unsigned gap, int) { histogram.add(gap >> GAP_TOP_SHIFT, quota.weight(gap)); });
    __syncthreads();
    for (int bin = threadIdx.x; bin < TOP_BINS; bin += SAMPLE_THREADS)
        if (histogram[bin]) atomicAdd(&row.state->histogram[bin], histogram[bin]);
    if (!row.is_last_block()) return;
    Boundary boundary = find_boundary<TOP_BINS>(quota, [&](int bin) { return __ldcg(&row.state->histogram[bin]); });
    for (int bin = threadIdx.x; bin < TOP_BINS; bin += SAMPLE_THREADS) row.state->histogram[bin] = 0;
    if (threadIdx.x == 0) row.state->boundary = boundary;
}

// Tokens that surely stay get their noise at once. The last block decides on the others: those in the bin of the cut
// or, if top-p follows top-k, all up to that bin.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) sample_noise(SampleArguments a) {
    __shared__ int candidate_count;
    release_successor();
    LogitsRow row(a);
    wait_for_predecessor();
    Sampling sampling = row.output.sampling;
    float largest = row.state->largest;
    if (!(sampling.temperature > 0) || !(fabsf(largest) < INFINITY)) return;

    bool has_cut = sampling_has_cut(row.output), has_both = sampling_has_top_k(row.output) && sampling.top_p < 1;
    Boundary boundary = has_cut ? row.state->boundary : Boundary{};
    unsigned min_p_gap = sampling_min_p_gap(sampling.min_p), bin_start = boundary.bin << GAP_TOP_SHIFT;
    Candidates candidates = {row, largest, GAP_NEVER, min_p_gap};
    if (has_cut) {
        candidates.least = has_both ? 0 : bin_start;
        candidates.most = min(bin_start + ((1u << GAP_TOP_SHIFT) - 1), GAP_NEVER - 1);
    }
    unsigned long long noise_key = sampling_noise_key(sampling.seed, a.step->rows[row.output.row].position);
    Ranked best = 0;
    auto compete = [&](unsigned gap, int token) {
        if (gap <= min_p_gap) best = max(best, ranked(sampling_score(gap, noise_key, token), token));
    };
    for_own_gaps(row, largest, candidates.most, [&](unsigned gap, int token) {
        if (gap < candidates.least) return compete(gap, token);
        unsigned place = atomicAdd(&row.state->count, 1);
        if (place < MAX_CANDIDATES) row.state->candidates[place] = {gap, token};
    });
    best = warp_best(best);
    if (threadIdx.x % WARP == 0 && best) atomicMax(&row.state->best, best);
    if (!row.is_last_block()) return;

    if (threadIdx.x == 0) best = take(&row.state->best), candidate_count = take(&row.state->count);
    __syncthreads();
    candidates.count = candidate_count;
    Quota quota = first_quota(row.output);
    if (!has_both) quota.amount = boundary.rest;
#pragma unroll 1
    for (int i = 0; i < has_cut + has_both; i++, quota = top_p_quota(sampling))
        candidates.cut(quota, has_both ? GAP_TOP_SHIFT : GAP_TOP_SHIFT - GAP_DIGIT_BITS);
    candidates.for_each([&](Candidate candidate) { compete(candidate.gap, candidate.token); });
    best = block_best(best);
    if (threadIdx.x == 0) report_token(a, token_of(best));
}

// The best of the summaries that this thread looks after.
INLINE Ranked own_likeliest(const LogitsRow &row) {
    Ranked best = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < row.chunk_count(); i += SAMPLE_THREADS) best = max(best, row.chunks[i].likeliest);
    return best;
}

// The logarithm of the sum of the row's exponentials, in every thread.
INLINE float log_total(const LogitsRow &row, float largest) {
    __shared__ float by_warp[SAMPLE_WARPS];
    float total = 0;
    for (int i = threadIdx.x; i < row.chunk_count(); i += SAMPLE_THREADS)
        total += row.chunks[i].total * expf(score_of(row.chunks[i].likeliest) - largest);
    total = lane_sum(total);
    if (threadIdx.x % WARP == 0) by_warp[warp_index()] = total;
    __syncthreads();
    return largest + logf(lane_sum<SAMPLE_WARPS>(by_warp[threadIdx.x % SAMPLE_WARPS]));
}

// All blocks count the tokens that rank above the one drawn. The last lists the likeliest: each time it takes the best
// of the summaries, and puts the next best of that chunk in its place.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) sample_logprobs(SampleArguments a) {
    release_successor();
    LogitsRow row(a);
    wait_for_predecessor();
    LogprobsWanted wanted = row.draw.logprobs;
    int token = a.tokens[blockIdx.y];
    if (!wanted.kind || token < 0) return;
    if (wanted.kind == LOGPROBS_OF_GIVEN) token = wanted.given;
    Ranked drawn = ranked(row.logits[token], token);
    unsigned above = 0;
    row.for_own_chunks([&](int index) {
        if (row.chunks[index].likeliest <= drawn) return;
        Chunk chunk = row.load(index);
#pragma unroll
        for (int i = 0; i < LANE_TOKENS; i++) above += ranked(chunk.logits[i], chunk.token(i)) > drawn;
    });
    above = __reduce_add_sync(ALL_LANES, above);
    if (threadIdx.x % WARP == 0 && above) atomicAdd(&row.state->count, above);
    if (!row.is_last_block()) return;

    Ranked mine = own_likeliest(row), best = block_best(mine);
    float total = log_total(row, score_of(best));
    int top_count = min(wanted.top_count, row.output.vocabulary);
    Logprobs *logprobs = &a.host_logprobs[blockIdx.y];
    if (threadIdx.x == 0) {
        logprobs->drawn = {token, score_of(drawn) - total};
        logprobs->top_count = top_count, logprobs->rank = 1 + take(&row.state->count);
    }
    for (int i = 0; i < top_count; i++, best = block_best(mine)) {
        if (threadIdx.x == 0) logprobs->top[i] = {token_of(best), score_of(best) - total};
        int index = token_of(best) / CHUNK_TOKENS, other = index * CHUNK_TOKENS + threadIdx.x;
        Ranked next = other < row.output.vocabulary ? ranked(row.logits[other], other) : 0;
        next = block_best(next < best ? next : 0);
        if (mine == best) row.chunks[index].likeliest = next, mine = own_likeliest(row);
    }
}

// Brings the tables of adjustments up to date. Grid: a thread for each edit.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS) sample_edit(EditArguments a) {
    release_successor();
    wait_for_predecessor();
    int i = blockIdx.x * SAMPLE_THREADS + threadIdx.x;
    if (i < a.count) *a.edits[i].place = a.edits[i].value;
}
