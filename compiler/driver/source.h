// From what the command line names to a spec, and from that to its checkpoint, downloaded if need be.
#pragma once

#include "compiler/weights/checkpoint.h"

// `source` is a spec, a checkpoint's folder, a GGUF file, a configuration or an hf: name.
Spec *source_read_spec(Arena *arena, const char *source, Location named_at);

// Reads the configuration alone. A download stops after that if no family fits it.
Checkpoint *source_open_checkpoint(Arena *arena, const Spec *spec, bool synthetic);
