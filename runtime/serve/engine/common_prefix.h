// How far two texts agree. Long prompts are compared often, so it goes by pages first.
#pragma once

#include <stdint.h>
#include <string.h>

#include "templates/step.h"

static inline int common_prefix_length(const int32_t *a, const int32_t *b, int most) {
    int length = 0;
    while (length + PAGE_TOKENS <= most && memcmp(a + length, b + length, PAGE_TOKENS * sizeof *a) == 0)
        length += PAGE_TOKENS;
    while (length < most && a[length] == b[length]) length++;
    return length;
}
