// Reads the regular part of ECMAScript's patterns into a nondeterministic automaton over code points.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/text/grammar/budget.h"
#include "runtime/text/grammar/character.h"

enum { MAX_REGEX_NODES = 16384, MAX_REGEX_INTERVALS = 500000, MAX_REGEX_NESTING = 32 };
enum { REGEX_MATCH_NODE = 0 };

typedef enum RegexKind {
    REGEX_MATCH,
    REGEX_CLASS,
    REGEX_FORK,
    REGEX_AT_START,
    REGEX_AT_END,
    REGEX_AHEAD,
    REGEX_NOT_AHEAD
} RegexKind;

typedef struct RegexClass {
    uint32_t first, end; // in the regex's intervals; these are sorted and apart
    bool is_negated;
} RegexClass;

typedef struct RegexNode {
    RegexKind kind;
    uint16_t next, other; // the other is a fork's second way, or a lookahead's body, which ends in the match
    RegexClass characters;
} RegexNode;

// Starts zeroed; needs regex_free, also after a failure.
typedef struct Regex {
    RegexNode nodes[MAX_REGEX_NODES];
    uint16_t count, start;
    ByteBuffer intervals; // Interval
    ByteBuffer classes;   // RegexClass: each in the pattern, once however often it is repeated
} Regex;

// `pattern` is valid UTF-8. With `is_whole` it is anchored at both ends.
bool regex_read(Regex *regex, ByteView pattern, bool is_whole, Budget *budget, Error *error);
void regex_free(Regex *regex);
bool regex_class_has(const Regex *regex, RegexClass characters, int32_t character);
