// The transport between ranks that are threads of one process.
#pragma once

#include "runtime/exec/parallel/transport.h"
#include "runtime/exec/parallel_plan.h"

typedef struct ThreadTransports ThreadTransports;

// With more ranks than `cores`, one that must wait sleeps at once.
ThreadTransports *thread_transports_open(Parallelism degrees, int cores, Error *error);
void thread_transports_close(ThreadTransports *all); // takes NULL too

Transport *thread_transport_of(ThreadTransports *all, int rank);
