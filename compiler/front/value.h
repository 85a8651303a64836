// The values of the layer language.
#pragma once

#include "compiler/ir/graph.h"

typedef enum ValueKind {
    VALUE_NULL,
    VALUE_BOOLEAN,
    VALUE_NUMBER,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_OBJECT,   // part of config.json
    VALUE_FUNCTION, // a layer type or a built-in
    VALUE_TENSOR,   // of a GGUF file, in a rule
    VALUE_NODE,     // known only when the model runs
} ValueKind;

typedef struct Value Value;
typedef LIST(Value) ValueList;

// For errors: which part of the configuration a value is, or was computed from.
typedef struct Origin {
    const char *key;      // such as rope_scaling.factor; empty for the whole
    const Yaml *override; // what a spec's `config` gave in place of config.json's value, or NULL
    bool computed;
    const struct Origin *other; // a second source of a computed value, or NULL
    const char *gguf_key;       // what a GGUF file calls `key`; NULL for another checkpoint
} Origin;

struct Value {
    ValueKind kind;
    int size;             // of a list: its items, their items, and so on
    const Origin *origin; // NULL if the configuration has no part in it
    union {
        bool truth;
        double number;
        const char *text;
        ValueList list;
        const json_t *object;
        struct {
            const struct Function *function;
            const Expr *mention; // the name that gave it
        };
        const TensorView *view;
        Node *node;
    };
};

// A value on its way into an operation, with what an error needs to say about it.
typedef struct Argument {
    Value value;
    const char *name;
    Location location;
} Argument;

static inline Value value_of_boolean(bool truth) {
    return (Value){VALUE_BOOLEAN, .truth = truth};
}

static inline Value value_of_number(double number) {
    return (Value){VALUE_NUMBER, .number = number};
}

static inline Value value_of_node(Node *node) {
    return (Value){VALUE_NODE, .node = node};
}

// `json` may be NULL, for a key that is missing.
Value value_of_json(Arena *arena, const json_t *json, Origin origin);

void value_append(Arena *arena, Value *list, Value item);

// The result of arithmetic on two numbers.
Value value_computed(Arena *arena, double number, Value a, Value b);

// Such as "'hidden_size' in config.json".
const char *origin_describe(Arena *arena, const Origin *origin);

// An infinite one as transformers writes it.
json_t *json_of_number(double number);

// Numbers, true and false mean that also in quotes, null only without; any other word is a string.
json_t *json_of_yaml(const Yaml *yaml);

bool value_equal(Value a, Value b);

// As in Python: null, false, zero and what is empty are false.
bool value_is_truthy(Value value);

// Where an error about the argument belongs: at the spec's line, if it is a value from `config` there.
Location argument_place(Argument argument);

_Noreturn void argument_reject(Arena *arena, Argument argument, const char *expected);

// Each returns the argument as a C value, or rejects it.
bool argument_boolean(Arena *arena, Argument argument); // null is false
double argument_number(Arena *arena, Argument argument);
double argument_divisor(Arena *arena, Argument argument); // a number other than zero
int argument_integer(Arena *arena, Argument argument, int least, int most);
const char *argument_string(Arena *arena, Argument argument);
const char *argument_path(Arena *arena, Argument argument); // a string, or a list of strings and indices to join
ValueList argument_list(Arena *arena, Argument argument);
