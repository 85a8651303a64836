// Stands in for libFuzzer: gives a target each file of a folder, once.
#include <dirent.h>
#include <limits.h>
#include <stdio.h>

#include "runtime/base/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int main(int argc, char **argv) {
    DIR *folder = argc > 1 ? opendir(argv[1]) : NULL;
    int count = 0;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char path[PATH_MAX];
        MappedFile file;
        Error error;
        if (entry->d_name[0] == '.') continue;
        snprintf(path, sizeof path, "%s/%s", argv[1], entry->d_name);
        fprintf(stderr, "%s\n", path);
        if (!file_map(&file, path, &error)) return fprintf(stderr, "%s\n", error.message), closedir(folder), 1;
        LLVMFuzzerTestOneInput(file.bytes, file.size);
        file_unmap(&file);
        count++;
    }
    if (folder) closedir(folder);
    return !count;
}
