// The fields that say how an answer is drawn and where it ends.
#pragma once

#include "runtime/serve/api/params.h"

// Into a request that has its adapter and the server's defaults. What it borrows goes into the parameters.
bool settings_read(CompletionParams *params, const json_t *body, Request *request, Refusal *refusal);
