#include "runtime/text/grammar/automaton.h"

#include <stdlib.h>

#include "runtime/text/grammar/interner.h"
#include "runtime/text/grammar/regex.h"

enum { FAR = INT32_MAX, MAX_SUBSET_BYTES = 4 << 20 };

// Code points are cut into columns, within which the pattern tells none apart.
struct Automaton {
    int32_t *cuts; // where each column starts, and where the last one ends
    uint32_t column_count, state_count;
    uint16_t *next; // [state][column]
    uint32_t min_length, max_length;
    uint32_t *distances; // [n][state] for n up to `min_length`: the fewest characters, at least n, that lead to a match
};

// ---- Columns ----

static int compare_cuts(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

static bool cut_columns(Automaton *automaton, const Regex *regex, Budget *budget, Error *error) {
    static const int32_t always[] = {0, FIRST_SURROGATE, LAST_SURROGATE + 1, LAST_CHARACTER + 1};
    const Interval *intervals = (const Interval *)regex->intervals.bytes;
    size_t interval_count = regex->intervals.size / sizeof *intervals, count = sizeof always / sizeof *always;
    int32_t *cuts = automaton->cuts = budget_alloc(budget, count + 2 * interval_count, sizeof *cuts, error);
    if (!cuts || !budget_spend(budget, 100 * interval_count, error)) return false;
    memcpy(cuts, always, sizeof always);
    for (size_t i = 0; i < interval_count; i++) {
        cuts[count++] = intervals[i].low;
        cuts[count++] = intervals[i].high + 1;
    }
    qsort(cuts, count, sizeof *cuts, compare_cuts);
    for (size_t i = 1; i < count; i++)
        if (cuts[i] != cuts[automaton->column_count]) cuts[++automaton->column_count] = cuts[i];
    return true;
}

static uint32_t column_of(const Automaton *automaton, int32_t character) {
    uint32_t low = 0, high = automaton->column_count;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if (automaton->cuts[middle] <= character) low = middle;
        else high = middle;
    }
    return low;
}

// ---- States: each is the set of the regex's nodes that a string can have reached ----

typedef struct Builder {
    Regex regex;
    Interner subsets;
    ByteBuffer next;
    bool accepts[MAX_AUTOMATON_STATES];
    // The set being gathered.
    uint16_t members[MAX_REGEX_NODES];
    uint32_t member_count;
    bool is_member[MAX_REGEX_NODES];
    size_t steps; // not yet spent from the budget
} Builder;

static void include(Builder *builder, uint16_t node) {
    if (!builder->is_member[node]) builder->members[builder->member_count++] = node;
    builder->is_member[node] = true;
}

static int compare_nodes(const void *a, const void *b) {
    return *(const uint16_t *)a - *(const uint16_t *)b;
}

// Follows forks and the `anchor` that holds here, if any, and takes the set out of the builder. It keeps the nodes
// that wait for something, in order; after a match nothing else matters.
static uint32_t close_set(Builder *builder, RegexKind anchor) {
    for (uint32_t i = 0; i < builder->member_count; i++) {
        const RegexNode *node = &builder->regex.nodes[builder->members[i]];
        if (node->kind == REGEX_FORK) include(builder, node->other);
        if (node->kind == REGEX_FORK || node->kind == anchor) include(builder, node->next);
    }
    bool has_matched = builder->is_member[REGEX_MATCH_NODE];
    uint32_t kept = 0;
    for (uint32_t i = 0; i < builder->member_count; i++) {
        uint16_t node = builder->members[i];
        RegexKind kind = builder->regex.nodes[node].kind;
        builder->is_member[node] = false;
        if (has_matched ? kind == REGEX_MATCH : kind == REGEX_CLASS || kind == REGEX_AT_END)
            builder->members[kept++] = node;
    }
    builder->steps += 4 + builder->member_count + 8 * kept;
    builder->member_count = 0;
    qsort(builder->members, kept, sizeof *builder->members, compare_nodes);
    return kept;
}

static int32_t close_state(Builder *builder, RegexKind anchor) {
    return interner_add(&builder->subsets, builder->members, close_set(builder, anchor) * sizeof *builder->members);
}

static int32_t successor(Builder *builder, const uint16_t *nodes, size_t count, int32_t character) {
    // No string holds a surrogate, so those lead to the empty set.
    if (character >= FIRST_SURROGATE && character <= LAST_SURROGATE) return close_state(builder, REGEX_FORK);
    include(builder, builder->regex.start); // a match may start anywhere
    for (size_t i = 0; i < count; i++) {
        const RegexNode *node = &builder->regex.nodes[nodes[i]];
        builder->steps += 1 + node->characters.end - node->characters.first;
        if (node->kind == REGEX_MATCH) include(builder, nodes[i]);
        if (node->kind == REGEX_CLASS && regex_class_has(&builder->regex, node->characters, character))
            include(builder, node->next);
    }
    return close_state(builder, REGEX_FORK);
}

static bool find_states(Automaton *automaton, Builder *builder, Budget *budget, Error *error) {
    include(builder, builder->regex.start);
    close_state(builder, REGEX_AT_START);
    for (int32_t state = 0; state < builder->subsets.count; state++) {
        const uint16_t *nodes = (const uint16_t *)builder->subsets.entries[state].bytes;
        size_t count = builder->subsets.entries[state].size / sizeof *nodes;
        for (size_t i = 0; i < count; i++) include(builder, nodes[i]);
        builder->accepts[state] = close_set(builder, REGEX_AT_END) && builder->members[0] == REGEX_MATCH_NODE;
        for (uint32_t column = 0; column < automaton->column_count; column++) {
            int32_t next = successor(builder, nodes, count, automaton->cuts[column]);
            if (next == INTERNER_FULL)
                return FAIL(error, "its automaton needs more than %d states or %d MiB", MAX_AUTOMATON_STATES,
                            MAX_SUBSET_BYTES >> 20);
            bytes_append(&builder->next, &(uint16_t){next}, sizeof(uint16_t));
            if (!budget_spend(budget, builder->steps, error)) return false;
            builder->steps = 0;
        }
    }
    if (builder->next.failed || !builder->next.bytes) return FAIL(error, "out of memory");
    automaton->state_count = builder->subsets.count;
    automaton->next = budget_alloc(budget, builder->next.size, 1, error);
    if (automaton->next) memcpy(automaton->next, builder->next.bytes, builder->next.size);
    return automaton->next;
}

// ---- Distances ----

static uint32_t distance_through_successors(const Automaton *automaton, uint32_t state, const uint32_t *distances) {
    const uint16_t *next = automaton->next + state * automaton->column_count;
    uint32_t least = FAR;
    for (uint32_t column = 0; column < automaton->column_count; column++)
        if (distances[next[column]] + 1 < least) least = distances[next[column]] + 1;
    return least;
}

static bool measure(Automaton *automaton, const bool *accepts, Budget *budget, Error *error) {
    size_t count = automaton->state_count, steps = count * automaton->column_count;
    uint32_t *row = automaton->distances =
        budget_alloc(budget, (automaton->min_length + 1) * count, sizeof *row, error);
    if (!row) return false;
    for (size_t state = 0; state < count; state++) row[state] = accepts[state] ? 0 : FAR;
    for (bool changed = true; changed;) { // most edges lead to later states, so going backwards takes few rounds
        changed = false;
        if (!budget_spend(budget, steps, error)) return false;
        for (size_t state = count; state--;) {
            uint32_t distance = distance_through_successors(automaton, state, row);
            if (distance < row[state]) row[state] = distance, changed = true;
        }
    }
    if (!budget_spend(budget, steps * automaton->min_length, error)) return false;
    for (uint32_t n = 0; n < automaton->min_length; n++, row += count)
        for (size_t state = 0; state < count; state++)
            row[count + state] = distance_through_successors(automaton, state, row);
    return true;
}

const Automaton *automaton_new(ByteView pattern, bool is_whole, uint32_t min_length, uint32_t max_length,
                               Budget *budget, Error *error) {
    enum { SETUP_STEPS = 5000 }; // clearing the builder
    Automaton *automaton = budget_alloc(budget, 1, sizeof *automaton, error);
    if (!automaton || !budget_spend(budget, SETUP_STEPS, error)) return NULL;
    *automaton = (Automaton){.min_length = min_length, .max_length = max_length};
    Builder *builder = calloc(1, sizeof *builder);
    if (!builder) return error_set(error, "out of memory"), NULL;
    bool built = regex_read(&builder->regex, pattern, is_whole, budget, error) &&
                 cut_columns(automaton, &builder->regex, budget, error) &&
                 interner_init(&builder->subsets, MAX_AUTOMATON_STATES, MAX_SUBSET_BYTES, error) &&
                 find_states(automaton, builder, budget, error) && measure(automaton, builder->accepts, budget, error);
    interner_free(&builder->subsets);
    free(builder->regex.intervals.bytes);
    free(builder->next.bytes);
    free(builder);
    return built ? automaton : NULL;
}

// ---- Matching ----

uint32_t automaton_step(const Automaton *automaton, uint32_t state, int32_t character) {
    return automaton->next[state * automaton->column_count + column_of(automaton, character)];
}

bool automaton_accepts(const Automaton *automaton, uint32_t state) {
    return automaton->distances[state] == 0;
}

bool automaton_can_finish(const Automaton *automaton, uint32_t state, uint32_t length) {
    size_t missing = length < automaton->min_length ? automaton->min_length - length : 0;
    uint32_t distance = automaton->distances[missing * automaton->state_count + state];
    return distance != FAR && length + distance <= automaton->max_length;
}

bool automaton_can_take(const Automaton *automaton, uint32_t state, uint32_t length, Interval interval) {
    const uint16_t *next = automaton->next + state * automaton->column_count;
    for (uint32_t column = column_of(automaton, interval.low); automaton->cuts[column] <= interval.high; column++)
        if (automaton_can_finish(automaton, next[column], length + 1)) return true;
    return false;
}
