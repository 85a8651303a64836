// Paged entries: rows that serve all heads as both key and value. For both back ends, after they have defined `vec` and
// store_values.
//
// There is an entry for each token, or for the last of each run of `every` tokens. A page is [entries][width] in
// CACHE_FORMAT and, if that is FP8, then a float scale for each entry.
#pragma once

typedef struct Cache {
    const char *pages; // null for none
    const int *page_table;
    long long page_bytes;
    int every;
} Cache;

typedef struct Entry {
    const char *values;
    float scale;
} Entry;

INLINE int entry_scales_offset(int every, int width) {
    return (page_entries(every) * width + 3) / 4 * 4;
}

INLINE void store_entry(char *page, int position, int every, int width, int column, vec v, vec scale, int n) {
    if ((position + 1) % every) return;
    int index = position % PAGE_TOKENS / every;
    if (format_bytes(CACHE_FORMAT) == 1 && column == 0)
        store((float *)(page + entry_scales_offset(every, width)) + index, scale, 1);
    store_values(page, index, width, column, format_bytes(CACHE_FORMAT) == 1 ? v / scale : v, n);
}

// A sequence's entry, by its number.
INLINE Entry entry_of(Cache cache, int slot, int number, int width) {
    int position = (number + 1) * cache.every - 1, index = position % PAGE_TOKENS / cache.every;
    const char *page = cache.pages + cache.page_table[slot * SLOT_PAGES + position / PAGE_TOKENS] * cache.page_bytes;
    Entry entry = {page + index * width * format_bytes(CACHE_FORMAT), 1};
    if (format_bytes(CACHE_FORMAT) == 1)
        entry.scale = ((const float *)(page + entry_scales_offset(cache.every, width)))[index];
    return entry;
}

// What latent attention reads.
typedef struct LatentInputs {
    const operand *queries, *tails; // `tails` may be null
    const float *sinks, *selected;  // and so may these
    Cache recent, summaries;
} LatentInputs;

// The entries that one token sees, as one list: those of the tokens in its window, and then the summaries.
typedef struct Sight {
    int slot, oldest, recent;
    int summaries;         // that are complete
    const float *selected; // the numbers of those that it sees, or null for all
    int count;
} Sight;

// `window` is 0 for none, and `top` is the width of `selected`.
INLINE Sight sight_of(const Step *step, int row, LatentInputs in, int window, int top) {
    int length = step->rows[row].position + 1, recent = window ? smaller(window, length) : length;
    int summaries = in.summaries.every ? length / in.summaries.every : 0;
    Sight sight = {step->rows[row].slot,
                   length - recent,
                   recent,
                   summaries,
                   top ? in.selected + row * top : 0,
                   recent + (top ? smaller(top, summaries) : summaries)};
    return sight;
}

INLINE Entry entry_in_sight(Sight sight, LatentInputs in, int index, int width) {
    if (index < sight.recent || !in.summaries.every)
        return entry_of(in.recent, sight.slot, sight.oldest + index, width);
    index -= sight.recent;
    if (sight.selected) index = member_among(sight.selected[index], 0, sight.summaries - 1); // whatever a spec gave
    return entry_of(in.summaries, sight.slot, index, width);
}

// What the ranking of entries reads.
typedef struct IndexInputs {
    const operand *queries;
    const float *weights;
    Cache entries;
} IndexInputs;

// Orders as the score does, with a NaN below all.
INLINE unsigned score_key(float score) {
    unsigned word = bits_of_float(score + 0); // -0 becomes 0
    return (word & 0x7fffffff) > 0x7f800000 ? 0 : word >> 31 ? ~word : word | 0x80000000;
}
