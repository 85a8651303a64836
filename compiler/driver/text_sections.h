// Finds what a model needs for text: its tokenizer's tables, and its chat templates and settings.
#pragma once

#include "compiler/driver/compilation.h"

// Each sets the member of its name.
void text_sections_read_tokenizer(Compilation *compilation);
void text_sections_read_chat(Compilation *compilation);
