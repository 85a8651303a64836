#include "runtime/text/chat/form.h"

#define JSON_FORM " {\"name\": \"$name\", \"arguments\": $arguments}"

enum { ID_LETTERS = 9 }; // as in those that the server gives

typedef struct Cutter {
    CallForm *form;
    bool is_too_long;
} Cutter;

// Appends to a part.
static void add(Cutter *cutter, FormPart part, ByteView text) {
    char *end = cutter->form->parts[part] + strlen(cutter->form->parts[part]);
    if (end - cutter->form->parts[part] + text.size > MAX_PART_BYTES) cutter->is_too_long = true;
    else if (text.size) memcpy(end, text.bytes, text.size);
}

static ByteView view_of(const char *text) {
    return text ? (ByteView){(const uint8_t *)text, strlen(text)} : BYTES_OF("");
}

static ByteView text_at(const json_t *entry, const char *key, size_t index) {
    const json_t *value = json_object_get(entry, key);
    return view_of(json_string_value(json_is_array(value) ? json_array_get(value, index) : index ? NULL : value));
}

// Takes what is before a placeholder, and the placeholder, from the start of `text`. False if it has none.
static bool take_before(ByteView *text, const char *placeholder, ByteView *before) {
    const uint8_t *found = memmem(text->bytes, text->size, placeholder, strlen(placeholder));
    if (!found) return false;
    *before = bytes_between(*text, 0, found - text->bytes);
    *text = bytes_between(*text, before->size + strlen(placeholder), text->size);
    return true;
}

static void add_with_ids(Cutter *cutter, FormPart part, ByteView text) {
    uint8_t id[ID_LETTERS];
    memset(id, ANY_LETTER, sizeof id);
    for (ByteView before; take_before(&text, "$id", &before);)
        add(cutter, part, before), add(cutter, part, (ByteView){id, sizeof id});
    add(cutter, part, text);
}

static size_t size_without_last_blanks(ByteView text) {
    while (text.size && is_blank(text.bytes[text.size - 1])) text.size--;
    return text.size;
}

// Gives one part the text, and the next the white space at its end.
static void add_with_blanks_apart(Cutter *cutter, FormPart part, ByteView text) {
    size_t size = size_without_last_blanks(text);
    add(cutter, part, bytes_between(text, 0, size));
    add(cutter, part + 1, bytes_between(text, size, text.size));
}

static bool is_same(ByteView a, ByteView b) {
    return a.size == b.size && bytes_start_with(a, b);
}

// Calls

typedef struct CallText {
    ByteView head, between_names, after_name, tail;
    bool repeats_name;
} CallText;

static bool cut_call(ByteView text, CallText *call, Error *error) {
    *call = (CallText){.between_names = BYTES_OF("")};
    bool has_name = take_before(&text, "$name", &call->head);
    call->repeats_name = take_before(&text, "$name", &call->between_names);
    if (!has_name || !take_before(&text, "$arguments", &call->after_name))
        return FAIL(error, "a form must have $name and then $arguments");
    call->tail = bytes_between(text, 0, size_without_last_blanks(text));
    return true;
}

static bool read_list(Cutter *cutter, ByteView text, Error *error) {
    ByteView open, between;
    if (!take_before(&text, "$call", &open) || !take_before(&text, "$call", &between) ||
        !size_without_last_blanks(text))
        return FAIL(error, "a list must have $call twice, and then what ends it");
    add(cutter, PART_FIRST_CALL, open);
    add(cutter, PART_OTHER_FIRST_CALL, open);
    add(cutter, PART_NEXT_CALL, between);
    add(cutter, PART_LIST_END, bytes_between(text, 0, size_without_last_blanks(text)));
    return cutter->form->is_list = true;
}

static bool read_call(Cutter *cutter, ByteView text, ByteView other_text, Error *error) {
    CallText call, other;
    if (!cut_call(text, &call, error) || !cut_call(other_text.size ? other_text : text, &other, error)) return false;
    if (!is_same(call.between_names, other.between_names) || (cutter->form->is_list && !is_same(call.head, other.head)))
        return FAIL(error, "two forms may differ only after the last $name or, without a list, before the first");
    if (!is_same(call.tail, other.tail)) {
        if (!call.tail.size || !other.tail.size || !form_has_json(cutter->form))
            return FAIL(error, "two forms may end differently only if both have something after arguments in JSON");
        add_with_ids(cutter, PART_OTHER_END, other.tail);
    }
    size_t word = 0;
    while (word < call.tail.size && is_blank(call.tail.bytes[word])) word++;
    while (word < call.tail.size && !is_blank(call.tail.bytes[word])) word++;
    add(cutter, PART_FIRST_CALL, call.head);
    add(cutter, PART_OTHER_FIRST_CALL, other.head);
    add(cutter, PART_NEXT_CALL, call.head);
    add(cutter, PART_BETWEEN_NAMES, call.between_names);
    add_with_ids(cutter, PART_AFTER_NAME, call.after_name);
    add_with_ids(cutter, PART_OTHER_AFTER_NAME, other.after_name);
    add(cutter, PART_CALL_END, bytes_between(call.tail, 0, word));
    add(cutter, PART_TRAILER, bytes_between(call.tail, word, call.tail.size));
    cutter->form->repeats_name = call.repeats_name;
    return true;
}

// Arguments

static bool read_argument(Cutter *cutter, ByteView text, ByteView separator, Error *error) {
    CallForm *form = cutter->form;
    ByteView head, middle = {0};
    bool is_first = form_has_json(form), has_key = take_before(&text, "$key", &head);
    bool is_text = !form->has_text && take_before(&text, "$text", &middle);
    if (!has_key || !(is_text || (!form->has_value && take_before(&text, "$value", &middle))) || !middle.size ||
        is_blank(*middle.bytes) || (is_text && !size_without_last_blanks(text)))
        return FAIL(error, "an argument must have $key, what ends that, and either $value or $text and what ends that");
    if (is_first)
        add(cutter, PART_FIRST_KEY, head), add(cutter, PART_NEXT_KEY, separator), add(cutter, PART_NEXT_KEY, head);
    else if (!is_same(head, view_of(form->parts[PART_FIRST_KEY])) ||
             *middle.bytes != (uint8_t)*form->parts[is_text ? PART_BEFORE_VALUE : PART_BEFORE_TEXT])
        return FAIL(error, "the two ways to write an argument must be the same up to the character after $key");
    if (is_text)
        add_with_blanks_apart(cutter, PART_BEFORE_TEXT, middle), add_with_blanks_apart(cutter, PART_CLOSER, text);
    else add(cutter, PART_BEFORE_VALUE, middle), add(cutter, PART_AFTER_VALUE, text);
    return *(is_text ? &form->has_text : &form->has_value) = true;
}

bool form_read(CallForm *form, const json_t *entry, Error *error) {
    *form = (CallForm){.sorts_keys = json_is_true(json_object_get(entry, "sorted"))};
    Cutter cutter = {.form = form};
    ByteView call = text_at(entry, "form", 0), list = text_at(entry, "list", 0);
    if (!call.size && (list.size || text_at(entry, "argument", 0).size))
        return FAIL(error, "'list' and 'argument' need a 'form'");
    if (!call.size && text_at(entry, "header", 0).size) return true;
    if (text_at(entry, "form", 2).size) return FAIL(error, "a syntax has at most two forms");
    for (size_t i = 0; text_at(entry, "argument", i).size; i++)
        if (!read_argument(&cutter, text_at(entry, "argument", i), text_at(entry, "separator", 0), error)) return false;
    if ((list.size && !read_list(&cutter, list, error)) ||
        !read_call(&cutter, call.size ? call : BYTES_OF(JSON_FORM), text_at(entry, "form", 1), error))
        return false;
    add(&cutter, PART_QUOTE, text_at(entry, "quote", 0));
    if (cutter.is_too_long) return FAIL(error, "at most %d bytes may lie between two placeholders", MAX_PART_BYTES);
    if (!form_has_json(form) && !*form->parts[PART_CALL_END])
        return FAIL(error, "with 'argument', a form must have something after $arguments");
    return form->exists = true;
}

static bool starts_with(const CallForm *form, FormPart part, uint8_t byte) {
    return byte && byte == (uint8_t)form->parts[part][strspn(form->parts[part], " \n\t\r")];
}

bool form_may_follow_value(const CallForm *form, uint8_t byte) {
    return starts_with(form, PART_AFTER_VALUE, byte) || starts_with(form, PART_NEXT_KEY, byte) ||
           starts_with(form, PART_CALL_END, byte);
}
