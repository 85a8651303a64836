#include "runtime/text/grammar/character.h"

#include <string.h>
#include <utf8proc.h>

#include "runtime/base/numbers.h"

static const Interval NOTHING = {1, 0};
static const char letters[] = "\"\\bfnrt", meanings[] = "\"\\\b\f\n\r\t"; // of short escapes

static Interval clip(Interval interval, int32_t low, int32_t high) {
    return (Interval){interval.low > low ? interval.low : low, interval.high < high ? interval.high : high};
}

static bool is_empty(Interval interval) {
    return interval.low > interval.high;
}

static Candidates one_interval(Interval interval, bool is_whole) {
    return is_empty(interval) ? (Candidates){0} : (Candidates){{interval}, 1, is_whole};
}

// The numbers that start with `value` and have `bits` more bits.
static Interval starting_with(int32_t value, int bits) {
    return (Interval){value << bits, ((value + 1) << bits) - 1};
}

static Candidates read_utf8(const uint8_t *bytes, int size) {
    static const int32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    int lead = bytes[0];
    if (lead < 0x80) return one_interval((Interval){lead, lead}, true);
    if (lead < 0xc0 || lead >= 0xf8) return (Candidates){0};
    int length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    int32_t value = lead & (0x7f >> length);
    for (int i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) return (Candidates){0};
        value = value << 6 | (bytes[i] & 0x3f);
    }
    int32_t most = lead == 0xed ? FIRST_SURROGATE - 1 : LAST_CHARACTER;
    return one_interval(clip(starting_with(value, 6 * (length - size)), least[length], most), size == length);
}

int character_hex_value(int byte) {
    if (byte >= '0' && byte <= '9') return byte - '0';
    int lower = byte | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

static Candidates read_escape(const uint8_t *bytes, int size) {
    enum { DIGITS_START = 2, LONG_SIZE = 6 };
    static const Interval without_letter[] = {{0, '\b' - 1}, {'\v', '\v'}, {'\r' + 1, ' ' - 1}};
    if (size == 1) return (Candidates){{{0, ' ' - 1}, {'"', '"'}, {'\\', '\\'}}, 3, false};
    if (bytes[1] != 'u') {
        const char *letter = memchr(letters, bytes[1], sizeof letters - 1);
        return one_interval(letter ? (Interval){meanings[letter - letters], meanings[letter - letters]} : NOTHING,
                            true);
    }
    int32_t value = 0;
    for (int i = DIGITS_START; i < size; i++) {
        int digit = character_hex_value(bytes[i]);
        if (digit < 0 || (digit > 9 && bytes[i] < 'a')) return (Candidates){0};
        value = value << 4 | digit;
    }
    Interval written = starting_with(value, 4 * (LONG_SIZE - size));
    Candidates candidates = {.is_whole = size == LONG_SIZE};
    for (size_t i = 0; i < COUNT_OF(without_letter); i++) {
        Interval interval = clip(without_letter[i], written.low, written.high);
        if (!is_empty(interval)) candidates.intervals[candidates.count++] = interval;
    }
    return candidates;
}

Candidates character_push(Character *character, uint8_t byte, bool is_raw) {
    if (!is_raw && byte < ' ') return (Candidates){0};
    character->bytes[character->size++] = byte;
    Candidates candidates =
        (!is_raw && character->bytes[0] == '\\' ? read_escape : read_utf8)(character->bytes, character->size);
    if (candidates.is_whole) *character = (Character){0};
    return candidates;
}

Character character_spell(int32_t code_point, bool is_raw) {
    const char *meaning = is_raw || code_point > '\\' ? NULL : memchr(meanings, code_point, sizeof meanings - 1);
    if (meaning) return (Character){2, {'\\', letters[meaning - meanings]}};
    if (!is_raw && code_point < ' ')
        return (Character){6, {'\\', 'u', '0', '0', '0' + code_point / 16, "0123456789abcdef"[code_point % 16]}};
    Character character = {0};
    character.size = utf8proc_encode_char(code_point, character.bytes);
    return character;
}
