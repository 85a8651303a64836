#include "compiler/weights/prequantized.h"

#include <math.h>

#include "compiler/base/text.h"
#include "compiler/weights/code_row.h"
#include "compiler/weights/field_table.h"
#include "runtime/base/numbers.h"

typedef struct Prequantized {
    CodeSource source;
    FieldTable codes, scales, zeros;
    float tensor_scale; // NVFP4's
} Prequantized;

// Rows

// The bits of a scale. One that is only an exponent becomes a bf16, unless it is to stay a byte.
static uint32_t scale_bits(const FieldTable *scales, Format format, int block, int group) {
    uint32_t bits = field_table_read(scales, block, group);
    return scales->bits == format_bits(format) ? bits : bits == 0 ? 0x0040 : bits == 255 ? 0x7fc0 : bits << 7;
}

static void read_row(const Weight *weight, int row, CodeRow to) {
    Prequantized prequantized = *(const Prequantized *)weight->codes;
    Shard shard = weight_shard(weight, row);
    prequantized.codes.tensor = shard.tensor;
    IndexRange columns = weight_needed_columns(weight), groups = weight_used_groups(weight);
    for (int column = columns.begin; column < columns.end; column++)
        to.codes[column] = field_table_read(&prequantized.codes, row - shard.first_row, column);
    int block = weight->quantization.block_rows ? row / weight->quantization.block_rows : 0;
    for (int group = groups.begin; group < groups.end; group++) {
        to.scales[group] = scale_bits(&prequantized.scales, weight->layout.scale_format, block, group);
        if (weight->layout.zeros) to.zeros[group] = field_table_read(&prequantized.zeros, block, group);
    }
    to.superblock_scales[0] = bits_of_float(prequantized.tensor_scale);
}

static void release(const Weight *weight) {
    const Prequantized *prequantized = (const Prequantized *)weight->codes;
    const FieldTable *tables[] = {&prequantized->codes, &prequantized->scales, &prequantized->zeros};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        if (tables[i]->tensor) checkpoint_release(tables[i]->tensor);
}

// Tensors

// One module on its way into a weight.
typedef struct ModuleReader {
    Arena *arena;
    Checkpoint *checkpoint;
    const QuantConfig *config;
    const char *module;
    Location location;
    int experts, expert; // as in a WeightRequest
    Weight *weight;
    Scheme scheme;
    int blocks, groups; // of scales, down and across
    int bits;
    Prequantized prequantized;
    const Tensor *group_index; // NULL if the groups are in order
    const int32_t *group_of;   // its values, as a Weight has them
} ModuleReader;

#define CONTRADICT(reader, ...) contradict(reader, arena_format((reader)->arena, __VA_ARGS__))

static _Noreturn void contradict(const ModuleReader *reader, const char *finding) {
    const Scheme *scheme = &reader->scheme;
    fatal("%s, which contradicts %s%s%s (%s%s); correct the one that is wrong", finding, scheme->key,
          *scheme->key ? " in " : "", reader->config->path, quantization_name(reader->arena, scheme->quantization),
          scheme->zeros ? " with zero points" : "");
}

const char *prequantized_stack_name(Checkpoint *checkpoint, const char *parameter, const char *tensor) {
    const char *dotted = arena_format(checkpoint->arena, "%s.%s", parameter, tensor);
    if (checkpoint_peek(checkpoint, dotted)) return dotted;
    if (text_starts_with(tensor, "weight"))
        return arena_format(checkpoint->arena, "%s%s", parameter, tensor + strlen("weight"));
    return arena_format(checkpoint->arena, "%s_%s", parameter, tensor);
}

bool prequantized_has_stack(Checkpoint *checkpoint, const char *parameter) {
    static const char *const tensors[] = {"weight", "weight_packed", "qweight", "blocks"};
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        if (checkpoint_peek(checkpoint, prequantized_stack_name(checkpoint, parameter, tensors[i]))) return true;
    return false;
}

static const Tensor *take(const ModuleReader *reader, const char *name) {
    Checkpoint *checkpoint = reader->checkpoint;
    if (!reader->experts)
        return checkpoint_take(checkpoint, arena_format(reader->arena, "%s.%s", reader->module, name));
    const Tensor *stack = checkpoint_take(checkpoint, prequantized_stack_name(checkpoint, reader->module, name));
    if (stack && (!stack->shape.rank || stack->shape.sizes[0] != reader->experts))
        fatal_at(reader->location, "tensor '%s' is %s, but the model has %d experts", stack->name,
                 shape_text(reader->arena, stack->shape), reader->experts);
    return stack ? checkpoint_slice(reader->arena, stack, reader->expert) : NULL;
}

static const Tensor *require(const ModuleReader *reader, const Tensor *tensor, const char *name) {
    if (!tensor) CONTRADICT(reader, "the checkpoint has no tensor '%s.%s'", reader->module, name);
    return tensor;
}

// Sizes of 1 do not count, since writers differ on them.
static bool has_shape(const Tensor *tensor, int rows, int columns) {
    int64_t wanted[3] = {rows == 1 ? columns : rows, rows == 1 ? 1 : columns, 1}, *next = wanted;
    for (int i = 0; i < tensor->shape.rank; i++)
        if (tensor->shape.sizes[i] != 1 && tensor->shape.sizes[i] != *next++) return false;
    return *next == 1;
}

static const Tensor *expect(const ModuleReader *reader, const Tensor *tensor, const char *type, int rows, int columns) {
    if (!text_equal(tensor->type, type))
        CONTRADICT(reader, "tensor '%s' is %s and not %s", tensor->name, tensor->type, type);
    if (!has_shape(tensor, rows, columns))
        CONTRADICT(reader, "tensor '%s' is %s and not [%d, %d]", tensor->name, shape_text(reader->arena, tensor->shape),
                   rows, columns);
    return tensor;
}

// One element for each field.
static FieldTable plain_table(const Tensor *tensor, int bits, int rows, int columns, bool transposed) {
    return field_table(tensor, bits, bits / 8, rows, columns, !transposed);
}

// An I32 tensor whose words each hold fields of adjacent rows, or of adjacent columns.
static FieldTable packed_table(const ModuleReader *reader, const Tensor *tensor, int rows, int columns, bool packs_rows,
                               bool transposed) {
    int lines = packs_rows ? columns : rows,
        words = (int)divide_up((int64_t)(packs_rows ? rows : columns) * reader->bits, 32);
    bool by_line = packs_rows == transposed;
    expect(reader, tensor, "I32", by_line ? lines : words, by_line ? words : lines);
    FieldTable table = field_table(tensor, reader->bits, sizeof(int32_t), lines, words, by_line);
    table.packs_rows = packs_rows;
    return table;
}

// `count` scales, from a tensor that has as many or just one.
static const float *read_positive(Arena *arena, const Tensor *tensor, int count) {
    bool single = has_shape(tensor, 1, 1);
    if (!tensor->is_float || !(single || has_shape(tensor, count, 1)))
        fatal("tensor '%s' is %s %s, but should be one float%s", tensor->name, tensor->type,
              shape_text(arena, tensor->shape), count > 1 ? arena_format(arena, " or %d", count) : "");
    float *scales = NEW_ARRAY(arena, float, count);
    for (int i = 0; i < count; i++) {
        scales[i] = dtype_read(tensor->dtype, tensor->bytes, single ? 0 : i);
        if (!(isfinite(scales[i]) && scales[i] > 0))
            fatal("tensor '%s' holds %g, but a scale must be finite and positive; the checkpoint is damaged",
                  tensor->name, scales[i]);
    }
    return scales;
}

// Also settles the scales' format, unless it is NVFP4's.
static void open_scales(ModuleReader *reader, const Tensor *tensor, bool transposed) {
    Quantization *quantization = &reader->scheme.quantization;
    bool exponents = text_equal(tensor->type, "F8_E8M0") || text_equal(tensor->type, "U8");
    expect(reader, tensor,
           quantization->superblock        ? "F8_E4M3"
           : tensor->is_float || exponents ? tensor->type
                                           : "a float",
           transposed ? reader->groups : reader->blocks, transposed ? reader->blocks : reader->groups);
    if (tensor->is_float) quantization->scale_format = (Format)tensor->dtype;
    else if (exponents) quantization->scale_format = quantization->format == E2M1 ? E8M0 : BF16;
    reader->prequantized.scales = plain_table(tensor, tensor->is_float ? 8 * dtype_bytes(tensor->dtype) : 8,
                                              reader->blocks, reader->groups, transposed);

    // There may be billions of those that are bytes.
    const uint8_t *nan = tensor->is_float ? NULL : memchr(tensor->bytes, UINT8_MAX, tensor->size);
    if (!nan && quantization->superblock) nan = memchr(tensor->bytes, INT8_MAX, tensor->size);
    int64_t index = nan ? nan - tensor->bytes : 0, count = (int64_t)reader->blocks * reader->groups;
    float scale = nan ? NAN : 0;
    while (tensor->is_float && index < count && isfinite(scale = dtype_read(tensor->dtype, tensor->bytes, index)))
        index++;
    if (!isfinite(scale))
        fatal("tensor '%s' holds %g at [%lld], but a scale must be finite; the checkpoint is damaged", tensor->name,
              scale, (long long)index);
}

static const Tensor *take_weight_scale(const ModuleReader *reader) {
    const Tensor *scales = take(reader, "weight_scale");
    if (!scales) scales = take(reader, "weight_scale_inv"); // despite the name, it multiplies
    return require(reader, scales ? scales : take(reader, "scale"), "weight_scale");
}

// Methods

// GPTQ's first version stores zero points less one. GPTQModel takes the ones off whole words, so a zero point of 0
// borrows from its neighbour. With 3 bits it once took off the wrong pattern, and now takes one off each field.
static void undo_subtraction(const QuantConfig *config, FieldTable *zeros) {
    static const uint32_t wrong_pattern[] = {0x24924924, 0x92492492, 0x49249249};
    if (zeros->bits == 3 && !config->early_gptqmodel) zeros->bias = 1;
    for (int i = 0; i < 3 && !zeros->bias; i++)
        zeros->word_biases[i] = zeros->bits == 3 ? wrong_pattern[i] : UINT32_MAX / ((1u << zeros->bits) - 1);
}

static void open_gptq_or_awq(ModuleReader *reader, const Tensor *codes) {
    const Weight *weight = reader->weight;
    Prequantized *prequantized = &reader->prequantized;
    bool awq = reader->config->method == METHOD_AWQ;
    prequantized->codes = packed_table(reader, codes, weight->rows, weight->columns, awq, true);
    open_scales(reader, require(reader, take(reader, "scales"), "scales"), true);
    prequantized->zeros = packed_table(reader, require(reader, take(reader, "qzeros"), "qzeros"), weight->rows,
                                       reader->groups, true, true);
    prequantized->codes.shuffled = prequantized->zeros.shuffled = awq;
    if (reader->config->zeros_less_one) undo_subtraction(reader->config, &prequantized->zeros);
    if (!awq) reader->group_index = take(reader, "g_idx");
}

// compressed-tensors stores the reciprocal of ModelOpt's.
static float read_tensor_scale(const ModuleReader *reader) {
    bool divides = reader->config->method == METHOD_COMPRESSED;
    const char *name = divides ? "weight_global_scale" : "weight_scale_2";
    const Tensor *tensor = require(reader, take(reader, name), name);
    float stored = *read_positive(reader->arena, tensor, 1), scale = divides ? 1 / stored : stored;
    if (!isfinite(scale * E4M3_LARGEST * e2m1_value(7)))
        fatal("tensor '%s' holds %g, under which the weights are not finite; the checkpoint is damaged", tensor->name,
              stored);
    return scale;
}

// MXFP4 and NVFP4. Two codes to a byte, as [rows][columns / 2] or [rows][groups][16].
static void open_fp4(ModuleReader *reader, const Tensor *codes) {
    const Weight *weight = reader->weight;
    Tensor *flat = arena_copy(reader->arena, codes, sizeof *codes);
    if (flat->shape.rank == 3 && flat->shape.sizes[2] == MXFP4_GROUP / 2)
        flat->shape = (Shape){2, {codes->shape.sizes[0], codes->shape.sizes[1] * codes->shape.sizes[2]}};
    int row_bytes = divide_up(weight->columns, 2);
    expect(reader, flat, text_equal(codes->type, "I8") ? "I8" : "U8", weight->rows, row_bytes);
    reader->prequantized.codes = field_table(flat, reader->bits, 1, weight->rows, row_bytes, true);
    const Tensor *scales = take(reader, "scales");
    open_scales(reader, scales ? scales : take_weight_scale(reader), false);
    if (reader->scheme.quantization.superblock) reader->prequantized.tensor_scale = read_tensor_scale(reader);
}

// compressed-tensors and FP8. Integers that are not packed into words are signed bytes, whatever their range.
static void open_with_weight_scale(ModuleReader *reader, const Tensor *codes, bool packed) {
    const Weight *weight = reader->weight;
    Prequantized *prequantized = &reader->prequantized;
    Quantization *quantization = &reader->scheme.quantization;
    if (packed && quantization->format == E4M3) CONTRADICT(reader, "tensor '%s' holds integers", codes->name);
    if (packed) {
        prequantized->codes = packed_table(reader, codes, weight->rows, weight->columns, false, false);
        const Tensor *shape = take(reader, "weight_shape");
        int64_t sizes[2] = {weight->rows, weight->columns};
        int32_t short_sizes[2] = {weight->rows, weight->columns};
        bool is_short = shape && text_equal(shape->type, "I32");
        if (shape && memcmp(expect(reader, shape, is_short ? "I32" : "I64", 1, 2)->bytes,
                            is_short ? (void *)short_sizes : sizes, shape->size) != 0)
            fatal_at(reader->location, "tensor '%s' should hold %d and %d, the sizes that the model has", shape->name,
                     weight->rows, weight->columns);
    } else {
        expect(reader, codes, quantization->format == E4M3 ? "F8_E4M3" : "I8", weight->rows, weight->columns);
        prequantized->codes = plain_table(codes, 8, weight->rows, weight->columns, false);
        if (quantization->format != E4M3) quantization->format = INT8;
        prequantized->codes.bias = format_zero(quantization->format);
    }

    const Tensor *scales = take_weight_scale(reader), *zeros = take(reader, "weight_zero_point");
    if (reader->config->method == METHOD_FP8 && !quantization->block_rows && has_shape(scales, weight->rows, 1))
        quantization->block_rows = 1, reader->blocks = weight->rows; // this method has no key that says so
    open_scales(reader, scales, false);

    if (reader->scheme.zeros) require(reader, zeros, "weight_zero_point");
    if (zeros && packed && text_equal(zeros->type, "I32")) {
        prequantized->zeros = packed_table(reader, zeros, reader->blocks, reader->groups, true, false);
    } else if (zeros) {
        expect(reader, zeros, quantization->format == E4M3 ? "F8_E4M3" : "I8", reader->blocks, reader->groups);
        prequantized->zeros = plain_table(zeros, 8, reader->blocks, reader->groups, false);
        prequantized->zeros.bias = format_zero(quantization->format);
    }
    reader->group_index = take(reader, "weight_g_idx");
}

// Checks

static void check_zeros(const ModuleReader *reader) {
    const FieldTable *zeros = &reader->prequantized.zeros;
    Format format = reader->scheme.quantization.format;
    bool less_one = reader->config->zeros_less_one;
    for (int group = 0; zeros->tensor && group < reader->groups; group++) {
        for (int block = 0; block < reader->blocks; block++) {
            int zero = (int)field_table_read(zeros, block, group);
            if (reader->scheme.zeros ? zero < 2 * format_zero(format) : zero == format_zero(format)) continue;
            bool other_version =
                reader->config->method == METHOD_GPTQ && zero == format_zero(format) + (less_one ? 1 : -1);
            CONTRADICT(reader, "tensor '%s' has a zero point of %d%s%s", zeros->tensor->name, zero,
                       reader->scheme.zeros
                           ? ""
                           : arena_format(reader->arena, " where symmetric codes have %d", format_zero(format)),
                       !other_version ? ""
                       : less_one     ? " (checkpoint_format gptq_v2 would fit)"
                                      : " (checkpoint_format gptq would fit)");
        }
    }
}

// Each column's group, or NULL if they are in order.
static const int32_t *read_group_index(const ModuleReader *reader) {
    const Tensor *tensor = reader->group_index;
    int columns = reader->weight->columns, size = reader->scheme.quantization.group;
    if (!tensor && reader->scheme.order == GROUPS_REORDERED && reader->groups > 1)
        CONTRADICT(reader, "'%s' has no g_idx tensor for its activation order", reader->module);
    if (!tensor) return NULL;
    typedef int32_t Unaligned __attribute__((aligned(1), may_alias));
    const Unaligned *group_of = (const Unaligned *)expect(reader, tensor, "I32", 1, columns)->bytes;
    int unset = 0, moved = 0;
    for (int column = 0; column < columns; column++) unset += group_of[column] == -1;
    if (unset == columns && reader->config->method == METHOD_COMPRESSED) return NULL;
    for (int column = 0; column < columns; column++) {
        if (group_of[column] < 0 || group_of[column] >= reader->groups)
            fatal("tensor '%s' holds %d at [%d], but the groups go from 0 to %d; the checkpoint is damaged",
                  tensor->name, group_of[column], column, reader->groups - 1);
        moved += group_of[column] != (size ? column / size : 0);
    }
    if (moved && reader->scheme.order == GROUPS_IN_ORDER)
        CONTRADICT(reader, "tensor '%s' reorders the columns although activation order is off", tensor->name);
    return moved ? arena_copy(reader->arena, tensor->bytes, tensor->size) : NULL;
}

// Only FP8 products use a stored scale for their input. The others' means nothing here.
static void read_input_scale(const ModuleReader *reader) {
    const Tensor *scale = take(reader, "input_scale");
    if (!scale) scale = take(reader, "activation_scale");
    take(reader, "input_zero_point");
    take(reader, "input_global_scale");
    Weight *weight = reader->weight;
    if (weight->quantization.format != E4M3) return;
    weight->rounding = reader->scheme.fp8_input;
    if (weight->rounding == ROUND_STATIC)
        weight->input_scale = *read_positive(reader->arena, require(reader, scale, "input_scale"), 1);
}

// Finds the scheme for a module that has `codes`.
static void start(ModuleReader *reader, const Tensor *codes, WeightUse use) {
    const QuantConfig *config = reader->config;
    if (!config->method)
        fatal_at(reader->location, "tensor '%s' is %s, but %s has no quantization_config to say how to read it; %s",
                 codes->name, codes->type, reader->checkpoint->config_path,
                 text_equal(codes->type, "F8_E4M3")
                     ? "a spec can give one, as in 'config: {quantization_config: {quant_method: fp8}}'"
                     : "floats are F32, F16 or BF16");
    const char *dot = strrchr(codes->name, '.');
    bool is_in_module = dot && (!reader->experts || strstr(dot, "weight")); // a stack may be a bare parameter
    const char *stored_name = is_in_module ? arena_copy(reader->arena, codes->name, dot - codes->name) : reader->module;
    StringList names = {0}, spellings = spec_spellings_of(reader->arena, reader->checkpoint->spec, reader->module);
    PUSH(reader->arena, names, stored_name); // most likely as its quantizer knew it
    FOR_EACH (spelling, spellings) text_add_once(reader->arena, &names, spelling);
    const Scheme *scheme = quant_config_scheme(config, names, use, true);
    if (!scheme)
        fatal("tensor '%s' is quantized, but no targets in %s cover '%s'", codes->name, config->path, reader->module);
    reader->scheme = *scheme;
    Quantization quantization = scheme->quantization;
    if (!format_is_quantized(quantization.format)) CONTRADICT(reader, "tensor '%s' is quantized", codes->name);
    reader->blocks = quantization.block_rows ? divide_up(reader->weight->rows, quantization.block_rows) : 1;
    reader->groups = quantization.group ? divide_up(reader->weight->columns, quantization.group) : 1;
    reader->bits = format_bits(quantization.format);
}

// Returns the module's codes, or NULL if it has none.
static const Tensor *open_as_configured(ModuleReader *reader, WeightUse use) {
    const Tensor *words = take(reader, "qweight"), *packed = words ? NULL : take(reader, "weight_packed");
    const Tensor *codes = words ? words : packed ? packed : take(reader, "weight");
    if (!codes) codes = take(reader, "blocks");
    if (!codes || (codes->is_float && !words && !packed)) return NULL;
    start(reader, codes, use);
    if ((reader->config->method == METHOD_GPTQ || reader->config->method == METHOD_AWQ) != (words != NULL))
        CONTRADICT(reader, "tensor '%s' (%s) belongs to another quant_method", codes->name, codes->type);
    if (words) open_gptq_or_awq(reader, codes);
    else if (reader->scheme.quantization.format == E2M1) open_fp4(reader, codes);
    else open_with_weight_scale(reader, codes, packed != NULL);
    check_zeros(reader);
    reader->group_of = read_group_index(reader);
    return codes;
}

// An FP8 table of hashes may have one scale for all its shards, whatever the configuration says of the layers. Returns
// its first codes, or NULL if the table is not of this kind.
static const Tensor *open_with_one_scale(ModuleReader *reader) {
    const Weight *weight = reader->weight;
    const char *scale_name = arena_format(reader->arena, "%s.weight_scale", reader->module);
    const Tensor *codes = weight->shards.count ? weight->tensor : take(reader, "weight");
    const Tensor *scale = checkpoint_peek(reader->checkpoint, scale_name);
    if (!codes || !text_equal(codes->type, "F8_E4M3")) return NULL;
    if (!weight->shards.count && !(scale && has_shape(scale, 1, 1) && has_shape(codes, weight->rows, weight->columns)))
        return NULL;
    if (!scale) checkpoint_report_missing(reader->checkpoint, reader->location, scale_name, (Shape){1, {1}});
    read_positive(reader->arena, checkpoint_take(reader->checkpoint, scale_name), 1);
    reader->scheme.quantization = (Quantization){E4M3, .scale_format = (Format)scale->dtype};
    reader->prequantized.codes = plain_table(codes, 8, weight->rows, weight->columns, false);
    reader->prequantized.scales = plain_table(scale, 8 * dtype_bytes(scale->dtype), 1, 1, false);
    return codes;
}

bool prequantized_open(Checkpoint *checkpoint, const QuantConfig *config, WeightRequest request, Weight *weight) {
    ModuleReader reader = {checkpoint->arena, checkpoint,      config,         request.module,
                           request.location,  request.experts, request.expert, .weight = weight};
    const Tensor *codes = request.use == USE_HASHES ? open_with_one_scale(&reader) : NULL;
    if (!codes && !weight->shards.count) codes = open_as_configured(&reader, request.use);
    if (!codes) return false;

    weight->tensor = codes;
    reader.prequantized.source = (CodeSource){read_row, release};
    weight->codes = arena_copy(reader.arena, &reader.prequantized, sizeof reader.prequantized);
    weight->quantization = reader.scheme.quantization;
    weight->order.transposed = false;
    weight_lay_out(reader.arena, weight, reader.scheme.zeros, reader.group_of);
    read_input_scale(&reader);
    release(weight);
    return true;
}

const float *prequantized_cache_scales(Checkpoint *checkpoint, const char *module, const char *which, int heads) {
    Arena *arena = checkpoint->arena;
    ModuleReader reader = {arena, checkpoint, .module = module};
    take(&reader, "q_scale"); // for FP8 attention, which ingot does not do
    take(&reader, "prob_scale");
    checkpoint_take_if_zero(checkpoint, arena_format(arena, "%s.%s_zero_point", module, which));
    const char *names[] = {"kv_scale", arena_format(arena, "%s_proj.output_scale", which),
                           arena_format(arena, "%s_proj.%s_scale", which, which),
                           arena_format(arena, "%s_scale", which)};
    const Tensor *found = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (take(&reader, names[i])) found = take(&reader, names[i]);
    return found && checkpoint->spec->precision.fp8_cache ? read_positive(arena, found, heads) : NULL;
}
