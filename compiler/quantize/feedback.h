// A Hessian in the form that rounding uses, which serves all the matrices that have the same input.
#pragma once

#include "compiler/quantize/hessian.h"

enum { FEEDBACK_GROUP = 32 }; // columns that share a scale, and so are rounded one after another

// H = M'DM, with the columns in the order of rounding. M is lower triangular with ones on its diagonal, and D diagonal.
// So a column is best rounded towards its weight plus its row of M times the errors before it, and what it then misses
// by counts D times.
typedef struct Feedback {
    int columns, padded; // to whole groups
    int *order;          // [padded]: the column at each place. Those from `columns` on are padding
    float *importance;   // [padded]: D, over `unit`
    double unit;
    float *factor; // M, as a triangle (tiles.h); NULL for the identity
} Feedback;

// The fewer inputs the Hessian has seen, the less it is trusted; with none, all columns count alike. The result is as
// large as the Hessian, and does not refer to it.
Feedback *feedback_new(Arena *arena, Team *team, const Hessian *hessian);
