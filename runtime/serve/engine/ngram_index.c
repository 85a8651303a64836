#include "runtime/serve/engine/ngram_index.h"

#include <stdlib.h>

#include "templates/random.h"

// An n-gram is named by the count of the tokens up to its last, and 0 is none.
struct NgramIndex {
    const int32_t *tokens;
    int n, count;
    size_t slots;
    int *ngrams;    // a hash table of all
    int *latest;    // a hash table of one for each start of n - 1 tokens
    int previous[]; // by n-gram: the one before it with the same start
};

NgramIndex *ngram_index_new(const int32_t *tokens, int most, int n) {
    size_t slots = 2 * (size_t)most + 1;
    NgramIndex *index = calloc(1, sizeof *index + (most + 1 + 2 * slots) * sizeof(int));
    if (!index) return NULL;
    int *tables = index->previous + most + 1;
    *index = (NgramIndex){tokens, n, n - 1, slots, tables, tables + slots};
    return index;
}

// The slot of an n-gram that starts with these `size` tokens, or the empty one where it belongs.
static int *find(const NgramIndex *index, int *table, const int32_t *start, int size) {
    unsigned long long hash = 0;
    for (int i = 0; i < size; i++) hash = random_bits(hash, start[i]);
    size_t slot = hash % index->slots;
    while (table[slot] && memcmp(index->tokens + table[slot] - index->n, start, size * sizeof *start) != 0)
        slot = (slot + 1) % index->slots;
    return &table[slot];
}

static void add(NgramIndex *index, int ngram) {
    const int32_t *start = index->tokens + ngram - index->n;
    int *same = find(index, index->ngrams, start, index->n);
    if (*same) return;
    int *latest = find(index, index->latest, start, index->n - 1);
    index->previous[ngram] = *latest;
    *same = *latest = ngram;
}

void ngram_index_find_repeats(NgramIndex *index, int count, void (*visit)(void *context, int32_t token),
                              void *context) {
    if (count < index->n) return;
    while (index->count < count) add(index, ++index->count);
    int size = index->n - 1;
    for (int ngram = *find(index, index->latest, index->tokens + count - size, size); ngram;
         ngram = index->previous[ngram])
        visit(context, index->tokens[ngram - 1]);
}
