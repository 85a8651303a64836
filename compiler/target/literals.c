#include "compiler/target/literals.h"

#include <math.h>

const char *float_literal(Arena *arena, float value) {
    if (isinf(value)) return value > 0 ? "INFINITY" : "-INFINITY";
    const char *digits = arena_format(arena, "%.9g", value);
    return arena_format(arena, strpbrk(digits, ".e") ? "%sf" : "%s.0f", digits);
}

const char *format_name(Format format) {
    static const char *const names[] = {"F32",  "F16",  "BF16", "E4M3", "E2M1", "E8M0", "INT2",
                                        "INT3", "INT4", "INT5", "INT6", "INT7", "INT8"};
    return names[format];
}

const char *rounding_name(Rounding rounding) {
    static const char *const names[] = {"ROUND_PLAINLY", "ROUND_STATIC", "ROUND_DYNAMIC", "ROUND_POWER_OF_TWO"};
    return names[rounding];
}

const char *layout_literal(Arena *arena, Layout layout) {
    return arena_format(arena, "{%s, %d, %d, %s, %s, %s, %d, %s, {%#llx, %#llx}}", format_name(layout.format),
                        layout.columns, layout.group, format_name(layout.scale_format), layout.zeros ? "true" : "false",
                        layout.offsets ? "true" : "false", layout.superblock, format_name(layout.superblock_format),
                        layout.table.low, layout.table.high);
}
