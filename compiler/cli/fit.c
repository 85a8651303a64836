#include "compiler/cli/fit.h"

#include "compiler/inspect/footprint.h"

// Planning takes longer with each rank, so a division is planned only if halving at every doubling would be enough.
Fit fit_find(const Compilation *compilation, uint64_t capacity) {
    const ModelSource *given = &compilation->source;
    Parallelism parallelism = given->parallelism;
    uint64_t bytes = footprint_total(given, footprint_largest(given, true));
    while (parallelism_double(&parallelism, given->facts.layers)) {
        if ((bytes /= 2) > capacity) continue;
        Arena arena = {0};
        ModelSource trial = compilation_try_parallelism(&arena, compilation, parallelism);
        bytes = footprint_total(&trial, footprint_largest(&trial, true));
        arena_free(&arena);
        if (bytes <= capacity) return (Fit){parallelism, bytes};
    }
    return (Fit){0};
}
