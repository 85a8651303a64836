// A file that appears under its name all at once and complete, or not at all. Until then an earlier one stays as it
// was.
#pragma once

#include <limits.h>
#include <stdio.h>

#include "runtime/base/error.h"

typedef struct StagedFile {
    const char *path;
    FILE *stream;
    bool nameless;                 // where the file system allows: such a file vanishes even if the process is killed
    char temporary_path[PATH_MAX]; // beside `path`; empty if that is a pipe or a device, which is written in place
} StagedFile;

// `mode` is as for open().
bool staged_file_open(StagedFile *file, const char *path, int mode, Error *error);
bool staged_file_write(StagedFile *file, const void *bytes, size_t size, Error *error);

// Does all of committing that needs room on the disk, so that several files can then be committed together.
bool staged_file_settle(StagedFile *file, Error *error);
bool staged_file_commit(StagedFile *file, Error *error);

// Drops a file that is not committed. Safe on a zeroed or committed one.
void staged_file_discard(StagedFile *file);
