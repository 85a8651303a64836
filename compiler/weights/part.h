// The part of a weight that one rank holds. Its values are exactly those of the whole. A range of rows needs no part,
// since a linear node has an offset and a width.
#pragma once

#include "compiler/weights/weight.h"

// Cuts between multiples of so many columns leave every group of scales whole.
int weight_column_unit(const Weight *weight);

// Some columns of all rows and members; `whole` itself if they are all.
const Weight *weight_of_columns(Arena *arena, const Weight *whole, int first, int count);

// Some of the members that a grouped weight has. A linear node's offset remains a row within a member.
const Weight *weight_of_members(Arena *arena, const Weight *whole, int first, int count);
