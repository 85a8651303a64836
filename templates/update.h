// An adapter as kernels read it: one block of memory that starts with an Update for each site. A site is a product, an
// embedding or a vector that adapters may change. Each row of a step points at its adapter, so nothing that is compiled
// or captured depends on which are loaded.
//
// For a product, with t = down * x, packed row n becomes
//
//     gains[n] * ((sources[n] < 0 ? the base's sum : t[sources[n]]) + up[n] . t) + offsets[n]
//
// So `down` holds each module's A, and after those the rows that replace the base's. An embedding has the same form
// with a row for each token, except that its gains go by column. A grouped product is a site for each of its members.
#pragma once

#include "templates/layout.h"
#include "templates/step.h"

enum { RANK_UNIT = 16, STRIP_ROWS = PANEL_PAIRS, MAX_LORA_RANK = 256 };

// The `up` of one side of a panel, which belongs to one module.
typedef struct Strip {
    long long up;     // [ranks][STRIP_ROWS], with the adapter's scale folded in
    int first, ranks; // its range of t, in whole units
} Strip;

// Places count in bytes from the adapter's start, and 0 is for none. `down` and `up` are in the adapter's format.
typedef struct Update {
    long long down;           // [down_rows][the input's width, padded to COLUMN_UNIT]
    long long strips;         // none if the adapter leaves this matrix alone
    long long sources;        // int
    long long gains, offsets; // float
    long long vector;         // float: what replaces a vector
    int down_rows;            // whole units
} Update;

// What a product's kernels need for its site.
typedef struct Adapting {
    const Step *step;
    const int *site;
    float *shrunk; // each row's t
} Adapting;

// The adapter of a row of the body or of the head, or null.
INLINE const char *adapter_of(const Step *step, bool in_head, int row) {
    return token_at(step, in_head, row)->adapter;
}

// Null if the adapter is, or if it leaves the site's matrix alone.
INLINE const Update *update_of(const char *adapter, int site) {
    return adapter && ((const Update *)adapter)[site].strips ? (const Update *)adapter + site : 0;
}

INLINE const Strip *strip_of(const char *adapter, const Update *update, int packed_row) {
    return (const Strip *)(adapter + update->strips) + packed_row / STRIP_ROWS;
}

INLINE const float *adapted_vector(const float *base, const char *adapter, int site) {
    long long place = adapter ? ((const Update *)adapter)[site].vector : 0;
    return place ? (const float *)(adapter + place) : base;
}
