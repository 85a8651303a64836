// Byte-level vocabularies spell each byte as a printable character: the visible characters of Latin-1 stand for
// themselves, and the other 68 bytes are U+0100 and up, in order. A space is thus "Ġ".
#pragma once

#include "runtime/base/bytes.h"

// Appends the bytes that `spelling`, valid UTF-8, stands for. If it has a character outside the alphabet it stands for
// its own bytes, and the result is false.
bool byte_alphabet_decode(ByteView spelling, ByteBuffer *output);

void byte_alphabet_encode(ByteView bytes, ByteBuffer *output);
