// What a quantized checkpoint's configuration says of each module. docs/quantization.md lists the methods and keys.
#pragma once

#include "compiler/weights/checkpoint.h"

typedef enum QuantMethod {
    METHOD_NONE,
    METHOD_GPTQ,
    METHOD_AWQ,
    METHOD_COMPRESSED,
    METHOD_FP8,
    METHOD_MXFP4,
    METHOD_MODELOPT
} QuantMethod;

// What a matrix is for, which decides the rules that reach it.
typedef enum WeightUse { USE_LAYER, USE_HEAD, USE_TOKENS, USE_POSITIONS, USE_HASHES } WeightUse;

typedef struct Scheme {
    Quantization quantization; // with the usual format of scales, which synthetic weights get
    bool zeros;                // it has zero points
    enum { GROUPS_UNSTATED, GROUPS_IN_ORDER, GROUPS_REORDERED } order;
    Rounding fp8_input; // how FP8 activations are scaled, if a spec asks for them
    const char *key;    // where the configuration says so
} Scheme;

typedef struct SchemeRule {
    enum { MATCH_NAME, MATCH_REGEX, MATCH_CLASS, MATCH_PARTS, MATCH_GLOB, MATCH_ALL } kind;
    const char *text;
    Scheme scheme;
} SchemeRule;

typedef struct QuantConfig {
    QuantMethod method;
    const char *path;        // of the file that holds it
    bool zeros_less_one;     // GPTQ's first version
    bool early_gptqmodel;    // that library wrote it, before its version 6.1
    bool head;               // MATCH_ALL covers the head, even where no tensors say so
    bool quantizes;          // false if it only has scales for the cache
    LIST(SchemeRule) rules;  // the first that matches decides
    LIST(SchemeRule) listed; // then these, sorted by the module that each names. One also covers its submodules
} QuantConfig;

// Reads `quantization_config`, or else a file beside config.json. Refuses what ingot does not read.
QuantConfig quant_config_read(Checkpoint *checkpoint);

// `names` are a module's spellings, the likeliest first, since a quantizer may have known it by any. A rule that names
// the module comes before one for its class or for all. NULL if no rule matches. A scheme whose format is not quantized
// is a rule's exception; for a module that `has_codes`, only one under its first name counts.
const Scheme *quant_config_scheme(const QuantConfig *config, StringList names, WeightUse use, bool has_codes);
