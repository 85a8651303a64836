// How much of the machine's memory this process can have.
#pragma once

#include <stdint.h>

#include "runtime/base/error.h"

// Fails with both numbers if `bytes` of weights would not stay in memory. INGOT_MEMORY_BYTES overrides what is free.
bool memory_check_free(uint64_t bytes, Error *error);
