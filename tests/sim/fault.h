// A fault is a mistake of the program under test. It is described on standard error, and from then on every driver
// call that needs a context returns its status, on every device.
#pragma once

#include <cuda.h>

#include "tests/sim/support.h"

// Returns `status`.
CUresult fault(CUresult status, const char *format, ...) PRINTF_LIKE(2);

// Describes a refusal that a correct program may meet and recover from. Returns `status`.
CUresult decline(CUresult status, const char *format, ...) PRINTF_LIKE(2);

// The first fault's status, or CUDA_SUCCESS.
CUresult fault_status(void);
void fault_clear(void);
