#include "compiler/weights/quant_config.h"

#include <fnmatch.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "compiler/base/text.h"
#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/base/pattern.h"

// A JSON object, with what an error needs to name its keys.
typedef struct Section {
    Arena *arena;
    Checkpoint *checkpoint; // NULL if the keys need not be marked as read
    const char *path, *name;
    json_t *object;
} Section;

#define REFUSE(section, key, ...)                                                                                      \
    fatal("%s: %s %s", (section).path, key_name(section, key), arena_format((section).arena, __VA_ARGS__))

static const char *key_name(Section section, const char *key) {
    return arena_format(section.arena, "%s%s%s", section.name, *section.name ? "." : "", key);
}

static void mark_read(Section section, const char *key) {
    const SideConfig *side = &section.checkpoint->side_config;
    const char *name = key_name(section, key);
    checkpoint_mark_read(section.checkpoint,
                         section.path == side->path ? arena_format(section.arena, "%s.%s", side->name, name) : name);
}

// NULL if it is missing or null. Marks the key as read.
static json_t *get(Section section, const char *key) {
    if (section.checkpoint) mark_read(section, key);
    json_t *value = json_object_get(section.object, key);
    return json_is_null(value) ? NULL : value;
}

// Of a key and its synonym, the one to read.
static const char *either(Section section, const char *key, const char *synonym) {
    return !get(section, key) && get(section, synonym) ? synonym : key;
}

static Section get_section(Section section, const char *key) {
    if (get(section, key) && !json_is_object(get(section, key))) REFUSE(section, key, "must be an object");
    return (Section){section.arena, section.checkpoint, section.path, key_name(section, key), get(section, key)};
}

static const char *get_text(Section section, const char *key, const char *otherwise) {
    if (!get(section, key)) return otherwise;
    if (!json_is_string(get(section, key))) REFUSE(section, key, "must be a string");
    return arena_format(section.arena, "%s", json_string_value(get(section, key)));
}

static bool get_boolean(Section section, const char *key, bool otherwise) {
    if (get(section, key) && !json_is_boolean(get(section, key))) REFUSE(section, key, "must be true or false");
    return get(section, key) ? json_is_true(get(section, key)) : otherwise;
}

static int whole_number(Section section, const char *key, const json_t *value) {
    double number = json_number_value(value);
    if (!json_is_number(value) || number != floor(number) || fabs(number) > INT_MAX)
        REFUSE(section, key, value ? "must be a whole number" : "is missing");
    return (int)number;
}

static StringList get_texts(Section section, const char *key) {
    StringList texts = {0};
    json_t *given = get(section, key);
    for (size_t i = 0; i < (json_is_array(given) ? json_array_size(given) : given != NULL); i++) {
        const char *text = json_string_value(json_is_array(given) ? json_array_get(given, i) : given);
        if (!text) REFUSE(section, key, "must be a list of strings");
        PUSH(section.arena, texts, arena_format(section.arena, "%s", text));
    }
    return texts;
}

// The index of the key's value among `choices`, which end with NULL. Letter case does not matter.
static int get_choice(Section section, const char *key, const char *otherwise, const char *const *choices) {
    const char *given = get_text(section, key, otherwise);
    StringList known = {0};
    while (choices[known.count]) {
        if (given && strcasecmp(given, choices[known.count]) == 0) return known.count;
        PUSH(section.arena, known, choices[known.count]);
    }
    REFUSE(section, key, "is %s; ingot reads %s", given ? arena_format(section.arena, "'%s'", given) : "missing",
           text_join(section.arena, known, ", "));
}

#define CHOICE(section, key, otherwise, ...)                                                                           \
    get_choice(section, key, otherwise, (const char *const[]){__VA_ARGS__, NULL})

static int get_number(Section section, const char *key, int otherwise) {
    return get(section, key) ? whole_number(section, key, get(section, key)) : otherwise;
}

static int get_bits(Section section, const char *key) {
    return whole_number(section, key, get(section, key));
}

static Quantization named_format(Section section, const char *name) {
    Quantization quantization = {0};
    quantization_parse(section.arena, name, &quantization);
    return quantization;
}

// 0 for a whole row.
static int get_group(Section section, const char *key) {
    int group = whole_number(section, key, get(section, key));
    if (group < 1 && group != -1) REFUSE(section, key, "is %d; it must be positive, or -1 for whole rows", group);
    return group == -1 ? 0 : group;
}

static void get_block(Section section, const char *key, Quantization *quantization) {
    json_t *block = get(section, key);
    if (json_array_size(block) == 2) {
        quantization->block_rows = whole_number(section, key, json_array_get(block, 0));
        quantization->group = whole_number(section, key, json_array_get(block, 1));
    }
    if (quantization->block_rows < 1 || quantization->group < 1) REFUSE(section, key, "must be two positive sizes");
}

// Patterns

// Whether `parts` stands in the module's path, from a dot or its start to a dot or its end.
static bool has_parts(const char *module, const char *parts) {
    size_t length = strlen(parts) - text_ends_with(parts, ".");
    if (strncmp(module, parts, length) == 0 && (module[length] == '.' || !module[length])) return true;
    return strchr(module, '.') && has_parts(strchr(module, '.') + 1, parts);
}

static bool rule_matches(const QuantConfig *config, const SchemeRule *rule, const char *module, WeightUse use) {
    bool matches = false;
    Error error;
    switch (rule->kind) {
    case MATCH_NAME: return text_equal(rule->text, module);
    case MATCH_CLASS: return text_equal(rule->text, use >= USE_TOKENS ? "Embedding" : "Linear");
    case MATCH_PARTS: return has_parts(module, rule->text);
    case MATCH_GLOB: return fnmatch(rule->text, module, 0) == 0;
    case MATCH_REGEX:
        if (!pattern_matches_start(rule->text, module, &matches, &error))
            fatal("%s: %s has the pattern '%s': %s", config->path, rule->scheme.key, rule->text, error.message);
        return matches;
    default: return true;
    }
}

static bool names_modules(const SchemeRule *rule) {
    return rule->kind != MATCH_ALL && rule->kind != MATCH_CLASS;
}

static int compare_rules(const void *a, const void *b) {
    return strcmp(((const SchemeRule *)a)->text, ((const SchemeRule *)b)->text);
}

static const Scheme *listed_scheme(const QuantConfig *config, const char *module) {
    const SchemeRule *found = NULL;
    for (size_t length = config->listed.count ? strlen(module) : 0; length && !found; length--) {
        if (module[length] && module[length] != '.') continue;
        char *start = strndup(module, length);
        if (!start) fatal("out of memory");
        found = bsearch(&(SchemeRule){.text = start}, config->listed.items, config->listed.count, sizeof *found,
                        compare_rules);
        free(start);
    }
    return found ? &found->scheme : NULL;
}

const Scheme *quant_config_scheme(const QuantConfig *config, StringList names, WeightUse use, bool has_codes) {
    const Scheme *general = NULL;
    FOR_EACH (name, names) {
        for (int i = 0; i < config->rules.count; i++) {
            const SchemeRule *rule = &config->rules.items[i];
            bool is_contradicted = name_index && has_codes && !format_is_quantized(rule->scheme.quantization.format);
            if (is_contradicted || !rule_matches(config, rule, name, use)) continue;
            if (names_modules(rule)) return &rule->scheme;
            if (!general) general = &rule->scheme;
            break;
        }
        const Scheme *listed = listed_scheme(config, name);
        if (listed) return listed;
    }
    return general;
}

// Methods

// What `section` gives replaces what `scheme` has.
static Scheme read_gptq_scheme(Section section, Scheme scheme) {
    bool first = !format_is_quantized(scheme.quantization.format);
    int bits = first || get(section, "bits") ? get_bits(section, "bits") : format_bits(scheme.quantization.format);
    if ((bits < 2 || bits > 4) && bits != 8)
        REFUSE(section, "bits", "is %d; ingot reads GPTQ of 2, 3, 4 and 8 bits", bits);
    scheme.quantization.format = integer_format(bits);
    if (first || get(section, "group_size")) scheme.quantization.group = get_group(section, "group_size");
    scheme.zeros = !get_boolean(section, "sym", !scheme.zeros);
    if (get(section, "desc_act"))
        scheme.order = get_boolean(section, "desc_act", false) ? GROUPS_REORDERED : GROUPS_IN_ORDER;
    scheme.key = section.name;
    return scheme;
}

// `meta.quantizer` has one or more of "NAME:VERSION". The rest of `meta` does not matter.
static bool is_by_early_gptqmodel(Section section) {
    static const char name[] = "gptqmodel:";
    section.checkpoint = NULL;
    StringList quantizers = get_texts(get_section(section, "meta"), "quantizer");
    FOR_EACH (quantizer, quantizers)
        if (text_starts_with(quantizer, name) && strverscmp(quantizer + strlen(name), "6.1") < 0) return true;
    return false;
}

static void read_gptq(QuantConfig *config, Section section) {
    Arena *arena = section.arena;
    if (get_boolean(section, "is_marlin_format", false))
        REFUSE(section, "is_marlin_format", "is true; ingot reads the formats gptq and gptq_v2");
    config->zeros_less_one =
        CHOICE(section, either(section, "checkpoint_format", "format"), "gptq", "gptq", "gptq_v2") == 0;
    config->early_gptqmodel = is_by_early_gptqmodel(section);
    CHOICE(section, "pack_dtype", "int32", "int32");
    config->head = get_boolean(section, "lm_head", false);
    Scheme usual = read_gptq_scheme(section, (Scheme){.quantization = {.block_rows = 1, .scale_format = BF16}});

    Section dynamic = get_section(section, "dynamic");
    for (int excluding = 1; excluding >= 0; excluding--) { // exceptions first, as GPTQModel wrote the tensors
        const char *key;
        json_t *overrides;
        json_object_foreach (dynamic.object, key, overrides) {
            if (text_starts_with(key, "-:") != excluding) continue;
            const char *regex = arena_format(arena, "%s", excluding || text_starts_with(key, "+:") ? key + 2 : key);
            Scheme scheme = excluding ? (Scheme){.key = key_name(dynamic, key)}
                                      : read_gptq_scheme(get_section(dynamic, key), usual);
            PUSH(arena, config->rules, {MATCH_REGEX, regex, scheme});
        }
    }
    PUSH(arena, config->rules, {MATCH_ALL, .scheme = usual});
}

// Writers take these as substrings, yet "gate" means a router and never a gate_proj. So only whole parts count.
static void read_exclusions(QuantConfig *config, Section section, const char *key) {
    StringList excluded = get_texts(section, key);
    FOR_EACH (parts, excluded)
        PUSH(section.arena, config->rules, {MATCH_PARTS, parts, {.key = key_name(section, key)}});
}

static void read_awq(QuantConfig *config, Section section) {
    CHOICE(section, either(section, "version", "format"), "gemm", "gemm");
    if (text_equal(get_text(section, "backend", ""), "llm-awq"))
        REFUSE(section, "backend", "is 'llm-awq'; ingot reads AutoAWQ's layout");
    const char *bits = either(section, "bits", "w_bit");
    if (get_bits(section, bits) != 4)
        REFUSE(section, bits, "is %d; ingot reads AWQ of 4 bits", get_bits(section, bits));
    if (!get_boolean(section, "zero_point", true))
        REFUSE(section, "zero_point", "is false; ingot reads AWQ with zero points");
    Quantization quantization = {INT4, 1, get_group(section, either(section, "group_size", "q_group_size")),
                                 .scale_format = BF16};
    read_exclusions(config, section, "modules_to_not_convert");
    PUSH(section.arena, config->rules, {MATCH_ALL, .scheme = {quantization, .zeros = true, .key = section.name}});
}

static void read_fp8(QuantConfig *config, Section section) {
    CHOICE(section, "fmt", "e4m3", "e4m3");
    Scheme scheme = {{E4M3, .scale_format = F32}, .fp8_input = ROUND_DYNAMIC, .key = section.name};
    if (get(section, "weight_block_size")) get_block(section, "weight_block_size", &scheme.quantization);
    if (CHOICE(section, "scale_fmt", "float", "float", "ue8m0")) scheme.fp8_input = ROUND_POWER_OF_TWO;
    if (CHOICE(section, "activation_scheme", "dynamic", "dynamic", "static")) scheme.fp8_input = ROUND_STATIC;
    read_exclusions(config, section, "ignored_layers");
    read_exclusions(config, section, "modules_to_not_convert");
    PUSH(section.arena, config->rules, {MATCH_ALL, .scheme = scheme});
}

// NVIDIA's Model Optimizer. Its names differ also by how they round activations.
static Scheme read_modelopt_scheme(Section section) {
    static const char *const algorithms[] = {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "NVFP4", "W4A16_NVFP4",
                                             NULL};
    static const char *const formats[] = {"fp8-tensor", "fp8-channel", "fp8-block", "nvfp4", "nvfp4"};
    int algorithm = get_choice(section, "quant_algo", NULL, algorithms);
    Quantization quantization = named_format(section, formats[algorithm]);
    int group = get_number(section, "group_size", quantization.group);
    if (quantization.group && group != quantization.group)
        REFUSE(section, "group_size", "is %d; ingot reads %s with %d", group, algorithms[algorithm],
               quantization.group);
    return (Scheme){quantization, .fp8_input = algorithm ? ROUND_DYNAMIC : ROUND_STATIC, .key = section.name};
}

// There may be one for each expert.
static void read_modelopt_layers(QuantConfig *config, Section layers) {
    layers.checkpoint = NULL;
    const char *module;
    json_t *value;
    json_object_foreach (layers.object, module, value)
        PUSH(layers.arena, config->listed,
             {MATCH_NAME, arena_format(layers.arena, "%s", module), read_modelopt_scheme(get_section(layers, module))});
    qsort(config->listed.items, config->listed.count, sizeof *config->listed.items, compare_rules);
}

// Its own file has the settings one level down.
static void read_modelopt(QuantConfig *config, Section section) {
    if (get(section, "quantization")) section = get_section(section, "quantization");
    const char *key = either(section, "exclude_modules", "ignore");
    StringList excluded = get_texts(section, key);
    FOR_EACH (glob, excluded) PUSH(section.arena, config->rules, {MATCH_GLOB, glob, {.key = key_name(section, key)}});
    if (strcasecmp(get_text(section, "quant_algo", ""), "MIXED_PRECISION") != 0) {
        PUSH(section.arena, config->rules, {MATCH_ALL, .scheme = read_modelopt_scheme(section)});
        return;
    }
    Section layers = get_section(section, "quantized_layers");
    if (!json_object_size(layers.object))
        REFUSE(section, "quantized_layers", "must give the modules of MIXED_PRECISION");
    read_modelopt_layers(config, layers);
    PUSH(section.arena, config->rules, {MATCH_ALL, .scheme.key = layers.name});
}

static SchemeRule experts_in_mxfp4(const char *key) {
    return (SchemeRule){MATCH_PARTS, "experts", {{E2M1, 1, MXFP4_GROUP, .scale_format = E8M0}, .key = key}};
}

static void read_mxfp4(QuantConfig *config, Section section) {
    PUSH(section.arena, config->rules, experts_in_mxfp4(section.name));
    PUSH(section.arena, config->rules, {MATCH_ALL, .scheme.key = section.name});
}

static void check_compressed_format(Section section) {
    CHOICE(section, "format", "dense", "pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
           "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision", "dense");
}

// NVFP4 and MXFP4 differ in their groups.
static Quantization read_compressed_fp4(Section weights) {
    bool has_tensor_scale = CHOICE(weights, "strategy", "group", "group", "tensor_group");
    Quantization quantization = named_format(weights, has_tensor_scale ? "nvfp4" : "mxfp4");
    if (get_group(weights, "group_size") != quantization.group)
        REFUSE(weights, "group_size",
               "is %d; ingot reads floats of 4 bits as NVFP4 (the strategy tensor_group, with 16) and MXFP4 (group, "
               "with 32)",
               get_group(weights, "group_size"));
    return quantization;
}

static Quantization read_compressed_quantization(Section weights, bool has_zeros) {
    enum { TENSOR, CHANNEL, GROUP, BLOCK };
    bool floats = CHOICE(weights, "type", "int", "int", "float");
    int bits = get_bits(weights, "num_bits");
    if (floats ? bits != 4 && bits != 8 : bits < 2 || bits > 8)
        REFUSE(weights, "num_bits", "is %d; ingot reads floats of 4 and 8 bits, and integers of 2 to 8", bits);
    if (floats && has_zeros) REFUSE(weights, "symmetric", "is false; ingot reads floats without zero points");
    if (floats && bits == 4) return read_compressed_fp4(weights);
    Quantization quantization = {floats ? E4M3 : integer_format(bits), .scale_format = floats ? F32 : BF16};
    const char *implied = !get(weights, "group_size")        ? "tensor"
                          : get_group(weights, "group_size") ? "group"
                                                             : "channel";
    int strategy = CHOICE(weights, "strategy", implied, "tensor", "channel", "group", "block");
    quantization.block_rows = strategy == CHANNEL || strategy == GROUP;
    if (strategy == GROUP) quantization.group = get_group(weights, "group_size");
    if (strategy == BLOCK) get_block(weights, "block_structure", &quantization);
    return quantization;
}

static Scheme read_compressed_scheme(Section group) {
    check_compressed_format(group);
    Section weights = get_section(group, "weights"), inputs = get_section(group, "input_activations");
    bool has_zeros = !get_boolean(weights, "symmetric", true);
    Scheme scheme = {read_compressed_quantization(weights, has_zeros), has_zeros, .fp8_input = ROUND_DYNAMIC,
                     .key = weights.name};
    bool reordered = json_is_boolean(get(weights, "actorder"))
                         ? get_boolean(weights, "actorder", false)
                         : CHOICE(weights, "actorder", "weight", "weight", "static", "group", "dynamic") >= 2;
    if (reordered && scheme.quantization.format == E2M1)
        REFUSE(weights, "actorder", "reorders the columns; ingot reads floats of 4 bits in their own order");
    scheme.order = reordered ? GROUPS_REORDERED : GROUPS_IN_ORDER;
    if (inputs.object && !json_is_true(get(inputs, "dynamic"))) scheme.fp8_input = ROUND_STATIC;
    return scheme;
}

static SchemeRule compressed_rule(const char *target, Scheme scheme) {
    if (text_starts_with(target, "re:")) return (SchemeRule){MATCH_REGEX, target + strlen("re:"), scheme};
    bool is_class = text_equal(target, "Linear") || text_equal(target, "Embedding");
    return (SchemeRule){is_class ? MATCH_CLASS : MATCH_NAME, target, scheme};
}

static void read_compressed(QuantConfig *config, Section section) {
    Arena *arena = section.arena;
    check_compressed_format(section);
    CHOICE(get_section(section, "sparsity_config"), "format", "dense", "dense");
    if (json_object_size(get(get_section(section, "transform_config"), "config_groups")))
        REFUSE(section, "transform_config", "rotates the weights; ingot reads checkpoints without transforms");
    StringList ignored = get_texts(section, "ignore");
    FOR_EACH (target, ignored)
        PUSH(arena, config->rules, compressed_rule(target, (Scheme){.key = key_name(section, "ignore")}));

    config->quantizes = false;
    Section groups = get_section(section, "config_groups");
    for (unsigned kind = MATCH_NAME; kind <= MATCH_CLASS; kind++) {
        const char *name;
        json_t *value;
        json_object_foreach (groups.object, name, value) {
            Section group = get_section(groups, name);
            if (!get(group, "weights")) continue;
            config->quantizes = true;
            Scheme scheme = read_compressed_scheme(group);
            StringList targets = get_texts(group, "targets");
            FOR_EACH (target, targets)
                if (compressed_rule(target, scheme).kind == kind)
                    PUSH(arena, config->rules, compressed_rule(target, scheme));
        }
    }
}

// `whole` is config.json, where a key beside the section may give the routed experts another format.
static QuantConfig read_method(Section section, const char *implied, Section whole) {
    static void (*const readers[])(QuantConfig *, Section) = {read_gptq, read_awq,   read_compressed,
                                                              read_fp8,  read_mxfp4, read_modelopt};
    int method =
        CHOICE(section, "quant_method", implied, "gptq", "awq", "compressed-tensors", "fp8", "mxfp4", "modelopt");
    QuantConfig config = {METHOD_GPTQ + method, section.path, .quantizes = true};
    if (config.method == METHOD_FP8 && CHOICE(whole, "expert_dtype", "fp8", "fp8", "fp4"))
        PUSH(section.arena, config.rules, experts_in_mxfp4("expert_dtype"));
    readers[method](&config, section);
    return config;
}

// For the configurations that name no method.
static const char *implied_method(Section section, const char *otherwise) {
    if (get(section, "load_in_4bit") || get(section, "load_in_8bit")) return "bitsandbytes";
    return get(section, "quant_algo") || get(section, "quantization") ? "modelopt" : otherwise;
}

QuantConfig quant_config_read(Checkpoint *checkpoint) {
    Arena *arena = checkpoint->arena;
    checkpoint_mark_read(checkpoint, "expert_dtype"); // means nothing without FP8
    Section whole = {arena, checkpoint, checkpoint->config_path, "", checkpoint->config};
    Section section = get_section(whole, spec_override(checkpoint->spec, "quantization_config")
                                             ? "quantization_config"
                                             : either(whole, "quantization_config", "compression_config"));
    if (json_object_size(section.object)) return read_method(section, implied_method(section, NULL), whole);
    if (!checkpoint->folder || spec_override(checkpoint->spec, "quantization_config")) return (QuantConfig){0};

    static const char *const names[] = {"quantize_config", "quant_config", "hf_quant_config"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = arena_format(arena, "%s/%s.json", checkpoint->folder, names[i]);
        if (!file_exists(path)) continue;
        checkpoint->side_config = (SideConfig){path, names[i], checkpoint_read_object(path)};
        section = (Section){arena, checkpoint, path, "", checkpoint->side_config.object};
        return read_method(section, implied_method(section, get(section, "w_bit") ? "awq" : "gptq"), whole);
    }
    return (QuantConfig){0};
}
