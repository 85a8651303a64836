// Fits the commands that have a scheduler to a GPU's free memory. The model is loaded.
#pragma once

#include "runtime/cli/commands.h"
#include "runtime/serve/engine/scheduler.h"

// --step-tokens or its default, within what the device takes.
int fit_step_tokens(const Model *model, const Options *options);

// The least that is worth running with: what --batch and --step-tokens ask for, and a short context.
SchedulerLimits fit_least_limits(const Options *options, SchedulerLimits most);

// Loads the draft model, if there is one to use and room for it. The CPU gets `most`. A GPU gets what it has room for
// beside adapters that may yet be loaded, and no less than `least`. A shorter sequence becomes the model's context. It
// reports the choice of `serve`, and any other that falls short.
Scheduler *fit_open_scheduler(Model *model, const Options *options, SchedulerLimits least, SchedulerLimits most,
                              uint64_t adapter_bytes, Error *error);
