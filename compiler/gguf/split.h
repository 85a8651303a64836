// The names of a split file's parts, such as "model-00002-of-00003.gguf".
#pragma once

enum { GGUF_MAX_PARTS = 4096 };

typedef struct GgufSplit {
    int index, count; // the index counts from 0
} GgufSplit;

// Part 0 of 1 for any other name.
GgufSplit gguf_split_of(const char *path);

// Turns the path of one part into that of another.
void gguf_split_rename(char *path, int index);
