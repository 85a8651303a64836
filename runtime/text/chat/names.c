#include "runtime/text/chat/names.h"

#include <stdlib.h>
#include <string.h>

static int compare(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool names_of_keys(Names *names, const json_t *object) {
    *names = (Names){.items = (char **)calloc(json_object_size(object) + 1, sizeof *names->items)};
    if (!names->items) return false;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (!(names->items[names->count++] = strdup(key))) return false;
    qsort((void *)names->items, names->count, sizeof *names->items, compare);
    return true;
}

void names_free(Names *names) {
    for (int i = 0; i < names->count; i++) free(names->items[i]);
    free((void *)names->items);
}

// The first of the range whose next byte is at least this.
static int32_t lower_bound(const Names *names, NameRange range, int byte) {
    while (range.first < range.end) {
        int32_t middle = range.first + (range.end - range.first) / 2;
        if ((uint8_t)names->items[middle][range.length] < byte) range.first = middle + 1;
        else range.end = middle;
    }
    return range.first;
}

NameRange names_narrow(const Names *names, NameRange range, uint8_t byte) {
    if (!byte) range.end = range.first;
    return (NameRange){lower_bound(names, range, byte), lower_bound(names, range, byte + 1), range.length + 1};
}

int names_ending(const Names *names, NameRange range) {
    return range.first < range.end && !names->items[range.first][range.length] ? range.first : -1;
}
