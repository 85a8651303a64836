// Values as generated code spells them.
#pragma once

#include "compiler/base/text.h"
#include "templates/layout.h"

// A float literal with exactly this value.
const char *float_literal(Arena *arena, float value);

// As the templates call them: "BF16", "ROUND_STATIC", and a Layout's initializer.
const char *format_name(Format format);
const char *rounding_name(Rounding rounding);
const char *layout_literal(Arena *arena, Layout layout);
