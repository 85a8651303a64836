// Chooses a scheduler's limits for the memory that a GPU has free.
#pragma once

#include "runtime/serve/engine/scheduler.h"

// Returns limits between `least` and `most`, field by field. They take at most `room` bytes, unless `least` takes more.
// `prefix_bytes` is that of `most`, since snapshots give up their pages when those are needed.
SchedulerLimits capacity_choose(const Model *model, SchedulerLimits least, SchedulerLimits most, uint64_t room);
