// A model on several ranks. Its users see one Model, on rank 0, whose back end sends each call to all ranks as a
// command.
#pragma once

#include "runtime/exec/backend.h"
#include "runtime/exec/parallel/transport.h"

extern const Backend parallel_backend;

// What each rank but 0 does: it runs commands until it is dismissed. `opened` is rank 0's Model as model_open leaves
// it. After a failure the transport is aborted.
bool parallel_follow(const Model *opened, Transport *transport, Error *error);

// Rank 0's last message. Until then it may load any number of models, one at a time.
void parallel_dismiss(Transport *transport);
