#include "runtime/serve/engine/batch_ring.h"

#include <stdlib.h>

bool batch_ring_open(BatchRing *ring, int depth, Error *error) {
    *ring = (BatchRing){calloc(depth + 1, sizeof(Batch)), .capacity = depth + 1};
    return ring->batches || FAIL(error, "out of memory");
}

void batch_ring_close(BatchRing *ring) {
    free(ring->batches);
}

Batch *batch_ring_take(BatchRing *ring) {
    Batch *oldest = batch_ring_at(ring, 0);
    ring->first = (ring->first + 1) % ring->capacity;
    ring->count--;
    ring->is_drawing = false;
    return oldest;
}

void batch_ring_forget(BatchRing *ring, const Generation *generation) {
    for (int index = 0; index < ring->count; index++) {
        Batch *batch = batch_ring_at(ring, index);
        for (int i = 0; i < batch->count; i++)
            if (batch->fed[i] == generation) batch->fed[i] = NULL;
    }
}
