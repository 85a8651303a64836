#include "runtime/grammar/character.h"

#include <string.h>

static const Span NOTHING = {1, 0};

static Span clip(Span span, int32_t low, int32_t high) {
    return (Span){span.low > low ? span.low : low, span.high < high ? span.high : high};
}

static bool is_empty(Span span) {
    return span.low > span.high;
}

static Candidates one_span(Span span, bool is_whole) {
    return is_empty(span) ? (Candidates){0} : (Candidates){{span}, 1, is_whole};
}

// The numbers that start with `value` and have `bits` more bits.
static Span starting_with(int32_t value, int bits) {
    return (Span){value << bits, ((value + 1) << bits) - 1};
}

static Candidates read_utf8(const uint8_t *bytes, int size) {
    static const int32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    int lead = bytes[0];
    if (lead < 0x80) return one_span(lead < ' ' || lead == '"' ? NOTHING : (Span){lead, lead}, true);
    if (lead < 0xc0 || lead >= 0xf8) return (Candidates){0};
    int length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    int32_t value = lead & (0x7f >> length);
    for (int i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) return (Candidates){0};
        value = value << 6 | (bytes[i] & 0x3f);
    }
    int32_t most = lead == 0xed ? FIRST_SURROGATE - 1 : LAST_CHARACTER;
    return one_span(clip(starting_with(value, 6 * (length - size)), least[length], most), size == length);
}

int character_hex_value(int byte) {
    if (byte >= '0' && byte <= '9') return byte - '0';
    int lower = byte | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

// The UTF-16 units whose \uXXXX starts with these bytes.
static Span read_unit(const uint8_t *bytes, int size) {
    if ((size > 0 && bytes[0] != '\\') || (size > 1 && bytes[1] != 'u')) return NOTHING;
    int32_t value = 0, bits = 16;
    for (int i = 2; i < size; i++, bits -= 4) {
        int digit = character_hex_value(bytes[i]);
        if (digit < 0) return NOTHING;
        value = value << 4 | digit;
    }
    return starting_with(value, bits);
}

static int32_t join_surrogates(int32_t high, int32_t low) {
    return 0x10000 + ((high - FIRST_SURROGATE) << 10) + (low - FIRST_LOW_SURROGATE);
}

static Candidates read_escape(const uint8_t *bytes, int size) {
    enum { UNIT_SIZE = 6 };
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = size == 2 ? memchr(letters, bytes[1], sizeof letters - 1) : NULL;
    if (letter) return one_span((Span){meanings[letter - letters], meanings[letter - letters]}, true);

    int first_size = size < UNIT_SIZE ? size : UNIT_SIZE;
    Span first = read_unit(bytes, first_size);
    Span alone = first.high > LAST_SURROGATE ? first : clip(first, 0, FIRST_SURROGATE - 1);
    Span high = clip(first, FIRST_SURROGATE, FIRST_LOW_SURROGATE - 1);
    Span low = clip(read_unit(bytes + UNIT_SIZE, size - first_size), FIRST_LOW_SURROGATE, LAST_SURROGATE);
    Candidates candidates = one_span(alone, size == UNIT_SIZE);
    if (is_empty(high) || is_empty(low)) return candidates;
    candidates.spans[candidates.count++] =
        (Span){join_surrogates(high.low, low.low), join_surrogates(high.high, low.high)};
    candidates.is_whole = size == 2 * UNIT_SIZE;
    return candidates;
}

Candidates character_push(Character *character, uint8_t byte) {
    character->bytes[character->size++] = byte;
    Candidates candidates = (character->bytes[0] == '\\' ? read_escape : read_utf8)(character->bytes, character->size);
    if (candidates.is_whole) *character = (Character){0};
    return candidates;
}
