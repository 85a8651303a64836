#include "runtime/text/grammar/regex.h"

#include <ctype.h>
#include <stdlib.h>

#include "runtime/base/utf8.h"
#include "runtime/text/grammar/unicode.h"

enum { END = -1, NO_LIMIT = -1, SEVERAL = -2 };

// Sorted, and ended by an interval that is beyond all characters.
enum { BEYOND = LAST_CHARACTER + 1 };
static const Interval digits[] = {{'0', '9'}, {BEYOND, 0}};
static const Interval word_characters[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}, {BEYOND, 0}};
static const Interval line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}, {BEYOND, 0}};
static const Interval spaces[] = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680},
                                  {0x2000, 0x200a}, {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f},
                                  {0x3000, 0x3000}, {0xfeff, 0xfeff}, {BEYOND, 0}};

// Lists run backwards, since nodes are made from the end of the pattern: each needs the one that follows it.
typedef struct Branch {
    struct Term *last;
    struct Branch *previous;
} Branch;

typedef struct Term {
    RegexKind kind; // REGEX_FORK for a plain group
    RegexClass characters;
    Branch *branches; // of a group or a lookahead
    int min, max;
    struct Term *previous;
} Term;

typedef struct Parser {
    Regex *regex;
    ByteView rest;
    Budget *budget;
    Error *error;
} Parser;

static int peek(const Parser *parser, size_t offset) {
    return offset < parser->rest.size ? parser->rest.bytes[offset] : END;
}

static int32_t take(Parser *parser) {
    if (!parser->rest.size) return END;
    ByteView character = utf8_character_at(parser->rest, 0);
    parser->rest = bytes_between(parser->rest, character.size, parser->rest.size);
    return utf8_code_point(character);
}

static bool skip(Parser *parser, int byte) {
    return peek(parser, 0) == byte && take(parser) != END;
}

// ---- Characters ----

static uint32_t interval_count(const Regex *regex) {
    return regex->intervals.size / sizeof(Interval);
}

static void add_interval(Parser *parser, int32_t low, int32_t high) {
    bytes_append(&parser->regex->intervals, &(Interval){low, high}, sizeof(Interval));
}

// \S is two bytes and eleven intervals, so the size of the schema is no useful bound on them.
static bool check_intervals(const Parser *parser) {
    return interval_count(parser->regex) <= MAX_REGEX_INTERVALS ||
           FAIL(parser->error, "it has more than %d ranges of characters", MAX_REGEX_INTERVALS);
}

static void add_set(Parser *parser, const Interval *set, bool is_negated) {
    int32_t gap = 0;
    for (; set->low != BEYOND; gap = set++->high + 1)
        add_interval(parser, is_negated ? gap : set->low, is_negated ? set->low - 1 : set->high);
    if (is_negated) add_interval(parser, gap, LAST_CHARACTER);
}

static bool read_hex(Parser *parser, int count, int32_t *character) {
    for (*character = 0; count--; take(parser)) {
        int digit = character_hex_value(peek(parser, 0));
        if (digit < 0) return FAIL(parser->error, "an escape lacks a hexadecimal digit");
        *character = *character << 4 | digit;
    }
    return *character < FIRST_SURROGATE || *character > LAST_SURROGATE ||
           FAIL(parser->error, "an escaped surrogate is not supported");
}

static bool read_property(Parser *parser, bool is_negated) {
    const uint8_t *end = skip(parser, '{') ? memchr(parser->rest.bytes, '}', parser->rest.size) : NULL;
    if (!end) return FAIL(parser->error, "expected a name in braces after \\p");
    ByteView name = bytes_between(parser->rest, 0, end - parser->rest.bytes);
    parser->rest = bytes_between(parser->rest, name.size + 1, parser->rest.size);
    return unicode_add_property(name, is_negated, &parser->regex->intervals, parser->budget, parser->error);
}

// Gives one character, or adds a set such as \d and gives SEVERAL.
static bool read_character(Parser *parser, int32_t *character) {
    static const char letters[] = "fnrtv", controls[] = "\f\n\r\t\v";
    bool is_escaped = skip(parser, '\\');
    int32_t c = *character = take(parser);
    if (c == END) return FAIL(parser->error, "it ends inside an escape or a class");
    if (!is_escaped || c >= 0x80 || !isalnum(c)) return true;
    if (c == 'p' || c == 'P') return *character = SEVERAL, read_property(parser, c == 'P');
    if (c == 'x' || c == 'u') return read_hex(parser, c == 'x' ? 2 : 4, character);
    const char *letter = strchr(letters, c);
    int lower = c | 0x20;
    const Interval *set = lower == 'd' ? digits : lower == 'w' ? word_characters : lower == 's' ? spaces : NULL;
    if (!letter && !set) return FAIL(parser->error, "\\%c is not supported", c);
    if (set) add_set(parser, set, c != lower);
    *character = letter ? controls[letter - letters] : SEVERAL;
    return true;
}

static bool read_class(Parser *parser) {
    // Dialects disagree on both: an empty class or a bracket, and a bracket or a class within the class.
    if (peek(parser, 0) == ']') return FAIL(parser->error, "a class that starts with ']' is not supported");
    while (!skip(parser, ']')) {
        if (peek(parser, 0) == '[' && peek(parser, 1) == ':') return FAIL(parser->error, "[:name:] is not supported");
        int32_t low, high;
        if (!check_intervals(parser) || !read_character(parser, &low)) return false;
        if (low == SEVERAL) continue;
        high = low;
        if (peek(parser, 1) != ']' && skip(parser, '-') && !read_character(parser, &high)) return false;
        if (high < low) return FAIL(parser->error, "a range in a class is out of order");
        add_interval(parser, low, high);
    }
    return true;
}

static int compare_intervals(const void *a, const void *b) {
    return ((const Interval *)a)->low - ((const Interval *)b)->low;
}

// The class has all from its first on.
static void merge_intervals(Regex *regex, RegexClass *characters) {
    Interval *intervals = (Interval *)regex->intervals.bytes;
    uint32_t count = interval_count(regex), last = characters->first;
    qsort(intervals + last, count - last, sizeof *intervals, compare_intervals);
    for (uint32_t i = last + 1; i < count; i++) {
        if (intervals[i].low > intervals[last].high + 1) intervals[++last] = intervals[i];
        else if (intervals[i].high > intervals[last].high) intervals[last].high = intervals[i].high;
    }
    characters->end = last + 1;
    regex->intervals.size = characters->end * sizeof *intervals;
}

static bool read_characters(Parser *parser, RegexClass *characters) {
    characters->first = interval_count(parser->regex);
    if (skip(parser, '.')) {
        add_set(parser, line_ends, true);
    } else if (skip(parser, '[')) {
        characters->is_negated = skip(parser, '^');
        if (!read_class(parser)) return false;
    } else {
        int32_t character;
        if (!read_character(parser, &character)) return false;
        if (character != SEVERAL) add_interval(parser, character, character);
    }
    if (!check_intervals(parser)) return false;
    if (parser->regex->intervals.failed) return FAIL(parser->error, "out of memory");
    merge_intervals(parser->regex, characters);
    bytes_append(&parser->regex->classes, characters, sizeof *characters);
    return true;
}

bool regex_class_has(const Regex *regex, RegexClass characters, int32_t character) {
    const Interval *intervals = (const Interval *)regex->intervals.bytes;
    while (characters.first < characters.end) {
        uint32_t middle = (characters.first + characters.end) / 2;
        if (character < intervals[middle].low) characters.end = middle;
        else if (character > intervals[middle].high) characters.first = middle + 1;
        else return !characters.is_negated;
    }
    return characters.is_negated;
}

// ---- Terms ----

static bool read_branches(Parser *parser, Branch **branches, int nesting);

static bool read_group(Parser *parser, Term *term, int nesting) {
    if (nesting == MAX_REGEX_NESTING) return FAIL(parser->error, "groups nest more than %d deep", MAX_REGEX_NESTING);
    bool is_marked = skip(parser, '?');
    term->kind = is_marked && skip(parser, '=')   ? REGEX_AHEAD
                 : is_marked && skip(parser, '!') ? REGEX_NOT_AHEAD
                                                  : REGEX_FORK;
    if (is_marked && term->kind == REGEX_FORK && !skip(parser, ':')) {
        skip(parser, 'P');
        if (!skip(parser, '<') || peek(parser, 0) == '=' || peek(parser, 0) == '!')
            return FAIL(parser->error, "lookbehind and flags are not supported");
        while (isalnum(peek(parser, 0)) || peek(parser, 0) == '_') take(parser);
        if (!skip(parser, '>')) return FAIL(parser->error, "a group's name lacks its '>'");
    }
    return read_branches(parser, &term->branches, nesting + 1) &&
           (skip(parser, ')') || FAIL(parser->error, "a group lacks its ')'"));
}

// A count stops growing once it is too large to compile.
static int read_count(Parser *parser) {
    int count = isdigit(peek(parser, 0)) ? 0 : NO_LIMIT;
    while (isdigit(peek(parser, 0))) {
        int digit = take(parser) - '0';
        if (count <= MAX_REGEX_NODES) count = 10 * count + digit;
    }
    return count;
}

static bool at_quantifier(const Parser *parser) {
    int c = peek(parser, 0);
    return c == '*' || c == '+' || c == '?' || (c == '{' && (isdigit(peek(parser, 1)) || peek(parser, 1) == ','));
}

static bool read_quantifier(Parser *parser, Term *term) {
    term->min = term->max = 1;
    if (!at_quantifier(parser)) return true;
    int32_t c = take(parser);
    term->min = c == '{' ? read_count(parser) : c == '+';
    if (c != '{') term->max = c == '?' ? 1 : NO_LIMIT;
    else term->max = skip(parser, ',') ? read_count(parser) : term->min;
    if (c == '{' && (!skip(parser, '}') || term->min == NO_LIMIT || (term->max != NO_LIMIT && term->max < term->min)))
        return FAIL(parser->error, "expected {n}, {n,} or {n,m} with n at most m");
    skip(parser, '?'); // a lazy quantifier matches the same strings
    return true;
}

static bool read_atom(Parser *parser, Term *term, int nesting) {
    if (at_quantifier(parser)) return FAIL(parser->error, "'%c' has nothing to repeat", peek(parser, 0));
    if (skip(parser, '(')) return read_group(parser, term, nesting);
    term->kind = skip(parser, '^') ? REGEX_AT_START : skip(parser, '$') ? REGEX_AT_END : REGEX_CLASS;
    return term->kind != REGEX_CLASS || read_characters(parser, &term->characters);
}

static bool read_branches(Parser *parser, Branch **branches, int nesting) {
    do {
        Branch *branch = budget_alloc(parser->budget, 1, sizeof *branch, parser->error);
        if (!branch) return false;
        branch->previous = *branches;
        *branches = branch;
        while (peek(parser, 0) != END && peek(parser, 0) != '|' && peek(parser, 0) != ')') {
            Term *term = budget_alloc(parser->budget, 1, sizeof *term, parser->error);
            if (!term || !read_atom(parser, term, nesting) || !read_quantifier(parser, term)) return false;
            term->previous = branch->last;
            branch->last = term;
        }
    } while (skip(parser, '|'));
    return true;
}

// ---- Nodes ----
// Each function puts nodes before `*start`, and moves it to the first of them.

static bool emit_node(Parser *parser, RegexNode node, uint16_t *start) {
    Regex *regex = parser->regex;
    if (regex->count == MAX_REGEX_NODES)
        return FAIL(parser->error, "it has more than %d parts once its repeats are written out", MAX_REGEX_NODES);
    node.next = *start;
    *start = regex->count++;
    regex->nodes[*start] = node;
    return true;
}

static bool emit_fork(Parser *parser, uint16_t other, uint16_t *start) {
    return emit_node(parser, (RegexNode){.kind = REGEX_FORK, .other = other}, start);
}

static bool emit_branches(Parser *parser, const Branch *branches, uint16_t *start);

static bool emit_once(Parser *parser, const Term *term, uint16_t *start) {
    if (term->kind == REGEX_FORK) return emit_branches(parser, term->branches, start);
    uint16_t body = REGEX_MATCH_NODE;
    return emit_branches(parser, term->branches, &body) &&
           emit_node(parser, (RegexNode){.kind = term->kind, .other = body, .characters = term->characters}, start);
}

static bool emit_term(Parser *parser, const Term *term, uint16_t *start) {
    uint16_t after = *start;
    if (!budget_spend(parser->budget, 1 + term->min, parser->error)) return false; // empty groups make no nodes
    if (term->max == NO_LIMIT) {
        if (!emit_fork(parser, after, start)) return false;
        uint16_t body = *start;
        if (!emit_once(parser, term, &body)) return false;
        parser->regex->nodes[*start].next = body;
    }
    for (int i = term->min; i < term->max; i++)
        if (!emit_once(parser, term, start) || !emit_fork(parser, after, start)) return false;
    for (int i = 0; i < term->min; i++)
        if (!emit_once(parser, term, start)) return false;
    return true;
}

static bool emit_branches(Parser *parser, const Branch *branches, uint16_t *start) {
    uint16_t after = *start;
    for (const Branch *branch = branches; branch; branch = branch->previous) {
        uint16_t others = *start;
        *start = after;
        for (const Term *term = branch->last; term; term = term->previous)
            if (!emit_term(parser, term, start)) return false;
        if (branch != branches && !emit_fork(parser, others, start)) return false;
    }
    return true;
}

bool regex_read(Regex *regex, ByteView pattern, bool is_whole, Budget *budget, Error *error) {
    Parser parser = {regex, pattern, budget, error};
    Branch *branches = NULL;
    if (!read_branches(&parser, &branches, 0)) return false;
    if (parser.rest.size) return FAIL(error, "a ')' closes no group");
    if (regex->classes.failed) return FAIL(error, "out of memory");
    return emit_node(&parser, (RegexNode){.kind = REGEX_MATCH}, &regex->start) &&
           (!is_whole || emit_node(&parser, (RegexNode){.kind = REGEX_AT_END}, &regex->start)) &&
           emit_branches(&parser, branches, &regex->start) &&
           (!is_whole || emit_node(&parser, (RegexNode){.kind = REGEX_AT_START}, &regex->start));
}

void regex_free(Regex *regex) {
    free(regex->intervals.bytes);
    free(regex->classes.bytes);
}
