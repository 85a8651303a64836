#include "compiler/calibrate/results.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

// Rows. Each field is its numbers' bits one after another, and starts on a byte.

typedef struct Field {
    void *numbers; // bytes or, if `is_wide`, uint32_t
    int count, bits;
    bool is_wide;
} Field;

enum { FIELDS = 5 };

static void list_fields(Quantization format, int columns, CodeRow row, Field fields[FIELDS]) {
    int groups = divide_up(columns, format.group),
        superblocks = format.superblock ? divide_up(columns, format.superblock) : 0;
    int inner = format_bits(format.scale_format), outer = format_bits(format.superblock_format);
    fields[0] = (Field){row.codes, columns, format_bits(format.format), false};
    fields[1] = (Field){row.scales, groups, inner, true};
    fields[2] = (Field){row.offsets, format.offsets * groups, inner, true};
    fields[3] = (Field){row.superblock_scales, superblocks, outer, true};
    fields[4] = (Field){row.superblock_offsets, format.offsets * superblocks, outer, true};
}

static size_t row_bytes(Quantization format, int columns) {
    Field fields[FIELDS];
    list_fields(format, columns, (CodeRow){0}, fields);
    size_t bytes = 0;
    for (int i = 0; i < FIELDS; i++) bytes += divide_up((int64_t)fields[i].count * fields[i].bits, 8);
    return bytes;
}

static uint8_t *put_field(Field field, uint8_t *to) {
    uint64_t pending = 0, mask = (UINT64_C(1) << field.bits) - 1;
    int held = 0;
    for (int i = 0; i < field.count; i++) {
        pending |= ((field.is_wide ? ((uint32_t *)field.numbers)[i] : ((uint8_t *)field.numbers)[i]) & mask) << held;
        for (held += field.bits; held >= 8; held -= 8, pending >>= 8) *to++ = (uint8_t)pending;
    }
    if (held) *to++ = (uint8_t)pending;
    return to;
}

// The table that ends the file lets this read past any row.
static const uint8_t *get_field(Field field, const uint8_t *from) {
    uint64_t mask = (UINT64_C(1) << field.bits) - 1, word, bit = 0;
    for (int i = 0; i < field.count; i++, bit += field.bits) {
        memcpy(&word, from + bit / 8, sizeof word);
        if (field.is_wide) ((uint32_t *)field.numbers)[i] = word >> bit % 8 & mask;
        else ((uint8_t *)field.numbers)[i] = word >> bit % 8 & mask;
    }
    return from + divide_up(bit, 8);
}

// The table

typedef struct Entry {
    uint64_t offset, step;
} Entry;

static Quantization format_of(const AutoMatrix *matrix) {
    return quantization_ladder(matrix->allocation->step);
}

static size_t member_bytes(const AutoMatrix *matrix) {
    return matrix->member_rows * row_bytes(format_of(matrix), matrix->weight->columns);
}

static size_t held_out_bytes(const Corpus *corpus) {
    return sizeof(int32_t) * HELD_OUT_BATCHES * corpus_batch_tokens(corpus);
}

// Writing

struct ResultWriter {
    const Subject *subject;
    const char *path;
    int descriptor;
    uint64_t size;  // with room for all matrices that have begun
    Entry *entries; // by matrix
    bool *has_begun;
};

static _Noreturn void refuse_write(const ResultWriter *writer) {
    fatal("cannot write %s: %s; TMPDIR chooses another folder", writer->path, strerror(errno));
}

static void write_at(const ResultWriter *writer, uint64_t offset, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t more = pwrite(writer->descriptor, (const char *)bytes + done, size - done, offset + done);
        if (more < 0) refuse_write(writer);
        done += more;
    }
}

ResultWriter *results_start(const Subject *subject, const char *path) {
    Arena *arena = subject->arena;
    ResultWriter *writer = NEW(arena, ResultWriter, subject, path, open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600),
                               .entries = NEW_ARRAY(arena, Entry, subject->matrices.count),
                               .has_begun = NEW_ARRAY(arena, bool, subject->matrices.count));
    if (writer->descriptor < 0) refuse_write(writer);
    return writer;
}

void results_add_rows(ResultWriter *writer, const AutoMatrix *matrix, int member, int first, int count,
                      const CodeRow *rows) {
    Entry *entry = &writer->entries[matrix->index];
    if (!writer->has_begun[matrix->index]) {
        writer->has_begun[matrix->index] = true;
        *entry = (Entry){writer->size, matrix->allocation->step};
        writer->size += matrix->members * member_bytes(matrix);
    }
    Arena scratch = {0};
    size_t each = row_bytes(format_of(matrix), matrix->weight->columns);
    uint8_t *bytes = arena_alloc(&scratch, count * each), *next = bytes;
    for (int row = 0; row < count; row++) {
        Field fields[FIELDS];
        list_fields(format_of(matrix), matrix->weight->columns, rows[row], fields);
        for (int i = 0; i < FIELDS; i++) next = put_field(fields[i], next);
    }
    write_at(writer, entry->offset + member * member_bytes(matrix) + first * each, bytes, count * each);
    arena_free(&scratch);
}

MappedFile results_finish(ResultWriter *writer, const Corpus *corpus) {
    size_t table_bytes = writer->subject->matrices.count * sizeof(Entry);
    write_at(writer, writer->size, writer->entries, table_bytes);
    write_at(writer, writer->size + table_bytes, corpus_batch(corpus, BATCHES - HELD_OUT_BATCHES),
             held_out_bytes(corpus));
    if (close(writer->descriptor) != 0) refuse_write(writer);
    MappedFile file;
    Error error;
    if (!file_share(&file, writer->path, NULL, &error)) fatal("%s", error.message);
    return file;
}

// Reading

// A weight's rows: an expert's, or those of all heads.
typedef struct StoredRows {
    CodeSource source;
    const uint8_t *bytes;
    size_t row_bytes, size;
} StoredRows;

static void read_row(const Weight *weight, int row, CodeRow to) {
    const StoredRows *rows = (const StoredRows *)weight->codes;
    const uint8_t *next = rows->bytes + row * rows->row_bytes;
    Field fields[FIELDS];
    list_fields(weight->quantization, weight->stored_columns, to, fields);
    for (int i = 0; i < FIELDS; i++) next = get_field(fields[i], next);
}

static void release(const Weight *weight) {
    const StoredRows *rows = (const StoredRows *)weight->codes;
    checkpoint_release(&(Tensor){.bytes = rows->bytes, .size = rows->size});
}

void results_read(MappedFile file, const Subject *subject, const Corpus *corpus) {
    const uint8_t *tokens = file.bytes + file.size - held_out_bytes(corpus);
    const uint8_t *table = tokens - subject->matrices.count * sizeof(Entry);
    memcpy(corpus_batch(corpus, BATCHES - HELD_OUT_BATCHES), tokens, held_out_bytes(corpus));
    FOR_EACH (matrix, subject->matrices) {
        Entry entry;
        memcpy(&entry, table + matrix_index * sizeof entry, sizeof entry);
        matrix->allocation->step = (int)entry.step;
        int sources = matrix->weight->members.own ? matrix->members : 1;
        size_t size = member_bytes(matrix) * matrix->members / sources;
        matrix->codes = NEW_ARRAY(subject->arena, const CodeSource *, sources);
        for (int i = 0; i < sources; i++)
            matrix->codes[i] =
                &NEW(subject->arena, StoredRows, {read_row, release}, file.bytes + entry.offset + i * size,
                     row_bytes(format_of(matrix), matrix->weight->columns), size)
                     ->source;
    }
}
