// When queued work runs. That is as late as the API allows: when the host waits for it, or when another rank's
// collective does. So a program which forgets to wait sees stale results every time.
//
// Each queued command has a *ticket*: the next of a series that starts at 1. Waiting for a collective lets other
// threads into the library, so a wait holds a ticket and no pointer.
#pragma once

#include "tests/sim/driver/command.h"

typedef struct CUstream_st {
    int device;
    Commands queued, captured;
    bool capturing;
    bool captures_globally;         // it forbids calls on every device
    bool independent;               // of the default stream
    const Communicator *enqueueing; // whose last call on it is still in progress
    u64 last_ticket;
    Overlap overlap;
} Stream;

// Takes a copy of a checked command.
CUresult queue_add(Stream *stream, const Command *command);

// Whether the command has yet to run, and other work waits behind it.
bool queue_has_more_after(u64 ticket);

// These run a stream up to and including a command. The first gives up, with CUDA_ERROR_NOT_READY, where a collective
// has to wait. Ticket 0 asks for nothing.
CUresult queue_poll(u64 ticket);
CUresult queue_wait(u64 ticket);
