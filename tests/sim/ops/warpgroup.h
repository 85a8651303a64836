// The wgmma instructions that a warp has begun and not yet waited for.
#pragma once

#include "tests/sim/kernel.h"

enum { MAX_PRODUCT_COLUMNS = 256, GROUP_WARPS = 4 };

// This warp's 16 rows of a 64 x N x 16 product.
typedef struct PendingProduct {
    Type type;
    bool adds, a_in_registers;
    u64 a_descriptor, b_descriptor;
    u32 a[4][LANES];
    u32 group;                                    // how many had been committed before it
    u32 sum_count, sums[MAX_PRODUCT_COLUMNS / 2]; // offsets in the register file
} PendingProduct;

typedef struct Products {
    ARRAY(PendingProduct) pending;
    u32 begun, groups;
    bool fenced; // since the last wait
} Products;

void warpgroup_begin_warp(Warp *warp);
void warpgroup_end_warp(const Warp *warp); // when its block has ended
