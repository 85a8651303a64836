#include <stdlib.h>

#include "runtime/text/grammar/interner.h"
#include "runtime/text/grammar/machine.h"

enum { FAR = INT32_MAX };

// ---- Tables ----

typedef struct Builder {
    Machine *machine;
    Interner keys;              // first the machine's classes of characters, and then its states
    ByteBuffer samples;         // int32_t: a character of each column
    ByteBuffer next, distances; // the automaton's, while they grow
    Budget *budget;
    Error *error;
} Builder;

static int compare_cuts(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

static void *keep_copy(Builder *builder, const ByteBuffer *buffer) {
    if (buffer->failed || !buffer->bytes) return error_set(builder->error, "out of memory"), NULL;
    void *copy = budget_alloc(builder->budget, buffer->size, 1, builder->error);
    return copy ? memcpy(copy, buffer->bytes, buffer->size) : NULL;
}

// Numbers what the machine has just answered, and pays for its work.
static bool number_key(Builder *builder, uint64_t key, int32_t *number) {
    enum { STEPS_PER_KEY = 6 };
    size_t steps = STEPS_PER_KEY + builder->machine->steps;
    builder->machine->steps = 0;
    *number = interner_add(&builder->keys, &key, sizeof key);
    if (*number == INTERNER_FULL || builder->machine->is_full)
        return FAIL(builder->error, "its automaton needs more than %d states, or too much memory",
                    MAX_AUTOMATON_STATES);
    return budget_spend(builder->budget, steps, builder->error);
}

static bool cut_spans(Automaton *automaton, Builder *builder) {
    static const int32_t always[] = {0, FIRST_SURROGATE, LAST_SURROGATE + 1, LAST_CHARACTER + 1};
    ByteBuffer *buffer = &builder->machine->cuts;
    bytes_append(buffer, always, sizeof always);
    if (buffer->failed) return FAIL(builder->error, "out of memory");
    int32_t *cuts = (int32_t *)buffer->bytes;
    size_t count = buffer->size / sizeof *cuts;
    if (!budget_spend(builder->budget, 40 * count, builder->error)) return false;
    qsort(cuts, count, sizeof *cuts, compare_cuts);
    for (size_t i = 1; i < count; i++)
        if (cuts[i] != cuts[automaton->span_count]) cuts[++automaton->span_count] = cuts[i];
    buffer->size = (automaton->span_count + 1) * sizeof *cuts;
    automaton->cuts = keep_copy(builder, buffer);
    return automaton->cuts;
}

static bool find_columns(Automaton *automaton, Builder *builder) {
    automaton->columns = budget_alloc(builder->budget, automaton->span_count, sizeof(int32_t), builder->error);
    if (!automaton->columns) return false;
    for (uint32_t span = 0; span < automaton->span_count; span++) {
        int32_t character = automaton->cuts[span], *column = &automaton->columns[span];
        if (character >= FIRST_SURROGATE && character <= LAST_SURROGATE) *column = NO_COLUMN;
        else if (!number_key(builder, builder->machine->classify(builder->machine, character), column)) return false;
        if (*column != (int32_t)automaton->column_count) continue;
        automaton->column_count++;
        bytes_append(&builder->samples, &character, sizeof character);
    }
    interner_clear(&builder->keys);
    return (builder->samples.bytes && !builder->samples.failed) || FAIL(builder->error, "out of memory");
}

static bool find_states(Automaton *automaton, Builder *builder) {
    Machine *machine = builder->machine;
    const int32_t *samples = (const int32_t *)builder->samples.bytes;
    int32_t next;
    if (!number_key(builder, machine->start, &next)) return false;
    for (int32_t state = 0; state < builder->keys.count; state++) {
        uint64_t key = *(const uint64_t *)builder->keys.entries[state].bytes;
        bytes_append(&builder->distances, &(uint32_t){machine->accepts(machine, key) ? 0 : FAR}, sizeof(uint32_t));
        for (uint32_t column = 0; column < automaton->column_count; column++) {
            if (!number_key(builder, machine->step(machine, key, samples[column]), &next)) return false;
            bytes_append(&builder->next, &(uint16_t){next}, sizeof(uint16_t));
        }
    }
    automaton->state_count = builder->keys.count;
    automaton->next = keep_copy(builder, &builder->next);
    automaton->distances = keep_copy(builder, &builder->distances);
    return automaton->next && automaton->distances;
}

// ---- Distances ----

static uint32_t distance_through_successors(const Automaton *automaton, uint32_t state, const uint32_t *distances) {
    const uint16_t *next = automaton->next + state * automaton->column_count;
    uint32_t least = FAR;
    for (uint32_t column = 0; column < automaton->column_count; column++)
        if (distances[next[column]] + 1 < least) least = distances[next[column]] + 1;
    return least;
}

static bool measure(Automaton *automaton, Budget *budget, Error *error) {
    uint32_t *row = automaton->distances;
    for (bool changed = true; changed;) { // most edges lead to later states, so going backwards takes few rounds
        changed = false;
        if (!budget_spend(budget, (size_t)automaton->state_count * automaton->column_count, error)) return false;
        for (uint32_t state = automaton->state_count; state--;) {
            uint32_t distance = distance_through_successors(automaton, state, row);
            if (distance < row[state]) row[state] = distance, changed = true;
        }
    }
    return true;
}

const Automaton *machine_tabulate(Machine *machine, Budget *budget, Error *error) {
    enum { SETUP_STEPS = 5000 }; // clearing the tables
    Builder builder = {.machine = machine, .budget = budget, .error = error};
    Automaton *automaton = budget_alloc(budget, 1, sizeof *automaton, error);
    if (automaton) automaton->max_length = FAR;
    bool built =
        automaton && budget_spend(budget, SETUP_STEPS, error) &&
        interner_init(&builder.keys, MAX_AUTOMATON_STATES, MAX_AUTOMATON_STATES * sizeof(max_align_t), error) &&
        cut_spans(automaton, &builder) && find_columns(automaton, &builder) && find_states(automaton, &builder) &&
        measure(automaton, budget, error);
    interner_free(&builder.keys);
    free(builder.samples.bytes);
    free(builder.next.bytes);
    free(builder.distances.bytes);
    free(machine->cuts.bytes);
    return built ? automaton : NULL;
}

const Automaton *automaton_with_lengths(const Automaton *automaton, uint32_t min_length, uint32_t max_length,
                                        Budget *budget, Error *error) {
    Automaton *copy = budget_alloc(budget, 1, sizeof *copy, error);
    if (!copy) return NULL;
    *copy = *automaton;
    copy->min_length = min_length;
    copy->max_length = max_length;
    if (min_length <= automaton->min_length) return copy;
    size_t count = automaton->state_count;
    uint32_t *row = copy->distances = budget_alloc(budget, (min_length + (size_t)1) * count, sizeof *row, error);
    if (!row || !budget_spend(budget, count * automaton->column_count * min_length, error)) return NULL;
    memcpy(row, automaton->distances, count * sizeof *row);
    for (uint32_t n = 0; n < min_length; n++, row += count)
        for (size_t state = 0; state < count; state++)
            row[count + state] = distance_through_successors(automaton, state, row);
    return copy;
}

const void *automaton_identity(const Automaton *automaton) {
    return automaton->next;
}

// ---- Matching ----

static uint32_t span_of(const Automaton *automaton, int32_t character) {
    uint32_t low = 0, high = automaton->span_count;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if (automaton->cuts[middle] <= character) low = middle;
        else high = middle;
    }
    return low;
}

int32_t automaton_column(const Automaton *automaton, int32_t character) {
    return automaton->columns[span_of(automaton, character)];
}

uint32_t automaton_step(const Automaton *automaton, uint32_t state, int32_t character) {
    return automaton->next[state * automaton->column_count + automaton_column(automaton, character)];
}

bool automaton_accepts(const Automaton *automaton, uint32_t state) {
    return automaton->distances[state] == 0;
}

bool automaton_can_finish(const Automaton *automaton, uint32_t state, uint32_t length) {
    size_t missing = length < automaton->min_length ? automaton->min_length - length : 0;
    uint32_t distance = automaton->distances[missing * automaton->state_count + state];
    return distance != FAR && length + distance <= automaton->max_length;
}

int32_t automaton_first_taken(const Automaton *automaton, uint32_t state, uint32_t length, Interval interval) {
    const uint16_t *next = automaton->next + state * automaton->column_count;
    for (uint32_t span = span_of(automaton, interval.low); automaton->cuts[span] <= interval.high; span++) {
        int32_t column = automaton->columns[span];
        if (column != NO_COLUMN && automaton_can_finish(automaton, next[column], length + 1))
            return automaton->cuts[span] > interval.low ? automaton->cuts[span] : interval.low;
    }
    return NO_CHARACTER;
}
