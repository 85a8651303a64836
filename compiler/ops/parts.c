#include "compiler/ops/parts.h"

bool part_in_units(Part part, int columns, Part *units) {
    *units = (Part){part.begin / columns, .end = part.end / columns};
    return !part.period && part.begin % columns == 0 && part.end % columns == 0;
}

bool part_groups(Part heads, int size, Part *groups) {
    if (part_in_units(heads, size, groups)) return true;
    groups->end = groups->begin + 1;
    return heads.end <= groups->end * size;
}

Floats part_of_floats(Arena *arena, Floats values, int width, Part part) {
    int size = part_size(part), count = values.count / width * size;
    float *kept = NEW_ARRAY(arena, float, count);
    for (int i = 0; i < count; i++) kept[i] = values.items[i / size * width + part.begin + i % size];
    return (Floats){kept, count};
}

bool shard_by_column(Arena *arena, Node *node, Part part, Part *inputs) {
    (void)arena;
    FOR_EACH (input, node->inputs)
        if (input->width == node->width) inputs[input_index] = part;
    return true;
}
