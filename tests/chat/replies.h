// For the tests and the fuzzer of replies: a format without an executable, and a reply's pieces as one text.
#pragma once

#include <stdlib.h>
#include <xxhash.h>

#include "runtime/base/utf8.h"
#include "runtime/text/chat/parts.h"
#include "runtime/text/chat/reply.h"

static inline ChatFormat *format_from(const char *settings, const char *template) {
    size_t first = strlen(settings), second = strlen(template);
    ByteBuffer file = {0};
    bytes_append(&file, settings, first);
    bytes_append(&file, template, second);
    SectionEntry sections[] = {{SECTION_CHAT, 0, first, XXH3_64bits(settings, first)},
                               {SECTION_CHAT_TEMPLATE, first, second, XXH3_64bits(template, second)}};
    Error error;
    ChatFormat *format = chat_format_open(&(Model){.image = {{file.bytes, file.size}, sections, .section_count = 2}},
                                          NULL, NULL, &error);
    free(file.bytes);
    return format;
}

// Such as "(reasoning)Hm.(content)Let me look.(call now){}".
typedef struct Transcript {
    ByteBuffer text;
    int last_kind; // plus one
} Transcript;

static inline void transcribe(void *context, ReplyPiece piece) {
    static const char *const labels[] = {"(content)", "(reasoning)", "(call "};
    Transcript *transcript = context;
    if (!piece.size || utf8_scan((ByteView){(const uint8_t *)piece.text, piece.size}).status != UTF8_VALID) abort();
    if (piece.name || (int)piece.kind + 1 != transcript->last_kind)
        bytes_append(&transcript->text, labels[piece.kind], strlen(labels[piece.kind]));
    if (piece.name) {
        bytes_append(&transcript->text, piece.name, strlen(piece.name));
        bytes_append(&transcript->text, ")", 1);
    }
    bytes_append(&transcript->text, piece.text, piece.size);
    transcript->last_kind = piece.kind + 1;
}

static inline uint32_t draw(uint64_t *seed, uint32_t limit) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (*seed >> 33) % limit;
}

// Pushes `reply` in cuts of up to `longest_cut` characters, or whole if that is 0, and frees the reader. The result has
// a zero byte after it, and the caller frees it.
static inline ByteBuffer read_in_cuts(ReplyReader *reader, ByteView reply, int longest_cut, uint64_t seed) {
    Transcript transcript = {0};
    for (size_t start = 0, end; start < reply.size; start = end) {
        end = longest_cut ? start : reply.size;
        for (int left = longest_cut ? 1 + draw(&seed, longest_cut) : 0; left && end < reply.size; left--)
            end += utf8_character_at(reply, end).size;
        if (!reply_reader_push(reader, (const char *)reply.bytes + start, end - start, transcribe, &transcript))
            abort();
    }
    if (!reply_reader_finish(reader, transcribe, &transcript)) abort();
    reply_reader_free(reader);
    bytes_append(&transcript.text, "", 1);
    return transcript.text;
}
