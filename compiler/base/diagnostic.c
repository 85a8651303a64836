#include "compiler/base/diagnostic.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { CALLERS_SHOWN = 8, EXCERPT_REACH = 120 }; // bytes on each side of the caret

static bool starts_character(char byte) {
    return (byte & 0xc0) != 0x80;
}

static const char *line_start(Location location) {
    const char *start = location.file->text + location.offset;
    while (start > location.file->text && start[-1] != '\n') start--;
    return start;
}

int location_line(Location location) {
    int line = 1;
    for (size_t i = 0; i < location.offset; i++) line += location.file->text[i] == '\n';
    return line;
}

int location_column(Location location) {
    int column = 1;
    for (const char *c = line_start(location); c < location.file->text + location.offset; c++)
        column += starts_character(*c);
    return column;
}

// Messages quote files from anywhere, which must not get to steer the terminal.
static void print_line(const char *opening, const char *format, va_list arguments) {
    char *line;
    if (vasprintf(&line, format, arguments) < 0) line = NULL;
    for (char *c = line; c && *c; c++)
        if (iscntrl((unsigned char)*c) && *c != '\n' && *c != '\t') *c = '?';
    fprintf(stderr, "%s%s\n", opening, line ? line : "out of memory");
    free(line);
}

static void print_place(Location location) {
    for (const char *c = location.file->name; *c; c++) fputc(iscntrl((unsigned char)*c) ? '?' : *c, stderr);
    fprintf(stderr, ":%d:%d: ", location_line(location), location_column(location));
}

// How many cells of a terminal the character that starts at `c` takes.
static int cells_of(const char *c) {
    utf8proc_int32_t code_point;
    return utf8proc_iterate((const uint8_t *)c, -1, &code_point) > 0 ? utf8proc_charwidth(code_point) : 1;
}

static void print_excerpt(Location location) {
    const char *start = line_start(location), *caret = location.file->text + location.offset, *end = caret;
    while (start < caret && (caret - start > EXCERPT_REACH || !starts_character(*start))) start++;
    while (*end && *end != '\n' && (end - caret < EXCERPT_REACH || !starts_character(*end))) end++;
    fputs("    ", stderr);
    for (const char *c = start; c < end; c++) fputc(iscntrl((unsigned char)*c) && *c != '\t' ? '?' : *c, stderr);
    fputs("\n    ", stderr);
    for (const char *c = start; c < caret; c++) {
        if (*c == '\t') fputc('\t', stderr);
        else if (starts_character(*c)) fprintf(stderr, "%*s", cells_of(c), "");
    }
    fputs("^\n", stderr);
}

void fatal(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("ingot: error: ", format, arguments);
    va_end(arguments);
    exit(1);
}

void fatal_at(Location location, const char *format, ...) {
    if (location.file) print_place(location);
    va_list arguments;
    va_start(arguments, format);
    print_line(location.file ? "error: " : "ingot: error: ", format, arguments);
    va_end(arguments);
    if (location.file) print_excerpt(location);
    const Location *caller = location.caller;
    for (int shown = 0; caller && caller->file && shown < CALLERS_SHOWN; shown++, caller = caller->caller) {
        print_place(*caller);
        fputs("note: called from here\n", stderr);
    }
    exit(1);
}

void warn_at(Location location, const char *format, ...) {
    print_place(location);
    va_list arguments;
    va_start(arguments, format);
    print_line("warning: ", format, arguments);
    va_end(arguments);
    print_excerpt(location);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("ingot: ", format, arguments);
    va_end(arguments);
}
