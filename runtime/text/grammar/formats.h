// The values of "format" that JSON Schema defines. Any other is an annotation.
#pragma once

#include <stdint.h>

typedef struct Format {
    const char *name;
    const char *pattern; // it matches only strings of the format, though not always all of them
    uint32_t max_length; // or zero
} Format;

const Format *format_find(const char *name); // or NULL
