// A set of strings, matched a character at a time: the values of an enum, or the keys of an object.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/text/grammar/budget.h"
#include "runtime/text/grammar/character.h"

typedef struct Word {
    const int32_t *characters; // ended by -1, so a word sorts before those that it starts
    uint32_t length;
    uint32_t index; // in the order of adding
} Word;

typedef struct WordSet {
    Word *items; // the owner provides room for all
    uint32_t count;
} WordSet;

// `text` is valid UTF-8. What follows needs the words sorted.
bool words_add(WordSet *words, ByteView text, Budget *budget, Error *error);
void words_sort(WordSet *words);
const Word *words_find(const WordSet *words, const Word *word);
const Word *words_find_text(const WordSet *words, ByteView text);

// The words that start with the `length` characters read so far. Zeroed if there are none.
typedef struct WordRange {
    uint32_t first, end, length;
} WordRange;

// Those that go on with a character in `interval`.
WordRange words_narrow(const WordSet *words, WordRange range, Interval interval);

// The one that ends here, or NULL.
const Word *words_ending(const WordSet *words, WordRange range);
