// A collective's buffers belong to its stream until the host has waited for it, however early a peer made it run.
#pragma once

#include "tests/sim/driver/command.h"

// Faults if a command that has just been queued conflicts with another stream's collective. A launch instead gets the
// list of those buffers, for hazards_check_launch.
CUresult hazards_add(const void *stream, Command *command);

// After the launch has run, from the block with the serial number `first_block`.
CUresult hazards_check_launch(const Command *command, u32 first_block);

// The host has waited for the stream up to that command.
void hazards_clear(const void *stream, u64 ticket);
