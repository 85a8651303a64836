// Finds the best value of each knob for each tunable, one knob after another.
#pragma once

#include "compiler/tune/trial.h"

// Replaces the settings that the testbed's device has for the `chosen` knobs. Tells of its progress on standard error.
void tune_search(Testbed *testbed, const bool chosen[KNOB_COUNT]);

// Whether a search would find anything to try the knob on.
bool tune_has_knob(Testbed *testbed, Knob knob);
