// One launch of a kernel. Its blocks run one after another, each to its end, in an order drawn from the seed.
#pragma once

#include "tests/sim/fault.h"
#include "tests/sim/kernel.h"

typedef struct Launch {
    Kernel *kernel;
    u32 grid[3], block[3];
    u32 dynamic_shared_bytes;
    bool programmatic; // may start before the kernel ahead of it in its stream has finished
    u8 *parameters;
} Launch;

// Every block that the process runs gets the next serial number, from 1. A Window is the blocks of earlier launches
// that hardware might still be running.
typedef Extent Window;

// What a programmatic launch would overlap if it came next in a stream. Zeroed: nothing.
typedef struct Overlap {
    Window before_wait, after_wait;
} Overlap;

// Decodes the kernel if need be, and faults if the card would refuse the launch.
CUresult launch_check(const Launch *launch);

// Runs a checked launch, and updates `overlap` for the next one.
CUresult launch_run(const Launch *launch, Overlap *overlap);

// The serial number that the next block will get.
u32 launch_next_serial(void);

// Frees what launches keep for the next, when the library is unloaded.
void launch_release_buffers(void);

// What a decoded kernel may ask for at present.
u32 launch_thread_limit(const Kernel *kernel);
u32 launch_dynamic_shared_limit(const Kernel *kernel);
