// Turns stored rows of floats into codes. Of a part, only the groups that it uses are read and written.
#pragma once

#include "compiler/weights/code_row.h"

// The greatest magnitude in each of the row's groups.
void quantize_find_largest(const Weight *weight, const float *values, float *largest);

// int4-* and int8-* get the bf16 scale with the least error that a search finds. FP8 gets the float32 scale that
// takes `largest`, the greatest magnitude in each group's block, to the greatest code. MXFP4 gets the power of two with
// the least error. All other formats go through scale_search.h.
void quantize_row(const Weight *weight, const float *values, const float *largest, CodeRow to);
