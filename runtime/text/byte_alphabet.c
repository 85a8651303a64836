#include "runtime/text/byte_alphabet.h"

#include "runtime/base/utf8.h"

// Negative for a character outside the alphabet.
static int byte_of(int32_t c) {
    if ((c >= '!' && c <= '~') || (c >= 0xa1 && c <= 0xff && c != 0xad)) return c;
    if (c >= 0x100 && c <= 0x120) return c - 0x100;        // controls and the space
    if (c >= 0x121 && c <= 0x142) return c - 0x121 + 0x7f; // delete, controls and the no-break space
    return c == 0x143 ? 0xad : -1;                         // the soft hyphen
}

bool byte_alphabet_decode(ByteView spelling, ByteBuffer *output) {
    size_t start = output->size;
    for (size_t offset = 0; offset < spelling.size;) {
        ByteView character = utf8_character_at(spelling, offset);
        int byte = byte_of(utf8_code_point(character));
        if (byte < 0) {
            output->size = start;
            bytes_append(output, spelling.bytes, spelling.size);
            return false;
        }
        bytes_append(output, &(uint8_t){byte}, 1);
        offset += character.size;
    }
    return true;
}

static int32_t character_of(uint8_t byte) {
    if (byte <= ' ') return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0) return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

void byte_alphabet_encode(ByteView bytes, ByteBuffer *output) {
    for (size_t i = 0; i < bytes.size; i++) {
        int32_t c = character_of(bytes.bytes[i]);
        if (c < 0x80) bytes_append(output, &bytes.bytes[i], 1);
        else bytes_append(output, (uint8_t[]){0xc0 | c >> 6, 0x80 | (c & 0x3f)}, 2);
    }
}
