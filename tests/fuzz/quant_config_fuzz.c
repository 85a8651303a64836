// The input is the quantization_config of a config.json. Each scheme that it gives a module must lay out a matrix.
#include <stdlib.h>

#include "compiler/weights/quant_config.h"
#include "compiler/weights/weight.h"
#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "tests/fuzz/refusal.h"

static const struct {
    const char *name;
    WeightUse use;
} modules[] = {
    {"model.layers.0.self_attn.q_proj", USE_LAYER},
    {"model.layers.1.mlp.experts.3.down_proj", USE_LAYER},
    {"model.embed_tokens", USE_TOKENS},
    {"lm_head", USE_HEAD},
};

static void read_config(Arena *arena, const void *config) {
    Checkpoint checkpoint = {arena, spec_new(arena), .config_path = "config.json", .config = (json_t *)config};
    QuantConfig quant = quant_config_read(&checkpoint);
    for (size_t i = 0; i < 2 * COUNT_OF(modules); i++) {
        StringList names = {0};
        PUSH(arena, names, modules[i / 2].name);
        const Scheme *scheme = quant_config_scheme(&quant, names, modules[i / 2].use, i % 2);
        if (!scheme || !format_is_quantized(scheme->quantization.format)) continue;
        Weight weight = {.rows = 40, .columns = 200, .dtype = DTYPE_BF16, .quantization = scheme->quantization};
        weight_lay_out(arena, &weight, scheme->zeros, NULL);
        if (!weight.layout.group || weight.layout.columns < weight.columns || panel_bytes(weight.layout) <= 0 ||
            !*weight_format_name(arena, &weight))
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    json_t *section = json_parse((const char *)bytes, size, "config.json", &(Error){0});
    if (!section) return 0;
    json_t *config = json_pack("{so}", "quantization_config", section);
    survives(read_config, config);
    json_decref(config);
    return 0;
}
