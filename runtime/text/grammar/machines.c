// Automata for a list of words, and for what two others have in common.
#include "runtime/text/grammar/machine.h"

static const uint64_t DEAD = UINT64_MAX;

// ---- Words: a state is the first word that has the text so far, and the length of that ----

typedef struct WordMachine {
    Machine machine;
    const WordSet *words;
} WordMachine;

static uint64_t step_words(Machine *machine, uint64_t state, int32_t character) {
    if (state == DEAD) return DEAD;
    const WordSet *words = ((WordMachine *)machine)->words;
    uint32_t first = state >> 32, length = (uint32_t)state;
    for (uint32_t i = first; i < words->count; i++, machine->steps += 1 + length / 4) {
        const Word *word = &words->items[i];
        if (word->length < length ||
            memcmp(word->characters, words->items[first].characters, length * sizeof(int32_t)) != 0)
            break;
        if (word->characters[length] == character) return (uint64_t)i << 32 | (length + 1);
    }
    return DEAD;
}

static bool words_accept(Machine *machine, uint64_t state) {
    return state != DEAD && ((WordMachine *)machine)->words->items[state >> 32].length == (uint32_t)state;
}

static uint64_t classify_apart(Machine *machine, int32_t character) {
    (void)machine;
    return character;
}

const Automaton *automaton_from_words(const WordSet *words, Budget *budget, Error *error) {
    WordMachine self = {{.step = step_words, .accepts = words_accept, .classify = classify_apart}, words};
    for (const Word *word = words->items; word < words->items + words->count; word++)
        for (uint32_t i = 0; i < word->length; i++) {
            machine_cut(&self.machine, word->characters[i]);
            machine_cut(&self.machine, word->characters[i] + 1);
        }
    return machine_tabulate(&self.machine, budget, error);
}

// ---- Intersections: a state is one of each ----

typedef struct PairMachine {
    Machine machine;
    const Automaton *a, *b;
    bool is_negated;
} PairMachine;

static bool is_dead(const Automaton *automaton, uint32_t state) {
    return automaton->distances[state] == INT32_MAX;
}

static uint64_t step_pair(Machine *machine, uint64_t state, int32_t character) {
    if (state == DEAD) return DEAD;
    const PairMachine *self = (PairMachine *)machine;
    uint32_t a = self->a ? automaton_step(self->a, state >> 32, character) : 0;
    uint32_t b = automaton_step(self->b, (uint32_t)state, character);
    machine->steps += 4;
    return (self->a && is_dead(self->a, a)) || (!self->is_negated && is_dead(self->b, b)) ? DEAD
                                                                                          : (uint64_t)a << 32 | b;
}

static bool pair_accepts(Machine *machine, uint64_t state) {
    const PairMachine *self = (PairMachine *)machine;
    return state != DEAD && (!self->a || automaton_accepts(self->a, state >> 32)) &&
           automaton_accepts(self->b, (uint32_t)state) != self->is_negated;
}

static uint64_t classify_pair(Machine *machine, int32_t character) {
    const PairMachine *self = (PairMachine *)machine;
    return (uint64_t)(self->a ? automaton_column(self->a, character) : 0) << 32 | automaton_column(self->b, character);
}

const Automaton *automaton_intersect(const Automaton *a, const Automaton *b, bool is_negated, Budget *budget,
                                     Error *error) {
    if (!a && !is_negated) return b;
    PairMachine self = {{.step = step_pair, .accepts = pair_accepts, .classify = classify_pair}, a, b, is_negated};
    if (a) bytes_append(&self.machine.cuts, a->cuts, a->span_count * sizeof *a->cuts);
    bytes_append(&self.machine.cuts, b->cuts, b->span_count * sizeof *b->cuts);
    return machine_tabulate(&self.machine, budget, error);
}
