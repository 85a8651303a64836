#include "runtime/cpu/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The number after `label` on the first line that starts with it, times `unit`. Without one there is no limit.
static double read_limit(const char *path, const char *label, double unit) {
    FILE *file = fopen(path, "re");
    double limit = 0x1p64;
    for (char line[128]; file && fgets(line, sizeof line, file);) {
        if (strncmp(line, label, strlen(label)) != 0) continue;
        const char *number = line + strlen(label) + strspn(line + strlen(label), " ");
        if (isdigit((unsigned char)*number)) limit = unit * strtod(number, NULL);
        break;
    }
    if (file) fclose(file);
    return limit;
}

bool memory_check_free(uint64_t bytes, Error *error) {
    const char *given = getenv("INGOT_MEMORY_BYTES");
    double free_bytes = read_limit("/proc/meminfo", "MemAvailable:", 1024); // which counts cached files as free
    double container = read_limit("/sys/fs/cgroup/memory.max", "", 1);
    if (container < free_bytes) free_bytes = container;
    if (given && *given) free_bytes = strtod(given, NULL);
    return (double)bytes <= free_bytes ||
           FAIL(error,
                "the weights need %llu bytes of memory, but %.0f are free; with a larger INGOT_MEMORY_BYTES they are "
                "read from the disk as they are needed, which is slow",
                (unsigned long long)bytes, free_bytes);
}
