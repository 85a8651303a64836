// What clients written for other servers send: fields that cannot change the answer, and other names for ours.
#pragma once

#include "runtime/serve/api/fields.h"

// Removes the former from the body, and renames the latter.
bool spellings_normalize(json_t *body, Renames *renames, Refusal *refusal);
