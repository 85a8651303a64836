// Reads the base model's weights back from the image. DoRA needs their lengths, and an adapter's copy of a weight is
// dropped where it equals them.
#pragma once

#include "runtime/exec/lora/change.h"
#include "runtime/exec/model.h"

typedef struct BaseMatrix {
    const uint8_t *panels; // NULL if the weights are synthetic
    Layout layout;
    const int32_t *order; // as SitePlan's
    bool is_embedding;
    int width;
} BaseMatrix;

// The site is one of `plan`, which may be any rank's.
BaseMatrix base_matrix_of(const Model *model, const ModelPlan *plan, const SitePlan *site, int member);

// Must succeed before a site's rows are read, since loading has checked only rank 0's weights.
bool base_check(const Model *model, const ModelPlan *plan, const SitePlan *site, Error *error);

// `values` gets the row's `width` columns, and must have room for twice the layout's.
void base_read_row(const BaseMatrix *base, int packed_row, float *values);

// The same after a change to the site's columns, but before DoRA's gain. `row` is the packed one as its module stores
// it.
void base_read_updated_row(const BaseMatrix *base, int packed_row, const Change *change, int row, float *values);

// A part lies within so many packed rows, from twice its first pair.
static inline int part_packed_rows(const PartPlan *part) {
    return 2 * paired_pairs(part->pairing, part->width);
}

// Which row of a member's change one of those is; -1 for padding, and for the other side's.
int part_stored_row(const PartPlan *part, const Change *change, int member, int packed_row);
