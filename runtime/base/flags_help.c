// What a program says about its own command line: to a reader, and to a shell that completes a word.
#include <stdio.h>
#include <string.h>

#include "runtime/base/flags.h"

static void print_meaning(const Flag *flag) {
    fputs(flag->help, stdout);
    if (flag->shows_default && flag->text) printf(" (default: %s)", *flag->text);
    if (flag->shows_default && flag->integer) printf(" (default: %d)", *flag->integer);
    if (flag->shows_default && flag->real) printf(" (default: %g)", *flag->real);
    putchar('\n');
}

void flags_print_help(Usage usage, const Command *command) {
    for (const Flag *flag = usage.flags; flag->name; flag++) {
        if (!(flag->commands & command->bit)) continue;
        char spelling[64];
        snprintf(spelling, sizeof spelling, "%s%s%s %s", flag->alias ? flag->alias : "", flag->alias ? ", " : "",
                 flag->name, flag->placeholder ? flag->placeholder : "");
        printf("  %-22s ", spelling);
        print_meaning(flag);
    }
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

// `value` lies in `word`. Of a list, the last item is completed.
static void complete_value(const Flag *flag, const char *word, const char *value) {
    const char *comma = strrchr(value, ','), *item = comma ? comma + 1 : value;
    for (const char *choice = flag->choices; choice && *choice; choice += strspn(choice, " ")) {
        int length = (int)strcspn(choice, " ");
        if (starts_with(choice, item)) printf("%.*s%.*s\t\n", (int)(item - word), word, length, choice);
        choice += length;
    }
}

void flags_print_completions(Usage usage, const Command *implied, int count, char *const *words) {
    const char *word = count ? words[--count] : "", *operand = flags_first_operand(usage, count, words);
    const Command *named = flags_find_command(usage, operand), *command = named ? named : implied;
    const Flag *open = NULL; // it still needs its value
    for (int i = 0; i < count; i++) {
        if (!open && strcmp(words[i], "--") == 0) return;
        open = open || strchr(words[i], '=') ? NULL : flags_find(usage, command, words[i]);
        if (open && open->on) open = NULL;
    }
    const Flag *joined = strchr(word, '=') ? flags_find(usage, command, word) : NULL;
    if (open) {
        complete_value(open, word, word);
    } else if (joined) {
        complete_value(joined, word, strchr(word, '=') + 1);
    } else if (*word == '-') {
        for (const Flag *flag = usage.flags; flag->name; flag++)
            if (flag == flags_find(usage, command, flag->name) && starts_with(flag->name, word))
                printf("%s\t", flag->name), print_meaning(flag);
    } else if (!operand) {
        for (command = usage.commands; command->name; command++)
            if (starts_with(command->name, word)) printf("%s\t%s\n", command->name, command->help);
    }
}
