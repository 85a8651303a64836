// What an operation is. Each has one definition in compiler/ops/, from which its built-in function, its equality and
// dump, its fusion, its memory and its kernels follow.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "compiler/base/text.h"
#include "runtime/exec/parallel_plan.h"

typedef struct Node Node;

// Inputs

typedef enum InputKind {
    INPUT_ANY,       // generated code loads it from wherever it is
    INPUT_FLOAT,     // a template reads it as a dense buffer of float32
    INPUT_OPERAND,   // or of what matrix units take: 16 bits on a GPU
    INPUT_CONSTANT,  // or as a vector that depends on weights alone
    INPUT_TABLE,     // the same, but a token reads only a few of its values
    INPUT_PAGES,     // keys or values in the KV cache
    INPUT_ENTRIES,   // a latent cache, with an entry for each token
    INPUT_SUMMARIES, // one with an entry for each run of tokens
} InputKind;

typedef struct InputDef {
    const char *name;
    InputKind kind;
    bool is_optional; // a literal stands in for one that is left out
} InputDef;

// clang-format off
#define INPUT(name, kind) {#name, INPUT_##kind, false}
#define OPTIONAL_INPUT(name, kind) {#name, INPUT_##kind, true}
// clang-format on

// What of an input one column of the result depends on.
typedef struct Access {
    enum {
        ACCESS_ELEMENT,  // the same column, or the only one
        ACCESS_PAIR,     // that, and the column that rope turns it into, within a head of `columns`
        ACCESS_HISTORY,  // the same column of this token and earlier ones
        ACCESS_GROUP,    // its own group of `columns`
        ACCESS_PARTS,    // the same column in each part of `columns`
        ACCESS_ROW,      // any column of this token
        ACCESS_SEQUENCE, // any column of this token and earlier ones
    } kind;
    int columns;
    int turned; // ACCESS_PAIR: how many of a head's pairs turn
    int run;    // if not 0, only so many adjacent columns from a multiple of it read adjacent ones
} Access;

// Attributes

typedef struct Floats {
    const float *items;
    int count;
} Floats;

// One term of a Formula: a pointwise operation on earlier terms, a literal, or else a parameter.
typedef struct Term {
    const struct OpDef *op;
    int inputs[2];
    double value; // a literal's, or a parameter's number
} Term;

// A function of a few numbers, whose result is its last term.
typedef struct Formula {
    const Term *items;
    int count;
} Formula;

typedef enum AttributeType {
    ATTRIBUTE_INT,
    ATTRIBUTE_BOOL,
    ATTRIBUTE_FLOAT,
    ATTRIBUTE_DOUBLE,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_FORMULA,
} AttributeType;

// A member of the operation's own struct.
typedef struct AttributeDef {
    const char *name;
    AttributeType type;
    size_t offset;
    int most; // a built-in takes an int from 1 to this; 0 for the greatest width
} AttributeDef;

// clang-format off
#define ATTRIBUTE_UP_TO(Struct, member, limit) \
    {#member, _Generic(((Struct *)0)->member, int: ATTRIBUTE_INT, bool: ATTRIBUTE_BOOL, float: ATTRIBUTE_FLOAT, \
                       double: ATTRIBUTE_DOUBLE, Floats: ATTRIBUTE_FLOATS, Formula: ATTRIBUTE_FORMULA), \
     offsetof(Struct, member), limit}
#define ATTRIBUTE(Struct, member) ATTRIBUTE_UP_TO(Struct, member, 0)
#define ATTRIBUTES_OF(Struct, ...) .attributes = {__VA_ARGS__}, .attribute_bytes = sizeof(Struct)
// clang-format on

// State and cost

// What an operation keeps between steps.
typedef struct StateNeed {
    enum { STATE_PAGED, STATE_SLOT } kind;
    int64_t elements; // in the cache's format for each entry if paged; float32 for each sequence otherwise
    int every;        // if paged: the tokens for each entry
    int window;       // if paged: how many of the latest tokens are read; 0 for all
    int64_t journal;  // if in a slot: more float32 after the elements, which only tentative tokens use
} StateNeed;

// A multiply-add is two flops, and any function one.
typedef struct OpCost {
    int64_t row_flops, table_bytes; // for each token
    int64_t context_flops;          // for each token and each earlier one that it reads
    int64_t summary_flops;          // the same for each summary
    int top_summaries;              // the most of those that it reads; 0 for all
    int top_tokens;                 // and of the earlier tokens, if it chooses among them
} OpCost;

// Sharding

// What one rank has of a value: the columns from `begin` to `end`. With no `end` it is the whole value.
typedef struct Part {
    int begin, end;

    // Of a value with `period` columns for each of a token's choices: those of each choice. They need to be right only
    // where `chooser` has chosen one of these experts.
    int period;
    const Node *chooser;
    int first_expert, experts;
} Part;

// How an operation takes a sum that ranks have yet to add up.
typedef enum Linearity {
    NONLINEAR,
    LINEAR_IN_FIRST,
    LINEAR_IN_EITHER,
    LINEAR_IN_BOTH, // at once
} Linearity;

// Row operations

// What a row operation first measures of each group of its first input. Its code has that as `norm`.
typedef struct Reduction {
    enum { REDUCE_RMS, REDUCE_CENTERED, REDUCE_LARGEST } kind;
    int groups;
    float eps;
} Reduction;

// These are compiler/target/'s.
typedef struct KernelWriter KernelWriter;
typedef struct KernelSpec KernelSpec;
typedef struct Scope Scope;
typedef struct Load Load;

typedef enum TargetKind { TARGET_CPU, TARGET_CUDA, TARGET_KINDS } TargetKind;

enum { MAX_INPUTS = 8, MAX_ATTRIBUTES = 10 };

typedef struct OpDef {
    const char *name;
    const char *signature; // of the built-in, whose parameters are the inputs and attributes; NULL if it has none
    InputDef inputs[MAX_INPUTS];
    AttributeDef attributes[MAX_ATTRIBUTES];
    size_t attribute_bytes;

    // Checks the inputs and sets the node's width. Returns what is wrong, or NULL.
    const char *(*shape)(Arena *arena, Node *node);
    Access (*reads)(const Node *node, int input); // NULL for elements or, if it has a template, the sequence
    const char *needs;                            // what keeps it out of the loop that makes its input
    StateNeed (*state)(const Node *node);         // NULL if it keeps none
    bool runs_in_head;                            // it can read a cache for just the rows that need logits
    OpCost (*cost)(const Node *node);             // NULL if it computes nothing

    // Makes a copy of a node compute only a part, and says which part of each input that takes. False if it cannot;
    // NULL if it never can. The copy still has the whole's width and inputs.
    bool (*shard)(Arena *arena, Node *node, Part part, Part *inputs);
    Linearity linearity;

    // A pointwise operation's value, for folding
    double (*unary)(double x);
    double (*binary)(double a, double b);
    const char *symbol;     // if it is an operator in specs and in C
    const double *identity; // the second input with which it changes nothing, or NULL

    // A leaf or a view is an expression in whichever kernel reads it.
    const char *(*load)(KernelWriter *writer, const Node *node, Load at);

    // A row operation is statements in a loop over columns, the same for both back ends.
    const char *(*compute)(Scope *scope, const Node *node);
    void (*store)(Scope *scope, const Node *node, const char *value); // NULL for a plain buffer
    Reduction (*reduction)(const Node *node);

    // In place of `compute`, statements that work on a whole row in `workspace`, which holds the result and then the
    // first input.
    const char *(*transform)(KernelWriter *writer, const Node *node);
    int (*workspace_floats)(const Node *node);

    // Any other operation has a template for each back end, whose loop gives its results to an epilogue.
    void (*lower[TARGET_KINDS])(KernelWriter *writer, const Node *node, KernelSpec *spec);
    bool separates_spans; // on a GPU it has a kernel for short spans and one for long, and is lowered for each

    // Or else the runtime moves its input between ranks.
    CollectivePlan (*collective)(const Node *node, int rank);
} OpDef;

static inline bool op_is_pointwise(const OpDef *op) {
    return op->unary || op->binary;
}

static inline bool op_has_template(const OpDef *op) {
    return op->lower[TARGET_CPU] != NULL;
}

// A pointwise operation on numbers. `b` is ignored by one that takes a single input.
static inline double op_apply(const OpDef *op, double a, double b) {
    return op->unary ? op->unary(a) : op->binary(a, b);
}

int op_arity(const OpDef *op);

// NOLINTBEGIN(bugprone-macro-parentheses): a declaration
#define EACH_ATTRIBUTE(each, op)                                                                                       \
    for (const AttributeDef *each = (op)->attributes; each < (op)->attributes + MAX_ATTRIBUTES && each->name; each++)
// NOLINTEND(bugprone-macro-parentheses)

bool attributes_equal(const OpDef *op, const void *a, const void *b);
uint64_t attributes_hash(const OpDef *op, const void *attributes);

// Those that are not zero, each after a space.
void attributes_dump(const OpDef *op, const void *attributes, Text *text);
