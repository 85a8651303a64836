// Command lines, for the compiler and for the executables that it makes.
#pragma once

#include <stdint.h>

#include "runtime/base/error.h"

enum { EXIT_USAGE = 2 }; // the status for a wrong command line

// Strings of the command line, in order. `items` has room for all of them.
typedef struct Words {
    const char **items;
    int count;
} Words;

typedef struct Command {
    unsigned bit;
    const char *name;
    const char *usage; // the name, and what must follow it
    const char *help;
} Command;

// One of `on`, `text`, `texts`, `integer`, `seed` and `real` receives the value.
typedef struct Flag {
    uint64_t commands;        // the bits of those that take it
    const char *name, *alias; // "--output", "-o"
    const char *placeholder;  // for the value, in the help
    const char *help;
    bool shows_default;  // the help ends with what `text`, `integer` or `real` holds
    const char *choices; // usual values, between spaces, for a shell to offer
    bool *on;
    const char **text;
    Words *texts; // repeatable
    int *integer;
    unsigned long long *seed;
    float *real;
    double least, most; // for `integer` and `real`
} Flag;

// All that a program takes. Each list ends at an entry without a name.
typedef struct Usage {
    const Command *commands;
    const Flag *flags;
} Usage;

// These return NULL if there is none. A flag is found by its name or its alias, in a word that may go on with "=".
const Command *flags_find_command(Usage usage, const char *name);
const Flag *flags_find(Usage usage, const Command *command, const char *word);

// Reads "--name value" and "--name=value" into the flags of `command`, or of any command if that is NULL. Everything
// else, and all that follows "--", goes into `others`.
bool flags_parse(Usage usage, const Command *command, int count, char *const *words, Words *others, Error *error);

// The first word that is neither a flag nor a flag's value, and comes before "--"; or NULL. Sets no flag.
const char *flags_first_operand(Usage usage, int count, char *const *words);

// The rest is in flags_help.c, and writes to standard output.

void flags_print_help(Usage usage, const Command *command);

// What the last of `words` may become, a line for each: the word, a tab, and what it means. `implied` is the command
// of a line that names none, and may be NULL. The scripts in packaging/ call this through COMPLETION_FLAG.
#define COMPLETION_FLAG "--complete"
void flags_print_completions(Usage usage, const Command *implied, int count, char *const *words);
