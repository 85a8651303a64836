// What a request would cost the memory system.
#pragma once

#include "tests/sim/memory/request.h"

typedef enum Traffic { TRAFFIC_READ = 1, TRAFFIC_WRITE = 2, TRAFFIC_UPDATE = TRAFFIC_READ | TRAFFIC_WRITE } Traffic;

// The request has been served, so its addresses are valid. `counts`, unless NULL, holds the bytes that each lane really
// accesses.
void traffic_count_global(Counters *counters, const Request *request, const u32 *counts, Traffic traffic);
void traffic_count_shared(const Warp *warp, const Request *request);
