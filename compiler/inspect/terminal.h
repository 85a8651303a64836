// Standard output for text that quotes specs, checkpoints and executables, none of which may steer the terminal.
#pragma once

#include "compiler/base/arena.h"

// Prints a line and its end. Controls, line breaks too, and marks that reorder text appear as escapes.
void terminal_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The same for code, which keeps its tabs and line breaks.
void terminal_code(const char *code, size_t size);

// Such as "18.5 GB" or "3.2 us".
const char *terminal_scaled(Arena *arena, double value, const char *unit);
