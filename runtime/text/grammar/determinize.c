// An automaton for a pattern, by the subset construction.
//
// A thread is a node that the text can have reached, and the condition that lookaheads have put on the text to come.
// A condition lists sets of threads, each following a lookahead's body, and says of each whether it must match.
#include <stdlib.h>

#include "runtime/text/grammar/interner.h"
#include "runtime/text/grammar/machine.h"
#include "runtime/text/grammar/regex.h"

enum { MAX_LISTS = 1 << 16, MAX_LIST_BYTES = 8 << 20, MAX_STACK = 4 * MAX_REGEX_NODES };

// Sets and conditions are sorted lists of numbers, known by their ids. The first two lists are these.
enum { EMPTY, MATCHED, VIOLATED = -1 };

typedef uint32_t Thread; // the condition << 16 | the node
typedef uint32_t Clause; // the set << 1 | whether it must fail

enum { AT_START = 1, AT_END = 2 }; // the anchors that hold

typedef struct Determinizer {
    Machine machine;
    Regex regex;
    Interner lists;
    uint32_t stack[MAX_STACK], top; // the lists being gathered; that of a lookahead lies above the one that needs it
    struct Visit {
        uint32_t closure;
        Thread thread;
    } visits[MAX_REGEX_NODES]; // the last to each fork
    uint32_t closure_count;
} Determinizer;

typedef struct List {
    const uint32_t *first, *end;
} List;

static List list_at(const Determinizer *self, int32_t id) {
    ByteView entry = self->lists.entries[id];
    return (List){(const uint32_t *)entry.bytes, (const uint32_t *)(entry.bytes + entry.size)};
}

static void push(Determinizer *self, uint32_t item) {
    if (self->top < MAX_STACK) self->stack[self->top++] = item;
    else self->machine.is_full = true;
}

static int compare_items(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

// Takes what lies above `base` off the stack.
static int32_t pop_list(Determinizer *self, uint32_t base) {
    uint32_t *items = self->stack + base, count = self->top - base, kept = 0;
    self->top = base;
    self->machine.steps += 4 + 6 * count;
    if (count > 1) qsort(items, count, sizeof *items, compare_items);
    for (uint32_t i = 0; i < count; i++)
        if (!kept || items[i] != items[kept - 1]) items[kept++] = items[i];
    int32_t id = interner_add(&self->lists, items, kept * sizeof *items);
    if (id != INTERNER_FULL) return id;
    self->machine.is_full = true;
    return EMPTY;
}

// False if the clause is violated. One that is decided is not kept.
static bool push_clause(Determinizer *self, int32_t set, bool must_fail) {
    if (set > MATCHED) push(self, set << 1 | must_fail);
    return set != (must_fail ? MATCHED : EMPTY);
}

// Lookaheads in loops can make one step of the machine very long, and only whole steps are paid for.
static bool is_spent(Determinizer *self) {
    return self->machine.is_full |= self->machine.steps > MAX_COMPILE_STEPS;
}

// ---- Moves that take no character ----

static int32_t close_set(Determinizer *self, uint32_t base, unsigned anchors);

static int32_t add_lookahead(Determinizer *self, int32_t condition, const RegexNode *node, unsigned anchors) {
    uint32_t base = self->top;
    push(self, node->other);
    if (!push_clause(self, close_set(self, base, anchors), node->kind == REGEX_NOT_AHEAD)) return VIOLATED;
    for (List clauses = list_at(self, condition); clauses.first < clauses.end;) push(self, *clauses.first++);
    return pop_list(self, base);
}

// Whether the thread at `index` has not been followed yet. Every loop has a fork, so only those are asked.
static bool is_first_visit(Determinizer *self, uint32_t closure, uint32_t base, uint32_t index) {
    Thread thread = self->stack[index];
    struct Visit *visit = &self->visits[(uint16_t)thread], last = *visit;
    *visit = (struct Visit){closure, thread};
    if (last.closure != closure || last.thread == thread) return last.closure != closure;
    self->machine.steps += index - base;
    while (self->stack[base] != thread) base++;
    return base == index;
}

// Makes a set of the threads above `base`. It keeps those that wait for something; after a match nothing else matters.
static int32_t close_set(Determinizer *self, uint32_t base, unsigned anchors) {
    uint32_t closure = ++self->closure_count, kept = base;
    for (uint32_t i = base; i < self->top && !is_spent(self); i++, self->machine.steps += 2) {
        const RegexNode *node = &self->regex.nodes[(uint16_t)self->stack[i]];
        int32_t condition = (int32_t)(self->stack[i] >> 16);
        switch (node->kind) {
        case REGEX_FORK:
            if (!is_first_visit(self, closure, base, i)) continue;
            push(self, (Thread)condition << 16 | node->other);
            break;
        case REGEX_AHEAD:
        case REGEX_NOT_AHEAD:
            condition = add_lookahead(self, condition, node, anchors);
            if (condition == VIOLATED) continue;
            break;
        case REGEX_AT_START:
        case REGEX_AT_END:
            if (anchors & (node->kind == REGEX_AT_START ? AT_START : AT_END)) break;
            continue;
        default: continue;
        }
        push(self, (Thread)condition << 16 | node->next);
    }
    for (uint32_t i = base; i < self->top; i++) {
        if (self->stack[i] == REGEX_MATCH_NODE) return self->top = base, MATCHED;
        RegexKind kind = self->regex.nodes[(uint16_t)self->stack[i]].kind;
        if (kind == REGEX_MATCH || kind == REGEX_CLASS || kind == REGEX_AT_END) self->stack[kept++] = self->stack[i];
    }
    self->top = kept;
    return pop_list(self, base);
}

static bool set_accepts(Determinizer *self, int32_t set, unsigned anchors) {
    uint32_t base = self->top;
    for (List threads = list_at(self, set); threads.first < threads.end;) push(self, *threads.first++);
    for (List threads = list_at(self, close_set(self, base, anchors)); threads.first < threads.end; threads.first++) {
        bool holds = (uint16_t)*threads.first == REGEX_MATCH_NODE && !is_spent(self);
        for (List clauses = list_at(self, *threads.first >> 16); holds && clauses.first < clauses.end; clauses.first++)
            holds = set_accepts(self, *clauses.first >> 1, anchors) != (*clauses.first & 1);
        if (holds) return true;
    }
    return false;
}

// ---- Moves that take one ----

static void push_successors(Determinizer *self, int32_t set, int32_t character);

static int32_t step_condition(Determinizer *self, int32_t condition, int32_t character) {
    uint32_t base = self->top;
    for (List clauses = list_at(self, condition); clauses.first < clauses.end; clauses.first++) {
        uint32_t inner = self->top;
        push_successors(self, *clauses.first >> 1, character);
        if (!push_clause(self, close_set(self, inner, 0), *clauses.first & 1)) return self->top = base, VIOLATED;
    }
    return pop_list(self, base);
}

static void push_successors(Determinizer *self, int32_t set, int32_t character) {
    int32_t before = EMPTY, after = EMPTY; // threads are sorted by condition, so each is stepped once
    for (List threads = list_at(self, set); threads.first < threads.end && !is_spent(self); threads.first++) {
        const RegexNode *node = &self->regex.nodes[(uint16_t)*threads.first];
        self->machine.steps += 2;
        if (node->kind == REGEX_AT_END) continue;
        if (node->kind == REGEX_CLASS && !regex_class_has(&self->regex, node->characters, character)) continue;
        if ((int32_t)(*threads.first >> 16) != before) {
            before = (int32_t)(*threads.first >> 16);
            after = step_condition(self, before, character);
        }
        if (after != VIOLATED)
            push(self, (Thread)after << 16 | (node->kind == REGEX_CLASS ? node->next : REGEX_MATCH_NODE));
    }
}

// ---- The machine: a state is a set << 1 | AT_START ----

static uint64_t step(Machine *machine, uint64_t state, int32_t character) {
    Determinizer *self = (Determinizer *)machine;
    push(self, self->regex.start); // a match may start anywhere
    push_successors(self, (int32_t)(state >> 1), character);
    return (uint64_t)close_set(self, 0, 0) << 1;
}

static bool accepts(Machine *machine, uint64_t state) {
    return set_accepts((Determinizer *)machine, (int32_t)(state >> 1), AT_END | (state & AT_START));
}

// By the classes that hold it.
static uint64_t classify(Machine *machine, int32_t character) {
    Determinizer *self = (Determinizer *)machine;
    const RegexClass *classes = (const RegexClass *)self->regex.classes.bytes;
    for (uint32_t i = 0; i < self->regex.classes.size / sizeof *classes; i++, machine->steps += 2)
        if (regex_class_has(&self->regex, classes[i], character)) push(self, i);
    return pop_list(self, 0);
}

static const Automaton *determinize(Determinizer *self, Budget *budget, Error *error) {
    self->machine = (Machine){.step = step, .accepts = accepts, .classify = classify};
    const Interval *intervals = (const Interval *)self->regex.intervals.bytes;
    for (size_t i = 0; i < self->regex.intervals.size / sizeof *intervals; i++) {
        machine_cut(&self->machine, intervals[i].low);
        machine_cut(&self->machine, intervals[i].high + 1);
    }
    pop_list(self, 0); // EMPTY
    push(self, REGEX_MATCH_NODE);
    pop_list(self, 0); // MATCHED
    push(self, self->regex.start);
    self->machine.start = (uint64_t)close_set(self, 0, AT_START) << 1 | AT_START;
    return machine_tabulate(&self->machine, budget, error);
}

const Automaton *automaton_from_pattern(ByteView pattern, bool is_whole, Budget *budget, Error *error) {
    enum { SETUP_STEPS = 10000 }; // clearing the determinizer
    if (!budget_spend(budget, SETUP_STEPS, error)) return NULL;
    Determinizer *self = calloc(1, sizeof *self);
    if (!self) return error_set(error, "out of memory"), NULL;
    bool is_ready = regex_read(&self->regex, pattern, is_whole, budget, error) &&
                    interner_init(&self->lists, MAX_LISTS, MAX_LIST_BYTES, error);
    const Automaton *automaton = is_ready ? determinize(self, budget, error) : NULL;
    interner_free(&self->lists);
    regex_free(&self->regex);
    free(self);
    return automaton;
}
