// The functions that narrow a shape by one keyword, or by a few that only have a meaning together.
#pragma once

#include "runtime/text/grammar/schema.h"

// One call of such a function. The shape is of a kind that the keyword applies to.
typedef struct Narrowing {
    Reader *reader;
    Shape *shape;
    Schema *schema;
    const char *keyword;
    const json_t *value; // the keyword's
    bool is_negated;     // the values that break the keyword are wanted
    Shapes *out;
} Narrowing;

typedef bool Keyword(const Narrowing *n);

Keyword narrow_reference, narrow_all_of, narrow_any_of, narrow_one_of, narrow_not, narrow_if, narrow_dependencies;
Keyword narrow_type, narrow_listed, narrow_bound, narrow_multiples, narrow_length, narrow_pattern, narrow_format;
Keyword narrow_items, narrow_unique_items;
Keyword narrow_properties, narrow_property_names;

#define REFUSE_VALUE(n, ...) REFUSE((n)->reader, (n)->schema, (n)->keyword, __VA_ARGS__)

static inline const json_t *sibling(const Narrowing *n, const char *keyword) {
    return json_object_get(n->schema->json, keyword);
}

static inline bool keep_shape(const Narrowing *n) {
    return shapes_add(n->reader, n->out, n->shape);
}

// For a keyword that all values of the shape obey, or none.
static inline bool keep_if(const Narrowing *n, bool obeys) {
    return obeys == n->is_negated || keep_shape(n);
}

// ---- string_keywords.c ----

// Adds the draft with these limits on length as well, unless no value is left.
bool add_with_lengths(const Narrowing *n, Shape draft, uint32_t min_length, uint32_t max_length);
bool narrow_by_words(const Narrowing *n, const WordSet *words);

// ---- number_keywords.c ----

bool narrow_to_integers(const Narrowing *n);
bool narrow_by_number(const Narrowing *n, const json_t *listed);
