// The operations that passes and the schedule know by name. They see every other one only through its definition.
#pragma once

#include "compiler/ir/graph.h"

#define ATTRIBUTES(Struct, node) ((Struct *)(node)->attributes)

// Leaves

typedef struct Literal {
    double value;
} Literal;

typedef struct Vector {
    Floats values; // [width], or [taps][width] for a convolution's filter
    int module;    // of op_vector, whose values the token's adapter may replace
    int first;     // of that, the column of the undivided vector at which it starts
} Vector;

extern const OpDef op_literal, op_constant, op_vector, op_position;

// Views

typedef struct Columns {
    int offset;
} Columns;

extern const OpDef op_slice;  // the columns from `offset`
extern const OpDef op_pad;    // the input's columns at `offset`, among zeros
extern const OpDef op_select; // the rows that need logits

extern const OpDef op_cast;   // the input as a dense buffer of the node's type
extern const OpDef op_output; // the logits, or the hidden state

// Collectives

typedef struct Peer {
    int distance; // from this rank to its peer
} Peer;

extern const OpDef op_all_reduce, op_send, op_receive;

// Weights

typedef struct Embedding {
    bool by_position;
    bool replaceable; // a caller may give another row
} Embedding;

// x times the transposed rows of the node's weight. If that has members, the result has a part for each of them or,
// with a second input, for each that this chooses.
typedef struct Linear {
    int offset;       // the first row
    int input_stride; // between the parts of x, if each member reads its own; otherwise 0
    Floats biases;    // [members][width], or none
} Linear;

extern const OpDef op_embedding, op_linear;

static inline bool node_is_known(const Node *node) {
    return node->op == &op_literal || node->op == &op_constant;
}

// The width of an optional input; 0 if it is left out.
static inline int node_optional_width(const Node *node, int index) {
    return node_input(node, index)->op == &op_literal ? 0 : node_input(node, index)->width;
}

// The first of its weight's rows that a node takes.
static inline int node_first_row(const Node *node) {
    return node->op == &op_linear ? ATTRIBUTES(Linear, node)->offset : 0;
}

// The members of a grouped linear node; 0 for any other node.
static inline int node_members(const Node *node) {
    return node->weight ? node->weight->members.count : 0;
}

static inline Floats node_member_biases(const Node *node) {
    return node->op == &op_linear ? ATTRIBUTES(Linear, node)->biases : (Floats){0};
}

// What chooses among a linear node's members, or NULL.
static inline Node *node_chooser(const Node *linear) {
    return linear->inputs.count > 1 ? node_input(linear, 1) : NULL;
}

// How many members each token meets; 1 for a node that has none.
static inline int node_choices(const Node *node) {
    int members = node_members(node);
    return !members ? 1 : node_chooser(node) ? node_chooser(node)->width : members;
}
