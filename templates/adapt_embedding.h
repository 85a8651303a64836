// Columns of a token's embedding under an adapter (templates/update.h), for both back ends. Their fused headers include
// this after they have defined `vec`, load_adapter and splat_adapter.
#pragma once

#include "templates/update.h"

INLINE vec adapt_embedding(vec value, const char *adapter, int site, int columns, int token, int column, int n) {
    const Update *update = update_of(adapter, site);
    if (!update) return value;
    const char *down = adapter + update->down;
    int source = update->sources ? ((const int *)(adapter + update->sources))[token] : -1;
    if (source >= 0) value = load_adapter(down, (long long)source * columns + column, n);
    const Strip *strip = strip_of(adapter, update, token);
    for (int rank = 0; rank < strip->ranks; rank++)
        value = multiply_add(splat_adapter(adapter + strip->up, rank * STRIP_ROWS + token % STRIP_ROWS),
                             load_adapter(down, (long long)(strip->first + rank) * columns + column, n), value);
    return update->gains ? value * load((const float *)(adapter + update->gains) + column, n) : value;
}
