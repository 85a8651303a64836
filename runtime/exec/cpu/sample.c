#include "runtime/exec/cpu/sample.h"

#include <limits.h>
#include <string.h>

#include "runtime/exec/cpu/logit_passes.h"

// Drawing

#define WIDEST_GAP (GAP_NEVER - 1)
#define NEAR_GAP (1U << 30) // 8 nats, within which most cuts lie

typedef struct Distribution {
    Logits logits;
    float largest, temperature;
} Distribution;

static unsigned gap_of(Distribution distribution, int token) {
    return sampling_gap(distribution.logits.values[token], distribution.largest, distribution.temperature);
}

// Below the logit of every token whose gap is at most this, with room for rounding.
static float floor_of(Distribution distribution, unsigned gap) {
    return nextafterf(distribution.largest - distribution.temperature * (GAP_UNIT * (float)gap + 0.001f), -INFINITY);
}

static unsigned narrower(unsigned gap, unsigned other) {
    return gap < other ? gap : other;
}

// The smallest gap up to `widest` within which lie `wanted` tokens, or so much mass. `*spare` more lie within it.
static unsigned find_cut(Distribution distribution, unsigned widest, bool by_mass, unsigned long long wanted,
                         unsigned long long *spare) {
    unsigned found = 0, reach = narrower(widest, NEAR_GAP);
    *spare = ULLONG_MAX;
    for (int shift = GAP_TOP_SHIFT; shift >= 0;) {
        unsigned long long histogram[GAP_BINS] = {0}, total = 0;
        const float floor = floor_of(distribution, reach);
        Above above = {0};
        for (int token; (token = logits_next_above(distribution.logits, &above, floor)) >= 0;) {
            unsigned gap = gap_of(distribution, token);
            if (!sampling_counts(gap, reach, found, shift)) continue;
            unsigned long long weight = by_mass ? sampling_mass(gap) : 1;
            histogram[(gap >> shift) % GAP_BINS] += weight, total += weight;
        }
        if (wanted > total && reach == widest) return widest;
        if (wanted > total) {
            reach += narrower(NEAR_GAP / 2, widest - reach);
            continue;
        }
        unsigned bin = 0;
        while (histogram[bin] < wanted) wanted -= histogram[bin++];
        found |= bin << shift, reach = narrower(reach, found + (1U << shift) - 1);
        *spare = histogram[bin] - wanted;
        shift -= GAP_DIGIT_BITS;
    }
    return found;
}

// Of the tokens above `floor` whose gap is at most `widest`.
static unsigned long long sum_masses(Distribution distribution, float floor, unsigned widest) {
    unsigned long long total = 0;
    Above above = {0};
    for (int token; (token = logits_next_above(distribution.logits, &above, floor)) >= 0;) {
        unsigned gap = gap_of(distribution, token);
        if (gap <= widest) total += sampling_mass(gap);
    }
    return total;
}

// The many far tokens are weighed exactly only if an estimate of their mass leaves the cut in doubt. Each mass is
// rounded down, by less than 1.
static unsigned find_top_p(Distribution distribution, unsigned widest, float top_p) {
    unsigned long long spare;
    if (widest == WIDEST_GAP) {
        const float floor = floor_of(distribution, NEAR_GAP);
        const double far = 0x1p36 * logits_sum_exponentials(distribution.logits, floor, distribution.largest,
                                                            distribution.temperature);
        const unsigned long long doubt = (unsigned long long)(far * 2e-5) + distribution.logits.vocabulary;
        const unsigned long long least = sum_masses(distribution, floor, widest) + (unsigned long long)far - doubt;
        const unsigned cut = find_cut(distribution, widest, true, sampling_kept_mass(least, top_p), &spare);
        if (spare > 2 * doubt) return cut;
    }
    const unsigned long long total = sum_masses(distribution, floor_of(distribution, widest), widest);
    return find_cut(distribution, widest, true, sampling_kept_mass(total, top_p), &spare);
}

typedef struct Winner {
    int token;
    float score;
} Winner;

static void challenge(Winner *winner, unsigned gap, unsigned long long noise_key, int token) {
    const float score = sampling_score(gap, noise_key, token);
    if (score > winner->score || (score == winner->score && token < winner->token)) *winner = (Winner){token, score};
}

// To win, a token must be near the likeliest or have much noise. The noise of a fraction x is less than -log(1 - x).
static int find_winner(Distribution distribution, int likeliest, unsigned widest, unsigned long long noise_key) {
    const unsigned near = narrower(widest, NEAR_GAP / 4 * 3);
    const float floor = floor_of(distribution, near);
    Winner winner = {likeliest, sampling_score(0, noise_key, likeliest)};
    Above above = {0};
    for (int token; (token = logits_next_above(distribution.logits, &above, floor)) >= 0;)
        if (gap_of(distribution, token) <= near) challenge(&winner, gap_of(distribution, token), noise_key, token);
    if (widest == near) return winner.token;

    const double share = 1.01 * expf(-(winner.score + GAP_UNIT * (float)near)) + 0x1p-22; // of fractions that could win
    const unsigned long long least = (unsigned long long)((1 - share) * 0x1p64);
    for (int token = 0; token < distribution.logits.vocabulary; token++)
        if (random_bits(noise_key, token) >= least && gap_of(distribution, token) <= widest)
            challenge(&winner, gap_of(distribution, token), noise_key, token);
    return winner.token;
}

static int draw_token(Logits logits, Output output, int position) {
    Sampling sampling = output.sampling;
    int best = logits_likeliest(logits);
    if (best < 0 || !(sampling.temperature > 0)) return best;
    Distribution distribution = {logits, logits.values[best], sampling.temperature};
    unsigned widest = WIDEST_GAP;
    if (sampling_has_top_k(output))
        widest = find_cut(distribution, widest, false, sampling.top_k, &(unsigned long long){0});
    if (sampling.top_p < 1) widest = find_top_p(distribution, widest, sampling.top_p);
    widest = narrower(widest, sampling_min_p_gap(sampling.min_p));
    return find_winner(distribution, best, widest, sampling_noise_key(sampling.seed, position));
}

// Adjusting

// Few tokens have an adjustment, and its fmaf is a call here.
static void apply_adjustments(float *logits, int vocabulary, const Adjustments *adjustments) {
    for (int token = 0; token < vocabulary; token++)
        if (!adjustment_is_zero(adjustments->entries[token]))
            logits[token] = sampling_adjust(logits[token], adjustments->entries[token], adjustments->penalties);
}

static void apply_mask(float *logits, int vocabulary, const uint8_t *mask) {
    for (int first = 0; first < vocabulary; first += 8) {
        uint8_t byte = mask[first / 8];
        for (unsigned out = (uint8_t)~byte; out; out &= out - 1) {
            int token = first + __builtin_ctz(out);
            if (token < vocabulary) logits[token] = sampling_mask(logits[token], byte, token);
        }
    }
}

// Returns where the result is.
static const float *adjust(const float *logits, int vocabulary, const Draw *draw, float *workspace) {
    if (!draw->adjustments && !draw->mask) return logits;
    memcpy(workspace, logits, vocabulary * sizeof *logits);
    if (draw->adjustments) apply_adjustments(workspace, vocabulary, draw->adjustments);
    if (draw->mask) apply_mask(workspace, vocabulary, draw->mask);
    return workspace;
}

// Log-probabilities

static float log_total(Logits logits) {
    float largest = logits.values[logits_likeliest(logits)];
    return largest + (float)log(logits_sum_exponentials(logits, largest, largest, 1));
}

static void find_top(Logits all, float total, int wanted, Logprobs *logprobs) {
    const float *logits = all.values;
    Logprob *top = logprobs->top;
    int count = 0;
    for (int token = 0; wanted && token < all.vocabulary; token++) {
        if (count == wanted && !(logits[token] > logits[top[count - 1].token])) continue;
        int place = count < wanted ? count++ : count - 1;
        for (; place && logits[token] > logits[top[place - 1].token]; place--) top[place] = top[place - 1];
        top[place] = (Logprob){token, logits[token] - total};
    }
    logprobs->top_count = count;
}

static Logprobs score(Logits logits, int token, int top_count) {
    float total = log_total(logits);
    Logprobs logprobs = {{token, logits.values[token] - total}, .rank = logits_rank(logits, token)};
    find_top(logits, total, top_count, &logprobs);
    return logprobs;
}

int sample_token(const float *logits, Output output, int position, const Draw *draw, float *workspace,
                 Logprobs *logprobs) {
    const LogprobsWanted wanted = draw->logprobs;
    const Logits plain = {logits, output.vocabulary};
    const Logits adjusted = {adjust(logits, output.vocabulary, draw, workspace), output.vocabulary};
    int token = draw_token(adjusted, output, position);
    if (token >= 0 && wanted.kind)
        *logprobs = score(plain, wanted.kind == LOGPROBS_OF_GIVEN ? wanted.given : token, wanted.top_count);
    return token;
}
