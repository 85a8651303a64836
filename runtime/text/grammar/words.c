#include "runtime/text/grammar/words.h"

#include <stdlib.h>

#include "runtime/base/utf8.h"

bool words_add(WordSet *words, ByteView text, Budget *budget, Error *error) {
    int32_t *characters = budget_alloc(budget, text.size + 1, sizeof *characters, error);
    if (!characters) return false;
    uint32_t length = 0;
    for (size_t offset = 0; offset < text.size;) {
        ByteView character = utf8_character_at(text, offset);
        characters[length++] = utf8_code_point(character);
        offset += character.size;
    }
    characters[length] = -1;
    words->items[words->count] = (Word){characters, length, words->count};
    words->count++;
    return true;
}

static int compare(const void *left, const void *right) {
    const int32_t *a = ((const Word *)left)->characters, *b = ((const Word *)right)->characters;
    while (*a == *b && *a >= 0) a++, b++;
    return *a - *b;
}

void words_sort(WordSet *words) {
    qsort(words->items, words->count, sizeof *words->items, compare);
}

const Word *words_find(const WordSet *words, const Word *word) {
    return bsearch(word, words->items, words->count, sizeof *words->items, compare);
}

static int compare_text(const void *left, const void *right) {
    ByteView text = *(const ByteView *)left;
    const int32_t *characters = ((const Word *)right)->characters;
    for (size_t offset = 0; offset < text.size; characters++) {
        ByteView character = utf8_character_at(text, offset);
        if (utf8_code_point(character) != *characters) return utf8_code_point(character) - *characters;
        offset += character.size;
    }
    return -1 - *characters;
}

const Word *words_find_text(const WordSet *words, ByteView text) {
    return words->count ? bsearch(&text, words->items, words->count, sizeof *words->items, compare_text) : NULL;
}

static uint32_t first_at_least(const WordSet *words, WordRange range, int32_t character) {
    while (range.first < range.end) {
        uint32_t middle = (range.first + range.end) / 2;
        if (words->items[middle].characters[range.length] < character) range.first = middle + 1;
        else range.end = middle;
    }
    return range.first;
}

WordRange words_narrow(const WordSet *words, WordRange range, Interval interval) {
    uint32_t first = first_at_least(words, range, interval.low), end = first_at_least(words, range, interval.high + 1);
    return first < end ? (WordRange){first, end, range.length + 1} : (WordRange){0};
}

const Word *words_ending(const WordSet *words, WordRange range) {
    return range.end && words->items[range.first].length == range.length ? &words->items[range.first] : NULL;
}
