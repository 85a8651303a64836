// Finds the libraries of NVIDIA's toolkit, which also come as wheels. docs/shipping.md lists the places.
#pragma once

#include "runtime/base/error.h"

enum { NVIDIA_OLDEST_MAJOR = 12, NVIDIA_NEWEST_MAJOR = 13 };

typedef struct NvidiaLibrary {
    const char *stem;     // "libnvrtc"
    const char *variable; // that names a file, in place of the search
    const char *wheel;    // its name for pip under the newest CUDA
    int newest_major;     // of the CUDA versions that will do
    int own_major;        // in its file's name, unless that has CUDA's; then its wheel's name has CUDA's
} NvidiaLibrary;

// Returns a handle of dlopen's, or NULL. As a last resort it runs python3, to ask where its packages are.
void *nvidia_library_open(NvidiaLibrary wanted, Error *error);
