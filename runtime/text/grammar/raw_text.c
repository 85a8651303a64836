#include "runtime/text/grammar/raw_text.h"

#include <stdlib.h>

#include "runtime/text/grammar/shape.h"

static Grammar *text_grammar_new(Error *error) {
    Grammar *grammar = calloc(1, sizeof *grammar);
    if (!grammar) return error_set(error, "out of memory"), NULL;
    grammar->text = budget_alloc(&grammar->budget, 1, sizeof *grammar->text, error);
    if (!grammar->text) return grammar_free(grammar), NULL;
    *grammar->text = (Shape){.kind = KIND_STRING, .max_length = UNBOUNDED};
    grammar->shape_count = 1;
    return grammar;
}

static bool read_regex(Grammar *grammar, ByteView pattern, Error *error) {
    const Automaton *automaton = automaton_from_pattern(pattern, true, &grammar->budget, error);
    grammar->text->pattern = automaton;
    return automaton && (automaton_first_taken(automaton, 0, 0, (Interval){0, LAST_CHARACTER}) != NO_CHARACTER ||
                         FAIL(error, "it matches no text of one character or more"));
}

static bool read_choices(Grammar *grammar, const json_t *choices, Error *error) {
    if (!json_is_array(choices)) return FAIL(error, "expected an array of strings");
    WordSet *words = &grammar->text->words;
    words->items = budget_alloc(&grammar->budget, json_array_size(choices), sizeof *words->items, error);
    if (!words->items) return false;
    bool has_text = false;
    for (size_t i = 0; i < json_array_size(choices); i++) {
        const json_t *choice = json_array_get(choices, i);
        if (!json_is_string(choice)) return FAIL(error, "expected an array of strings");
        ByteView text = {(const uint8_t *)json_string_value(choice), json_string_length(choice)};
        if (!words_add(words, text, &grammar->budget, error)) return false;
        has_text |= text.size > 0;
    }
    words_sort(words);
    return has_text || FAIL(error, "expected a choice of one character or more");
}

Grammar *grammar_from_regex(ByteView pattern, Error *error) {
    Grammar *grammar = text_grammar_new(error);
    if (grammar && read_regex(grammar, pattern, error)) return grammar;
    grammar_free(grammar);
    return NULL;
}

Grammar *grammar_from_choices(const json_t *choices, Error *error) {
    Grammar *grammar = text_grammar_new(error);
    if (grammar && read_choices(grammar, choices, error)) return grammar;
    grammar_free(grammar);
    return NULL;
}
