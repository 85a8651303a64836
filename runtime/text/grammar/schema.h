// What the stages of compiling a schema share.
//
// There is one operation: to narrow a shape to those of its values that a subschema accepts, or to those that it
// refuses. That gives a list of shapes. "allOf" narrows by each branch in turn, "anyOf" joins the lists of its
// branches, and a branch of "oneOf" is narrowed by refusing the others. Narrowing may lose values, but never keeps a
// wrong one. If it loses none it gives back the same shape, which is how branches are known to be apart.
//
// What is inside a container is not narrowed at once. It becomes a Node, which notes the subschemas that apply and is
// resolved when the grammar is found to need it. Nodes with the same notes are one, so recursion ends.
//
//     schema.c, references.c  subschemas, where they lie, and what "$ref" points to
//     nodes.c, members.c      nodes, lists of shapes, and the properties of an object
//     keywords.c              narrows by a whole subschema, through the functions of *_keywords.c
//     finish.c, unique.c      gather the shapes that the root needs, and find which of them can be finished
#pragma once

#include "runtime/text/grammar/shape.h"

enum { MAX_SCHEMA_VALUES = 200000, MAX_SCHEMA_TEXT_BYTES = 4 << 20, MAX_SCHEMA_NESTING = 128 };
enum { KIND_COUNT = KIND_OBJECT + 1 };

#define TOO_MANY_ALTERNATIVES "a value has more than %d alternatives"

// The way from a subschema to one inside it: a keyword, and below that perhaps a name or else an index.
typedef struct Place {
    const char *keyword, *name;
    int index; // or -1
} Place;

// One subschema. Its JSON and its place are borrowed, for as long as compiling takes.
typedef struct Schema {
    const json_t *json;
    const struct Schema *parent; // with none, the place's keyword is a whole pointer
    Place place;
    bool is_derived;
    uint64_t keywords;     // those that it has, as keywords_find gives them
    struct Schema *target; // of its "$ref", once that has been followed
    const Shape *in_hand;  // the shape that a reference to it is narrowing
    Union *narrowed;       // by Kind, if it is referred to: what it makes of the whole of that kind, once known
} Schema;

// The values of `base` that `schema` accepts, or refuses.
typedef struct Node {
    Union any_of; // first, so that each Union in a shape is a Node
    struct Node *base;
    Schema *schema;
    bool is_negated;
    enum { NODE_UNRESOLVED, NODE_RESOLVING, NODE_RESOLVED } progress;
    bool is_needed;
    struct Node *next; // among those needed
} Node;

static inline Node *node_of(const Union *any_of) {
    return (Node *)any_of;
}

// Undeclared keys of an object, and the value that they take. No key is in two regions.
typedef struct KeyRegion {
    Node *keys, *value;
} KeyRegion;

typedef struct Reader {
    Grammar *grammar;
    Schema *root;
    Node *anything, *nothing, *strings;
    json_t *memos, *patterns; // objects that serve as hash tables
    json_t *derived;          // an array that owns the subschemas that are not in the document
    bool ref_stands_alone;    // as before draft 2019-09, which ignores the keywords beside "$ref"
    int depth;                // of the narrowings in progress
    int proof_depth;          // of those among them that only ask whether a value is refused
    Error *error;
} Reader;

// ---- schema.c ----

// From the grammar's budget.
void *schema_take(Reader *reader, size_t count, size_t size);
bool schema_spend(Reader *reader, size_t steps);

// Results are remembered by what they were made from.
typedef struct Memo {
    enum { MEMO_SCHEMA, MEMO_DERIVED, MEMO_NODE, MEMO_WORDS, MEMO_WORD_AUTOMATON, MEMO_INTERSECTION } kind;
    uint32_t variant;
    const void *from[2];
} Memo;

void *schema_recall(Reader *reader, Memo memo);
void *schema_remember(Reader *reader, Memo memo, const void *result); // returns it; NULL on failure, or for NULL

// The subschema `json`, which lies at `place` in `parent`.
Schema *schema_at(Reader *reader, const Schema *parent, Place place, const json_t *json);
Schema *schema_under(Reader *reader, const Schema *parent, const char *keyword); // true if it is absent

// A subschema that says what a part of `parent` means, as json_pack makes it. It is made once for each `source` and
// `format`.
Schema *schema_derive(Reader *reader, const Schema *parent, Place place, const void *source, const char *format, ...);

// Puts the JSON pointer of `keyword` in `schema`, or with NULL that of the schema, before the error, unless that has
// one already. Returns false.
bool schema_locate(Reader *reader, const Schema *schema, const char *keyword);

#define REFUSE(reader, schema, keyword, ...)                                                                           \
    (error_set((reader)->error, __VA_ARGS__), schema_locate((reader), (schema), (keyword)), false)

// NULL unless it is a string without NUL.
static inline const char *name_of(const json_t *json) {
    const char *name = json_string_value(json);
    return name && strlen(name) == json_string_length(json) ? name : NULL;
}

static inline ByteView bytes_of_name(const char *name) {
    return (ByteView){(const uint8_t *)name, strlen(name)};
}

static inline ByteView bytes_of_string(const json_t *json) {
    return (ByteView){(const uint8_t *)json_string_value(json), json_string_length(json)};
}

// ---- references.c ----

Schema *references_follow(Reader *reader, Schema *schema);

// ---- nodes.c ----

// Starts zeroed; the owner frees `items`.
typedef struct Shapes {
    Shape **items;
    uint32_t count;
} Shapes;

bool shapes_has(const Shapes *shapes, const Shape *shape);
bool shapes_add(Reader *reader, Shapes *shapes, Shape *shape); // unless it is there
bool shapes_add_copy(Reader *reader, Shapes *shapes, const Shape *draft);

// Moves all of `from` to `to` if `is_ok`, frees it in any case, and returns whether all is still well.
bool shapes_move(Reader *reader, bool is_ok, Shapes *from, Shapes *to);

bool nodes_start(Reader *reader);
Node *node_of_shapes(Reader *reader, Shape **shapes, uint32_t count); // which are the budget's

// NULL if `base` or `schema` is, which passes on a failure to make those.
Node *node_narrow(Reader *reader, Node *base, Schema *schema, bool is_negated);
bool node_resolve(Reader *reader, Node *node);

// These are false unless that is easy to show: that `schema` refuses all values of `node`; and that it has none that
// `other` lacks.
bool node_is_refused(Reader *reader, Node *node, Schema *schema);
bool node_is_within(Reader *reader, const Node *node, const Node *other);

// ---- keywords.c ----

bool keywords_find(Reader *reader, Schema *schema);

// Adds to `out` the values of `shape` that `schema` accepts, or refuses. False if `schema` is NULL.
bool narrow(Reader *reader, Shape *shape, Schema *schema, bool is_negated, Shapes *out);
bool narrow_each(Reader *reader, Shapes *shapes, Schema *schema, bool is_negated); // in place

// ---- unique.c ----

// Narrows the items of an array that must not repeat them to those that can be kept apart.
bool unique_prepare(Reader *reader, Shape *array);

// ---- finish.c ----

bool finish_grammar(Reader *reader);
