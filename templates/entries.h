// Paged entries: rows that a token reads one by one, wherever they lie. For both back ends, after they have defined
// `vec` and store_cached.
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
    store_cached(page, index * width + column, format_bytes(CACHE_FORMAT) == 1 ? v / scale : v, n);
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
    Cache values; // of the tokens, unless their entries hold them
} LatentInputs;

// Which entries a token sees.
typedef struct Reach {
    int window;       // 0 for none
    int top;          // the width of `selected`
    int block_tokens; // if not 0, `selected` has the numbers of blocks of so many tokens, and not those of summaries
    bool open_block;  // with those, the token sees its own block while that is not complete
} Reach;

// The entries that one token sees, as one list: those of the latest tokens, and then the summaries or the blocks.
typedef struct Sight {
    int slot, oldest, recent;
    int complete;          // summaries or blocks
    const float *selected; // the numbers of those that it sees, or null for all
    int block, count;
} Sight;

INLINE Sight sight_of(const Step *step, int row, LatentInputs in, Reach reach) {
    int length = step->rows[row].position + 1, every = reach.block_tokens ? reach.block_tokens : in.summaries.every;
    int complete = every ? length / every : 0, seen = reach.top ? smaller(reach.top, complete) : complete;
    int recent = reach.window ? smaller(reach.window, length) : length;
    if (reach.block_tokens) recent = reach.open_block ? length - complete * every : 0, seen *= reach.block_tokens;
    Sight sight = {
        step->rows[row].slot, length - recent, recent, complete, reach.top ? in.selected + row * reach.top : 0,
        reach.block_tokens,   recent + seen};
    return sight;
}

// The summary or block at a place in the list of those.
INLINE int chosen_in_sight(Sight sight, int place) {
    return sight.selected ? member_among(sight.selected[place], 0, sight.complete - 1) : place; // whatever a spec gave
}

// `tokens` is the cache of `in` that has an entry of `width` columns for each token.
INLINE Entry entry_in_sight(Sight sight, LatentInputs in, Cache tokens, int index, int width) {
    int place = index - sight.recent, position = sight.oldest + index;
    if (place >= 0 && in.summaries.every)
        return entry_of(in.summaries, sight.slot, chosen_in_sight(sight, place), width);
    if (place >= 0 && sight.block)
        position = chosen_in_sight(sight, place / sight.block) * sight.block + place % sight.block;
    return entry_of(tokens, sight.slot, position, width);
}

// One of the heads of `width` columns that an entry consists of.
INLINE Entry head_of_entry(Entry entry, int head, int width) {
    entry.values += head * width * format_bytes(CACHE_FORMAT);
    return entry;
}

// What the ranking of entries reads.
typedef struct IndexInputs {
    const operand *queries;
    const float *weights; // null for ones
    Cache entries;
} IndexInputs;

// Orders as the score does, with a NaN below all.
INLINE unsigned score_key(float score) {
    unsigned word = bits_of_float(score + 0); // -0 becomes 0
    return (word & 0x7fffffff) > 0x7f800000 ? 0 : word >> 31 ? ~word : word | 0x80000000;
}
