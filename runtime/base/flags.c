#include "runtime/base/flags.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/count.h"

static bool is_named(const char *name, const char *word, size_t length) {
    return name && strlen(name) == length && memcmp(name, word, length) == 0;
}

static bool set_number(const Flag *flag, const char *text, Error *error) {
    char *end;
    errno = 0;
    if (flag->seed) {
        *flag->seed = strtoull(text, &end, 10);
        if (isdigit((unsigned char)*text) && !*end && !errno) return true;
        return FAIL(error, "%s takes a whole number from 0 to 2^64 - 1, not '%s'", flag->name, text);
    }
    double number = strtod(text, &end);
    bool valid = flag->integer ? count_parse(text, &number) : !*end;
    if (!valid || !(number >= flag->least && number <= flag->most))
        return FAIL(error, "%s takes a %snumber from %.10g to %.10g, not '%s'", flag->name,
                    flag->integer ? "whole " : "", flag->least, flag->most, text);
    if (flag->integer) *flag->integer = (int)number;
    else *flag->real = (float)number;
    return true;
}

static bool set(const Flag *flag, const char *value, Error *error) {
    if (flag->on && value) return FAIL(error, "%s takes no value", flag->name);
    if (!flag->on && (!value || !*value)) return FAIL(error, "%s needs a value", flag->name);
    if (flag->on) *flag->on = true;
    else if (flag->text) *flag->text = value;
    else if (flag->texts) flag->texts->items[flag->texts->count++] = value;
    else return set_number(flag, value, error);
    return true;
}

// A dash before a space or a digit starts text, as in the prompt "- item".
static bool looks_like_flag(const char *word) {
    return word[0] == '-' && isalpha((unsigned char)word[word[1] == '-' ? 2 : 1]);
}

const Command *flags_find_command(Usage usage, const char *name) {
    for (const Command *command = usage.commands; name && command->name; command++)
        if (strcmp(command->name, name) == 0) return command;
    return NULL;
}

const Flag *flags_find(Usage usage, const Command *command, const char *word) {
    size_t length = strcspn(word, "=");
    for (const Flag *flag = usage.flags; flag->name; flag++)
        if ((!command || flag->commands & command->bit) &&
            (is_named(flag->name, word, length) || is_named(flag->alias, word, length)))
            return flag;
    return NULL;
}

static bool refuse(Usage usage, const Command *command, const char *word, Error *error) {
    int length = (int)strcspn(word, "=");
    if (!command || !flags_find(usage, NULL, word)) return FAIL(error, "unknown flag '%.*s'", length, word);
    char owners[128] = "";
    for (const Command *other = usage.commands; other->name; other++) {
        size_t size = strlen(owners);
        if (flags_find(usage, other, word))
            snprintf(owners + size, sizeof owners - size, "%s%s", size ? ", " : "", other->name);
    }
    return FAIL(error, "%s takes no %.*s; it is a flag of %s", command->name, length, word, owners);
}

bool flags_parse(Usage usage, const Command *command, int count, char *const *words, Words *others, Error *error) {
    bool flags_ended = false;
    for (int i = 0; i < count; i++) {
        const char *word = words[i];
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (flags_ended || !looks_like_flag(word)) {
            others->items[others->count++] = word;
        } else {
            const Flag *flag = flags_find(usage, command, word);
            if (!flag) return refuse(usage, command, word, error);
            const char *equals = strchr(word, '=');
            if (!set(flag, equals ? equals + 1 : !flag->on && i + 1 < count ? words[++i] : NULL, error)) return false;
        }
    }
    return true;
}

const char *flags_first_operand(Usage usage, int count, char *const *words) {
    for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++) {
        if (!looks_like_flag(words[i])) return words[i];
        const Flag *flag = flags_find(usage, NULL, words[i]);
        i += flag && !flag->on && !strchr(words[i], '=');
    }
    return NULL;
}
