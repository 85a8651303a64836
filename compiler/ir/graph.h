// The model as a dataflow graph. Every value is a matrix with one row for each token of a step.
#pragma once

#include "compiler/base/text.h"
#include "compiler/ir/op.h"
#include "compiler/weights/weight.h"
#include "runtime/exec/plan.h"

enum { MAX_WIDTH = 1 << 21 }; // so that an index into a step's rows fits an int

typedef enum ValueType {
    TYPE_FLOAT,   // float32
    TYPE_OPERAND, // what matrix units read: 16 bits on a GPU, float32 on the CPU
    TYPE_CACHED,  // keys and values in their pages: 16 bits, FP8, or float32 if precise
} ValueType;

typedef LIST(Node *) NodeList;

struct Node {
    const OpDef *op;
    int id; // its index in the graph, as of the last graph_prune
    int width;
    ValueType type;
    Stage stage;
    NodeList inputs;
    void *attributes;     // the operation's own struct
    const Weight *weight; // of a linear node or an embedding

    const char *name; // what the spec called it, or NULL
    Location location;
    int layer;  // its index in the schedule, or -1
    int origin; // the id of the node in graph_snapshot's copy that it comes from
    int chain;  // the most operations that lead to it since one that starts a loop

    struct Matmul *matmul; // of a linear node, once products are formed
    Node *replacement;     // during graph_rewrite
};

// A range of a loop's work with one epilogue.
typedef struct Segment {
    Pairing pairing;
    Node *parts[2];
    int width;
    int head_dim, turned; // PAIRING_ROTARY
} Segment;

typedef LIST(Segment) SegmentList;

// Linear nodes of one input that are computed together, from one packed matrix.
typedef struct Matmul {
    Node *input;
    SegmentList segments; // of one member, if it is grouped
} Matmul;

typedef struct Graph {
    Arena *arena;
    NodeList nodes;               // inputs before their users
    int rank;                     // that runs it
    Node *output;                 // NULL on all ranks but the first
    Node *hidden;                 // in a library, a second output: what the head reads; otherwise NULL
    StringList layers;            // the name of each one's type
    int first_layer, layer_count; // those that its rank runs
} Graph;

typedef LIST(Graph *) GraphList;

// Appends a copy of `node` and its attributes, after its operation's shape rule has set its width.
Node *graph_add(Graph *graph, Node node);

// Appends an operation that a pass puts in the place of `original`.
Node *graph_derive(Graph *graph, const Node *original, const OpDef *op, int width, void *attributes, NodeList inputs);

#define INPUTS(...) ((NodeList){(Node *[]){__VA_ARGS__}, sizeof((Node *[]){__VA_ARGS__}) / sizeof(Node *), 0})

// Shows `rewrite` each node in order, its inputs already replaced, and takes what it returns in the node's place. It
// may add nodes; their ids lie above the old ones.
typedef Node *Rewrite(Graph *graph, Node *node, void *context);
void graph_rewrite(Graph *graph, Rewrite *rewrite, void *context);

// Prunes the graph, and returns a copy that passes leave alone.
Graph *graph_snapshot(Graph *graph);

// Drops what neither the outputs nor other ranks need, and numbers the rest.
void graph_prune(Graph *graph);

// Aborts, naming `pass`, if the graph breaks an invariant.
void graph_verify(Graph *graph, const char *pass);

void graph_dump(const Graph *graph, Text *text);
void node_dump(const Node *node, Text *text);

// The layers, in the layer language: "mamba * 9, attention, mamba * 8".
const char *graph_schedule(const Graph *graph);

static inline Node *node_input(const Node *node, int index) {
    return node->inputs.items[index];
}

// Whether its readers compute it, so that it is in no loop.
static inline bool node_is_expression(const Node *node) {
    return node->op->load != NULL;
}

// The node whose memory a view reads.
static inline Node *node_viewed(Node *node) {
    while (node_is_expression(node) && node->inputs.count) node = node_input(node, 0);
    return node;
}

// Of a node whose operation keeps some.
static inline StateNeed node_state(const Node *node) {
    return node->op->state(node);
}

Access node_access(const Node *node, int input);

// Whether it can be computed in the loop that makes its inputs, which has each column only in passing.
bool node_follows_columns(const Node *node);

// The pairs of packed rows that a segment takes, padded to whole panels.
int segment_pairs(const Segment *segment);
int matmul_pairs(const Matmul *matmul);

// The most values that an adapter makes of a row of the product's input (templates/update.h); 0 if none can change it.
int matmul_shrunk_width(const Matmul *matmul);
