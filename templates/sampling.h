// The arithmetic of sampling, shared by the CPU and the GPU so that a seed means the same on both.
//
// A logit is first adjusted by its token's bias and penalties, and masked. Log-probabilities are those from before.
//
// A token's gap is how far its logit lies below the largest, over the temperature, in fixed point. Top-k and then top-p
// each give the largest gap that stays, found a digit at a time from histograms of integers, which add up the same in
// any order. Min-p may narrow that. Tokens that tie stay together. The draw is the token with the most Gumbel noise
// above its gap.
#pragma once

#include "templates/random.h"
#include "templates/step.h"

#ifndef __CUDACC__
#include <math.h>
#endif

#define GAP_UNIT 0x1p-27f
#define GAP_NEVER 0xffffffffU // 32 nats or more, or no number: never drawn
#define MOST_NOISE 17.0f      // -log(-log(x)) for the largest random_fraction

enum { GAP_DIGIT_BITS = 11, GAP_BINS = 1 << GAP_DIGIT_BITS, GAP_TOP_SHIFT = 2 * GAP_DIGIT_BITS };
enum { MAX_TOP_LOGPROBS = 20 };

// In place of a token.
enum {
    DRAWN_NOT_FINITE = -1, // a logit is NaN or infinitely large
    DRAWN_NOTHING = -2,    // every token is masked, or infinitely unlikely
};

typedef struct Penalties {
    float repetition;          // 1 for none
    float presence, frequency; // on the answer's tokens
} Penalties;

// Of one token in one answer.
typedef struct ALIGNED(8) Adjustment {
    float bias;
    int seen; // 0 if it is in neither the prompt nor the answer; otherwise 1 more than its count in the answer
} Adjustment;

typedef struct Logprob {
    int token;
    float value;
} Logprob;

typedef struct Logprobs {
    Logprob drawn, top[MAX_TOP_LOGPROBS]; // by falling probability; of those that tie, the lowest id first
    int top_count;
    int rank; // of the one drawn; 1 for the likeliest
} Logprobs;

typedef enum LogprobsKind { LOGPROBS_NONE, LOGPROBS_OF_DRAWN, LOGPROBS_OF_GIVEN } LogprobsKind;

// The log-probabilities that an output reports.
typedef struct LogprobsWanted {
    LogprobsKind kind;
    int given; // a token, such as the next of a prompt
    int top_count;
} LogprobsWanted;

INLINE float sampling_adjust(float logit, Adjustment adjustment, Penalties penalties) {
    logit += adjustment.bias;
    float inverse = 1 / penalties.repetition, factor = logit > 0 ? inverse : penalties.repetition;
    float penalty = fmaf((float)(adjustment.seen - 1), penalties.frequency, penalties.presence);
    return logit * (adjustment.seen ? factor : 1) - (adjustment.seen > 1 ? penalty : 0);
}

// A mask (runtime/base/bitset.h) has a bit for each token that is allowed. It hides no overflow, which becomes a NaN.
INLINE float sampling_mask(float logit, unsigned char byte, int token) {
    return byte >> token % 8 & 1 ? logit : logit - INFINITY;
}

// Whether top-k can leave a token out.
INLINE bool sampling_has_top_k(Output output) {
    return output.sampling.top_k > 0 && output.sampling.top_k < output.vocabulary;
}

INLINE bool sampling_has_cut(Output output) {
    return output.sampling.temperature > 0 && (sampling_has_top_k(output) || output.sampling.top_p < 1);
}

INLINE unsigned sampling_gap(float logit, float largest, float temperature) {
    float nats = (largest - logit) / temperature;
    return nats < 32 ? (unsigned)(nats / GAP_UNIT) : GAP_NEVER;
}

// The largest gap that min-p keeps.
INLINE unsigned sampling_min_p_gap(float min_p) {
    unsigned gap = sampling_gap(logf(min_p), 0, 1);
    return gap < GAP_NEVER ? gap : GAP_NEVER - 1;
}

// A token's probability, in units of 2^-36 of the likeliest token's.
INLINE unsigned long long sampling_mass(unsigned gap) {
    return (unsigned long long)(expf(-GAP_UNIT * (float)gap) * 0x1p36f);
}

// Whether `gap` counts in the histogram of the digit at `shift`, given the higher digits found so far.
INLINE bool sampling_counts(unsigned gap, unsigned widest, unsigned found, int shift) {
    return gap <= widest && (gap ^ found) >> shift >> GAP_DIGIT_BITS == 0;
}

// How much of the mass top-p keeps.
INLINE unsigned long long sampling_kept_mass(unsigned long long total, float top_p) {
    return (unsigned long long)((double)total * top_p) + 1;
}

INLINE unsigned long long sampling_noise_key(unsigned long long seed, int position) {
    return random_bits(random_bits(seed, 0), position);
}

INLINE float sampling_score(unsigned gap, unsigned long long noise_key, int token) {
    return -GAP_UNIT * (float)gap - logf(-logf(random_fraction(noise_key, token)));
}
