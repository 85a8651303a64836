// Reads messages at a terminal, with libedit's editing and history. The history is never written anywhere.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/base/error.h"

typedef struct LineEditor LineEditor;

// Standard input and output must be a terminal, and SIGINT blocked. Call it before any thread starts: it blocks the
// signals that have to wait until the terminal is restored, and other threads must not take those.
LineEditor *line_editor_open(Error *error);
void line_editor_close(LineEditor *editor); // takes NULL

// A message is UTF-8, may have several lines, and lasts until the next call. Its `bytes` are NULL if the user leaves.
bool line_editor_read(LineEditor *editor, ByteView *message, Error *error);
