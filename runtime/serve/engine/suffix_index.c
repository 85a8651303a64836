#include "runtime/serve/engine/suffix_index.h"

#include <stdlib.h>
#include <string.h>

#include "templates/random.h"

enum { BUCKETS_PER_TOKEN = 4, LEAST_BUCKETS = 4096 };

void suffix_index_free(SuffixIndex *index) {
    free(index->buckets);
}

bool suffix_index_reserve(SuffixIndex *index, int count) {
    size_t bucket_count = index->buckets ? index->bucket_count : LEAST_BUCKETS;
    while (bucket_count < (size_t)count * BUCKETS_PER_TOKEN) bucket_count *= 2;
    if (index->buckets && bucket_count == index->bucket_count) return true;
    free(index->buckets);
    *index = (SuffixIndex){0, bucket_count, calloc(bucket_count, sizeof *index->buckets)};
    return index->buckets;
}

// Of the suffixes of `count` tokens, the shortest first. Returns how many there are.
static int find_buckets(const SuffixIndex *index, const int32_t *tokens, int count, int *buckets[SUFFIX_LENGTHS]) {
    unsigned long long hash = 0;
    int found = 0;
    for (int length = 1; length <= count && found < SUFFIX_LENGTHS; length++) {
        hash = random_bits(hash, tokens[count - length]);
        if (length == 1 << found) buckets[found++] = index->buckets[hash & (index->bucket_count - 1)];
    }
    return found;
}

void suffix_index_add(SuffixIndex *index, const int32_t *tokens, int count) {
    for (int *buckets[SUFFIX_LENGTHS]; index->count < count; index->count++)
        for (int i = find_buckets(index, tokens, index->count, buckets); i-- > 0;) {
            memmove(buckets[i] + 1, buckets[i], sizeof *index->buckets - sizeof **buckets);
            *buckets[i] = index->count;
        }
}

void suffix_index_find(const SuffixIndex *index, const int32_t *tokens, int count, int positions[SUFFIX_PLACES]) {
    int *buckets[SUFFIX_LENGTHS];
    memset(positions, 0, SUFFIX_PLACES * sizeof *positions);
    for (int i = find_buckets(index, tokens, count, buckets); i-- > 0; positions += PLACES_PER_SUFFIX)
        memcpy(positions, buckets[i], sizeof *index->buckets);
}
