// Finds what a model needs for text: its tokenizer's tables, and its chat templates and settings.
#pragma once

#include "compiler/driver/compilation.h"

// Sets `tokenizer` and `chat`.
void text_sections_gather(Compilation *compilation);
