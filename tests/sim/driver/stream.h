// Streams are as lazy as the API allows: queued work runs only when the host waits for it, so that a program which
// forgets to wait sees stale results every time.
#pragma once

#include "tests/sim/driver/command.h"

// Checks the command, then queues a copy of it, or adds one to the graph that the stream is capturing.
CUresult stream_submit(CUstream handle, const Command *command);

// Runs what the stream has queued.
CUresult stream_finish(CUstream handle, const char *call);
CUresult streams_finish_all(void);

// Runs what was queued up to the last record of an event, and no more.
CUresult streams_reach(CUevent event);

// Faults if any stream is capturing.
CUresult streams_forbid_capture(const char *call);
