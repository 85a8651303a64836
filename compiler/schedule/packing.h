// Lays out the graph's weights for the image (templates/layout.h), each stored once.
#pragma once

#include "compiler/ir/core.h"
#include "compiler/weights/panel.h"

enum { MATRIX_ALIGNMENT = 256 };

typedef struct Matrix {
    int index;
    MatrixPlan plan;
    LIST(PackedSegment) segments;
    int members; // how often the segments come, each time for another member; 1 if it is not grouped
} Matrix;

typedef struct Constant {
    const void *bytes;
    size_t size;
    uint64_t offset;
} Constant;

// The matrices, and the constants that may be shared, whose hashes fall together.
typedef struct Bucket {
    LIST(const Matrix *) matrices;
    LIST(Constant) constants, vectors; // by their values, and by their addresses
} Bucket;

// Where one rank finds its weights.
typedef struct Packing {
    const Graph *graph;
    LIST(Matrix *) matrices;
    const Matrix **matrix_of; // by the id of a linear or an embedding node
    uint64_t matrix_bytes, device_matrix_bytes;
    DType half_dtype; // for a GPU's matrices and for caches: f16 if every matrix is or narrows to that, else bf16

    // By node id. The first is a constant's, or the scale of a linear node's input. The second is MatmulWeights'
    // `order` or, for an embedding, its inverse.
    uint64_t *constant_offsets, *order_offsets;
    uint64_t *bias_offsets, *first_expert_offsets; // of a grouped linear node
    uint64_t constant_bytes;                       // of all ranks, since each has them all

    NodeList sites;         // what adapters may change: vectors, embeddings, and the first node of a product
    uint64_t *site_offsets; // by node id: where among the constants the index of its first Update lies
    int update_count;       // one for each site, or for each of its members
} Packing;

// What the image holds for all ranks. Only the `offset` of its matrices' plans counts.
typedef struct WeightStore {
    Bucket *buckets;
    int bucket_count;
    LIST(Matrix *) matrices;
    LIST(Constant) constants;
    uint64_t matrix_bytes, constant_bytes;

    Packing *ranks;
    int rank_count;
} WeightStore;

WeightStore *packing_plan(GraphList graphs, bool f32_narrows_to_f16);

typedef void ByteSink(void *context, const void *bytes, size_t size);

void packing_write_constants(const WeightStore *store, ByteSink *sink, void *context);
