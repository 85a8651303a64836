// What a spec's `parallel`, and --parallel, ask for.
#pragma once

#include "compiler/spec/yaml_tree.h"
#include "runtime/exec/parallel_plan.h"

// A degree that is not named is 1.
Parallelism parallel_spec_read(Arena *arena, const Yaml *mapping);

// The same for a list such as "tensor=4,pipeline=2". Returns what is wrong, or NULL.
const char *parallel_spec_parse(Arena *arena, const char *list, Parallelism *parallelism);

// The degrees above 1, as --parallel takes them; "tensor=1" if there are none.
const char *parallel_spec_text(Arena *arena, Parallelism parallelism);
