#include "runtime/exec/draw.h"

#include <stdlib.h>

#include "runtime/base/bitset.h"

Adjustments *adjustments_new(int vocabulary, Penalties penalties) {
    Adjustments *adjustments =
        calloc(1, sizeof *adjustments + vocabulary * (sizeof(Adjustment) + sizeof(int32_t)) + bitset_bytes(vocabulary));
    if (!adjustments) return NULL;
    int32_t *changed = (int32_t *)(adjustments->entries + vocabulary);
    *adjustments = (Adjustments){penalties, vocabulary, changed, .is_changed = (uint8_t *)(changed + vocabulary)};
    return adjustments;
}

Adjustment *adjustments_at(Adjustments *adjustments, int32_t token) {
    if (!bitset_has(adjustments->is_changed, token)) adjustments->changed[adjustments->changed_count++] = token;
    bitset_put(adjustments->is_changed, token, true);
    return &adjustments->entries[token];
}

int32_t adjustments_take_changed(Adjustments *adjustments) {
    int32_t token = adjustments->changed[--adjustments->changed_count];
    bitset_put(adjustments->is_changed, token, false);
    return token;
}
