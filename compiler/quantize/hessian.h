// What a matrix's inputs say about its errors. An error e in a row of weights adds e'He to the mean square of that
// row's output, where the Hessian H is the mean of xx' over the inputs x.
#pragma once

#include <stdint.h>

#include "compiler/base/arena.h"
#include "runtime/base/team.h"

typedef struct Hessian {
    int columns;
    int64_t inputs; // so far
    float *squares; // the sum of each column's
    float *sums;    // of xx', as a triangle (tiles.h)
} Hessian;

// It takes 2 * columns^2 bytes.
Hessian *hessian_new(Arena *arena, int columns);

// Adds `count` finite inputs, which lie `stride` floats apart. It is fastest with some hundreds at once. The sums
// depend on how the inputs are divided among calls, but not on the team.
void hessian_add(Team *team, Hessian *hessian, const float *inputs, int count, size_t stride);
