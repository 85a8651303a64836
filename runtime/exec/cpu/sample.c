#include "runtime/exec/cpu/sample.h"

#include <string.h>

// Drawing

typedef struct Distribution {
    const float *logits;
    int vocabulary;
    float largest, temperature;
} Distribution;

static unsigned gap_of(const Distribution *distribution, int token) {
    return sampling_gap(distribution->logits[token], distribution->largest, distribution->temperature);
}

// The first of the largest logits. Most tokens fail one comparison that the processor predicts.
static int likeliest(const float *logits, int vocabulary) {
    int best = DRAWN_NOTHING;
    float largest = -INFINITY;
    for (int token = 0; token < vocabulary; token++) {
        if (logits[token] <= largest) continue;
        if (!(logits[token] < INFINITY)) return DRAWN_NOT_FINITE;
        largest = logits[token];
        best = token;
    }
    return best;
}

// The smallest gap up to `widest` within which lie `top_k` tokens or, if that is 0, `top_p` of the mass.
static unsigned find_cut(const Distribution *distribution, unsigned widest, int top_k, float top_p) {
    unsigned long long wanted = top_k;
    unsigned found = 0;
    for (int shift = GAP_TOP_SHIFT; shift >= 0; shift -= GAP_DIGIT_BITS) {
        unsigned long long histogram[GAP_BINS] = {0}, total = 0;
        for (int token = 0; token < distribution->vocabulary; token++) {
            unsigned gap = gap_of(distribution, token);
            if (!sampling_counts(gap, widest, found, shift)) continue;
            unsigned long long weight = top_k ? 1 : sampling_mass(gap);
            histogram[(gap >> shift) % GAP_BINS] += weight, total += weight;
        }
        if (!wanted) wanted = sampling_kept_mass(total, top_p);
        if (wanted > total) return widest;
        unsigned bin = 0;
        while (histogram[bin] < wanted) wanted -= histogram[bin++];
        found |= bin << shift;
    }
    return found;
}

static int draw_token(const float *logits, Output output, int position) {
    Sampling sampling = output.sampling;
    int best = likeliest(logits, output.vocabulary);
    if (best < 0 || !(sampling.temperature > 0)) return best;
    Distribution distribution = {logits, output.vocabulary, logits[best], sampling.temperature};
    unsigned widest = GAP_NEVER - 1;
    if (sampling_has_top_k(output)) widest = find_cut(&distribution, widest, sampling.top_k, 1);
    if (sampling.top_p < 1) widest = find_cut(&distribution, widest, 0, sampling.top_p);
    if (sampling_min_p_gap(sampling.min_p) < widest) widest = sampling_min_p_gap(sampling.min_p);

    unsigned long long noise_key = sampling_noise_key(sampling.seed, position);
    float best_score = sampling_score(0, noise_key, best);
    for (int token = 0; token < output.vocabulary; token++) {
        unsigned gap = gap_of(&distribution, token);
        if (gap > widest || MOST_NOISE - GAP_UNIT * (float)gap < best_score) continue;
        float score = sampling_score(gap, noise_key, token);
        if (score > best_score || (score == best_score && token < best)) best_score = score, best = token;
    }
    return best;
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

static float log_total(const float *logits, int vocabulary) {
    float largest = logits[likeliest(logits, vocabulary)];
    double total = 0;
    for (int i = 0; i < vocabulary; i++) total += expf(logits[i] - largest);
    return largest + (float)log(total);
}

static void find_top(const float *logits, int vocabulary, float total, int wanted, Logprobs *logprobs) {
    Logprob *top = logprobs->top;
    int count = 0;
    for (int token = 0; wanted && token < vocabulary; token++) {
        if (count == wanted && !(logits[token] > logits[top[count - 1].token])) continue;
        int place = count < wanted ? count++ : count - 1;
        for (; place && logits[token] > logits[top[place - 1].token]; place--) top[place] = top[place - 1];
        top[place] = (Logprob){token, logits[token] - total};
    }
    logprobs->top_count = count;
}

static Logprobs score(const float *logits, int vocabulary, int token, int top_count) {
    float total = log_total(logits, vocabulary);
    Logprobs logprobs = {{token, logits[token] - total}, .rank = 1};
    find_top(logits, vocabulary, total, top_count, &logprobs);
    for (int i = 0; i < vocabulary; i++)
        logprobs.rank += logits[i] > logits[token] || (logits[i] == logits[token] && i < token);
    return logprobs;
}

int sample_token(const float *logits, Output output, int position, const Draw *draw, float *workspace,
                 Logprobs *logprobs) {
    LogprobsWanted wanted = draw->logprobs;
    int token = draw_token(adjust(logits, output.vocabulary, draw, workspace), output, position);
    if (token >= 0 && wanted.kind)
        *logprobs =
            score(logits, output.vocabulary, wanted.kind == LOGPROBS_OF_GIVEN ? wanted.given : token, wanted.top_count);
    return token;
}
