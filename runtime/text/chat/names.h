// A set of names, matched a byte at a time: those of a request's tools, or of a tool's parameters.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Names {
    char **items; // sorted
    int count;
} Names;

// Copies an object's keys. False if memory runs out; call names_free either way.
bool names_of_keys(Names *names, const json_t *object);
void names_free(Names *names);

// The names that start with the `length` bytes read so far.
typedef struct NameRange {
    int32_t first, end;
    uint32_t length;
} NameRange;

// Those that go on with `byte`.
NameRange names_narrow(const Names *names, NameRange range, uint8_t byte);

// The index of the one that ends here, or -1.
int names_ending(const Names *names, NameRange range);
