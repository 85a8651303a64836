// What the evaluator (evaluate.c), the built-in functions and build.c share.
#pragma once

#include "compiler/front/schedule.h"
#include "compiler/lora/lora.h"

enum { MAX_LIST = 1 << 16, MAX_LAYERS = 1024 };

typedef struct Interpreter Interpreter;
typedef LIST(Argument) ArgumentList;

// A call of a built-in function.
typedef struct Call {
    Interpreter *interpreter;
    Arena *arena;
    const struct Function *function;
    Location location;
    const char *scope;         // the module path that names are relative to
    const Argument *arguments; // one for each parameter
    ArgumentList rest;         // what the parameters did not take, if the function accepts more
} Call;

typedef struct Function {
    const char *name;
    const Expr *signature; // an EXPR_CALL
    const Expr *body;      // of a layer type
    Value (*built_in)(const Call *call);
    bool takes_more;
    const char *text; // of a built-in's signature
    const OpDef *op;  // if the built-in follows from its definition
} Function;

typedef struct Global {
    const char *name;
    Value value;
    const Expr *pending; // evaluated at first use
    bool being_evaluated, used;
    Location location; // of its name
} Global;

struct Interpreter {
    Arena *arena;
    Graph *graph;
    Checkpoint *checkpoint;
    WeightReader *weights;
    Lora *lora;
    LIST(Global) globals; // later ones win
    StackList *stacks;    // every call of stack(); outlives the interpreter
    int layer;            // of the schedule, or -1
    int depth;
    int64_t steps;
    uint64_t checkpoint_bytes;
    int vocabulary;   // rows of the embedding, as the spec gives them
    int logits_width; // and as the model has them
    Node *head_input; // NULL until the head has been seen
    json_t *counted;  // has a key for each tensor in `parameters`
    uint64_t parameters;
    int asked_context;   // by the flag or the spec, or 0
    int default_context; // if none is asked for and the model's limit allows it
    StringList notes;    // for the user, once the model is built

    const GgufMatch *gguf_match; // of the rule for a tensor that is being evaluated, or NULL
    const Expr *rule_signature;
};

// With the built-ins and the definitions of the checkpoint's spec, but no configuration yet.
Interpreter *interpreter_new(Arena *arena, Checkpoint *checkpoint);

// The value of a global. Null if it is not defined.
Argument evaluate_global(Interpreter *interpreter, const char *name);

// Arguments without a name go by position.
Value evaluate_call(Interpreter *interpreter, const Function *function, ArgumentList given, Location location,
                    const char *scope);

// The index of a parameter, or -1.
int parameter_named(const Function *function, const char *name);

// Defines the built-in functions and values as globals.
void builtins_define(Interpreter *interpreter);

// A pointwise operation: computed now on numbers, recorded on anything else.
Value builtins_pointwise(Interpreter *interpreter, const OpDef *op, const Argument *arguments, Location location);

// A built-in function, by its signature in the language.
typedef struct BuiltIn {
    const char *signature;
    Value (*function)(const Call *call);
    bool takes_more;
} BuiltIn;

// Those that builtins.c does not have itself. Each list ends at one without a signature.
extern const BuiltIn structure_built_ins[], attention_built_ins[], expert_built_ins[], ngram_built_ins[],
    gguf_built_ins[];

// A tensor of a GGUF file, or the one that a name stands for in the current rule.
const TensorView *gguf_view_of(Interpreter *interpreter, Argument argument);

// A pointwise operation on such a tensor and at most one number.
Value gguf_pointwise(Interpreter *interpreter, const OpDef *op, const Argument *arguments, Location location);

// Records an operation.
Node *builtins_record(Interpreter *interpreter, Location location, Node node);

// `name` under `scope`. A name that starts with a slash is a whole path.
const char *module_path(Arena *arena, const char *scope, const char *name);
