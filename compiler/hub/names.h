// Names that become parts of paths and URLs. They come from the user, the server or a checkpoint's index, and none is
// used before it has passed a check here.
#pragma once

#include <limits.h>

#include "runtime/base/error.h"

enum { HUB_NAME_SIZE = 256, HUB_COMMIT_DIGITS = 40 };

#define HUB_DEFAULT_REVISION "main"

typedef struct HubRepository {
    char name[HUB_NAME_SIZE];     // OWNER/NAME or NAME
    char revision[HUB_NAME_SIZE]; // a branch, a tag or a commit
    char file[HUB_NAME_SIZE];     // a GGUF file in it, or empty
} HubRepository;

// Reads NAME, OWNER/NAME or OWNER/NAME/FILE.gguf, and then perhaps @REVISION.
bool hub_parse_repository(const char *text, HubRepository *repository, Error *error);

// Whether `path` is short, printable, and stays inside any folder that it is joined to.
bool hub_is_inner_path(const char *path);

// The same for the path of a GGUF file.
bool hub_is_gguf_path(const char *path);

// Whether `word` is short, and can name a file and nothing else: letters, digits, '.', '_' and '-'.
bool hub_is_plain_word(const char *word);

bool hub_is_hexadecimal(const char *text, int digits);

// Replaces control characters, so that untrusted text can be shown on a terminal.
void hub_make_printable(char *text);

// Formats a path or URL, and fails if it does not fit.
bool hub_format_path(char path[PATH_MAX], Error *error, const char *format, ...) __attribute__((format(printf, 3, 4)));
