#include "tests/sim/fault.h"

#include <stdarg.h>
#include <stdio.h>

static _Atomic CUresult sticky_status;

static void describe(const char *format, va_list arguments) {
    flockfile(stderr);
    fputs("ingot-sim: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    funlockfile(stderr);
}

CUresult fault(CUresult status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    describe(format, arguments);
    va_end(arguments);
    if (!sticky_status) sticky_status = status;
    return status;
}

CUresult decline(CUresult status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    describe(format, arguments);
    va_end(arguments);
    return status;
}

CUresult fault_status(void) {
    return sticky_status;
}

void fault_clear(void) {
    sticky_status = CUDA_SUCCESS;
}
