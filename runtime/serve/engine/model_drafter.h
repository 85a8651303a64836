// A draft model as a drafter. It draws with the generation's own settings and noise, so that at a temperature it agrees
// with the main model nearly as often as two such distributions can.
#pragma once

#include "runtime/serve/engine/drafter.h"

// Those of its session, beside one for `batch` generations with the limits `main`.
SessionLimits model_drafter_limits(const Model *draft, SessionLimits main, int batch);

Drafter *model_drafter_open(const Model *draft, SessionLimits limits, const Session *main, Error *error);
