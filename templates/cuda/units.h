// The shared memory that 64 columns of a panel take. Both C and CUDA C++.
#pragma once

#include "templates/layout.h"

// One for both chunks, or one for each.
CONSTEXPR int unit_headers(Layout layout) {
    return header_columns(layout) % COLUMN_UNIT ? 2 : 1;
}

// All that a unit may bring beside its codes.
CONSTEXPR int unit_header_bytes(Layout layout) {
    return unit_headers(layout) * header_bytes(layout) + superblock_header_bytes(layout);
}

CONSTEXPR int weight_unit_bytes(Layout layout) {
    return layout.group ? 2 * chunk_bytes(layout) + unit_header_bytes(layout) : 2 * PANEL_ROWS * COLUMN_UNIT;
}
