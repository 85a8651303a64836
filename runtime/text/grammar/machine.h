// How an automaton is laid out, and made from any deterministic machine by visiting the states that it can reach.
#pragma once

#include "runtime/text/grammar/automaton.h"

enum { NO_COLUMN = -1 };

// Code points are cut into spans, and spans that no state tells apart share a column.
struct Automaton {
    int32_t *cuts;    // where each span starts, and where the last one ends
    int32_t *columns; // by span; NO_COLUMN for the surrogates, which no string holds
    uint32_t span_count, column_count, state_count;
    uint16_t *next; // [state][column]
    uint32_t min_length, max_length;
    uint32_t *distances; // [n][state] for n up to `min_length`: the fewest characters, at least n, that lead to a match
};

// The start of a larger struct, which the functions cast to. A state is any number.
typedef struct Machine Machine;
struct Machine {
    uint64_t start;
    uint64_t (*step)(Machine *machine, uint64_t state, int32_t character);
    bool (*accepts)(Machine *machine, uint64_t state);
    uint64_t (*classify)(Machine *machine, int32_t character); // equal only for characters that act alike
    ByteBuffer cuts; // int32_t, in any order: the characters that may act otherwise than the one before
    size_t steps;    // not yet spent from the budget
    bool is_full;    // it ran out of room, so its answers mean nothing
};

static inline void machine_cut(Machine *machine, int32_t character) {
    bytes_append(&machine->cuts, &character, sizeof character);
}

// Frees the cuts.
const Automaton *machine_tabulate(Machine *machine, Budget *budget, Error *error);

int32_t automaton_column(const Automaton *automaton, int32_t character);
