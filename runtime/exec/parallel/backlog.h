// The commands that rank 0 has sent, and not yet run itself. It has a pipeline's last stage, so it would wait in a step
// for all earlier stages, and could send them no other meanwhile. So it puts a step off until that is drawn, and with
// it every later command: all ranks run theirs in one order.
#pragma once

#include "runtime/exec/parallel/rank.h"

// Starts zeroed, and the owner frees `messages.bytes`. Its oldest command is a step.
typedef struct Backlog {
    ByteBuffer messages; // each is a size_t, so many bytes, and padding
    size_t first;        // the offset of the oldest
    int steps;
} Backlog;

// Takes a copy of a message that is a step, or comes after one. Failures here are as rank_fail.
bool backlog_add(Backlog *backlog, const Rank *rank, ByteView message, Error *error);

// Both run the oldest steps, each with what follows it up to the next: until a session has begun so many, or until at
// most so many are left.
bool backlog_advance(Backlog *backlog, Rank *rank, const RankSession *session, uint64_t steps, Error *error);
bool backlog_shorten(Backlog *backlog, Rank *rank, int steps, Error *error);
