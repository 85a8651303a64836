// How a graph is divided among the ranks of a group. sharding.c decides that, and shard.c builds the ranks' graphs.
//
// A product whose input comes from other products through an activation is *contracted*: each rank multiplies some of
// its columns, and an all-reduce adds the results. The ranks then need only those parts of the input, and each
// operation says what a part of its result needs in turn, back to some rows of the earlier products. All else is
// repeated.
#pragma once

#include "compiler/ir/core.h"

// One way in which the ranks have a node in parts. Two ranks' parts are equal or disjoint.
typedef struct Division {
    Part *parts;  // by rank
    Node **nodes; // by rank: the node as its operation has sharded it; NULL if the parts are slices of the whole
    struct Division *inputs[MAX_INPUTS]; // NULL for one that is needed whole
    bool is_possible, is_used;

    // Of a norm whose groups span ranks. If its factor can wait until after the product that it feeds, the sum of
    // squares shares that product's all-reduce.
    bool spans_ranks, is_deferred;
} Division;

typedef struct NodeSharding {
    bool is_whole; // every rank needs all of it
    LIST(Division *) divisions;
    Division *input;           // of a contracted product or of the logits, the parts of its input; otherwise NULL
    const Node *deferred_norm; // of the former, or NULL
    const Node *reader;        // the last
    int reads;
} NodeSharding;

// By node id.
NodeSharding *sharding_plan(const Graph *graph, Parallelism parallelism);

// Whether an earlier rank has the same part, so that this one must not count in a sum.
bool division_repeats(const Division *division, int rank);
