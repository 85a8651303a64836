// What the operations' rules for sharding have in common.
#pragma once

#include "compiler/ir/graph.h"

// Within one period.
static inline int part_size(Part part) {
    return part.end - part.begin;
}

// The columns of some units, such as heads, that have `columns` each.
static inline Part part_times(Part units, int columns) {
    return (Part){units.begin * columns, .end = units.end * columns};
}

// The reverse. False unless the part is whole units.
bool part_in_units(Part part, int columns, Part *units);

// The groups of `size` that some heads belong to. False unless they are whole groups or lie within one, since a
// kernel's groups are equal.
bool part_groups(Part heads, int size, Part *groups);

// The part's columns of each row of `width` values.
Floats part_of_floats(Arena *arena, Floats values, int width, Part part);

// The rule of an operation that reads the same column of each input, or the only one.
bool shard_by_column(Arena *arena, Node *node, Part part, Part *inputs);
