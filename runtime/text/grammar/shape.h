// A compiled schema. Wherever a value goes there is a union of shapes, and each shape is of one JSON type.
//
//     schema.c, keywords.c   read each subschema into shapes, or into branches that refer to other subschemas
//     resolve.c, overlap.c   turn branches into unions, and find what can be finished within the limit on nesting
//     state.c, recognizer.c  follow a text through the shapes, a byte at a time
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
    bool is_tag;          // a discriminator: always written, though the schema may not require it
    uint32_t next_needed; // the first property from this one on that must be written, or the count of all
} Member;

struct Shape {
    Kind kind;
    uint32_t id;
    uint32_t nesting;                // of the flattest value that has this shape: 0 for a scalar
    uint32_t min_length, max_length; // in characters or items
    NumberRange range;
    const char *spelling;     // of a number that "enum" or "const" lists; else NULL
    const Automaton *pattern; // or NULL
    WordSet words;            // an object's keys, indexed as its members; or if there are any, a string's only values
    Member *members;
    uint32_t member_count;
    const Union *rest; // for all other properties or items
    Shape *next;       // in the grammar
};

struct Grammar {
    Budget budget; // owns all the rest
    const Union *root;
    Shape *text; // instead of a root: the string that the answer is, without quotes or escapes
    Shape *shapes;
    uint32_t shape_count;
};

static inline const Union *shape_item(const Shape *array, uint32_t index) {
    return index < array->member_count ? array->members[index].value : array->rest;
}

static inline uint32_t shape_next_needed(const Shape *object, uint32_t index) {
    return index < object->member_count ? object->members[index].next_needed : object->member_count;
}
