#include "compiler/spec/precision.h"

#include <strings.h>

#include "compiler/base/text.h"
#include "runtime/base/numbers.h"

const char *const activations_names[] = {"auto", "float", "fp8"};

const char *rule_format_name(Arena *arena, const QuantRule *rule) {
    return rule->auto_bits > 0 ? arena_format(arena, "auto-%g", rule->auto_bits) : quantization_name(arena, rule->to);
}

// Each parser returns what is wrong, or NULL.

static const char *parse_format(Arena *arena, const char *text, Quantization *quantization) {
    bool is_null = strcasecmp(text, "null") == 0 || text_equal(text, "~");
    if (quantization_parse(arena, is_null ? "none" : text, quantization)) return NULL;
    return arena_format(arena,
                        "unknown format '%s'; ingot quantizes to intB-gN and intB-channel with B from 2 to 8 (such as "
                        "int4-g128), fp8-tensor, fp8-channel, fp8-block, mxfp4, nvfp4, and GGUF's types such as q4_k; "
                        "none keeps the checkpoint's floats",
                        text);
}

static const char *parse_activations(Arena *arena, const char *text, Activations *activations) {
    for (size_t i = 0; i < COUNT_OF(activations_names); i++)
        if (strcasecmp(text, activations_names[i]) == 0) return *activations = (Activations)i, NULL;
    return arena_format(arena, "activations are auto, float or fp8, not '%s'", text);
}

static const char *parse_cache(Arena *arena, const char *text, bool *fp8) {
    *fp8 = strcasecmp(text, "fp8") == 0;
    return *fp8 || strcasecmp(text, "auto") == 0 ? NULL
                                                 : arena_format(arena, "the cache is auto or fp8, not '%s'", text);
}

// Specs

static void refuse_if(const char *problem, const Yaml *value) {
    if (problem) fatal_at(value->location, "%s", problem);
}

static QuantRule read_rule(Arena *arena, const Yaml *format) {
    QuantRule rule = {.location = format->location};
    refuse_if(parse_format(arena, yaml_tree_text(format, "a format"), &rule.to), format);
    return rule;
}

static void read_quant_key(Arena *arena, Precision *precision, const Yaml *key) {
    const char *name = key->scalar.text;
    if (text_equal(name, "format")) {
        precision->layers = read_rule(arena, key->value);
    } else if (text_equal(name, "head")) {
        precision->head = read_rule(arena, key->value);
    } else if (text_equal(name, "keep")) {
        YamlList patterns = yaml_tree_scalars(arena, key->value, "a pattern");
        FOR_EACH (pattern, patterns)
            PUSH(arena, precision->kept, {pattern->scalar.text, .location = pattern->location});
    } else if (text_equal(name, "rules")) {
        YamlList patterns = yaml_tree_keys(key->value, "rules");
        FOR_EACH (pattern, patterns)
            PUSH(arena, precision->rules,
                 {pattern->scalar.text, read_rule(arena, pattern->value).to, .location = pattern->location});
    } else {
        fatal_at(key->location, "unknown key '%s'; quant has format, head, keep and rules", name);
    }
}

void precision_read_quant(Arena *arena, Precision *precision, const Yaml *value) {
    precision->layers = precision->head = (QuantRule){0};
    precision->kept.count = precision->rules.count = 0;
    if (value->kind == YAML_TREE_SCALAR && *value->scalar.text) {
        precision->layers = read_rule(arena, value);
        return;
    }
    YamlList keys = yaml_tree_keys(value, "quant");
    FOR_EACH (key, keys) read_quant_key(arena, precision, key);
}

void precision_read_activations(Arena *arena, Precision *precision, const Yaml *value) {
    refuse_if(parse_activations(arena, yaml_tree_text(value, "activations"), &precision->activations), value);
    precision->activations_location = value->location;
}

void precision_read_kv_cache(Arena *arena, Precision *precision, const Yaml *value) {
    refuse_if(parse_cache(arena, yaml_tree_text(value, "kv_cache"), &precision->fp8_cache), value);
}

// Flags

const char *precision_apply_flags(Arena *arena, Precision *precision, PrecisionFlags flags) {
    const char *problem = NULL;
    if (flags.quant) {
        precision->layers.location = (Location){0};
        problem = parse_format(arena, flags.quant, &precision->layers.to);
        if (!format_is_quantized(precision->layers.to.format)) precision->rules.count = 0;
    }
    if (flags.quant_head && !problem) {
        precision->head.location = (Location){0};
        problem = parse_format(arena, flags.quant_head, &precision->head.to);
    }
    if (flags.activations && !problem) {
        precision->activations_location = (Location){0};
        problem = parse_activations(arena, flags.activations, &precision->activations);
    }
    return flags.kv_cache && !problem ? parse_cache(arena, flags.kv_cache, &precision->fp8_cache) : problem;
}
