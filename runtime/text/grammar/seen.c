#include "runtime/text/grammar/seen.h"

#include <utf8proc.h>

static uint32_t group_of(uint32_t context, Kind kind) {
    return context << 3 | kind;
}

// Takes the first entry off, and returns its group.
static uint32_t take_entry(Seen *seen, ByteView *content) {
    const uint8_t *entry = seen->entries.bytes;
    uint32_t group;
    memcpy(&group, entry + 2, sizeof group);
    *content = (ByteView){entry + SEEN_HEADER_BYTES, entry[0] | entry[1] << 8};
    seen->entries = bytes_between(seen->entries, SEEN_HEADER_BYTES + content->size, seen->entries.size);
    ++*seen->steps;
    return group;
}

// Takes the first entry off, and returns whether there was one of this kind.
static bool next_entry(Seen *seen, Kind kind, ByteView *content) {
    return seen->entries.size && take_entry(seen, content) == group_of(seen->context, kind);
}

// Zero if `entry` starts with `text`.
static int compare_start(ByteView entry, ByteView text) {
    int order = memcmp(entry.bytes, text.bytes, entry.size < text.size ? entry.size : text.size);
    return order ? order : -(entry.size < text.size);
}

// Takes off the entries that sort before this one.
static void skip_to(Seen *seen, uint32_t group, ByteView content) {
    for (Seen rest = *seen; rest.entries.size; *seen = rest) {
        ByteView entry;
        uint32_t next = take_entry(&rest, &entry);
        if (next > group || (next == group && compare_start(entry, content) >= 0)) return;
    }
}

bool seen_add_entry(uint8_t *entries, uint32_t *size, ByteView entry) {
    if (*size + entry.size > MAX_SEEN_BYTES) return false;
    size_t steps = 0;
    ByteView content;
    uint32_t group = take_entry(&(Seen){.entries = entry, .steps = &steps}, &content);
    Seen later = {.entries = {entries, *size}, .steps = &steps};
    skip_to(&later, group, content);
    uint8_t *place = entries + *size - later.entries.size;
    memmove(place + entry.size, place, later.entries.size);
    memcpy(place, entry.bytes, entry.size);
    *size += entry.size;
    return true;
}

bool seen_add(uint8_t *entries, uint32_t *size, uint32_t context, Kind kind, ByteView content) {
    uint8_t entry[SEEN_HEADER_BYTES + MAX_SEEN_TEXT_BYTES] = {content.size & 0xff, content.size >> 8};
    memcpy(entry + 2, &(uint32_t){group_of(context, kind)}, sizeof(uint32_t));
    memcpy(entry + SEEN_HEADER_BYTES, content.bytes, content.size);
    return seen_add_entry(entries, size, (ByteView){entry, SEEN_HEADER_BYTES + content.size});
}

// Finds the first entry that starts with `text`, which is the shortest, and leaves `seen` there.
static bool find_start(Seen *seen, Kind kind, ByteView text, ByteView *entry) {
    skip_to(seen, group_of(seen->context, kind), text);
    Seen rest = *seen;
    return next_entry(&rest, kind, entry) && bytes_start_with(*entry, text);
}

bool seen_has(Seen seen, Kind kind, ByteView content) {
    ByteView entry;
    return find_start(&seen, kind, content, &entry) && entry.size == content.size;
}

bool seen_has_prefix(Seen seen, ByteView text) {
    return find_start(&seen, KIND_STRING, text, &(ByteView){0});
}

// A search for a string not yet seen only goes where an entry does, since any step away from them all can be finished.
// It goes in their order, so it passes each entry once.
typedef struct Search {
    Seen seen;
    const Shape *string;
    uint8_t text[MAX_SEEN_TEXT_BYTES + MAX_UTF8_BYTES];
} Search;

static bool search_character(Search *search, Cursor cursor, size_t size, Interval interval);

static bool search_string(Search *search, Cursor cursor, size_t size) {
    ByteView entry;
    if (!find_start(&search->seen, KIND_STRING, (ByteView){search->text, size}, &entry)) return true;
    return (entry.size > size && cursor_is_whole(search->string, cursor)) ||
           search_character(search, cursor, size, (Interval){0, LAST_CHARACTER});
}

static bool search_character(Search *search, Cursor cursor, size_t size, Interval interval) {
    for (int32_t next; (next = cursor_first_taken(search->string, cursor, interval)) != NO_CHARACTER;
         interval.low = next + 1)
        if (search_string(search, cursor_step(search->string, cursor, next),
                          size + utf8proc_encode_char(next, search->text + size)))
            return true;
    return false;
}

bool seen_leaves_character(Seen seen, const Shape *string, Cursor cursor, ByteView text, Interval interval) {
    Search search = {.seen = seen, .string = string};
    memcpy(search.text, text.bytes, text.size);
    return search_character(&search, cursor, text.size, interval);
}

Taken seen_numbers(Seen seen, Wide *numbers) {
    uint32_t count = 0;
    skip_to(&seen, group_of(seen.context, KIND_NUMBER), BYTES_OF(""));
    for (ByteView entry; next_entry(&seen, KIND_NUMBER, &entry);)
        memcpy(&numbers[count++], entry.bytes, sizeof *numbers);
    return (Taken){numbers, count, seen.steps};
}

bool seen_leaves_value(Seen seen, const Shape *shape) {
    if (shape->kind >= KIND_ARRAY) return true;
    if (shape->kind == KIND_STRING)
        return search_string(&(Search){.seen = seen, .string = shape}, cursor_start(shape), 0);
    if (shape->kind != KIND_NUMBER) return !seen_has(seen, shape->kind, BYTES_OF(""));
    Wide numbers[MAX_SEEN_NUMBERS];
    Taken taken = seen_numbers(seen, numbers);
    return number_range_is_writable(&shape->range, &taken);
}
