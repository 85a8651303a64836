#include "compiler/front/gguf_rules.h"

// A rule sees the numbers in the name that it matched.
static Argument evaluate_rule(Interpreter *interpreter, const Expr *body, const char *what) {
    static const char text[] = "rule(N, E)";
    if (!interpreter->rule_signature)
        interpreter->rule_signature =
            syntax_parse_signature(interpreter->arena, &(Snippet){.text = text, strlen(text)});
    const GgufMatch *match = interpreter->gguf_match;
    Argument indices[2] = {0};
    if (match && match->indices.layer >= 0) indices[0].value = value_of_number(match->indices.layer);
    if (match && match->indices.expert >= 0) indices[1].value = value_of_number(match->indices.expert);
    Function rule = {"the rule", interpreter->rule_signature, .body = body};
    return (Argument){evaluate_call(interpreter, &rule, (ArgumentList){indices, 2, 2}, (Location){0}, ""), what,
                      body->location};
}

// The family

// What the condition of the chosen family reads counts as applied.
static bool meets_condition(Checkpoint *checkpoint, const Family *family) {
    Checkpoint trial = *checkpoint;
    trial.spec = spec_of_family(checkpoint->arena, checkpoint->spec->families, *family);
    Interpreter *interpreter = interpreter_new(checkpoint->arena, &trial);
    bool holds = value_is_truthy(evaluate_rule(interpreter, trial.spec->gguf.when, "a condition").value);
    if (holds) checkpoint->settings_read = trial.settings_read;
    return holds;
}

static void copy_selector(Checkpoint *checkpoint, const Family *family, const char *key, const char *format) {
    StringList values = family_selectors(checkpoint->arena, family, key);
    if (values.count) json_object_set_new(checkpoint->config, key, json_pack(format, values.items[0]));
}

void gguf_rules_select_family(Checkpoint *checkpoint) {
    Arena *arena = checkpoint->arena;
    FamilyList families = checkpoint->spec->families;
    const Family *chosen = NULL;
    StringList known = {0};
    for (const Family *family = families.items; family < families.items + families.count; family++) {
        GgufSpec own = family_gguf(arena, family);
        FOR_EACH (name, own.architectures) text_add_once(arena, &known, name);
        if (!text_is_among(checkpoint->architecture, own.architectures)) continue;
        if (own.when ? meets_condition(checkpoint, family) : !chosen) chosen = family;
        if (own.when && chosen == family) break;
    }
    if (chosen) {
        copy_selector(checkpoint, chosen, "architectures", "[s]");
        copy_selector(checkpoint, chosen, "model_type", "s");
    }
    if (json_object_size(checkpoint->config) || spec_find(checkpoint->spec, "model")) return;
    if (chosen) fatal("%s is a family, so it needs 'architectures' or 'model_type'", chosen->path);
    if (text_is_among(checkpoint->architecture, known))
        fatal("%s meets the condition of no family with the architecture '%s'", checkpoint->config_path,
              checkpoint->architecture);
    fatal("%s: unknown architecture '%s'; docs/gguf.md shows how to describe it in a spec\nThe known ones are %s",
          checkpoint->config_path, checkpoint->architecture, text_join(arena, known, ", "));
}

// The configuration

static json_t *json_of_value(Arena *arena, Argument argument) {
    Value value = argument.value;
    switch (value.kind) {
    case VALUE_NULL: return json_null();
    case VALUE_BOOLEAN: return json_boolean(value.truth);
    case VALUE_NUMBER: return json_of_number(argument_number(arena, argument));
    case VALUE_STRING: return json_string_nocheck(value.text);
    case VALUE_OBJECT: return json_deep_copy(value.object);
    case VALUE_LIST: break;
    default: argument_reject(arena, argument, "a value of config.json");
    }
    json_t *list = json_array();
    FOR_EACH (item, value.list)
        json_array_append_new(list, json_of_value(arena, (Argument){item, argument.name, argument.location}));
    return list;
}

// At the top level a null hides the family's default. Below, it is left out, and so is a mapping of nulls.
static void derive_key(Interpreter *interpreter, GgufRule rule) {
    Checkpoint *checkpoint = interpreter->checkpoint;
    Arena *arena = interpreter->arena;
    Argument result = evaluate_rule(interpreter, rule.value, arena_format(arena, "'%s'", rule.name));
    if (result.value.origin)
        json_object_set_new(checkpoint->gguf_keys, rule.name, json_string(result.value.origin->key));
    if (result.value.kind != VALUE_NULL || !strchr(rule.name, '.'))
        checkpoint_set_nested(checkpoint->config, rule.name, json_of_value(arena, result));
}

// Tensors

static const TensorView *find_view(void *context, const char *name) {
    Interpreter *interpreter = context;
    GgufMatch match = gguf_spec_match(&interpreter->checkpoint->spec->gguf, name);
    if (!match.rule) return NULL;
    const GgufMatch *outer = interpreter->gguf_match;
    interpreter->gguf_match = &match;
    Argument result = evaluate_rule(interpreter, match.rule->value, "a rule for a tensor");
    const TensorView *view = result.value.kind == VALUE_NULL ? NULL : gguf_view_of(interpreter, result);
    interpreter->gguf_match = outer;
    return view;
}

static void skip_ignored(Interpreter *interpreter, const Expr *expr) {
    Argument ignored = evaluate_rule(interpreter, expr, "'ignore'");
    ValueList modules = argument_list(interpreter->arena, ignored);
    FOR_EACH (module, modules)
        checkpoint_skip_module(interpreter->checkpoint,
                               argument_path(interpreter->arena, (Argument){module, "a module", ignored.location}));
}

static void list_rescaled(Interpreter *interpreter, const Expr *expr) {
    Arena *arena = interpreter->arena;
    Argument rescaled = evaluate_rule(interpreter, expr, "'rescaled'");
    ValueList patterns = argument_list(arena, rescaled);
    FOR_EACH (pattern, patterns)
        PUSH(arena, interpreter->checkpoint->rescaled,
             argument_string(arena, (Argument){pattern, "a pattern", rescaled.location}));
}

void gguf_rules_apply(Interpreter *interpreter) {
    Checkpoint *checkpoint = interpreter->checkpoint;
    const GgufSpec *gguf = &checkpoint->spec->gguf;
    if (!text_is_among(checkpoint->architecture, gguf->architectures))
        fatal("%s has the architecture '%s', but the spec describes %s; docs/gguf.md shows how to describe one",
              checkpoint->config_path, checkpoint->architecture,
              gguf->architectures.count
                  ? arena_format(interpreter->arena, "'%s'", text_join(interpreter->arena, gguf->architectures, "', '"))
                  : "none");
    FOR_EACH (rule, gguf->config) derive_key(interpreter, rule);
    FOR_EACH (expr, gguf->ignored) skip_ignored(interpreter, expr);
    if (gguf->rescaled) list_rescaled(interpreter, gguf->rescaled);
    checkpoint->find_view = find_view, checkpoint->view_context = interpreter;
}
