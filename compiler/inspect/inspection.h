// A model as `ingot inspect` sees it, which is the same whether it comes from an executable or from a source, and the
// ways to show it.
#pragma once

#include "compiler/inspect/json_tools.h"
#include "compiler/inspect/report.h"
#include "runtime/exec/image.h"

typedef struct Inspection {
    Arena *arena;
    json_t *report, *sources;
    LIST(CudaModule) modules; // of each only the target's name, the PTX and the cubin
} Inspection;

// inspection.c

// Whether `path` starts as an executable or ends as an image. Anything else may be a source.
bool inspection_is_executable(const char *path);

// Reads the file, and never runs it.
Inspection inspection_read(Arena *arena, const char *path, bool of_draft);
Inspection inspection_make(const Graph *written, const ModelSource *model, const CudaModule *modules);
void inspection_close(Inspection *inspection);

// The part of a model that the flags ask for.
typedef struct Selection {
    const json_t *device; // NULL for all
    const char *target;   // NULL for all of the device's
    const char *kernel;   // NULL for all
    int rank;
} Selection;

// Either name may be NULL, and `rank` negative. A kernel's name then settles the device and the rank: the first that
// have it.
Selection inspection_select(const Inspection *inspection, const char *device_name, const char *kernel, int rank);

// What holds the `steps` and `programs` that stand for a rank's.
const json_t *inspection_schedule(const json_t *device, int rank);

bool inspection_rank_launches(const json_t *device, int rank, const char *kernel);

// view_text.c
void view_text(const Inspection *inspection, Selection selection);

// view_ranks.c: the report's `parallel`, and a device's `ranks`
void view_collectives(Arena *arena, const json_t *parallel);
void view_rank_memories(Arena *arena, const char *device, const json_t *ranks);

// view_code.c. Without a device or a target, each takes the first.
void view_source(const Inspection *inspection, Selection selection);
void view_ptx(const Inspection *inspection, Selection selection);
void view_cubin(const Inspection *inspection, Selection selection);
void view_sass(const Inspection *inspection, Selection selection);

// view_page.c
const char *view_page(const Inspection *inspection);
