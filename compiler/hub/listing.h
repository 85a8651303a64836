// The GGUF files of a repository, for a user who has named none of them.
#pragma once

#include "compiler/hub/http.h"

// Prints each as a source on standard error, and a split file once. False if there are none, or the hub does not say.
bool hub_list_gguf_files(HttpClient *client, const HubRepository *repository);
