#include "compiler/inspect/terminal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "compiler/base/diagnostic.h"
#include "compiler/base/text.h"

static bool is_harmless(int32_t code_point) {
    utf8proc_category_t category = utf8proc_category(code_point);
    return category != UTF8PROC_CATEGORY_CC && category != UTF8PROC_CATEGORY_CF && category != UTF8PROC_CATEGORY_ZL &&
           category != UTF8PROC_CATEGORY_ZP;
}

static void print_escaped(const char *text, size_t size, bool keeps_layout) {
    for (const uint8_t *c = (const uint8_t *)text, *end = c + size; c < end;) {
        int32_t code_point;
        int length = utf8proc_iterate(c, end - c, &code_point);
        if (length < 1) length = 1, printf("\\x%02x", *c);
        else if (is_harmless(code_point) || (keeps_layout && (*c == '\n' || *c == '\t'))) fwrite(c, 1, length, stdout);
        else printf(code_point < 0x80 ? "\\x%02x" : "\\u%04x", code_point);
        c += length;
    }
}

void terminal_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *line;
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (length < 0) fatal("out of memory");
    print_escaped(line, length, false);
    putchar('\n');
    free(line);
}

void terminal_code(const char *code, size_t size) {
    print_escaped(code, size, true);
}

const char *terminal_scaled(Arena *arena, double value, const char *unit) {
    static const char *const prefixes[] = {"n", "u", "m", "", "k", "M", "G", "T", "P"};
    int prefix = 3, least = text_equal(unit, "s") ? 0 : 3;
    for (; value >= 999.5 && prefix < 8; prefix++) value /= 1000;
    for (; value > 0 && value < 0.9995 && prefix > least; prefix--) value *= 1000;
    return arena_format(arena, "%.3g %s%s", value, prefixes[prefix], unit);
}
