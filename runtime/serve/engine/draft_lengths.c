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

static double gain_with_guesses(const DraftOutlook *drafts, int count, const RowPrices *prices, int guesses) {
    DraftChances chances[BATCH_ROWS];
    for (int i = 0; i < count; i++) {
        bool is_asked = guesses && drafts[i].hit_rate > 0;
        chances[i] = drafts[i].chances;
        for (int left = is_asked ? guesses : 1; left && chances[i].count < drafts[i].most_tokens; left--)
            draft_chances_add(&chances[i], is_asked ? drafts[i].hit_rate : drafts[i].other_chance);
    }
    return draft_lengths_choose(chances, count, prices).gain;
}

// Several tokens may pay for a block of rows that one does not.
bool draft_lengths_pay_for_guesses(const DraftOutlook *drafts, int count, const RowPrices *prices, double price) {
    double without = gain_with_guesses(drafts, count, prices, 0);
    for (int guesses = 1; guesses <= MAX_TENTATIVE; guesses++)
        if (gain_with_guesses(drafts, count, prices, guesses) - without > guesses * price) return true;
    return false;
}
