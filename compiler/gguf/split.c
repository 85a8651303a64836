#include "compiler/gguf/split.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define NUMBER "[0-9][0-9][0-9][0-9][0-9]"

// Where the two numbers start, counted back from the end.
enum { DIGITS = 5, INDEX_PLACE = sizeof "00002-of-00003.gguf" - 1, COUNT_PLACE = sizeof "00003.gguf" - 1 };

GgufSplit gguf_split_of(const char *path) {
    if (fnmatch("*-" NUMBER "-of-" NUMBER ".gguf", path, 0) != 0) return (GgufSplit){0, 1};
    const char *end = path + strlen(path);
    GgufSplit split = {(int)strtol(end - INDEX_PLACE, NULL, 10) - 1, (int)strtol(end - COUNT_PLACE, NULL, 10)};
    return split.index >= 0 && split.index < split.count ? split : (GgufSplit){0, 1};
}

void gguf_split_rename(char *path, int index) {
    if (gguf_split_of(path).count == 1) return;
    char *digits = path + strlen(path) - INDEX_PLACE;
    for (int i = DIGITS - 1, number = index + 1; i >= 0; i--, number /= 10) digits[i] = (char)('0' + number % 10);
}
