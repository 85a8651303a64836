// The batches whose steps are in flight, from the oldest. Only that one can be drawing.
#pragma once

#include "runtime/serve/engine/batch.h"

typedef struct BatchRing {
    Batch *batches; // owned
    int capacity, first, count;
    bool is_drawing; // the oldest has been drawn, and not waited for
} BatchRing;

// For `depth` batches that have not been drawn, and one that has.
bool batch_ring_open(BatchRing *ring, int depth, Error *error);
void batch_ring_close(BatchRing *ring);

// At index `count` is the one to fill next, which joins the others when `count` is raised.
static inline Batch *batch_ring_at(const BatchRing *ring, int index) {
    return &ring->batches[(ring->first + index) % ring->capacity];
}

static inline int batch_ring_undrawn(const BatchRing *ring) {
    return ring->count - ring->is_drawing;
}

// Takes the oldest out. It stays as it is until another is filled.
Batch *batch_ring_take(BatchRing *ring);

// Their steps go on without the generation.
void batch_ring_forget(BatchRing *ring, const Generation *generation);
