#include "runtime/text/grammar/budget.h"

#include <stdalign.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"

enum { MAX_MEGABYTES = 64 };

typedef struct BudgetBlock {
    struct BudgetBlock *next;
    max_align_t contents[];
} BudgetBlock;

void *budget_alloc(Budget *budget, size_t count, size_t size, Error *error) {
    size_t size_bytes = sizeof(BudgetBlock) + count * size;
    budget->size_bytes += round_up(size_bytes + sizeof(size_t), alignof(max_align_t)); // with what malloc adds
    if (budget->size_bytes > (size_t)MAX_MEGABYTES << 20)
        return error_set(error, "the schema needs more than %d MiB", MAX_MEGABYTES), NULL;
    BudgetBlock *block = calloc(1, size_bytes);
    if (!block) return error_set(error, "out of memory"), NULL;
    block->next = budget->blocks;
    budget->blocks = block;
    return block->contents;
}

bool budget_spend(Budget *budget, size_t steps, Error *error) {
    budget->steps += steps;
    return budget->steps <= MAX_COMPILE_STEPS ||
           FAIL(error, "the schema takes more than %d steps to compile", MAX_COMPILE_STEPS);
}

void budget_free(Budget *budget) {
    while (budget->blocks) {
        BudgetBlock *block = budget->blocks;
        budget->blocks = block->next;
        free(block);
    }
}
