// Sets of small numbers, in which number i is bit i % 8 of byte i / 8.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline size_t bitset_bytes(int count) {
    return ((size_t)count + 7) / 8;
}

static inline bool bitset_has(const uint8_t *set, int number) {
    return set[number / 8] >> number % 8 & 1;
}

static inline void bitset_put(uint8_t *set, int number, bool is_member) {
    set[number / 8] = (set[number / 8] & ~(1 << number % 8)) | is_member << number % 8;
}

static inline void bitset_fill(uint8_t *set, int count) {
    memset(set, 0xff, bitset_bytes(count));
}
