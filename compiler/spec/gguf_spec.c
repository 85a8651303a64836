#include "compiler/spec/gguf_spec.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "compiler/base/text.h"
#include "runtime/base/numbers.h"

// Reading

// A key replaces the earlier ones that it equals or contains, as rope_scaling does rope_scaling.factor.
static void read_config(Arena *arena, GgufRules *rules, const Yaml *mapping) {
    YamlList keys = yaml_tree_keys(mapping, "the config of 'gguf'");
    FOR_EACH (key, keys) {
        const char *name = key->scalar.text, *members = arena_format(arena, "%s.", name);
        int kept = 0;
        FOR_EACH (rule, *rules)
            if (!text_equal(rule.name, name) && !text_starts_with(rule.name, members)) rules->items[kept++] = rule;
        rules->count = kept;
        PUSH(arena, *rules, {name, yaml_tree_expression(arena, key->value, name), key->location});
    }
}

// A bare name needs no quotes.
static const Expr *tensor_expression(Arena *arena, const Yaml *key) {
    const Yaml *value = key->value;
    const char *text = value->kind == YAML_TREE_SCALAR ? value->scalar.text : "";
    if (fnmatch("+([[:alnum:]_.])", text, FNM_EXTMATCH) == 0 && !text_equal(text, "null"))
        return NEW(arena, Expr, EXPR_STRING, value->location, .text = text);
    return yaml_tree_expression(arena, value, key->scalar.text);
}

static void read_tensors(Arena *arena, GgufRules *rules, const Yaml *mapping) {
    YamlList keys = yaml_tree_keys(mapping, "the tensors of 'gguf'");
    FOR_EACH (key, keys) PUSH(arena, *rules, {key->scalar.text, tensor_expression(arena, key), key->location});
}

static StringList read_architectures(Arena *arena, Yaml *value) {
    YamlList given = yaml_tree_scalars(arena, value, "a name");
    StringList names = {0};
    FOR_EACH (name, given) PUSH(arena, names, name->scalar.text);
    return names;
}

void gguf_spec_read(Arena *arena, GgufSpec *gguf, const Yaml *mapping) {
    static const char *known[] = {"architecture", "when", "config", "tensors", "ignore", "rescaled"};
    YamlList keys = yaml_tree_keys(mapping, "gguf");
    FOR_EACH (key, keys) {
        const char *name = key->scalar.text;
        if (text_equal(name, "architecture")) gguf->architectures = read_architectures(arena, key->value);
        else if (text_equal(name, "when")) gguf->when = yaml_tree_expression(arena, key->value, name);
        else if (text_equal(name, "config")) read_config(arena, &gguf->config, key->value);
        else if (text_equal(name, "tensors")) read_tensors(arena, &gguf->tensors, key->value);
        else if (text_equal(name, "ignore")) PUSH(arena, gguf->ignored, yaml_tree_expression(arena, key->value, name));
        else if (text_equal(name, "rescaled")) gguf->rescaled = yaml_tree_expression(arena, key->value, name);
        else
            fatal_at(key->location, "unknown key '%s'%s", name,
                     text_suggest(arena, name, (StringList){known, COUNT_OF(known), 0}));
    }
}

// Names

// Where the index goes that a part of a name stands for, or NULL if the part is plain text.
static int *index_named(GgufIndices *indices, const char *part, size_t length) {
    return length != 1 ? NULL : *part == 'N' ? &indices->layer : *part == 'E' ? &indices->expert : NULL;
}

static const char *last_part(const char *start, const char *end) {
    while (end > start && end[-1] != '.') end--;
    return end;
}

// Whether the parts of `pattern` are the last ones of `name` before `name_end`.
static bool ends_like(const char *name, const char *name_end, const char *pattern, GgufIndices *indices) {
    enum { MOST_DIGITS = 9 };
    *indices = (GgufIndices){-1, -1};
    for (const char *pattern_end = pattern + strlen(pattern);;) {
        const char *part = last_part(name, name_end), *wanted = last_part(pattern, pattern_end);
        size_t length = name_end - part, wanted_length = pattern_end - wanted;
        int *index = index_named(indices, wanted, wanted_length);
        if (index && length && length <= MOST_DIGITS && strspn(part, "0123456789") == length)
            *index = (int)strtol(part, NULL, 10);
        else if (length != wanted_length || memcmp(part, wanted, length) != 0) return false;
        if (wanted == pattern || part == name) return wanted == pattern;
        name_end = part - 1, pattern_end = wanted - 1;
    }
}

GgufMatch gguf_spec_match(const GgufSpec *gguf, const char *tensor) {
    const char *end = tensor + strlen(tensor), *dot = strrchr(tensor, '.');
    bool has_module = dot && (text_equal(dot, ".weight") || text_equal(dot, ".bias"));
    for (int i = gguf->tensors.count; i-- > 0;) {
        const GgufRule *rule = &gguf->tensors.items[i];
        GgufIndices indices;
        if (ends_like(tensor, end, rule->name, &indices)) return (GgufMatch){rule, indices, ""};
        if (has_module && ends_like(tensor, dot, rule->name, &indices)) return (GgufMatch){rule, indices, dot};
    }
    return (GgufMatch){0};
}

const char *gguf_spec_fill_in(Arena *arena, const char *name, GgufIndices indices) {
    Text text = text_new(arena);
    for (size_t length;; name += length + 1) {
        length = strcspn(name, ".");
        const int *index = index_named(&indices, name, length);
        if (index && *index >= 0) text_add(&text, "%d", *index);
        else text_append(&text, name, length);
        if (!name[length]) return text.chars;
        text_append(&text, ".", 1);
    }
}
