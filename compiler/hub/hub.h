// Checkpoints from a Hugging Face hub, kept in the cache that the hub's own client uses.
#pragma once

#include "runtime/base/error.h"

// Which of a model's files are worth their download. The functions may be asked about a cached commit and then about a
// newer one; `needs` is about the configuration that `accepts` saw last.
typedef struct HubSelection {
    bool (*accepts)(void *context, const char *config_path); // if not, nothing more is fetched
    bool (*needs)(void *context, const char *tensor);        // a shard is fetched if it has such a tensor
    void *context;
} HubSelection;

// `name` is NAME or OWNER/NAME, optionally followed by @REVISION. Each downloads the files that ingot reads and the
// cache lacks, with progress on standard error, and returns the snapshot's folder, which the caller frees. The folder's
// own name is the commit. A model may also be OWNER/NAME/FILE.gguf, and the result is then that file's path.
char *hub_fetch_model(const char *name, HubSelection selection, Error *error);
char *hub_fetch_adapter(const char *name, Error *error);
