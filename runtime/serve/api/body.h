// From a request's body to its JSON, in memory that is in proportion to its size.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/serve/api/fields.h"

enum { MAX_BODY_BYTES = 8 << 20 };

// Past this, a body is large work.
enum { SMALL_BODY_BYTES = 64 << 10 };

// The caller owns the result, which is an object. A `metadata` that is not kept is blanked in `body` too.
json_t *body_parse(ByteBuffer *body, bool keeps_metadata, Refusal *refusal);
