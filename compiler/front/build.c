#include "compiler/front/build.h"

#include <limits.h>

#include "compiler/front/config_keys.h"
#include "compiler/front/gguf_rules.h"
#include "compiler/ir/core.h"
#include "runtime/base/numbers.h"

enum { DEFAULT_CONTEXT = 8192, MAX_CONTEXT = 1 << 24 }; // beyond that, float32 cannot hold a position

static void complete_config(const Spec *spec, json_t *config, json_t *given) {
    for (int i = spec->defaults.count; i-- > 0;) {
        const Yaml *key = spec->defaults.items[i];
        if (!json_object_get(config, key->scalar.text))
            json_object_set_new(config, key->scalar.text, json_of_yaml(key->value));
    }
    FOR_EACH (key, spec->overrides) json_object_set_new(given, key->scalar.text, json_of_yaml(key->value));
    json_object_update(config, given);
}

static void define_config(Interpreter *interpreter, const char *name, const json_t *config) {
    PUSH(interpreter->arena, interpreter->globals,
         {.name = name, .value = value_of_json(interpreter->arena, config, (Origin){.key = ""})});
}

static void define(Interpreter *interpreter, const Definition *definition) {
    Global global = {.name = definition->name, .location = definition->signature->location};
    if (definition->signature->kind == EXPR_NAME) {
        global.pending = definition->body;
    } else {
        global.value.kind = VALUE_FUNCTION;
        global.value.function = NEW(interpreter->arena, Function, .name = definition->name,
                                    .signature = definition->signature, .body = definition->body);
    }
    PUSH(interpreter->arena, interpreter->globals, global);
}

Interpreter *interpreter_new(Arena *arena, Checkpoint *checkpoint) {
    int usual_context = checkpoint->spec->usual_context;
    Interpreter *interpreter = NEW(arena, Interpreter, arena, NEW(arena, Graph, .arena = arena), checkpoint,
                                   .layer = -1, .checkpoint_bytes = checkpoint_bytes(checkpoint),
                                   .default_context = usual_context ? usual_context : DEFAULT_CONTEXT);
    builtins_define(interpreter);
    Global metadata = {.name = "gguf"};
    if (checkpoint->gguf)
        metadata.value = value_of_json(arena, checkpoint->metadata, (Origin){.key = checkpoint->architecture});
    PUSH(arena, interpreter->globals, metadata);
    FOR_EACH (definition, checkpoint->spec->definitions) define(interpreter, definition);
    return interpreter;
}

// A misspelled name in a user's file overrides nothing, and so is never used.
static void warn_of_unused(const Interpreter *interpreter, const SourceFile *file) {
    enum { MOST_WARNINGS = 8 };
    StringList used = {0};
    FOR_EACH (global, interpreter->globals)
        if (global.used) PUSH(interpreter->arena, used, global.name);
    int warnings = 0;
    FOR_EACH (global, interpreter->globals) {
        if (global.location.file != file || text_is_among(global.name, used)) continue;
        warn_at(global.location, "the model never uses '%s'; the nearest name that it does is '%s'", global.name,
                text_nearest(global.name, used));
        if (++warnings == MOST_WARNINGS) break;
    }
}

static Node *first_embedding(const Graph *graph) {
    FOR_EACH (node, graph->nodes)
        if (node->op == &op_embedding && !ATTRIBUTES(Embedding, node)->by_position) return node;
    return NULL;
}

// Lets a caller give embeddings and take hidden states. Returns the width of the former.
static int open_both_ends(Interpreter *interpreter, Location location) {
    Graph *graph = interpreter->graph;
    if (interpreter->head_input)
        graph->hidden =
            builtins_record(interpreter, location, (Node){&op_output, .inputs = INPUTS(interpreter->head_input)});
    Node *embedding = first_embedding(graph);
    if (embedding) ATTRIBUTES(Embedding, embedding)->replaceable = true;
    return embedding ? embedding->width : 0;
}

static void declare_shared(Interpreter *interpreter) {
    Arena *arena = interpreter->arena;
    Argument shared = evaluate_global(interpreter, "shared");
    if (shared.value.kind == VALUE_NULL) return;
    ValueList groups = argument_list(arena, shared);
    FOR_EACH (group, groups) {
        ValueList paths = argument_list(arena, (Argument){group, "each entry of 'shared'", shared.location});
        StringList modules = {0};
        FOR_EACH (path, paths)
            PUSH(arena, modules,
                 module_path(arena, "", argument_path(arena, (Argument){path, "a module", shared.location})));
        checkpoint_share(interpreter->checkpoint, modules);
    }
}

// The spec's, or less if an embedding of positions has fewer rows. 0 for none.
static int find_context_limit(Interpreter *interpreter) {
    Argument given = evaluate_global(interpreter, "context_limit");
    int limit = given.value.kind == VALUE_NULL ? 0 : argument_integer(interpreter->arena, given, 1, INT_MAX);
    FOR_EACH (node, interpreter->graph->nodes)
        if (node->op == &op_embedding && ATTRIBUTES(Embedding, node)->by_position &&
            (!limit || node->weight->rows < limit))
            limit = node->weight->rows;
    return limit;
}

static int choose_context(Interpreter *interpreter, Location asked_at) {
    int model_limit = find_context_limit(interpreter), wanted = interpreter->asked_context;
    int limit = model_limit ? min_of(model_limit, MAX_CONTEXT) : MAX_CONTEXT;
    if (wanted > limit)
        fatal_at(asked_at,
                 "a context of %d tokens is more than the model's limit of %d; if it can go further, as with a "
                 "stretched rope, 'context_limit' in a spec says so",
                 wanted, limit);
    return wanted ? wanted : min_of(limit, interpreter->default_context);
}

BuiltModel build_model(Arena *arena, const Spec *spec, Checkpoint *checkpoint, Lora *lora, int context_flag,
                       bool for_library) {
    Interpreter *interpreter = interpreter_new(arena, checkpoint);
    Graph *graph = interpreter->graph;
    if (checkpoint->gguf) gguf_rules_apply(interpreter);
    json_t *stored = checkpoint->stored_config = json_copy(checkpoint->config), *given = json_object();
    complete_config(spec, checkpoint->config, given);
    define_config(interpreter, "config", checkpoint->config);
    define_config(interpreter, "stored_config", stored);
    define_config(interpreter, "section_config", checkpoint->section_config);
    define_config(interpreter, "spec_config", given);
    interpreter->lora = lora;
    interpreter->asked_context = context_flag ? context_flag : spec->context;
    interpreter->counted = json_object();
    checkpoint->on_mismatch = schedule_blame;
    checkpoint->mismatch_context = interpreter->stacks = NEW(arena, StackList, 0);
    interpreter->weights = weight_reader_new(checkpoint);

    declare_shared(interpreter);
    Argument logits = evaluate_global(interpreter, "model");
    if (!interpreter->vocabulary) fatal_at(logits.location, "the model never reads its tokens with embedding()");
    lora_finish(lora, &interpreter->vocabulary);
    if (logits.value.kind != VALUE_NODE || logits.value.node->width != interpreter->logits_width)
        argument_reject(arena, logits, arena_format(arena, "logits of width %d", interpreter->logits_width));
    graph->output =
        builtins_record(interpreter, logits.location, (Node){&op_output, .inputs = INPUTS(logits.value.node)});
    int embedding_width = for_library ? open_both_ends(interpreter, logits.location) : 0;
    graph_prune(graph);
    if (!first_embedding(graph)) fatal_at(logits.location, "these logits do not depend on the tokens");

    weight_reader_finish(interpreter->weights);
    int context = choose_context(interpreter, context_flag ? (Location){0} : spec->context_location);
    config_keys_review(interpreter, context);
    if (spec->file) warn_of_unused(interpreter, spec->file);
    FOR_EACH (message, interpreter->notes) note("note: %s", message);

    json_decref(given);
    json_decref(interpreter->counted);
    return (BuiltModel){
        graph, interpreter->vocabulary, context, interpreter->parameters, interpreter->logits_width, embedding_width};
}
