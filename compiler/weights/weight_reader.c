#include "compiler/weights/weight_reader.h"

#include "compiler/base/text.h"
#include "compiler/weights/gguf_weight.h"
#include "compiler/weights/prequantized.h"

struct WeightReader {
    Arena *arena;
    Checkpoint *checkpoint;
    const Precision *precision;
    QuantConfig config;
    StringList layers, others; // the modules so far
    bool has_codes, has_fp8;
};

static bool needs_floats(const QuantRule *rule) {
    return rule_quantizes(rule) && !rule->is_default;
}

static const char *rule_origin(const QuantRule *rule) {
    return rule->location.file ? "this format" : rule->flag;
}

static void refuse_quantizing_twice(const WeightReader *reader, const QuantRule *rule) {
    if (!reader->config.quantizes || !needs_floats(rule)) return;
    fatal_at(rule->location,
             "%s says that the checkpoint is quantized already, so it cannot become %s; leave out %s to keep its "
             "values, or start from the unquantized checkpoint",
             reader->config.path, rule_format_name(reader->arena, rule), rule_origin(rule));
}

static void warn_of_padding(Arena *arena, const QuantRule *rule) {
    if (rule->to.group % CHUNK_COLUMNS && rule->to.group != LEAST_GROUP)
        note("warning: %s pads each group to a multiple of %d columns, which costs space and time",
             quantization_name(arena, rule->to), rule->to.group < LEAST_GROUP ? LEAST_GROUP : CHUNK_COLUMNS);
}

WeightReader *weight_reader_new(Checkpoint *checkpoint) {
    const Precision *precision = &checkpoint->spec->precision;
    WeightReader *reader = NEW(checkpoint->arena, WeightReader, checkpoint->arena, checkpoint, precision,
                               .config = quant_config_read(checkpoint));
    refuse_quantizing_twice(reader, &precision->layers);
    warn_of_padding(reader->arena, &precision->layers);
    warn_of_padding(reader->arena, &precision->head);
    FOR_EACH (rule, precision->rules) {
        refuse_quantizing_twice(reader, &rule);
        warn_of_padding(reader->arena, &rule);
    }
    return reader;
}

Checkpoint *weight_reader_checkpoint(const WeightReader *reader) {
    return reader->checkpoint;
}

// The spec's rules

static bool matches_any(const char *pattern, StringList modules) {
    FOR_EACH (module, modules)
        if (text_matches_path(pattern, module)) return true;
    return false;
}

static const QuantRule *rule_for(const Precision *precision, StringList names, WeightRequest request) {
    const WeightUse use = request.use;
    static const QuantRule none;
    FOR_EACH (kept, precision->kept)
        if (matches_any(kept.pattern, names)) return &none;
    if (use != USE_LAYER) return use == USE_POSITIONS ? &none : &precision->head;
    FOR_EACH (rule, precision->rules)
        if (matches_any(rule.pattern, names)) return &precision->rules.items[rule_index];
    return request.is_sensitive ? &none : &precision->layers;
}

static _Noreturn void refuse_unmatched(const WeightReader *reader, QuantRule rule) {
    if (matches_any(rule.pattern, reader->others))
        fatal_at(rule.location, "'%s' matches no layer; 'head' gives the format of the head and the embedding",
                 rule.pattern);
    StringList endings = {0};
    FOR_EACH (module, reader->layers)
        text_add_once(reader->arena, &endings, strchr(module, '.') ? strrchr(module, '.') + 1 : module);
    fatal_at(rule.location, "'%s' matches no module; the layers' names end in %s", rule.pattern,
             text_join(reader->arena, endings, ", "));
}

void weight_reader_finish(const WeightReader *reader) {
    const Precision *precision = reader->precision;
    FOR_EACH (rule, precision->kept)
        if (!matches_any(rule.pattern, reader->layers) && !matches_any(rule.pattern, reader->others))
            refuse_unmatched(reader, rule);
    FOR_EACH (rule, precision->rules)
        if (!matches_any(rule.pattern, reader->layers)) refuse_unmatched(reader, rule);
    if (reader->config.quantizes && !reader->has_codes)
        fatal(
            "%s says that the checkpoint is quantized, but all its matrices are floats; to use them as they are, write "
            "'config: {quantization_config: null}' in a spec",
            reader->config.path);
    if (precision->activations == ACTIVATIONS_FP8 && !reader->has_fp8)
        fatal_at(precision->activations_location,
                 "FP8 activations need FP8 weights, from the checkpoint or from a format such as fp8-channel");
}

// Matrices

static DType configured_dtype(Checkpoint *checkpoint) {
    const char *name = json_string_value(checkpoint_setting(checkpoint, "dtype"));
    if (!name) name = json_string_value(checkpoint_setting(checkpoint, "torch_dtype"));
    return name && text_equal(name, "float16") ? DTYPE_F16 : DTYPE_BF16;
}

// Of two tied tensors, the one that both use. If they differ they stay apart, as in transformers.
static const Tensor *shared_tensor(const Tensor *own, const Tensor *other) {
    if (!own || !other) return own ? own : other;
    return strcmp(other->name, own->name) < 0 && checkpoint_same_values(own, other) ? other : own;
}

static bool open_codes(WeightReader *reader, WeightRequest request, const char *module, WeightUse use, Weight *weight) {
    request.module = module, request.use = use;
    if (!prequantized_open(reader->checkpoint, &reader->config, request, weight)) return false;
    weight->dtype = weight->layout.scale_format == F16 ? DTYPE_F16 : configured_dtype(reader->checkpoint);
    checkpoint_take_if_zero(reader->checkpoint, arena_format(reader->arena, "%s.bias", module)); // which quantizers add
    return reader->has_codes = true;
}

static void open_slice(WeightReader *reader, WeightRequest request, Shape shape, Weight *weight) {
    const char *name = prequantized_stack_name(reader->checkpoint, request.module, "weight");
    Shape stacked = {3, {request.experts, shape.sizes[0], shape.sizes[1]}};
    const Tensor *stack = checkpoint_take_floats(reader->checkpoint, request.location, name, stacked);
    if (!stack) checkpoint_report_missing(reader->checkpoint, request.location, name, stacked);
    weight->tensor = checkpoint_slice(reader->arena, stack, request.expert);
    weight->dtype = stack->dtype;
}

static const char *shard_name(const WeightReader *reader, WeightRequest request, int index) {
    return arena_format(reader->arena, "%s.%s%d.weight", request.module, request.shards, index);
}

// They may have any numbers of rows, and are all floats or all FP8.
static void open_shards(WeightReader *reader, WeightRequest request, Weight *weight) {
    for (int row = 0; row < request.rows;) {
        const char *name = shard_name(reader, request, weight->shards.count);
        const Tensor *tensor = checkpoint_peek(reader->checkpoint, name);
        Shape shape = {2, {request.rows - row, request.columns}};
        if (!tensor) checkpoint_report_missing(reader->checkpoint, request.location, name, shape);
        if (tensor->shape.rank == 2) shape.sizes[0] = min_of(shape.sizes[0], tensor->shape.sizes[0]);
        if (text_equal(tensor->type, "F8_E4M3"))
            checkpoint_take_shaped(reader->checkpoint, request.location, name, shape);
        else checkpoint_take_floats(reader->checkpoint, request.location, name, shape);
        if (!weight->tensor) weight->tensor = tensor, weight->dtype = tensor->dtype;
        if (!text_equal(tensor->type, weight->tensor->type))
            fatal_at(request.location, "tensor '%s' is %s, but '%s' is %s", tensor->name, tensor->type,
                     weight->tensor->name, weight->tensor->type);
        PUSH(reader->arena, weight->shards, {tensor, row});
        row += shape.sizes[0];
    }
}

static void open_stored(WeightReader *reader, WeightRequest request, Weight *weight) {
    Checkpoint *checkpoint = reader->checkpoint;
    if (request.shards && checkpoint_peek(checkpoint, shard_name(reader, request, 0)))
        open_shards(reader, request, weight);
    if (open_codes(reader, request, request.module, request.use, weight) || weight->shards.count) return;
    Shape shape = request.order.transposed ? (Shape){2, {request.columns, request.rows}}
                                           : (Shape){2, {request.rows, request.columns}};
    if (request.experts) {
        open_slice(reader, request, shape, weight);
        return;
    }
    const char *name = arena_format(reader->arena, "%s.weight", request.module);
    const Tensor *own = checkpoint_take_floats(checkpoint, request.location, name, shape), *other = NULL;
    if (request.tied_to) {
        WeightUse use = request.use == USE_HEAD ? USE_TOKENS : request.use == USE_TOKENS ? USE_HEAD : request.use;
        if (!own && open_codes(reader, request, request.tied_to, use, weight)) return;
        const char *tied_name = arena_format(reader->arena, "%s.weight", request.tied_to);
        other = checkpoint_peek(checkpoint, tied_name);
        other =
            other && other->is_float ? checkpoint_take_floats(checkpoint, request.location, tied_name, shape) : NULL;
    }
    weight->tensor = shared_tensor(own, other);
    if (!weight->tensor) checkpoint_report_missing(checkpoint, request.location, name, shape);
    weight->dtype = weight->tensor->dtype;
}

// Synthetic weights take only their formats from the file.
static void open_gguf(WeightReader *reader, WeightRequest request, Weight *weight) {
    Checkpoint *checkpoint = reader->checkpoint;
    Arena *arena = reader->arena;
    const char *own = request.experts ? prequantized_stack_name(checkpoint, request.module, "weight")
                                      : arena_format(arena, "%s.weight", request.module);
    Shape shape = request.experts ? (Shape){3, {request.experts, request.rows, request.columns}}
                                  : (Shape){2, {request.rows, request.columns}};
    const TensorView *view = checkpoint_take_view(checkpoint, request.location, weight->storage = own, shape);
    if (!view && request.tied_to) {
        weight->storage = arena_format(arena, "%s.weight", request.tied_to);
        view = checkpoint_take_view(checkpoint, request.location, weight->storage, shape);
    }
    if (!view) checkpoint_report_missing(checkpoint, request.location, own, shape);
    if (request.experts) {
        view = view_part(arena, request.location, view, 0, request.expert, 1);
        weight->storage = arena_format(arena, "%s[%d]", own, request.expert);
    }
    gguf_weight_open(checkpoint, request.location, view, weight);
}

// The format that a checkpoint with this configuration would have, but with its groups in order.
static const Scheme *synthetic_scheme(WeightReader *reader, WeightRequest request) {
    const QuantConfig *config = &reader->config;
    bool reached =
        request.use == USE_LAYER || (request.use == USE_HEAD && config->head) || config->method == METHOD_COMPRESSED;
    if (!reached || request.is_sensitive || !config->rules.count) return NULL;
    StringList names = spec_spellings_of(reader->arena, reader->checkpoint->spec, request.module);
    const Scheme *scheme = quant_config_scheme(config, names, request.use, false);
    if (!scheme || !format_is_quantized(scheme->quantization.format)) return NULL;
    reader->has_codes = true;
    return scheme;
}

// None if the spec has no patterns, since a model may have tens of thousands of experts.
static StringList names_for_patterns(const WeightReader *reader, WeightRequest request) {
    if (!reader->precision->kept.count && !reader->precision->rules.count) return (StringList){0};
    StringList names = spec_spellings_of(reader->arena, reader->checkpoint->spec, request.module);
    if (request.known_as) PUSH(reader->arena, names, request.known_as);
    return names;
}

Weight *weight_reader_open(WeightReader *reader, WeightRequest request) {
    Arena *arena = reader->arena;
    Weight *weight = NEW(arena, Weight, request.module, .rows = request.rows, request.columns, request.order);
    weight->model_rows = request.rows;
    weight->by_token = request.use == USE_TOKENS || request.use == USE_HEAD;
    StringList names = names_for_patterns(reader, request);
    FOR_EACH (name, names) {
        if (request.use == USE_LAYER) PUSH(arena, reader->layers, name);
        else PUSH(arena, reader->others, name);
    }
    const Scheme *scheme = NULL;
    if (reader->checkpoint->gguf) {
        open_gguf(reader, request, weight);
    } else if (reader->checkpoint->synthetic) {
        const char *first =
            request.tied_to && strcmp(request.tied_to, request.module) < 0 ? request.tied_to : request.module;
        weight->storage = checkpoint_first_name(reader->checkpoint, arena_format(arena, "%s.weight", first));
        weight->dtype = configured_dtype(reader->checkpoint);
        scheme = synthetic_scheme(reader, request);
    } else {
        open_stored(reader, request, weight);
        weight->storage = weight->tensor->name;
    }

    const QuantRule *rule = rule_for(reader->precision, names, request);
    if ((weight->codes || scheme) && needs_floats(rule))
        fatal_at(rule->location, "'%s' is quantized already, so it cannot become %s; leave out %s",
                 reader->checkpoint->gguf ? weight->tensor->name : request.module, rule_format_name(arena, rule),
                 rule_origin(rule));
    if (!weight->codes) {
        weight->quantization = scheme ? scheme->quantization : rule->to;
        weight->is_auto = rule->auto_bits > 0;
        weight->rounding = ROUND_DYNAMIC;
        weight_lay_out(arena, weight, scheme && scheme->zeros, NULL);
    }
    bool fp8 = weight->layout.format == E4M3 && request.use <= USE_HEAD;
    reader->has_fp8 |= fp8;
    if (!fp8 || reader->precision->activations != ACTIVATIONS_FP8)
        weight->rounding = ROUND_PLAINLY, weight->input_scale = 0;
    if (reader->checkpoint->synthetic) weight->tensor = NULL, weight->codes = NULL, weight->floats = NULL;
    return weight;
}
