// For the targets in the compiler, which reports bad input by printing it and exiting.
#pragma once

#include <stdbool.h>

#include "compiler/base/arena.h"

// Calls `read` with an arena of its own. False if it tried to exit.
bool survives(void (*read)(Arena *arena, const void *input), const void *input);
