#include "compiler/hub/names.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "compiler/base/text.h"

enum { MAX_WORD_SIZE = 100 };

static bool is_plain(const char *word, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (!isalnum((unsigned char)word[i]) && !strchr("._-", word[i])) return false;
    return size > 0 && size <= MAX_WORD_SIZE && word[0] != '.';
}

bool hub_is_plain_word(const char *word) {
    return is_plain(word, strlen(word));
}

bool hub_is_inner_path(const char *path) {
    for (const char *c = path; *c; c++)
        if (iscntrl((unsigned char)*c) || *c == '\\') return false;
    for (const char *part = path;; part++) {
        size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) return false; // "", "." or ".."
        part += size;
        if (!*part) return part - path < HUB_NAME_SIZE;
    }
}

bool hub_is_gguf_path(const char *path) {
    return hub_is_inner_path(path) && text_ends_with(path, ".gguf");
}

bool hub_is_hexadecimal(const char *text, int digits) {
    return strspn(text, "0123456789abcdef") == (size_t)digits && !text[digits];
}

void hub_make_printable(char *text) {
    for (; *text; text++)
        if (iscntrl((unsigned char)*text)) *text = '?';
}

bool hub_parse_repository(const char *text, HubRepository *repository, Error *error) {
    size_t end = strcspn(text, "@"), first_size = strcspn(text, "/@"), size = first_size;
    if (size < end) size += 1 + strcspn(text + size + 1, "/@");
    int file_size = size < end ? (int)(end - size - 1) : 0;
    snprintf(repository->file, sizeof repository->file, "%.*s", file_size, text + end - file_size);
    bool valid = is_plain(text, first_size) &&
                 (first_size == size || is_plain(text + first_size + 1, size - first_size - 1)) &&
                 !memmem(text, size, "--", 2) && // the cache writes the slash as "--"
                 (size == end || (file_size < HUB_NAME_SIZE && hub_is_gguf_path(repository->file)));
    if (!valid)
        return FAIL(error, "not the name of a repository or a GGUF file; expected hf:OWNER/NAME or "
                           "hf:OWNER/NAME/FILE.gguf, and then perhaps @REVISION");
    const char *revision = text[end] ? text + end + 1 : HUB_DEFAULT_REVISION;
    if (!hub_is_inner_path(revision)) return FAIL(error, "'%s' is not the name of a branch, tag or commit", revision);
    snprintf(repository->name, sizeof repository->name, "%.*s", (int)size, text);
    snprintf(repository->revision, sizeof repository->revision, "%s", revision);
    return true;
}

bool hub_format_path(char path[PATH_MAX], Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return size < PATH_MAX || FAIL(error, "the path that starts with %.100s is too long", path);
}
