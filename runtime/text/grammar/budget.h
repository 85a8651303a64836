// The memory and the time that one schema may take. Schemas come from clients, so both are limited.
#pragma once

#include <stddef.h>

#include "runtime/base/error.h"

enum { MAX_COMPILE_STEPS = 50000000 };

// Starts zeroed.
typedef struct Budget {
    struct BudgetBlock *blocks;
    size_t size_bytes, steps;
} Budget;

// Zeroed memory that lasts until budget_free, or NULL.
void *budget_alloc(Budget *budget, size_t count, size_t size, Error *error);

// Accounts for work that can grow faster than the schema does. A step takes a few nanoseconds.
bool budget_spend(Budget *budget, size_t steps, Error *error);

void budget_free(Budget *budget);
