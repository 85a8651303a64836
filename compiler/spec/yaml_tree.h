// A YAML file as a tree that remembers where everything was written.
#pragma once

#include "compiler/spec/syntax.h"

#include <stdbool.h>

typedef enum YamlKind { YAML_TREE_SCALAR, YAML_TREE_SEQUENCE, YAML_TREE_MAPPING } YamlKind;

typedef struct Yaml Yaml;
typedef LIST(Yaml *) YamlList;

struct Yaml {
    YamlKind kind;
    Location location;
    Snippet scalar;
    bool quoted;
    YamlList items; // a sequence's items, or a mapping's keys
    Yaml *value;    // what this key maps to
};

// A mapping's keys are scalars and distinct. An empty file is an empty mapping.
Yaml *yaml_tree_parse(Arena *arena, const SourceFile *file);

// Each of these checks that `node` is of the kind wanted; `what` names it in the error. A key with nothing
// after it, as when its entries are commented out, has an empty mapping or list.
const char *yaml_tree_text(const Yaml *node, const char *what);
YamlList yaml_tree_keys(const Yaml *node, const char *what);
// A sequence of scalars. One scalar is a list of one, and one in quotes may be empty.
YamlList yaml_tree_scalars(Arena *arena, Yaml *node, const char *what);
// A scalar in the layer language.
Expr *yaml_tree_expression(Arena *arena, const Yaml *node, const char *what);
