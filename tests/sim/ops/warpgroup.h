// The wgmma instructions that a warp has begun and not yet waited for.
#pragma once

#include "tests/sim/memory/order.h"

enum { MAX_PRODUCT_COLUMNS = 256, GROUP_WARPS = 4 };

// Groups of products count from 1.
typedef struct PendingProduct {
    u32 group;
    Stamp time; // just after it read its operands
} PendingProduct;

// The last groups that had a register's value as their sums, and the register itself as their sums or their A.
typedef struct SlotUse {
    u32 maker, holder;
} SlotUse;

typedef struct Products {
    ARRAY(PendingProduct) pending;
    ARRAY(SlotUse) slots; // for each 128 bytes of the register file
    u32 begun;            // products
    u32 groups, ended;    // committed, and waited for
    bool fenced;          // since the last wait
    u32 registers;        // as setmaxnreg left them; 0 before
} Products;

// Before any op runs while a product is pending.
void warpgroup_check_operands(Warp *warp, const Op *op);

void warpgroup_begin_warp(Warp *warp);
void warpgroup_end_warp(const Warp *warp); // when its block has ended
