// The "decoder" of tokenizer.json. What it does to a token alone is done here, once for each id. What depends on a
// token's neighbours is left to the stream.
#include <ctype.h>
#include <stdlib.h>

#include "runtime/text/build/parts.h"
#include "runtime/text/byte_alphabet.h"

// Steps must come in this order, and none twice. ByteLevel stands alone.
typedef enum Step { BYTE_LEVEL, REPLACE, METASPACE, BYTE_FALLBACK, FUSE, STRIP, STEP_COUNT } Step;

static const char *const step_names[STEP_COUNT] = {"ByteLevel",    "Replace", "Metaspace",
                                                   "ByteFallback", "Fuse",    "Strip"};

typedef struct Reader {
    TableBuilder *builder;
    bool has[STEP_COUNT];
    Replacement replacement;
    Metaspace metaspace;
    ByteBuffer replaced, unmarked; // a token after Replace, and after Metaspace
} Reader;

// ---- Reading the steps ----

// Before Fuse it would strip every token, and a stream cannot know which characters are the last.
static bool read_strip(Reader *reader, const json_t *part) {
    TableBuilder *builder = reader->builder;
    ByteView content;
    if (!reader->has[FUSE]) return FAIL(builder->error, "Strip is not supported without a Fuse before it");
    if (!part_check_keys(part, "type content start stop", builder->error) ||
        !part_read_character(part, "content", &content, builder->error))
        return false;
    const json_t *start = json_object_get(part, "start"), *stop = json_object_get(part, "stop");
    json_int_t count = json_integer_value(start);
    if (!json_is_integer(start) || count < 0 || count > INT32_MAX)
        return FAIL(builder->error, "'start' must be an integer from 0 to %d", INT32_MAX);
    if (!json_is_integer(stop) || json_integer_value(stop))
        return FAIL(builder->error, "Strip with a 'stop' other than 0 is not supported");
    builder->header.decoder.strip = table_builder_append_bytes(builder, content);
    builder->header.decoder.strip_count = count;
    return true;
}

static bool read_step(void *context, const json_t *part) {
    Reader *reader = context;
    Error *error = reader->builder->error;
    Step step = 0;
    while (step < STEP_COUNT && !part_has_type(part, step_names[step])) step++;
    if (step == STEP_COUNT)
        return part_refuse_type(part, "ByteFallback, ByteLevel, Fuse, Metaspace, Replace and Strip", error);
    for (Step earlier = 0; earlier < STEP_COUNT; earlier++)
        if (reader->has[earlier] && (earlier >= step || earlier == BYTE_LEVEL))
            return FAIL(error, "%s after %s is not supported", step_names[step], step_names[earlier]);
    reader->has[step] = true;
    switch (step) {
    case BYTE_LEVEL: return step_check_byte_level(part, error);
    case REPLACE: return step_read_replace(part, &reader->replacement, error);
    case METASPACE: return step_read_metaspace(part, &reader->metaspace, error);
    case STRIP: return read_strip(reader, part);
    default: return part_check_keys(part, "type", error);
    }
}

// ---- Decoding each token ----

static ByteView replace(ByteBuffer *output, ByteView text, ByteView target, ByteView content) {
    output->size = 0;
    bytes_append_replacing(output, text, target, content);
    return output->failed ? BYTES_OF("") : bytes_view(output);
}

// Reads "<0x0A>".
static bool parse_fallback(ByteView text, uint8_t *byte) {
    if (text.size != 6 || !bytes_start_with(text, BYTES_OF("<0x")) || text.bytes[5] != '>' ||
        !isxdigit(text.bytes[3]) || !isxdigit(text.bytes[4]))
        return false;
    *byte = strtoul((const char *)text.bytes + 3, NULL, 16);
    return true;
}

// `space` is what Metaspace makes of its mark.
static TokenText append_text(Reader *reader, ByteView text, ByteView space) {
    ByteBuffer *block = &reader->builder->block;
    if (reader->has[REPLACE])
        text = replace(&reader->replaced, text, reader->replacement.target, reader->replacement.content);
    if (reader->has[METASPACE]) text = replace(&reader->unmarked, text, reader->metaspace.mark, space);
    size_t start = block->size;
    uint8_t byte;
    bool is_fallback = reader->has[BYTE_FALLBACK] && parse_fallback(text, &byte);
    if (is_fallback) bytes_append(block, &byte, 1);
    else if (reader->has[BYTE_LEVEL]) byte_alphabet_decode(text, block);
    else bytes_append(block, text.bytes, text.size);
    return (TokenText){{start, block->size - start}, is_fallback};
}

static bool append_texts(Reader *reader, ByteView space, TableArray *table) {
    TableBuilder *builder = reader->builder;
    size_t count = table_builder_id_count(builder);
    TokenText *texts = calloc(count, sizeof *texts);
    if (!texts) return FAIL(builder->error, "out of memory");
    const Spelling *spellings = (const Spelling *)builder->spellings.bytes;
    for (size_t id = 0; id < count; id++) {
        if (!spellings[id].is_used || spellings[id].is_skipped) continue;
        TableArray bytes = spellings[id].bytes;
        texts[id] = append_text(reader, (ByteView){builder->spelling_bytes.bytes + bytes.offset, bytes.count}, space);
    }
    *table = table_builder_append(builder, texts, count, sizeof *texts);
    free(texts);
    return !(reader->replaced.failed || reader->unmarked.failed) || FAIL(builder->error, "out of memory");
}

static bool check_steps(const Reader *reader) {
    const TableBuilder *builder = reader->builder;
    if (builder->header.model.is_byte_level)
        return reader->has[BYTE_LEVEL] || FAIL(builder->error, "expected exactly one ByteLevel decoder");
    if (reader->has[BYTE_LEVEL])
        return FAIL(builder->error, "ByteLevel is not supported without a ByteLevel step in the pre-tokenizer");
    return true;
}

bool tokenizer_read_decoder(TableBuilder *builder, const json_t *part) {
    Reader reader = {.builder = builder};
    if (!part_read_each(part, "decoders", read_step, &reader, builder->error) || !check_steps(&reader)) return false;
    if (part_is_absent(part)) return FAIL(builder->error, "a tokenizer without a decoder is not supported");
    // A Metaspace that prepends drops every mark in the first token, not only a leading one.
    bool first_differs = reader.has[METASPACE] && reader.metaspace.prefix_scheme != PREFIX_NEVER;
    Decoder *decoder = &builder->header.decoder;
    bool appended = append_texts(&reader, BYTES_OF(" "), &decoder->texts) &&
                    (!first_differs || append_texts(&reader, BYTES_OF(""), &decoder->first_texts));
    free(reader.replaced.bytes);
    free(reader.unmarked.bytes);
    return appended;
}
