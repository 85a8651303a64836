// The model as calibration sees it: a graph in which every product's input is stored, and the matrices to quantize.
#pragma once

#include "compiler/ir/core.h"

typedef struct AutoMatrix AutoMatrix;
typedef LIST(AutoMatrix *) AutoMatrices;

// Matrices that read the same inputs, and so share a Hessian.
typedef struct Site {
    int index;
    AutoMatrices matrices;
    NodeList uses; // a linear node for each input; several if layers share the matrices
    int kind;      // the same for a site's counterparts in other layers
} Site;

// The bits of some matrices of a site, which must have one format to stay in one matmul.
typedef struct Allocation {
    int index;
    Site *site;
    int64_t bytes[LADDER_STEPS];
    int64_t parameters, padded_parameters;
    double sensitivity; // the KL divergence for errors as large as its weights, were it to stay quadratic
    int step;           // of the ladder
} Allocation;

// A stored weight that is `is_auto`. One that is not grouped has one member.
struct AutoMatrix {
    int index;
    const Weight *weight;
    uint64_t hash;
    NodeList nodes;
    int members, member_rows;
    bool makes_values; // for attention's cache
    Allocation *allocation;
    const struct CodeSource **codes; // for each member, once it is calibrated
};

typedef struct Subject {
    Arena *arena;
    Graph *graph;
    AutoMatrices matrices;
    AutoMatrix **matrix_of; // by node id; NULL for other nodes
    LIST(Site *) sites;
    LIST(Allocation *) allocations;
    int kinds;
} Subject;

Subject subject_of(Graph *written);

// Copies of the subject's graph, with the same ids. The first has the checkpoint's floats. The second has quick codes
// in place of all large matrices, close enough to the floats to write the text and to give the Hessians.
Graph *subject_float_graph(const Subject *subject);
Graph *subject_draft_graph(const Subject *subject);
Graph *subject_quantized_graph(const Subject *subject);

// Gives a graph's `is_auto` weights their allocations' formats, and their codes if they have them.
void subject_apply(const Subject *subject, Graph *graph);

// A member's stored rows from `first`, with any adapter merged, as [count][columns].
void auto_matrix_read(const AutoMatrix *matrix, int member, int first, int count, float *to);
