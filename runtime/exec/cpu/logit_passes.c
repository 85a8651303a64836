#include "runtime/exec/cpu/logit_passes.h"

#include <string.h>

#include "templates/sampling.h"

// Every processor has vectors of this size.
#define LANES 4
#include "templates/cpu/vec_types.h"

enum { BLOCK = 32 };

// BLOCK logits from `first`. Past the vocabulary they are infinitely unlikely, and then lie in `room`.
static const float *block_at(Logits logits, int first, float *room) {
    if (first + BLOCK <= logits.vocabulary) return logits.values + first;
    for (int i = 0; i < BLOCK; i++) room[i] = first + i < logits.vocabulary ? logits.values[first + i] : -INFINITY;
    return room;
}

INLINE vec load(const float *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

Above logits_find_above(Logits logits, int first, float floor) {
    uint32_t above = 0;
    for (float room[BLOCK]; !above && first < logits.vocabulary; first += BLOCK) {
        const float *block = block_at(logits, first, room);
        bits lanes = {0};
        UNROLLED for (int i = 0; i < BLOCK; i += LANES) lanes |= (bits)(load(block + i) <= floor) & (bits){1, 2, 4, 8}
                                                                                                        << i;
        above = ~(lanes[0] | lanes[1] | lanes[2] | lanes[3]);
    }
    return (Above){first, above};
}

int logits_likeliest(Logits logits) {
    int best = DRAWN_NOTHING;
    float largest = -INFINITY;
    Above above = {0};
    for (int token; (token = logits_next_above(logits, &above, largest)) >= 0;) {
        if (!(logits.values[token] < INFINITY)) return DRAWN_NOT_FINITE;
        if (logits.values[token] > largest) largest = logits.values[token], best = token;
    }
    return best;
}

// For x from -80 to 0: the nearest power of two, times Taylor's series for the rest.
INLINE vec exponential(vec x) {
    const vec shifted = x * 1.44269504f + 0x1.8p23f; // has the nearest integer in its lowest bits
    const vec r = x - (shifted - 0x1.8p23f) * 0.693147181f, square = r * r;
    const vec rest = (r * (1.0f / 6) + 0.5f) + square * (r * (1.0f / 120) + 1.0f / 24 + square * (1.0f / 720));
    return (vec)((bits)(r + square * rest + 1) + ((bits)shifted << 23));
}

double logits_sum_exponentials(Logits logits, float ceiling, float largest, float temperature) {
    double total = 0;
    float room[BLOCK];
    for (int first = 0; first < logits.vocabulary; first += BLOCK) {
        const float *block = block_at(logits, first, room);
        vec sum = {0};
        UNROLLED for (int i = 0; i < BLOCK; i += LANES) {
            const vec logit = load(block + i), x = (logit - largest) / temperature;
            sum += (vec)((mask)exponential(x) & (logit <= ceiling) & (x > -40));
        }
        total += (sum[0] + sum[1]) + (sum[2] + sum[3]);
    }
    return total;
}

int logits_rank(Logits logits, int token) {
    const float own = logits.values[token];
    mask ahead = {0}, tokens = {0, 1, 2, 3};
    float room[BLOCK];
    for (int first = 0; first < logits.vocabulary; first += BLOCK) {
        const float *block = block_at(logits, first, room);
        UNROLLED for (int i = 0; i < BLOCK; i += LANES, tokens += LANES) {
            ahead -= (load(block + i) > own) | ((load(block + i) == own) & (tokens < token));
        }
    }
    return 1 + ahead[0] + ahead[1] + ahead[2] + ahead[3];
}
