#include "compiler/weights/prequantized.h"

#include <math.h>

#include "compiler/base/text.h"
#include "compiler/weights/code_row.h"
#include "runtime/base/numbers.h"

// How an index moves through a tensor's fields: 2^shift adjacent ones, which fill a word, and then `stride` fields on.
typedef struct Axis {
    int shift;
    int64_t stride;
} Axis;

// A tensor as [rows][columns or groups] of fields, however its method packs them. Fields are little-endian.
typedef struct Table {
    const Tensor *tensor;
    int bits;
    Axis rows, columns;
    bool keeps_exponents; // scales that are only exponents stay so
    bool shuffled;        // AWQ: a word holds its rows in the order 0, 2, 4, 6, 1, 3, 5, 7
    uint32_t word_bias;   // GPTQ's first version: added to each whole word, carries and all
    int bias;             // added to each field, modulo 256: this makes signed bytes unsigned
} Table;

typedef struct Prequantized {
    CodeSource source;
    Table codes, scales, zeros;
} Prequantized;

// Fields

static int64_t along(Axis axis, int index) {
    return (index >> axis.shift) * axis.stride + (index & ((1 << axis.shift) - 1));
}

static int64_t row_start(const Table *table, int row) {
    return along(table->rows, table->shuffled ? (row & ~7) | (row & 1) << 2 | (row & 7) >> 1 : row);
}

static inline uint8_t small_field(const Table *table, int64_t index) {
    int64_t bit = index * table->bits;
    uint32_t word = table->tensor->bytes[bit / 8];
    if (table->word_bias) {
        memcpy(&word, table->tensor->bytes + bit / 32 * 4, sizeof word);
        word = (word + table->word_bias) >> (bit % 32 & ~7);
    }
    return (word >> bit % 8 & ((1 << table->bits) - 1)) + table->bias;
}

// The bits of a scale. One that is only an exponent becomes a bf16, unless it is kept.
static uint32_t scale_bits(const Table *scales, int64_t index) {
    uint32_t bits = 0;
    memcpy(&bits, scales->tensor->bytes + index * (scales->bits / 8), scales->bits / 8);
    return scales->bits != 8 || scales->keeps_exponents ? bits : bits == 0 ? 0x0040 : bits == 255 ? 0x7fc0 : bits << 7;
}

static Format scale_format(const Table *scales) {
    return scales->bits != 8 ? (Format)scales->tensor->dtype : scales->keeps_exponents ? E8M0 : BF16;
}

static float stored_scale(Format format, uint32_t bits) {
    if (format == E8M0) return bits == 255 ? NAN : e8m0_value(bits);
    return dtype_read((DType)format, &bits, 0);
}

static int block_of(const Weight *weight, int row) {
    return weight->quantization.block_rows ? row / weight->quantization.block_rows : 0;
}

static void read_row(const Weight *weight, int row, CodeRow to) {
    Prequantized prequantized = *(const Prequantized *)weight->codes;
    Shard shard = weight_shard(weight, row);
    prequantized.codes.tensor = shard.tensor;
    int64_t start = row_start(&prequantized.codes, row - shard.first_row);
    IndexRange columns = weight_needed_columns(weight), groups = weight_used_groups(weight);
    for (int column = columns.begin; column < columns.end; column++)
        to.codes[column] = small_field(&prequantized.codes, start + along(prequantized.codes.columns, column));
    for (int group = groups.begin, block = block_of(weight, row); group < groups.end; group++) {
        to.scales[group] = scale_bits(&prequantized.scales, row_start(&prequantized.scales, block) +
                                                                along(prequantized.scales.columns, group));
        if (weight->layout.zeros)
            to.zeros[group] = small_field(&prequantized.zeros, row_start(&prequantized.zeros, block) +
                                                                   along(prequantized.zeros.columns, group));
    }
}

static void release(const Weight *weight) {
    const Prequantized *prequantized = (const Prequantized *)weight->codes;
    const Table *tables[] = {&prequantized->codes, &prequantized->scales, &prequantized->zeros};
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
    int bits, per_word;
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

static Table plain_table(const Tensor *tensor, int bits, int rows, int columns, bool transposed) {
    return (Table){tensor, bits, {0, transposed ? 1 : columns}, .columns = {0, transposed ? rows : 1}};
}

// An I32 tensor whose words each hold fields of adjacent rows, or of adjacent columns.
static Table packed_table(const ModuleReader *reader, const Tensor *tensor, int rows, int columns, bool packs_rows,
                          bool transposed) {
    int per_word = reader->per_word, shift = __builtin_ctz(per_word);
    if (packs_rows) rows = divide_up(rows, per_word);
    else columns = divide_up(columns, per_word);
    expect(reader, tensor, "I32", transposed ? columns : rows, transposed ? rows : columns);
    Table words = plain_table(tensor, reader->bits, rows, columns, transposed);
    words.rows = (Axis){packs_rows ? shift : 0, words.rows.stride * per_word};
    words.columns = (Axis){packs_rows ? 0 : shift, words.columns.stride * per_word};
    return words;
}

static Table scale_table(const ModuleReader *reader, const Tensor *tensor, bool transposed) {
    bool exponents = text_equal(tensor->type, "F8_E8M0") || text_equal(tensor->type, "U8");
    expect(reader, tensor, tensor->is_float || exponents ? tensor->type : "a float",
           transposed ? reader->groups : reader->blocks, transposed ? reader->blocks : reader->groups);
    Table scales =
        plain_table(tensor, exponents ? 8 : 8 * dtype_bytes(tensor->dtype), reader->blocks, reader->groups, transposed);
    scales.keeps_exponents = reader->scheme.quantization.format == E2M1;
    if (exponents && !memchr(tensor->bytes, UINT8_MAX, tensor->size)) return scales; // there may be billions
    for (int64_t i = 0; i < (int64_t)reader->blocks * reader->groups; i++) {
        float scale = stored_scale(scale_format(&scales), scale_bits(&scales, i));
        if (!isfinite(scale))
            fatal("tensor '%s' holds %g at [%lld], but a scale must be finite; the checkpoint is damaged", tensor->name,
                  scale, (long long)i);
    }
    return scales;
}

static const Tensor *take_weight_scale(const ModuleReader *reader) {
    const Tensor *scales = take(reader, "weight_scale");
    if (!scales) scales = take(reader, "weight_scale_inv"); // despite the name, it multiplies
    return require(reader, scales ? scales : take(reader, "scale"), "weight_scale");
}

// Methods

static void open_gptq_or_awq(ModuleReader *reader, const Tensor *codes) {
    const Weight *weight = reader->weight;
    Prequantized *prequantized = &reader->prequantized;
    bool awq = reader->config->method == METHOD_AWQ;
    prequantized->codes = packed_table(reader, codes, weight->rows, weight->columns, awq, true);
    prequantized->scales = scale_table(reader, require(reader, take(reader, "scales"), "scales"), true);
    prequantized->zeros = packed_table(reader, require(reader, take(reader, "qzeros"), "qzeros"), weight->rows,
                                       reader->groups, true, true);
    prequantized->codes.shuffled = prequantized->zeros.shuffled = awq;
    if (reader->config->zeros_less_one) prequantized->zeros.word_bias = reader->bits == 4 ? 0x11111111 : 0x01010101;
    if (!awq) reader->group_index = take(reader, "g_idx");
}

// Two codes to a byte, as [rows][columns / 2] or [rows][groups][16].
static void open_mxfp4(ModuleReader *reader, const Tensor *codes) {
    const Weight *weight = reader->weight;
    Tensor *flat = arena_copy(reader->arena, codes, sizeof *codes);
    if (flat->shape.rank == 3 && flat->shape.sizes[2] == MXFP4_GROUP / 2)
        flat->shape = (Shape){2, {codes->shape.sizes[0], codes->shape.sizes[1] * codes->shape.sizes[2]}};
    int row_bytes = divide_up(weight->columns, 2);
    expect(reader, flat, text_equal(codes->type, "I8") ? "I8" : "U8", weight->rows, row_bytes);
    reader->prequantized.codes = plain_table(flat, reader->bits, weight->rows, 2 * row_bytes, false);
    const Tensor *scales = take(reader, "scales");
    reader->prequantized.scales = scale_table(reader, scales ? scales : take_weight_scale(reader), false);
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
    prequantized->scales = scale_table(reader, scales, false);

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
    const Table *zeros = &reader->prequantized.zeros;
    Format format = reader->scheme.quantization.format;
    for (int group = 0; zeros->tensor && group < reader->groups; group++) {
        for (int block = 0; block < reader->blocks; block++) {
            int zero = small_field(zeros, row_start(zeros, block) + along(zeros->columns, group));
            if (reader->scheme.zeros ? zero < 2 * format_zero(format) : zero == format_zero(format)) continue;
            bool other_version =
                reader->config->method == METHOD_GPTQ && zero == format_zero(format) + (zeros->word_bias ? 1 : -1);
            CONTRADICT(reader, "tensor '%s' has a zero point of %d%s%s", zeros->tensor->name, zero,
                       reader->scheme.zeros
                           ? ""
                           : arena_format(reader->arena, " where symmetric codes have %d", format_zero(format)),
                       !other_version     ? ""
                       : zeros->word_bias ? " (checkpoint_format gptq_v2 would fit)"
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

// Only FP8 products use a stored scale for their input. The others' means nothing here.
static void read_input_scale(const ModuleReader *reader) {
    const Tensor *scale = take(reader, "input_scale");
    if (!scale) scale = take(reader, "activation_scale");
    take(reader, "input_zero_point");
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
    reader->per_word = 32 / reader->bits;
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
    else if (reader->scheme.quantization.format == E2M1) open_mxfp4(reader, codes);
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
    reader->scheme.quantization.format = E4M3;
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
    weight->quantization.scale_format = scale_format(&reader.prequantized.scales);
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
