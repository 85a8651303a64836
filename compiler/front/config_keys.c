#include "compiler/front/config_keys.h"

typedef struct KeyAudit {
    Interpreter *interpreter;
    Arena *arena;
    Checkpoint *checkpoint;
    int context;
    StringList read;  // before any condition has read more
    StringList names; // of the definitions that the model may reach
    json_t *named;    // the set of keys that those name
} KeyAudit;

// A key of one of the configuration's files.
typedef struct Key {
    const char *path, *name; // the name has dots between levels
    json_t *value;
    const Yaml *written; // the key in a spec's `config`, or NULL
} Key;

// The keys that the model reads when they matter

// Evaluation does not see `b` in `config.a ?? config.b`, nor a window's size while the window is off.
static void gather(KeyAudit *audit, const Expr *expr, bool follows_names) {
    const Expr *owner = expr->kind == EXPR_MEMBER ? expr->operands.items[0] : NULL;
    if (owner && owner->kind == EXPR_NAME && text_equal(owner->text, "config"))
        json_object_set_new(audit->named, expr->text, json_true());
    if (expr->kind == EXPR_NAME && follows_names && spec_find(audit->checkpoint->spec, expr->text))
        text_add_once(audit->arena, &audit->names, expr->text);
    FOR_EACH (operand, expr->operands) gather(audit, operand, follows_names);
}

static bool is_built_in(Location location) {
    return location.file->built_in;
}

// To write `let: {eps: 1e-3}` is to overrule the key that the family's `eps` names, so that key counts too.
static void gather_named_keys(KeyAudit *audit) {
    const Spec *spec = audit->checkpoint->spec;
    PUSH(audit->arena, audit->names, "model");
    PUSH(audit->arena, audit->names, "context_limit");
    PUSH(audit->arena, audit->names, "shared");
    FOR_EACH (name, audit->names) {
        const Definition *current = spec_find(spec, name);
        FOR_EACH (definition, spec->definitions) {
            if (!text_equal(definition->name, name)) continue;
            if (definition != current && is_built_in(current->signature->location)) continue;
            gather(audit, definition->signature, definition == current);
            gather(audit, definition->body, definition == current);
        }
    }
}

// The other keys

static StringList members_read(const KeyAudit *audit, const char *name) {
    const char *start = arena_format(audit->arena, "%s.", name);
    StringList members = {0};
    FOR_EACH (setting, audit->read)
        if (text_starts_with(setting, start)) PUSH(audit->arena, members, setting + strlen(start));
    return members;
}

// The rules of all families derive keys from a GGUF file that only some read. A user's rule may be misspelled.
static void report_derived(const KeyAudit *audit, Key key) {
    FOR_EACH (rule, audit->checkpoint->spec->gguf.config)
        if (!is_built_in(rule.location) && text_equal(rule.name, key.name))
            warn_at(rule.location, "the model never reads '%s' from its config%s", key.name,
                    text_suggest(audit->arena, key.name, audit->read));
}

static void report_unknown(const KeyAudit *audit, Key key, const char *owner) {
    if (!key.written) {
        if (audit->checkpoint->gguf) report_derived(audit, key);
        else PUSH(audit->arena, audit->checkpoint->unknown_keys, {key.path, key.name});
        return;
    }
    const char *member = key.written->scalar.text;
    warn_at(key.written->location, "the model never reads '%s' from '%s'%s", member, owner,
            text_suggest(audit->arena, member, members_read(audit, owner)));
}

static Argument evaluate_condition(const KeyAudit *audit, const KeyRule *rule, Key key) {
    static const char text[] = "condition(value, context)";
    Arena *arena = audit->arena;
    const Expr *signature = syntax_parse_signature(arena, &(Snippet){text, strlen(text), NULL, NULL});
    Function condition = {"the condition", signature, .body = rule->condition};
    Origin origin = {key.name, .override = key.written ? key.written->value : NULL};
    if (audit->checkpoint->gguf) origin.gguf_key = checkpoint_gguf_key(audit->checkpoint, key.name);
    Argument arguments[] = {{value_of_json(arena, key.value, origin), NULL, rule->location},
                            {value_of_number(audit->context), NULL, rule->location}};
    return (Argument){evaluate_call(audit->interpreter, &condition, (ArgumentList){arguments, 2, 2}, (Location){0}, ""),
                      "a condition", rule->location};
}

// The built-in conditions speak of the built-in layers. A spec's own may do what the key says without reading it.
static bool is_binding(const Spec *spec, const KeyRule *rule) {
    FOR_EACH (definition, spec->definitions)
        if (!is_built_in(definition->signature->location) &&
            (definition->signature->kind == EXPR_CALL || text_equal(definition->name, "model")))
            return !is_built_in(rule->location);
    return true;
}

static _Noreturn void refuse(const KeyAudit *audit, const KeyRule *rule, Key key) {
    const char *stated = key.written ? key.name : checkpoint_gguf_key(audit->checkpoint, key.name);
    char shown[80] = "";
    bool fits =
        json_dumpb(key.value, shown, sizeof shown - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12)) < sizeof shown;
    fatal_at(rule->location,
             "%s: '%s'%s%s would change the results, but the model does not apply it; if the checkpoint was trained "
             "without it, list %s under 'harmless' in a spec",
             key.written ? key.written->location.file->name : key.path, stated, fits ? " = " : "", fits ? shown : "",
             text_equal(stated, key.name) ? "it" : arena_format(audit->arena, "'%s'", key.name));
}

static bool changes_nothing(const KeyAudit *audit, Key key) {
    const Spec *spec = audit->checkpoint->spec;
    const KeyRule *rule = spec_key_rule(spec, key.name);
    if (!rule || !rule->condition) return rule != NULL;
    Argument verdict = evaluate_condition(audit, rule, key);
    if (argument_boolean(audit->arena, verdict)) return true;
    if (verdict.value.kind != VALUE_NULL && is_binding(spec, rule)) refuse(audit, rule, key);
    return false;
}

static const Yaml *written_member(const Yaml *mapping, const char *name) {
    FOR_EACH (member, mapping->items)
        if (text_equal(member->scalar.text, name)) return member;
    return NULL;
}

static void review_key(const KeyAudit *audit, Key key, const char *owner);

// A mapping of which no member was read has been taken whole, or does not matter to this model.
static void review_members(const KeyAudit *audit, const char *path, const char *owner, json_t *object,
                           const Yaml *given) {
    if (!json_is_object(object) || !members_read(audit, owner).count) return;
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        Key member = {path, arena_format(audit->arena, "%s.%s", owner, name), value,
                      given ? written_member(given, name) : NULL};
        review_key(audit, member, owner);
    }
}

static void review_key(const KeyAudit *audit, Key key, const char *owner) {
    if (json_is_null(key.value)) return;
    if (text_is_among(key.name, audit->read))
        review_members(audit, key.path, key.name, key.value, key.written ? key.written->value : NULL);
    else if (!json_object_get(audit->named, key.name) && !changes_nothing(audit, key))
        report_unknown(audit, key, owner);
}

static void review_metadata(const KeyAudit *audit) {
    Checkpoint *checkpoint = audit->checkpoint;
    const char *name, *start = arena_format(audit->arena, "%s.", checkpoint->architecture);
    json_t *value;
    json_object_foreach (checkpoint->gguf->metadata, name, value) {
        if (!text_starts_with(name, start) || text_is_among(name, audit->read)) continue;
        Key key = {checkpoint->config_path, name, value, NULL};
        if (!changes_nothing(audit, key)) PUSH(audit->arena, checkpoint->unknown_keys, {key.path, key.name});
    }
}

void config_keys_review(Interpreter *interpreter, int context) {
    Checkpoint *checkpoint = interpreter->checkpoint;
    KeyAudit audit = {interpreter, interpreter->arena,        checkpoint,
                      context,     checkpoint->settings_read, .named = json_object()};
    gather_named_keys(&audit);
    const char *name;
    json_t *value;
    json_object_foreach (checkpoint->config, name, value) {
        const Yaml *given = spec_override(checkpoint->spec, name);
        if (given) review_members(&audit, checkpoint->config_path, name, value, given);
        else if (json_object_get(checkpoint->stored_config, name))
            review_key(&audit, (Key){checkpoint->config_path, name, value, NULL}, "");
    }
    if (checkpoint->gguf) review_metadata(&audit);
    const SideConfig *side = &checkpoint->side_config;
    review_members(&audit, side->path, side->name, side->object, NULL);
    checkpoint->settings_read.count = audit.read.count; // what only a condition reads is not applied
    json_decref(audit.named);
}
