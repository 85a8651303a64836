#include "runtime/text/grammar/unicode.h"

#include <utf8proc.h>

#include "runtime/base/numbers.h"
#include "runtime/text/grammar/character.h"

typedef bool Property(int32_t character, ByteView name);

static bool is_in_category(int32_t character, ByteView name) {
    const uint8_t *category = (const uint8_t *)utf8proc_category_string(character);
    return category[0] == name.bytes[0] && (name.size == 1 || category[1] == name.bytes[1]);
}

static bool is_pictographic(int32_t character, ByteView name) {
    (void)name;
    return utf8proc_get_property(character)->boundclass == UTF8PROC_BOUNDCLASS_EXTENDED_PICTOGRAPHIC;
}

static bool is_emoji_component(int32_t character, ByteView name) {
    static const Interval components[] = {{'#', '#'},         {'*', '*'},        {'0', '9'},         {0x200d, 0x200d},
                                          {0x20e3, 0x20e3},   {0xfe0f, 0xfe0f},  {0x1f1e6, 0x1f1ff}, {0x1f3fb, 0x1f3ff},
                                          {0x1f9b0, 0x1f9b3}, {0xe0020, 0xe007f}};
    (void)name;
    for (size_t i = 0; i < COUNT_OF(components); i++)
        if (character <= components[i].high) return character >= components[i].low;
    return false;
}

static Property *find_property(ByteView name) {
    ByteView pictographic = BYTES_OF("Extended_Pictographic"), component = BYTES_OF("Emoji_Component");
    if (name.size == pictographic.size && bytes_start_with(name, pictographic)) return is_pictographic;
    if (name.size == component.size && bytes_start_with(name, component)) return is_emoji_component;
    return name.size == 1 || name.size == 2 ? is_in_category : NULL;
}

bool unicode_add_property(ByteView name, bool is_negated, ByteBuffer *intervals, Budget *budget, Error *error) {
    if (!budget_spend(budget, LAST_CHARACTER, error)) return false;
    Property *has = find_property(name);
    bool is_known = false;
    for (int32_t low = 0, end; has && low <= LAST_CHARACTER; low = end) {
        bool is_in = has(low, name);
        for (end = low + 1; end <= LAST_CHARACTER && has(end, name) == is_in;) end++;
        if (is_in != is_negated) bytes_append(intervals, &(Interval){low, end - 1}, sizeof(Interval));
        is_known |= is_in;
    }
    return is_known || FAIL(error, "\\p{%.*s} is not supported", (int)min_of(name.size, 100), name.bytes);
}
