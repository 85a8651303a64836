// Text passes through these stages, each of which hands its pieces to the next as it finds them:
//
//     added tokens -> normalizers -> added tokens of normalized text -> pre-tokenizers -> BPE
#include "runtime/text/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"
#include "runtime/text/added_tokens.h"
#include "runtime/text/bpe.h"
#include "runtime/text/byte_alphabet.h"
#include "runtime/text/normalizer.h"
#include "runtime/text/origins.h"
#include "runtime/text/splitter.h"

struct Tokenizer {
    const TokenizerTables *tables;
    int32_t end_token;
    Pattern *word_character;
    Pattern *step_patterns[MAX_PRE_TOKENIZER_STEPS];
};

// ---- Opening ----

// Only the header is checked, since reading the rest would page it all in. The executable's checksum covers it.
static bool is_header_valid(const TokenizerTables *tables, size_t size) {
    return size >= sizeof *tables && tables->magic == TOKENIZER_MAGIC && tables->size_bytes <= size &&
           tables->pre_tokenizers.count <= MAX_PRE_TOKENIZER_STEPS;
}

static bool compile_pattern(const TokenizerTables *tables, TableArray source, Pattern **pattern, Error *error) {
    *pattern = pattern_compile(tables_bytes(tables, source), error);
    return *pattern;
}

static bool compile_patterns(Tokenizer *tokenizer, Error *error) {
    const TokenizerTables *tables = tokenizer->tables;
    const PreTokenizerStep *steps = tables_at(tables, tables->pre_tokenizers);
    for (size_t i = 0; i < tables->pre_tokenizers.count; i++) {
        if (steps[i].kind != PRE_TOKENIZER_SPLIT) continue;
        if (!compile_pattern(tables, steps[i].pattern, &tokenizer->step_patterns[i], error)) return false;
    }
    return !tables->word_character.count ||
           compile_pattern(tables, tables->word_character, &tokenizer->word_character, error);
}

Tokenizer *tokenizer_open(const void *tables, size_t size, Error *error) {
    if (!is_header_valid(tables, size)) {
        error_set(error, "the tokenizer's tables are damaged or come from another version of ingot");
        return NULL;
    }
    Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        error_set(error, "out of memory for the tokenizer");
        return NULL;
    }
    tokenizer->tables = tables;
    tokenizer->end_token = tokenizer->tables->end_token;
    if (compile_patterns(tokenizer, error)) return tokenizer;
    tokenizer_close(tokenizer);
    return NULL;
}

void tokenizer_close(Tokenizer *tokenizer) {
    if (!tokenizer) return;
    pattern_free(tokenizer->word_character);
    for (size_t i = 0; i < COUNT_OF(tokenizer->step_patterns); i++) pattern_free(tokenizer->step_patterns[i]);
    free(tokenizer);
}

const int32_t *tokenizer_first_tokens(const Tokenizer *tokenizer, int *count) {
    *count = tokenizer->tables->ids_before.count;
    return tables_at(tokenizer->tables, tokenizer->tables->ids_before);
}

int32_t tokenizer_end_token(const Tokenizer *tokenizer) {
    return tokenizer->end_token;
}

void tokenizer_set_end_token(Tokenizer *tokenizer, int32_t id) {
    tokenizer->end_token = id;
}

int32_t tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->tables->decoder.texts.count;
}

const TokenizerTables *tokenizer_tables(const Tokenizer *tokenizer) {
    return tokenizer->tables;
}

// ---- Encoding ----

// Everything that one call of tokenizer_encode changes.
typedef struct Encoder {
    const Tokenizer *tokenizer;
    const TokenizerTables *tables;
    const uint8_t
        *text_start; // the first piece starts here; the compiler sees to it that no copy precedes PREFIX_FIRST
    EncodeOptions options;
    bool follows_normalizers; // origins matter after them
    TokenList *tokens;
    Error *error;
    Matcher matcher;
    NormalizerScratch normalizer;
    ByteBuffer normalized, normalized_origins;        // of a piece whose origins are followed through the normalizers
    ByteBuffer step_outputs[MAX_PRE_TOKENIZER_STEPS]; // for the steps that rewrite their piece
    BpeScratch bpe;
} Encoder;

static void encoder_free(Encoder *encoder) {
    matcher_free(&encoder->matcher);
    normalizer_scratch_free(&encoder->normalizer);
    free(encoder->normalized.bytes);
    free(encoder->normalized_origins.bytes);
    for (size_t i = 0; i < COUNT_OF(encoder->step_outputs); i++) free(encoder->step_outputs[i].bytes);
    bpe_scratch_free(&encoder->bpe);
}

static bool emit(Encoder *encoder, const int32_t *ids, size_t count) {
    TokenList *tokens = encoder->tokens;
    if (!count) return true;
    if (count > tokens->capacity - tokens->count) {
        size_t capacity = 2 * tokens->capacity + count + 64;
        int32_t *grown = realloc(tokens->ids, capacity * sizeof *grown);
        if (!grown) return FAIL(encoder->error, "out of memory for %zu tokens", capacity);
        tokens->ids = grown;
        tokens->capacity = capacity;
    }
    memcpy(tokens->ids + tokens->count, ids, count * sizeof *ids);
    tokens->count += count;
    return true;
}

static bool encode_word(Encoder *encoder, ByteView word) {
    const int32_t *ids;
    size_t count;
    return bpe_encode(encoder->tables, &encoder->bpe, word, &ids, &count, encoder->error) && emit(encoder, ids, count);
}

static void mark_spaces(const Encoder *encoder, const PreTokenizerStep *step, ByteView piece, ByteBuffer *output) {
    ByteView mark = tables_bytes(encoder->tables, step->mark);
    bool wants_prefix = step->prefix_scheme == PREFIX_ALWAYS ||
                        (step->prefix_scheme == PREFIX_FIRST && piece.bytes == encoder->text_start);
    if (wants_prefix && piece.bytes[0] != ' ' && !bytes_start_with(piece, mark))
        bytes_append(output, mark.bytes, mark.size);
    bytes_append_replacing(output, piece, BYTES_OF(" "), mark);
}

static bool rewrite_piece(Encoder *encoder, const PreTokenizerStep *step, ByteBuffer *output, ByteView *piece) {
    output->size = 0;
    if (step->kind == PRE_TOKENIZER_MARK_SPACES) mark_spaces(encoder, step, *piece, output);
    else if (step->kind == PRE_TOKENIZER_TO_ALPHABET) byte_alphabet_encode(*piece, output);
    else byte_alphabet_decode(*piece, output);
    *piece = bytes_view(output);
    return !output->failed || FAIL(encoder->error, "out of memory for a copy of the text");
}

// Takes a piece, which is not empty, through the pre-tokenizer's steps from `index` on.
static bool pre_tokenize(Encoder *encoder, size_t index, ByteView piece) {
    if (index == encoder->tables->pre_tokenizers.count) return encode_word(encoder, piece);
    const PreTokenizerStep *steps = tables_at(encoder->tables, encoder->tables->pre_tokenizers);
    if (steps[index].kind != PRE_TOKENIZER_SPLIT)
        return rewrite_piece(encoder, &steps[index], &encoder->step_outputs[index], &piece) &&
               pre_tokenize(encoder, index + 1, piece);
    Splitter splitter =
        splitter_start(&steps[index], encoder->tokenizer->step_patterns[index], &encoder->matcher, piece);
    for (ByteView part; splitter_next(&splitter, &part);)
        if (!pre_tokenize(encoder, index + 1, part)) return false;
    return matcher_check(&encoder->matcher, encoder->error);
}

typedef bool Stage(Encoder *encoder, ByteView text);

// Emits the added tokens of `set`, and hands the text between them to `next_stage`.
static bool encode_around(Encoder *encoder, const AddedTokenSet *set, ByteView text, const uint8_t *origins,
                          size_t first_origin, Stage *next_stage) {
    AddedScan scan = {.tables = encoder->tables,
                      .set = set,
                      .word_character = encoder->tokenizer->word_character,
                      .matcher = &encoder->matcher,
                      .text = text,
                      .origins = origins,
                      .needed_origins = encoder->options.needed_origins,
                      .first_origin = first_origin};
    ByteView plain;
    for (int32_t id; added_scan_next(&scan, &plain, &id);) {
        if (plain.size && !next_stage(encoder, plain)) return false;
        if (id != NO_TOKEN && !emit(encoder, &id, 1)) return false;
    }
    return matcher_check(&encoder->matcher, encoder->error);
}

static bool encode_normalized(Encoder *encoder, ByteView text) {
    return pre_tokenize(encoder, 0, text);
}

static bool append_normalized(Encoder *encoder, ByteView part, Origin origin) {
    ByteBuffer *text = &encoder->normalized, *origins = &encoder->normalized_origins;
    size_t start = text->size, more = origins_size(start + part.size) - origins->size;
    bytes_append(text, part.bytes, part.size);
    uint8_t *added = bytes_extend(origins, more);
    if (!added || text->failed) return FAIL(encoder->error, "out of memory for a copy of the text");
    memset(added, 0, more);
    for (size_t i = start; i < text->size; i++) origin_set(origins->bytes, i, origin);
    return true;
}

// Each run of one origin is normalized apart, so that every byte that comes out has one origin too.
static bool normalize_by_origin(Encoder *encoder, ByteView text, size_t first_origin) {
    const uint8_t *origins = encoder->options.origins;
    encoder->normalized.size = encoder->normalized_origins.size = 0;
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        Origin origin = origin_at(origins, first_origin + start);
        while (end < text.size && origin_at(origins, first_origin + end) == origin) end++;
        ByteView part = bytes_between(text, start, end);
        if (!(start ? normalizer_continue : normalizer_apply)(encoder->tables, &encoder->normalizer, &part,
                                                              encoder->error) ||
            !append_normalized(encoder, part, origin))
            return false;
    }
    return true;
}

static bool encode_plain(Encoder *encoder, ByteView text) {
    const AddedTokenSet *set = &encoder->tables->added_normalized;
    const uint8_t *origins = encoder->follows_normalizers ? encoder->options.origins : NULL;
    size_t first_origin = text.bytes - encoder->text_start;
    if (origins && encoder->tables->normalizers.count)
        return normalize_by_origin(encoder, text, first_origin) &&
               encode_around(encoder, set, bytes_view(&encoder->normalized), encoder->normalized_origins.bytes, 0,
                             encode_normalized);
    return normalizer_apply(encoder->tables, &encoder->normalizer, &text, encoder->error) &&
           encode_around(encoder, set, text, origins, first_origin, encode_normalized);
}

static bool encode_text(Encoder *encoder, ByteView text) {
    const TokenizerTables *tables = encoder->tables;
    bool add_special = encoder->options.add_special;
    if (add_special && !emit(encoder, tables_at(tables, tables->ids_before), tables->ids_before.count)) return false;
    if (text.size && !encode_around(encoder, &tables->added_raw, text, encoder->options.origins, 0, encode_plain))
        return false;
    return !add_special || emit(encoder, tables_at(tables, tables->ids_after), tables->ids_after.count);
}

// Tries ever longer starts of the text, which bounds the work of every stage, also on one endless word. A cut changes
// only the tokens next to it.
static bool encode_within_limit(Encoder *encoder, ByteView text, bool *is_whole) {
    enum { TOKENS_NEAR_CUT = 1024, AMPLE_TOKEN_BYTES = 8 };
    size_t before = encoder->tokens->count, enough = encoder->options.most_tokens + TOKENS_NEAR_CUT;
    *is_whole = false;
    for (size_t size = AMPLE_TOKEN_BYTES * enough; encoder->options.most_tokens && size < text.size; size *= 2) {
        if (!encode_text(encoder, bytes_between(text, 0, utf8_scan(bytes_between(text, 0, size)).valid_size)))
            return false;
        if (encoder->tokens->count - before > enough) return true;
        encoder->tokens->count = before;
    }
    *is_whole = true;
    return encode_text(encoder, text);
}

static bool has_guarded_token(const TokenizerTables *tables, const AddedTokenSet *set, const uint8_t *needed_origins) {
    const AddedToken *tokens = tables_at(tables, set->tokens);
    for (size_t i = 0; needed_origins && i < set->tokens.count; i++)
        if (needed_origins[tokens[i].id] != ORIGIN_CLIENT) return true;
    return false;
}

bool tokenizer_encode_with(const Tokenizer *tokenizer, ByteView text, EncodeOptions options, TokenList *tokens,
                           bool *is_whole, Error *error) {
    Utf8Scan scan = utf8_scan(text);
    if (scan.status != UTF8_VALID) return FAIL(error, "the text is not valid UTF-8 at byte %zu", scan.valid_size);

    const TokenizerTables *tables = tokenizer->tables;
    size_t count_before = tokens->count;
    Encoder encoder = {.tokenizer = tokenizer,
                       .tables = tables,
                       .text_start = text.bytes,
                       .options = options,
                       .follows_normalizers =
                           has_guarded_token(tables, &tables->added_normalized, options.needed_origins),
                       .tokens = tokens,
                       .error = error,
                       .bpe.banned = options.needed_origins}; // an added token may be in the vocabulary too
    bool encoded = matcher_init(&encoder.matcher, error) && encode_within_limit(&encoder, text, is_whole);
    encoder_free(&encoder);
    if (!encoded) tokens->count = count_before;
    return encoded;
}

bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t size, bool add_special, TokenList *tokens,
                      Error *error) {
    return tokenizer_encode_with(tokenizer, (ByteView){(const uint8_t *)text, size},
                                 (EncodeOptions){.add_special = add_special}, tokens, &(bool){0}, error);
}
