#include "runtime/text/grammar/seen.h"

#include <utf8proc.h>

bool seen_add(uint8_t *entries, uint32_t *size, Kind kind, ByteView content) {
    if (*size + SEEN_HEADER_BYTES + content.size > MAX_SEEN_BYTES) return false;
    uint8_t *entry = entries + *size;
    memmove(entry + SEEN_HEADER_BYTES, content.bytes, content.size); // a key lies where its entry goes
    entry[0] = content.size & 0xff;
    entry[1] = content.size >> 8;
    entry[2] = kind;
    *size += SEEN_HEADER_BYTES + content.size;
    return true;
}

// Takes entries off `seen` up to the first of this kind.
static bool next_entry(Seen *seen, Kind kind, ByteView *content) {
    while (seen->entries.size) {
        const uint8_t *entry = seen->entries.bytes;
        *content = (ByteView){entry + SEEN_HEADER_BYTES, entry[0] | entry[1] << 8};
        seen->entries = bytes_between(seen->entries, SEEN_HEADER_BYTES + content->size, seen->entries.size);
        ++*seen->steps;
        if (entry[2] == kind) return true;
    }
    return false;
}

bool seen_has(Seen seen, Kind kind, ByteView content) {
    for (ByteView entry; next_entry(&seen, kind, &entry);)
        if (entry.size == content.size && bytes_start_with(entry, content)) return true;
    return false;
}

bool seen_has_prefix(Seen seen, ByteView text) {
    for (ByteView entry; next_entry(&seen, KIND_STRING, &entry);)
        if (bytes_start_with(entry, text)) return true;
    return false;
}

// Makes `text` longer by the character, if an entry starts so.
static bool follow(Seen seen, ByteView *text, int32_t character) {
    uint8_t bytes[4];
    ByteView more = {bytes, utf8proc_encode_char(character, bytes)};
    for (ByteView entry; next_entry(&seen, KIND_STRING, &entry);) {
        if (!bytes_start_with(entry, *text) || !bytes_start_with(bytes_between(entry, text->size, entry.size), more))
            continue;
        *text = bytes_between(entry, 0, text->size + more.size);
        return true;
    }
    return false;
}

// The search only goes where an entry does: any step away from them all can be finished.
bool seen_leaves_character(Seen seen, const Shape *string, Cursor cursor, ByteView text, Interval interval) {
    for (int32_t character; (character = cursor_first_taken(string, cursor, interval)) != NO_CHARACTER;) {
        ByteView longer = text;
        if (!follow(seen, &longer, character)) return true;
        if (seen_leaves_string(seen, string, cursor_step(string, cursor, character), longer)) return true;
        interval.low = character + 1;
    }
    return false;
}

bool seen_leaves_string(Seen seen, const Shape *string, Cursor cursor, ByteView text) {
    return (cursor_is_whole(string, cursor) && !seen_has(seen, KIND_STRING, text)) ||
           seen_leaves_character(seen, string, cursor, text, (Interval){0, LAST_CHARACTER});
}

Taken seen_numbers(Seen seen, Wide *numbers) {
    uint32_t count = 0;
    for (ByteView entry; next_entry(&seen, KIND_NUMBER, &entry);)
        memcpy(&numbers[count++], entry.bytes, sizeof *numbers);
    return (Taken){numbers, count, seen.steps};
}

bool seen_leaves_value(Seen seen, const Shape *shape) {
    if (shape->kind == KIND_STRING) return seen_leaves_string(seen, shape, cursor_start(shape), BYTES_OF(""));
    if (shape->kind != KIND_NUMBER) return !seen_has(seen, shape->kind, BYTES_OF(""));
    Wide numbers[MAX_SEEN_NUMBERS];
    Taken taken = seen_numbers(seen, numbers);
    return number_range_is_writable(&shape->range, &taken);
}
