// Checkpoints from a Hugging Face hub, kept in the cache that the hub's own client uses.
#pragma once

#include "runtime/base/error.h"

typedef enum HubContent { HUB_MODEL, HUB_ADAPTER } HubContent;

// `name` is NAME or OWNER/NAME, optionally followed by @REVISION. Downloads the files that ingot reads and the cache
// lacks, with progress on standard error, and returns the snapshot's folder, which the caller frees.
char *hub_fetch(const char *name, HubContent content, Error *error);
