// A compiled schema. Wherever a value goes there is a union of shapes, and each shape is of one JSON type.
//
//     schema.h               says how a schema becomes shapes
//     state.c, recognizer.c  follow a text through the shapes, a byte at a time, with keys.c for objects
//     grammar.c              tries the tokens of token_trie.c on the recognizer
#pragma once

#include "runtime/text/grammar/automaton.h"
#include "runtime/text/grammar/grammar.h"
#include "runtime/text/grammar/number.h"
#include "runtime/text/grammar/words.h"

enum { MAX_ANSWER_NESTING = 64, MAX_PARSES = 1024 };
enum { UNBOUNDED = INT32_MAX };            // as a length
enum { ENDLESS = MAX_ANSWER_NESTING + 1 }; // as a nesting: no value has the shape

typedef enum Kind { KIND_NULL, KIND_TRUE, KIND_FALSE, KIND_NUMBER, KIND_STRING, KIND_ARRAY, KIND_OBJECT } Kind;

typedef struct Shape Shape;

typedef struct Union {
    Shape **shapes; // distinct, and at most MAX_PARSES
    uint32_t count;
    uint32_t nesting; // the least of theirs
} Union;

// A declared property, or one of an array's first items.
typedef struct Member {
    const Union *value;
    bool is_required;
    uint32_t required_count; // of the properties from this one on
    Word key;

    // Only while compiling.
    bool is_described; // "properties" has it, which gives it its place
    const char *name;
} Member;

// Undeclared keys that have a shape, and the value that they take.
typedef struct Name {
    const Shape *key;
    const Union *value;
    uint32_t least_count; // it has at least this many keys that no other Name counts
} Name;

struct Shape {
    NumberRange range;
    Kind kind;
    uint32_t min_length, max_length; // in characters, items or properties
    bool is_distinct;                // no item may repeat; or no key, until there are `min_length`
    const char *spelling;            // of a number that "enum" or "const" lists; else NULL
    const Automaton *pattern;        // or NULL
    WordSet words; // an object's keys, indexed as its members; or if there are any, a string's only values
    Member *members;
    uint32_t member_count;
    const Union *rest; // for all other items; or for all other keys, if there are no `names`
    Name *names;
    uint32_t name_count;
    uint32_t identity_count; // of an item that must not repeat: how many of its first members tell it from the others

    // Set once the shape is known to be part of the grammar.
    uint32_t id;      // from 1
    uint32_t nesting; // of the flattest value that has this shape: 0 for a scalar
    Shape *next;

    // Only while compiling.
    const json_t *listed; // the number that is spelled
    uint32_t region_count;
    const struct KeyRegion *regions;
    const struct Schema *origin; // the subschema that asks for distinct items, or for a least number of properties
};

struct Grammar {
    Budget budget; // owns all the rest
    const Union *root;
    Shape *text; // instead of a root: the string that the answer is, without quotes or escapes
    Shape *shapes;
    uint32_t shape_count; // one more than the last id
};

static inline const Union *shape_item(const Shape *array, uint32_t index) {
    return index < array->member_count ? array->members[index].value : array->rest;
}

// Whether the members from `index` on, and the undeclared keys but for `other_count` that are used, are as many as
// `wanted`. Only those count whose values can nest within `room`.
bool shape_has_keys(const Shape *object, uint32_t index, uint32_t other_count, uint32_t wanted, uint32_t room,
                    size_t *steps);
