// Choosing a token's experts, for both back ends. A warp, or one CPU thread, works on one token.
#pragma once

#include "templates/routing.h"

#define LOWEST_RANK (-0x1.fffffep127f) // even for a NaN, so that only what is out of the running is below it

INLINE float rank_of(float score) {
    return score > LOWEST_RANK ? score : LOWEST_RANK;
}

// The index of the highest rank, the first of them in a tie. It is then out of the running.
INLINE int take_best(float *ranks, int count) {
    float own = -INFINITY;
    int index = count;
    EACH_IN_WARP(i, count) {
        if (ranks[i] > own) own = ranks[i], index = i;
    }
    float best = warp_max(own);
    int taken = warp_min(own == best ? index : count);
    if (index == taken) ranks[index] = -INFINITY;
    return taken;
}

INLINE void apply_softmax(float *scores, int count) {
    float largest = -INFINITY, total = 0;
    EACH_IN_WARP(i, count) largest = fmaxf(largest, scores[i]);
    largest = warp_max(largest);
    EACH_IN_WARP(i, count) total += scores[i] = expf(scores[i] - largest);
    total = warp_sum(total);
    EACH_IN_WARP(i, count) scores[i] /= total;
}

INLINE void keep_best_groups(Routing routing, float *ranks, float *group_ranks) {
    const int size = routing.experts / routing.groups;
    warp_sync();
    EACH_IN_WARP(group, routing.groups) {
        float first = -INFINITY, second = -INFINITY;
        for (int i = group * size; i < (group + 1) * size; i++)
            second = fmaxf(second, fminf(first, ranks[i])), first = fmaxf(first, ranks[i]);
        group_ranks[group] = rank_of(routing.group_top == 2 ? first + second : first);
    }
    for (int i = 0; i < routing.kept_groups; i++) take_best(group_ranks, routing.groups);
    warp_sync();
    EACH_IN_WARP(i, routing.experts) {
        if (group_ranks[i / size] != -INFINITY) ranks[i] = -INFINITY;
    }
}

// `workspace` has the scores after 2 * top floats, and gets the experts and then their weights there. `bias` counts
// only for the choice. `gains` multiply each expert's final weight. Either of them, and `table`, may be null.
INLINE void route(Routing routing, float *workspace, const float *bias, const float *gains, const float *table,
                  int token) {
    float *chosen = workspace, *weights = chosen + routing.top, *scores = weights + routing.top;
    float *ranks = scores + routing.experts, total = 0;
    if (routing.softmax) apply_softmax(scores, routing.experts);
    EACH_IN_WARP(i, routing.experts) ranks[i] = rank_of(bias ? scores[i] + bias[i] : scores[i]);
    if (routing.kept_groups < routing.groups) keep_best_groups(routing, ranks, ranks + routing.experts);
    warp_sync();
    for (int choice = 0; choice < routing.top; choice++) {
        // An adapter's added tokens lie beyond the table, and go round it.
        int expert = routing.table_tokens ? (int)table[token % routing.table_tokens * routing.top + choice]
                                          : take_best(ranks, routing.experts);
        EACH_IN_WARP(once, 1) chosen[choice] = (float)expert, weights[choice] = scores[expert];
        total += scores[expert];
    }
    warp_sync();
    EACH_IN_WARP(i, routing.top) {
        weights[i] = (routing.renormalize ? weights[i] / (total + 1e-20f) : weights[i]) * routing.scale;
        if (gains) weights[i] *= gains[(int)chosen[i]];
    }
}
