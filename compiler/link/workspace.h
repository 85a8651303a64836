// The files that a build makes on its way, and the other programs that it runs. However the build ends, the files
// are removed; unless it is killed outright, the programs are stopped first.
#pragma once

#include <sys/types.h>

#include "compiler/base/text.h"

// Makes the temporary folder. There is one to a process, since signal handlers must find it.
const char *workspace_open(Arena *arena);

// A path in the temporary folder.
const char *workspace_path(Arena *arena, const char *name);

// For a file that stays mapped while others of its kind are made: `name`, after a number that is new each time.
const char *workspace_new_name(Arena *arena, const char *name);

// Has `path` removed at the end as well.
void workspace_adopt(const char *path);

// For when the build can no longer be called off.
void workspace_ignore_interruptions(void);

// Starts `command` with its output in `log_path`. Returns -1, with errno set, if it cannot.
pid_t workspace_start(StringList command, Arena *arena, const char *log_path);
// Returns whether it succeeded.
bool workspace_wait(pid_t process);

// Writes any file, and makes its parent folders.
void write_whole_file(Arena *arena, const char *path, const void *bytes, size_t size);
