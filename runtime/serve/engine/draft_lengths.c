#include "runtime/serve/engine/draft_lengths.h"

// Chances fall along a draft, so the best n rows are found by adding the likeliest one n times.
DraftLengths draft_lengths_choose(const DraftChances *drafts, int count, const RowPrices *prices) {
    DraftLengths best = {0}, tried = {0};
    while (tried.rows < prices->most_rows) {
        int likeliest = -1;
        float chance = 0;
        for (int i = 0; i < count; i++)
            if (tried.lengths[i] < drafts[i].count && drafts[i].of_first[tried.lengths[i]] > chance)
                chance = drafts[i].of_first[tried.lengths[i]], likeliest = i;
        if (likeliest < 0) break;
        tried.lengths[likeliest]++, tried.rows++, tried.tokens += chance;
        tried.gain = tried.tokens - prices->tokens[tried.rows];
        if (tried.gain >= best.gain) best = tried;
    }
    return best;
}
