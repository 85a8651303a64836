// A temporary folder of small files, in place of one in /sys.
#pragma once

#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/unit/check.h"

typedef struct Folder {
    char path[32];
} Folder;

static inline Folder folder_new(void) {
    Folder folder = {"/tmp/ingot-sys-XXXXXX"};
    assert_non_null(mkdtemp(folder.path));
    return folder;
}

static inline void folder_write(const Folder *folder, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder->path, name);
    for (char *slash = path + strlen(folder->path) + 1; (slash = strchr(slash, '/')); *slash++ = '/')
        *slash = 0, mkdir(path, 0777);
    FILE *file = fopen(path, "w");
    fputs(text, file);
    fclose(file);
}

static inline int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static inline void folder_remove(const Folder *folder) {
    nftw(folder->path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
