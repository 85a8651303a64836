// Streams and graphs. queue.h says when their work runs.
#pragma once

#include "tests/sim/driver/queue.h"

// Makes the default stream of the current device's new context.
void streams_begin_context(void);

// Faults unless the handle is a stream of the current device that the host may use now.
CUresult stream_resolve(CUstream handle, Stream **stream, const char *call);

// Checks the command, then queues a copy of it, or adds one to the graph that the stream is capturing.
CUresult stream_submit(CUstream handle, const Command *command);

// These run what the stream has queued, or all the current device's streams.
CUresult stream_finish(CUstream handle, const char *call);
CUresult streams_finish_all(void);

// The host waits for one command of a stream that may be gone, or only asks whether it has ended.
CUresult stream_reach(const Stream *stream, u64 ticket, bool may_block);

// Faults if a stream of the current device is capturing, or any other stream in the global mode.
CUresult streams_forbid_capture(const char *call);

// Whether a graph, finished or not, holds one of its collectives.
bool graphs_hold(const Communicator *communicator);
