// What a spec, or the flags in its place, ask of numbers: `quant`, `activations` and `kv_cache`.
#pragma once

#include "compiler/spec/quantization.h"
#include "compiler/spec/yaml_tree.h"

typedef struct QuantRule {
    const char *pattern;
    Quantization to;
    Location location;
    double auto_bits; // of auto-BITS, which leaves `to` unquantized; else 0
    const char *flag; // that gave it, if no spec did
    bool is_default;  // nobody asked for it, so it leaves alone what the checkpoint has quantized
} QuantRule;

static inline bool rule_quantizes(const QuantRule *rule) {
    return rule->auto_bits > 0 || format_is_quantized(rule->to.format);
}

const char *rule_format_name(Arena *arena, const QuantRule *rule);

typedef enum Activations { ACTIVATIONS_AUTO, ACTIVATIONS_FLOAT, ACTIVATIONS_FP8 } Activations;

extern const char *const activations_names[ACTIVATIONS_FP8 + 1];

typedef struct Precision {
    QuantRule layers, head; // with no pattern
    LIST(QuantRule) kept;   // come before all others
    LIST(QuantRule) rules;  // for the layers; the first that matches decides
    const char *text_path;  // what auto-BITS calibrates on, or NULL
    Location text_location;
    Activations activations;
    Location activations_location;
    bool fp8_cache;
    bool precise; // --precise
} Precision;

// The values of the flags. NULL is for one that was not given.
typedef struct PrecisionFlags {
    const char *quant, *quant_head, *calibrate, *activations, *kv_cache;
} PrecisionFlags;

void precision_read_quant(Arena *arena, Precision *precision, const Yaml *value);
void precision_read_activations(Arena *arena, Precision *precision, const Yaml *value);
void precision_read_kv_cache(Arena *arena, Precision *precision, const Yaml *value);

// Returns what is wrong with a flag, or NULL.
const char *precision_apply_flags(Arena *arena, Precision *precision, PrecisionFlags flags);

// Gives a draft model one format for its layers and its head. Returns what is wrong with that, or NULL.
const char *precision_apply_draft_quant(Arena *arena, Precision *precision, const char *format, Location location);

// For the draft of a quantized model: does so with the usual format, unless the draft's own spec names any.
void precision_default_draft_quant(Arena *arena, Precision *precision);

// Refuses what the spec and the flags ask for together, if it cannot be.
void precision_check(const Precision *precision);
