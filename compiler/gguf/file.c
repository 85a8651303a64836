#include "compiler/gguf/file.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "compiler/base/text.h"
#include "compiler/gguf/split.h"
#include "compiler/gguf/types.h"
#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"

// The counts and the memory are those of all parts together.
enum { MAX_KEYS = 1 << 16, MAX_TENSORS = 1 << 16, MAX_NAME_BYTES = 256, MAX_NESTING = 4, MAX_METADATA_MIB = 256 };
enum { MAX_RANK = 4, DEFAULT_ALIGNMENT = 32, MAX_ALIGNMENT = 1 << 30 };
enum { VALUE_BYTES = 64, OBJECT_BYTES = 512 }; // about what Jansson allocates

typedef enum ValueType {
    VALUE_U8,
    VALUE_I8,
    VALUE_U16,
    VALUE_I16,
    VALUE_U32,
    VALUE_I32,
    VALUE_F32,
    VALUE_BOOL,
    VALUE_STRING,
    VALUE_ARRAY,
    VALUE_U64,
    VALUE_I64,
    VALUE_F64,
    VALUE_TYPES
} ValueType;

// A string starts with its length, and an array with its type.
static const int leading_bytes[VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 4, 8, 8, 8};

typedef struct Reader {
    Gguf *gguf;
    Error *error;
    ByteView rest;                  // of the part that is being read
    uint64_t keys_left, bytes_left; // for metadata
} Reader;

// Fields

static bool take(Reader *reader, uint64_t size, ByteView *taken) {
    if (size > reader->rest.size) return FAIL(reader->error, "the file is cut off inside its header");
    *taken = bytes_between(reader->rest, 0, size);
    reader->rest = bytes_between(reader->rest, size, reader->rest.size);
    return true;
}

static bool read_number(Reader *reader, int bytes, uint64_t *number) {
    ByteView field;
    *number = 0;
    if (!take(reader, bytes, &field)) return false;
    memcpy(number, field.bytes, bytes);
    return true;
}

// Messages quote names, so those are plain text.
static bool read_name(Reader *reader, const char *kind, char name[static MAX_NAME_BYTES + 1]) {
    uint64_t size;
    ByteView text;
    if (!read_number(reader, 8, &size)) return false;
    if (!size || size > MAX_NAME_BYTES)
        return FAIL(reader->error, "the file is damaged: the name of a %s has %" PRIu64 " bytes, not 1 to %d", kind,
                    size, MAX_NAME_BYTES);
    if (!take(reader, size, &text)) return false;
    bool is_text = utf8_scan(text).status == UTF8_VALID;
    for (size_t i = 0; i < size; i++) is_text &= text.bytes[i] >= ' ' && text.bytes[i] != 0x7f;
    memcpy(name, text.bytes, size);
    name[size] = 0;
    return is_text || FAIL(reader->error, "the file is damaged: the name of a %s is not text", kind);
}

// Metadata

static bool reserve(Reader *reader, uint64_t count, uint64_t bytes_each) {
    if (count > reader->bytes_left / bytes_each)
        return FAIL(reader->error, "the metadata would take more than %d MiB of memory", MAX_METADATA_MIB);
    reader->bytes_left -= count * bytes_each;
    return true;
}

static bool read_type(Reader *reader, ValueType *type) {
    uint64_t number;
    if (!read_number(reader, 4, &number)) return false;
    if (number >= VALUE_TYPES)
        return FAIL(reader->error, "the file is damaged: GGUF has no type of value %" PRIu64, number);
    return *type = (ValueType)number, true;
}

static json_t *allocated(Reader *reader, json_t *value) {
    if (!value) error_set(reader->error, "out of memory");
    return value;
}

static json_t *real_value(Reader *reader, double number) {
    if (isfinite(number)) return allocated(reader, json_real(number));
    if (!reserve(reader, 1, OBJECT_BYTES)) return NULL;
    return allocated(reader, json_pack("{ss}", "__float__",
                                       isnan(number) ? "NaN"
                                       : number > 0  ? "Infinity"
                                                     : "-Infinity"));
}

static json_t *read_value(Reader *reader, ValueType type, int depth);

static json_t *read_array(Reader *reader, int depth) {
    ValueType type;
    uint64_t count;
    if (depth == MAX_NESTING) return error_set(reader->error, "arrays nest more than %d deep", MAX_NESTING), NULL;
    if (!read_type(reader, &type) || !read_number(reader, 8, &count) || !reserve(reader, count, VALUE_BYTES) ||
        !reserve(reader, 1, OBJECT_BYTES))
        return NULL;
    json_t *array = allocated(reader, json_array());
    for (uint64_t i = 0; array && i < count; i++) {
        json_t *item = read_value(reader, type, depth + 1);
        if (item && allocated(reader, json_array_append_new(array, item) ? NULL : array)) continue;
        json_decref(array);
        return NULL;
    }
    return array;
}

static json_t *read_value(Reader *reader, ValueType type, int depth) {
    if (type == VALUE_ARRAY) return read_array(reader, depth);
    union {
        uint64_t bits;
        double real;
    } lead;
    ByteView text;
    if (!read_number(reader, leading_bytes[type], &lead.bits)) return NULL;
    int unused_bits = 64 - 8 * leading_bytes[type];
    switch (type) {
    case VALUE_STRING:
        if (!reserve(reader, lead.bits, 1) || !take(reader, lead.bits, &text)) return NULL;
        return allocated(reader, json_stringn_nocheck((const char *)text.bytes, text.size));
    case VALUE_BOOL: return json_boolean(lead.bits);
    case VALUE_F32: return real_value(reader, float_of_bits(lead.bits));
    case VALUE_F64: return real_value(reader, lead.real);
    case VALUE_I8:
    case VALUE_I16:
    case VALUE_I32:
    case VALUE_I64: return allocated(reader, json_integer((int64_t)(lead.bits << unused_bits) >> unused_bits));
    default: // an integer beyond 63 bits becomes a real, as it does in a JSON file
        return allocated(reader,
                         lead.bits > INT64_MAX ? json_real((double)lead.bits) : json_integer((int64_t)lead.bits));
    }
}

static bool read_metadata(Reader *reader, uint64_t count, json_t *metadata) {
    if (count > reader->keys_left) return FAIL(reader->error, "the header lists more than %d keys", MAX_KEYS);
    reader->keys_left -= count;
    for (uint64_t i = 0; i < count; i++) {
        char key[MAX_NAME_BYTES + 1];
        ValueType type;
        if (!read_name(reader, "key", key)) return false;
        if (json_object_get(metadata, key)) return FAIL(reader->error, "key '%s' is there twice", key);
        json_t *value = read_type(reader, &type) ? read_value(reader, type, 0) : NULL;
        if (!value) return error_prefix(reader->error, "key '%s'", key), false;
        if (json_object_set_new(metadata, key, value) != 0) return FAIL(reader->error, "out of memory");
    }
    return true;
}

static bool read_integer_key(const json_t *metadata, const char *key, int64_t absent, int64_t *number, Error *error) {
    const json_t *value = json_object_get(metadata, key);
    *number = value ? json_integer_value(value) : absent;
    return !value || json_is_integer(value) || FAIL(error, "key '%s' must be an integer", key);
}

json_t *gguf_unrounded(json_t *value) {
    double number = json_real_value(value);
    for (int digits = 1; json_is_real(value) && digits < FLT_DECIMAL_DIG; digits++) {
        char text[32];
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtof(text, NULL) == number) return json_real(strtod(text, NULL));
    }
    return json_incref(value);
}

// Tensors

static bool read_tensor_name(Reader *reader, Tensor *tensor) {
    json_t *names = reader->gguf->names;
    char name[MAX_NAME_BYTES + 1];
    if (!read_name(reader, "tensor", name)) return false;
    if (json_object_get(names, name)) return FAIL(reader->error, "tensor '%s' is there twice", name);
    if (json_object_set_new(names, name, json_null()) != 0) return FAIL(reader->error, "out of memory");
    tensor->name = json_object_iter_key(json_object_iter_at(names, name));
    return true;
}

// The file has the innermost size first. Any product of the sizes, times the bytes of an element, fits in 63 bits.
static bool read_shape(Reader *reader, Tensor *tensor, uint64_t *elements) {
    uint64_t rank, size, room = UINT64_C(1) << 56;
    if (!read_number(reader, 4, &rank)) return false;
    if (rank > MAX_RANK)
        return FAIL(reader->error, "tensor '%s' has %" PRIu64 " dimensions; the most is %d", tensor->name, rank,
                    MAX_RANK);
    tensor->shape.rank = (int)rank;
    for (*elements = 1; rank--; *elements *= size) {
        if (!read_number(reader, 8, &size)) return false;
        if (size > INT32_MAX || size > room) return FAIL(reader->error, "tensor '%s' is too large", tensor->name);
        room /= size ? size : 1;
        tensor->shape.sizes[rank] = (int64_t)size;
    }
    return true;
}

// Leaves out where the tensor's bytes are.
static bool read_tensor(Reader *reader, Tensor *tensor) {
    uint64_t elements, number;
    if (!read_tensor_name(reader, tensor) || !read_shape(reader, tensor, &elements) || !read_number(reader, 4, &number))
        return false;
    const GgufType *type = gguf_type_numbered(number);
    if (!type)
        return FAIL(reader->error, "tensor '%s' has type %" PRIu64 ", which ingot does not know", tensor->name, number);
    int64_t columns = tensor->shape.rank ? tensor->shape.sizes[tensor->shape.rank - 1] : 1;
    if (columns % type->block_columns)
        return FAIL(reader->error, "tensor '%s' has rows of %" PRId64 ", but %s comes in blocks of %d", tensor->name,
                    columns, type->name, type->block_columns);
    tensor->type = type->name;
    tensor->size = elements / type->block_columns * type->block_bytes;
    for (DType dtype = DTYPE_F32; dtype <= DTYPE_BF16; dtype++)
        if (strcasecmp(type->name, dtype_name(dtype)) == 0) tensor->is_float = true, tensor->dtype = dtype;
    return true;
}

// Tensors lie in the order of their list, with only padding between and after them. That is what gives away a wrong
// offset, type or shape.
static bool read_tensors(Reader *reader, MappedFile file, uint64_t count, int64_t alignment) {
    Gguf *gguf = reader->gguf;
    if (count > MAX_TENSORS - gguf->count)
        return FAIL(reader->error, "the header lists more than %d tensors", MAX_TENSORS);
    Tensor *tensors = reallocarray(gguf->tensors, gguf->count + count + 1, sizeof *tensors);
    if (!tensors) return FAIL(reader->error, "out of memory");
    gguf->tensors = tensors;
    tensors += gguf->count;
    uint64_t offset, expected = 0;
    for (Tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        *tensor = (Tensor){0};
        if (!read_tensor(reader, tensor) || !read_number(reader, 8, &offset)) return false;
        if (offset != expected)
            return FAIL(reader->error, "tensor '%s' %s", tensor->name,
                        offset < expected ? "overlaps another" : "follows bytes that belong to no tensor");
        expected += round_up((int64_t)tensor->size, alignment);
    }
    int64_t size = (int64_t)file.size, start = round_up(reader->rest.bytes - file.bytes, alignment);
    for (Tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        int64_t end = start + (int64_t)tensor->size;
        if (end > size)
            return FAIL(reader->error, "the file is cut off: tensor '%s' ends %" PRId64 " bytes after it", tensor->name,
                        end - size);
        tensor->bytes = file.bytes + start;
        start = round_up(end, alignment);
    }
    gguf->count += count;
    return size <= start || FAIL(reader->error, "the last %" PRId64 " bytes belong to no tensor", size - start);
}

// Parts

static bool read_magic(Reader *reader) {
    ByteView start = reader->rest, magic;
    if (!take(reader, 4, &magic)) return false;
    if (bytes_start_with(magic, BYTES_OF("GGUF"))) return true;
    while (start.size > 1 && *start.bytes <= ' ' && *start.bytes >= '\t') start = bytes_between(start, 1, start.size);
    if (bytes_start_with(start, BYTES_OF("<!")) || bytes_start_with(start, BYTES_OF("<html")))
        return FAIL(reader->error, "this is a web page, not a GGUF file; download the file that the page is about");
    return FAIL(reader->error, "not a GGUF file");
}

static bool read_version(Reader *reader) {
    uint64_t version;
    if (!read_number(reader, 4, &version)) return false;
    if (version && version % (1 << 24) == 0)
        return FAIL(reader->error, "the file is big-endian; ingot reads little-endian GGUF");
    return version == 2 || version == 3 ||
           FAIL(reader->error, "the file is GGUF version %" PRIu64 "; ingot reads versions 2 and 3", version);
}

static bool read_header(Reader *reader, MappedFile file, json_t *metadata) {
    uint64_t tensors, keys;
    int64_t alignment;
    reader->rest = (ByteView){file.bytes, file.size};
    if (!read_magic(reader) || !read_version(reader) || !read_number(reader, 8, &tensors) ||
        !read_number(reader, 8, &keys) || !read_metadata(reader, keys, metadata) ||
        !read_integer_key(metadata, "general.alignment", DEFAULT_ALIGNMENT, &alignment, reader->error))
        return false;
    if (alignment < 1 || alignment > MAX_ALIGNMENT || alignment & (alignment - 1))
        return FAIL(reader->error, "general.alignment is %" PRId64 ", but must be a power of two up to 2^30",
                    alignment);
    return read_tensors(reader, file, tensors, alignment);
}

// A file that was merged from parts keeps their keys, with a count of 0.
static bool check_place(const Gguf *gguf, const json_t *metadata, GgufSplit named, Error *error) {
    int64_t index, count, tensors, first_tensors;
    if (!read_integer_key(metadata, "split.no", 0, &index, error) ||
        !read_integer_key(metadata, "split.count", 0, &count, error) ||
        !read_integer_key(metadata, "split.tensors.count", 0, &tensors, error) ||
        !read_integer_key(gguf->metadata, "split.tensors.count", 0, &first_tensors, error))
        return false;
    if (count <= 1 && named.count == 1) return true;
    if (count <= 1) return FAIL(error, "the file is named as one of %d parts, but is whole; rename it", named.count);
    if (index != named.index || count != named.count)
        return FAIL(error,
                    "the file is part %" PRIu64 " of %" PRId64 ", so its name must end in -%05" PRIu64 "-of-%05" PRId64
                    ".gguf",
                    (uint64_t)index + 1, count, (uint64_t)index + 1, count);
    if (tensors != first_tensors) return FAIL(error, "this part and the first belong to different models");
    return index < count - 1 || tensors == (int64_t)gguf->count ||
           FAIL(error, "the parts have %zu tensors, but split.tensors.count is %" PRId64, gguf->count, tensors);
}

// The first part has the model's metadata.
static bool read_part(Reader *reader, const char *any_path, GgufSplit split) {
    Gguf *gguf = reader->gguf;
    GgufPart *part = &gguf->parts[gguf->part_count++];
    if (!(part->path = strdup(any_path))) return FAIL(reader->error, "out of memory");
    gguf_split_rename(part->path, split.index);
    if (split.count > 1 && !file_exists(part->path) && file_exists(any_path))
        return FAIL(reader->error, "%s is missing; all %d parts must be in one folder", part->path, split.count);
    part->stamp = file_stamp(part->path);
    if (!file_share(&part->file, part->path, NULL, reader->error)) return false;
    json_t *metadata = allocated(reader, split.index ? json_object() : json_incref(gguf->metadata));
    bool read =
        metadata && read_header(reader, part->file, metadata) && check_place(gguf, metadata, split, reader->error);
    json_decref(metadata);
    if (!read) error_prefix(reader->error, "%s", part->path);
    return read;
}

bool gguf_is_at(const char *path) {
    if (text_ends_with(path, ".gguf")) return !file_is_folder(path);
    MappedFile file;
    Error ignored;
    if (!file_stamp(path).size || !file_share(&file, path, NULL, &ignored)) return false;
    bool is_gguf = bytes_start_with((ByteView){file.bytes, file.size}, BYTES_OF("GGUF"));
    file_unmap(&file);
    return is_gguf;
}

bool gguf_open(Gguf *gguf, const char *path, Error *error) {
    *gguf = (Gguf){0};
    int count = gguf_split_of(path).count;
    if (count > GGUF_MAX_PARTS)
        return FAIL(error, "%s is one of %d parts; the most is %d", path, count, GGUF_MAX_PARTS);
    *gguf = (Gguf){calloc(count, sizeof(GgufPart)), .metadata = json_object(), .names = json_object()};
    Reader reader = {gguf, error, .keys_left = MAX_KEYS, .bytes_left = MAX_METADATA_MIB << 20};
    bool read = (gguf->parts && gguf->metadata && gguf->names) || FAIL(error, "out of memory");
    for (int index = 0; read && index < count; index++) read = read_part(&reader, path, (GgufSplit){index, count});
    if (!read) gguf_close(gguf);
    return read;
}

void gguf_close(Gguf *gguf) {
    for (int i = 0; i < gguf->part_count; i++) {
        file_unmap(&gguf->parts[i].file);
        free(gguf->parts[i].path);
    }
    free(gguf->parts);
    free(gguf->tensors);
    json_decref(gguf->metadata);
    json_decref(gguf->names);
    *gguf = (Gguf){0};
}

// One that another file has replaced stays as it was.
const char *gguf_changed_part(const Gguf *gguf) {
    for (int i = 0; i < gguf->part_count; i++) {
        FileStamp then = gguf->parts[i].stamp, now = file_stamp(gguf->parts[i].path);
        if (now.device == then.device && now.inode == then.inode && file_stamps_differ(then, now))
            return gguf->parts[i].path;
    }
    return NULL;
}
