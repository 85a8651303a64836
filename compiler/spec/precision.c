#include "compiler/spec/precision.h"

#include <stdlib.h>
#include <strings.h>

#include "compiler/base/text.h"
#include "compiler/spec/spec.h"
#include "runtime/base/numbers.h"

enum { LEAST_AUTO_BITS = 3, MOST_AUTO_BITS = 8 };

const char *const activations_names[] = {"auto", "float", "fp8"};

const char *rule_format_name(Arena *arena, const QuantRule *rule) {
    return rule->auto_bits > 0 ? arena_format(arena, "auto-%g", rule->auto_bits) : quantization_name(arena, rule->to);
}

// Each parser returns what is wrong, or NULL.

static bool is_auto(const char *text) {
    return strncasecmp(text, "auto", strlen("auto")) == 0;
}

static const char *parse_format(Arena *arena, const char *text, Quantization *quantization) {
    if (is_auto(text))
        return arena_format(
            arena, "'%s' is for the layers as a whole; the head and rules take a format such as int8-g32", text);
    bool is_null = strcasecmp(text, "null") == 0 || text_equal(text, "~");
    if (quantization_parse(arena, is_null ? "none" : text, quantization)) return NULL;
    return arena_format(arena,
                        "unknown format '%s'; ingot quantizes to auto-BITS (such as auto-4.5), intB-gN and "
                        "intB-channel with B from 2 to 8 (such as "
                        "int4-g128), fp8-tensor, fp8-channel, fp8-block, mxfp4, nvfp4, and GGUF's types such as q4_k; "
                        "none keeps the checkpoint's floats",
                        text);
}

static const char *parse_layers(Arena *arena, const char *text, QuantRule *rule) {
    *rule = (QuantRule){.location = rule->location};
    if (!is_auto(text)) return parse_format(arena, text, &rule->to);
    const char *rest = text + strlen("auto");
    char *end = NULL;
    if ((*rest == '-' || *rest == '_') && !rest[1 + strspn(rest + 1, "0123456789.")])
        rule->auto_bits = strtod(rest + 1, &end);
    if (end && !*end && rule->auto_bits >= LEAST_AUTO_BITS && rule->auto_bits <= MOST_AUTO_BITS) return NULL;
    return arena_format(arena, "auto-BITS takes from %d to %d bits a weight, as in auto-4.5, not '%s'", LEAST_AUTO_BITS,
                        MOST_AUTO_BITS, text);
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

static void read_layers(Arena *arena, Precision *precision, const Yaml *format) {
    precision->layers.location = format->location;
    refuse_if(parse_layers(arena, yaml_tree_text(format, "a format"), &precision->layers), format);
}

static void read_quant_key(Arena *arena, Precision *precision, const Yaml *key) {
    const char *name = key->scalar.text;
    if (text_equal(name, "format")) {
        read_layers(arena, precision, key->value);
    } else if (text_equal(name, "calibrate")) {
        precision->text_location = key->value->location;
        precision->text_path = spec_locate(arena, key->location.file->name, yaml_tree_text(key->value, "calibrate"));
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
        fatal_at(key->location, "unknown key '%s'; quant has format, calibrate, head, keep and rules", name);
    }
}

void precision_read_quant(Arena *arena, Precision *precision, const Yaml *value) {
    precision->layers = precision->head = (QuantRule){0};
    precision->kept.count = precision->rules.count = 0;
    precision->text_path = NULL;
    if (value->kind == YAML_TREE_SCALAR && *value->scalar.text) {
        read_layers(arena, precision, value);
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
        problem = parse_layers(arena, flags.quant, &precision->layers);
        precision->layers.flag = "--quant";
        if (!rule_quantizes(&precision->layers)) precision->rules.count = 0;
        if (!(precision->layers.auto_bits > 0)) precision->text_path = NULL;
    }
    if (flags.calibrate) precision->text_path = flags.calibrate, precision->text_location = (Location){0};
    if (flags.quant_head && !problem) {
        precision->head.location = (Location){0}, precision->head.flag = "--quant-head";
        problem = parse_format(arena, flags.quant_head, &precision->head.to);
    }
    if (flags.activations && !problem) {
        precision->activations_location = (Location){0};
        problem = parse_activations(arena, flags.activations, &precision->activations);
    }
    return flags.kv_cache && !problem ? parse_cache(arena, flags.kv_cache, &precision->fp8_cache) : problem;
}

// Drafts

// It halves what a draft reads, and changes few of its guesses. Fewer bits cost a small model much more.
#define USUAL_DRAFT_FORMAT "int8-g32"

const char *precision_apply_draft_quant(Arena *arena, Precision *precision, const char *format, Location location) {
    PrecisionFlags flags = {format, .quant_head = is_auto(format) ? USUAL_DRAFT_FORMAT : format};
    const char *problem = precision_apply_flags(arena, precision, flags);
    precision->layers.location = precision->head.location = location;
    precision->layers.flag = precision->head.flag = "--draft-quant";
    return problem;
}

void precision_default_draft_quant(Arena *arena, Precision *precision) {
    if (precision->layers.location.file || precision->head.location.file || precision->rules.count) return;
    precision_apply_draft_quant(arena, precision, USUAL_DRAFT_FORMAT, (Location){0});
    precision->layers.is_default = precision->head.is_default = true;
}

// The whole

void precision_check(const Precision *precision) {
    if (precision->text_path && !(precision->layers.auto_bits > 0))
        fatal_at(precision->text_location, "only auto-BITS uses a text to calibrate on; add %s",
                 precision->text_location.file ? "'format: auto-4.5'" : "--quant auto-4.5");
}
